"""Reading and writing whole mosaics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from gpuskin.backend import thread_map
from gpuskin.errors import InputError
from gpuskin.io.dicom import is_dicom, read_dicom_mosaic
from gpuskin.io.files import (
    MAX_CHANNELS,
    TIFF_SUFFIXES,
    check_size,
    decode_image,
    reading,
    rows_without_footer,
    tiff_pixels,
)
from gpuskin.io.output import whole_file
from gpuskin.io.spacing import Spacing
from gpuskin.io.stacks import file_spacing

MAX_PIXELS = 2**29
TIFF_TILE = 512
BAND_ROWS = 256
READ_BUFFER_BYTES = 4 << 20
# ITU-R 601 in 256ths. They add up to 256, so grey that was saved as colour keeps its values.
LUMA = np.array([77, 150, 29], np.float32) / 256


def read_mosaic(path: Path) -> tuple[np.ndarray, Spacing]:
    """Read an assembled image as grey ``(y, x)`` at its own bit depth, less any footer."""
    if path.is_dir():
        raise InputError(
            f"{path}: is a folder; give an image, such as `mosaic stitch` makes of tiles"
        )
    if is_dicom(path):
        return read_dicom_mosaic(path, MAX_PIXELS)
    image = _read_tiff(path) if path.suffix.lower() in TIFF_SUFFIXES else _read_picture(path)
    rows = rows_without_footer(image)
    # A stitched mosaic's ragged edge is mostly flat too, but never all the way across.
    if rows < len(image) and np.ptp(image[rows]) <= np.ptp(image[rows:]) / 8:
        image = image[:rows]
    return image, file_spacing(path)


def _read_tiff(path: Path) -> np.ndarray:
    with reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        check_size(path, (series.keyframe.imagelength, series.keyframe.imagewidth), MAX_PIXELS)
        check_size(path, (series.keyframe.samplesperpixel,), MAX_CHANNELS, "channels")
        if set(series.axes) - set("YXS"):
            raise InputError(f"{path}: has the axes {series.sizes}; save one plane of one channel")
        # By default the file's bytes would be held twice over beside the image.
        pixels = series.asarray(buffersize=READ_BUFFER_BYTES)
        return _grey(tiff_pixels(series.keyframe, series.axes, pixels))


def _read_picture(path: Path) -> np.ndarray:
    with reading(path), Image.open(path) as picture:
        width, height = picture.size
        check_size(path, (height, width), MAX_PIXELS)
        if picture.format != "PNG":
            # Converted whole, a colour picture would take ten times the memory of its grey.
            image = np.empty((height, width), np.uint8)
            for top in range(0, height, BAND_ROWS):
                band = picture.crop((0, top, width, min(top + BAND_ROWS, height)))
                image[top : top + BAND_ROWS] = np.asarray(band.convert("L"))
            return image
    return _grey(decode_image(path, MAX_PIXELS))


def _grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels.view(np.uint8) if pixels.dtype == bool else pixels
    if pixels.shape[2] < 3:
        return pixels[..., 0].copy()
    grey = np.empty(pixels.shape[:2], pixels.dtype)
    rounding = 0 if pixels.dtype.kind == "f" else 0.5

    def convert(top: int) -> None:
        band = pixels[top : top + BAND_ROWS]
        grey[top : top + BAND_ROWS] = sum(band[..., i] * LUMA[i] for i in range(3)) + rounding

    thread_map(convert, range(0, len(pixels), BAND_ROWS))
    return grey


def halved(image: np.ndarray) -> np.ndarray:
    """Return the mean of each 2×2 pixels of a ``(y, x)`` or ``(y, x, 3)`` image, in its type."""
    height, width = (size // 2 for size in image.shape[:2])
    result = np.empty((height, width, *image.shape[2:]), image.dtype)
    wider = {"uint8": np.uint16, "uint16": np.uint32}.get(image.dtype.name, np.float64)

    def reduce(top: int) -> None:
        band = image[2 * top : 2 * min(top + BAND_ROWS, height), : 2 * width]
        rows = np.add(band[::2], band[1::2], dtype=wider)
        total = rows[:, ::2] + rows[:, 1::2]
        result[top : top + BAND_ROWS] = total / 4 if image.dtype.kind == "f" else (total + 2) // 4

    thread_map(reduce, range(0, height, BAND_ROWS))
    return result


def pyramid(image: np.ndarray) -> list[np.ndarray]:
    """Return `image` and its halvings, down to one that fits in a TIFF tile."""
    levels = [image]
    while max(levels[-1].shape[:2]) > TIFF_TILE and min(levels[-1].shape[:2]) > 1:
        levels.append(halved(levels[-1]))
    return levels


def _sizes(pixel_size: float | None) -> dict[str, Any]:
    if pixel_size is None:
        return {}
    sizes = {f"PhysicalSize{axis}": pixel_size for axis in "XY"}
    return sizes | {f"{key}Unit": "µm" for key in sizes}


def _resolution(pixel_size: float | None, scale: int = 1) -> dict[str, Any]:
    if pixel_size is None:
        return {}
    return {"resolution": (1e4 / pixel_size / scale,) * 2, "resolutionunit": "CENTIMETER"}


def write_pyramid(path: Path, levels: Sequence[np.ndarray], pixel_size: float | None) -> None:
    """Write a `pyramid` as a tiled OME-TIFF, with the pixel size in µm if it is known."""
    colour = levels[0].ndim == 3
    # Grain hardly compresses, and compressing would take longer than all the rest of the stitch.
    options: dict[str, Any] = {
        "tile": (TIFF_TILE, TIFF_TILE),
        "photometric": "rgb" if colour else "minisblack",
    }
    metadata = {"axes": "YXS" if colour else "YX", **_sizes(pixel_size)}
    big = levels[0].nbytes > 2**31
    with whole_file(path) as partial, tifffile.TiffWriter(partial, bigtiff=big, ome=True) as tiff:
        for index, level in enumerate(levels):
            role = (
                {"subfiletype": 1} if index else {"subifds": len(levels) - 1, "metadata": metadata}
            )
            tiff.write(level, **options, **role, **_resolution(pixel_size, 2**index))


def write_channels(path: Path, maps: np.ndarray, names: Sequence[str], pixel_size: float) -> None:
    """Write ``(channels, y, x)`` maps as an OME-TIFF with named channels."""
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}, **_sizes(pixel_size)}
    with whole_file(path) as partial:
        tifffile.imwrite(partial, maps, ome=True, photometric="minisblack", metadata=metadata)

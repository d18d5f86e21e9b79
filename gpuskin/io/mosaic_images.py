"""Reading and writing whole mosaics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpuskin.backend import thread_map
from gpuskin.errors import InputError
from gpuskin.io.notes import record
from gpuskin.io.output import whole_file
from gpuskin.io.pixels import BAND_ROWS, Intensities, footer_rows, is_colour, to_grey, told_range
from gpuskin.io.raster import open_image, tell_doubts
from gpuskin.io.spacing import Spacing

MAX_PIXELS = 2**29
TIFF_TILE = 512


def read_mosaic(path: Path) -> tuple[np.ndarray, Spacing]:
    """Read an assembled image as grey ``(y, x)`` at its own bit depth, without any footer."""
    if path.is_dir():
        raise InputError(
            f"{path}: is a folder; give an image, such as `mosaic stitch` makes of tiles"
        )
    tell_doubts(raster := open_image(path))
    samples = Intensities(raster, MAX_PIXELS).first[0]
    image = to_grey(samples)
    footer = footer_rows(image)
    record(footer_rows=footer, colour_to_grey=is_colour(samples[::8, ::8]))
    told_range(path, image := image[: len(image) - footer])
    return np.ascontiguousarray(image), Spacing(raster.spacing.x, raster.spacing.y)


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

"""Reading and writing whole mosaics."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpuskin.backend import thread_map
from gpuskin.io.files import reading
from gpuskin.io.notes import record
from gpuskin.io.output import ome_metadata, resolution_tags, whole_file
from gpuskin.io.pixels import BAND_ROWS, Intensities, footer_rows, is_colour, to_grey, told_range
from gpuskin.io.raster import open_image
from gpuskin.io.spacing import Spacing

MAX_PIXELS = 2**29
TIFF_TILE = 512


def read_mosaic(path: Path) -> tuple[np.ndarray, Spacing]:
    """Read an assembled image as grey ``(y, x)`` at its own bit depth, without any footer."""
    raster = open_image(path)
    samples = Intensities(raster, MAX_PIXELS).first[0]
    image = to_grey(samples)
    footer = footer_rows(image)
    record(footer_rows=footer, colour_to_grey=is_colour(samples[::8, ::8]))
    told_range(path, image := image[: len(image) - footer])
    return np.require(image, requirements=("C", "W")), Spacing(raster.spacing.x, raster.spacing.y)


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
    while _is_halved(levels[-1].shape):
        levels.append(halved(levels[-1]))
    return levels


def _is_halved(shape: Sequence[int] | np.ndarray) -> bool:
    return max(shape[:2]) > TIFF_TILE and min(shape[:2]) > 1


def write_pyramid(path: Path, levels: Sequence[np.ndarray], pixel_size: float | None) -> None:
    """Write a `pyramid` as a tiled OME-TIFF, with the pixel size in µm if it is known."""
    sizes = ome_metadata(X=pixel_size, Y=pixel_size)
    metadata = {"axes": "YXS" if levels[0].ndim == 3 else "YX", **sizes}
    _write_levels(path, [(level, level.shape) for level in levels], levels[0].dtype, metadata)


def _write_levels(
    path: Path, levels: Sequence[tuple[Any, tuple[int, ...]]], dtype: Any, metadata: dict[str, Any]
) -> None:
    """Write each level's pixels, which are an array or its tiles in turn, and have that shape."""
    # Grain hardly compresses, and compressing would take longer than all the rest of the stitch.
    options: dict[str, Any] = {
        "tile": (TIFF_TILE, TIFF_TILE),
        "photometric": "rgb" if "S" in metadata["axes"] else "minisblack",
        "dtype": dtype,
    }
    big = math.prod(levels[0][1]) * dtype.itemsize > 2**31
    with whole_file(path) as partial, tifffile.TiffWriter(partial, bigtiff=big, ome=True) as tiff:
        for index, (pixels, shape) in enumerate(levels):
            role = (
                {"subfiletype": 1} if index else {"subifds": len(levels) - 1, "metadata": metadata}
            )
            size = metadata.get("PhysicalSizeX", 0) * 2**index
            tiff.write(pixels, shape=shape, **options, **role, **resolution_tags(size, size))


def write_cube(
    path: Path,
    files: Sequence[Path],
    corners: np.ndarray,
    shape: Sequence[int],
    pixel_size: float | None,
    z_step: float | None,
) -> None:
    """Write the mosaics in `files` as one ``(z, y, x)`` pyramid, holding one at a time.

    Each has its top left at its one of `corners`, in a frame of `shape` that is else 0.
    """
    with tifffile.TiffFile(files[0]) as first:
        dtype, channels = first.pages.first.dtype, first.pages.first.shape[2:]
    shapes = [np.array(shape)]
    while _is_halved(shapes[-1]):
        shapes.append(shapes[-1] // 2)

    def tiles(halvings: int) -> Iterator[np.ndarray]:
        for file, (top, left) in zip(files, corners, strict=True):
            mosaic, plane = tifffile.imread(file), np.zeros((*shape, *channels), dtype)
            plane[top : top + len(mosaic), left : left + mosaic.shape[1]] = mosaic
            for _ in range(halvings):
                plane = halved(plane)
            for y, x in itertools.product(*(range(0, side, TIFF_TILE) for side in plane.shape[:2])):
                yield plane[y : y + TIFF_TILE, x : x + TIFF_TILE]

    sizes = [(len(files), *size.tolist(), *channels) for size in shapes]
    spacing = ome_metadata(X=pixel_size, Y=pixel_size, Z=z_step)
    metadata = {"axes": "ZYXS" if channels else "ZYX", **spacing}
    _write_levels(path, [(tiles(n), size) for n, size in enumerate(sizes)], dtype, metadata)


def write_channels(path: Path, maps: np.ndarray, names: Sequence[str], pixel_size: float) -> None:
    """Write ``(channels, y, x)`` maps as an OME-TIFF with named channels."""
    sizes = ome_metadata(X=pixel_size, Y=pixel_size)
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}, **sizes}
    with whole_file(path) as partial:
        tifffile.imwrite(partial, maps, ome=True, photometric="minisblack", metadata=metadata)


def read_channels(path: Path, count: int) -> np.ndarray:
    """Read the ``(count, y, x)`` maps that `write_channels` wrote."""
    with reading(path), tifffile.TiffFile(path) as tiff:
        return tiff.asarray().reshape(count, *tiff.pages.first.shape)

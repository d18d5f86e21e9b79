"""What every family of features shares."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gpuskin.backend import Array, backend_of
from gpuskin.backend.base import batch_slices
from gpuskin.errors import InputError, UsageError
from gpuskin.ops.grey import as_images, grey_range, to_uint8

MAX_TILE = 1024
# An image with a longer side is worked on in windows, so that memory does not grow with it.
MAX_WHOLE_SIDE = 3072
WINDOW_SIDE = 1200


@dataclass(frozen=True)
class Family:
    """Features that are computed together.

    Attributes
    ----------
    parts : dict
        The names in each part. A part is the least that can be computed by itself.
    compute : callable
        Takes ``uint8 (n, y, x)`` images of whole tiles, the tile's size and a list of parts.
        Returns ``(n, rows, cols, names)`` for each of those parts.
    bytes_per_pixel : int
        Its peak working memory.
    reach : int
        Pixels beyond a tile that its features depend on.
    """

    parts: dict[int, tuple[str, ...]]
    compute: Callable[[Array, int, list[int]], list[Array]]
    bytes_per_pixel: int
    reach: int = 0


def map_tiles(
    work: Callable[[Array], Array],
    images: Array,
    tile: int,
    smallest: int,
    bytes_per_pixel: int,
    reach: int = 0,
) -> Array:
    """Apply `work` to batches of ``(..., y, x)`` images, in 8 bits and cropped to whole tiles."""
    if not smallest <= operator.index(tile) <= MAX_TILE:
        raise UsageError(f"tile must be {smallest} to {MAX_TILE} px, not {tile}")
    images = as_images(images)
    *leading, height, width = images.shape
    if min(height, width) < tile:
        raise InputError(f"an image of {height}×{width} px holds no whole tile of {tile} px")
    backend, levels = backend_of(images), grey_range(images)
    xp, images = backend.xp, images.reshape(-1, height, width)
    if images.dtype != "uint8":
        bytes_per_pixel = max(bytes_per_pixel, 2 * max(images.itemsize, 4))
    rows, columns = height // tile, width // tile
    if max(height, width) <= MAX_WHOLE_SIDE:
        values = backend.map_batches(
            lambda batch: work(to_uint8(batch, levels)),
            images[:, : rows * tile, : columns * tile],
            item_bytes=bytes_per_pixel * height * width,
        )
        return values.reshape(*leading, *values.shape[1:])

    down, across = (_windows(count, tile, math.ceil(reach / tile)) for count in (rows, columns))
    windows = list(itertools.product(range(len(images)), down, across))
    crops = [images[n, y.pixels, x.pixels] for n, y, x in windows]
    blocks = backend.map_batches(
        lambda batch: work(to_uint8(xp.stack(batch), levels)),
        crops,
        item_bytes=bytes_per_pixel * crops[0].size,
    )
    values = xp.empty((len(images), rows, columns, *blocks.shape[3:]), blocks.dtype)
    for (n, y, x), block in zip(windows, blocks, strict=True):
        values[n, y.tiles, x.tiles] = block[y.kept, x.kept]
    return values.reshape(*leading, *values.shape[1:])


class _Window(NamedTuple):
    """Along one axis: the pixels read, and the tiles answered, in the image and in the window."""

    pixels: slice
    tiles: slice
    kept: slice


def _windows(count: int, tile: int, halo: int) -> list[_Window]:
    """Cover `count` tiles with windows of one size, which share filters and FFT plans."""
    # Large tiles get larger windows, which would otherwise be mostly halo.
    side = min(max(WINDOW_SIDE, 10 * tile), MAX_WHOLE_SIDE)
    parts = batch_slices(count, side // tile - 2 * halo)
    size = min(max(part.stop - part.start for part in parts) + 2 * halo, count)
    windows = []
    for part in parts:
        first = min(max(part.start - halo, 0), count - size)
        kept = slice(part.start - first, part.stop - first)
        windows.append(_Window(slice(first * tile, (first + size) * tile), part, kept))
    return windows


def per_tile(images: Array, tile: int, *trailing: int) -> Array:
    """Return an empty ``float32 (n, rows, cols, *trailing)`` on the device of `images`."""
    xp = backend_of(images).xp
    count, height, width = images.shape
    return xp.empty((count, height // tile, width // tile, *trailing), xp.float32)


def by_tile(values: Array) -> Array:
    """Return ``(..., features)`` as ``(tiles, features)``, which is a view if it is contiguous."""
    return backend_of(values).xp.ascontiguousarray(values).reshape(-1, values.shape[-1])

"""What every family of features shares."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from gpuskin.backend import Array, backend_of
from gpuskin.errors import InputError, UsageError
from gpuskin.ops.grey import as_images, to_uint8

MAX_TILE = 1024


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
    """

    parts: dict[int, tuple[str, ...]]
    compute: Callable[[Array, int, list[int]], list[Array]]
    bytes_per_pixel: int


def map_tiles(
    work: Callable[[Array], Array], images: Array, tile: int, smallest: int, bytes_per_pixel: int
) -> Array:
    """Apply `work` to batches of ``(..., y, x)`` images, in 8 bits and cropped to whole tiles."""
    if not smallest <= operator.index(tile) <= MAX_TILE:
        raise UsageError(f"tile must be {smallest} to {MAX_TILE} px, not {tile}")
    images = as_images(images)
    *leading, height, width = images.shape
    if min(height, width) < tile:
        raise InputError(f"an image of {height}×{width} px holds no whole tile of {tile} px")
    backend = backend_of(images)
    whole = to_uint8(images).reshape(-1, height, width)
    whole = whole[:, : height - height % tile, : width - width % tile]
    values = backend.map_batches(
        lambda batch: work(backend.xp.ascontiguousarray(batch)),
        whole,
        item_bytes=bytes_per_pixel * height * width,
    )
    return values.reshape(*leading, *values.shape[1:])


def per_tile(images: Array, tile: int, *trailing: int) -> Array:
    """Return an empty ``float32 (n, rows, cols, *trailing)`` on the device of `images`."""
    xp = backend_of(images).xp
    count, height, width = images.shape
    return xp.empty((count, height // tile, width // tile, *trailing), xp.float32)

"""Moments of the grey values."""

from gpuskin.backend import Array, backend_of
from gpuskin.ops.texture.tiles import Family, per_tile

STATISTICS = ("mean", "variance", "skewness", "kurtosis", "deviation")


def tile_moments(images: Array, tile: int) -> Array:
    """Return the `STATISTICS` of each tile of ``(n, y, x)`` images, as ``(n, rows, cols, 5)``."""
    backend = backend_of(images)
    out = per_tile(images, tile, len(STATISTICS))
    backend.kernels.tile_moments(backend.xp.ascontiguousarray(images), int(tile), out)
    return out


MOMENTS = Family(
    {0: tuple(f"moment_{name}" for name in STATISTICS)},
    lambda images, tile, parts: [tile_moments(images, tile)],
    bytes_per_pixel=2,
)

"""Moments of each tile's wavelet details, with the transform done as matrix products."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.ops.texture.moments import STATISTICS, tile_moments
from gpuskin.ops.texture.tiles import Family

# Daubechies' wavelet of four taps: short enough for the third level of a small tile.
WAVELET = "db2"
LEVELS = (1, 2, 3)
DETAILS = ("horizontal", "vertical", "diagonal")
# All the moments but the mean, which is near zero for details.
KEPT = slice(1, None)


@device_constant
def _analysis_matrices(size: int) -> tuple[np.ndarray, ...]:
    """Return the low-pass and high-pass steps of a periodic transform, ``(size, half)`` each."""
    import pywt

    return tuple(pywt.dwt(np.eye(size, dtype=np.float32), WAVELET, mode="periodization"))


def _compute(images: Array, tile: int, levels: list[int]) -> list[Array]:
    backend = backend_of(images)
    xp = backend.xp
    count, rows = len(images), images.shape[1] // tile
    approximation, size, results = images.astype(xp.float32), tile, []
    for level in range(1, max(levels) + 1):
        low, high = _analysis_matrices(backend, size)
        half = low.shape[1]
        # Tiles stay laid out as an image, so neither pass needs a transpose.
        lines = approximation.reshape(-1, size)
        smooth = (lines @ low).reshape(count * rows, size, -1)
        approximation = low.T @ smooth
        if level in levels:
            rough = (lines @ high).reshape(count * rows, size, -1)
            moments = [
                tile_moments((down.T @ across).reshape(count, rows * half, -1), half)[..., KEPT]
                for down, across in ((high, smooth), (low, rough), (high, rough))
            ]
            results.append(xp.concatenate(moments, axis=-1))
        size = half
    return results


WAVELETS = Family(
    {
        level: tuple(
            f"wavelet_{level}_{detail}_{name}" for detail in DETAILS for name in STATISTICS[KEPT]
        )
        for level in LEVELS
    },
    _compute,
    bytes_per_pixel=12,
)

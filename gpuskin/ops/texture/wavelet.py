"""Moments of each tile's wavelet details, with the transform done as matrix products."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.ops.texture.moments import STATISTICS, tile_moments
from gpuskin.ops.texture.tiles import Family

# Daubechies' wavelet of four taps: short enough for the third level of a small tile.
WAVELET = "db2"
LEVELS = (1, 2, 3)
# Whether each is high-passed down, and across.
DETAILS = {"horizontal": (1, 0), "vertical": (0, 1), "diagonal": (1, 1)}
# All the moments but the mean, which is near zero for details.
KEPT = slice(1, None)


@device_constant
def _analysis_matrix(size: int) -> np.ndarray:
    """Return a periodic transform's low-pass step beside its high-pass one, ``(size, 2 half)``."""
    import pywt

    return np.hstack(pywt.dwt(np.eye(size, dtype=np.float32), WAVELET, mode="periodization"))


def _compute(images: Array, tile: int, levels: list[int]) -> list[Array]:
    backend = backend_of(images)
    xp = backend.xp
    count, rows, columns = len(images), images.shape[1] // tile, images.shape[2] // tile
    approximation, size, results = images, tile, []
    for level in range(1, max(levels) + 1):
        matrix = _analysis_matrix(backend, size)
        half = matrix.shape[1] // 2
        # Tiles stay laid out as an image, with their four bands as quarters, so none is transposed.
        strips = xp.ascontiguousarray(approximation, dtype=xp.float32).reshape(
            count * rows, size, -1
        )
        bands = (matrix.T @ strips).reshape(-1, size) @ matrix
        if level in levels:
            moments = tile_moments(bands.reshape(count, rows * 2 * half, -1), half)
            moments = moments.reshape(count, rows, 2, columns, 2, -1)
            details = [moments[:, :, down, :, across, KEPT] for down, across in DETAILS.values()]
            results.append(xp.concatenate(details, axis=-1))
        approximation, size = bands.reshape(-1, 2, half, columns, 2, half)[:, 0, :, :, 0], half
    return results


WAVELETS = Family(
    {
        level: tuple(
            f"wavelet_{level}_{detail}_{name}" for detail in DETAILS for name in STATISTICS[KEPT]
        )
        for level in LEVELS
    },
    _compute,
    bytes_per_pixel=16,
)

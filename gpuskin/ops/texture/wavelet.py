"""Moments of each tile's wavelet details."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.ops.texture.moments import STATISTICS, tile_moments
from gpuskin.ops.texture.tiles import Family
from gpuskin_kernels.simd.vectors import LANES
from gpuskin_kernels.simd.wavelets import wavelet_moments

# Daubechies' wavelet of four taps, "db2": short enough for the third level of a small tile.
LOW_PASS = (np.array([1, 3, 3, 1]) + np.sqrt(3) * np.array([-1, -1, 1, 1])) / np.sqrt(32)
FILTERS = np.array([LOW_PASS, LOW_PASS[::-1] * [-1, 1, -1, 1]], np.float32)
LEVELS = (1, 2, 3)
# Whether each is high-passed down, and across.
DETAILS = {"horizontal": (1, 0), "vertical": (0, 1), "diagonal": (1, 1)}
# All the moments but the mean, which is near zero for details.
KEPT = slice(1, None)
# The CPU's kernel holds 16 tiles at a time, which would not fit its cache if they were larger.
MAX_VECTOR_TILE = 128


@device_constant
def _analysis_matrix(size: int) -> np.ndarray:
    """Return a periodic transform's low-pass step beside its high-pass one, ``(size, 2 half)``."""
    half = (size + 1) // 2
    matrix = np.zeros((size, 2, half), np.float32)
    for tap in range(FILTERS.shape[1]):
        # An odd signal repeats its last sample, as in PyWavelets' "periodization".
        samples = np.minimum((2 * np.arange(half) + 2 - tap) % (2 * half), size - 1)
        matrix[samples, :, np.arange(half)] += FILTERS[:, tap]
    return matrix.reshape(size, -1)


def _compute(images: Array, tile: int, levels: list[int]) -> list[Array]:
    if backend_of(images).device != "cpu" or not LANES <= tile <= MAX_VECTOR_TILE:
        return _by_matrix_products(images, tile, levels)
    tiles = len(images), images.shape[1] // tile, images.shape[2] // tile
    moments = np.empty((max(levels), *tiles, len(DETAILS), len(STATISTICS[KEPT])), np.float32)
    wavelet_moments(np.ascontiguousarray(images), int(tile), FILTERS, moments)
    return [moments[level - 1].reshape(*tiles, -1) for level in levels]


def _by_matrix_products(images: Array, tile: int, levels: list[int]) -> list[Array]:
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

"""Moments of each tile."""

import numpy as np

from gpuskin_kernels.constants import FLAT_VARIANCE
from gpuskin_kernels.cpu.compile import kernel


@kernel
def tile_moments(images: np.ndarray, tile: int, out: np.ndarray) -> None:
    """Fill ``out (n, rows, cols, 5)`` from ``images (n, y, x)``.

    The five are mean, variance, skewness, excess kurtosis and mean absolute deviation.
    """
    area = tile * tile
    values = np.empty(area, np.float32)
    for n in range(out.shape[0]):
        for row in range(out.shape[1]):
            for column in range(out.shape[2]):
                # Sums about the first pixel make a flat tile exactly flat.
                origin = np.float32(images[n, row * tile, column * tile])
                for y in range(tile):
                    source = images[n, row * tile + y, column * tile :]
                    target = values[y * tile :]
                    for x in range(tile):
                        target[x] = np.float32(source[x]) - origin
                total = np.float32(0)
                for i in range(area):
                    total += values[i]
                mean = total / np.float32(area)
                first = second = third = fourth = np.float32(0)
                for i in range(area):
                    deviation = values[i] - mean
                    square = deviation * deviation
                    first += abs(deviation)
                    second += square
                    third += square * deviation
                    fourth += square * square
                variance = second / area
                flat = variance < FLAT_VARIANCE
                result = out[n, row, column]
                result[0] = origin + mean
                result[1] = variance
                result[2] = 0 if flat else third / area / (variance * np.sqrt(variance))
                result[3] = 0 if flat else fourth / area / (variance * variance) - 3
                result[4] = first / area

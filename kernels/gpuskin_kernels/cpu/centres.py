"""The nearest of a few centres to each of many points."""

import numpy as np

from gpuskin_kernels.cpu.compile import kernel

BLOCK = 256


@kernel
def nearest_centre(points: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out (n, 2)`` with the index of the nearest centre, and its squared distance.

    ``points (n, d)`` and ``centres (k, d)`` are ``float32``. The first of equals wins.
    """
    # A block is transposed, so that the loops run along points and vectorise at any d.
    block = np.zeros((points.shape[1], BLOCK), np.float32)
    square = np.empty(BLOCK, np.float32)
    least, nearest = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.float32)
    for start in range(0, len(points), BLOCK):
        source, target = points[start : start + BLOCK], out[start : start + BLOCK]
        for axis in range(points.shape[1]):
            for i in range(len(source)):
                block[axis, i] = source[i, axis]
        least.fill(np.inf)
        nearest.fill(0)
        for centre in range(len(centres)):
            square.fill(0)
            for axis in range(points.shape[1]):
                position = centres[centre, axis]
                for i in range(len(square)):
                    gap = block[axis, i] - position
                    square[i] += gap * gap
            for i in range(len(square)):
                closer = square[i] < least[i]
                # Arithmetic, since a conditional store is slow on some processors.
                nearest[i] = max(nearest[i], np.float32(closer) * np.float32(centre))
                least[i] = min(least[i], square[i])
        for i in range(len(source)):
            target[i, 0], target[i, 1] = nearest[i], least[i]

"""The filters that prepare a frame for correlation."""

import numpy as np

from gpuskin_kernels.constants import SMOOTHING, SMOOTHING_REACH
from gpuskin_kernels.cpu.compile import inlined, kernel

TAPS = len(SMOOTHING)


@kernel
def band_pass(images: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out (n, y - 8, x - 8)`` with 9 times each 3×3 sum, minus the 9×9 sum around it."""
    width = images.shape[2]
    inner, outer = np.empty(width, np.float32), np.empty(width, np.float32)
    nine = np.float32(9)
    for n in range(out.shape[0]):
        for y in range(out.shape[1]):
            rows = images[n, y : y + 9]
            for x in range(width):
                inner[x] = rows[3, x] + rows[4, x] + rows[5, x]
            for x in range(width):
                above = rows[0, x] + rows[1, x] + rows[2, x]
                outer[x] = above + inner[x] + rows[6, x] + rows[7, x] + rows[8, x]
            target = out[n, y]
            for x in range(len(target)):
                total = nine * (inner[x + 3] + inner[x + 4] + inner[x + 5])
                for dx in range(9):
                    total -= outer[x + dx]
                target[x] = total


@kernel
def clip_and_smooth(
    images: np.ndarray, limits: np.ndarray, window: np.ndarray, stride: int, out: np.ndarray
) -> None:
    """Clip image ``n`` to ``±limits[n]``, multiply it by `window`, and smooth it with `SMOOTHING`.

    ``out`` gets every `stride`-th pixel, 1 or 2, of the result. Past the edges lie zeros.
    """
    height, width = window.shape
    # The last few rows, clipped and windowed; row y is at y % TAPS.
    ring, weights = np.empty((TAPS, width), np.float32), np.empty(TAPS, np.float32)
    line = np.zeros(width + TAPS, np.float32)
    middle = line[SMOOTHING_REACH:]
    for n in range(out.shape[0]):
        limit, ready = limits[n], 0
        ring.fill(0)  # A weight of zero would not hide a NaN from the image before.
        for y in range(out.shape[1]):
            while ready < min(y * stride + SMOOTHING_REACH + 1, height):
                source, gains, target = images[n, ready], window[ready], ring[ready % TAPS]
                for x in range(width):
                    value = source[x] if source[x] < limit else limit
                    target[x] = (value if value > -limit else -limit) * gains[x]
                ready += 1
            for tap in range(TAPS):
                row = y * stride + tap - SMOOTHING_REACH
                weights[row % TAPS] = SMOOTHING[tap] if 0 <= row < height else 0
            for x in range(width):
                total = np.float32(0)
                for tap in range(TAPS):
                    total += weights[tap] * ring[tap, x]
                middle[x] = total
            # A stride that is known when compiling lets the loop vectorise.
            if stride == 1:
                _smooth_line(line, 1, out[n, y])
            else:
                _smooth_line(line, 2, out[n, y])


@inlined
def _smooth_line(line: np.ndarray, stride: int, out: np.ndarray) -> None:
    for x in range(len(out)):
        total = np.float32(0)
        for tap in range(TAPS):
            total += SMOOTHING[tap] * line[np.uint64(stride * x + tap)]
        out[x] = total

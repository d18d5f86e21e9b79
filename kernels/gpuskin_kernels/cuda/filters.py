"""The filters that prepare a frame for correlation."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.constants import SMOOTHING, SMOOTHING_REACH
from gpuskin_kernels.cuda.runtime import THREADS, kernel, launch, own_pixel

TAPS = len(SMOOTHING)


@kernel
def band_pass_kernel(images: Any, out: Any) -> None:
    """Compute one output pixel in each thread."""
    n, y, x = own_pixel(out)
    if n >= out.shape[0]:
        return
    inner = outer = np.float32(0)
    for dy in range(9):
        line = images[n, y + dy]
        for dx in range(9):
            value = line[np.uint64(x + dx)]
            outer += value
            if 3 <= dy < 6 and 3 <= dx < 6:
                inner += value
    out[n, y, x] = np.float32(9) * inner - outer


@kernel
def clip_and_smooth_kernel(images: Any, limits: Any, window: Any, stride: int, out: Any) -> None:
    """Compute one output pixel in each thread."""
    n, y, x = own_pixel(out)
    if n >= out.shape[0]:
        return
    limit, total = limits[n], np.float32(0)
    top, left = y * stride - SMOOTHING_REACH, x * stride - SMOOTHING_REACH
    for row in range(max(top, 0), min(top + TAPS, window.shape[0])):
        line = np.float32(0)
        for column in range(max(left, 0), min(left + TAPS, window.shape[1])):
            value = min(max(images[n, row, column], -limit), limit)
            line += SMOOTHING[column - left] * value * window[row, column]
        total += SMOOTHING[row - top] * line
    out[n, y, x] = total


def band_pass(images: Any, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.band_pass`."""
    launch(band_pass_kernel, math.ceil(out.size / THREADS), images, out)


def clip_and_smooth(images: Any, limits: Any, window: Any, stride: int, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.clip_and_smooth`."""
    blocks = math.ceil(out.size / THREADS)
    launch(clip_and_smooth_kernel, blocks, images, limits, window, stride, out)

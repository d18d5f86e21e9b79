"""Move and reduce images in one pass."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.cuda.runtime import THREADS, cuda, kernel, launch, own_pixel


@cuda.jit(device=True)
def _mirror(pixel: int, size: int) -> int:
    if pixel < 0 or pixel >= size:
        pixel %= 2 * size
    return min(pixel, 2 * size - 1 - pixel)


@cuda.jit(device=True)
def _overlap(pixel: int, start: Any, span: Any) -> Any:
    return min(np.float32(pixel + 1) - start, span) - max(np.float32(pixel) - start, np.float32(0))


@kernel
def resample_kernel(images: Any, origins: Any, scale: Any, out: Any) -> None:
    """Compute one output pixel in each thread."""
    n, y, x = own_pixel(out)
    if n >= out.shape[0]:
        return
    half, span = np.float32(0.5), max(scale, np.float32(1))
    top = origins[n, 0] + (np.float32(y) + half) * scale - half * span
    left = origins[n, 1] + (np.float32(x) + half) * scale - half * span
    total = np.float32(0)
    for row in range(np.int32(math.floor(top)), np.int32(math.ceil(top + span))):
        source = images[n, _mirror(row, images.shape[1])]
        line = np.float32(0)
        for column in range(np.int32(math.floor(left)), np.int32(math.ceil(left + span))):
            value = np.float32(source[_mirror(column, images.shape[2])])
            line += _overlap(column, left, span) * value
        total += _overlap(row, top, span) * line
    out[n, y, x] = total / (span * span)


def resample(images: Any, origins: Any, scale: float, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.resample`."""
    launch(resample_kernel, math.ceil(out.size / THREADS), images, origins, np.float32(scale), out)

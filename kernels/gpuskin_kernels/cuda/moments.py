"""Moments of each tile."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.constants import FLAT_VARIANCE
from gpuskin_kernels.cuda.runtime import THREADS, block_sums, cuda, kernel, launch


@kernel
def tile_moments_kernel(images: Any, tile: int, out: Any) -> None:
    """Reduce one tile in each block: first to its mean, then to the moments about it."""
    partial = cuda.shared.array((4, THREADS), np.float32)
    thread = cuda.threadIdx.x
    column, index = cuda.blockIdx.x % out.shape[2], cuda.blockIdx.x // out.shape[2]
    row, n = index % out.shape[1], index // out.shape[1]
    top, left, area = row * tile, column * tile, np.float32(tile * tile)
    origin = np.float32(images[n, top, left])

    total = np.float32(0)
    for pixel in range(thread, tile * tile, THREADS):
        y = int(np.uint32(pixel) // np.uint32(tile))
        total += np.float32(images[n, top + y, left + pixel - y * tile]) - origin
    partial[0, thread] = total
    block_sums(partial, 1)
    mean = partial[0, 0] / area
    cuda.syncthreads()

    first = second = third = fourth = np.float32(0)
    for pixel in range(thread, tile * tile, THREADS):
        y = int(np.uint32(pixel) // np.uint32(tile))
        deviation = np.float32(images[n, top + y, left + pixel - y * tile]) - origin - mean
        square = deviation * deviation
        first += abs(deviation)
        second += square
        third += square * deviation
        fourth += square * square
    partial[0, thread], partial[1, thread] = first, second
    partial[2, thread], partial[3, thread] = third, fourth
    block_sums(partial, 4)

    if thread == 0:
        variance = partial[1, 0] / area
        result = out[n, row, column]
        result[0], result[1], result[4] = origin + mean, variance, partial[0, 0] / area
        result[2] = result[3] = np.float32(0)
        if variance >= np.float32(FLAT_VARIANCE):
            result[2] = partial[2, 0] / area / (variance * np.float32(math.sqrt(variance)))
            result[3] = partial[3, 0] / area / (variance * variance) - np.float32(3)


def tile_moments(images: Any, tile: int, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.tile_moments`."""
    launch(tile_moments_kernel, math.prod(out.shape[:3]), images, tile, out)

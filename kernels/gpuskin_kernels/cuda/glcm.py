"""Co-occurrence properties of each tile, with matrices that never leave shared memory."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.constants import MAX_GLCM_LEVELS
from gpuskin_kernels.cuda.runtime import THREADS, block_sums, cuda, kernel, launch

CELLS = MAX_GLCM_LEVELS * (MAX_GLCM_LEVELS + 1) // 2
SUMS = 5


@kernel
def glcm_kernel(images: Any, tile: int, levels: int, out: Any) -> None:
    """Compute one angle of one tile in each block."""
    counts = cuda.shared.array(CELLS, np.int32)
    partial = cuda.shared.array((SUMS, THREADS), np.float32)
    thread = cuda.threadIdx.x
    angle, index = cuda.blockIdx.x % 4, cuda.blockIdx.x // 4
    column, index = index % out.shape[2], index // out.shape[2]
    row, n = index % out.shape[1], index // out.shape[1]
    used = levels * (levels + 1) // 2
    for cell in range(thread, used, THREADS):
        counts[cell] = 0
    cuda.syncthreads()

    down = 0 if angle == 0 else 1
    right = 1 if angle < 2 else 2 - angle
    top, left = row * tile, column * tile + (1 if right < 0 else 0)
    width = np.uint32(tile - abs(right))
    pairs = (tile - down) * int(width)
    for pair in range(thread, pairs, THREADS):
        line = int(np.uint32(pair) // width)
        y, x = top + line, left + pair - line * int(width)
        a = (int(images[n, y, x]) * levels) >> 8
        b = (int(images[n, y + down, x + right]) * levels) >> 8
        high = max(a, b)
        # Only the lower triangle is kept, which makes the matrix symmetric for free.
        cuda.atomic.add(counts, (high * (high + 1) >> 1) + min(a, b), 1)
    cuda.syncthreads()

    # Sums about a level of the tile stay exact in float32.
    centre = 2 * ((int(images[n, top + tile // 2, left + (tile - 1) // 2]) * levels) >> 8)
    one = np.float32(1)
    contrast = homogeneity = squares = first = second = np.float32(0)
    for cell in range(thread, used, THREADS):
        if counts[cell] > 0:
            count = np.float32(counts[cell])
            high = (int(math.sqrt(np.float32(8 * cell + 2))) - 1) >> 1
            low = cell - (high * (high + 1) >> 1)
            gap, offset = np.float32(high - low), np.float32(high + low - centre)
            contrast += count * gap * gap
            homogeneity += count / (one + gap * gap)
            squares += count * count * (one if low == high else np.float32(0.5))
            first += count * offset
            second += count * offset * offset
    partial[0, thread], partial[1, thread], partial[2, thread] = contrast, homogeneity, squares
    partial[3, thread], partial[4, thread] = first, second
    block_sums(partial, SUMS)

    if thread == 0:
        total = np.float32(pairs)
        across, drift = partial[0, 0] / total, partial[3, 0] / total
        along = partial[4, 0] / total - drift * drift
        result = out[n, row, column]
        result[0, angle] = across
        result[1, angle] = math.sqrt(partial[2, 0]) / total
        result[2, angle] = (along - across) / (along + across) if across > np.float32(0) else one
        result[3, angle] = partial[1, 0] / total


def glcm(images: Any, tile: int, levels: int, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.glcm`."""
    launch(glcm_kernel, out.size // 4, images, tile, levels, out)

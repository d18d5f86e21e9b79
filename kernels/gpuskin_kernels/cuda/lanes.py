"""What the loops and sums of `gpuskin_kernels.portable` mean on a GPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuskin_kernels import portable
from gpuskin_kernels.cuda.runtime import THREADS, block_sums, cuda, kernel, launch

# Enough to fill the largest GPU. Past it, each block takes several turns.
MAX_BLOCKS = 4096


@cuda.jit(device=True)
def _blocks(count: int) -> range:
    return range(cuda.blockIdx.x, count, cuda.gridDim.x)


@cuda.jit(device=True)
def _lanes(count: int) -> range:
    return range(cuda.threadIdx.x, count, THREADS)


@cuda.jit(device=True)
def _threads(count: int) -> range:
    return range(cuda.grid(1), count, cuda.gridsize(1))


@cuda.jit(device=True)
def _barrier() -> None:
    cuda.syncthreads()


@cuda.jit(device=True)
def _lane_sum(value: Any) -> Any:
    partial = cuda.shared.array((1, THREADS), np.float32)
    cuda.syncthreads()  # Some lane may not have read the last result yet.
    partial[0, cuda.threadIdx.x] = value
    block_sums(partial, 1)
    return partial[0, 0]


@cuda.jit(device=True)
def _greatest(partial: Any, value: Any) -> Any:
    thread, half = cuda.threadIdx.x, THREADS // 2
    cuda.syncthreads()
    partial[thread] = value
    cuda.syncthreads()
    while half > 0:
        if thread < half:
            partial[thread] = max(partial[thread], partial[thread + half])
        cuda.syncthreads()
        half //= 2
    return partial[0]


@cuda.jit(device=True)
def _lane_max(value: Any) -> Any:
    partial = cuda.shared.array(THREADS, np.float32)
    return _greatest(partial, value)


@cuda.jit(device=True)
def _lane_min(value: Any) -> Any:
    partial = cuda.shared.array(THREADS, np.int64)
    return -_greatest(partial, -value)


def _launcher(function: Any, block_axes: int, thread_axis: int) -> Callable[..., None]:
    function.compiled_with = __file__
    compiled = kernel(function)

    def run(*arguments: Any) -> None:
        out = arguments[-1]
        blocks = (
            math.prod(out.shape[:block_axes])
            if block_axes
            else math.ceil(out.shape[thread_axis] / THREADS)
        )
        launch(compiled, min(blocks, MAX_BLOCKS), *portable.single_precision(arguments))

    return run


def portable_kernels() -> dict[str, Callable[..., None]]:
    """Return a launcher for each kernel of `gpuskin_kernels.portable`."""
    primitives = {
        "blocks": _blocks,
        "lanes": _lanes,
        "threads": _threads,
        "barrier": _barrier,
        "lane_sum": _lane_sum,
        "lane_max": _lane_max,
        "lane_min": _lane_min,
    }
    # Inlined, since a shared array that is linked in along two paths would be defined twice.
    helper = cuda.jit(device=True, inline="always")
    return portable.compile_all("cuda", primitives, helper, _launcher)

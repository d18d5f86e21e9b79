"""The one module that imports Numba's CUDA target."""

import warnings
from collections.abc import Callable
from typing import Any

from numba import config, cuda

from gpuskin_kernels.cache import compile_cached

__all__ = ["THREADS", "block_sums", "cuda", "kernel", "launch", "own_pixel"]

# The simulator runs a Python thread for each of a block's threads.
THREADS = 8 if config.ENABLE_CUDASIM else 128


def kernel(function: Callable[..., None]) -> Any:
    """Compile `function` for the GPU on first use, and keep the cubin on disk where possible."""
    return compile_cached(cuda.jit, function)


def launch(function: Any, blocks: int, *arguments: Any) -> None:
    """Queue a kernel behind CuPy's work, without waiting for either."""
    if blocks == 0:
        return
    if config.ENABLE_CUDASIM:
        function[blocks, THREADS](*arguments)
        return
    import cupy

    pointer = cupy.cuda.get_current_stream().ptr
    # A new thread has no context yet, and Numba would take the first GPU's.
    with cuda.gpus[cupy.cuda.Device().id], warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Grid size")  # Small inputs are no fault.
        function[blocks, THREADS, cuda.external_stream(pointer) if pointer else 0](*arguments)


@cuda.jit(device=True)
def own_pixel(out: Any) -> tuple[int, int, int]:
    """Return this thread's place in ``out (n, y, x)``. The last block's ``n`` may lie past it."""
    index = cuda.grid(1)
    line = index // out.shape[2]
    n = line // out.shape[1]
    return n, line - n * out.shape[1], index - line * out.shape[2]


@cuda.jit(device=True)
def block_sums(partial: Any, count: int) -> None:
    """Sum the first `count` rows of shared ``partial (rows, THREADS)`` into its first column."""
    thread = cuda.threadIdx.x
    half = THREADS // 2
    cuda.syncthreads()
    while half > 0:
        if thread < half:
            for row in range(count):
                partial[row, thread] += partial[row, thread + half]
        cuda.syncthreads()
        half //= 2

"""The one module that imports Numba's CUDA target."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import config, cuda, from_dtype, types

from gpuskin_kernels.cache import compile_cached

__all__ = ["THREADS", "block_sums", "cuda", "kernel", "launch", "own_pixel"]

# The simulator runs a Python thread for each of a block's threads.
THREADS = 8 if config.ENABLE_CUDASIM else 128


def kernel(function: Callable[..., None]) -> Any:
    """Compile `function` for the GPU on first use, and keep the cubin on disk where possible."""
    return compile_cached(cuda.jit, function)


def launch(function: Any, blocks: int, *arguments: Any) -> None:
    """Queue a kernel on CuPy's current stream. It takes CuPy arrays and numbers.

    Numba compiles it, but CuPy launches it, since Numba takes ten times as long to inspect the
    arguments and set up a launch.
    """
    if blocks == 0:
        return
    if config.ENABLE_CUDASIM:
        function[blocks, THREADS](*arguments)
        return
    import cupy

    kinds: list[Any] = []
    values: list[Any] = []
    for argument in arguments:
        if isinstance(argument, cupy.ndarray):
            kinds.append(
                (argument.dtype, argument.ndim, "C" if argument.flags.c_contiguous else "A")
            )
            # Numba passes an array as these words. The first two are for memory that it manages.
            words = 0, 0, argument.size, argument.itemsize, argument.data.ptr
            values.extend(np.array([*words, *argument.shape, *argument.strides], np.int64))
        else:
            values.append(np.asarray(argument)[()])
            kinds.append((values[-1].dtype,))
    loaded = _loaded(function, cupy.cuda.Device().id, tuple(kinds))
    loaded((blocks,), (THREADS,), tuple(values), stream=cupy.cuda.get_current_stream())


@functools.cache
def _loaded(function: Any, device: int, kinds: tuple[Any, ...]) -> Any:
    """Return `function` as a CuPy function on `device`, for arguments of these `kinds`."""
    import cupy

    signature = tuple(
        types.Array(from_dtype(dtype), *layout) if layout else from_dtype(dtype)
        for dtype, *layout in kinds
    )
    # A new thread has no context yet, and Numba would take the first GPU's.
    with cuda.gpus[device]:
        compiled = function.compile(signature)
        cubin = bytes(compiled.library.get_cubin().code)
    module = cupy.cuda.Module()
    module.load(cubin)
    return module.get_function(compiled.entry_name)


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

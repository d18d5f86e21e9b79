"""The CPU: NumPy, SciPy and Numba, on batches small enough to stay in the cache."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import scipy.fft
import scipy.ndimage

import gpuskin_kernels.cpu
from gpuskin.backend.base import Array, Backend, batch_slices
from gpuskin.backend.threads import serial_blas, thread_count, thread_map

CACHE_BYTES = 8 << 20
# Work is split into at least this many batches for the threads, unless they would be this small.
MIN_BATCHES, SMALLEST_BATCH_BYTES = 8, 2 << 20
STREAM_BYTES_PER_THREAD = 64 << 20


class CpuBackend(Backend):
    """The host."""

    device = "cpu"
    libraries = "numpy, scipy, numba"
    xp, fft, ndimage, kernels = np, scipy.fft, scipy.ndimage, gpuskin_kernels.cpu

    def active(self) -> AbstractContextManager[None]:  # noqa: D102
        return serial_blas()

    def put(self, array: Array) -> Array:  # noqa: D102
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    def stream(self, array: Array, item_bytes: int) -> Iterator[Array]:  # noqa: D102
        size = thread_count() * max(STREAM_BYTES_PER_THREAD // item_bytes, 1)
        for part in batch_slices(len(array), size):
            yield self.put(array[part])

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:  # noqa: D102
        return thread_map(work, items)

    def _run_batches(
        self, work: Callable[[slice], Array], count: int, item_bytes: int
    ) -> list[Array]:
        # Rounding in a matrix product depends on its size, so batches must not follow the threads.
        shared = max(-(-count // MIN_BATCHES), SMALLEST_BATCH_BYTES // item_bytes)
        size = min(CACHE_BYTES // item_bytes, shared)
        return thread_map(work, batch_slices(count, size))

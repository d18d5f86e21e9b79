"""A GPU: CuPy and Numba CUDA, on batches as large as its memory allows."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import cupy
import cupyx
import cupyx.scipy.fft
import cupyx.scipy.ndimage

import gpuskin_kernels.cuda
from gpuskin.backend.base import Array, Backend, batch_slices
from gpuskin.backend.threads import serial_blas
from gpuskin.errors import DeviceError

# A batch takes this share of free memory. The rest is for FFT plans and other processes.
FREE_MEMORY_SHARE = 0.4
# More would not be faster, and a steady batch size lets FFT plans be reused.
BATCH_BYTES = 4 << 30
# Small enough that the next upload overlaps the work on this one.
UPLOAD_BYTES = 32 << 20
# FFT plans are dropped once they hold this share of the card, as with many image sizes.
PLAN_MEMORY_SHARE = 0.125
PLAN_CACHE_SIZE = 64
# The code for a failed allocation, by the library's error and the attribute that holds it.
OUT_OF_MEMORY_CODES = {
    "CUDARuntimeError": ("status", 2),
    "CUDADriverError": ("status", 2),
    "CUBLASError": ("status", 3),
    "CUSOLVERError": ("status", 2),
    "CuFFTError": ("result", 2),
    "CudaAPIError": ("code", 2),
}
# The error of cuda.core, through which Numba loads kernels, has no code, so the card is asked.
CODELESS_ERROR, FULL_BELOW_BYTES = "CUDAError", 64 << 20
TOO_LITTLE_MEMORY = "the GPU has too little free memory; free some or use --device cpu"


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether `error`, or its cause, means that the GPU is full."""
    if isinstance(error, DeviceError):
        error = error.__cause__
    kind = type(error).__name__  # Importing each library for its error would take seconds.
    if kind in OUT_OF_MEMORY_CODES:
        attribute, code = OUT_OF_MEMORY_CODES[kind]
        return getattr(error, attribute, None) == code
    if kind == CODELESS_ERROR:
        return cupy.cuda.runtime.memGetInfo()[0] < FULL_BELOW_BYTES
    return isinstance(error, cupy.cuda.memory.OutOfMemoryError)


def release_memory() -> None:
    """Give back FFT plans and spare blocks, since cuFFT and Numba allocate outside the pool."""
    cupy.fft.config.get_plan_cache().clear()
    cupy.get_default_memory_pool().free_all_blocks()


class GpuBackend(Backend):
    """One CUDA device."""

    device = "gpu"
    libraries = "cupy, numba-cuda"

    def __init__(self, index: int) -> None:
        self.xp, self.fft, self.ndimage = cupy, cupyx.scipy.fft, cupyx.scipy.ndimage
        self.kernels = gpuskin_kernels.cuda
        self._index = index
        with self._current():
            self._copies = cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def active(self) -> Iterator[None]:  # noqa: D102
        # The host's few matrix products would otherwise leave a thread spinning on every core.
        with self._current(), serial_blas():
            yield

    def _current(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self._index)

    def put(self, array: Array) -> Array:  # noqa: D102
        with self._current():
            return cupy.asarray(array)

    def stream(self, array: Array, item_bytes: int) -> Iterator[Array]:  # noqa: D102
        size = self._batch_size(item_bytes)
        if isinstance(array, cupy.ndarray):
            yield from (array[part] for part in batch_slices(len(array), size))
            return
        first, *rest = batch_slices(len(array), min(size, UPLOAD_BYTES // max(array[0].nbytes, 1)))
        upload = self._start_upload(array[first])
        for part in rest:
            batch = self._finish_upload(*upload)
            upload = self._start_upload(array[part])
            yield batch
        yield self._finish_upload(*upload)

    def each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:  # noqa: D102
        return [work(item) for item in items]

    def _start_upload(self, host: Array) -> tuple[Array, Any]:
        pinned = cupyx.empty_pinned(host.shape, host.dtype)
        pinned[...] = host
        with self._current():
            # The copy may be handed memory that queued kernels still read.
            self._copies.wait_event(cupy.cuda.get_current_stream().record())
            with self._copies:
                return cupy.asarray(pinned), self._copies.record()

    def _finish_upload(self, batch: Array, copied: Any) -> Array:
        with self._current():
            cupy.cuda.get_current_stream().wait_event(copied)
        return batch

    def _batch_size(self, item_bytes: int) -> int:
        with self._current():
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        return max(min(int(free * FREE_MEMORY_SHARE), BATCH_BYTES) // item_bytes, 1)

    def _run_batches(
        self, work: Callable[[slice], Array], count: int, item_bytes: int
    ) -> list[Array]:
        plans = cupy.fft.config.get_plan_cache()  # Each thread has its own.
        if 0 < plans.get_size() < PLAN_CACHE_SIZE:
            plans.set_size(PLAN_CACHE_SIZE)
        # CuPy's own limit in bytes would make one large plan an error.
        if plans.get_curr_memsize() > PLAN_MEMORY_SHARE * cupy.cuda.runtime.memGetInfo()[1]:
            plans.clear()
        size = batch_slices(count, self._batch_size(item_bytes))[0].stop
        results: list[Array] = []
        done = 0
        while done < count or not results:
            size = min(size, count - done)
            try:
                results.append(work(slice(done, done + size)))
                done += size
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if size <= 1:
                    raise DeviceError(TOO_LITTLE_MEMORY) from error
                size //= 2
            else:
                continue
            release_memory()  # Only now has the error let go of the batch's arrays.
        return results

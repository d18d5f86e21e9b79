"""The back end that an array lives on, and moving arrays between devices."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gpuskin.backend.base import Array, Backend

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@functools.cache
def backend_at(gpu_index: int | None) -> Backend:
    """Return the back end of a GPU, or for None that of the CPU."""
    if gpu_index is None:
        from gpuskin.backend.cpu import CpuBackend

        return CpuBackend()
    from gpuskin.backend.gpu import GpuBackend

    return GpuBackend(gpu_index)


def backend_of(array: Array) -> Backend:
    """Return the back end of the device that holds `array`."""
    # Another thread may be half way through importing CuPy.
    on_gpu = isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return backend_at(array.device.id if on_gpu else None)


def to_host(array: Array) -> np.ndarray:
    """Return `array` as NumPy. From a GPU this waits for all queued work."""
    return backend_at(None).put(array)


def follows_array(op: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `op` with the device of its first argument as the current one."""

    @functools.wraps(op)
    def on_device(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with backend_of(args[0] if args else kwargs.get(op.__code__.co_varnames[0])).active():
            return op(*args, **kwargs)

    return on_device


def device_constant(build: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the NumPy tables that `build` makes, such as filters, on the device that uses them.

    The result is called with the back end, then `build`'s arguments. Only the latest few are
    kept, so that memory stays level over many image sizes.
    """

    @functools.lru_cache(maxsize=12)
    def cached(backend: Backend, *key: Any) -> Any:
        built = build(*key)
        if not isinstance(built, tuple):
            return backend.put(built)
        tables = [backend.put(part) if isinstance(part, np.ndarray) else part for part in built]
        return getattr(built, "_make", tuple)(tables)

    return cached

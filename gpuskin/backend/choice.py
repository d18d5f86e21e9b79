"""Which back end runs: the one that a user names, or the one that an array lives on."""

import functools
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gpuskin.backend.base import Array, Backend
from gpuskin.backend.probe import probe_gpu
from gpuskin.errors import DeviceError, UsageError

DEVICES = ("auto", "cpu", "gpu")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@functools.cache
def _backend(gpu_index: int | None) -> Backend:
    if gpu_index is None:
        from gpuskin.backend.cpu import CpuBackend

        return CpuBackend()
    from gpuskin.backend.gpu import GpuBackend

    return GpuBackend(gpu_index)


def backend_of(array: Array) -> Backend:
    """Return the back end of the device that holds `array`."""
    # Another thread may be half way through importing CuPy.
    on_gpu = isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return _backend(array.device.id if on_gpu else None)


def backend_for(device: str = "auto", array: Array = None) -> Backend:
    """Return the back end that a user asked for.

    Parameters
    ----------
    device : {"auto", "cpu", "gpu"}
        ``"auto"`` defers to ``GPUSKIN_DEVICE``, and else takes a working GPU if there is one.
    array : array, optional
        The input. If it is on a GPU already, that GPU is the one used.

    Raises
    ------
    DeviceError
        If ``"gpu"`` is asked for and none works.
    """
    if device == "auto":
        device = os.environ.get("GPUSKIN_DEVICE", "").strip().lower() or "auto"
    if device not in DEVICES:
        raise UsageError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")
    if device == "cpu":
        return _backend(None)
    if backend_of(array).device == "gpu":
        return backend_of(array)
    status = probe_gpu()
    if status.state == "ready":
        return _backend(sys.modules["cupy"].cuda.Device().id)
    if device == "gpu":
        raise DeviceError(f"no working GPU ({status.detail}); see `gpuskin doctor`")
    if status.state == "broken":
        _report_once(status.detail)
    return _backend(None)


@functools.cache
def _report_once(cause: str) -> None:
    logging.getLogger("gpuskin").warning("The GPU is unusable, so the CPU runs: %s", cause)


def to_host(array: Array) -> np.ndarray:
    """Return `array` as NumPy. From a GPU this waits for all queued work."""
    return _backend(None).put(array)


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

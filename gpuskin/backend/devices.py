"""Which device runs a method: the one that a user names, or under ``auto`` the quicker one."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_args

from gpuskin.backend.arrays import backend_at, backend_of
from gpuskin.backend.base import Array, Backend
from gpuskin.backend.probe import cuda_started, missing_for_gpu, probe_gpu
from gpuskin.backend.threads import thread_count
from gpuskin.choices import Device
from gpuskin.errors import DeviceError, UsageError

# Both are estimates, since no GPU has run this code: importing CuPy, making a context and loading
# cached kernels; and the launches and copies of one call.
CUDA_START_SECONDS, GPU_CALL_SECONDS = 2.0, 0.05
# The CPU's work is bound by memory, so more threads than this gain little.
USEFUL_THREADS = 8
OUT_OF_MEMORY = "the GPU ran out of memory"

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Choice(NamedTuple):
    """The device that a method took, why, and whether the user had named it."""

    device: str
    reason: str
    named: bool = False


_records: ContextVar[tuple[list[Choice], ...]] = ContextVar("choices", default=())
_repeats = ContextVar("repeats", default=1.0)
_memory_ran_out = ContextVar("memory_ran_out", default=False)


@contextmanager
def _holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def devices_chosen() -> Iterator[list[Choice]]:
    """Collect the choices that `backend_for` makes inside the block."""
    choices: list[Choice] = []
    with _holding(_records, (*_records.get(), choices)):
        yield choices


@contextmanager
def repeated(times: float) -> Iterator[None]:
    """Tell ``auto`` that this process will do the block's work so many `times`, as in a study."""
    with _holding(_repeats, times):
        yield


def named_device(device: str) -> str:
    """Return `device`, or for ``"auto"`` what ``GPUSKIN_DEVICE`` says."""
    if device == "auto":
        device = os.environ.get("GPUSKIN_DEVICE", "").strip().lower() or "auto"
    if device not in get_args(Device):
        raise UsageError(f"device must be one of {', '.join(get_args(Device))}, not {device!r}")
    return device


def may_use_gpu(device: str) -> bool:
    """Tell, without starting CUDA, whether work on `device` could go to a GPU."""
    return named_device(device) != "cpu" and not missing_for_gpu()


def backend_for(device: str = "auto", array: Array = None, work: float = 0) -> Backend:
    """Return the back end that a user asked for.

    Parameters
    ----------
    device : {"auto", "cpu", "gpu"}
        ``"auto"`` defers to ``GPUSKIN_DEVICE``, or else takes a working GPU if that is quicker.
    array : array, optional
        The input. If it is on a GPU already, that GPU is the one used.
    work : float
        Roughly the seconds of one CPU core that a GPU would take over.

    Raises
    ------
    DeviceError
        If ``"gpu"`` is asked for and none works.
    """
    choice = _choose(named_device(device), array, work)
    for record in _records.get():
        record.append(choice)
    if choice.device == "cpu":
        return backend_at(None)
    if backend_of(array).device == "gpu":
        return backend_of(array)
    return backend_at(sys.modules["cupy"].cuda.Device().id)


def _choose(device: str, array: Array, work: float) -> Choice:
    resident = backend_of(array).device == "gpu"
    if device == "gpu" and not resident and (status := probe_gpu()).state != "ready":
        raise DeviceError(f"no working GPU ({status.detail}); see `gpuskin doctor`")
    if device != "auto":
        return Choice(device, "it was asked for", named=True)
    if _memory_ran_out.get():
        return Choice("cpu", OUT_OF_MEMORY)
    if resident:
        return Choice("gpu", "the input is on the GPU")
    if missing := missing_for_gpu():
        return Choice("cpu", missing)
    saved = work / min(thread_count(), USEFUL_THREADS) - GPU_CALL_SECONDS
    if saved <= 0:
        return Choice("cpu", "the CPU is as quick at this work")
    if not cuda_started() and saved * _repeats.get() < CUDA_START_SECONDS:
        return Choice("cpu", "the work would not repay starting CUDA")
    if (status := probe_gpu()).state == "ready":
        return Choice("gpu", "the work is large enough to repay it")
    if status.state == "broken":
        _report_once(status.detail)
        return Choice("cpu", f"the GPU is unusable: {status.detail}")
    return Choice("cpu", status.detail)


@functools.cache
def _report_once(cause: str) -> None:
    logging.getLogger("gpuskin").warning("The GPU is unusable, so the CPU runs: %s", cause)


def falls_back(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `method` again on the CPU if ``auto`` gave it a GPU, and that runs out of memory.

    It must be free of side effects. If the GPU was asked for, the error is a `DeviceError`.
    """

    @functools.wraps(method)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        records = [(record, len(record)) for record in _records.get()]
        with devices_chosen() as choices:
            try:
                return method(*args, **kwargs)
            except Exception as error:
                on_gpu = [choice for choice in choices if choice.device == "gpu"]
                if not on_gpu:
                    raise
                from gpuskin.backend import gpu

                if not gpu.is_out_of_memory(error):
                    raise
                if any(choice.named for choice in on_gpu):
                    raise DeviceError(gpu.TOO_LITTLE_MEMORY) from error
        gpu.release_memory()  # Only now has the error let go of the arrays.
        _report_once(OUT_OF_MEMORY)
        for record, length in records:
            del record[length:]
        with _holding(_memory_ran_out, True):
            return method(*args, **kwargs)

    return guarded

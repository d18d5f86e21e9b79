"""Which device runs a method: the one that a user names, or under ``auto`` the quicker one."""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar, get_args

from gpuskin.backend.arrays import backend_at, backend_of
from gpuskin.backend.base import Array, Backend
from gpuskin.backend.cards import visible_cards
from gpuskin.backend.probe import NO_DRIVER, cuda_started, missing_for_gpu, probe_gpu
from gpuskin.backend.threads import thread_count
from gpuskin.backend.timings import ESTIMATES, Trial, stored_timings
from gpuskin.choices import Device
from gpuskin.errors import DeviceError, UsageError

# Estimates, for a machine without timings: importing CuPy, making a context and loading cached
# kernels; and the launches and copies of one call.
CUDA_START_SECONDS, GPU_CALL_SECONDS = 2.0, 0.05
# The CPU's work is bound by memory, so more threads than this gain little.
USEFUL_THREADS = 8
ASKED_FOR = "it was asked for"
OUT_OF_MEMORY = "the GPU ran out of memory"

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Choice(NamedTuple):
    """The device that a method took, why, and whether the user had named it."""

    device: str
    reason: str
    named: bool = False


_records: ContextVar[tuple[list[Choice], ...]] = ContextVar("choices", default=())
_repeats: ContextVar[tuple[float, float | None]] = ContextVar("repeats", default=(1, None))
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
def repeated(times: float, threads: float | None = None) -> Iterator[None]:
    """Tell ``auto`` that the block's work is done so many `times`, as in a study.

    The GPU is compared with so many of the CPU's `threads`, by default this process's. A study
    gives every worker the same two numbers, so that they all choose alike.
    """
    with _holding(_repeats, (times, threads)):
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


def expected_choice(device: str) -> Choice:
    """Return the choice for trivial work on `device`, without creating a CUDA context.

    Raises
    ------
    DeviceError
        If ``"gpu"`` is asked for, and there plainly is none.
    """
    if named_device(device) != "gpu":
        return _choose(named_device(device), None, 0, None, None)
    if missing := missing_for_gpu() or (None if visible_cards() else NO_DRIVER):
        raise _no_gpu(missing)
    return Choice("gpu", ASKED_FOR, named=True)


def backend_for(
    device: str = "auto",
    array: Array = None,
    work: float = 0,
    like: Trial | None = None,
    size: int | None = None,
) -> Backend:
    """Return the back end that a user asked for.

    Parameters
    ----------
    device : {"auto", "cpu", "gpu"}
        ``"auto"`` defers to ``GPUSKIN_DEVICE``, or else takes a working GPU if that is quicker.
    array : array, optional
        The input. If it is on a GPU already, that GPU is the one used.
    work : float
        Roughly the seconds of one CPU core that a GPU would take over.
    like : str, optional
        In place of `work`, a kind of work that has an estimate or a timing; see `timings`.
    size : int, optional
        The pixels or points to work on. The default is the size of `array`, or else the trial's.

    Raises
    ------
    DeviceError
        If ``"gpu"`` is asked for and none works.
    """
    choice = _choose(named_device(device), array, work, like, size or getattr(array, "size", None))
    for record in _records.get():
        record.append(choice)
    if choice.device == "cpu":
        return backend_at(None)
    if backend_of(array).device == "gpu":
        return backend_of(array)
    return backend_at(sys.modules["cupy"].cuda.Device().id)


def prepare_device(device: str, expected: bool) -> None:
    """Start a GPU that is named or `expected`, before a study's first input.

    A broken one then ends the study at once, and no reader's thread finds CuPy half imported.
    """
    if named_device(device) == "gpu":
        backend_for("gpu")
    elif expected and may_use_gpu(device):
        with suppress(Exception):  # The probe will say what is wrong with it.
            import cupy  # noqa: F401


def _no_gpu(cause: str) -> DeviceError:
    return DeviceError(f"no working GPU ({cause}); see `gpuskin doctor`")


def quicker_device(work: float, like: Trial | None, size: int | None) -> Choice:
    """Return what ``auto`` takes for the work that `backend_for` describes, if the GPU works."""
    times, threads = _repeats.get()
    timings = stored_timings() if like else None
    saved = timings.saving(like, size, threads or thread_count()) if timings and like else None
    basis = "" if saved is None else ", by this machine's timings"
    if saved is None:
        work += ESTIMATES.get(like, 0) * (size or 0)
        saved = work / (threads or min(thread_count(), USEFUL_THREADS)) - GPU_CALL_SECONDS
    if saved <= 0:
        return Choice("cpu", f"the CPU is as quick at this work{basis}")
    # Live mode starts CUDA before its first frame. In a study, an input's device must not depend
    # on which others its worker has had.
    started = like == "frame" or (cuda_started() and threads is None)
    if not started and saved * times < ((timings and timings.cuda_start) or CUDA_START_SECONDS):
        return Choice("cpu", f"the work would not repay starting CUDA{basis}")
    return Choice("gpu", f"the work is large enough to repay it{basis}")


def _choose(device: str, array: Array, work: float, like: Trial | None, size: int | None) -> Choice:
    resident = backend_of(array).device == "gpu"
    if device == "gpu" and not resident and (status := probe_gpu()).state != "ready":
        raise _no_gpu(status.detail)
    if device != "auto":
        return Choice(device, ASKED_FOR, named=True)
    if _memory_ran_out.get():
        return Choice("cpu", OUT_OF_MEMORY)
    if resident:
        return Choice("gpu", "the input is on the GPU")
    if missing := missing_for_gpu():
        return Choice("cpu", missing)
    if (quicker := quicker_device(work, like, size)).device == "cpu":
        return quicker
    if (status := probe_gpu()).state == "ready":
        return quicker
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

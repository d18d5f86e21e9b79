"""The CPU's threads.

Kernels, NumPy and SciPy release the GIL, so one pool runs whole batches side by side. Unlike
Numba's own threading layers, it is safe to enter from several threads and after a fork.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from gpuskin.backend.limits import usable_cores
from gpuskin.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")
_PREFIX = "gpuskin-pool"
_limit = contextvars.ContextVar("thread_limit", default=0)


def thread_count() -> int:
    """Return ``GPUSKIN_THREADS``, or the number of cores that this process may use."""
    if _limit.get():
        return _limit.get()
    setting = os.environ.get("GPUSKIN_THREADS")
    if not setting:
        return usable_cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise UsageError(f"GPUSKIN_THREADS must be a positive whole number, not {setting!r}")
    return int(setting)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Run the block on so many `threads`, whatever ``GPUSKIN_THREADS`` says."""
    token = _limit.set(threads)
    try:
        yield
    finally:
        _limit.reset(token)


# A forked child has another process id, and so never meets its parent's threads or locks.
@functools.cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix=_PREFIX)


@functools.cache
def _blas(process: int) -> tuple[Any, threading.Lock]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas"), threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since its spinning threads would slow the pool."""
    blas, lock = _blas(os.getpid())
    # The limit is the whole process's, so only the first to come sets it and undoes it.
    if not lock.acquire(blocking=False):
        yield
        return
    try:
        with blas.limit(limits=1):
            yield
    finally:
        lock.release()


@contextmanager
def meanwhile(work: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start `work` beside the block, and yield a function that returns its result.

    With one thread, nothing starts until that function is called.
    """
    if thread_count() == 1:
        yield work
        return
    with serial_blas(), ThreadPoolExecutor(1, "gpuskin-meanwhile") as beside:
        yield beside.submit(work).result


def thread_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return ``[work(item) for item in items]``, computed on all threads."""
    items = list(items)
    threads = thread_count()
    nested = threading.current_thread().name.startswith(_PREFIX)
    with serial_blas():
        if nested or threads == 1 or len(items) < 2:
            return [work(item) for item in items]
        context = contextvars.copy_context()
        pool = _pool(os.getpid(), threads)
        return list(pool.map(lambda item: context.copy().run(work, item), items))

"""Keep compiled kernels on disk, also when the install is read-only."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def compile_cached(jit: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Wrap `function` in `jit`, with a cache beside the code, at home, or in a temporary folder."""
    with contextlib.suppress(RuntimeError):  # Neither the install nor the home can be written.
        return _mending(jit(cache=True, **options)(function))
    folder = _private_folder()
    if folder is None:
        return jit(**options)(function)
    configured, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        return _mending(jit(cache=True, **options)(function))
    finally:
        numba.config.CACHE_DIR = configured


def _mending(dispatcher: Any) -> Any:
    """Make a kernel compile again if its cache is damaged, where Numba would fail on every run."""
    cache = getattr(dispatcher, "_cache", None)  # The CUDA simulator has none.
    if cache is None:
        return dispatcher
    load = cache.load_overload

    def load_or_forget(*arguments: Any) -> Any:
        try:
            return load(*arguments)
        except Exception:  # Unpickling a file that was cut short can raise nearly anything.
            cache.flush()
            return None

    cache.load_overload = load_or_forget
    return dispatcher


def _private_folder() -> str | None:
    """Return a temporary folder that no other user can write to: Numba runs what it finds there."""
    if not hasattr(os, "getuid"):
        return None
    try:
        folder = Path(tempfile.gettempdir(), f"gpuskin-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    private = status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700
    return str(folder) if private else None

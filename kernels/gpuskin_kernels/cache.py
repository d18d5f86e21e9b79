"""Keep compiled kernels on disk, also when the install is read-only."""

import contextlib
import functools
import hashlib
import logging
import os
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.cpu import CPUContext
from numba.core.runtime import rtsys

PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from gpuskin_kernels\.([\w.]+) import", re.MULTILINE)


def compile_cached(jit: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Wrap `function` in `jit`, with a cache beside the code, at home, or in a temporary folder."""
    with contextlib.suppress(RuntimeError):  # Neither the install nor the home can be written.
        return _guarded(jit(cache=True, **options)(function), function)
    folder = _private_folder()
    if folder is None:
        return jit(**options)(function)
    configured, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        return _guarded(jit(cache=True, **options)(function), function)
    finally:
        numba.config.CACHE_DIR = configured


@functools.cache
def _sources(path: Path) -> frozenset[bytes]:
    """Return the digests of a module, and of all of this package that it imports."""
    text = path.read_bytes()
    digests = frozenset([hashlib.sha256(text).digest()])
    for name in _IMPORT.findall(text):
        stem = PACKAGE.joinpath(*name.decode().split("."))
        digests |= _sources(stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py"))
    return digests


def _guarded(dispatcher: Any, function: Callable[..., Any]) -> Any:
    """Make a kernel compile again if anything in it has changed, or its cache is damaged.

    Numba watches only the kernel's own file, and fails on every run once a cache is cut short.
    """
    cache = getattr(dispatcher, "_cache", None)  # The CUDA simulator has none.
    if cache is None:
        return dispatcher
    files = [Path(function.__code__.co_filename)]
    if hasattr(function, "compiled_with"):
        files.append(Path(function.compiled_with))
    cache._cache_file._source_stamp = sorted(frozenset().union(*map(_sources, files)))
    load = cache.load_overload

    def load_or_forget(signature: Any, context: Any) -> Any:
        try:
            if isinstance(context, CPUContext):
                # Numba's own loader first sets up its whole compiler, which takes a third of a
                # second. Compiled arithmetic needs only the runtime.
                rtsys.initialize(context)
                compiled = cache._load_overload(signature, context)
            else:
                compiled = load(signature, context)
        except Exception:  # Unpickling a file that was cut short can raise nearly anything.
            cache.flush()
            compiled = None
        if compiled is None:
            _say_compiling()
        return compiled

    cache.load_overload = load_or_forget
    return dispatcher


@functools.cache
def _say_compiling() -> None:
    logging.getLogger("gpuskin.kernels").info(
        "Compiling kernels, which can take a minute. They are kept for later runs."
    )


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

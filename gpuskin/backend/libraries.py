"""The optional RAPIDS libraries, and a record of which library ran what."""

import functools
import importlib
import importlib.util
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from gpuskin.backend.arrays import backend_of, to_host
from gpuskin.backend.base import Array
from gpuskin.backend.probe import one_line

_records: ContextVar[tuple[list[str], ...]] = ContextVar("records", default=())


@contextmanager
def libraries_used() -> Iterator[list[str]]:
    """Collect the names of the libraries chosen inside the block, each once."""
    used: list[str] = []
    token = _records.set((*_records.get(), used))
    try:
        yield used
    finally:
        _records.reset(token)
        used[:] = sorted(set(used))


def note_library(name: str, array: Array, on_cpu: bool = False) -> None:
    """Record that library `name` worked on `array`, and whether it left a GPU to do so."""
    if on_cpu and backend_of(array).device == "gpu":
        name += " (on the CPU)"
    for used in _records.get():
        if name not in used:
            used.append(name)


def rapids(module: str) -> Any:
    """Import a module of cuCIM or cuML. Return None if it is absent, or broken, which is logged."""
    return import_rapids(module)[0]


@functools.cache
def import_rapids(module: str) -> tuple[Any, str | None]:
    """Return the module or None, and the cause if it is installed but does not import."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        return None, None
    import cupy

    allocator = cupy.cuda.get_allocator()
    try:
        return importlib.import_module(module), None
    except Exception as error:  # A mismatched CUDA library fails in every way there is.
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            return None, None
        logging.getLogger("gpuskin").warning("%s is unusable: %s", module, one_line(error))
        return None, one_line(error)
    finally:
        # Importing cuML replaces CuPy's memory pool by plain allocations, each of which waits.
        cupy.cuda.set_allocator(allocator)


def cuml_fit(model: Any, points: Array, **options: Any) -> Any:
    """Fit a cuML `model` once `points` are ready, since it works on a stream of its own."""
    backend_of(points).xp.cuda.get_current_stream().synchronize()
    return model.fit(points, **options)


def run_cuml(fit: Callable[[Any], Any], points: Array) -> Any:
    """Return ``fit(cuml.cluster)``, or None if cuML is absent or fails, which is noted."""
    if not (cluster := rapids("cuml.cluster")):
        return None
    try:
        result = fit(cluster)
    except Exception as error:  # Its C++ reports most faults as a bare RuntimeError.
        logging.getLogger("gpuskin").warning("cuML failed, and is passed over: %s", one_line(error))
        note_library(f"not cuml ({one_line(error)})", points)
        return None
    note_library("cuml", points)
    return result


def run_skimage(function: str, image: Array, *args: Any, **kwargs: Any) -> Any:
    """Run a scikit-image function on the device of `image`.

    Parameters
    ----------
    function : str
        Such as ``"color.rgb2lab"`` or ``"morphology.opening"``.
    image : array
        On a GPU, cuCIM runs if it is installed and has the function. Otherwise scikit-image does.
    *args, **kwargs
        The function's other arguments. Arrays among them may be on either device.

    Returns
    -------
    object
        The function's result. Its arrays, also in a tuple, list or dict, are where `image` is.
    """
    backend = backend_of(image)
    module, _, name = function.rpartition(".")
    run = (
        getattr(rapids(f"cucim.skimage.{module}"), name, None) if backend.device == "gpu" else None
    )
    note_library("cucim" if run else "scikit-image", image, on_cpu=not run)
    move = backend.put if run else to_host
    run = run or getattr(importlib.import_module(f"skimage.{module}"), name)
    with backend.active():
        return _moved(run(*_moved((image, *args), move), **_moved(kwargs, move)), backend.put)


def _moved(value: Any, move: Any) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, move) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_moved(item, move) for item in value]
        return items if isinstance(value, list) else tuple(items)
    is_array = isinstance(value, np.ndarray) or backend_of(value).device == "gpu"
    return move(value) if is_array else value

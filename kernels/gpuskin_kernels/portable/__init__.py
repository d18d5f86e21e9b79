"""Kernels that are written once, and compiled for both devices.

Their loops say how a GPU shares out the work. On the CPU each is a plain `range`::

    @twin(block_axes=1)
    def totals(values, out):
        for row in blocks(len(out)):            # A block of threads takes each row,
            total = ZERO
            for x in lanes(values.shape[1]):    # and its threads take turns along it.
                total += values[row, x]
            out[row] = lane_sum(total)

`threads` shares one flat loop over all threads. A lane or thread gets the same indices in every
loop of one length, so it may read what it wrote there. Every lane must reach each `lane_sum`,
`lane_max`, `lane_min` and `barrier`. A bare ``0.5`` is double precision, so write
``np.float32(0.5)``.
"""

import importlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

MODULES = ("correlation", "flattening", "labels", "overlaps", "refinement", "surfaces", "texture")
ZERO, HALF, ONE, TWO, LOWEST = np.array([0, 0.5, 1, 2, -np.inf], np.float32)

blocks = lanes = threads = range


def lane_sum(value: Any) -> Any:
    """Give every lane the sum of the block's ``float32`` values."""
    return value


def lane_max(value: Any) -> Any:
    """Give every lane the greatest of the block's ``float32`` values."""
    return value


def lane_min(value: Any) -> Any:
    """Give every lane the least of the block's integers."""
    return value


def barrier() -> None:
    """Wait until what the block's lanes have written can be read by all of them."""


def twin(block_axes: int = 0, thread_axis: int = 0) -> Callable[[Any], Any]:
    """Mark a kernel, and say how much of a GPU it can keep busy.

    Its `blocks` span the first `block_axes` axes of its last argument. If that is 0, its `threads`
    span the axis `thread_axis`.
    """

    def mark(function: Any) -> Any:
        function.layout = block_axes, thread_axis
        return function

    return mark


def compile_all(
    device: str,
    primitives: dict[str, Any],
    helper: Callable[..., Any],
    kernel: Callable[[Any, int, int], Callable[..., None]],
) -> dict[str, Callable[..., None]]:
    """Return every kernel by name, for a device with its own `primitives` and decorators."""
    kernels = {}
    for module in MODULES:
        namespace = vars(importlib.import_module(f"{__name__}.{module}")) | primitives
        for name, source in list(namespace.items()):
            if not isinstance(source, FunctionType) or source.__module__ != namespace["__name__"]:
                continue
            function = FunctionType(source.__code__, namespace, name)
            function.__qualname__, function.__doc__ = f"{name}_{device}", source.__doc__
            if hasattr(source, "layout"):
                kernels[name] = kernel(function, *source.layout)
            else:
                namespace[name] = helper(function)
    return kernels


def single_precision(arguments: tuple[Any, ...]) -> list[Any]:
    """Return a kernel's `arguments` with its floats as ``float32``."""
    return [np.float32(value) if isinstance(value, float) else value for value in arguments]

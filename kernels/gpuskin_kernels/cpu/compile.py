"""The one way that CPU kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

from gpuskin_kernels import portable
from gpuskin_kernels.cache import compile_cached


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, to run without the GIL."""
    # Reordering lets sums vectorise; NaN and infinity keep their meaning.
    reorder = {"reassoc", "contract", "nsz"}
    return compile_cached(numba.njit, function, nogil=True, error_model="numpy", fastmath=reorder)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile `function` into each kernel that calls it, under that kernel's options."""
    return numba.njit(inline="always")(function)


def portable_kernels() -> dict[str, Callable[..., None]]:
    """Return the kernels of `gpuskin_kernels.portable`, as serial loops."""

    def serial(function: Any, block_axes: int, thread_axis: int) -> Callable[..., None]:
        function.compiled_with = __file__
        compiled = kernel(function)
        return lambda *arguments: compiled(*portable.single_precision(arguments))

    names = "lane_sum", "lane_max", "lane_min", "barrier"
    primitives = {name: inlined(getattr(portable, name)) for name in names}
    return portable.compile_all("cpu", primitives, inlined, serial)

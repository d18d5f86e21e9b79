"""Vectors of 16 ``float32`` for Numba, which LLVM maps on to the registers that the CPU has.

Vectors support ``+``, ``-`` and ``*``, with a vector or a number on the right, and `abs`. A complex
vector is 16 real parts followed by 16 imaginary parts. Memory is addressed in whole vectors, from
the start of a contiguous array, and **no bound is checked.**
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from gpuskin_kernels.cpu.compile import inlined

LANES = 16
_FLAGS = ("contract", "nsz")


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width, self.llvm = width, ir.VectorType(ir.FloatType(), width)
        super().__init__(f"float32x{width}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


_REAL, _COMPLEX = _Vector(LANES), _Vector(2 * LANES)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, llvm: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), llvm.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order))
    return builder.shuffle_vector(first, second, mask)


def _broadcast(context: Any, builder: Any, number: Any, kind: Any, vector: _Vector) -> Any:
    number = context.cast(builder, number, kind, types.float32)
    first = builder.insert_element(vector.llvm(None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * vector.width)


def _call(builder: Any, name: str, value: Any) -> Any:
    signature = ir.FunctionType(value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32")
    return builder.call(function, [value])


def _loader(vector: _Vector) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            offset = builder.mul(values[1], values[1].type(vector.width))
            source = _pointer(context, builder, array, values[0], offset, vector.llvm)
            return builder.load(source, align=4)

        return vector(array, types.intp), build

    return load


load, load_complex = _loader(_REAL), _loader(_COMPLEX)


@intrinsic
def load_pixels(typing: Any, array: Any, offset: Any) -> Any:
    """Return 16 ``uint8`` pixels as a vector. Here alone, `offset` counts single values."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = _pointer(
            context, builder, array, values[0], values[1], ir.VectorType(ir.IntType(8), LANES)
        )
        return builder.uitofp(builder.load(source, align=1), _REAL.llvm)

    return _REAL(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a real or complex vector as the `index`-th of its kind in `array`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        offset = builder.mul(values[1], values[1].type(vector.width))
        target = _pointer(context, builder, array, values[0], offset, vector.llvm)
        builder.store(values[2], target, align=4)

    return types.none(array, types.intp, vector), build


@intrinsic
def zeros(typing: Any) -> Any:
    """Return a real vector of zeros."""
    return _REAL(), lambda *_: _REAL.llvm(None)


@intrinsic
def root(typing: Any, vector: Any) -> Any:
    """Return each lane's square root."""
    return _REAL(vector), lambda _, builder, __, values: _call(builder, "sqrt", values[0])


@intrinsic
def positive_part(typing: Any, vector: Any) -> Any:
    """Return each lane, or 0 where it is negative."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = _REAL.llvm(None)
        return builder.select(builder.fcmp_ordered(">", values[0], zero), values[0], zero)

    return _REAL(vector), build


@intrinsic
def times_i(typing: Any, vector: Any) -> Any:
    """Multiply a complex vector by the imaginary unit."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = [*range(3 * LANES, 4 * LANES), *range(LANES)]
        return _shuffle(builder, values[0], builder.fneg(values[0]), order)

    return _COMPLEX(vector), build


@intrinsic
def transpose(typing: Any, source: Any, start: Any, step: Any, target: Any, first: Any) -> Any:
    """Transpose the real vectors ``source[start::step][:16]`` into ``target[first::step][:16]``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row(kind: Any, array: Any, origin: Any, number: int) -> Any:
            index = builder.add(origin, builder.mul(values[2], origin.type(number)))
            offset = builder.mul(index, index.type(LANES))
            return _pointer(context, builder, kind, array, offset, _REAL.llvm)

        rows = [builder.load(row(source, values[0], values[1], n), align=4) for n in range(LANES)]
        half = LANES // 2
        interleaved = [lane + side for lane in range(LANES) for side in (0, LANES)]
        # Interleaving the first half of the rows with the second, four times over, transposes them.
        for _ in range(4):
            rows = [
                _shuffle(builder, rows[n], rows[n + half], order)
                for n in range(half)
                for order in (interleaved[:LANES], interleaved[LANES:])
            ]
        for n, vector in enumerate(rows):
            builder.store(vector, row(target, values[3], values[4], n), align=4)

    return types.none(source, types.intp, types.intp, target, types.intp), build


@inlined
def allocate(count: int) -> np.ndarray:
    """Return `count` real vectors of zeros, flat, and aligned to the cache's lines."""
    room = np.zeros((count + 1) * LANES, np.float32)
    skip = (LANES - np.intp(room.ctypes.data) // 4 % LANES) % LANES
    return room[skip : skip + count * LANES]


@intrinsic
def _absolute(typing: Any, vector: Any) -> Any:
    return _REAL(vector), lambda _, builder, __, values: _call(builder, "fabs", values[0])


@overload(abs, strict=False)
def _overload_abs(vector: Any) -> Any:
    return (lambda vector: _absolute(vector)) if vector == _REAL else None


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first, second = values
            if right != left:
                second = _broadcast(context, builder, second, right, left)
            return getattr(builder, instruction)(first, second, flags=_FLAGS)

        return left(left, right), build

    @overload(operation, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if isinstance(left, _Vector) else None


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

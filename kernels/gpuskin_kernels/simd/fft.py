"""Sixteen inverse FFTs at a time, in place, by decimation in time."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuskin_kernels.cpu.compile import inlined, kernel
from gpuskin_kernels.simd.vectors import allocate, load_complex, store, times_i

SIN_60 = np.float32(math.sin(math.pi / 3))
COS_72, COS_144 = np.cos(np.radians([72, 144])).astype(np.float32)
SIN_72, SIN_144 = np.sin(np.radians([72, 144])).astype(np.float32)


class Plan(NamedTuple):
    """A transform of one length.

    Attributes
    ----------
    radices : ndarray
        The length's factors, in the order of the passes.
    roots : ndarray of complex64
        The roots of unity.
    places : ndarray
        Where each frequency must lie in the input, for the output to come out in order.
    """

    radices: np.ndarray
    roots: np.ndarray
    places: np.ndarray


def plan(length: int) -> Plan:
    """Plan a transform. It is quickest if `length` has no prime factor above 5."""
    radices, left = [], length
    for radix in (4, *range(2, length + 1)):
        while left % radix == 0:
            radices.append(radix)
            left //= radix
    radices.sort(reverse=True)  # The first pass needs no twiddles, which saves most at its largest.
    places = np.arange(length).reshape(radices[::-1]).T.ravel()
    roots = np.exp(2j * np.pi * np.arange(length) / length).astype(np.complex64)
    return Plan(np.array(radices), roots, places)


@inlined
def _turned(value: Any, root: Any) -> Any:
    return value * root.real + times_i(value) * root.imag


@kernel
def inverse_fft(data: np.ndarray, radices: np.ndarray, roots: np.ndarray) -> None:
    """Transform the complex vectors in `data`, which lie at their `Plan.places`. None is scaled."""
    length, span = len(roots), 1
    for radix in radices:
        if radix == 2:
            _pass_of_2(data, span, roots)
        elif radix == 3:
            _pass_of_3(data, span, roots)
        elif radix == 4:
            _pass_of_4(data, span, roots)
        elif radix == 5:
            _pass_of_5(data, span, roots)
        else:
            _pass_of_any(data, radix, span, length // (radix * span), roots)
        span *= radix


# Each pass joins `radix` transforms of length `span` into one.


@inlined
def _pass_of_2(data: np.ndarray, span: int, roots: np.ndarray) -> None:
    for k in range(span):
        first = roots[k * (len(roots) // (2 * span))]
        for i in range(k, len(roots), 2 * span):
            a, b = load_complex(data, i), _turned(load_complex(data, i + span), first)
            store(data, i, a + b)
            store(data, i + span, a - b)


@inlined
def _pass_of_3(data: np.ndarray, span: int, roots: np.ndarray) -> None:
    step = len(roots) // (3 * span)
    for k in range(span):
        first, second = roots[k * step], roots[2 * k * step]
        for i in range(k, len(roots), 3 * span):
            a, b = load_complex(data, i), _turned(load_complex(data, i + span), first)
            c = _turned(load_complex(data, i + 2 * span), second)
            even, odd = a - (b + c) * 0.5, times_i(b - c) * SIN_60
            store(data, i, a + (b + c))
            store(data, i + span, even + odd)
            store(data, i + 2 * span, even - odd)


@inlined
def _pass_of_4(data: np.ndarray, span: int, roots: np.ndarray) -> None:
    step = len(roots) // (4 * span)
    for k in range(span):
        first, second, third = roots[k * step], roots[2 * k * step], roots[3 * k * step]
        for i in range(k, len(roots), 4 * span):
            a, b = load_complex(data, i), _turned(load_complex(data, i + span), first)
            c = _turned(load_complex(data, i + 2 * span), second)
            d = _turned(load_complex(data, i + 3 * span), third)
            store(data, i, (a + c) + (b + d))
            store(data, i + span, (a - c) + times_i(b - d))
            store(data, i + 2 * span, (a + c) - (b + d))
            store(data, i + 3 * span, (a - c) - times_i(b - d))


@inlined
def _pass_of_5(data: np.ndarray, span: int, roots: np.ndarray) -> None:
    step = len(roots) // (5 * span)
    for k in range(span):
        for i in range(k, len(roots), 5 * span):
            a, b = load_complex(data, i), load_complex(data, i + span)
            c, d = load_complex(data, i + 2 * span), load_complex(data, i + 3 * span)
            e = load_complex(data, i + 4 * span)
            if k > 0:
                b, c = _turned(b, roots[k * step]), _turned(c, roots[2 * k * step])
                d, e = _turned(d, roots[3 * k * step]), _turned(e, roots[4 * k * step])
            store(data, i, a + (b + e) + (c + d))
            even = a + (b + e) * COS_72 + (c + d) * COS_144
            odd = times_i((b - e) * SIN_72 + (c - d) * SIN_144)
            store(data, i + span, even + odd)
            store(data, i + 4 * span, even - odd)
            even = a + (b + e) * COS_144 + (c + d) * COS_72
            odd = times_i((b - e) * SIN_144 - (c - d) * SIN_72)
            store(data, i + 2 * span, even + odd)
            store(data, i + 3 * span, even - odd)


@inlined
def _pass_of_any(data: np.ndarray, radix: int, span: int, step: int, roots: np.ndarray) -> None:
    inputs = allocate(2 * radix)
    for k in range(span):
        for i in range(k, len(roots), radix * span):
            for j in range(radix):
                store(inputs, j, _turned(load_complex(data, i + j * span), roots[j * k * step]))
            for frequency in range(radix):
                total, turn = load_complex(inputs, 0), 0
                for j in range(1, radix):
                    turn += frequency - (radix if turn + frequency >= radix else 0)
                    total += _turned(load_complex(inputs, j), roots[turn * span * step])
                store(data, i + frequency * span, total)

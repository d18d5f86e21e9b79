"""Summaries that several families of features share."""

import functools
import itertools
from collections.abc import Iterable

import numpy as np

from gpuskin.backend import Array, backend_of, to_host

Features = dict[str, float]
MOMENTS = ("mean", "sd", "skewness", "kurtosis")
# In grey levels: well below the error of rounding to 8 bits. It keeps ratios finite.
FLAT = 0.02


@functools.cache
def _names(*parts: tuple[object, ...]) -> list[str]:
    return ["_".join(map(str, words)) for words in itertools.product(*parts)]


def named(values: Array, *parts: Iterable[object]) -> Features:
    """Name each of `values` by one word from each of `parts`, the last changing fastest."""
    return dict(zip(_names(*map(tuple, parts)), to_host(values).ravel().tolist(), strict=True))


def moments(samples: Array) -> Array:
    """Return the mean, SD, skewness and excess kurtosis along the last axis, ``(..., 4)``.

    An SD far below `FLAT` is rounding error, and gives a skewness and kurtosis of 0.
    """
    xp = backend_of(samples).xp
    mean = samples.mean(axis=-1)
    centred = samples - mean[..., None]
    squares = centred * centred
    variance = squares.mean(axis=-1)
    scale = variance + FLAT**2
    skewness = (squares * centred).mean(axis=-1) / scale**1.5
    kurtosis = ((squares * squares).mean(axis=-1) - 3 * variance**2) / scale**2
    return xp.stack([mean, xp.sqrt(variance), skewness, kurtosis], axis=-1)


def percentiles(samples: Array, percents: Iterable[float]) -> np.ndarray:
    """Return the nearest-rank `percents` along the last axis, ``(..., len(percents))``."""
    xp = backend_of(samples).xp
    ranks = [round(percent / 100 * (samples.shape[-1] - 1)) for percent in percents]
    return to_host(xp.sort(samples, axis=-1)[..., ranks])

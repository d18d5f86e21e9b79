"""Which values are black and white, and how images of any type come to 8 bits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, backend_of, follows_array, to_host
from gpuskin.errors import InputError

GREY_LEVELS = 256
SAMPLED_IMAGES, SAMPLES_PER_IMAGE = 16, 2**14
# Interpolation and filtering leave floats of 0 to 1 somewhat past 1.
UNIT_OVERSHOOT = 2
# Values may pass the ends of their range by this share of it.
OVERSHOOT = 1 / 16
# How far above black the darkest pixels lie, as a share of the range: usually, and at most.
USUAL_FLOOR, HIGHEST_FLOOR = 1 / 8, 1 / 4
# A tail longer than this many times the span of the central 98% is hot pixels or a burnt-in mark.
LONGEST_TAIL = 2
# An estimated black is rounded to this share of the range, so that it seldom moves in live mode.
BLACK_PRECISION = 1 / 64
# ImageJ stores signed 16-bit data as unsigned, plus this.
IMAGEJ_OFFSET = 2.0**15


class GreyRange(NamedTuple):
    """The stored values that stand for black and for white."""

    black: float
    white: float


EIGHT_BITS, UNIT = GreyRange(0, 255), GreyRange(0, 1)


def _require_finite(images: Array) -> None:
    if images.dtype.kind == "f" and not math.isfinite(float(images.min()) + float(images.max())):
        raise InputError("pixel values must be finite; replace NaN and infinity by 0")


def as_images(images: Array, dimensions: int | None = None) -> Array:
    """Return `images` as an array of finite numbers with `dimensions` axes, or at least two."""
    images = backend_of(images).put(images)
    if images.dtype.kind not in "buif":
        raise InputError(f"images must hold real numbers, not {images.dtype}")
    if images.ndim < 2 or images.ndim != (dimensions or images.ndim) or images.size == 0:
        axes = {None: "(..., y, x)", 2: "(y, x)", 3: "(z, y, x)"}[dimensions]
        raise InputError(f"expected a non-empty grey array {axes}, not shape {images.shape}")
    _require_finite(images)
    return images


def _sample(images: Sequence[Array]) -> np.ndarray:
    """Return a grid of pixels of some `images`, without those at 0, which marks what is empty."""
    step = math.ceil(math.sqrt(images[0].size / SAMPLES_PER_IMAGE))
    chosen = range(0, len(images), math.ceil(len(images) / SAMPLED_IMAGES))
    xp = backend_of(images[0]).xp
    sample = to_host(xp.stack([images[index][::step, ::step] for index in chosen]))
    return sample[sample != 0].astype(np.float32)


def _extent(sample: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest values of `sample` but for a few odd ones."""
    if sample.size == 0:
        return 0, 0
    lowest, low, high, highest = np.percentile(sample, (0.1, 1, 99, 99.9), method="nearest")
    reach = LONGEST_TAIL * (high - low)
    return (
        float(lowest if low - lowest <= reach else low),
        float(highest if highest - high <= reach else high),
    )


def _levels(span: float) -> float:
    """Return the number of levels of the fewest of 8, 10, 12... bits that hold `span`."""
    return max(4.0 ** math.ceil(math.log(max(span / (1 + OVERSHOOT), 1), 4)), GREY_LEVELS)


def _range_of(low: float, high: float, floats: bool) -> GreyRange:
    """Return the likeliest range of a detector whose values run from `low` to `high`."""
    if floats and max(high, -low) < GREY_LEVELS * OVERSHOOT:
        if high == low == 0 or (OVERSHOOT < high < UNIT_OVERSHOOT and low > -HIGHEST_FLOOR):
            return UNIT
        # Floats far below 1, in an arbitrary unit.
        scale = 2.0 ** math.floor(math.log2(GREY_LEVELS / max(high, -low)))
        black, white = _range_of(low * scale, high * scale, floats=False)
        return GreyRange(black / scale, white / scale)
    levels = _levels(high - low)
    if low >= -OVERSHOOT * levels and (_levels(high) == levels or low == high):
        return GreyRange(0, _levels(high) - 1)
    # Signed data is centred on 0.
    for black in (IMAGEJ_OFFSET, -levels / 2):
        if (
            -OVERSHOOT <= (low - black) / levels <= HIGHEST_FLOOR
            and _levels(high - black) == levels
        ):
            return GreyRange(black, black + levels - 1)
    black = max(high - levels, low - USUAL_FLOOR * (high - low))
    black = round(black / levels / BLACK_PRECISION) * levels * BLACK_PRECISION
    return GreyRange(black, black + levels - 1)


def grey_range(images: Array | Sequence[Array]) -> GreyRange:
    """Return the range of a stack's or mosaic's values.

    ``uint8`` is 0 to 255, and floats that stay under 2 are 0 to 1. Other images get the fewest of
    8, 10, 12, 14... bits that hold their 0.1st to 99.9th percentiles. Black is 0, unless an offset
    would cost bits.

    Parameters
    ----------
    images : array, (..., y, x), or list of (y, x)
        A list of slices gives the same range as their stack.

    Examples
    --------
    >>> signed = np.arange(32768, 32768 + 4096, dtype=np.uint16).reshape(64, 64)
    >>> signed[0, 0] = 65535
    >>> grey_range(signed)
    GreyRange(black=32768.0, white=36863.0)
    """
    stack: Array = images
    if not isinstance(images, Sequence) and images.ndim != 3:
        stack = images.reshape(-1, *(1, 1, *images.shape)[-2:])
    if stack[0].dtype == "uint8":
        return EIGHT_BITS
    if (sample := _sample(stack)).size:
        _require_finite(sample)
        # A scale bar or padding has one extreme value, and may cover more than a few odd pixels.
        between = sample[(sample > sample.min()) & (sample < sample.max())]
        sample = between if between.size > sample.size / 2 else sample
    return _range_of(*_extent(sample), floats=stack[0].dtype.kind in "bf")


def photo_range(image: Array, bits: int | None = None) -> GreyRange:
    """Return the range of a photograph, ``(y, x, channels)``, whose brightness is data.

    It is that of the `bits` that its file states, or else of 16 bits. But where nearly all of it
    lies under a sixteenth of that, it has 8, 10 or 12. Floats that stay under 2 are 0 to 1.
    """
    if image.dtype == "uint8":
        return EIGHT_BITS
    _require_finite(image)
    _, high = _extent(_sample([image[..., channel] for channel in range(image.shape[2])]))
    if image.dtype.kind in "bf" and high < UNIT_OVERSHOOT:
        return UNIT
    if bits and bits < 16 and high < 2**bits:
        return GreyRange(0, 2**bits - 1)
    levels = _levels(high)
    if levels > 2**12:
        levels = 2**16 if levels <= 2**16 else 2**32
    return GreyRange(0, levels - 1)


@follows_array
def to_uint8(images: Array, levels: GreyRange | None = None) -> Array:
    """Bring `images` to 8 bits. Values past their range become black or white.

    Parameters
    ----------
    images : array, any shape
    levels : GreyRange, optional
        By default, their own `grey_range`. Give that of a larger set that they belong to.

    Returns
    -------
    array of uint8
        C-contiguous; `images` itself if it is that already.
    """
    xp = backend_of(images).xp
    if images.dtype != "uint8":
        _require_finite(images)
        black, white = levels or grey_range(images)
        # Counts keep their top 8 bits, and fractions are rounded.
        span = white - black
        step, half = ((span + 1) / GREY_LEVELS, 0) if span >= 255 else (span / 255, 0.5)
        images = images.astype(xp.float32)
        images -= xp.float32(black - half * step)
        images *= xp.float32(1 / step)
        images = xp.clip(images, 0, 255, out=images)
    return xp.ascontiguousarray(images, dtype=xp.uint8)

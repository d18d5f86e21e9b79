"""The one rule that brings images of any bit depth to 8 bits."""

import math

from gpuskin.backend import Array, backend_of, follows_array
from gpuskin.errors import InputError

BIT_DEPTHS = (8, 10, 12, 14, 16)
# Interpolation and filtering leave floats of 0 to 1 somewhat past 1.
UNIT_OVERSHOOT = 2


def as_images(images: Array, dimensions: int | None = None) -> Array:
    """Return `images` as an array of numbers with `dimensions` axes, or with at least two."""
    images = backend_of(images).put(images)
    if images.dtype.kind not in "buif":
        raise InputError(f"images must hold real numbers, not {images.dtype}")
    if images.ndim < 2 or images.ndim != (dimensions or images.ndim) or images.size == 0:
        axes = {None: "(..., y, x)", 2: "(y, x)", 3: "(z, y, x)"}[dimensions]
        raise InputError(f"expected a non-empty grey array {axes}, not shape {images.shape}")
    return images


@follows_array
def white_level(images: Array) -> int:
    """Return the value that stands for white in `images`.

    It is 255 for ``uint8``. Otherwise it is the top of the smallest of 8, 10, 12, 14 and 16 bits
    that holds every value, or 1 for floats that stay under 2.

    Raises
    ------
    InputError
        If a value is negative, not finite, or past 16 bits.
    """
    if images.dtype == "uint8":
        return 255
    low = 0.0 if images.dtype.kind in "bu" else float(images.min())
    high = float(images.max())
    if not math.isfinite(low + high):
        raise InputError("pixel values must lie within 0 to 65535; replace NaN and infinity by 0")
    if low < 0 or high >= 2 ** BIT_DEPTHS[-1]:
        raise InputError(f"pixel values must lie within 0 to 65535, not {low:g} to {high:g}")
    if high < UNIT_OVERSHOOT and images.dtype.kind in "bf":
        return 1
    return next(2**bits - 1 for bits in BIT_DEPTHS if high < 2**bits)


@follows_array
def to_uint8(images: Array, white: int | None = None) -> Array:
    """Reduce `images` to their top 8 bits.

    Parameters
    ----------
    images : array, any shape
    white : int, optional
        The `white_level` of a larger set that these images belong to.

    Returns
    -------
    array of uint8
        C-contiguous; `images` itself if it is that already.
    """
    xp = backend_of(images).xp
    if images.dtype != "uint8":
        white = white or white_level(images)
        if white == 1:
            images = xp.clip(xp.rint(images * xp.float32(255)), 0, 255)
        elif images.dtype.kind == "f":
            images = images * xp.float32(256 / (white + 1))
        else:
            images = images >> (white.bit_length() - 8)
    return xp.ascontiguousarray(images, dtype=xp.uint8)

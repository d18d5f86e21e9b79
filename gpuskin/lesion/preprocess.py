"""Making a photograph ready to segment: reduced, without hair or noise, and its field found.

A photograph has no known pixel size, so lengths are in pixels of one working size, to which every
image is brought. That is also why a photograph and its reduced copy give the same mask.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_of, follows_array, run_skimage
from gpuskin.errors import InputError
from gpuskin.lesion.field import field_mask
from gpuskin.ops.grey import photo_range, to_uint8
from gpuskin.ops.resample import resample

WORKING_PIXELS = 256 * 192
MIN_SIDE = 16
MAX_ASPECT = 8
HAIR_WIDTH = 5
# A hair is darker than what lies beside it by this many grey levels, and by this share.
HAIR_LEVELS, HAIR_SHARE = 10, 0.12
# Smaller dark marks are the lesion's own dots and globules.
HAIR_AREA = 24
# The morphological closing also responds to noise, so a hair's response must be this many times
# that of the picture's grain.
HAIR_OVER_GRAIN = 2
# A hair's blurred flanks are too faint to pass by themselves, and need only this many levels.
FLANK_LEVELS = 3


@dataclass(frozen=True)
class Prepared:
    """A photograph at the working size.

    Attributes
    ----------
    image : array of uint8, (y, x, 3)
        Without hair, and median filtered.
    field, hair : array of bool, (y, x)
        What is neither vignette nor frame; the pixels that were replaced.
    """

    image: Array
    field: Array
    hair: Array

    def lab(self) -> Array:
        """Return the image as ``float32 (y, x, 3)`` L*a*b*."""
        return run_skimage("color.rgb2lab", self.image.astype("float32") / 255)


def as_rgb(image: Array) -> Array:
    """Return a grey, RGB or RGBA array of any bit depth as ``uint8 (y, x, 3)``."""
    backend = backend_of(image)
    image = backend.put(image)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or image.dtype.kind not in "buif":
        raise InputError(f"expected an RGB array (y, x, 3), not {image.dtype} {image.shape}")
    height, width = image.shape[:2]
    if min(height, width) < max(MIN_SIDE, max(height, width) / MAX_ASPECT):
        raise InputError(
            f"{width}×{height} px is too small or too narrow; give an image of at least"
            f" {MIN_SIDE} px a side, and at most {MAX_ASPECT} times as long as wide"
        )
    image = to_uint8(image[..., :3], photo_range(image[..., :3]))
    return image if image.shape[2] == 3 else backend.xp.repeat(image, 3, axis=2)


def grid_origin(source: tuple[int, ...], target: tuple[int, ...], scale: float) -> np.ndarray:
    """Return the corner, in source pixels, of a centred `target` grid of `scale`-wide squares."""
    return (np.array(source[:2]) - scale * np.array(target[:2])) / 2


@follows_array
def to_working_size(image: Array) -> Array:
    """Resample ``uint8 (y, x, 3)`` to about `WORKING_PIXELS`, by area, keeping its proportions."""
    xp = backend_of(image).xp
    scale = math.sqrt(image.shape[0] * image.shape[1] / WORKING_PIXELS)
    shape = (round(image.shape[0] / scale), round(image.shape[1] / scale))
    origins = np.tile(grid_origin(image.shape, shape, scale), (3, 1))
    planes = resample(image.transpose(2, 0, 1), scale, shape, origins)
    return xp.ascontiguousarray(xp.rint(planes).transpose(1, 2, 0), dtype=xp.uint8)


@follows_array
def median_3x3(image: Array) -> Array:
    """Median filter each channel of ``(y, x, channels)``, as SciPy does but without sorting."""
    xp = backend_of(image).xp
    low, high = xp.minimum, xp.maximum

    def middle(a: Array, b: Array, c: Array) -> Array:
        return high(low(a, b), low(high(a, b), c))

    def across(columns: Array) -> tuple[Array, Array, Array]:
        return columns[:, :-2], columns[:, 1:-1], columns[:, 2:]

    padded = xp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    above, level, below = padded[:-2], padded[1:-1], padded[2:]
    lows, highs = across(low(low(above, level), below)), across(high(high(above, level), below))
    return middle(
        high(high(lows[0], lows[1]), lows[2]),
        middle(*across(middle(above, level, below))),
        low(low(highs[0], highs[1]), highs[2]),
    )


@follows_array
def remove_hair(image: Array) -> tuple[Array, Array]:
    """Replace thin dark lines by the colour beside them, and leave all other pixels alone.

    Parameters
    ----------
    image : array of uint8, (y, x, 3)
        Of any size: a hair's greatest width is a fixed share of it.

    Returns
    -------
    cleaned : array of uint8, (y, x, 3)
    hair : array of bool, (y, x)
        The pixels that were replaced.
    """
    backend = backend_of(image)
    xp, ndimage = backend.xp, backend.ndimage
    zoom = math.sqrt(image.shape[0] * image.shape[1] / WORKING_PIXELS)
    width = max(round(HAIR_WIDTH * zoom) | 1, 3)
    closed = run_skimage("morphology.closing", image, np.ones((width, width, 1), bool))
    # Red light passes through the pigment network best, and through hair hardly at all.
    depth = closed[..., 0] - image[..., 0]
    least = max(HAIR_LEVELS, HAIR_OVER_GRAIN * float(xp.median(depth[::3, ::3])))
    dark = (depth > least) & (depth > xp.float32(HAIR_SHARE) * closed[..., 0])
    marks, _ = ndimage.label(dark, [[1, 1, 1]] * 3)
    long = dark & (xp.bincount(marks.ravel()) >= HAIR_AREA * zoom**2)[marks]
    hair = ndimage.maximum_filter(long, size=3) & (depth > FLANK_LEVELS)
    return xp.where(hair[..., None], closed, image), hair


@follows_array
def prepare(image: Array) -> Prepared:
    """Bring a photograph to the working size, remove its hair and noise, and find its field.

    Parameters
    ----------
    image : array, (y, x, 3)
        RGB, at any size and bit depth. Grey and RGBA are taken too.
    """
    cleaned, hair = remove_hair(to_working_size(as_rgb(image)))
    cleaned = median_3x3(cleaned)
    return Prepared(cleaned, field_mask(cleaned), hair)

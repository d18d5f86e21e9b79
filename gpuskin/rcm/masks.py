"""What is not living skin: the space above it, its horny layer, wrinkles and spoilt slices."""

import math
from dataclasses import dataclass

from gpuskin.backend import Array, backend_of
from gpuskin.rcm.profiles import DARK_GREY, Profiles

# Immersion fluid reflects less than this share of what skin does.
VOID_SHARE = 0.33
# No laser setting shows skin darker than this, in grey levels.
DARKEST_SKIN = 7.0
CORNEUM_UM = 15.0
HORNY_FACTOR = 1.5
WRINKLE_DEPTH_UM = 10.0
WIDEST_WRINKLE_UM = 130.0
# A wrinkle's walls look like fibres to filters within this distance.
WALL_REACH_UM = 20.0
# A slice is spoilt if its brightness or fine detail is this many times below its neighbours'.
SPOILT_FACTOR = 2.5


@dataclass(frozen=True)
class Masks:
    """Where the method may look, and where it may answer.

    Attributes
    ----------
    usable : array of bool, (z, rows, cols)
    wrinkle : array of bool, (rows, cols)
    surface : array, (rows, cols)
        The skin's surface, µm below the first slice; NaN where it is not in the stack.
    """

    usable: Array
    wrinkle: Array
    surface: Array


def find_masks(profiles: Profiles) -> Masks:
    """Find the skin's surface and its wrinkles, and the voxels that show living skin."""
    backend = backend_of(profiles.in_view)
    xp, ndimage = backend.xp, backend.ndimage
    grey = DARK_GREY * xp.expm1(profiles.log_brightness)
    slices = len(grey)
    slice_grey = grey.mean(axis=(1, 2))
    skin_grey = xp.sort(slice_grey)[(3 * slices) // 4]
    detail = xp.log(profiles.features["gabor_6_energy"] + 1e-3).mean(axis=(1, 2))
    dim = slice_grey < xp.maximum(skin_grey * VOID_SHARE**2, DARKEST_SKIN)
    spoilt = dim | _dips(xp.log(slice_grey + 1)) | _dips(detail)

    lit = grey > xp.maximum(VOID_SHARE * skin_grey, DARKEST_SKIN)
    first = xp.where(lit.any(axis=0), lit.argmax(axis=0), slices)
    top = (first * profiles.z_step).astype(xp.float32)
    width = 2 * round(WIDEST_WRINKLE_UM / profiles.tile / 2) + 1
    level = xp.minimum(
        ndimage.grey_opening(top, size=(width, width), mode="nearest"),
        xp.median(top) + CORNEUM_UM,
    )
    furrow = top > level + max(WRINKLE_DEPTH_UM, 1.5 * profiles.z_step)

    living = xp.where(first > 0, top + CORNEUM_UM, 0)
    width = 2 * round(WALL_REACH_UM / profiles.tile) + 1
    living = xp.maximum(living, ndimage.maximum_filter(living * furrow, size=width))
    depths = xp.arange(slices)[:, None, None] * profiles.z_step
    usable = profiles.in_view & (depths >= living) & ~spoilt[:, None, None]
    wrinkle = ndimage.maximum_filter(furrow.astype(xp.float32), size=3) > 0
    surface = _surface(grey, first, profiles.z_step)
    return Masks(usable, wrinkle, xp.where(wrinkle, xp.nan, surface))


def _dips(level: Array) -> Array:
    """Mark slices whose logarithmic `level` is far below the nearby slices' on both sides."""
    backend = backend_of(level)
    around = backend.ndimage.grey_closing(level, size=(5,), mode="mirror")
    return level < around - math.log(SPOILT_FACTOR)


def _surface(grey: Array, first: Array, z_step: float) -> Array:
    """Return the depth at which each column reaches half the horny layer's brightness."""
    xp = backend_of(grey).xp
    index = xp.arange(len(grey))[:, None, None]
    peak = (grey * ((index >= first) & (index <= first + CORNEUM_UM / z_step))).max(axis=0)
    after = xp.maximum((grey >= peak / 2).argmax(axis=0), 1)[None]
    low, high = (
        xp.take_along_axis(grey, xp.minimum(at, len(grey) - 1), axis=0)[0]
        for at in (after - 1, after)
    )
    depth = (after[0] - (high - peak / 2) / xp.maximum(high - low, 1e-3)) * z_step
    seen = (first > 0) & (first < len(grey)) & (low < peak / 2)
    # Black slices at the top of a stack end at one depth everywhere, and with no horny layer.
    level = (first == xp.median(first)).mean() > 0.98
    beneath = (index > first + CORNEUM_UM / z_step) & (index <= first + 2 * CORNEUM_UM / z_step)
    seen &= ~level | (peak.sum() > HORNY_FACTOR * (grey * beneath).max(axis=0).sum())
    return xp.where(seen, depth, xp.nan).astype(xp.float32)

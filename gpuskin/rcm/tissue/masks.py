"""Masks of fluid, wrinkles, shadows and spoilt slices, from tiles' brightness. On the host."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.rcm.maps import (
    fill_nearest,
    odd_width,
    pool_known,
    quadratic_fit,
    sorted_columns,
    widen,
)
from gpuskin.rcm.tissue.corneum import corneum_thickness
from gpuskin.rcm.tissue.order import SliceOrder, slice_order
from gpuskin.rcm.tissue.profiles import DARK_GREY
from gpuskin.rcm.tissue.surface import (
    DARKEST_SKIN,
    USUAL_CORNEUM_UM,
    VOID_SHARE,
    find_wrinkles,
    first_lit_slice,
    surface_depth,
)

# The edge of a wrinkle or a shadow looks like fibres to filters within these distances.
WALL_REACH_UM, SHADOW_REACH_UM = 20.0, 12.0
# A slice is spoilt if its brightness or fine detail is this many times below its neighbours'.
SPOILT_FACTOR = 3.0
# A surface that is seen over this share of the field is extrapolated over the rest.
CONTINUED_SHARE = 0.25
# Shares of the light around it: in a shadow's core, in its penumbra, and in tiles that it grazes.
SHADOW_SHARE, PENUMBRA_SHARE, RIM_SHARE = 0.66, 0.78, 0.87
SURROUNDINGS_UM = 60.0
# Those shares hold while lit tiles' log brightness has up to this SD about their surroundings'.
# Where pigment makes it greater, a shadow must be darker in proportion.
USUAL_UNEVENNESS = 0.15
# Vignetting leaves at least this share of the median light, so a wide, darker area is a shadow.
VIGNETTE_SHARE = 0.7
# A follicle's opening is a spot with at most this ratio of length to width, and this share of the
# light. Epidermis lines it, so the junction is masked out to this radius.
FOLLICLE_ASPECT, FOLLICLE_SHARE, FOLLICLE_RADIUS_UM = 2.0, 0.45, 52.0
# An opening under its own hair has less than this share of the light in the hair's shadow.
OPENING_SHARE = 0.55


@dataclass(frozen=True)
class Masks:
    """Where the method may look, and where it may answer. Maps are ``(rows, cols)``.

    Attributes
    ----------
    brightness : ndarray, (z, rows, cols)
        Each tile's log brightness, from which the masks were made.
    usable : ndarray of bool, (z, rows, cols)
    wrinkle : ndarray of bool
    shadow : ndarray of bool
        Under a hair or a bubble, or in a follicle.
    open_top : ndarray of bool
        Where neither of those hides the skin's surface.
    first_clear : int
        The first slice that is free of the window's glare.
    top : ndarray
        The depth at which skin begins, µm; -inf where that is far above the stack, or unknown.
    surface : ndarray
        The depth at which each tile grows bright, µm; NaN if it is bright in the first slice.
    corneum : float
        The stratum corneum's mean thickness, µm; NaN if its lower edge was not seen.
    in_view : ndarray of bool, (z, rows, cols)
    order : SliceOrder
    lost : ndarray of int
        The slices that are black or blurred, between ones that show living skin.
    """

    brightness: np.ndarray
    usable: np.ndarray
    wrinkle: np.ndarray
    shadow: np.ndarray
    open_top: np.ndarray
    first_clear: int
    top: np.ndarray
    surface: np.ndarray
    corneum: float
    in_view: np.ndarray
    order: SliceOrder
    lost: np.ndarray


def find_masks(
    brightness: np.ndarray, detail: np.ndarray, in_view: np.ndarray, z_step: float, tile: float
) -> Masks:
    """Find the skin's surface, what hides the skin, and the voxels that show living tissue.

    Parameters
    ----------
    brightness, detail : ndarray, (z, rows, cols)
        Logarithms of grey and of fine texture's energy.
    in_view : ndarray of bool, (z, rows, cols)
    z_step, tile : float
        µm.
    """
    grey = DARK_GREY * np.expm1(brightness)
    slice_grey = grey.mean(axis=(1, 2))
    skin_grey = float(np.percentile(slice_grey, 75))
    lost = _dips(np.log(slice_grey + 1)) | _dips(detail.mean(axis=(1, 2)))
    spoilt = lost | (slice_grey < max(skin_grey * VOID_SHARE**2, DARKEST_SKIN))
    first, start = first_lit_slice(grey, skin_grey, lost, z_step)
    top = (first * z_step).astype(np.float32)
    depths = np.arange(len(grey))[:, None, None] * np.float32(z_step)

    shadow, follicle = _shadows(grey, in_view & ~spoilt[:, None, None], first, tile)
    furrow = find_wrinkles(top, shadow, tile, z_step)
    near_shadow = widen(shadow, SHADOW_REACH_UM / tile) | follicle
    top = _whole_top(
        fill_nearest(top, ~near_shadow), first > start, furrow | near_shadow, start * z_step
    )

    living = np.maximum(top + USUAL_CORNEUM_UM, start * z_step)
    walls = ndimage.maximum_filter(living * furrow, size=odd_width(2 * WALL_REACH_UM, tile))
    usable = in_view & (depths >= np.maximum(living, walls)) & ~spoilt[:, None, None] & ~near_shadow
    usable &= grey > max(skin_grey * VOID_SHARE**2, DARKEST_SKIN)
    wrinkle = ndimage.maximum_filter(furrow, size=3)
    surface = surface_depth(grey, first, start, z_step)
    surface[wrinkle | near_shadow] = np.nan
    corneum = corneum_thickness(brightness, in_view & ~lost[:, None, None], surface, z_step)
    shown = usable.any(axis=(1, 2))
    within = (np.cumsum(shown) > 0) & (np.cumsum(shown[::-1])[::-1] > 0)
    order = slice_order(brightness, usable, z_step)
    return Masks(
        brightness=brightness,
        usable=usable,
        wrinkle=wrinkle,
        shadow=shadow | follicle,
        open_top=~(wrinkle | near_shadow),
        first_clear=start,
        top=top,
        surface=surface,
        corneum=corneum,
        in_view=in_view,
        order=order,
        lost=np.flatnonzero(spoilt & within),
    )


def _whole_top(top: np.ndarray, seen: np.ndarray, hidden: np.ndarray, first: float) -> np.ndarray:
    """Continue a surface that was `seen` in part to where it lies above the `first` depth.

    The summit of a dome is often just above the stack, with its stratum corneum still inside.
    """
    above = np.full_like(top, -np.inf)
    if (seen & ~hidden).mean() > CONTINUED_SHARE:
        above = np.minimum(quadratic_fit(top, seen & ~hidden), first).astype(np.float32)
    return np.where(seen, top, above)


def _dips(level: np.ndarray) -> np.ndarray:
    """Mark slices whose logarithmic `level` is far below the nearby slices' on both sides."""
    around = ndimage.grey_closing(level, size=5, mode="mirror")
    return level < around - math.log(SPOILT_FACTOR)


def _shadows(
    grey: np.ndarray, valid: np.ndarray, first: np.ndarray, tile: float
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the tiles that are dark at all depths, and the follicles about the round ones."""
    log_grey = np.log(grey + DARKEST_SKIN / 2)
    # A tile that is never lit counts from where the skin around it begins.
    lit = first < len(grey)
    valid = valid & (np.arange(len(grey))[:, None, None] >= fill_nearest(first, lit))
    counts = valid.sum(axis=0)
    slice_level = (log_grey * valid).sum(axis=(1, 2)) / np.maximum(valid.sum(axis=(1, 2)), 1)
    ranked = sorted_columns(np.where(valid, log_grey - slice_level[:, None, None], np.inf))
    # The 60th percentile, since a papilla or a vessel is dark at some depths only.
    level = np.take_along_axis(ranked, (0.6 * counts).astype(int)[..., None], axis=-1)[..., 0]
    level = np.where(counts > 0, level, 0)
    floor = np.median(level) + math.log(VIGNETTE_SHARE)
    dark = level < floor
    for _ in range(2):
        around = np.maximum(pool_known(level, ~dark, SURROUNDINGS_UM / tile), floor)
        # The SD comes from the bright side, which shadows do not widen.
        median, bright = np.percentile(level - around, (50, 84)).tolist()
        share = np.exp((level - around) * USUAL_UNEVENNESS / max(bright - median, USUAL_UNEVENNESS))
        dark = share < PENUMBRA_SHARE
    shadow = ndimage.binary_propagation(share < SHADOW_SHARE, np.ones((3, 3)), mask=dark)

    # A follicle is a spot by itself, or a much darker one in the shadow of its own hair.
    within_hair = min(np.median(share[shadow]), FOLLICLE_SHARE) if shadow.any() else 0
    centres = _dark_spots(shadow, share) | _dark_spots(share < OPENING_SHARE * within_hair, share)
    rim = ndimage.binary_dilation(shadow) & (share < RIM_SHARE)
    return shadow | rim, widen(centres, FOLLICLE_RADIUS_UM / tile)


def _dark_spots(mask: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Mark the centre of each part of `mask` that is round, and as dark as a follicle's opening."""
    centres = np.zeros_like(mask)
    parts, _ = ndimage.label(mask, np.ones((3, 3)))
    for rows, columns in ndimage.value_indices(parts, ignore_value=0).values():
        if len(rows) > 1 and share[rows, columns].min() < FOLLICLE_SHARE:
            # A tile's own extent adds a twelfth to the variance of its centre.
            short, long = np.linalg.eigvalsh(np.cov([rows, columns], bias=True)) + 1 / 12
            centres[round(rows.mean()), round(columns.mean())] = long <= FOLLICLE_ASPECT**2 * short
    return centres

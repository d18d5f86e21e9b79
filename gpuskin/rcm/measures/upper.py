"""The layers above the junction, in each tile. On the host."""

import math
from typing import NamedTuple

import numpy as np

from gpuskin.errors import UsageError
from gpuskin.rcm.junction.tiles import TileSurface
from gpuskin.rcm.maps import pool, pool_known
from gpuskin.rcm.measures.skin import LEAST_SURFACE
from gpuskin.rcm.tissue.corneum import corneum_edge, corneum_thickness, starts_in_corneum
from gpuskin.rcm.tissue.masks import Masks
from gpuskin.rcm.tissue.surface import USUAL_CORNEUM_UM
from gpuskin.rcm.tissue.top_profile import TopProfile, fit_top_profile

# No confocal microscope sees this far into skin.
FURTHEST_SURFACE_UM = 1000.0
# If the stratum corneum's edge does not show, the first fall in brightness is the junction's. So a
# fall that leaves less living epidermis than this is not that edge.
THINNEST_LIVING_UM = 12.0
# Flakes of the stratum corneum make one tile's surface noisy.
SURFACE_POOL_TILES = 0.6
# The fitted profile is believed if this share of the surface lies below this depth, and the stratum
# corneum's brightness over the living epidermis's is in this range. On simulated stacks the
# surface's mean was then within 3 µm.
LEAST_SHOWN, SHOWN_FROM_UM, CONTRAST_RANGE = 0.25, -1.0, (1.3, 3.2)
# A surface above the first slice is placed only if this much of its stratum corneum is in view.
LEAST_CORNEUM_UM = 3.0
# A stack enters the skin if log brightness rises this much within this depth, in this share of the
# field. Tiles are first pooled over this distance.
ENTRY_RISE, ENTRY_UM, ENTRY_SHARE, ENTRY_POOL_UM = 0.25, 12.0, 0.1, 15.0


class UpperLayers(NamedTuple):
    """The skin's surface and the stratum corneum's lower edge, µm below the first slice.

    Both are ``(rows, cols)``, and NaN where unknown. `stated` is the depth that the user gave
    for the surface, if it was used. `doubts` says why such a depth was rejected.
    """

    surface: np.ndarray
    corneum: np.ndarray
    stated: float | None
    doubts: tuple[str, ...] = ()


def check_surface_at(depth: float | None) -> None:
    """Raise `UsageError` unless the skin's surface could lie at `depth`."""
    if depth is not None and not abs(depth) <= FURTHEST_SURFACE_UM:
        raise UsageError(
            f"the skin's surface must lie within {FURTHEST_SURFACE_UM:g} µm of the first slice, "
            f"not at {depth:g}"
        )


def find_upper_layers(masks: Masks, z_step: float, tile: float) -> UpperLayers:
    """Return the layers as the stack shows them."""
    brightness, start = masks.brightness, masks.first_clear
    valid = masks.in_view & masks.open_top
    valid[masks.lost] = False
    if (fitted := _believable_profile(masks, valid, z_step, tile)) is not None:
        placed = masks.open_top & (fitted.surface + fitted.corneum > LEAST_CORNEUM_UM)
        surface = np.where(placed, fitted.surface, np.nan)
        steady = brightness[start:] - fitted.power[:, None, None]
        edge = corneum_edge(steady, surface + fitted.corneum, z_step, tile)
        return UpperLayers(surface + start * z_step, edge + start * z_step, None)

    # Where the profile does not fit, the surface is where each tile first grows bright.
    seen = np.isfinite(masks.surface)
    surface = np.where(seen, pool_known(masks.surface, seen, SURFACE_POOL_TILES), np.nan)
    expected = surface + masks.corneum
    if not math.isfinite(masks.corneum):
        level = np.where(masks.open_top, 0.0, np.nan)
        depth = corneum_thickness(brightness, valid, level, z_step)
        if starts_in_corneum(brightness, valid, depth, z_step):
            expected = level + depth
    return UpperLayers(surface, corneum_edge(brightness, expected, z_step, tile), None)


def _believable_profile(
    masks: Masks, valid: np.ndarray, z_step: float, tile: float
) -> TopProfile | None:
    """Fit the profile from the first clear slice on, or return None if it cannot be believed."""
    start, open_top = masks.first_clear, masks.open_top
    if not (open_top.any() and _enters_skin(masks, z_step, tile)):
        return None
    corneum = masks.corneum if math.isfinite(masks.corneum) else USUAL_CORNEUM_UM
    deepest = float(np.percentile(np.maximum(masks.top[open_top] - start * z_step, 0), 99))
    fitted = fit_top_profile(
        masks.brightness[start:], valid[start:], deepest, corneum, z_step, tile
    )
    if fitted is None or np.mean(fitted.surface[open_top] > SHOWN_FROM_UM) < LEAST_SHOWN:
        return None
    return fitted if CONTRAST_RANGE[0] < fitted.contrast < CONTRAST_RANGE[1] else None


def _enters_skin(masks: Masks, z_step: float, tile: float) -> bool:
    """Tell whether a part of the field starts in the fluid, or brightens into the corneum."""
    first, *below = masks.brightness[masks.first_clear :][: math.ceil(ENTRY_UM / z_step) + 1]
    brightens = pool(np.max(below or [first], axis=0) - first, ENTRY_POOL_UM / tile) > ENTRY_RISE
    # A stack that starts far above the skin is still dark at the end of that depth.
    in_fluid = masks.top > (masks.first_clear + 0.5) * z_step
    return bool((brightens | in_fluid)[masks.open_top].mean() >= ENTRY_SHARE)


def layers_above(tiles: TileSurface, upper: UpperLayers, surface_at: float | None) -> UpperLayers:
    """Check the layers against the junction, and use `surface_at` if the surface is not seen."""
    surface, corneum, seen = upper.surface, upper.corneum, np.isfinite(upper.surface)
    living = (tiles.depth - corneum)[tiles.known & np.isfinite(corneum)]
    if living.size and np.median(living) < THINNEST_LIVING_UM:
        corneum = np.full_like(corneum, np.nan)
    judged = tiles.known if tiles.known.any() else np.ones_like(seen)
    doubts: tuple[str, ...] = ()
    if surface_at is None or seen[judged].mean() >= LEAST_SURFACE:
        surface_at = None
    elif tiles.known.any() and (depth := np.median(tiles.depth[tiles.known])) <= surface_at:
        doubts = (
            f"the skin's surface was stated to lie at {surface_at:g} µm, under the junction at "
            f"{depth:.0f} µm, and was not used; a surface above the first slice is negative",
        )
        surface_at = None
    else:
        surface = np.full_like(surface, surface_at)
    return UpperLayers(surface, np.where(corneum < surface, surface, corneum), surface_at, doubts)

"""The layers above the junction, in each tile. On the host."""

import math
from typing import NamedTuple

import numpy as np

from gpuskin.backend import to_host
from gpuskin.errors import UsageError
from gpuskin.rcm.junction.fitter import TileSurface
from gpuskin.rcm.maps import pool_known
from gpuskin.rcm.measures.skin import LEAST_SURFACE
from gpuskin.rcm.tissue.corneum import corneum_edge, corneum_thickness
from gpuskin.rcm.tissue.profiles import Profiles
from gpuskin.rcm.tissue.surface import USUAL_CORNEUM_UM

# No confocal microscope sees this far into skin.
FURTHEST_SURFACE_UM = 1000.0
# If the stratum corneum's edge does not show, the first fall in brightness is the junction's. So a
# fall that leaves less living epidermis than this is not that edge.
THINNEST_LIVING_UM = 12.0
# Flakes of the stratum corneum make one tile's surface noisy.
SURFACE_POOL_TILES = 0.6


class UpperLayers(NamedTuple):
    """The skin's surface and the stratum corneum's lower edge, µm below the first slice.

    Both are ``(rows, cols)``, and NaN where unknown. `stated` is the surface's depth if it was
    taken on trust.
    """

    surface: np.ndarray
    corneum: np.ndarray
    stated: float | None


def check_surface_at(depth: float | None) -> None:
    """Raise `UsageError` unless the skin's surface could lie at `depth`."""
    if depth is not None and not abs(depth) <= FURTHEST_SURFACE_UM:
        raise UsageError(
            f"the skin's surface must lie within {FURTHEST_SURFACE_UM:g} µm of the first slice, "
            f"not at {depth:g}"
        )


def upper_layers(tiles: TileSurface, profiles: Profiles, surface_at: float | None) -> UpperLayers:
    """Return the layers above `tiles`. A surface that the stack shows overrules `surface_at`."""
    surface, thickness, seen = tiles.surface, tiles.corneum, np.isfinite(tiles.surface)
    in_plain_view = ~(tiles.wrinkle | tiles.shadow)
    judged = tiles.known if tiles.known.any() else in_plain_view
    if surface_at is None or seen[judged].sum() > LEAST_SURFACE * judged.sum():
        surface_at = None
        if seen.any():
            surface = np.where(seen, pool_known(surface, seen, SURFACE_POOL_TILES), np.nan)
    else:
        surface, thickness = np.full_like(surface, surface_at), math.nan
    corneum = np.full_like(surface, np.nan)
    starts_in_corneum = surface_at is not None and surface_at > -USUAL_CORNEUM_UM / 2
    if math.isfinite(thickness) or starts_in_corneum:
        brightness, in_view = to_host(profiles.log_brightness), to_host(profiles.in_view)
        top = np.where(in_plain_view, surface, np.nan)
        if starts_in_corneum:
            thickness = corneum_thickness(brightness, in_view, top, profiles.z_step)
        epidermis = (tiles.depth - top)[tiles.known & np.isfinite(top)]
        room = np.median(epidermis) - THINNEST_LIVING_UM if epidermis.size else math.inf
        if thickness < room:
            corneum = corneum_edge(brightness, top + thickness, profiles.z_step, profiles.tile)
    return UpperLayers(surface, np.maximum(corneum, surface), surface_at)

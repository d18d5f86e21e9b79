"""The cues' evidence for each depth in each tile, with no training.

Evidence is a log-likelihood, ``(candidates, tiles)``. The junction is where the cells' texture
ends. Fibres and spots only bound it, and count only by what they show above this stack's own
level of chance, so a cue that is at chance here has no weight.
"""

from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.fit import pooled
from gpuskin.rcm.junction.level import USUAL_BASAL_UM
from gpuskin.rcm.maps import inner_tiles
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.cues import Cues
from gpuskin.rcm.tissue.masks import Masks

# A second, longer window counts for this share. Under heavy haze the fall is too broad without it.
LONG_WINDOW_UM, LONG_SHARE = 30.0, 0.3
# Where that window adds more than this to the fall, the image is fading, which is no edge.
FADING_FALL = 0.2
# In log energy: a fall that is as likely noise as the cells' end, and the cap on a tile's fall.
NEUTRAL_FALL, GREATEST_FALL = 0.16, 0.9
# A stack may start in the stratum corneum, so a fall at its very top counts for only this much.
TOP_TRUST = 0.3
# Log-odds for a unit of fall in energy.
FALL_WEIGHT = 6.0
# Log-odds for a unit, over 1 µm, of what lies above or below a depth.
FINE_ABOVE_WEIGHT, COARSE_ABOVE_WEIGHT, COARSE_BELOW_WEIGHT, CELLS_BELOW_WEIGHT = 4.0, 1.2, 0.5, 4.0
# Under a honeycomb: log-odds for a unit of fall in nuclei, in pigment and in brightness, and for a
# unit of fine fibres over 1 µm; and the depths over which each is taken.
NUCLEI_WEIGHT, PIGMENT_WEIGHT, DARKENING_WEIGHT, FIRST_FIBRES_WEIGHT = 7.0, 10.0, 10.0, 3.5
NUCLEI_WINDOW_UM, EDGE_WINDOW_UM, FIRST_FIBRES_UM = 8.0, 5.0, (8.0, 14.0)
# Halfway from the cells' `Cues.fine_fibres` to the least that collagen adds.
FIRST_FIBRES_MARGIN = 0.06
# About two SDs of each pooled cue on isotropic noise, and the cap on a voxel's excess.
FINE_MARGIN, ORIENTATION_MARGIN, SPOT_MARGIN, GREATEST_EXCESS = 0.09, 0.12, 0.1, 0.25
# Fine fibres are pooled over the first distance across, and orientation over the second in depth.
FINE_POOL_UM, LASTING_UM = 10.0, 8.0
# The mean of `Cues.spots` over a slice, where a honeycomb begins to show and where it is clear.
HONEYCOMB_SPOTS = (-0.05, -0.11)
# Its size where cells of either sign begin to show, and where they are clear. A real stack whose
# spots said nothing had up to 0.03.
CELL_SPOTS = (0.03, 0.06)
# Against a junction in the stratum corneum: log-odds, reached over this distance.
TOO_SHALLOW_ODDS, TOO_SHALLOW_RAMP_UM = 20.0, 10.0


def shallowness(masks: Masks, grid: DepthGrid, settings: DEJSettings) -> Array:
    """Return the log-prior against depths that leave no room for an epidermis."""
    xp = grid.backend.xp
    shallowest = np.where(masks.wrinkle, -np.inf, masks.top) + settings.thinnest_epidermis_um
    room = grid.distance_from(grid.put(shallowest))
    return TOO_SHALLOW_ODDS * xp.clip(room / TOO_SHALLOW_RAMP_UM, -1, 0)


class Clarity(NamedTuple):
    """How clearly a stack shows each cue.

    Attributes
    ----------
    fine_level, orientation_level : float
        The lowest level of each fibre cue, which noise gives.
    honeycomb, spots : float
        From 0 to 1: how clear the nuclei are, and the cells of either sign.
    """

    fine_level: float
    orientation_level: float
    honeycomb: float
    spots: float


def clarity_of(cues: Cues) -> Clarity:
    """Measure the `Clarity` of a stack from its slices' means."""
    volumes = cues.usable, cues.fine_fibres, cues.orientation, cues.spots
    totals = (backend_of(cues.usable).xp.stack(volumes) * cues.usable).sum(axis=2)
    counts, *totals = to_host(totals)
    filled = counts >= 0.3 * counts.max()
    means = np.array(totals)[:, filled] / np.maximum(counts[filled], 1)
    fine, orientation, spots = np.percentile(means, 15, axis=1).tolist()
    honeycomb = np.interp(-spots, np.negative(HONEYCOMB_SPOTS), (0, 1))
    spotted = np.interp(np.percentile(np.abs(means[-1]), 90), CELL_SPOTS, (0, 1))
    return Clarity(fine, orientation, float(honeycomb), float(spotted))


def texture_evidence(
    energy: Array, usable: Array, clarity: Clarity, grid: DepthGrid, settings: DEJSettings
) -> Array:
    """Favour a cut at which the cells' log `energy` falls."""
    xp = grid.backend.xp
    fall, seen = grid.fall_in(energy, usable, settings.step_window_um)
    further = grid.fall_in(energy, usable, LONG_WINDOW_UM)[0] - fall
    fall += LONG_SHARE * further - xp.maximum(further - FADING_FALL, 0)
    trust = np.clip(grid.candidates / settings.thinnest_epidermis_um, TOP_TRUST, 1)
    fall = xp.clip(fall, -GREATEST_FALL, GREATEST_FALL) * grid.put(trust[:, None]) - NEUTRAL_FALL
    # Under a clear honeycomb, energy falls where the nuclei end, a layer of cells too high.
    return FALL_WEIGHT * (1 - clarity.honeycomb) * seen * fall


def structure_evidence(
    cues: Cues, clarity: Clarity, grid: DepthGrid, settings: DEJSettings
) -> Array:
    """Favour a cut with cells above it and fibres below, and just under any honeycomb."""
    xp = grid.backend.xp
    inner = grid.put(inner_tiles(grid.tiles).ravel())
    fine = (cues.fine_fibres - clarity.fine_level) * cues.usable * inner
    # Orientation that a column has at all depths is cast by something above it, such as a hair.
    lasting = np.minimum(grid.lowest_mean(cues.orientation, cues.usable, LASTING_UM), 1)
    by_chance = np.maximum(lasting, clarity.orientation_level) + ORIENTATION_MARGIN
    excess = (
        pooled(fine, FINE_POOL_UM, grid) - FINE_MARGIN,
        cues.orientation - grid.put(by_chance),
        xp.abs(cues.pooled_spots) - SPOT_MARGIN,
    )
    bounded = xp.clip(xp.stack(excess), 0, GREATEST_EXCESS) * cues.usable
    within_band = grid.below * np.clip(2 - grid.under / settings.widest_band_um, 0, 1)
    weights = (
        -FINE_ABOVE_WEIGHT * (1 - grid.below),
        COARSE_BELOW_WEIGHT * within_band - COARSE_ABOVE_WEIGHT * (1 - grid.below),
        -CELLS_BELOW_WEIGHT * clarity.spots * grid.below,
    )
    evidence = grid.put(grid.slice_weight * np.hstack(weights)) @ bounded.reshape(-1, fine.shape[1])
    if clarity.honeycomb:
        evidence += clarity.honeycomb * _honeycomb_evidence(cues, fine, grid)
    return evidence


def _honeycomb_evidence(cues: Cues, fine_fibres: Array, grid: DepthGrid) -> Array:
    """Favour a cut a basal layer below the last nuclei, where pigment ends and fibres begin."""
    xp = grid.backend.xp
    nuclei, seen = grid.fall_in(
        xp.maximum(-cues.spots, 0), cues.usable, NUCLEI_WINDOW_UM, -USUAL_BASAL_UM
    )
    edges = PIGMENT_WEIGHT * xp.maximum(cues.spots, 0) + DARKENING_WEIGHT * cues.brightness
    fall, both_seen = grid.fall_in(edges, cues.usable, EDGE_WINDOW_UM)
    # Only the first few µm count, so that a featureless band cannot drag the cut far down.
    first = grid.below * np.interp(grid.under, FIRST_FIBRES_UM, (grid.slice_weight, 0))
    fibres = xp.clip(fine_fibres - FIRST_FIBRES_MARGIN, -GREATEST_EXCESS, FIRST_FIBRES_MARGIN)
    fibres = grid.put(FIRST_FIBRES_WEIGHT * first) @ (fibres * cues.usable)
    return NUCLEI_WEIGHT * seen * nuclei + both_seen * fall + fibres

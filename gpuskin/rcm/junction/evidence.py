"""The cues' evidence for each depth in each tile, with no training.

Evidence is a log-likelihood, ``(candidates, tiles)``. The junction is where the cells' texture
ends. Fibres and spots only bound it, and count only by what they show above this stack's own
level of chance, so a cue that is at chance here has no weight.
"""

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.level import USUAL_BASAL_UM
from gpuskin.rcm.maps import gaussian_weights, inner_tiles, pool
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.cues import Cues
from gpuskin.rcm.tissue.masks import Masks

# A second, longer window tells the last fall in energy from one after which cells go on.
LONG_WINDOW_UM, LONG_SHARE = 30.0, 0.3
# Where that window adds more than this to the fall, the image is fading, which is no edge.
FADING_FALL = 0.2
# In log energy: a fall that is as likely noise as the cells' end, and the most that a tile may say.
NEUTRAL_FALL, GREATEST_FALL = 0.2, 0.9
# A stack may start on the stratum corneum, so a fall at its very top counts for only this much.
TOP_TRUST = 0.3
# Log-odds for a unit of fall in energy, and for a unit of each bound over 1 µm.
FALL_WEIGHT = 6.0
FINE_WEIGHT, ORIENTATION_WEIGHT, PASSED_WEIGHT, SPOT_WEIGHT = 4.0, 1.2, 0.5, 4.0
# Under a honeycomb: log-odds for a unit of fall in nuclei, in pigment and in brightness, and for a
# unit of fine fibres over 1 µm; and the depths over which each is taken.
NUCLEI_WEIGHT, PIGMENT_WEIGHT, DARKENING_WEIGHT, FIRST_FIBRES_WEIGHT = 7.0, 10.0, 10.0, 3.5
NUCLEI_WINDOW_UM, EDGE_WINDOW_UM, FIRST_FIBRES_UM = 8.0, 5.0, (8.0, 14.0)
# Halfway from the cells' `Cues.fine_fibres` to the least that collagen adds.
FIRST_FIBRES_MARGIN = 0.06
# About two SDs of each pooled cue on isotropic noise, and the most that a voxel may say.
FINE_MARGIN, ORIENTATION_MARGIN, SPOT_MARGIN, GREATEST_EXCESS = 0.09, 0.12, 0.1, 0.25
# Orientation that lasts over this depth in all of a column is cast by something above it.
LASTING_UM = 8.0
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


def cue_evidence(cues: Cues, grid: DepthGrid, settings: DEJSettings) -> Array:
    """Favour a cut where cells' texture ends, with no fibres above it and no spots below."""
    xp = grid.backend.xp
    fine_level, orientation_level, honeycomb, spotted = _stack_levels(cues)

    fall, seen = grid.fall_in(cues.cell_energy, cues.usable, settings.step_window_um)
    further = grid.fall_in(cues.cell_energy, cues.usable, LONG_WINDOW_UM)[0] - fall
    fall += LONG_SHARE * further - xp.maximum(further - FADING_FALL, 0)
    trust = np.clip(grid.candidates / settings.thinnest_epidermis_um, TOP_TRUST, 1)
    fall = xp.clip(fall, -GREATEST_FALL, GREATEST_FALL) * grid.put(trust[:, None]) - NEUTRAL_FALL
    # Under a clear honeycomb, energy falls where the nuclei end, a layer of cells too high.
    evidence = FALL_WEIGHT * (1 - honeycomb) * seen * fall
    fine = (cues.fine_fibres - fine_level) * cues.usable * grid.put(inner_tiles(grid.tiles).ravel())
    if honeycomb:
        evidence += honeycomb * _honeycomb_evidence(cues, fine, grid)

    fine = pool(fine.reshape(-1, *grid.tiles), 10 / grid.tile).reshape(fine.shape) - FINE_MARGIN
    oriented = cues.orientation - ORIENTATION_MARGIN
    oriented -= xp.maximum(_lasting_orientation(cues, grid), orientation_level)
    spots = xp.abs(cues.pooled_spots) - SPOT_MARGIN
    excess = xp.clip(xp.stack([fine, oriented, spots]), 0, GREATEST_EXCESS) * cues.usable
    above = 1 - grid.below
    passed = grid.below * np.clip(2 - grid.under / settings.widest_band_um, 0, 1)
    weights = (
        -FINE_WEIGHT * above,
        PASSED_WEIGHT * passed - ORIENTATION_WEIGHT * above,
        -SPOT_WEIGHT * spotted * grid.below,
    )
    bounds = grid.put(grid.slice_weight * np.hstack(weights))
    return evidence + bounds @ excess.reshape(-1, excess.shape[-1])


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


def _stack_levels(cues: Cues) -> tuple[float, float, float, float]:
    """Return both fibre cues' lowest levels, and the clarity of a honeycomb and of any spots."""
    volumes = cues.usable, cues.fine_fibres, cues.orientation, cues.spots
    totals = (backend_of(cues.usable).xp.stack(volumes) * cues.usable).sum(axis=2)
    counts, *totals = to_host(totals)
    filled = counts >= 0.3 * counts.max()
    means = np.array(totals)[:, filled] / np.maximum(counts[filled], 1)
    fine, orientation, spots = np.percentile(means, 15, axis=1).tolist()
    honeycomb = np.interp(-spots, np.negative(HONEYCOMB_SPOTS), (0, 1))
    spotted = np.interp(np.percentile(np.abs(means[-1]), 90), CELL_SPOTS, (0, 1))
    return fine, orientation, float(honeycomb), float(spotted)


def _lasting_orientation(cues: Cues, grid: DepthGrid) -> Array:
    """Return the orientation that each column has at all depths, as beside a hair's shadow."""
    xp = grid.backend.xp
    smoothing = grid.put(gaussian_weights(len(cues.usable), LASTING_UM / grid.z_step))
    seen = smoothing @ cues.usable
    means = smoothing @ (cues.orientation * cues.usable) / (seen + 1e-6)
    return xp.where(seen > 0.5, means, 1).min(axis=0)

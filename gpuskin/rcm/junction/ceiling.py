"""Capping the cells' texture, so that a strongly textured upper layer cannot attract the fit.

The cells' texture falls to the dermis's level at the junction. But in patches it also falls, and
by more, from a busy upper layer to a quiet lower one, and a fit would jump to that edge. Above the
level that is usual for this stack's cells, more texture says no more of which layer it is. So it
is cut off there, and only a fall towards the dermis's level is left to count.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, to_host
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.fit import pooled
from gpuskin.rcm.junction.section import OFFSETS, Section, Window
from gpuskin.rcm.maps import gaussian_weights
from gpuskin.rcm.tissue.cues import Cues

# The cells' level is the higher of those in these windows, in µm below a rough junction.
CELL_WINDOWS: tuple[Window, ...] = ((-28, -8), (-9, -2))
DERMIS: Window = (5, 17)
# The dermis's texture fades steadily with depth in this window. This share of that is put down to
# haze, which dims the cells too.
HAZE_WINDOW, HAZE_SHARE = (8, 46), 0.7
# In log energy per µm. A steeper fall is the image fading into noise.
STEEPEST_HAZE = 0.008
# The ceiling lies this share of the way from the dermis's level to the cells'.
CEILING_SHARE = 0.85
# Where the image fades into noise, texture falls again, to far less than the dermis's. That is no
# edge either, so energy is held above a floor. It lies this share of the step under the dermis.
FLOOR_SHARE = 0.5
# A slice has faded if its mean lies this far under the floor, in log energy.
FADED = 0.25
# A smaller step in log energy gives no levels to go by.
LEAST_STEP = 0.1
# Only this share of what lies above the ceiling is cut, so that an edge there is weakened but kept.
CUT_SHARE = 0.9
# Energy is pooled over these distances before it is cut, so that a tile's noise is left alone.
ACROSS_UM, DOWN_UM = 9.0, 3.0
# A column's quietest stretch of this SD shows the pattern that is cast through all its depths.
QUIET_UM = 10.0


class Ceiling(NamedTuple):
    """What is taken from the logarithm of the cells' energy.

    Attributes
    ----------
    cut : array, (z, tiles)
        What lay above the ceiling.
    excess : array, (z, tiles)
        All that is taken: `cut`, the haze, and what is lacking under the floor.
    fades : bool
        Whether the image fades into noise.
    """

    cut: Array
    excess: Array
    fades: bool


def find_ceiling(cues: Cues, rough: Section, grid: DepthGrid, weight: float) -> Ceiling | None:
    """Return the ceiling by the levels across a `rough` junction, or None if it has no step.

    Only the share `weight` of the usual cut is made.
    """
    xp, usable = grid.backend.xp, cues.usable
    slope = _haze(rough)
    cells = float(np.fmax.reduce([_level(rough, window, slope) for window in CELL_WINDOWS]))
    dermis = _level(rough, DERMIS, slope)
    if not (weight and cells - dermis > LEAST_STEP):
        return None
    haze = grid.put(slope * grid.z_step * np.arange(len(usable))[:, None])
    down = grid.put(gaussian_weights(len(usable), DOWN_UM / grid.z_step))
    sums = pooled(xp.stack([(cues.cell_energy - haze) * usable, usable]), ACROSS_UM, grid)
    energy = (down @ sums[0]) / (down @ sums[1] + 1e-3)
    ceiling = dermis + CEILING_SHARE * (cells - dermis) + _cast(energy, usable, grid)
    cut = xp.maximum(energy - grid.put(ceiling), 0) * usable
    lacking = xp.minimum(energy - (dermis - FLOOR_SHARE * (cells - dermis)), 0) * usable
    cut *= CUT_SHARE * weight
    lacking_by_slice = -to_host(lacking.sum(axis=1)) / usable.shape[1]
    return Ceiling(cut, cut + lacking * weight + haze, bool(lacking_by_slice.max() > FADED))


def _cast(energy: Array, usable: Array, grid: DepthGrid) -> np.ndarray:
    """Return the log energy that each column has beyond the others at all depths, ``(tiles,)``."""
    quietest = grid.lowest_mean(energy, usable, QUIET_UM)
    known = np.isfinite(quietest)
    usual = np.median(quietest[known]) if known.any() else 0
    return np.where(known, np.maximum(quietest - usual, 0), 0)


def _haze(section: Section) -> float:
    """Return the change in log energy for each µm of depth."""
    inside = (HAZE_WINDOW[0] <= OFFSETS) & (HAZE_WINDOW[1] > OFFSETS)
    inside &= section.seen.mean(axis=(1, 2)) > 0.3
    if inside.sum() < 7:
        return 0.0
    offsets = OFFSETS[inside] - OFFSETS[inside].mean()
    slope = offsets @ section.profile("cell_energy")[inside] / (offsets @ offsets)
    return HAZE_SHARE * float(np.clip(slope, -STEEPEST_HAZE, 0))


def _level(section: Section, window: Window, slope: float) -> float:
    """Return the median tile's log energy in `window` without the haze; NaN if it is not seen."""
    means = section.tile_means("cell_energy", window) - slope * (section.depth + np.mean(window))
    known = means[np.isfinite(means)]
    return float(np.median(known)) if known.size else math.nan

"""How far each tile's depth can be trusted, and where the evidence is too weak to give one."""

import math

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, to_host
from gpuskin.rcm.junction.depths import CANDIDATE_STEP_UM, DepthGrid, sample_columns
from gpuskin.rcm.junction.fit import ROUGH_POOL_UM, ROUGH_TILES, Field, Fit, pooled, softmax
from gpuskin.rcm.maps import pool, pool_known, quadratic_fit, widen
from gpuskin.rcm.tissue.profiles import TILE_UM

# A neighbourhood's evidence may move the surface by these distances, under a prior of this SD.
MOVES_UM, MOVE_SD_UM = np.arange(-30.0, 31.0, CANDIDATE_STEP_UM), 20.0
# A tile's SD is this factor, times 1 µm more than the RMS of that move, times the relief's
# amplitude to this power. Both come from a regression on simulated stacks.
ERROR_FACTOR, AMPLITUDE_POWER = 0.29, 0.47
# The wide tiles of a live estimate hide some error, which this power of their width puts back.
WIDE_TILE_POWER = 0.15
ERROR_POOL_UM = 7.0
# A tile is weak if its SD passes both this and so many times the stack's median.
WEAK_UM, WEAK_FACTOR = 4.0, 1.45
# Where more is weak than this share, the fault is the whole stack's, and the verdict says so.
# Under a clear honeycomb no other layer competes, and a wide SD is mostly a papilla's steep wall.
MOST_WEAK_SHARE, MOST_WEAK_UNDER_HONEYCOMB = 0.17, 0.02
# A depth that is less certain than this is given, but no shape is measured on it.
TRUSTED_UM = 5.5
# The heights above a surface at which the basal cells are sampled, and at which an upper layer is.
BASAL_HEIGHTS_UM, UPPER_HEIGHTS_UM = (3.0, 6.0, 9.0, 12.0), (15.0, 18.0, 21.0, 24.0)
# The upper layer is busy if this much log energy lies above the ceiling. Where the basal cells pass
# the ceiling all over the field, true papillae look busy too. So the limit is raised by this factor
# times the basal cells' median excess.
BUSY_CUT, BASAL_FACTOR = 0.29, 4.0
# A jump extends into the raised tiles around it that reach this share of that limit.
RIM_SHARE = 0.5
# A surface has jumped to such a layer if it stands this far above the quiet skin around it, which
# is pooled over the second distance. The flank of the jump reaches to the third.
JUMP_UM, QUIET_POOL_UM, FLANK_UM = 6.0, 70.0, 10.0


def depth_errors(fit: Fit, grid: DepthGrid) -> np.ndarray:
    """Return the SD of each tile's depth, ``(rows, cols)`` in µm on the host.

    The evidence is pooled along the surface. It has one narrow peak there if the surface is right,
    and is flat or has a second peak where it is weak or split between layers.
    """
    position = (fit.blurred.ravel() + MOVES_UM[:, None] - grid.candidates[0]) / CANDIDATE_STEP_UM
    along = sample_columns(fit.evidence[None], grid.put(position))[0]
    prior = grid.put(-((MOVES_UM[:, None] / MOVE_SD_UM) ** 2) / 2)
    belief = softmax(ROUGH_TILES * pooled(along, ROUGH_POOL_UM, grid) + prior, grid)
    move = np.sqrt(to_host(grid.put(MOVES_UM**2) @ belief)).reshape(grid.tiles)
    scale = fit.relief.amplitude**AMPLITUDE_POWER * (grid.tile / TILE_UM) ** WIDE_TILE_POWER
    return pool(ERROR_FACTOR * scale * (move + 1), ERROR_POOL_UM / grid.tile)


def find_jumps(fit: Fit, errors: np.ndarray, cut: Array | None, field: Field) -> np.ndarray:
    """Mark where the surface rises to a busy upper layer, ``(rows, cols)`` on the host.

    If the cells under such a layer are as quiet as dermis, its edge is the only one to be seen, and
    the evidence for it looks sound. But a papilla has the usual cells on it. The limit for a busy
    layer is lower where the depth's SD, in `errors`, is wider than usual. `cut` is the `Ceiling`'s.
    """
    grid, depth = field.grid, fit.blurred
    if cut is None:
        return np.zeros(grid.tiles, bool)
    heights = np.concatenate([BASAL_HEIGHTS_UM, UPPER_HEIGHTS_UM])
    position = (depth.ravel() - heights[:, None]) / grid.z_step
    above = to_host(sample_columns(cut[None], grid.put(position))[0]).reshape(2, -1, *grid.tiles)
    basal, upper = pool(above.mean(axis=1), ROUGH_POOL_UM / grid.tile)
    busy = upper * errors / np.median(errors) / (BUSY_CUT + BASAL_FACTOR * np.median(basal))
    quiet = (field.seen + 1e-3) / (1 + (2 * busy) ** 4)
    dome = quadratic_fit(depth, quiet)
    around = dome + pool_known(depth - dome, quiet, QUIET_POOL_UM / grid.tile)
    raised = around - depth > JUMP_UM
    jumps = ndimage.binary_propagation(raised & (busy > 1), mask=raised & (busy > RIM_SHARE))
    return widen(jumps, FLANK_UM / grid.tile)


def weak_limit(errors: np.ndarray, jumps: np.ndarray, honeycomb: float) -> float:
    """Return the SD above which a tile gets no depth, given the `errors` of those in view.

    Those that are `jumps` get none anyway, and count towards the share that may be lost.
    """
    if not errors.size:
        return math.inf
    share = np.interp(honeycomb, (0, 1), (MOST_WEAK_SHARE, MOST_WEAK_UNDER_HONEYCOMB))
    most = np.quantile(np.where(jumps, errors.max(), errors), 1 - share)
    return float(max(WEAK_UM, WEAK_FACTOR * np.median(errors), most))


def weak_patches(errors: np.ndarray, limit: float) -> np.ndarray:
    """Mark the patches whose `errors` pass `limit`. The surface is carried through a thin strip."""
    return ndimage.binary_opening(errors > limit, np.ones((2, 2)))

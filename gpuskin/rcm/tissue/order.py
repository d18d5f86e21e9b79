"""Whether each slice follows the one before it. On the host."""

from typing import NamedTuple

import numpy as np

from gpuskin.rcm.junction.depths import OPTICAL_SECTION_UM
from gpuskin.rcm.maps import sorted_columns
from gpuskin.rcm.tissue.surface import USUAL_CORNEUM_UM

# A slice is compared only if this share of the fullest slice's tiles is usable in it.
LEAST_FILLED = 0.3
# In an ordered stack nearly every slice is most like one of its neighbours; by chance, few are.
ORDERED_SHARE = 0.6
# Slices that have faded into noise are all alike, so a neighbour within this factor is as good.
ALIKE_FACTOR = 1.25
# Mean squared differences between slices: a jump is this many times those beside it, and a repeat
# this many times less than the usual.
JUMP_FACTOR, REPEAT_FACTOR = 5.0, 6.0
# Slices across a jump must also differ as much as slices this far apart usually do. That tells a
# jump in depth from a sideways slip.
UNRELATED_UM = 9.0
# A breath can press the skin this far in or out. A slice from further away is out of order.
JOLT_UM = 12.0
# In log brightness: how far the fluid lies below a column's median, and the stratum corneum above.
FLUID_BELOW, CORNEUM_ABOVE = 0.9, 0.25
# An upside-down stack ends in corneum and then fluid over this share of the field. If the second
# share goes dark at the same slice, a shutter has closed.
SURFACE_SHARE, LEVEL_SHARE = 0.2, 0.9
# Slices that differ by less than this share of their own variance show the same tissue.
SAME_TISSUE = 0.1
ROUNDING = 1e-9


class SliceOrder(NamedTuple):
    """What the likeness of the slices says of their order.

    Attributes
    ----------
    ordered : bool
        Slices are more like their neighbours than like the others.
    unchanging : bool
        All slices show the same tissue.
    upside_down : bool
        The stack ends at the skin's surface.
    jumps, repeats : list of int
        The slices that are unlike the one before them, and those that repeat it.
    far_jumps : int
        How many of the jumps the patient's movement cannot explain.
    """

    ordered: bool
    unchanging: bool
    upside_down: bool
    jumps: list[int]
    repeats: list[int]
    far_jumps: int


def slice_order(brightness: np.ndarray, usable: np.ndarray, z_step: float) -> SliceOrder:
    """Compare every two slices by their tiles' log `brightness`; both are ``(z, rows, cols)``."""
    counts = usable.sum(axis=(1, 2))
    index = np.flatnonzero(counts >= max(LEAST_FILLED * counts.max(), 1))
    if len(index) < 3:
        return SliceOrder(True, False, False, [], [], 0)
    distance, shared, variance = _differences(brightness[index], usable[index])
    steps = np.diag(distance, 1)
    same_tissue = np.median(distance) <= SAME_TISSUE * np.median(variance) + ROUNDING

    comparable = (shared >= LEAST_FILLED * counts[index].min()) & ~np.eye(len(index), dtype=bool)
    to_others = np.where(comparable, distance, np.inf)
    to_likest = to_others.min(axis=1)
    to_neighbour = np.fmin(np.r_[np.nan, steps], np.r_[steps, np.nan])
    likest_away = np.abs(to_others.argmin(axis=1) - np.arange(len(index)))
    reach = max(OPTICAL_SECTION_UM / z_step, 1)
    in_place = likest_away <= reach
    unchanging = same_tissue and in_place.mean() < ORDERED_SHARE
    ordered = np.mean(in_place | (to_neighbour < ALIKE_FACTOR * to_likest)) >= ORDERED_SHARE
    misplaced = (likest_away > 2 * reach) & (JUMP_FACTOR / 2 * to_likest < to_neighbour)

    lag = min(max(round(UNRELATED_UM / z_step), 2), len(index) - 1)
    adjacent = np.diff(index) == 1
    beside = np.stack([np.r_[np.nan, steps[:-1]], np.r_[steps[1:], np.nan]])
    least_jump = np.maximum(JUMP_FACTOR * beside.max(axis=0), np.median(np.diag(distance, lag)))
    jumps = adjacent & (steps > least_jump + ROUNDING)
    usual = np.fmax(beside.min(axis=0), np.percentile(steps, 75) / REPEAT_FACTOR)
    repeats = adjacent & (REPEAT_FACTOR * steps < usual + ROUNDING)
    far = jumps.sum() + (misplaced & (likest_away * z_step > JOLT_UM)).sum()
    return SliceOrder(
        bool(ordered),
        bool(unchanging),
        _ends_at_surface(brightness, z_step),
        np.union1d(index[1:][jumps], index[misplaced]).tolist(),
        index[1:][repeats].tolist(),
        int(far),
    )


def _differences(brightness: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, ...]:
    """Compare every pair of slices.

    Return the variance of their difference, their number of common tiles, and each slice's own
    variance. A change of laser power drops out of these variances.
    """
    weights = usable.reshape(len(usable), -1).astype(np.float64)
    values = brightness.reshape(weights.shape) * weights
    shared = weights @ weights.T
    pairs = np.maximum(shared, 1)
    means, squares = values @ weights.T / pairs, values**2 @ weights.T / pairs
    distance = squares + squares.T - 2 * values @ values.T / pairs - (means - means.T) ** 2
    return distance, shared, np.diag(squares - means**2)


def _ends_at_surface(brightness: np.ndarray, z_step: float) -> bool:
    """Tell whether columns end in a bright layer and then darkness, as when upside down."""
    relative = (brightness - sorted_columns(brightness)[..., len(brightness) // 2])[::-1]
    dark_slices = (relative > -FLUID_BELOW).argmax(axis=0)
    beyond = np.arange(len(relative))[:, None, None] - dark_slices
    corneum = (relative * (beyond * z_step <= USUAL_CORNEUM_UM)).max(axis=0) > CORNEUM_ABOVE
    ends = dark_slices[(dark_slices > 0) & corneum]
    # A shutter that closes darkens the whole field at one slice.
    level = np.mean(dark_slices == np.median(dark_slices)) > LEVEL_SHARE
    return bool(ends.size > SURFACE_SHARE * dark_slices.size and not level)

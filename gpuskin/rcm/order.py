"""Whether each slice follows the one before it. On the host."""

from typing import NamedTuple

import numpy as np

from gpuskin.rcm.depths import OPTICAL_SECTION_UM
from gpuskin.rcm.surface import USUAL_CORNEUM_UM

# A slice is compared only if this share of the fullest slice's tiles is usable in it.
LEAST_FILLED = 0.3
# In an ordered stack nearly every slice is most like one of its neighbours; by chance, few are.
ORDERED_SHARE = 0.6
# Mean squared differences between slices: a jump is this many times those beside it, and a repeat
# this many times less than the usual.
JUMP_FACTOR, REPEAT_FACTOR = 5.0, 6.0
# A jump also leaves slices as unlike as they usually are this far apart. A jolt does not.
UNRELATED_UM = 9.0
# In log brightness: how far the fluid lies below a column's median, and the stratum corneum above.
FLUID_BELOW, CORNEUM_ABOVE = 0.9, 0.25
# The share of the field in which the stack must end so, and the most that may do so at one slice.
SURFACE_SHARE, LEVEL_SHARE = 0.2, 0.9
# Slices that differ by less than this share of their own variance show the same tissue.
SAME_TISSUE = 0.1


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
    """

    ordered: bool
    unchanging: bool
    upside_down: bool
    jumps: list[int]
    repeats: list[int]


def slice_order(brightness: np.ndarray, usable: np.ndarray, z_step: float) -> SliceOrder:
    """Compare every two slices by their tiles' log `brightness`; both are ``(z, rows, cols)``."""
    counts = usable.sum(axis=(1, 2))
    index = np.flatnonzero(counts >= max(LEAST_FILLED * counts.max(), 1))
    if len(index) < 3:
        return SliceOrder(True, False, False, [], [])
    weights = usable[index].reshape(len(index), -1).astype(np.float64)
    values = brightness[index].reshape(weights.shape) * weights
    shared = weights @ weights.T
    sums, squares = values @ weights.T, values**2 @ weights.T
    # The variance of each pair's difference, over the tiles that both show. Power drops out of it.
    pairs = np.maximum(shared, 1)
    distance = (squares + squares.T - 2 * values @ values.T) / pairs - (
        (sums - sums.T) / pairs
    ) ** 2
    variance = np.diag(squares / pairs - (sums / pairs) ** 2)
    unchanging = np.median(distance) <= SAME_TISSUE * np.median(variance) + 1e-9

    steps = np.diag(distance, 1).copy()
    lag = min(max(round(UNRELATED_UM / z_step), 2), len(index) - 1)
    unrelated = np.median(np.diag(distance, lag))
    distance[(shared < LEAST_FILLED * counts[index].min()) | np.eye(len(index), dtype=bool)] = (
        np.inf
    )
    nearest = np.abs(distance.argmin(axis=1) - np.arange(len(index)))
    reach = max(OPTICAL_SECTION_UM / z_step, 1)
    ordered = np.mean(nearest <= reach) >= ORDERED_SHARE
    adjacent = np.diff(index) == 1
    beside = np.stack([np.r_[np.nan, steps[:-1]], np.r_[steps[1:], np.nan]])
    # A slice that is far more like a distant one than like its neighbours is out of place.
    misplaced = (nearest > 2 * reach) & (
        JUMP_FACTOR / 2 * distance.min(axis=1) < np.fmin(np.r_[np.nan, steps], np.r_[steps, np.nan])
    )
    jumps = index[1:][
        adjacent & (steps > np.maximum(JUMP_FACTOR * beside.max(axis=0), unrelated) + 1e-9)
    ]
    usual = np.fmax(beside.min(axis=0), np.percentile(steps, 75) / REPEAT_FACTOR)
    repeats = index[1:][adjacent & (REPEAT_FACTOR * steps < usual + 1e-9)]
    return SliceOrder(
        bool(ordered),
        bool(unchanging),
        _ends_at_surface(brightness, z_step),
        np.union1d(jumps, index[misplaced]).tolist(),
        repeats.tolist(),
    )


def _ends_at_surface(brightness: np.ndarray, z_step: float) -> bool:
    """Tell whether columns end in a bright layer and then darkness. Lost light only fades."""
    relative = (brightness - np.median(brightness, axis=0))[::-1]
    dark_slices = (relative > -FLUID_BELOW).argmax(axis=0)
    beyond = np.arange(len(relative))[:, None, None] - dark_slices
    corneum = (relative * (beyond * z_step <= USUAL_CORNEUM_UM)).max(axis=0) > CORNEUM_ABOVE
    ends = dark_slices[(dark_slices > 0) & corneum]
    # A shutter that closes darkens the whole field at one slice.
    level = np.mean(dark_slices == np.median(dark_slices)) > LEVEL_SHARE
    return bool(ends.size > SURFACE_SHARE * dark_slices.size and not level)

"""The brightness of each layer, free of the laser's power and of the light lost with depth.

Each slice has a power of its own, so layers can only be compared within a slice. Where the junction
is not flat, a slice holds several layers side by side. The change in log brightness from one slice
to the next is therefore fitted as a term for that slice, plus the change in a profile by distance
from the junction. Whatever shades a whole column drops out of such changes.

That leaves the profile's overall slope open, as does light that is lost with depth. The slope is
set by taking the spinous layer to be evenly bright.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.rcm.layers.cells import SPINOUS_FROM_UM
from gpuskin.rcm.layers.flattening import DARKEST_GREY, Volume
from gpuskin.rcm.maps import pool_known

# Distances below the junction, µm. Pigment lies in caps over the basal cells' nuclei.
BASAL_UM, SPINOUS_UM = (-7.5, -4.5), (-34.5, -18.0)
# The profile is linear between these distances.
KNOT_STEP_UM = 1.5
KNOTS_UM = np.arange(SPINOUS_UM[0], 67, KNOT_STEP_UM)
# A column is one pixel through all slices. Columns are binned by their junction's depth, in bins
# of this height, and each bin is summed before the fit.
DEPTH_BIN_UM = 0.5
# Neighbouring columns show the same cells, so a large field needs only about this many.
SAMPLED_COLUMNS = 8000
# The fit's noise: the SD of a change in log brightness, over this area and this depth.
CHANGE_SD, CHANGE_AREA_UM2, CHANGE_DEPTH_UM = 0.1, 100.0, 2.0
# Prior SDs of the log profile: of its second differences, and of its spinous slope per µm.
BEND_SD, SPINOUS_SLOPE_SD = 0.08, 0.002
# The prior SD of a change in log power. It is wide, so it matters only for a slice with no data.
POWER_SD = 1.0
# The junction's depth must have this SD over the field, after smoothing over this distance.
# With less, the fit follows the errors in that depth.
LEAST_SPREAD_UM, SPREAD_SMOOTHING_UM = 1.2, 16.0
# The basal layer, and this depth of the spinous layer, must be seen over this area.
LEAST_SPINOUS_UM, LEAST_AREA_UM2 = 6.0, 70.0**2
# The granular layer has a brightness of its own, and is left out. In a thin epidermis that would
# leave too little, so the fit always reaches this height above the junction.
KEPT_HEIGHT_UM = 27.0
# Even then it stays this far below the stratum corneum.
CORNEUM_MARGIN_UM = 4.0
# On a steeper slope, a vertical distance from the junction does not tell the layer.
STEEPEST_SLOPE = 0.5

TOO_FLAT = "the junction is too flat to tell pigment from a change in the laser's power"
NO_SPINOUS = "the stack shows too little of the spinous layer to compare the basal layer with"


@dataclass(frozen=True)
class Brightness:
    """What the fit found.

    Attributes
    ----------
    profile : ndarray
        Brightness over the spinous layer's, at `KNOTS_UM`; NaN where it is not known.
    light : ndarray, (z,)
        Each slice's relative illumination.
    gap : str or None
        Why there is no profile.
    """

    profile: np.ndarray
    light: np.ndarray
    gap: str | None = None

    @property
    def basal_contrast(self) -> float | None:
        """The mean of the profile in the basal layer."""
        return None if self.gap else float(self.profile[_within(BASAL_UM)].mean())


def fit_brightness(
    volume: Volume, junction: np.ndarray, corneum: np.ndarray, measured: np.ndarray
) -> Brightness:
    """Separate the layers' brightness from the slices'.

    `junction` and `corneum`, the stratum corneum's lower edge, are ``(y, x)`` depths in µm.
    `corneum` is NaN where it is unknown. Only the `measured` columns are used.
    """
    unknown = np.full(len(KNOTS_UM), np.nan)
    step = max(round(SPREAD_SMOOTHING_UM / 2 / volume.pixel), 1)
    if not (samples := measured[::step, ::step]).any():
        return Brightness(unknown, volume.levels, NO_SPINOUS)
    smooth = pool_known(junction[::step, ::step], samples, 2)[samples]
    if np.ptp(np.percentile(smooth, (16, 84))) / 2 < LEAST_SPREAD_UM:
        return Brightness(unknown, volume.levels, TOO_FLAT)
    slope = np.nan_to_num(np.hypot(*np.gradient(junction, volume.pixel)))
    gentle = measured & (slope <= max(STEEPEST_SLOPE, np.median(slope[measured])))
    top = np.clip(junction - KEPT_HEIGHT_UM, corneum + CORNEUM_MARGIN_UM, corneum + SPINOUS_FROM_UM)
    slices, distances, changes, areas = _changes(volume, junction, top, gentle)
    # The area over which the profile is seen at each knot.
    spans = (distances[:, None] <= KNOTS_UM) & (distances[:, None] + volume.z_step > KNOTS_UM)
    seen = areas @ spans >= LEAST_AREA_UM2
    spinous = _within(SPINOUS_UM) & seen
    if spinous.sum() * KNOT_STEP_UM < LEAST_SPINOUS_UM or not seen[_within(BASAL_UM)].all():
        return Brightness(unknown, volume.levels, NO_SPINOUS)

    knots, pairs = len(KNOTS_UM), len(volume.levels) - 1
    layers = _hats(distances + volume.z_step) - _hats(distances)
    weights = areas / CHANGE_AREA_UM2 * CHANGE_DEPTH_UM / volume.z_step / CHANGE_SD**2
    mean_changes = np.diff(np.log(volume.levels))
    changes = changes - mean_changes[slices]
    # Least squares for the profile alone: each slice's power is the weighted mean of that slice's
    # residuals, and is eliminated from the normal equations.
    totals = np.bincount(slices, weights, pairs) + 1 / POWER_SD**2
    weighted, by_slice = layers * weights[:, None], np.zeros((pairs, knots))
    np.add.at(by_slice, slices, weighted)
    slice_means = np.bincount(slices, weights * changes, pairs) / totals
    normal = layers.T @ weighted - by_slice.T @ (by_slice / totals[:, None]) + _prior()
    profile = np.linalg.solve(normal, weighted.T @ changes - by_slice.T @ slice_means)
    steps = mean_changes + slice_means - by_slice @ profile / totals
    relative = np.exp(profile - profile[spinous].mean())
    return Brightness(np.where(seen, relative, np.nan), np.exp(np.r_[0, np.cumsum(steps)]))


def _within(span: tuple[float, float]) -> np.ndarray:
    return (span[0] <= KNOTS_UM) & (span[1] >= KNOTS_UM)


def _hats(distances: np.ndarray) -> np.ndarray:
    """Return the ``(n, knots)`` weights that interpolate the profile at `distances`."""
    return np.maximum(1 - np.abs(distances[:, None] - KNOTS_UM) / KNOT_STEP_UM, 0)


def _prior() -> np.ndarray:
    """Return the precision of a profile that is smooth, and level in the spinous layer."""
    unit = np.eye(len(KNOTS_UM))
    bends = np.diff(unit, 2, axis=0) / BEND_SD
    slopes = np.diff(unit[_within(SPINOUS_UM)], axis=0) / KNOT_STEP_UM / SPINOUS_SLOPE_SD
    return bends.T @ bends + slopes.T @ slopes + np.outer(unit[0], unit[0])


def _changes(
    volume: Volume, junction: np.ndarray, top: np.ndarray, measured: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fit's data: four arrays, with an entry for each slice and each bin of columns.

    They hold the slice's index, its distance below the bin's junction in µm, the change in log
    brightness to the next slice, and the area in µm². What lies above `top` is left out.
    """
    backend = backend_of(volume.grey)
    stride = max(np.count_nonzero(measured) // SAMPLED_COLUMNS, 1)
    xp, columns = backend.xp, np.flatnonzero(measured)[::stride]
    bins = np.rint(junction.flat[columns] / DEPTH_BIN_UM).astype(np.int32)
    # Once the columns are sorted by bin, each bin's sum is a difference of two running sums.
    order = np.argsort(bins, kind="stable")
    depths, counts = np.unique(bins, return_counts=True)
    top = np.nan_to_num(top.flat[columns], nan=-math.inf)[order]
    columns, top, ends = map(backend.put, (columns[order], top, np.cumsum(counts) - 1))
    grey = volume.grey.reshape(len(volume.grey), -1)
    slice_depths = np.arange(len(grey) - 1) * volume.z_step

    def running_sums(upper: Array, lower: Array, depth: Array) -> Array:
        upper, lower = upper.take(columns, axis=1), lower.take(columns, axis=1)
        paired = (xp.minimum(upper, lower) > DARKEST_GREY) & (depth[:, None] > top)
        parts = paired, xp.where(paired, upper, 0), xp.where(paired, lower, 0)
        return xp.stack([part.cumsum(1, np.float64).take(ends, axis=1) for part in parts], axis=1)

    batches = grey[:-1], grey[1:], backend.put(slice_depths)
    sums = to_host(backend.map_batches(running_sums, *batches, item_bytes=32 * len(bins)))
    pixels, before, after = np.diff(sums, axis=2, prepend=0).transpose(1, 0, 2)
    distances = slice_depths[:, None] - depths * DEPTH_BIN_UM
    used = (pixels > 0) & (distances >= KNOTS_UM[0]) & (distances + volume.z_step <= KNOTS_UM[-1])
    change = np.log(after[used] / before[used])
    return np.nonzero(used)[0], distances[used], change, pixels[used] * stride * volume.pixel**2

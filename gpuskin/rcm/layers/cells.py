"""Where the granular and spinous layers lie, and the honeycomb of each."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.backend import backend_of
from gpuskin.rcm.layers.flattening import Volume
from gpuskin.rcm.layers.honeycomb import Honeycomb, find_honeycomb
from gpuskin.rcm.maps import odd_width, quadratic_fit

# Depths below the stratum corneum. Between the two layers the cells are of both sizes.
GRANULAR_UM, SPINOUS_FROM_UM = (2.0, 14.0), 19.0
# Basal cells and their pigment show up to this height above the junction.
BASAL_HEIGHT_UM = 12.0
# The spinous layer is measured up to this height above the junction.
SPINOUS_HEIGHT_UM = 45.0
# If the stack shows no surface, the spinous layer is measured only up to this height.
USUAL_SPINOUS_UM = 33.0
# The granular layer is then sought higher up, in slabs of this thickness.
SLAB_UM = 9.0
# Granular cells are at least this many times the size of spinous ones.
LARGER = 1.25
# A honeycomb of smaller cells than this cannot be the granular layer's.
SMALLEST_GRANULAR_UM = 18.0
# The granular layer is sought up to this height above the junction.
HIGHEST_GRANULAR_UM = 90.0


@dataclass(frozen=True)
class CellLayer:
    """A layer's `honeycomb`, and the ``(y, x)`` depth of its middle in µm: NaN outside it."""

    honeycomb: Honeycomb
    depth: np.ndarray

    @property
    def gap(self) -> str | None:
        """Why it has no measures."""
        if self.honeycomb.cell_um is not None:
            return None
        judged = self.honeycomb.spectrum[:, 1].any()
        return "no honeycomb shows there" if judged else "the stack shows too little of that layer"


def cell_layers(
    volume: Volume, junction: np.ndarray, corneum: np.ndarray, measured: np.ndarray
) -> tuple[CellLayer | None, CellLayer]:
    """Return the granular layer, or None if it cannot be told apart, and the spinous layer.

    `junction` and `corneum`, the stratum corneum's lower edge, are ``(y, x)`` depths in µm.
    `corneum` is known either everywhere or nowhere. Only the `measured` columns are used.
    """
    # Cells lie in the skin's plane, and do not follow each papilla.
    overall = quadratic_fit(junction, measured)
    # On a papilla's wall the basal layer reaches sideways.
    reach = odd_width(BASAL_HEIGHT_UM, volume.pixel)
    nearby = ndimage.minimum_filter(np.nan_to_num(junction, nan=np.inf), reach)
    lowest = np.where(measured, nearby - BASAL_HEIGHT_UM, np.nan)
    if np.isfinite(corneum).all():
        top = np.maximum(corneum + SPINOUS_FROM_UM, junction - SPINOUS_HEIGHT_UM)
        upper, lower = corneum + GRANULAR_UM[0], np.minimum(corneum + GRANULAR_UM[1], lowest)
        granular = _between(volume, quadratic_fit(corneum, measured), upper, lower)
        return granular, _spinous(volume, overall, top, lowest)

    spinous = _spinous(volume, overall, np.maximum(junction, overall) - USUAL_SPINOUS_UM, lowest)
    if spinous.honeycomb.cell_um is None:
        return None, spinous
    highest = min(float(np.median(overall[measured])), HIGHEST_GRANULAR_UM)
    slabs = [
        _between(volume, overall, overall - height, np.minimum(overall - height + SLAB_UM, lowest))
        for height in np.arange(highest, USUAL_SPINOUS_UM, -SLAB_UM)
    ]
    least = LARGER * spinous.honeycomb.cell_um
    larger = [slab for slab in slabs if (slab.honeycomb.cell_um or 0) >= least]
    return max(larger, key=lambda slab: slab.honeycomb.regularity, default=None), spinous


def _spinous(volume: Volume, shape: np.ndarray, top: np.ndarray, bottom: np.ndarray) -> CellLayer:
    """Measure the spinous layer, or only its lower half if the upper holds larger cells."""
    whole = _between(volume, shape, top, bottom)
    if (whole.honeycomb.cell_um or math.inf) < SMALLEST_GRANULAR_UM:
        return whole
    lower = _between(volume, shape, (top + bottom) / 2, bottom)
    size = LARGER * (lower.honeycomb.cell_um or math.inf)
    return lower if size < (whole.honeycomb.cell_um or math.inf) else whole


def _between(volume: Volume, shape: np.ndarray, top: np.ndarray, bottom: np.ndarray) -> CellLayer:
    """Measure what lies between two depths, on planes that are parallel to the surface `shape`."""
    top = np.maximum(top, 0)
    inside = bottom > top
    upper, lower = (np.where(inside, depth - shape, np.nan) for depth in (top, bottom))
    # Planes that graze the layer in a few places would add little but their cut edges.
    reach = (np.nanpercentile(upper, 10), np.nanpercentile(lower, 90)) if inside.any() else (0, 0)
    distances = volume.distances(*reach)
    backend = backend_of(volume.grey)
    at, upper, lower = (backend.put(one.astype(np.float32)) for one in (distances, upper, lower))
    within = (at[:, None, None] >= upper) & (at[:, None, None] <= lower)
    planes = volume.planes(shape, distances) * within
    honeycomb = find_honeycomb(planes, volume.pixel, volume.plane_step)
    return CellLayer(honeycomb, np.where(inside, (top + bottom) / 2, np.nan))

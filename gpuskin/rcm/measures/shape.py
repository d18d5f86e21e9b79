"""The junction's shape: its relief, undulation and papillae, less what noise adds. On the host."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuskin.rcm.junction.relief import Fidelity
from gpuskin.rcm.maps import fill_nearest, odd_width, pool, quadratic_fit
from gpuskin.rcm.measures.papillae import LEAST_PROMINENCE_UM, find_papillae

# The junction's depths are alike over about a papilla's width (doi:10.1117/1.JBO.17.10.101511).
PAPILLA_WIDTH_UM = 70.0
# A papilla's prominence must be this many SDs of the map's noise.
NOISE_SDS = 2.0
# The highest peak is always prominent, and so is a patch that has followed another layer. So a
# summit must also stand above its surroundings, of this SD, by so many SDs of its own depth.
# It needs fewer where all the map's relief at that scale is well above its noise, by these ratios,
# since a peak is then likelier to be real.
SURROUNDINGS_UM, SUMMIT_SDS, RELIEF_RATIOS = 40.0, (2.2, 1.1), (1.4, 2.0)
# A slope that rises to the edge of the measured area ends in a false summit, so summits are counted
# only this far inside.
INSIDE_UM = 5.0
# A blurred map also lets true summits near that edge slide onto it. The rim that is lost so
# is this wide, times the share of the gradient that the map loses.
LOST_RIM_UM = 42.0
# Gaps are filled with a blur of the first SD. Those narrower than the second count as measured.
BRIDGE_UM, NARROW_GAP_UM = 10.0, 50.0


class Shape(NamedTuple):
    """The shape measures by name, and a row for each papilla, whose ``y`` and ``x`` count samples.

    `least_prominence` is what a papilla needed, µm. `relief_ratio` is the SD of the map at the
    papillae's scale, over that of its noise.
    """

    values: dict[str, float]
    papillae: np.ndarray
    least_prominence: float
    relief_ratio: float


def measure_shape(
    junction: np.ndarray,
    trusted: np.ndarray,
    errors: np.ndarray,
    fidelity: Fidelity,
    spacing: float,
) -> Shape:
    """Measure a `junction` where it is `trusted`. Maps are ``(y, x)``, `spacing` µm apart.

    `errors` is the depth's SD.
    """
    height = _bend(np.where(trusted, junction, np.nan), spacing) - junction
    values = _relief(np.where(trusted, height, np.nan), fidelity, spacing)

    least = max(NOISE_SDS * fidelity.noise_um, LEAST_PROMINENCE_UM)
    known = np.isfinite(junction)
    counted, bridged = _counted_area(known, spacing), _bridged(height, spacing)
    papillae = find_papillae(bridged, known, spacing, least)
    summits = papillae["y"], papillae["x"]
    above = bridged - pool(bridged.astype(np.float32), SURROUNDINGS_UM / spacing)
    ratio = float(above[trusted].std() / (fidelity.noise_um + 1e-9))
    sds = np.interp(ratio, RELIEF_RATIOS, SUMMIT_SDS)
    certain = np.maximum(above[summits], 0) >= sds * errors[summits]
    papillae = papillae[counted[summits] & certain]
    papillae["depth_um"] = junction[papillae["y"], papillae["x"]]
    rim = LOST_RIM_UM * max(1 - fidelity.slope_kept, 0)
    inner = ndimage.minimum_filter(counted, odd_width(2 * rim, spacing), mode="constant")
    if samples := np.count_nonzero(inner):
        values["papillae_per_mm2"] = len(papillae) / (int(samples) * (spacing / 1000) ** 2)
    if len(papillae):
        values["papilla_height_um"] = float(np.median(papillae["height_um"]))
        values["papilla_diameter_um"] = float(np.median(papillae["diameter_um"]))
    return Shape(values, papillae, least, ratio)


def holds_a_papilla(known: np.ndarray, spacing: float) -> bool:
    """Tell whether the `known` area is as wide as a papilla anywhere, narrow gaps aside."""
    counted, width = _counted_area(known, spacing), PAPILLA_WIDTH_UM - 2 * INSIDE_UM
    return bool(ndimage.minimum_filter(counted, odd_width(width, spacing), mode="constant").any())


def _counted_area(known: np.ndarray, spacing: float) -> np.ndarray:
    """Return where a summit cannot be the end of a slope that rises out of the `known` area."""
    # A gap that is narrower than a papilla is mostly its uncertain tip.
    # Without the margin, a strip between the area and the field's edge would pass for one.
    width = odd_width(NARROW_GAP_UM, spacing)
    closed = ndimage.grey_closing(np.pad(known, width).view(np.uint8), width)
    closed = closed[width:-width, width:-width]
    return ndimage.minimum_filter(closed, odd_width(2 * INSIDE_UM, spacing), mode="constant") > 0


def fit_plane(layer: np.ndarray, spacing: float) -> tuple[np.ndarray, float]:
    """Return the plane that best fits a map's finite values, and its tilt in radians."""
    terms = np.stack([np.ones(layer.shape), *(spacing * np.indices(layer.shape))], axis=-1)
    known = np.isfinite(layer)
    used = terms[known]
    coefficients = np.linalg.lstsq(used.T @ used, layer[known] @ used)[0]
    return terms @ coefficients, math.atan(math.hypot(*coefficients[1:]))


def _bend(junction: np.ndarray, spacing: float) -> np.ndarray:
    """Return the skin's own tilt and curve: the junction without its papillae.

    A few papillae make a curve by chance. So the fitted one is shrunk by the share of it that they
    would explain, as James and Stein's estimator does.
    """
    known = np.isfinite(junction)
    plane, dome = fit_plane(junction, spacing)[0], quadratic_fit(junction, known)
    independent = known.sum() * (spacing / PAPILLA_WIDTH_UM) ** 2
    curved_terms, all_terms = 3, 6
    if independent <= all_terms:
        return plane
    by_chance = np.var((junction - dome)[known]) * curved_terms / (independent - all_terms)
    fitted = np.var((dome - plane)[known])
    return plane + (dome - plane) * (1 - by_chance / fitted) if fitted > by_chance else plane


def _bridged(height: np.ndarray, spacing: float) -> np.ndarray:
    """Fill a map's gaps, so that a papilla that a hair crosses stays one."""
    known = np.isfinite(height)
    if known.all():
        return height
    smooth = pool(fill_nearest(height, known).astype(np.float32), BRIDGE_UM / spacing)
    return np.where(known, height, smooth)


def _relief(height: np.ndarray, fidelity: Fidelity, spacing: float) -> dict[str, float]:
    """Return relief and undulation, without the share of their variance that is noise.

    Slopes are also scaled up by what the filter took from them, which is more in fair skin.
    """
    heights = height[np.isfinite(height)]
    low, high = np.percentile(heights, (5, 95)).tolist()
    values = {"relief_um": (high - low) * math.sqrt(_own_share(heights.var(), fidelity.noise_um))}
    down, across = np.gradient(height, spacing)
    squares = down**2 + across**2
    if (squares := squares[np.isfinite(squares)]).size:
        own = squares * _own_share(squares.mean(), fidelity.slope_noise) / fidelity.slope_kept**2
        values["undulation"] = float(np.sqrt(1 + own).mean())
    return values


def _own_share(variance: float, noise_sd: float) -> float:
    return max(1 - noise_sd**2 / (variance + 1e-12), 0)

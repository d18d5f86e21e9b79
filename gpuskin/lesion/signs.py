"""Signs that a mask is of the wrong object: a limb, a shadow, hair or ink.

The quality score trusts the network, which can be sure of such an object, since dermoscopy never
showed it one. So these signs are measured on the picture itself. Each has a limit that few of the
segmenter's training images pass.
"""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.preprocess import Prepared
from gpuskin.lesion.regions import bounding_box
from gpuskin.lesion.views import BLACK

# What each sign says when it passes its limit.
SIGNS = {
    "edge_share": "it takes in much of the picture's edge",
    "off_centre": "it lies far from the centre",
    "band": "it is a band that runs off the picture, like a limb",
    "smoothness": "it is featureless and runs off the picture, like a limb or a shadow",
    "border_light": "the skin around it is unevenly lit",
    "border_colour": "part of what borders it is not skin",
    "side_light": "the light comes from one side",
    "hair": "much of it, or of its border, is hair",
    "ink": "its rim is grey or blue around a paler core, like ink",
    "hollowness": "it is a dark ring around paler skin, like ink",
}
# The signs are measured on every second pixel, and these lengths are in such pixels.
STEP, EDGE_WIDTH, SKIN_GAP, SKIN_REACH, DETAIL_BLUR = 2, 2, 2, 8, 3
# A mask runs off the picture if it covers this share of the edge. Its offset then counts double.
TOUCHING_SHARE = 0.04
# Shares of the mask's greatest depth: where its outer band ends, and where its core begins.
BAND_DEPTH, CORE_DEPTH = 0.45, 0.6
# In log grey levels. They keep the ratio of contrast to detail finite.
MIN_CONTRAST, MIN_DETAIL = 0.1, 0.002
# In log grey levels. A smaller difference between the core and the outer band is only mottling.
MOTTLE = 0.2
MIN_PIXELS = 10


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(np.percentile(values, [10, 90])))


def _placement(mask: np.ndarray, field: np.ndarray, edge_share: float) -> dict[str, float]:
    corners, points = np.reshape(bounding_box(field), (2, 2)), np.argwhere(mask) + 0.5
    offset = np.hypot(*(points.mean(axis=0) - corners.mean(axis=0)) / np.ptp(corners, axis=0))
    minor, major = np.linalg.eigvalsh(np.cov(points.T)) + 1 / 4
    touching = edge_share > TOUCHING_SHARE
    return {
        "edge_share": edge_share,
        "off_centre": offset * (1 + touching),
        "band": np.sqrt(major / minor) * touching,
    }


def _slope(light: np.ndarray, where: np.ndarray) -> float:
    """Return how much a plane fitted to `light` rises across the picture."""
    places = np.argwhere(where) / where.shape
    return np.hypot(*np.linalg.lstsq(places - places.mean(axis=0), light[where])[0])


def measure_signs(prepared: Prepared, region: Array) -> dict[str, float]:
    """Return each of the `SIGNS` for a ``bool (y, x)`` region, or none if it is only a speck."""
    planes = [*prepared.image.transpose(2, 0, 1), prepared.field, prepared.hair, region]
    stacked = backend_of(region).xp.stack(
        [plane[::STEP, ::STEP].astype("uint8") for plane in planes]
    )
    host = to_host(stacked)
    (red, green, blue), (field, hair, mask) = np.log(host[:3] + np.float32(BLACK)), host[3:] > 0
    mask &= field
    if mask.sum() < MIN_PIXELS:
        return {}
    edge = field & ~ndimage.minimum_filter(field, 2 * EDGE_WIDTH + 1, mode="constant")
    signs = _placement(mask, field, float(mask[edge].mean()))
    grown = ndimage.maximum_filter(mask, 2 * SKIN_GAP + 1)
    # Dense hair is not recognised as hair, but the strands that stand out from it are.
    signs["hair"] = max(hair[mask].mean(), hair[grown & ~mask].mean() if not mask.all() else 0)
    outside = field & ~grown
    border = outside & ndimage.maximum_filter(mask, 2 * SKIN_REACH - 1)
    if border.sum() < MIN_PIXELS:
        return signs
    light, blueness = (red + green + blue) / 3, blue - red
    depth = ndimage.distance_transform_cdt(mask | ~field) * mask
    band = mask & (depth <= max(BAND_DEPTH * depth.max(), depth[mask].min()))
    skin, dark_band = np.median(light[border]), np.percentile(light[band], 25)
    core = np.percentile(light[depth > CORE_DEPTH * depth.max()], 75)
    # Melanin and blood absorb more blue than red, so most lesions are less blue than their skin.
    # Those that are bluer are darkest in the middle.
    blue_band = np.percentile(blueness[band], 75) - np.median(blueness[border])
    contrast = abs(skin - np.median(light[mask])) + MIN_CONTRAST
    inner = depth > (1 - CORE_DEPTH) * depth.max()
    detail = np.median(np.abs(light - ndimage.gaussian_filter(light, DETAIL_BLUR))[inner])
    return signs | {
        "smoothness": contrast / (detail + MIN_DETAIL) * (signs["edge_share"] > TOUCHING_SHARE),
        "border_light": _spread(light[border]),
        "border_colour": _spread(blueness[border]),
        "side_light": _slope(light, outside),
        "ink": max(min(blue_band, core - dark_band - MOTTLE), 0),
        # Positive if the core's brightness is nearer to the skin's than to the dark band's.
        "hollowness": core - dark_band - max(skin - core, 0),
    }


def doubts_of(signs: Mapping[str, float], limits: Mapping[str, float]) -> tuple[str, ...]:
    """Return what those `signs` say that pass their limits."""
    return tuple(SIGNS[name] for name, value in signs.items() if value > limits.get(name, np.inf))

"""The skin's surface and its wrinkles, from the brightness of each tile. All is on the host.

Volumes are ``(z, rows, cols)`` and maps ``(rows, cols)``. Depths are µm below the first slice.
"""

import numpy as np
from scipy import ndimage

from gpuskin.rcm.maps import fill_nearest, odd_width

# Immersion fluid reflects less than this share of what skin does.
VOID_SHARE = 0.33
# The laser may be turned down to this share of its usual power.
LOWEST_POWER = 0.5
# No laser setting shows skin darker than this, in grey levels.
DARKEST_SKIN = 7.0
# The top slices show the window's glare if, within this depth, this share of the field goes dark.
GLARE_REACH_UM, GLARE_DARKENING = 30.0, 0.1
# 11 to 18 µm on the arm, shoulder and buttock (doi:10.1080/00015550310015419).
USUAL_CORNEUM_UM = 15.0
# The stratum corneum is at least this many times as bright as the layer under it.
CORNEUM_BRIGHTNESS = 1.5
THICKEST_DEBRIS_UM = 12.0
WRINKLE_DEPTH_UM = 10.0
WIDEST_WRINKLE_UM = 130.0
# A dome or a tilt is far gentler than a wrinkle's wall.
WALL_SLOPE = 1.0


def first_lit_slice(
    grey: np.ndarray, skin_grey: float, spoilt: np.ndarray, z_step: float
) -> tuple[np.ndarray, int]:
    """Return the first slice that shows skin in each tile, and the first that is free of glare."""
    # Where the laser is turned down, skin is dimmer too.
    upper_quartile = np.sort(grey.reshape(len(grey), -1))[:, 3 * grey[0].size // 4]
    dimmed = np.clip(upper_quartile, LOWEST_POWER * skin_grey, skin_grey)
    lit = grey > np.maximum(VOID_SHARE * dimmed, DARKEST_SKIN)[:, None, None]
    dark_share = 1 - lit.mean(axis=(1, 2))
    darkening = ((dark_share - dark_share[0]) * ~spoilt)[: int(GLARE_REACH_UM / z_step) + 1]
    start = int(darkening.argmax()) if darkening.max() > GLARE_DARKENING else 0
    lit[:start] = False
    lit &= _past_debris(lit | spoilt[:, None, None], z_step)
    return np.where(lit.any(axis=0), lit.argmax(axis=0), len(grey)), start


def _past_debris(lit: np.ndarray, z_step: float) -> np.ndarray:
    """Mark each column from where it stays `lit`, to skip flakes and hairs that float above it."""
    thick = round(THICKEST_DEBRIS_UM / z_step) + 1
    lasting = ndimage.minimum_filter1d(lit, thick, axis=0, mode="nearest", origin=-(thick // 2))
    return np.arange(len(lit))[:, None, None] >= lasting.argmax(axis=0)


def find_wrinkles(top: np.ndarray, shadow: np.ndarray, tile: float, z_step: float) -> np.ndarray:
    """Mark the narrow or steep-sided furrows in a surface at depth `top`, however it is bent."""
    # A hair stands above the surface, and would make a furrow of the skin beside it.
    top = fill_nearest(top, ~ndimage.binary_dilation(shadow))
    width = odd_width(WIDEST_WRINKLE_UM, tile)
    # Windows may hang over the field's edge, so that a slope that runs to it is no furrow.
    padded = np.pad(top, width, constant_values=top.max())
    level = ndimage.grey_opening(padded, size=width)[width:-width, width:-width]
    least = max(WRINKLE_DEPTH_UM, 1.5 * z_step)
    above_neighbour = top - ndimage.minimum_filter(top, size=3, mode="nearest")
    return (top > level + least) | (above_neighbour > np.sqrt(2) * WALL_SLOPE * tile + z_step)


def surface_depth(grey: np.ndarray, first: np.ndarray, start: int, z_step: float) -> np.ndarray:
    """Return where each tile reaches half the stratum corneum's brightness; NaN if not seen."""
    index = np.arange(len(grey))[:, None, None]
    under = (index - first) * z_step
    peak = (grey * ((under >= 0) & (under <= USUAL_CORNEUM_UM))).max(axis=0)
    after = np.maximum(((grey >= peak / 2) & (index >= start)).argmax(axis=0), start + 1)[None]
    low, high = (
        np.take_along_axis(grey, np.minimum(at, len(grey) - 1), axis=0)[0]
        for at in (after - 1, after)
    )
    depth = (after[0] - (high - peak / 2) / np.maximum(high - low, 1e-3)) * z_step
    seen = (first > start) & (first < len(grey)) & (low < peak / 2)
    # Black slices at the top of a stack end at one depth everywhere, and with no stratum corneum.
    if (first == np.median(first)).mean() > 0.98:
        beneath = (under > USUAL_CORNEUM_UM) & (under <= 2 * USUAL_CORNEUM_UM)
        seen &= peak.sum() > CORNEUM_BRIGHTNESS * (grey * beneath).max(axis=0).sum()
    return np.where(seen, depth, np.nan).astype(np.float32)

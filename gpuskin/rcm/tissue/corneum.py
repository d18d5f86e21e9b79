"""The stratum corneum: the bright layer under the skin's surface. On the host."""

import math

import numpy as np
from scipy import ndimage

from gpuskin.rcm.maps import pool_known

# In log brightness, over `EDGE_WIDTH_UM`. Light that is lost with depth falls far more slowly.
LEAST_FALL, EDGE_WIDTH_UM = 0.12, 9.0
# The surface must be seen over this share of the field.
LEAST_SEEN = 0.15
# A change is put down to the laser only if more tiles than this tell it from the tissue's.
POWER_RIDGE_TILES = 10.0
# The lower edge is sought this far to each side of its mean, in tiles pooled over this distance.
EDGE_REACH_UM, EDGE_POOL_UM = 7.0, 20.0


def corneum_thickness(
    brightness: np.ndarray, valid: np.ndarray, surface: np.ndarray, z_step: float
) -> float:
    """Return the mean depth below the skin's surface at which brightness first falls, or NaN.

    Parameters
    ----------
    brightness, valid : ndarray, (z, rows, cols)
        Logarithmic, and where it may be used.
    surface : ndarray, (rows, cols)
        µm below the first slice; NaN where it was not seen.
    z_step : float
        µm.
    """
    seen = np.isfinite(surface)
    if seen.mean() < LEAST_SEEN or len(brightness) < 2:
        return math.nan
    change = np.diff(brightness[:, seen], axis=0)
    slices = np.arange(len(change))[:, None]
    layers = np.rint(slices + 0.5 - surface[seen] / z_step).astype(int)
    paired = (valid[1:] & valid[:-1])[:, seen] & (layers >= 0)
    if not paired.any():
        return math.nan
    slices = np.broadcast_to(slices, layers.shape)
    fall = -_layer_effects(change[paired], slices[paired], layers[paired])
    width = max(EDGE_WIDTH_UM / z_step, 1)
    smooth = width * ndimage.gaussian_filter1d(np.maximum(fall, -LEAST_FALL / width), width / 3)
    peaks = (smooth > LEAST_FALL) & (smooth == ndimage.maximum_filter1d(smooth, 3))
    if not peaks.any():
        return math.nan
    layer = np.arange(len(fall))
    weights = np.maximum(fall, 0) ** 2 * (np.abs(layer - peaks.argmax()) <= width / 2 + 0.5)
    return float(z_step * np.average(layer, weights=weights + 1e-12))


def corneum_edge(
    brightness: np.ndarray, expected: np.ndarray, z_step: float, tile: float
) -> np.ndarray:
    """Return the stratum corneum's lower edge in each tile, where `brightness` falls most steeply.

    `expected` is that depth if the layer is evenly thick, ``(rows, cols)``. It sets the mean,
    since the laser's power moves the steepest fall. Lengths are in µm.
    """
    known = np.isfinite(expected)
    reach = math.ceil(EDGE_REACH_UM / z_step)
    nearest = np.rint(np.nan_to_num(expected) / z_step).astype(int)
    slices = np.clip(nearest + np.arange(-reach, reach + 1)[:, None, None], 0, len(brightness) - 1)
    falls = -np.diff(np.take_along_axis(brightness, slices, axis=0), axis=0)
    offsets = (slices[1:] - 0.5) * z_step - expected
    weights = np.maximum(falls, 0) ** 2 * known
    total = weights.sum(axis=0)
    if not total.any():
        return expected
    centres = (weights * offsets).sum(axis=0) / (total + 1e-12)
    moved = pool_known(centres, np.sqrt(total), EDGE_POOL_UM / tile)
    return (expected + moved - moved[known].mean()).astype(np.float32)


def _layer_effects(values: np.ndarray, slices: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """Fit `values` as one term for each slice plus one for each layer, and return the latter.

    Automatic laser power hides a layer's brightness within a slice, but the surface is never flat,
    so each slice holds several layers side by side.
    """
    shape = slices.max() + 1, layers.max() + 1
    cell = np.ravel_multi_index((slices, layers), shape)
    counts, sums = (np.bincount(cell, w, math.prod(shape)).reshape(shape) for w in (None, values))
    shares = counts / (counts.sum(axis=1, keepdims=True) + POWER_RIDGE_TILES)
    normal = np.diag(counts.sum(axis=0) + 1.0) - counts.T @ shares
    return np.linalg.solve(normal, sums.sum(axis=0) - sums.sum(axis=1) @ shares)

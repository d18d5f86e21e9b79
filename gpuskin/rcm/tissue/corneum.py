"""The stratum corneum: the bright layer under the skin's surface. On the host."""

import math

import numpy as np
from scipy import ndimage

from gpuskin.rcm.maps import pool_known

# At the lower edge, log brightness falls this much over this depth. Attenuation is far slower.
LEAST_FALL, EDGE_WIDTH_UM = 0.12, 9.0
# The surface must be seen over this share of the field.
LEAST_SEEN = 0.15
# A ridge penalty on the laser's change at each slice, which weighs as much as this many tiles.
POWER_RIDGE_TILES = 10.0
# If the surface is not seen, the edge must lie within this depth and fall this much. A fall that is
# steepest at the same slice in this share of the tiles is a step in the laser's power.
DEEPEST_EDGE_UM, CLEAR_FALL, AT_ONCE_SHARE = 20.0, 0.25, 0.85
# The lower edge is sought this far to each side of its mean, in tiles pooled over this distance.
EDGE_REACH_UM, EDGE_POOL_UM = 7.0, 20.0


def corneum_thickness(
    brightness: np.ndarray, valid: np.ndarray, surface: np.ndarray, z_step: float
) -> float:
    """Return the mean depth below the skin's surface at which brightness first falls, or NaN.

    Parameters
    ----------
    brightness, valid : ndarray, (z, rows, cols)
        Log brightness, and where it may be used.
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


def starts_in_corneum(
    brightness: np.ndarray, valid: np.ndarray, edge: float, z_step: float
) -> bool:
    """Tell whether a fall in `brightness`, `edge` µm under the first slice, ends the corneum.

    It must be steeper than the loss of light with depth. And unlike a step in the laser's power,
    it must not come between the same two slices in every tile.
    """
    if not 0 < edge < DEEPEST_EDGE_UM or edge + 2 * EDGE_WIDTH_UM > (len(brightness) - 1) * z_step:
        return False
    reach = int((edge + 2 * EDGE_WIDTH_UM) / z_step) + 2
    columns = brightness[:reach, valid[:reach].all(axis=0)]
    if not columns.size:
        return False
    depths, means = np.arange(len(columns)) * z_step, columns.mean(axis=1)
    before, after, further = np.interp(
        edge + EDGE_WIDTH_UM * np.array([-0.7, 0.7, 2]), depths, means
    )
    steepest = np.diff(columns, axis=0).argmin(axis=0)
    at_once = np.bincount(steepest).max() > AT_ONCE_SHARE * steepest.size
    return bool(before - after - max(after - further, 0) > CLEAR_FALL and not at_once)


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

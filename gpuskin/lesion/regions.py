"""From pixels that look like lesion to one region with a smooth outline, at any size."""

import math

import numpy as np

from gpuskin.backend import Array, backend_of, run_skimage, to_host
from gpuskin.lesion.preprocess import grid_origin
from gpuskin.ops.resample import resample

Box = tuple[float, float, float, float]
"""Top, left, bottom and right, in pixels from the image's corner."""

# In working pixels: the blur that smooths an outline, and the width under which a bridge between
# the lesion and a shadow is cut.
OUTLINE_SIGMA, BRIDGE = 1.5, 5
# The blur moves an outline by no more than this.
OUTLINE_MARGIN = 2
# `centrality` is exp(-this × distance²), with the distance in widths of the field.
CENTRALITY_DECAY = 9
ENLARGED_ROWS = 256


def bounding_box(mask: Array) -> tuple[int, int, int, int]:
    """Return the `Box` of a ``bool (y, x)`` mask that is not empty."""
    host = to_host(mask)
    rows, columns = np.flatnonzero(host.any(axis=1)), np.flatnonzero(host.any(axis=0))
    return int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1


def positions(field: Array) -> Array:
    """Return ``float32 (y, x, 2)`` offsets from the field's centre, of length 1 at its corner."""
    top, left, bottom, right = bounding_box(field)
    centre = np.array([top + bottom, left + right]) / 2
    offsets = np.moveaxis(np.indices(field.shape) + 0.5, 0, 2) - centre
    offsets /= np.hypot(bottom - top, right - left) / 2
    return backend_of(field).put(offsets.astype(np.float32))


def centrality(field: Array) -> Array:
    """Return ``float32 (y, x)`` weights, 1 at the field's centre and 0.1 at its side."""
    xp = backend_of(field).xp
    top, left, bottom, right = bounding_box(field)
    y = (xp.arange(field.shape[0], dtype=xp.float32) + 0.5 - top) / (bottom - top) - 0.5
    x = (xp.arange(field.shape[1], dtype=xp.float32) + 0.5 - left) / (right - left) - 0.5
    return xp.exp(-CENTRALITY_DECAY * y[:, None] ** 2) * xp.exp(-CENTRALITY_DECAY * x**2)


def without_bridges(mask: Array) -> Array:
    """Return ``bool (y, x)`` without its parts that are narrower than `BRIDGE`."""
    return run_skimage("morphology.opening", mask, np.ones((BRIDGE, BRIDGE), bool))


def main_region(mask: Array, weights: Array) -> Array:
    """Return the connected part of `mask` with the largest sum of `weights`, its holes filled."""
    backend = backend_of(mask)
    xp, ndimage = backend.xp, backend.ndimage
    parts, count = ndimage.label(mask)
    if count == 0:
        return mask
    sums = xp.bincount(parts.ravel(), weights=weights.ravel())
    region = parts == 1 + xp.argmax(sums[1:])
    # The skin is whatever reaches the padding. Labelling it is far quicker than flooding it.
    gaps, _ = ndimage.label(xp.pad(~region, 1, constant_values=True))
    return gaps[1:-1, 1:-1] != gaps[0, 0]


def smooth_mask(region: Array, shape: tuple[int, int]) -> np.ndarray:
    """Redraw a ``bool (y, x)`` region at `shape`, on the host, with no steps in its outline."""
    backend = backend_of(region)
    mask = np.zeros(shape, bool)
    if not region.any():
        return mask
    level = backend.ndimage.gaussian_filter(region.astype("float32"), OUTLINE_SIGMA)[None]
    scale = math.sqrt(region.size / mask.size)
    origin = grid_origin(region.shape, shape, scale)
    # Only the lesion's box is drawn, in strips that stay in the cache.
    margin = OUTLINE_MARGIN * np.array([[-1], [1]])
    corners = (np.reshape(bounding_box(region), (2, 2)) + margin - origin) / scale
    (top, left), (bottom, right) = corners.round().clip(0, shape).astype(int).tolist()
    for row in range(top, bottom if right > left else top, ENLARGED_ROWS):
        strip = mask[row : min(row + ENLARGED_ROWS, bottom), left:right]
        corner = origin + scale * np.array([[row, left]])
        strip[:] = to_host(resample(level, scale, strip.shape, corner)[0] > 0.5)
    return mask

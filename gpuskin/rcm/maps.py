"""Smoothing and filling maps of tiles."""

import functools

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, backend_of, device_constant


def odd_width(length: float, tile: float) -> int:
    """Return the odd number of tiles that is nearest to `length`; both are in µm."""
    return 2 * round(length / tile / 2) + 1


def widen(mask: np.ndarray, tiles: float) -> np.ndarray:
    """Add to a ``(rows, cols)`` mask all that lies within so many `tiles` of it."""
    return ndimage.distance_transform_edt(~mask) <= tiles if mask.any() else mask


def inner_tiles(tiles: tuple[int, ...]) -> np.ndarray:
    """Mark all but the outer tiles, where the filters' mirrored border fakes a direction."""
    inner = np.zeros(tiles, bool)
    inner[1:-1, 1:-1] = True
    return inner


def fill_nearest(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give each tile that is not `known` the value of the nearest that is, if there is one."""
    if known.all() or not known.any():
        return values
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return values[tuple(nearest)]


def gaussian_weights(size: int, sd: float) -> np.ndarray:
    """Return the ``(size, size)`` matrix that smooths a column of samples; each row sums to 1."""
    distance = np.abs(np.arange(size)[:, None] - np.arange(size)) / sd
    weights = np.exp(-(distance**2) / 2) * (distance < 4)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


_weights = device_constant(gaussian_weights)


def pool(values: Array, sd: float) -> Array:
    """Smooth ``(..., rows, cols)`` maps with a Gaussian of `sd` tiles, on their own device.

    On maps this small two matrix products beat a filter, and a GPU compiles nothing for them.
    """
    backend = backend_of(values)
    rows, columns = values.shape[-2:]
    across = values.reshape(-1, columns) @ _weights(backend, columns, sd).T
    return _weights(backend, rows, sd) @ across.reshape(values.shape)


def pool_known(values: np.ndarray, weights: np.ndarray, sd: float) -> np.ndarray:
    """Smooth a map by its `weights`, which may be 0, and fill far gaps from the nearest tile."""
    weights = weights.astype(np.float32)
    total, reach = pool(np.stack([np.where(weights > 0, values, 0) * weights, weights]), sd)
    return fill_nearest(total / np.maximum(reach, 1e-9), reach > 1e-2 * weights.max())


@functools.lru_cache(maxsize=4)
def _quadratic_terms(shape: tuple[int, ...]) -> np.ndarray:
    axes = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    y, x = (axis.ravel() for axis in axes)
    return np.stack([np.ones_like(y), y, x, y * y, x * y, x * x])


def quadratic_fit(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the tilted dome that fits a map best, by least squares with `weights`."""
    terms = _quadratic_terms(values.shape)
    weighted = terms * weights.ravel()
    known = np.where(weights > 0, values, 0).ravel()
    coefficients = np.linalg.lstsq(weighted @ terms.T, weighted @ known, rcond=1e-6)[0]
    return (coefficients @ terms).reshape(values.shape)


def sorted_columns(volume: np.ndarray) -> np.ndarray:
    """Return each column of ``(z, rows, cols)`` in rising order, as ``(rows, cols, z)``.

    Sorting contiguous rows is several times as fast as NumPy's median or percentile.
    """
    columns = np.moveaxis(volume, 0, -1).copy()
    columns.sort()
    return columns

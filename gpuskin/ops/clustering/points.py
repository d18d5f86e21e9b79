"""Checking the input of k-means and HDBSCAN."""

from gpuskin.backend import Array, backend_of
from gpuskin.errors import InputError

# Squared distances must fit in float32.
MAX_VALUE = 1e15


def as_points(points: Array) -> Array:
    """Return `points` as a non-empty ``(n, d)`` array of finite numbers."""
    points = backend_of(points).put(points)
    if points.dtype.kind not in "buif":
        raise InputError(f"points must hold real numbers, not {points.dtype}")
    if points.ndim != 2 or points.size == 0:
        raise InputError(f"expected a non-empty array (points, features), not shape {points.shape}")
    if not -MAX_VALUE < float(points.min()) <= float(points.max()) < MAX_VALUE:
        raise InputError(f"points must be finite and within ±{MAX_VALUE:g}; drop or scale the rest")
    return points

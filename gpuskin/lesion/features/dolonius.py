"""Dolonius's features: quadrant fill, db4 statistics and components of neighbourhoods."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.lesion.features.statistics import Features, moments, named
from gpuskin.lesion.features.view import View, bounded_cover, pixels_at, turned

WAVELET, LEVELS = "db4", (1, 2)
# A row or column is counted if its moment lies this many standard errors from a normal sample's.
STANDARD_ERRORS = 2
# The variances of a normal sample's skewness and kurtosis, times its size.
NORMAL_VARIANCES = np.array([[6], [24]])
# In working pixels. Any closer, and the weak components show only rounding and compression.
NEIGHBOUR_STEP = 6


def aligned_crop(contours: list[np.ndarray], view: View) -> Array:
    """Return cover, lightness and blue, ``(3, n, n)``, turned and stretched to fill a square."""
    points = np.concatenate(contours)
    planes = backend_of(view.cover).xp.stack([bounded_cover(view), view.lab[0], view.rgb[2]])
    return turned(view, planes, points.min(axis=0), points.max(axis=0))


def quadrant_features(cover: Array) -> Features:
    """Return how much of each quadrant the aligned lesion fills, fullest first."""
    half = len(cover) // 2
    # The blurred edge is made three times as steep, about its middle.
    inside = backend_of(cover).xp.clip(3 * cover - 1, 0, 1)
    fill = np.sort(to_host(inside.reshape(2, half, 2, half).mean(axis=(1, 3))), axis=None)[::-1]
    return named(np.append(fill, fill.std()), ["quadrant_fill"], [1, 2, 3, 4, "sd"])


@device_constant
def _analysis_matrix(size: int) -> np.ndarray:
    import pywt

    return np.hstack(pywt.dwt(np.eye(size, dtype=np.float32), WAVELET, mode="periodization"))


def wavelet_features(image: Array) -> Features:
    """Summarise the skewness and kurtosis of each row and column of the wavelet details."""
    backend = backend_of(image)
    features: Features = {}
    image = image - image.mean()
    for level in LEVELS:
        matrix, half = _analysis_matrix(backend, len(image)), len(image) // 2
        bands = matrix.T @ image @ matrix
        image = bands[:half, :half]
        details = backend.xp.stack([bands[half:, :half], bands[:half, half:], bands[half:, half:]])
        lines = backend.xp.stack([details, details.transpose(0, 2, 1)]).reshape(2, -1, half)
        shape = to_host(moments(lines)[..., 2:]).transpose(0, 2, 1)
        size = np.stack([np.abs(shape[:, 0]), shape[:, 1]], axis=1)
        limit = STANDARD_ERRORS * np.sqrt(NORMAL_VARIANCES / half)
        features |= named(
            np.stack([size.mean(axis=2), shape.var(axis=2), (size > limit).sum(axis=2)], axis=2),
            [f"{WAVELET}_{level}"],
            ["rows", "columns"],
            ["skewness", "kurtosis"],
            ["mean", "variance", "count"],
        )
    return features


def neighbourhood_features(view: View) -> Features:
    """Return the moments of the 27 principal components of the lesion's 3×3 RGB patches."""
    backend = backend_of(view.rgb)
    xp, width, step = backend.xp, view.rgb.shape[2], NEIGHBOUR_STEP
    padded = xp.pad(view.rgb, ((0, 0), (step, step), (step, step)), mode="edge")
    steps = step * (np.arange(3)[:, None] * padded.shape[2] + np.arange(3)).reshape(9, 1)
    corners = view.lesion + 2 * step * (view.lesion // width)
    patches = pixels_at(padded, corners + backend.put(steps)).reshape(27, -1)
    # The variances span six orders of magnitude, which is too much for float32.
    centred = patches.astype(xp.float64)
    mean = centred.mean(axis=1, keepdims=True)
    centred -= mean
    bases = np.linalg.eigh(to_host(centred @ centred.T))[1].T[::-1]
    offset = bases @ to_host(mean)[:, 0]
    components = (backend.put(bases.copy()) @ centred).astype(xp.float32)
    _, sd, skewness, kurtosis = to_host(moments(components)).T
    # A component's sign is arbitrary. Each is turned so that its mean is positive.
    turned_skewness = np.where(offset < 0, -skewness, skewness)
    found = np.column_stack([np.abs(offset), sd**2, turned_skewness, kurtosis]).astype(np.float32)
    numbers = [f"{number:02}" for number in range(1, 28)]
    return named(found, ["pca"], numbers, ["mean", "variance", "skewness", "kurtosis"])

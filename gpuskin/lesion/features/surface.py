"""McDonagh's features of a lesion's surface, measured against the skin's own tilt and curve."""

import numpy as np

from gpuskin.backend import Array, Backend, backend_of, to_host
from gpuskin.errors import InputError
from gpuskin.lesion.features.scale import ENOUGH_SAMPLES, blur, rescale, working_shape
from gpuskin.lesion.features.statistics import Features

SURFACE_SIDE = 192
# In pixels of a map of that side: where the ring of skin for the fit begins and ends, and the
# scales of local texture and of peaks.
SKIN_GAP, SKIN_REACH = 4, 28
TEXTURE_BLUR, PEAK_WINDOW = 2.0, 5
MIN_PIXELS = 30
# The skin is fitted to a sample of points, and again without those whose residual is an outlier.
FIT_POINTS, FIT_ROUNDS, OUTLIER_MEDIANS = 4000, 3, 5
# A peak must stand above an opening of this width.
PEAK_BASE = 4 * PEAK_WINDOW + 1
# An integer map with no more range than this is taken as exact, and not as rounded heights.
MIN_WHOLE_SPAN = 255
# Relative to the largest value, in a map of floats.
FLOAT_RESOLUTION = 1e-6


def _places(size: int) -> np.ndarray:
    return (np.arange(size) + 0.5) / size - 0.5


def _terms(y: Array, x: Array) -> list[Array]:
    return [0 * y + 1, y, x, y * y, y * x, x * x]


def _skin_shape(depth: Array, ring: Array) -> Array:
    """Return the quadric through the skin, without its spikes, at the size of `depth`."""
    backend = backend_of(depth)
    rows, columns = np.nonzero(to_host(ring))
    every = len(rows) // FIT_POINTS + 1
    rows, columns = (
        ((indices[::every] + 0.5) * size / small).astype(int)
        for indices, size, small in zip((rows, columns), depth.shape, ring.shape, strict=True)
    )
    values = to_host(depth[backend.put(rows), backend.put(columns)])
    y, x = map(_places, depth.shape)
    terms, kept = np.stack(_terms(y[rows], x[columns]), axis=1), np.isfinite(values)
    if kept.sum() < MIN_PIXELS:
        raise InputError("the depth map shows no skin around the lesion; give a wider view")
    for _ in range(FIT_ROUNDS):
        weights = np.linalg.lstsq(terms[kept], values[kept])[0]
        residual = np.abs(terms @ weights - values)
        kept = residual <= OUTLIER_MEDIANS * np.nanmedian(residual)
    grid = _terms(backend.put(y)[:, None], backend.put(x))
    return sum(weight * term for weight, term in zip(weights.tolist(), grid, strict=True))


def _count_peaks(height: Array, region: Array, resolution: float) -> int:
    """Count the local maxima in `region` that stand out by more than `resolution`."""
    ndimage = backend_of(height).ndimage
    top = height == ndimage.maximum_filter(height, PEAK_WINDOW)
    # The edge of a plateau or a terrace is highest too, but does not fall away on all sides.
    around = ndimage.grey_opening(height, size=PEAK_BASE)
    return int(ndimage.label(top & region & (height - around > resolution))[1])


def _texture(height: Array, region: Array) -> float:
    """Return the SD of what is left of `region` without its broad shape."""
    weight = region.astype("float32")
    smooth = height * 0
    # The second pass takes out what the first leaves of a slope or a dome.
    for _ in range(2):
        smooth += blur((height - smooth) * weight, TEXTURE_BLUR) / (
            blur(weight, TEXTURE_BLUR) + 1e-9
        )
    inner = backend_of(height).ndimage.minimum_filter(region, PEAK_WINDOW)
    return float((height - smooth)[inner if int(inner.sum()) >= MIN_PIXELS else region].std())


def surface_features(
    depth: Array, mask: Array, backend: Backend, frame_mm: float | None = None
) -> Features:
    """Measure a ``(y, x)`` depth map, NaN at holes. `frame_mm` is its longer side, if known."""
    xp, ndimage, shape = backend.xp, backend.ndimage, working_shape(depth.shape, SURFACE_SIDE)
    stride = max(max(depth.shape) // (ENOUGH_SAMPLES * SURFACE_SIDE), 1)
    depth = backend.put(depth[stride // 2 :: stride, stride // 2 :: stride]).astype(xp.float64)
    inside = rescale(mask[..., None], shape, backend)[0] > 0.5
    distance = ndimage.distance_transform_edt(~inside)
    ring = (distance > SKIN_GAP) & (distance <= SKIN_REACH)
    known, relief = xp.isfinite(depth), depth - _skin_shape(depth, ring)
    total, weight = rescale(xp.stack([xp.where(known, relief, 0), known], axis=-1), shape, backend)
    height, measured = total / (weight + 1e-9), weight > 0.5
    spot, skin = inside & measured, ring & measured
    if min(int(spot.sum()), int(skin.sum())) < MIN_PIXELS:
        raise InputError("the depth map has too few values on the lesion or the skin; scan again")
    # Holes are filled from their edges, so that they make no pits.
    nearest = ndimage.distance_transform_edt(~measured, return_distances=False, return_indices=True)
    height = height[nearest[0], nearest[1]]
    # The smallest step that the map can hold: below it lies rounding, not relief.
    values = depth[known]
    whole = (
        bool((values == xp.rint(values)).all())
        and float(values.max() - values.min()) > MIN_WHOLE_SPAN
    )
    resolution = 1 if whole else FLOAT_RESOLUTION * float(xp.abs(values).max()) + 1e-30
    interior = ndimage.minimum_filter(inside, PEAK_WINDOW) & measured
    peaks, pits = (_count_peaks(side * height, interior, resolution) for side in (1, -1))
    area = max(int(interior.sum()), 1) / SURFACE_SIDE**2
    features = {
        "depth_spot_height": float(height[spot].mean() - height[skin].mean()),
        "depth_spot_sd": float(height[spot].std()),
        "depth_roughness_ratio": (_texture(height, spot) + resolution / 4)
        / (_texture(height, skin) + resolution / 4),
        "depth_peak_density": peaks / area,
        "depth_pit_density": pits / area,
        "depth_peak_pit_density": (peaks + pits) / area,
    }
    if frame_mm is not None:
        features["depth_peak_pit_per_mm2"] = (peaks + pits) / (area * frame_mm**2)
    return features

"""Texture: band-pass statistics, the shape of the fine structure, and the border's sharpness."""

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.lesion.features.scale import blur
from gpuskin.lesion.features.statistics import FLAT, Features, named, percentiles
from gpuskin.lesion.features.view import View, offsets_of, pixels_at
from gpuskin.ops.texture.glcm import PROPERTIES, glcm_features

# In working pixels. Band k lies between the blurs k and k + 1.
BLURS = (1.0, 2.0, 4.0)
BANDS = (1, 2, 3)
CHANNELS = ("l", "a", "b", "haemoglobin", "melanin")
BORDER_REACH = 2
GREY_LEVELS_PER_L = 2.55
# The pairs of `CHANNELS` that are correlated, by their names in the features.
PAIRS = {"la": (0, 1), "lb": (0, 2), "ab": (1, 2), "pigments": (3, 4)}


def _band_statistics(samples: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describe ``(bands, channels, n)``: each channel, how pairs agree, and the marks' colours."""
    xp, count = backend_of(samples).xp, samples.shape[-1]
    columns = samples.transpose(0, 2, 1)
    products = to_host(samples @ columns) / count
    first, second = np.transpose([*PAIRS.values()])
    power = np.sqrt(np.diagonal(products, axis1=1, axis2=2)) + FLAT
    size = to_host(xp.abs(samples).mean(axis=-1)) + FLAT
    skewness = to_host((samples * samples * samples).mean(axis=-1)) / power**3
    correlations = (products / power[:, :, None] / power[:, None])[:, first, second]
    # The colour of the dark marks and of the light ones: blood, melanin or keratin.
    marks = xp.stack([xp.minimum(samples[:, 0], 0), xp.maximum(samples[:, 0], 0)], axis=1) ** 2
    tints = to_host(marks @ columns) / count
    tints = tints[..., 3:] / (np.abs(tints[..., :1]) + FLAT**3)
    return np.stack([size, skewness, power / size], axis=-1), correlations, tints


def _band_features(bands: Array, view: View) -> Features:
    features: Features = {}
    sizes = []
    for band, region in (("band", view.lesion), ("skin_band", view.skin)):
        statistics, correlations, tints = _band_statistics(pixels_at(bands, region))
        features |= named(statistics, [band], BANDS, CHANNELS, ["size", "skewness", "sparsity"])
        features |= named(correlations, [band], BANDS, ["correlation"], PAIRS)
        features |= named(tints, [band], BANDS, ["dark", "light"], CHANNELS[3:])
        sizes.append(statistics[..., 0])
    size, skin = sizes
    return features | {
        **named(size / skin, ["band"], BANDS, CHANNELS, ["over_skin"]),
        **named(size[:-1, :3] / size[1:, :3], ["band"], BANDS[:-1], CHANNELS[:3], ["over_next"]),
        **named(size[:, 1:3] / size[:, :1], ["band"], BANDS, CHANNELS[1:3], ["over_l"]),
    }


def _differences(planes: Array) -> tuple[Array, ...]:
    """Return the first and second differences: y, x, yy, xx and xy."""
    xp = backend_of(planes).xp
    wide = xp.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    down = (wide[:, 2:] - wide[:, :-2]) / 2
    left, right = wide[:, 1:-1, :-2], wide[:, 1:-1, 2:]
    return (
        down[..., 1:-1],
        (right - left) / 2,
        wide[:, 2:, 1:-1] + wide[:, :-2, 1:-1] - 2 * planes,
        left + right - 2 * planes,
        (down[..., 2:] - down[..., :-2]) / 2,
    )


def _structure_features(planes: Array, view: View) -> Features:
    """Tell dots from lines, and dark from light, by the curvatures of each plane."""
    xp = backend_of(planes).xp
    differences = xp.stack(_differences(planes))
    y, x, yy, xx, xy = pixels_at(differences, view.lesion)
    # Half the sum and half the difference of the principal curvatures.
    mean, deviation = (yy + xx) / 2, xp.hypot((yy - xx) / 2, xy)
    strength = xp.hypot(mean, deviation) + FLAT
    dots, lines = xp.maximum(xp.abs(mean) - deviation, 0), xp.minimum(xp.abs(mean), deviation)
    shares = [kind * side / strength for kind in (dots, lines) for side in (mean > 0, mean < 0)]
    gradient = xp.hypot(y, x)
    summary = [share.mean(axis=1) for share in (*shares, gradient)]
    summary.append(gradient.std(axis=1) / (summary[-1] + FLAT))
    summary.append(strength.std(axis=1) / strength.mean(axis=1))
    down, across = offsets_of(view, view.lesion)
    outward = (y * down + x * across) / ((gradient + FLAT) * (xp.hypot(down, across) + 0.5))
    summary += [outward.mean(axis=1), (outward * outward).mean(axis=1)]
    words = ["pits", "peaks", "valleys", "ridges", "slope", "slope_variation", "patchiness"]
    words += ["outward", "concentric"]
    features = named(xp.stack(summary, axis=1), ["structure"], ["l", "a", "b", "coarse"], words)
    border = xp.flatnonzero(xp.abs(view.inset) <= BORDER_REACH)
    edge = xp.hypot(*pixels_at(differences[:2, 0], border))
    low, median, high = ranks = percentiles(edge, (10, 50, 90))
    features |= named(ranks, ["border_sharpness"], ["p10", "p50", "p90"])
    return features | {"border_sharpness_variation": (high - low) / (median + FLAT)}


def texture_features(view: View) -> Features:
    """Describe the lesion's texture in lightness and colour, at three scales."""
    xp = backend_of(view.lab).xp
    channels = xp.concatenate([view.lab, view.pigments])
    levels = xp.stack([channels, *(blur(channels, sigma) for sigma in BLURS)])
    planes = xp.concatenate([levels[0, :1], levels[1, 1:3], levels[2, :1]])
    return _band_features(levels[:-1] - levels[1:], view) | _structure_features(planes, view)


def cooccurrence_features(lightness: Array) -> Features:
    """Return the texture bank's co-occurrence properties of a square image of lightness."""
    levels = backend_of(lightness).xp.clip(lightness * GREY_LEVELS_PER_L, 0, 255).astype("uint8")
    by_angle = to_host(glcm_features(levels, tile=len(levels)))[0, 0]
    summary = np.stack([by_angle.mean(axis=1), np.ptp(by_angle, axis=1)], axis=1)
    return named(summary, ["glcm"], PROPERTIES, ["mean", "range"])

"""Turning the feature maps into the few coordinates that are clustered."""

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, Backend, backend_of, to_host
from gpuskin.ops.texture.gabor import WAVELENGTHS

# None of these depends on direction, so fibres are alike however they run.
SHAPES = (
    *("moment_skewness", "moment_kurtosis", "glcm_correlation_mean", "spectrum_slope"),
    *(
        f"gabor_{n}_{name}"
        for n in WAVELENGTHS
        for name in ("bright_blobs", "dark_blobs", "polarity")
    ),
)
# These span decades, and are taken as logarithms.
SIZES = ("moment_mean", "glcm_contrast_mean", *(f"gabor_{n}_anisotropy" for n in WAVELENGTHS))
# These grow with the square of the brightness, so each is also taken relative to that.
POWERS = (
    "moment_variance",
    *(f"gabor_{n}_energy" for n in WAVELENGTHS),
    *(f"spectrum_ring_{ring}" for ring in (1, 3, 6, 12, 20)),
)
NAMES = (*SHAPES, *SIZES, *POWERS, *(f"{name} / mean²" for name in POWERS))
CLIP_SD = 4.0
# Added before a logarithm, as a share of the feature's mean, so that zeros are no outliers.
LOG_OFFSET = 0.05
# Predicting the rim's values needs this many inner cells for each feature, and has this ridge.
MIN_CELLS_A_FEATURE, RIDGE = 5, 0.01
# Brightness, and bright detail on a dark ground, would be lost among so many filters.
EMPHASIS = {"moment_mean": 2.0, "moment_skewness": 3.0}


def standard_scores(
    backend: Backend, maps: np.ndarray, filled: np.ndarray, rim: np.ndarray
) -> Array:
    """Return the `NAMES` of the `filled` cells, in SDs from their mean: ``(cells, names)``.

    In `rim` cells the log-Gabor filters ring at the edge of an empty region, and would make that
    edge a texture. Their values there are predicted from the features that see the cell alone.
    """
    xp = backend.xp

    def of(names: tuple[str, ...]) -> Array:
        values = [maps[ops.FEATURE_NAMES.index(name)][filled] for name in names]
        linear = [10**v if "ring" in name else v for name, v in zip(names, values, strict=True)]
        return backend.put(np.stack(linear, axis=1))

    sizes, powers = of(SIZES), of(POWERS)
    positive = xp.abs(xp.concatenate([sizes, powers, powers / (sizes[:, :1] ** 2 + 1)], axis=1))
    logs = xp.log(positive + LOG_OFFSET * positive.mean(axis=0) + 1e-12)
    scores = xp.concatenate([of(SHAPES), logs], axis=1)
    inner, outer = (np.flatnonzero(rim[filled] == side) for side in (False, True))
    if len(inner) < MIN_CELLS_A_FEATURE * len(NAMES):
        inner, outer = np.arange(len(scores)), outer[:0]
    scores -= scores[inner].mean(axis=0)
    scores = xp.clip(scores / xp.maximum(scores[inner].std(axis=0), 1e-4), -CLIP_SD, CLIP_SD)
    if len(outer):
        local = np.array([not name.startswith("gabor") for name in NAMES])
        moments = to_host(scores[inner].T @ scores[inner]).astype(float) / len(inner)
        ridge = moments[np.ix_(local, local)] + RIDGE * np.eye(local.sum())
        predict = np.diag(local).astype(np.float32)
        predict[np.ix_(local, ~local)] = np.linalg.solve(ridge, moments[np.ix_(local, ~local)])
        scores[outer] = scores[outer] @ backend.put(predict)
    return scores


def principal_components(scores: Array, count: int) -> Array:
    """Reduce `standard_scores` to `count` coordinates, signed so that every device agrees."""
    backend = backend_of(scores)
    weights = np.array([EMPHASIS.get(name, 1) for name in NAMES], np.float32)
    # Squashing keeps a few extreme cells from taking clusters for themselves.
    points = backend.xp.tanh(scores) * backend.put(weights)
    points -= points.mean(axis=0)
    axes = np.linalg.eigh(to_host(points.T @ points).astype(float))[1][:, : -count - 1 : -1]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    return points @ backend.put(axes.astype(np.float32))

"""Turning a cell's features into the few coordinates that are clustered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuskin import ops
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
# The rest span decades, and are taken as logarithms.
ANISOTROPIES = tuple(f"gabor_{n}_anisotropy" for n in WAVELENGTHS)
# These grow with the square of the brightness, so each is also taken relative to that.
POWERS = (
    "moment_variance",
    *(f"gabor_{n}_energy" for n in WAVELENGTHS),
    *(f"spectrum_ring_{ring}" for ring in (1, 3, 6, 12, 20)),
)
# These are relative to the mosaic's median brightness, so that the laser's power drops out.
LEVELS = ("moment_mean", "glcm_contrast_mean", *POWERS)
NAMES = (*SHAPES, *ANISOTROPIES, *LEVELS, *(f"{name} / mean²" for name in POWERS))
# A cell between two fibres holds only grain, so it also takes a little from its neighbours. More
# than this blurs the edge of a papilla.
CONTEXT = (0.1, 1.0, 0.1)
CLIP_SD, MIN_SD = 4.0, 1e-4
# Added before a logarithm, as a share of the feature's mean, so that zeros are no outliers.
LOG_OFFSET, MIN_LOG_OFFSET = 0.05, 1e-12
# Values beside an empty region are predicted by ridge regression, if there are enough other cells.
MIN_CELLS_A_FEATURE, RIDGE = 5, 0.01
# Extra weights, without which the many filters would outvote brightness and skewness.
EMPHASIS = {"moment_mean": 2.0, "moment_skewness": 3.0}


class Descriptors(NamedTuple):
    """The `NAMES` of some cells, ``(cells, names)``, and which lie beside an empty region."""

    values: np.ndarray
    rim: np.ndarray

    def of_rows(self, rows: np.ndarray) -> "Descriptors":
        """Return a copy with only these cells."""
        return Descriptors(self.values[rows], self.rim[rows])


def descriptors_of(features: np.ndarray) -> Descriptors:
    """Describe the cells of ``(features, rows, cols)`` that are not NaN, in row order."""
    filled = np.isfinite(features[0])

    def of(*names: str) -> np.ndarray:
        values = [features[ops.FEATURE_NAMES.index(name)][filled] for name in names]
        linear = [10**v if "ring" in name else v for name, v in zip(names, values, strict=True)]
        return np.stack(linear, axis=1)

    mean, powers = of("moment_mean"), of(*POWERS)
    usual = np.median(mean)
    levels = mean / usual, of("glcm_contrast_mean") / usual**2, powers / usual**2
    values = np.hstack([of(*SHAPES), np.abs(of(*ANISOTROPIES)), *levels, powers / (mean**2 + 1)])
    rim = ndimage.binary_dilation(~filled, np.ones((3, 3)))[filled]
    return Descriptors(_in_context(values, filled), rim)


def _in_context(values: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Average the ``(cells, n)`` values of the `filled` cells by the weights of `CONTEXT`."""
    maps = np.zeros((*filled.shape, values.shape[1] + 1), np.float32)
    maps[filled, :-1], maps[filled, -1] = values, 1
    for axis in (0, 1):
        maps = ndimage.correlate1d(maps, CONTEXT, axis, mode="constant")
    return maps[filled, :-1] / maps[filled, -1:]


def _logarithms(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    shapes, positive = np.hsplit(values, [len(SHAPES)])
    return np.hstack([shapes, np.log(positive + offsets)])


@dataclass(frozen=True)
class Scaling:
    """Turns descriptors into SDs from the mean of the cells that it was fitted to.

    Attributes
    ----------
    offsets : ndarray
        Added to each descriptor but the `SHAPES`, before its logarithm.
    means, sds : ndarray, (names,)
    rim_predictor : ndarray, (names, names)
        In rim cells the log-Gabor filters ring at the edge of an empty region, and would make that
        edge a texture. This predicts their scores from the features that see the cell alone.
    """

    offsets: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    rim_predictor: np.ndarray

    @classmethod
    def fit(cls, cells: Descriptors) -> "Scaling":
        """Fit to the inner ones of `cells`, or to all if those are few."""
        offsets = LOG_OFFSET * cells.values[:, len(SHAPES) :].mean(axis=0) + MIN_LOG_OFFSET
        enough = (~cells.rim).sum() >= MIN_CELLS_A_FEATURE * len(NAMES)
        values = _logarithms(cells.values[~cells.rim] if enough else cells.values, offsets)
        means, sds = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        sds, predictor = np.maximum(sds, MIN_SD), np.eye(len(NAMES))
        if enough:
            scores = np.clip((values - means) / sds, -CLIP_SD, CLIP_SD)
            local = np.array([not name.startswith("gabor") for name in NAMES])
            moments = scores.T @ scores / len(scores)
            ridge = moments[np.ix_(local, local)] + RIDGE * np.eye(local.sum())
            predictor[~local] = 0
            predictor[np.ix_(local, ~local)] = np.linalg.solve(
                ridge, moments[np.ix_(local, ~local)]
            )
        return cls(*(part.astype(np.float32) for part in (offsets, means, sds, predictor)))

    def scores(self, cells: Descriptors) -> np.ndarray:
        """Return the standard scores of `cells`, ``(cells, names)``."""
        scores = (_logarithms(cells.values, self.offsets) - self.means) / self.sds
        scores = np.clip(scores, -CLIP_SD, CLIP_SD)
        scores[cells.rim] = scores[cells.rim] @ self.rim_predictor
        return scores


def principal_axes(scores: np.ndarray, count: int, with_levels: bool) -> np.ndarray:
    """Return the ``(names, count)`` matrix of `coordinates`. The `LEVELS` may be left out."""
    weights = np.array(
        [EMPHASIS.get(name, 1) * (with_levels or name not in LEVELS) for name in NAMES]
    )
    covariance = np.cov(np.tanh(scores) * weights, rowvar=False)
    axes = np.linalg.eigh(covariance)[1][:, : -count - 1 : -1]
    # An eigenvector's sign is arbitrary. Fixing it gives the same axes on every machine.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(count)])
    return (weights[:, None] * axes).astype(np.float32)


def coordinates(scores: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the points to cluster. Squashing keeps a few extreme cells from taking a cluster."""
    return np.tanh(scores) @ axes

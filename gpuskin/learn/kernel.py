"""The default classifier: kernel ridge regression for each pair of classes."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import logsumexp, softmax

from gpuskin.learn.calibration import Calibration
from gpuskin.learn.examples import Examples, held_out
from gpuskin.learn.rows import Rows

# The weight of the linear kernel, where the exponential one has 1. Stored models depend on it.
LINEAR_SHARE = 0.5
# A feature's weight is its effect size to a power. BROAD suits many weak features. SHARP suits a
# few strong ones, and is used only if its log loss is under CLEARLY_BETTER times BROAD's.
BROAD, SHARP, CLEARLY_BETTER = 0.5, 1.25, 0.85
# Added to each effect size, after scaling them to a mean of 1, so that no feature is dropped.
EFFECT_FLOOR = 0.2
INNER_FOLDS = 3
BATCH = 2000


def _similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return an exponential plus a linear kernel, between two sets of weighted rows."""
    products = first @ second.T
    squares = -2 * products
    squares += (first * first).sum(axis=1)[:, None]
    squares += (second * second).sum(axis=1)
    distance = np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
    products *= LINEAR_SHARE
    products += np.exp(np.negative(distance, out=distance), out=distance)
    return products


def _feature_weights(pair: Examples, sharpness: float) -> np.ndarray:
    effect = np.diff(pair.class_means, axis=0)[0] ** 2
    weights = (effect / (effect.mean() + 1e-12) + EFFECT_FLOOR) ** sharpness
    return weights / np.sqrt(2 * weights @ weights)


def _coefficients(pair: Examples, weights: np.ndarray, ridge: float) -> np.ndarray:
    """Regress ±1 on the rows. Each class weighs the same, however few rows it has."""
    rows = (pair.values * weights).astype(np.float32)
    matrix = _similarity(rows, rows)
    matrix[np.diag_indices(len(rows))] += ridge * 2 * pair.counts[pair.labels] / len(rows)
    # It is factored in place. scikit-learn's `KernelRidge` checks and copies it, which is slower.
    factor = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, (2 * pair.labels - 1).astype(np.float32)).astype(float)


def _scores(
    values: np.ndarray, rows: np.ndarray, weights: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    batches, rows = np.array_split(values * weights, len(values) // BATCH + 1), rows * weights
    score = np.concatenate([_similarity(part, rows) @ coefficients for part in batches])
    return np.stack([-score, score], axis=1)


def _calibrated(
    pair: Examples, sharpness: float, ridge: float, folds: list[np.ndarray]
) -> tuple[Calibration, float]:
    """Return the calibration that is fitted on the held-out rows' scores, and its log loss."""
    scores = np.zeros((len(pair.labels), 2))
    for test in folds:
        if (train := pair[~test]).counts.all():
            weights = _feature_weights(train, sharpness).astype(np.float32)
            coefficients = _coefficients(train, weights, ridge).astype(np.float32)
            scores[test] = _scores(pair.values[test], train.values, weights, coefficients)
    calibration = Calibration.fit(scores, pair.labels)
    return calibration, -(calibration.log_probabilities(scores) * pair.indicators).sum()


@dataclass(frozen=True)
class Contest:
    """The regression that tells one class from a later one, on the stored rows of both."""

    weights: np.ndarray
    coefficients: np.ndarray
    calibration: Calibration

    @classmethod
    def fit(cls, pair: Examples, ridge: float, seed: int) -> "Contest":
        """Fit on examples labelled 0 and 1."""
        folds = list(held_out(pair, INNER_FOLDS, seed))
        single = replace(pair, values=pair.values.astype(np.float32))  # For speed.
        calibration, loss = {}, {}
        for sharpness in (BROAD, SHARP):
            calibration[sharpness], loss[sharpness] = _calibrated(single, sharpness, ridge, folds)
        sharpness = SHARP if loss[SHARP] < CLEARLY_BETTER * loss[BROAD] else BROAD
        weights = _feature_weights(pair, sharpness)
        return cls(weights, _coefficients(pair, weights, ridge), calibration[sharpness])


@dataclass(frozen=True)
class KernelClassifier:
    """A `Contest` for each pair of classes, and the rows that they compare a lesion with.

    Attributes
    ----------
    rows : Rows
    shortfall : ndarray, (classes,)
        Each class's training rows over those that were kept, which restores its prior.
    contests : tuple of Contest
    """

    rows: Rows
    shortfall: np.ndarray
    contests: tuple[Contest, ...]

    @classmethod
    def fit(cls, kept: Examples, counts: np.ndarray, ridge: float, seed: int) -> "KernelClassifier":
        """Fit on scaled rows that were `kept` from classes of `counts` rows."""
        contests = []
        for first, second in itertools.combinations(range(kept.class_count), 2):
            both = kept[np.isin(kept.labels, (first, second))]
            pair = Examples(both.values, (both.labels == second).astype(int), both.groups, 2)
            contests.append(Contest.fit(pair, ridge, seed))
        return cls(Rows(kept.values, kept.labels), counts / kept.counts, tuple(contests))

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, but for the rows, which the model adds for every method."""
        contests = [
            {
                "weights": contest.weights,
                "coefficients": contest.coefficients,
                "calibration": contest.calibration.to_dict(),
            }
            for contest in self.contests
        ]
        return {"shortfall": self.shortfall, "contests": contests}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "KernelClassifier":
        """Undo `to_dict`, with the rows."""
        contests = tuple(
            Contest(
                np.array(stored["weights"], float),
                np.array(stored["coefficients"], float),
                Calibration.from_dict(stored["calibration"]),
            )
            for stored in content["contests"]
        )
        return cls(Rows.from_dict(content), np.array(content["shortfall"], float), contests)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Return ``(n, classes)`` for scaled features."""
        count = len(self.shortfall)
        odds = np.zeros((len(values), count, count))
        pairs = itertools.combinations(range(count), 2)
        for (first, second), contest in zip(pairs, self.contests, strict=True):
            both = self.rows.values[np.isin(self.rows.labels, (first, second))]
            scores = _scores(values, both, contest.weights, contest.coefficients)
            odds[:, first, second] = np.diff(contest.calibration.log_probabilities(scores))[:, 0]
            odds[:, second, first] = -odds[:, first, second]
        # A class's probability is 1 over the sum of every class's odds against it.
        return softmax(np.log(self.shortfall) - logsumexp(odds, axis=2), axis=1)

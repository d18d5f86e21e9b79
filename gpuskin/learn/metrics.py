"""Scores of predictions, and their intervals."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 400


def confusion_matrix(
    labels: np.ndarray, decisions: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Count the decisions (columns) for each true class (rows)."""
    return np.bincount(labels * classes + decisions, weights, classes**2).reshape(classes, classes)


def balanced_accuracy(confusion: np.ndarray) -> float:
    """Return the mean of the classes' recalls, which McDonagh calls the overall accuracy."""
    return float(np.mean(np.diag(confusion) / np.sum(confusion, axis=1)))


def total_cost(confusion: np.ndarray, loss: np.ndarray) -> float:
    """Return the sum of the loss over all decisions."""
    return float(np.sum(confusion * loss))


class Ranking:
    """Scores in order, for one class against the rest. Rows can be weighed, to resample them.

    Attributes
    ----------
    thresholds : ndarray
        The distinct scores, falling. A row is called positive from its own score down.
    """

    def __init__(self, scores: np.ndarray, positive: np.ndarray) -> None:
        falling, rank = np.unique(-scores, return_inverse=True)
        self.thresholds, self._cells = -falling, 2 * rank + positive

    def roc(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the false and the true positive rate, ``(2, 1 + thresholds)``, from 0 to 1."""
        counts = np.bincount(self._cells + 2, weights, 2 * len(self.thresholds) + 2)
        called = counts.reshape(-1, 2).cumsum(axis=0)
        return (called / called[-1]).T

    def auc(self, weights: np.ndarray | None = None) -> float:
        """Return the area under the ROC curve. A tie counts as half."""
        false, true = self.roc(weights)
        return float(np.trapezoid(true, false))


def interval(
    statistic: Callable[[np.ndarray], np.ndarray | float], labels: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the 95% bootstrap interval of `statistic`, which takes each row's weight.

    Whole groups are resampled, since one patient's images are not independent.
    """
    random = np.random.default_rng(0)
    found: list[np.ndarray] = []
    _, group = np.unique(groups, return_inverse=True)
    count = group.max() + 1
    while len(found) < RESAMPLES:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[group]
        if np.bincount(labels, weights).all():
            found.append(np.asarray(statistic(weights)))
    return np.percentile(found, [2.5, 97.5], axis=0)


def calibration_curve(
    probability: np.ndarray, positive: np.ndarray, bins: int = 8
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean probability and the share of positives, in bins of equal numbers of rows."""
    parts = np.array_split(np.argsort(probability), np.clip(len(positive) // 10, 1, bins))
    means = np.array([(probability[part].mean(), positive[part].mean()) for part in parts])
    return means[:, 0], means[:, 1]

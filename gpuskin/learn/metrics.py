"""Scores of predictions, and their intervals.

The bootstrap asks for each score hundreds of times, with other weights. ``sklearn.metrics`` would
check and sort the rows on every call, so the confusion matrix and the ROC curve are counted here.
The tests compare them with scikit-learn's, and the suite ``lesion_fit_speed`` times both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

RESAMPLES = 400
Z = float(ndtri(0.975))
# With fewer groups than this, the data cannot show how alike the rows of a group are. Intervals
# then count each group as one observation.
FEW_GROUPS = 30
# In a cross-validation the folds' models share most of their rows, so their errors are not
# independent. So this is subtracted from a class's number of groups, down to half of that number.
# Without it, intervals for ten simulated patients cover the truth in under 90% of runs.
LOST_GROUPS = 2.5
# The bounds of `newcombe_interval` are found among this many steps from 0 to 1.
AUC_STEPS = 10_000
# A calibration curve has at most this many bins, each of at least this many rows.
MAX_BINS, MIN_BIN_ROWS = 8, 10


def confusion_matrix(
    labels: np.ndarray, decisions: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Count the decisions (columns) for each true class (rows)."""
    return np.bincount(labels * classes + decisions, weights, classes**2).reshape(classes, classes)


def balanced_accuracy(confusion: np.ndarray) -> float:
    """Return the mean of the classes' recalls, which McDonagh calls the overall accuracy."""
    rows = np.sum(confusion, axis=1)
    return float(np.mean(np.diag(confusion)[rows > 0] / rows[rows > 0]))


def total_cost(confusion: np.ndarray, loss: np.ndarray) -> float:
    """Return the sum of the loss over all decisions."""
    return float(np.sum(confusion * loss))


class Ranking:
    """Scores in order, for one class against the rest. Weights on the rows resample them.

    Attributes
    ----------
    thresholds : ndarray
        The distinct scores, falling. At a threshold, rows with at least that score are positive.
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

    Whole groups are resampled, since one patient's images are not independent. With few groups
    the plain percentiles are too narrow, so they are moved out as far as Student's t would be.
    """
    random = np.random.default_rng(0)
    found: list[np.ndarray] = []
    _, group = np.unique(groups, return_inverse=True)
    count, present = group.max() + 1, np.unique(labels)
    while len(found) < RESAMPLES:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[group]
        if np.bincount(labels, weights)[present].all():
            found.append(np.asarray(statistic(weights)))
    spare = max(count - 1, 1)
    tail = ndtr(np.sqrt(count / spare) * stdtrit(spare, 0.025))
    return np.quantile(found, [tail, 1 - tail], axis=0)


def spanning(*intervals: np.ndarray) -> np.ndarray:
    """Return the smallest interval that holds all `intervals`."""
    return np.array([np.min(intervals, axis=(0, 1)), np.max(intervals, axis=(0, 1))])


def group_count(groups: np.ndarray) -> float:
    """Return the effective number of groups (Kish's), which is lower if their sizes differ."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def _independent(groups: float, refitted: bool) -> float:
    return max(groups - LOST_GROUPS, groups / 2) if refitted else groups


def wilson_interval(share: float | np.ndarray, trials: float) -> np.ndarray:
    """Return the 95% interval of a share. Unlike the bootstrap's, it has a width at 0 and at 1."""
    centre = share + Z**2 / (2 * trials)
    half = Z * np.sqrt(share * (1 - share) / trials + (Z / (2 * trials)) ** 2)
    return (np.array([centre - half, centre + half]) / (1 + Z**2 / trials)).round(12)


def share_interval(hits: np.ndarray, groups: np.ndarray, refitted: bool = False) -> np.ndarray:
    """Return the 95% interval of the mean of ``bool (n,)``, whose rows come in `groups`.

    It is Wilson's, for the effective number of trials that the variance between groups implies.
    With too few groups to estimate that, each is one trial. Set `refitted` for a cross-validation.
    """
    share, trials = float(hits.mean()), group_count(groups)
    if trials < FEW_GROUPS:
        trials = _independent(trials, refitted)
    elif 0 < share < 1:
        variance = (np.bincount(groups, hits - share) ** 2).sum() / len(hits) ** 2
        trials = np.clip(share * (1 - share) / max(variance, 1e-12), trials, len(hits))
    return wilson_interval(share, trials)


def balanced_accuracy_interval(
    labels: np.ndarray, decisions: np.ndarray, groups: np.ndarray, refitted: bool = False
) -> np.ndarray:
    """Return the 95% interval of the mean recall, from the recalls' own (the MOVER method)."""
    classes = [labels == label for label in np.unique(labels)]
    hits = [decisions[rows] == labels[rows] for rows in classes]
    recalls = np.array([one.mean() for one in hits])
    bounds = [
        share_interval(one, groups[rows], refitted) for one, rows in zip(hits, classes, strict=True)
    ]
    reach = np.linalg.norm(bounds - recalls[:, None], axis=0) / len(classes)
    count = max(labels.max(), decisions.max()) + 1

    def resampled(weights: np.ndarray) -> float:
        return balanced_accuracy(confusion_matrix(labels, decisions, count, weights))

    drawn = interval(resampled, labels, groups)
    return spanning(drawn, recalls.mean() + reach * (-1, 1))


def auc_interval(
    ranking: Ranking, positive: np.ndarray, groups: np.ndarray, refitted: bool = False
) -> np.ndarray:
    """Return the 95% interval of an AUC: the bootstrap's, widened where that is too narrow."""
    auc, drawn = ranking.auc(), interval(ranking.auc, positive.astype(int), groups)
    sides = group_count(groups[positive]), group_count(groups[~positive])
    if min(sides) >= FEW_GROUPS and drawn[0] < drawn[1]:
        return drawn
    positives, negatives = (_independent(side, refitted) for side in sides)
    return spanning(drawn, newcombe_interval(auc, positives, negatives))


def newcombe_interval(auc: float, positives: float, negatives: float) -> np.ndarray:
    """Return the 95% interval of an AUC, which like Wilson's has a width at 0 and at 1.

    It is method 5 of Newcombe (2006), doi:10.1002/sim.2324.
    """
    true = np.linspace(0, 1, AUC_STEPS + 1)
    others = max((positives + negatives) / 2 - 1, 0)
    spread = 1 + others * ((1 - true) / (2 - true) + true / (1 + true))
    sd = np.sqrt(true * (1 - true) * spread / (positives * negatives))
    return true[np.abs(true - auc) <= Z * sd][[0, -1]]


class CalibrationCurve(NamedTuple):
    """By bin: the mean probability, the share of positives, and its interval ``(2, bins)``."""

    predicted: np.ndarray
    observed: np.ndarray
    interval: np.ndarray


def calibration_curve(
    probability: np.ndarray, positive: np.ndarray, groups: np.ndarray
) -> CalibrationCurve:
    """Compare ``(n,)`` probabilities with what happened, in bins of equal numbers of rows."""
    bins = np.clip(len(positive) // MIN_BIN_ROWS, 1, MAX_BINS)
    parts = np.array_split(np.argsort(probability), bins)
    return CalibrationCurve(
        np.array([probability[part].mean() for part in parts]),
        np.array([positive[part].mean() for part in parts]),
        np.transpose([share_interval(positive[part], groups[part]) for part in parts]),
    )

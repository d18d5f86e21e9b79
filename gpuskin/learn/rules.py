"""Testing a simple rule: its one setting is chosen on half of the data, and scored on the rest."""

from dataclasses import dataclass

import numpy as np

from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples, assign_folds


@dataclass(frozen=True)
class RuleTrial:
    """How a rule did.

    Attributes
    ----------
    choosing, scoring : ndarray, (settings,)
        Balanced accuracy at each setting, on the two halves.
    chosen : int
        The index of the best setting on the first half.
    confusion : ndarray, (2, 2)
        At that setting, on the second half.
    interval : ndarray, (2,)
        Of its balanced accuracy, 95%.
    """

    choosing: np.ndarray
    scoring: np.ndarray
    chosen: int
    confusion: np.ndarray
    interval: np.ndarray


def try_rule(calls: Examples, seed: int = 0) -> RuleTrial:
    """Score a rule. The values of `calls` are its answers, 0 or 1, a column for each setting."""
    fold = assign_folds(calls, 2, seed)
    first, second = calls[fold == 0], calls[fold == 1]

    def confusion(half: Examples, setting: int) -> np.ndarray:
        return metrics.confusion_matrix(half.labels, half.values[:, setting] > 0, 2)

    settings = range(calls.values.shape[1])
    choosing, scoring = (
        np.array([metrics.balanced_accuracy(confusion(half, setting)) for setting in settings])
        for half in (first, second)
    )
    chosen = int(choosing.argmax())
    decisions = (second.values[:, chosen] > 0).astype(int)
    interval = metrics.balanced_accuracy_interval(second.labels, decisions, second.groups)
    return RuleTrial(choosing, scoring, chosen, confusion(second, chosen), interval)

"""Detecting a column that leaks the label."""

import numpy as np

from gpuskin.learn.metrics import Ranking

# AUCs. No age, sex or site reaches the first, but a copy of the diagnosis with a few typos does.
GIVES_AWAY, SUSPECT = 0.97, 0.9
# A column with more values than this is cut into so many bins.
MAX_LEVELS = 20
# The significance level of `marked_class`.
SIGNIFICANCE = 1e-6


def _levels(column: np.ndarray) -> np.ndarray:
    """Number the values or their bins. Empty cells are a level too, since they may be the leak."""
    known = column[np.isfinite(column)]
    edges = np.unique(known)
    if len(edges) > MAX_LEVELS:
        edges = np.quantile(known, np.arange(1, MAX_LEVELS) / MAX_LEVELS)
    return np.where(np.isfinite(column), 1 + np.searchsorted(edges, column), 0)


def telling(column: np.ndarray, labels: np.ndarray) -> tuple[int, float]:
    """Return the class that a ``(n,)`` column best separates from the rest, and the AUC.

    The column is tried as a score, and as categories that predict a row from their other rows.
    """
    levels, aucs = _levels(column), []
    ranks = np.nan_to_num(column, nan=-np.inf), np.nan_to_num(column, nan=np.inf)
    for label in range(labels.max() + 1):
        positive = labels == label
        others, size = np.bincount(levels, positive)[levels] - positive, np.bincount(levels)[levels]
        as_levels = Ranking((others + positive.mean()) / size, positive).auc()
        as_score = max(abs(Ranking(scores, positive).auc() - 0.5) for scores in ranks) + 0.5
        aucs.append(max(as_levels, as_score))
    return int(np.argmax(aucs)), max(aucs)


def marked_class(column: np.ndarray, labels: np.ndarray) -> int | None:
    """Return the class of nearly every row that lacks the column's commonest value, if any.

    Such a column leaks those rows' labels, although its AUC is low if they are few.
    """
    from scipy.stats import binom

    _, value = np.unique(column, return_inverse=True)
    marked = labels[value != np.bincount(value).argmax()]
    counts = np.bincount(marked, minlength=1)
    label = int(counts.argmax())
    p_value = binom.sf(counts[label] - 1, len(marked), np.mean(labels == label))
    return label if counts[label] >= GIVES_AWAY * len(marked) and p_value < SIGNIFICANCE else None

"""How much one column tells of the label by itself."""

import numpy as np

from gpuskin.learn.metrics import Ranking

# No age, sex or site comes near the first AUC; a copy of the diagnosis with a few slips passes it.
GIVES_AWAY, SUSPECT = 0.97, 0.9
# A column with more values than this is cut into so many bins.
MAX_LEVELS = 20
# What luck would give more rarely than this is not put down to it.
BY_LUCK = 1e-6


def _levels(column: np.ndarray) -> np.ndarray:
    """Number the values or their bins. Being empty is a level too, as it may be all that tells."""
    known = column[np.isfinite(column)]
    edges = np.unique(known)
    if len(edges) > MAX_LEVELS:
        edges = np.quantile(known, np.arange(1, MAX_LEVELS) / MAX_LEVELS)
    return np.where(np.isfinite(column), 1 + np.searchsorted(edges, column), 0)


def telling(column: np.ndarray, labels: np.ndarray) -> tuple[int, float]:
    """Return the class that a ``(n,)`` column tells best from the rest, and the AUC.

    The column is tried as a score, and as levels that each predict what their other rows are.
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

    Such a column settles those rows, however few they are, and so however low its AUC is.
    """
    from scipy.stats import binom

    _, value = np.unique(column, return_inverse=True)
    marked = labels[value != np.bincount(value).argmax()]
    counts = np.bincount(marked, minlength=1)
    label = int(counts.argmax())
    luck = binom.sf(counts[label] - 1, len(marked), np.mean(labels == label))
    return label if counts[label] >= GIVES_AWAY * len(marked) and luck < BY_LUCK else None

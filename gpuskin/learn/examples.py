"""Labelled rows of features, and dividing them so that a group stays on one side."""

import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# The filter of warnings is shared by all threads, and folds are fitted side by side.
_WARNINGS = threading.Lock()


@dataclass(frozen=True)
class Examples:
    """What a classifier is fitted on.

    Attributes
    ----------
    values : ndarray, (n, features)
    labels : ndarray of int, (n,)
        From 0 to ``class_count - 1``.
    groups : ndarray of int, (n,)
        Rows with the same number, such as one patient's, are never divided.
    class_count : int
    """

    values: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    class_count: int

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.values[rows], self.labels[rows], self.groups[rows], self.class_count)

    @property
    def counts(self) -> np.ndarray:
        """The rows in each class."""
        return np.bincount(self.labels, minlength=self.class_count)

    @property
    def indicators(self) -> np.ndarray:
        """``(n, classes)``: 1 in the column of each row's class."""
        return np.eye(self.class_count)[self.labels]

    @property
    def class_means(self) -> np.ndarray:
        """``(classes, features)``."""
        return self.indicators.T @ self.values / np.maximum(self.counts, 1)[:, None]


def assign_folds(examples: Examples, folds: int, seed: int) -> np.ndarray:
    """Give each row a fold, so that groups stay whole and every class is spread evenly.

    There are fewer folds if the largest class has fewer rows than `folds`.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    names, group = np.unique(examples.groups, return_inverse=True)
    fold, folds = np.zeros(len(group), int), min(folds, examples.counts.max(), len(names))
    if folds < 2:
        return fold
    if len(names) == len(group):  # The same job, a hundred times as fast.
        splitter, shuffled = StratifiedKFold(folds, shuffle=True, random_state=seed), None
    else:  # Its own shuffle loses the stratification before scikit-learn 1.8.
        splitter = StratifiedGroupKFold(folds)
        shuffled = np.random.default_rng(seed).permutation(len(names))[group]
    # It warns of a class with fewer rows than folds, which is harmless here.
    with _WARNINGS, warnings.catch_warnings(action="ignore", category=UserWarning):
        for number, (_, test) in enumerate(splitter.split(fold, examples.labels, shuffled)):
            fold[test] = number
    return fold


def held_out(examples: Examples, folds: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows of each fold that is not empty, as ``bool (n,)``."""
    fold = assign_folds(examples, folds, seed)
    for number in np.unique(fold):
        yield fold == number

"""Labelled rows of features, and dividing them so that a group stays on one side."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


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

    scikit-learn's ``StratifiedGroupKFold`` follows much the same rule, but is so slow that it would
    be most of a cross-validation's time. The suite ``lesion_fit_speed`` times both.
    """
    _, group = np.unique(examples.groups, return_inverse=True)
    members = np.zeros((group.max() + 1, examples.class_count))
    np.add.at(members, (group, examples.labels), 1)
    shares = members / np.maximum(members.sum(axis=0), 1)
    largest = shares.max(axis=1)
    # A group joins the fold that has least of its classes. Ties go to the fold with least of all.
    crowding = shares + 1e-6 * largest[:, None]
    order = np.random.default_rng(seed).permutation(len(members))
    filled, fold = np.zeros((folds, examples.class_count)), np.empty(len(members), int)
    for index in order[np.argsort(-largest[order], kind="stable")].tolist():  # Large groups first.
        fold[index] = chosen = (filled @ crowding[index]).argmin()
        filled[chosen] += shares[index]
    return fold[group]


def held_out(examples: Examples, folds: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows of each fold that is not empty, as ``bool (n,)``."""
    fold = assign_folds(examples, folds, seed)
    for number in np.unique(fold):
        yield fold == number

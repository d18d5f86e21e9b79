"""Cross-validation, in which nothing about a fold is known to the model that predicts it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.errors import InputError, listed
from gpuskin.learn import metrics
from gpuskin.learn.decision import OperatingPoint
from gpuskin.learn.examples import Examples, assign_folds
from gpuskin.learn.model import Model, Recipe, fit

FOLDS = 5
MIN_GROUPS_A_CLASS = 3
MAX_CLASSES = 20


@dataclass(frozen=True)
class Predictions:
    """A model's answers for labelled rows that it was not fitted on.

    Attributes
    ----------
    labels, groups, decisions : ndarray of int, (n,)
    probabilities : ndarray, (n, classes)
    """

    # Whether the rows were predicted by models that were fitted on each other.
    refitted: ClassVar[bool] = False

    labels: np.ndarray
    groups: np.ndarray
    decisions: np.ndarray
    probabilities: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        columns = self.labels, self.groups, self.decisions, self.probabilities
        return Predictions(*(column[rows] for column in columns))

    @cached_property
    def rankings(self) -> dict[int, metrics.Ranking]:
        """Each class against the rest, for the classes that some rows have and others have not."""
        present = np.unique(self.labels).tolist()
        return {
            label: metrics.Ranking(self.probabilities[:, label], self.labels == label)
            for label in (present if len(present) > 1 else ())
        }

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the decisions (columns) for each true class (rows)."""
        classes = self.probabilities.shape[1]
        return metrics.confusion_matrix(self.labels, self.decisions, classes, weights)

    def auc(self, weights: np.ndarray | None = None) -> float:
        """Return the mean of the `rankings`' AUCs; NaN if all the rows are of one class."""
        return float(np.mean([one.auc(weights) for one in self.rankings.values()] or np.nan))

    def balanced_accuracy(self, weights: np.ndarray | None = None) -> float:
        """Return the mean of the classes' recalls."""
        return metrics.balanced_accuracy(self.confusion(weights))


@dataclass(frozen=True)
class Validation(Predictions):
    """Each row's prediction by a model that never saw its group.

    Attributes
    ----------
    folds : ndarray of int, (n,)
    models : tuple of Model
        One for each fold.
    """

    refitted: ClassVar[bool] = True

    folds: np.ndarray
    models: tuple[Model, ...]


def make_examples(
    values: np.ndarray, labels: Sequence[str], groups: Sequence[object] | np.ndarray | None = None
) -> tuple[Examples, tuple[str, ...]]:
    """Number the labels and groups of ``(n, features)``. Return the examples and the classes.

    `groups` names each row's patient; by default each row is a group of its own.

    Raises
    ------
    InputError
        If there are too few or too many classes, or a class is too small to validate.
    """
    values = np.asarray(values, float)
    found, numbers = np.unique(np.asarray(labels, str), return_inverse=True)
    classes = tuple(found.tolist())
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"a model needs 2 to {MAX_CLASSES} classes, but there are {len(classes)}"
            f" ({listed(classes)}); choose another --target"
        )
    rows = np.arange(len(values))
    group = rows if groups is None else np.unique(np.asarray(groups, str), return_inverse=True)[1]
    sizes = {name: len(set(group[numbers == label])) for label, name in enumerate(classes)}
    if small := [f"{name} ({size})" for name, size in sizes.items() if size < MIN_GROUPS_A_CLASS]:
        unit = "images" if len(set(group)) == len(group) else "groups"
        raise InputError(
            f"a class needs {MIN_GROUPS_A_CLASS} different {unit} to be validated, but these have"
            f" fewer: {listed(small)}; merge them, or clear their labels"
            + ", or give another --group"
            * (unit == "groups")
        )
    return Examples(values, numbers, group, len(classes)), classes


def cross_validate(
    examples: Examples,
    names: Sequence[str],
    classes: Sequence[str],
    recipe: Recipe,
    folds: int = FOLDS,
) -> Validation:
    """Predict each fold by a model whose every step was fitted on the other folds.

    There are no more folds than the smallest class has groups. A fold that lacked a class would
    have a model that expects more of it than the others do, which lowers the pooled AUC.
    """
    groups = (len(set(examples.groups[examples.labels == label])) for label in range(len(classes)))
    fold = assign_folds(examples, min(folds, *groups), recipe.seed)
    tests = [fold == number for number in np.unique(fold)]
    if not all(examples[~test].counts.all() for test in tests):
        raise InputError("the groups leave a fold without one class; choose a finer --group")
    probabilities = np.empty((len(fold), len(classes)))
    decisions = np.empty(len(fold), int)

    def predict(test: np.ndarray) -> Model:
        model, _ = fit(examples[~test], names, classes, recipe)
        probabilities[test] = model.probabilities(examples.values[test], names)
        decisions[test] = model.decide(probabilities[test])
        return model

    models = tuple(thread_map(predict, tests))
    return Validation(examples.labels, examples.groups, decisions, probabilities, fold, models)


def at_sensitivity(
    found: Validation, model: Model, sensitivity: float, positive: int
) -> tuple[Validation, Model]:
    """Give `model` the threshold at which `found` has that sensitivity, and decide again by it."""
    point = OperatingPoint.reaching(sensitivity, positive, found.probabilities, found.labels)
    model = replace(model, operating_point=point)
    return replace(found, decisions=model.decide(found.probabilities)), model

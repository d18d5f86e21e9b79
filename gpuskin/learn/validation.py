"""Cross-validation, in which nothing about a fold is known to the model that predicts it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.errors import InputError
from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples, assign_folds
from gpuskin.learn.model import Model, Recipe, fit, listed

FOLDS = 5
MIN_GROUPS_A_CLASS = 3
MAX_CLASSES = 20


@dataclass(frozen=True)
class Validation:
    """Each row's prediction by a model that never saw its group.

    Attributes
    ----------
    labels, groups, folds, decisions : ndarray of int, (n,)
    probabilities : ndarray, (n, classes)
    models : tuple of Model
        One for each fold.
    """

    labels: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    decisions: np.ndarray
    probabilities: np.ndarray
    models: tuple[Model, ...]

    @cached_property
    def rankings(self) -> list[metrics.Ranking]:
        """Each class against the rest."""
        columns = enumerate(self.probabilities.T)
        return [metrics.Ranking(column, self.labels == label) for label, column in columns]

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the decisions (columns) for each true class (rows)."""
        classes = self.probabilities.shape[1]
        return metrics.confusion_matrix(self.labels, self.decisions, classes, weights)

    def auc(self, weights: np.ndarray | None = None) -> float:
        """Return the mean over the classes of the AUC against the rest."""
        return float(np.mean([ranking.auc(weights) for ranking in self.rankings]))

    def balanced_accuracy(self, weights: np.ndarray | None = None) -> float:
        """Return the mean of the classes' recalls."""
        return metrics.balanced_accuracy(self.confusion(weights))


def make_examples(
    values: np.ndarray, labels: Sequence[str], groups: Sequence[object] | None = None
) -> tuple[Examples, tuple[str, ...]]:
    """Number the labels and groups of ``(n, features)``. Return the examples and the classes.

    Rows with the very same features are copies of one image, and so share a group.

    Raises
    ------
    InputError
        If there are too few or too many classes, or a class is too small to validate.
    """
    from scipy.sparse import coo_array, csgraph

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
    _, first, copy = np.unique(values, axis=0, return_index=True, return_inverse=True)
    # A few coarse features can be the same by chance.
    if np.unique(values[0]).size > 20:
        links = coo_array((np.ones(len(rows)), (group, group[first[copy]])), (len(rows),) * 2)
        group = csgraph.connected_components(links, directed=False)[1][group]
    sizes = {name: len(set(group[numbers == label])) for label, name in enumerate(classes)}
    if small := [f"{name} ({size})" for name, size in sizes.items() if size < MIN_GROUPS_A_CLASS]:
        unit = "images" if groups is None else "groups"
        raise InputError(
            f"a class needs {MIN_GROUPS_A_CLASS} different {unit}"
            f" to be validated, but these have fewer: {listed(small)}; merge them or clear their"
            " labels"
        )
    return Examples(values, numbers, group, len(classes)), classes


def cross_validate(
    examples: Examples,
    names: Sequence[str],
    classes: Sequence[str],
    recipe: Recipe,
    folds: int = FOLDS,
) -> Validation:
    """Predict each fold by a model whose every step was fitted on the other folds."""
    fold = assign_folds(examples, folds, recipe.seed)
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
    return Validation(examples.labels, examples.groups, fold, decisions, probabilities, models)

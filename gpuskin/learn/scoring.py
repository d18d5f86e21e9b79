"""The figures of a cross-validation, under their names in a summary."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.model import Model, Recipe
from gpuskin.learn.validation import Validation, cross_validate

DEPTH_PREFIX = "depth_"


def scores(found: Validation, model: Model) -> dict[str, Any]:
    """Return the AUC, balanced accuracy and cost, with their 95% intervals."""

    def statistics(weights: np.ndarray | None = None) -> np.ndarray:
        by_class = [ranking.auc(weights) for ranking in found.rankings]
        return np.array([np.mean(by_class), found.balanced_accuracy(weights), *by_class])

    values, intervals = statistics(), metrics.interval(statistics, found.labels, found.groups).T
    confusion = found.confusion()
    return {
        "auc": values[0],
        "auc_interval": intervals[0],
        "balanced_accuracy": values[1],
        "balanced_accuracy_interval": intervals[1],
        "auc_by_class": dict(zip(model.classes, values[2:], strict=True)),
        "auc_interval_by_class": dict(zip(model.classes, intervals[2:], strict=True)),
        "confusion": confusion,
        "loss": model.loss,
        "cost": metrics.total_cost(confusion, model.loss),
        "cost_of_one_answer": (confusion.sum(axis=1) @ model.loss).min(),
        "brier_score": ((found.probabilities - np.eye(len(confusion))[found.labels]) ** 2)
        .sum(1)
        .mean(),
    }


def without_depth(
    examples: Examples,
    names: list[str],
    model: Model,
    recipe: Recipe,
    found: Validation,
    folds: int,
) -> dict[str, Any]:
    """Score the same folds without the features of the surface, if there are any."""
    kept = [index for index, name in enumerate(names) if not name.lower().startswith(DEPTH_PREFIX)]
    if len(kept) in (0, len(names)):
        return {}
    flat = replace(examples, values=examples.values[:, kept])
    other = cross_validate(flat, [names[index] for index in kept], model.classes, recipe, folds)
    return {
        "auc_without_depth": other.auc(),
        "balanced_accuracy_without_depth": other.balanced_accuracy(),
        "cost_without_depth": metrics.total_cost(other.confusion(), model.loss),
        "auc_gain_from_depth_interval": metrics.interval(
            lambda weights: found.auc(weights) - other.auc(weights), found.labels, found.groups
        ),
    }


def feature_shares(model: Model) -> dict[str, float]:
    """Return each feature's share of a kernel model's distance, the greatest first."""
    shares = np.mean([2 * contest.weights**2 for contest in model.classifier.contests], axis=0)
    return {model.features[index]: shares[index] for index in np.argsort(-shares)}

"""The figures of a validation, under their names in a summary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuskin.learn import metrics
from gpuskin.learn.decision import threshold_of
from gpuskin.learn.examples import Examples
from gpuskin.learn.model import Model, Recipe
from gpuskin.learn.validation import Predictions, Validation, at_sensitivity, cross_validate

DEPTH_PREFIX = "depth_"
MAIN_SCORES = ("auc", "sensitivity", "specificity", "brier_score")
# A score and its 95% interval.
Estimate = tuple[float, np.ndarray]
UNDEFINED: Estimate = (np.nan, np.full(2, np.nan))


def _squared_errors(found: Predictions) -> np.ndarray:
    """Return each row's Brier score: over one class where there are two, or else over all."""
    classes = found.probabilities.shape[1]
    errors = ((found.probabilities - np.eye(classes)[found.labels]) ** 2).sum(axis=1)
    return errors / 2 if classes == 2 else errors


def _brier_score(found: Predictions) -> Estimate:
    errors, most = _squared_errors(found), 1 if found.probabilities.shape[1] == 2 else 2
    bounds = metrics.interval(
        lambda drawn: drawn @ errors / drawn.sum(), found.labels, found.groups
    )
    if (count := metrics.group_count(found.groups)) < metrics.FEW_GROUPS:
        # A few patients may well not include one of those whom the model gets badly wrong.
        bounds = metrics.spanning(
            bounds, most * metrics.wilson_interval(errors.mean() / most, count)
        )
    return errors.mean(), bounds


def _share(found: Predictions, hits: np.ndarray, rows: np.ndarray) -> Estimate:
    """Return the share of `rows` that are `hits`."""
    if not rows.any():
        return UNDEFINED
    return hits[rows].mean(), metrics.share_interval(hits[rows], found.groups[rows], found.refitted)


def _observed_over_expected(found: Predictions, label: int) -> Estimate:
    own, probability = found.labels == label, found.probabilities[:, label]

    def ratio(weights: np.ndarray) -> float:
        return weights @ own / max(weights @ probability, np.finfo(float).eps)

    return ratio(np.ones(len(own))), metrics.interval(ratio, found.labels, found.groups)


def _class_estimates(found: Predictions, label: int) -> dict[str, Estimate]:
    """Return one class's scores against the rest."""
    own, called, auc = found.labels == label, found.decisions == label, UNDEFINED
    if ranking := found.rankings.get(label):
        auc = ranking.auc(), metrics.auc_interval(ranking, own, found.groups, found.refitted)
    return {
        "auc": auc,
        "sensitivity": _share(found, called, own),
        "specificity": _share(found, ~called, ~own),
        "observed_over_expected": _observed_over_expected(found, label),
    }


def _mean_auc(found: Predictions, aucs: Sequence[Estimate]) -> Estimate:
    """Return the mean of the classes' `aucs`."""
    if not found.rankings:
        return UNDEFINED
    bounds = metrics.interval(found.auc, found.labels, found.groups)
    smallest = min(metrics.group_count(found.groups[found.labels == one]) for one in found.rankings)
    if smallest < metrics.FEW_GROUPS or len(found.rankings) == 2 or bounds[0] == bounds[1]:
        bounds = metrics.spanning(bounds, np.mean([aucs[one][1] for one in found.rankings], axis=0))
    return found.auc(), bounds


def _estimates(found: Predictions, classes: Sequence[str], positive: int) -> dict[str, Any]:
    """Return each score and its 95% interval. A class's own scores are those of `positive`."""
    by_class = [_class_estimates(found, label) for label in range(len(classes))]
    accuracy = metrics.balanced_accuracy_interval(
        found.labels, found.decisions, found.groups, found.refitted
    )
    overall = by_class[positive] | {
        "auc": _mean_auc(found, [one["auc"] for one in by_class]),
        "balanced_accuracy": (found.balanced_accuracy(), accuracy),
        "brier_score": _brier_score(found),
    }
    figures: dict[str, Any] = {}
    for name, (value, bounds) in overall.items():
        figures |= {name: value, f"{name}_interval": bounds}
    for name in by_class[positive]:
        values, intervals = zip(*(one[name] for one in by_class), strict=True)
        figures[f"{name}_by_class"] = dict(zip(classes, values, strict=True))
        figures[f"{name}_interval_by_class"] = dict(zip(classes, intervals, strict=True))
    return figures


def operating_figures(model: Model, positive: int) -> dict[str, Any]:
    """Return the class that counts as positive, and the probability from which it is decided."""
    threshold = threshold_of(model.loss, model.operating_point, positive)
    return {"positive": model.classes[positive], "threshold": threshold}


def scores(found: Predictions, model: Model, positive: int) -> dict[str, Any]:
    """Return the discrimination, the calibration and the cost, with 95% intervals."""
    confusion = found.confusion()
    return {
        **operating_figures(model, positive),
        **_estimates(found, model.classes, positive),
        "confusion": confusion,
        "loss": model.loss,
        "cost": metrics.total_cost(confusion, model.loss),
        "cost_of_one_answer": (confusion.sum(axis=1) @ model.loss).min(),
    }


def subgroup_scores(found: Predictions, model: Model, positive: int) -> dict[str, Any]:
    """Return the main scores of some of the rows, which may be none."""
    figures = {"images": len(found.labels), "positives": int((found.labels == positive).sum())}
    estimates = _estimates(found, model.classes, positive) if len(found.labels) else {}
    names = (name + ending for name in MAIN_SCORES for ending in ("", "_interval"))
    return figures | {name: estimates.get(name) for name in names}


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
    if point := model.operating_point:
        reached = found.decisions[found.labels == point.positive] == point.positive
        other, _ = at_sensitivity(other, model, float(reached.mean()), point.positive)
    return {
        "auc_without_depth": other.auc(),
        "balanced_accuracy_without_depth": other.balanced_accuracy(),
        "cost_without_depth": metrics.total_cost(other.confusion(), model.loss),
        "auc_gain_from_depth_interval": metrics.interval(
            lambda weights: found.auc(weights) - other.auc(weights), found.labels, found.groups
        ),
    }

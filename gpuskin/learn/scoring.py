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
# What is measured of each class against the rest.
BY_CLASS = ("auc", "sensitivity", "specificity", "observed_over_expected")
MAIN_SCORES = ("auc", "sensitivity", "specificity", "brier_score")
# With fewer rows than this on one side, the bootstrap's interval of an AUC is too narrow.
FEW_ROWS = 30


def _squared_errors(found: Predictions) -> np.ndarray:
    """Return each row's Brier score: over one class where there are two, or else over all."""
    classes = found.probabilities.shape[1]
    errors = ((found.probabilities - np.eye(classes)[found.labels]) ** 2).sum(axis=1)
    return errors / 2 if classes == 2 else errors


def _outcomes(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the right calls and all calls, ``(2, classes)``: on each class, and on its rest."""
    own, hits = confusion.sum(axis=1), np.diag(confusion)
    rest = own.sum() - own
    return np.stack([hits, rest - (confusion.sum(axis=0) - hits)]), np.stack([own, rest])


def _by_class(found: Predictions, weights: np.ndarray) -> np.ndarray:
    """Return ``(len(BY_CLASS), classes)``, with NaN for what the rows cannot show."""
    right, trials = _outcomes(found.confusion(weights))
    aucs = np.full(found.probabilities.shape[1], np.nan)
    for label, ranking in found.rankings.items():
        aucs[label] = ranking.auc(weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.vstack([aucs, right / trials, trials[0] / (weights @ found.probabilities)])


def _spanning(*intervals: np.ndarray) -> np.ndarray:
    return np.array([np.min(intervals), np.max(intervals)])


def _least_auc_intervals(found: Predictions) -> dict[int, np.ndarray]:
    """Return, by class, what an AUC's interval has to cover where the class or its rest is few."""
    least = {}
    for label, ranking in found.rankings.items():
        auc, sides = ranking.auc(), np.bincount(found.labels == label).tolist()
        few = min(sides) < FEW_ROWS
        least[label] = metrics.newcombe_interval(auc, *sides) if few else np.array([auc, auc])
    return least


def _estimates(found: Predictions, classes: Sequence[str], positive: int) -> dict[str, Any]:
    """Return each score and its 95% interval. A class's own scores are those of `positive`."""
    errors, ones = _squared_errors(found), np.ones(len(found.labels))

    def overall(weights: np.ndarray) -> list[float]:
        return [
            found.auc(weights),
            found.balanced_accuracy(weights),
            weights @ errors / weights.sum(),
        ]

    figures: dict[str, Any] = {}
    intervals = metrics.interval(lambda drawn: np.array(overall(drawn)), found.labels, found.groups)
    names = "auc", "balanced_accuracy", "brier_score"
    for name, value, interval in zip(names, overall(ones), intervals.T, strict=True):
        figures |= {name: value, f"{name}_interval": interval}

    values = dict(zip(BY_CLASS, _by_class(found, ones), strict=True))
    drawn = metrics.interval(lambda drawn: _by_class(found, drawn), found.labels, found.groups)
    bounds = dict(zip(BY_CLASS, drawn.transpose(1, 2, 0), strict=True))
    for name, rights, counts in zip(BY_CLASS[1:3], *_outcomes(found.confusion()), strict=True):
        # The bootstrap finds no doubt in five right out of five.
        for label in np.flatnonzero(counts).tolist():
            wilson = metrics.wilson_interval(int(rights[label]), int(counts[label]))
            bounds[name][label] = _spanning(bounds[name][label], wilson)
    if least := _least_auc_intervals(found):
        mean = np.mean([*least.values()], axis=0)
        figures["auc_interval"] = _spanning(figures["auc_interval"], mean)
        for label, interval in least.items():
            bounds["auc"][label] = _spanning(bounds["auc"][label], interval)
    for name in BY_CLASS:
        figures.setdefault(name, values[name][positive])
        figures.setdefault(f"{name}_interval", bounds[name][positive])
        figures[f"{name}_by_class"] = dict(zip(classes, values[name], strict=True))
        figures[f"{name}_interval_by_class"] = dict(zip(classes, bounds[name], strict=True))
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

"""The page of ``lesion train``. Every curve is of predictions on held-out folds."""

from collections import Counter
from typing import Any

import numpy as np

from gpuskin.learn import metrics
from gpuskin.learn.model import Model, Recipe
from gpuskin.learn.validation import Validation
from gpuskin.report.page import figure_uri, new_figure, render

BLUE, ORANGE, GREY = "#1c4f8f", "#c8501e", "#9aa3b2"
RATES = np.linspace(0, 1, 101)
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
FEATURES_SHOWN = 15


def _true_rates(ranking: metrics.Ranking, weights: np.ndarray) -> np.ndarray:
    return np.interp(RATES, *ranking.roc(weights))


def _class_figure(found: Validation, label: int) -> str:
    """Draw one class against the rest: ROC, both rates by threshold, and calibration."""
    ranking, figure = found.rankings[label], new_figure(10.5, 3.2)
    roc, rates, calibration = figure.subplots(1, 3)
    false, true = ranking.roc()
    band = metrics.interval(lambda drawn: _true_rates(ranking, drawn), found.labels, found.groups)
    roc.fill_between(RATES, *band, color=BLUE, alpha=0.18, lw=0)
    roc.plot(false, true, color=BLUE)
    roc.set(title="ROC, with its 95% band", xlabel="1 − specificity", ylabel="sensitivity")
    decided, positive = found.decisions == label, found.labels == label
    roc.plot(
        decided[~positive].mean(), decided[positive].mean(), "o", color=ORANGE, label="decision"
    )
    roc.legend(loc="lower right", frameon=False)
    thresholds = np.concatenate([[1], ranking.thresholds, [0]])
    rates.step(thresholds, [*true, 1], where="post", color=BLUE, label="sensitivity")
    rates.step(thresholds, [*(1 - false), 0], where="post", color=ORANGE, label="specificity")
    rates.set(title="By threshold", xlabel="probability that counts as positive")
    rates.legend(frameon=False, loc="best")
    curve = metrics.calibration_curve(found.probabilities[:, label], positive)
    calibration.plot(*curve, "o-", color=BLUE)
    calibration.set(title="Calibration", xlabel="predicted probability", ylabel="share that were")
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], ":", color=GREY)
    for axes in (roc, rates, calibration):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.spines[["top", "right"]].set_visible(False)
    return figure_uri(figure)


def _class_section(found: Validation, label: int) -> dict[str, Any]:
    called = found.probabilities[:, label, None] >= THRESHOLDS
    positive = found.labels == label
    return {
        "figure": _class_figure(found, label),
        "sensitivity": called[positive].mean(axis=0),
        "specificity": 1 - called[~positive].mean(axis=0),
    }


def _path_figure(steps: list[dict[str, Any]], model: Model, recipe: Recipe) -> str:
    measure = "mean cost" if recipe.selects_by_cost else "1 − balanced accuracy"
    figure = new_figure(5.2, 3.4)
    axes, numbers = figure.subplots(), np.arange(1, len(steps) + 1)
    axes.plot(numbers, [step["score"] for step in steps], color=GREY)
    for number, step in zip(numbers, steps, strict=True):
        colour = BLUE if step["feature"] in model.features else ORANGE
        axes.plot(number, step["score"], "o" if step["added"] else "x", color=colour)
    axes.set(xlabel="step", ylabel="squared error" if model.method == "stepwise" else measure)
    axes.locator_params("x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure_uri(figure)


def _heaviest(model: Model) -> dict[str, float]:
    """Return the features that count most in the kernel's distance, and their shares of it."""
    shares = np.mean([2 * contest.weights**2 for contest in model.classifier.contests], axis=0)
    return {model.features[index]: shares[index] for index in np.argsort(-shares)[:FEATURES_SHOWN]}


def training_report(
    found: Validation, model: Model, recipe: Recipe, summary: dict[str, Any]
) -> str:
    """Return the page for a model and its cross-validation."""
    steps, labels = summary["selection"], range(len(model.classes))
    if len(labels) == 2:  # One class's curves are the other's, mirrored.
        labels = (
            range(1, 2)
            if summary["classes"][model.classes[1]] <= len(found.labels) / 2
            else range(1)
        )
    return render(
        "lesion-train.html",
        title=f"{summary['settings']['target']}, from {summary['images']:,} images",
        summary=summary,
        classes=model.classes,
        sections={model.classes[label]: _class_section(found, label) for label in labels},
        thresholds=THRESHOLDS,
        path=_path_figure(steps, model, recipe) if steps else None,
        kept=model.features,
        chosen_in=Counter(name for fold in found.models for name in fold.features),
        heaviest=None if steps else _heaviest(model),
    )

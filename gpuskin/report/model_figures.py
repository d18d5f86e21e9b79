"""Figures of a classifier. Every curve is of predictions for rows that it was not fitted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuskin.learn import metrics
from gpuskin.learn.model import Model, Recipe
from gpuskin.learn.validation import Predictions
from gpuskin.report.page import BLUE, GREY, ORANGE, figure_uri, new_figure

RATES = np.linspace(0, 1, 101)
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def _true_rates(ranking: metrics.Ranking, weights: np.ndarray) -> np.ndarray:
    return np.interp(RATES, *ranking.roc(weights))


def _class_figure(found: Predictions, label: int) -> str:
    """Draw one class against the rest: ROC, both rates by threshold, and calibration."""
    ranking, figure = found.rankings[label], new_figure(10.5, 3.2)
    roc, rates, calibration = figure.subplots(1, 3)
    false, true = ranking.roc()
    band = metrics.interval(lambda drawn: _true_rates(ranking, drawn), found.labels, found.groups)
    decided, positive = found.decisions == label, found.labels == label
    if (count := metrics.group_count(found.groups[positive])) < metrics.FEW_GROUPS:
        band = metrics.spanning(band, metrics.wilson_interval(np.interp(RATES, false, true), count))
    roc.fill_between(RATES, *band, color=BLUE, alpha=0.18, lw=0)
    roc.plot(false, true, color=BLUE)
    roc.set(title="ROC, with its 95% band", xlabel="1 − specificity", ylabel="sensitivity")
    roc.plot(
        decided[~positive].mean(), decided[positive].mean(), "o", color=ORANGE, label="decision"
    )
    roc.legend(loc="lower right", frameon=False)
    thresholds = np.concatenate([[1], ranking.thresholds, [0]])
    rates.step(thresholds, [*true, 1], where="post", color=BLUE, label="sensitivity")
    rates.step(thresholds, [*(1 - false), 0], where="post", color=ORANGE, label="specificity")
    rates.set(title="By threshold", xlabel="probability that counts as positive")
    rates.legend(frameon=False, loc="best")
    curve = metrics.calibration_curve(found.probabilities[:, label], positive, found.groups)
    calibration.plot(curve.predicted, curve.observed, "o-", color=BLUE)
    calibration.vlines(curve.predicted, *curve.interval, color=BLUE, alpha=0.35)
    calibration.set(
        title="Calibration, with 95% intervals",
        xlabel="predicted probability",
        ylabel="observed share",
    )
    for axes in (roc, calibration):
        axes.plot([0, 1], [0, 1], ":", color=GREY)
    for axes in (roc, rates, calibration):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.spines[["top", "right"]].set_visible(False)
    return figure_uri(figure)


def _class_section(found: Predictions, label: int) -> dict[str, Any]:
    """Return one class's figure, and its sensitivity and specificity at the `THRESHOLDS`."""
    called = found.probabilities[:, label, None] >= THRESHOLDS
    positive = found.labels == label
    return {
        "thresholds": THRESHOLDS,
        "figure": _class_figure(found, label),
        "sensitivity": called[positive].mean(axis=0),
        "specificity": 1 - called[~positive].mean(axis=0),
    }


def class_sections(
    found: Predictions, classes: Sequence[str], positive: str
) -> dict[str, dict[str, Any]]:
    """Return a section for each class that can be scored, `positive` first.

    Of two classes, one's curves are the other's, mirrored, so `positive` is enough.
    """
    labels = sorted(found.rankings, key=lambda label: classes[label] != positive)
    return {
        classes[label]: _class_section(found, label)
        for label in labels[: 1 if len(labels) == 2 else None]
    }


def path_figure(steps: list[dict[str, Any]], model: Model, recipe: Recipe) -> str:
    """Draw the score after each step of the selection of features."""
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

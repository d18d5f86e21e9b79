"""``lesion train``: features and labels to a cross-validated model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuskin.io.models import write_model
from gpuskin.io.output import write_csv
from gpuskin.io.tables import read_features, read_labels, read_loss
from gpuskin.jobs.run import Run, Summary, blaming, log
from gpuskin.learn import metrics
from gpuskin.learn.examples import Examples
from gpuskin.learn.model import Model, Recipe, fit, listed
from gpuskin.learn.validation import FOLDS, Validation, cross_validate, make_examples
from gpuskin.report.lesion_train import training_report

MODEL_KIND = "lesion"
DEPTH_PREFIX = "depth_"
LIBRARIES = "numpy, scipy"


@dataclass(frozen=True)
class TrainSettings:
    """The options of ``lesion train``."""

    labels: Path
    target: str
    group: str | None = None
    method: str = "kernel"
    loss: Path | None = None
    select_by: str | None = None
    folds: int = FOLDS
    seed: int = 0
    device: str = "auto"
    report: bool = True


def _scores(found: Validation, model: Model) -> Summary:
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


def _without_depth(
    examples: Examples,
    names: list[str],
    model: Model,
    recipe: Recipe,
    found: Validation,
    folds: int,
) -> Summary:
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


def _write_predictions(path: Path, images: list[str], found: Validation, model: Model) -> None:
    header = ["image", "label", "fold", "prediction", *(f"p_{name}" for name in model.classes)]
    columns = zip(
        images, found.labels, found.folds, found.decisions, found.probabilities, strict=True
    )
    rows = (
        [image, model.classes[label], fold + 1, model.classes[decision], *probabilities]
        for image, label, fold, decision, probabilities in columns
    )
    write_csv(path, header, rows)


def train_job(path: Path, out: Path, settings: TrainSettings) -> Summary:
    """Cross-validate a method on the features at `path`, and fit it on all the labelled rows."""
    inputs = [path, settings.labels, *([settings.loss] if settings.loss else [])]
    run = Run("lesion train", out, settings, inputs)
    run.summary["device"] = "cpu"
    with run.stage("read", "csv, openpyxl"):
        table = read_features(path, without=(settings.target, settings.group))
        labels = read_labels(settings.labels, table.images, settings.target, settings.group)
        with blaming(settings.labels):
            values = table.values[labels.rows]
            examples, classes = make_examples(values, labels.classes, labels.groups)
        loss = None if settings.loss is None else read_loss(settings.loss, classes)
    recipe = Recipe(settings.method, loss, settings.select_by, settings.seed)
    if unlabelled := labels.unlabelled:
        log.warning("%s: has no label for %s", settings.labels, listed(unlabelled))
    with run.stage("fit", LIBRARIES):
        model, steps = fit(examples, table.names, classes, recipe)
    with run.stage("validate", LIBRARIES), blaming(settings.labels):
        found = cross_validate(examples, table.names, classes, recipe, settings.folds)
        figures = {
            "method": settings.method,
            "images": len(labels.rows),
            "groups": len(np.unique(examples.groups)),
            "classes": dict(zip(classes, examples.counts, strict=True)),
            "folds": len(found.models),
            **_scores(found, model),
            **_without_depth(examples, table.names, model, recipe, found, settings.folds),
            "features_used": len(model.features),
            "selection": [
                {"feature": table.names[step.feature], "added": step.added, "score": step.score}
                for step in steps
            ],
            "unlabelled": unlabelled,
        }
    images = [table.images[row] for row in labels.rows]
    _write_predictions(run.path("cross-validation.csv"), images, found, model)
    validation = {name: figures[name] for name in ("images", "auc", "balanced_accuracy")}
    write_model(run.path("model.json"), MODEL_KIND, {"validation": validation, **model.to_dict()})
    return run.finish(figures, lambda summary: training_report(found, model, recipe, summary))

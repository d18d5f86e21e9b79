"""``lesion train``: features and labels to a cross-validated model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import ClassifierMethod, Criterion
from gpuskin.commands.base import Command
from gpuskin.commands.lesion.classify import LIBRARIES
from gpuskin.commands.lesion.options import LABELS, TARGET, Group
from gpuskin.errors import blaming
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Run, Summary

if TYPE_CHECKING:
    from gpuskin.learn.model import Model, Recipe
    from gpuskin.learn.validation import Validation

MODEL, PREDICTIONS = "model.json", "cross-validation.csv"
FEATURES_SHOWN = 15


@dataclass(frozen=True, kw_only=True)
class Train(Command):
    """Fit a classifier for research, and cross-validate it."""

    name = "lesion train"
    shown = ("method", "images", "auc", "balanced_accuracy", "auc_without_depth")

    features: Annotated[Path, typer.Argument(help="The table that `lesion features` wrote.")]
    labels: Annotated[Path, LABELS]
    target: Annotated[str, TARGET]
    group: Group = None
    method: Annotated[
        ClassifierMethod,
        typer.Option(help="Kernel regression, Dolonius's regression or McDonagh's Bayes."),
    ] = "kernel"
    loss: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV", help="The cost of each decision (column) for each truth (row)."
        ),
    ] = None
    select_by: Annotated[
        Criterion | None,
        typer.Option(help="What bayes chooses features by: the cost, if --loss is given."),
    ] = None
    folds: Annotated[int, typer.Option(min=2, max=100, help="Of the cross-validation.")] = 5
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same folds.")] = 0

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.features, self.labels]

    def printed(self, summary: Summary) -> Summary:
        return super().printed(summary) | ({"cost": summary["cost"]} if self.loss else {})

    def run(self) -> Summary:
        with self.result(MODEL, PREDICTIONS) as run:
            return self._train(run)

    def _train(self, run: Run) -> Summary:
        from gpuskin.io.models import write_model
        from gpuskin.io.tables import read_features, read_labels, read_loss
        from gpuskin.learn import scoring
        from gpuskin.learn.model import Recipe, fit, listed
        from gpuskin.learn.validation import cross_validate, make_examples

        with run.reading("csv, openpyxl"):
            table = read_features(self.features, without=(self.target, self.group))
            labels = read_labels(self.labels, table.images, self.target, self.group)
            with blaming(self.labels):
                values = table.values[labels.rows]
                examples, classes = make_examples(values, labels.classes, labels.groups)
            loss = None if self.loss is None else read_loss(self.loss, classes)
        recipe = Recipe(self.method, loss, self.select_by, self.seed)
        if labels.unlabelled:
            run.warn(f"{self.labels}: has no label for {listed(labels.unlabelled)}")
        with run.stage("fit", LIBRARIES):
            model, steps = fit(examples, table.names, classes, recipe)
        labelled = len(labels.rows)
        fitted = len(model.classifier.labels) if self.method == "kernel" else labelled
        if fitted < labelled:
            run.warn(
                f"the kernel model keeps {fitted:,} of the {labelled:,} images, drawn at random"
            )
        with run.stage("validate", LIBRARIES), blaming(self.labels):
            found = cross_validate(examples, table.names, classes, recipe, self.folds)
            figures = {
                "device": "cpu",
                "method": self.method,
                "images": labelled,
                "images_in_model": fitted,
                "groups": len(set(examples.groups)),
                "classes": dict(zip(classes, examples.counts, strict=True)),
                "folds": len(found.models),
                **scoring.scores(found, model),
                **scoring.without_depth(examples, table.names, model, recipe, found, self.folds),
                "features_used": len(model.features),
                "selection": [
                    {"feature": table.names[step.feature], "added": step.added, "score": step.score}
                    for step in steps
                ],
                "unlabelled": labels.unlabelled,
            }
        images = [table.images[row] for row in labels.rows]
        _write_predictions(run.path(PREDICTIONS), images, found, model)
        validation = {name: figures[name] for name in ("images", "auc", "balanced_accuracy")}
        write_model(run.path(MODEL), "lesion", {"validation": validation, **model.to_dict()})
        return run.finish(figures, partial(page, found, model, recipe))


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


def page(found: Validation, model: Model, recipe: Recipe, summary: Summary) -> str:
    """Return the page for a model and its cross-validation."""
    from gpuskin.learn.scoring import feature_shares
    from gpuskin.report import model_figures as draw

    steps, drawn = summary["selection"], list(model.classes)
    if len(drawn) == 2:  # One class's curves are the other's, mirrored, so the rarer is enough.
        drawn = [min(reversed(drawn), key=summary["classes"].get)]
    return render(
        "lesion/train.html",
        title=f"{summary['settings']['target']}, from {summary['images']:,} images",
        summary=summary,
        classes=model.classes,
        sections={name: draw.class_section(found, model.classes.index(name)) for name in drawn},
        thresholds=draw.THRESHOLDS,
        path=draw.path_figure(steps, model, recipe) if steps else None,
        kept=model.features,
        chosen_in=Counter(name for fold in found.models for name in fold.features),
        heaviest=None if steps else dict(islice(feature_shares(model).items(), FEATURES_SHOWN)),
    )

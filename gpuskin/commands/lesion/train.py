"""``lesion train``: features and labels to a cross-validated model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import ClassifierMethod, Criterion
from gpuskin.commands.base import Command
from gpuskin.commands.lesion.options import GROUPS, LABELS, LIBRARIES, TARGET, Group, Positive
from gpuskin.errors import InputError, UsageError, blaming, listed
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Run, Summary, log

if TYPE_CHECKING:
    from gpuskin.cohort.covariates import Covariate
    from gpuskin.cohort.grouping import Grouping
    from gpuskin.cohort.labels import Labels
    from gpuskin.cohort.model import LesionModel
    from gpuskin.io.pretrained import Source
    from gpuskin.io.tables import FeatureTable
    from gpuskin.learn.examples import Examples
    from gpuskin.learn.model import Model, Recipe
    from gpuskin.learn.validation import Validation
    from gpuskin.report.lesion_figures import Tile

MODEL, PREDICTIONS = "model.json", "cross-validation.csv"
VALIDATION_KEPT = ("images", "auc", "balanced_accuracy", "sensitivity", "specificity")
FEATURES_SHOWN = 15
HOLDS_DATA = (
    "holds the training images' features and diagnoses, and any covariates, without their names;"
    " treat it as patient data when you share it"
)


@dataclass(frozen=True, kw_only=True)
class Train(Command):
    """Fit a classifier for research, and cross-validate it."""

    name = "lesion train"
    shown = (
        "method",
        "images",
        "groups",
        "grouped_by",
        "auc",
        "balanced_accuracy",
        "auc_without_depth",
        "threshold",
    )

    features: Annotated[Path, typer.Argument(help="The table that `lesion features` wrote.")]
    labels: Annotated[Path, LABELS]
    target: Annotated[list[str], TARGET]
    group: Group = None
    covariate: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of the labels, such as age, as a feature."),
    ] = None
    sensitivity: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Set the threshold for this sensitivity, such as 0.9."),
    ] = None
    positive: Positive = None
    images: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="The photographs, if they have moved, for the report."),
    ] = None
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
    folds: Annotated[int, typer.Option(min=2, max=100, help="Cross-validation folds.")] = 5
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same folds.")] = 0

    def __post_init__(self) -> None:
        if self.sensitivity is not None and not 0 < self.sensitivity <= 1:
            raise UsageError(f"--sensitivity is a share such as 0.9, not {self.sensitivity:g}")

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.features, self.labels]

    def printed(self, summary: Summary) -> Summary:
        return super().printed(summary) | ({"cost": summary["cost"]} if self.loss else {})

    def run(self) -> Summary:
        with self.result(MODEL, PREDICTIONS, GROUPS) as run:
            summary = self._train(run)
        log.info("%s %s", self.out / MODEL, HOLDS_DATA)
        return summary

    def _read(self, run: Run) -> tuple[FeatureTable, Labels, Grouping]:
        """Return the labelled rows of the features, their labels and their groups."""
        from gpuskin.cohort.identifiers import kind_of_header
        from gpuskin.cohort.labels import read_labels
        from gpuskin.commands.lesion.labelled import columns_with_table, grouped
        from gpuskin.io.naming import key
        from gpuskin.io.tables import FeatureTable, read_features

        for target in self.target:
            if key(target) in map(key, self.covariate or ()):
                raise InputError(
                    f"{target} is the target, and gives it away; leave out that --covariate"
                )
        with run.reading("csv, openpyxl"):
            without = *self.target, self.group, *(self.covariate or ())
            table = read_features(self.features, without=without)
            labels = read_labels(self.labels, table.images, self.target)
            more = columns_with_table(self.features, labels, self.group)
        if identifiers := list(filter(kind_of_header, table.names)):
            run.warn(f"{self.features}: left out {listed(identifiers)}, as an identifier")
        kept = [column for column, name in enumerate(table.names) if name not in identifiers]
        names = [table.names[column] for column in kept]
        table = FeatureTable(table.images, names, table.values[:, kept])[labels.rows]
        return table, labels, grouped(run, labels, self.group, more, table)

    def _examples(
        self, run: Run, table: FeatureTable, labels: Labels, grouping: Grouping
    ) -> tuple[Examples, list[str], tuple[str, ...], list[Covariate]]:
        """Return the rows to fit on, their columns' names, the classes and the covariates."""
        import numpy as np

        from gpuskin.cohort.covariates import Covariate
        from gpuskin.io.naming import key
        from gpuskin.learn.validation import make_examples
        from gpuskin.lesion.columns import predictors

        if not (used := predictors(table.values, table.names)):
            raise InputError(f"{self.features}: holds only checks, and no feature")
        names, covariates = [table.names[column] for column in used], []
        asked = {key(name): name for name in self.covariate or ()}
        columns = {name: labels.cells(name) for name in asked.values()}
        with blaming(grouping.subject(self.labels)):
            examples, classes = make_examples(
                table.values[:, used], labels.classes, grouping.groups
            )
        run.warn(*self._leaking_columns(examples, names, classes))
        blocks = [examples.values]
        with blaming(self.labels):
            for column, cells in columns.items():
                covariates.append(covariate := Covariate.of(column, cells))
                run.warn(*covariate.check_leak(cells, examples.labels, classes))
                blocks.append(covariate.values(cells))
                names += covariate.features
        return replace(examples, values=np.hstack(blocks)), names, classes, covariates

    def _network(self, names: Sequence[str]) -> Source | None:
        """Return the pretrained network whose features are among `names`, if any are.

        Their names hold its digest. Where it came from is in the summary beside the table.
        """
        from gpuskin.commands.lesion.labelled import summary_beside
        from gpuskin.io.pretrained import DEFAULT, Source
        from gpuskin.lesion.columns import embedding_digests

        if not (digests := embedding_digests(names)):
            return None
        if len(digests) > 1:
            raise InputError(
                f"{self.features}: has the features of several networks; measure all with one"
            )
        with suppress(KeyError, TypeError):
            recorded = Source.from_dict(summary_beside(self.features)["embedding"])
            if recorded.digest in digests:
                return recorded
        return DEFAULT if DEFAULT.digest in digests else Source("", None, digests.pop())

    def _leaking_columns(
        self, examples: Examples, names: Sequence[str], classes: Sequence[str]
    ) -> Iterator[str]:
        """Warn of columns that a user has added to gpuskin's, and that give the label away."""
        from gpuskin.learn import leaks
        from gpuskin.lesion.columns import family_of

        added = [index for index, name in enumerate(names) if family_of(name) is None]
        for index in added if len(added) < len(names) else ():
            label, auc = leaks.telling(examples.values[:, index], examples.labels)
            if auc >= leaks.GIVES_AWAY:
                yield (
                    f"{self.features}: {names[index]} by itself tells {classes[label]} with an AUC"
                    f" of {auc:.2f}; if it comes from the diagnosis, remove it and train again"
                )

    def _positive(self, model: Model) -> int:
        from gpuskin.cohort.scoring import named_positive, positive_class

        positive = positive_class(model.classes, self.positive, model.loss)
        if (
            self.sensitivity
            and len(model.classes) > 2
            and not named_positive(model.classes, self.positive)
        ):
            raise UsageError(
                f"--sensitivity is that of one class; name one of {listed(model.classes)} with"
                " --positive"
            )
        return positive

    def _train(self, run: Run) -> Summary:
        from gpuskin.cohort.model import LesionModel
        from gpuskin.commands.lesion.labelled import write_groups
        from gpuskin.commands.lesion.mistakes import worst_errors
        from gpuskin.io.models import write_model
        from gpuskin.io.tables import read_loss
        from gpuskin.learn import scoring
        from gpuskin.learn.model import Recipe, fit
        from gpuskin.learn.validation import at_sensitivity, cross_validate
        from gpuskin.lesion import columns
        from gpuskin.lesion.screening import TrainingSet

        table, labels, grouping = self._read(run)
        examples, names, classes, covariates = self._examples(run, table, labels, grouping)
        with run.reading("csv, openpyxl"):
            loss = None if self.loss is None else read_loss(self.loss, classes)
        network, training = self._network(names), TrainingSet.of(table.values, table.names)
        recipe = Recipe(
            *(self.method, loss, self.select_by, self.seed),
            covariates=frozenset(name for one in covariates for name in one.features),
            embedded=frozenset(filter(columns.EMBEDDING.fullmatch, names)),
        )
        with run.stage("fit", LIBRARIES):
            model, steps = fit(examples, names, classes, recipe)
        positive, labelled = self._positive(model), len(labels.rows)
        most = recipe.parameters.max_rows_a_class if self.method == "kernel" else labelled
        if (fitted := int(examples.counts.clip(max=most).sum())) < labelled:
            run.warn(
                f"the kernel model keeps {fitted:,} of the {labelled:,} images, drawn at random"
            )
        if columns.depends_on_exposure(model.features):
            run.warn(f"{self.features}: lacks the normalised features, so {columns.EXPOSED}")
        with run.stage("validate", LIBRARIES), blaming(grouping.subject(self.labels)):
            found = cross_validate(examples, names, classes, recipe, self.folds)
            if self.sensitivity:
                found, model = at_sensitivity(found, model, self.sensitivity, positive)
            figures = {
                "device": "cpu",
                "method": self.method,
                "images": labelled,
                "images_in_model": fitted,
                **grouping.figures,
                "classes": dict(zip(classes, examples.counts, strict=True)),
                "folds": len(found.models),
                **scoring.scores(found, model, positive),
                **scoring.without_depth(examples, names, model, recipe, found, self.folds),
                "features_used": len(model.features),
                "covariates": [covariate.column for covariate in covariates],
                "masks": training.masks,
                "embedding": network and network.to_dict(),
                "selection": [
                    {"feature": names[step.feature], "added": step.added, "score": step.score}
                    for step in steps
                ],
                "unlabelled": labels.unlabelled,
            }
        _write_predictions(run.path(PREDICTIONS), table.images, found, model)
        write_groups(run.path(GROUPS), table.images, grouping)
        whole = LesionModel(
            **vars(model),
            validation={name: figures[name] for name in VALIDATION_KEPT},
            training=training,
            covariates=[one for one in covariates if set(one.features) & set(model.features)],
            embedding=network if columns.embedding_digests(model.features) else None,
            positive=classes[positive],
            target=labels.target,
        )
        write_model(run.path(MODEL), "lesion", whole.to_dict())
        errors = partial(worst_errors, self.features, self.images, table, found, whole)
        return run.finish(figures, lambda summary: page(found, whole, recipe, errors(), summary))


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


def page(
    found: Validation, model: LesionModel, recipe: Recipe, errors: Sequence[Tile], summary: Summary
) -> str:
    """Return the page for a model and its cross-validation."""
    from gpuskin.cohort.scoring import class_names
    from gpuskin.learn.reasons import feature_shares
    from gpuskin.report import model_figures as draw

    steps = summary["selection"]
    return render(
        "lesion/train.html",
        title=f"{model.target or ' or '.join(model.classes)}, from {summary['images']:,} images",
        names=class_names(model.classes, model.target),
        holds_data=HOLDS_DATA,
        summary=summary,
        sections=draw.class_sections(found, model.classes, summary["positive"]),
        tiles=errors,
        path=draw.path_figure(steps, model, recipe) if steps else None,
        kept=model.features,
        chosen_in=Counter(name for fold in found.models for name in fold.features),
        heaviest=None if steps else dict(islice(feature_shares(model).items(), FEATURES_SHOWN)),
    )

"""``lesion train``: features and labels to a cross-validated model."""

from __future__ import annotations

import json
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
from gpuskin.commands.lesion.options import LABELS, LIBRARIES, TARGET, Group, Positive
from gpuskin.errors import InputError, UsageError, blaming, listed
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Run, Summary
from gpuskin.study.items import SUMMARY

if TYPE_CHECKING:
    from gpuskin.commands.lesion.covariates import Covariate
    from gpuskin.io.tables import FeatureTable, Labels
    from gpuskin.learn.examples import Examples
    from gpuskin.learn.model import Model, Recipe
    from gpuskin.learn.validation import Validation
    from gpuskin.report.lesion_figures import Tile

MODEL, PREDICTIONS = "model.json", "cross-validation.csv"
VALIDATION_KEPT = ("images", "auc", "balanced_accuracy", "sensitivity", "specificity")
FEATURES_SHOWN, ERRORS_SHOWN = 15, 12


@dataclass(frozen=True, kw_only=True)
class Train(Command):
    """Fit a classifier for research, and cross-validate it."""

    name = "lesion train"
    shown = ("method", "images", "auc", "balanced_accuracy", "auc_without_depth", "threshold")

    features: Annotated[Path, typer.Argument(help="The table that `lesion features` wrote.")]
    labels: Annotated[Path, LABELS]
    target: Annotated[str, TARGET]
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
        with self.result(MODEL, PREDICTIONS) as run:
            return self._train(run)

    def _read(self, run: Run) -> tuple[FeatureTable, Labels]:
        """Return the labelled rows of the features, and their labels."""
        from gpuskin.io.naming import key
        from gpuskin.io.tables import read_features, read_labels

        columns = list({key(name): name for name in self.covariate or ()}.values())
        if key(self.target) in map(key, columns):
            raise InputError(
                f"{self.target} is the target, and gives it away; leave out that --covariate"
            )
        table = read_features(self.features, without=(self.target, self.group, *columns))
        labels = read_labels(self.labels, table.images, self.target, self.group, columns)
        if labels.unlabelled:
            run.warn(f"{self.labels}: has no label for {listed(labels.unlabelled)}")
        return table[labels.rows], labels

    def _examples(
        self, run: Run, table: FeatureTable, labels: Labels
    ) -> tuple[Examples, list[str], tuple[str, ...], list[Covariate]]:
        """Return the rows to fit on, their columns' names, the classes and the covariates."""
        import numpy as np

        from gpuskin.commands.lesion.covariates import Covariate
        from gpuskin.learn.validation import make_examples
        from gpuskin.lesion.columns import predictors

        if not (used := predictors(table.values, table.names)):
            raise InputError(f"{self.features}: holds only checks, and no feature")
        names, covariates = [table.names[column] for column in used], []
        with blaming(self.labels):
            examples, classes = make_examples(table.values[:, used], labels.classes, labels.groups)
            run.warn(*self._leaking_columns(examples, names, classes))
            blocks = [examples.values]
            for column, cells in labels.columns.items():
                covariates.append(covariate := Covariate.of(column, cells))
                run.warn(*covariate.check_leak(cells, examples.labels, classes))
                blocks.append(covariate.values(cells))
                names += covariate.features
        return replace(examples, values=np.hstack(blocks)), names, classes, covariates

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
        from gpuskin.commands.lesion.labels import named_positive, positive_class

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
        from gpuskin.commands.lesion.network import source_of_table
        from gpuskin.commands.lesion.stored import StoredModel
        from gpuskin.io.tables import read_loss
        from gpuskin.learn import scoring
        from gpuskin.learn.model import Recipe, fit
        from gpuskin.learn.validation import at_sensitivity, cross_validate
        from gpuskin.lesion import columns
        from gpuskin.lesion.screening import TrainingSet

        with run.reading("csv, openpyxl"):
            table, labels = self._read(run)
            examples, names, classes, covariates = self._examples(run, table, labels)
            loss = None if self.loss is None else read_loss(self.loss, classes)
        network, training = (
            source_of_table(self.features, names),
            TrainingSet.of(table.values, table.names),
        )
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
        with run.stage("validate", LIBRARIES), blaming(self.labels):
            found = cross_validate(examples, names, classes, recipe, self.folds)
            if self.sensitivity:
                found, model = at_sensitivity(found, model, self.sensitivity, positive)
            figures = {
                "device": "cpu",
                "method": self.method,
                "images": labelled,
                "images_in_model": fitted,
                "groups": len(set(examples.groups)),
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
        validation = {name: figures[name] for name in VALIDATION_KEPT}
        needed = network if columns.embedding_digests(model.features) else None
        kept = [one for one in covariates if not set(one.features).isdisjoint(model.features)]
        StoredModel(model, validation, training, kept, needed, classes[positive]).write(
            run.path(MODEL)
        )
        errors = partial(self._worst_errors, table.images, found, classes)
        return run.finish(figures, lambda summary: page(found, model, recipe, errors(), summary))

    def _photographs(self, images: Sequence[str]) -> dict[str, Path]:
        """Find photographs in ``--images``, or else where the features were measured."""
        from gpuskin.io.naming import images_below, match
        from gpuskin.io.search import without_masks

        roots = [self.images] if self.images else []
        with suppress(OSError, ValueError, KeyError, TypeError):
            measured = json.loads(self.features.with_name(SUMMARY).read_bytes())
            roots = roots or [path for path in map(Path, measured["inputs"]) if path.exists()]
        files = [
            file for root in roots for file in ([root] if root.is_file() else images_below(root))
        ]
        files = without_masks(files)
        found = zip(images, match(images, [file.as_posix() for file in files]), strict=True)
        return {image: files[own.closest[0]] for image, own in found if len(own.closest) == 1}

    def _worst_errors(
        self, images: Sequence[str], found: Validation, classes: Sequence[str]
    ) -> list[Tile]:
        """Return each class's mistakes whose true class got the lowest probability."""
        import numpy as np

        from gpuskin.io.notes import noting
        from gpuskin.io.photos import read_photo
        from gpuskin.report.lesion_figures import THUMBNAIL_SIDE, Tile, outline_picture

        tiles = []
        with noting():  # What the readers remark on was said when the features were measured.
            photographs = self._photographs(images)
            for label, name in enumerate(classes):
                wrong = np.flatnonzero((found.labels == label) & (found.decisions != label))
                worst = wrong[np.argsort(found.probabilities[wrong, label])]
                for row in worst[: max(ERRORS_SHOWN // len(classes), 1)]:
                    picture = ""
                    with suppress(KeyError, InputError):  # The scores do not depend on it.
                        pixels = read_photo(photographs[images[row]], THUMBNAIL_SIDE).pixels
                        picture = outline_picture(pixels, np.zeros(pixels.shape[:2], bool))
                    caption = f"is {name} ({found.probabilities[row, label]:.3f}), called"
                    tiles.append(
                        Tile(images[row], picture, f"{caption} {classes[found.decisions[row]]}")
                    )
        return tiles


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
    found: Validation, model: Model, recipe: Recipe, errors: Sequence[Tile], summary: Summary
) -> str:
    """Return the page for a model and its cross-validation."""
    from gpuskin.learn.reasons import feature_shares
    from gpuskin.report import model_figures as draw

    steps = summary["selection"]
    return render(
        "lesion/train.html",
        title=f"{summary['settings']['target']}, from {summary['images']:,} images",
        summary=summary,
        sections=draw.class_sections(found, model.classes, summary["positive"]),
        tiles=errors,
        path=draw.path_figure(steps, model, recipe) if steps else None,
        kept=model.features,
        chosen_in=Counter(name for fold in found.models for name in fold.features),
        heaviest=None if steps else dict(islice(feature_shares(model).items(), FEATURES_SHOWN)),
    )

"""``lesion classify``: photographs, or their features, to probabilities and a decision."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.lesion.features import Measuring
from gpuskin.commands.lesion.options import LABELS, LIBRARIES, TARGET, Group, Positive
from gpuskin.errors import InputError, UsageError, blaming, listed
from gpuskin.io.notes import noting
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Item, Outcome, Run, Summary

if TYPE_CHECKING:
    from gpuskin.cohort.identifiers import Cells
    from gpuskin.cohort.labels import Labels
    from gpuskin.cohort.model import LesionModel
    from gpuskin.commands.lesion.predictions import Predictor
    from gpuskin.io.photos import Photo
    from gpuskin.io.pretrained import Source
    from gpuskin.learn.validation import Predictions
    from gpuskin.lesion.measuring import Measured
    from gpuskin.study.run import Page
    from gpuskin.study.runner import Study

TABLE = "predictions.csv"
# Changing one of these does not make the photographs be measured again.
SCORING_OPTIONS = ("labels", "target", "group", "by", "positive")


@dataclass(frozen=True, kw_only=True)
class Classify(Measuring):
    """Give each lesion's probabilities and a decision. For research, not diagnosis."""

    name = "lesion classify"
    shown = (
        "method",
        "withheld",
        "auc",
        "sensitivity",
        "specificity",
        "threshold",
        "groups",
        "grouped_by",
    )

    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, folders or one features.csv.")
    ]
    model: Annotated[Path, typer.Option(metavar="FILE", help="A model.json from lesion train.")]
    labels: Annotated[Path | None, LABELS] = None
    target: Annotated[list[str] | None, TARGET] = None
    group: Group = None
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also score each subgroup of this column."),
    ] = None
    positive: Positive = None

    def run(self) -> Summary:
        from gpuskin.cohort.model import LesionModel
        from gpuskin.cohort.scoring import positive_class
        from gpuskin.commands.lesion.predictions import Predictor
        from gpuskin.io.sheets import TABLE_SUFFIXES

        if self.labels is None and (self.target or self.group or self.by):
            raise UsageError("--target, --group and --by describe a table; give --labels")
        model = LesionModel.read(self.model)
        positive = positive_class(model.classes, self.positive or model.positive, model.loss)
        predictor = Predictor(model, positive, validating=self.labels is not None)
        if any(path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir() for path in self.paths):
            return self._classify_table(predictor)
        return self._classify_photographs(predictor)

    def _classify_table(self, predictor: Predictor) -> Summary:
        from gpuskin.commands.lesion.labelled import columns_with_table, sheet_columns, subjects_of
        from gpuskin.io.tables import feature_chunks

        measuring = self.masks, self.corrections, self.depth, self.pixel_size
        if len(self.paths) > 1 or any(measuring):
            raise UsageError(
                "give a table by itself, without --masks, --corrections, --depth or --pixel-size"
            )
        (path,), model = self.paths, predictor.model
        self._check_covariates(model, self.sheet)
        with self.result(TABLE) as run:
            with run.stage("classify", LIBRARIES), run.reading("csv, openpyxl"):
                rows = self._rows_of_table(path, model)
                excluded = {item.name for item in rows if item.excluded}
                items = [item for item in rows if not item.excluded]
                labels, more = self._read_labels(items, model), {}
                if labels:
                    more = columns_with_table(path, labels, self.group)
                    more |= sheet_columns(items, labels)
                described = zip(items, subjects_of(model, items, self.sheet, labels), strict=True)
                subjects = {item.name: subject for item, subject in described}
                for chunk in feature_chunks(path, only=model.wanted):
                    kept = chunk[[i for i, one in enumerate(chunk.images) if one not in excluded]]
                    with blaming(path):
                        own = [subjects.get(image, {}) for image in kept.images]
                        predictor.add(kept, own, "fill in or remove its row")
            write_csv(run.path(TABLE), predictor.header, predictor.rows())
            figures, report = self._figures(run, predictor, labels, more, {}, [])
            counts = {"succeeded": len(predictor.images), "excluded": len(excluded)}
            return run.finish({"device": "cpu"} | counts | figures, report)

    def _rows_of_table(self, path: Path, model: LesionModel) -> list[Item]:
        """Return an item for each row of the features, if a sheet or labels describe them."""
        from gpuskin.io.tables import read_features
        from gpuskin.study.sheet import rows_with_sheet

        if not (self.sheet or self.labels):
            return []
        images = read_features(path, only=model.wanted[:1]).images
        if not self.sheet:
            return [Item(path, image, "") for image in images]
        items = rows_with_sheet(path, images, self.sheet)
        if all(item.excluded for item in items):
            raise UsageError(f"{self.sheet}: excludes every row of {path}")
        return items

    def _classify_photographs(self, predictor: Predictor) -> Summary:
        from gpuskin.cohort.grouping import find_groups
        from gpuskin.commands.lesion.labelled import sheet_columns, subjects_of

        model = predictor.model
        with self.study(self.job(TABLE, self._network(model), SCORING_OPTIONS)) as study:
            # Mistakes in the options and the tables are refused before the photographs are read.
            self._check_measurable(model, study.sheet)
            self._check_covariates(model, study.sheet)
            items = [item for item in study.items if not item.excluded]
            with noting():  # Any warnings are given once, after the work.
                if labels := self._read_labels(items, model):
                    find_groups(labels, self.group, more=sheet_columns(items, labels))
                subjects_of(model, items, study.sheet, labels)
            table = self.measure(study, model.wanted)
            done = study.succeeded
            items = [result.item for result in done]
            with study.run.stage("classify", LIBRARIES), study.run.reading("csv, openpyxl"):
                labels = self._read_labels(items, model)
                subjects = subjects_of(model, items, study.sheet, labels)
                notes = [result.outcome.warnings for result in done]
                remedy = "measure all the photographs with the same options"
                predictor.add(table, subjects, remedy, notes)
            study.write_table(TABLE, predictor.header, predictor.rows())
            _show_in_results(study, predictor)
            pictures = {
                image: result.outcome.extras.get("picture")
                for image, result in zip(table.images, done, strict=True)
            }
            more = sheet_columns(items, labels) if labels else {}
            return study.finish(
                *self._figures(study.run, predictor, labels, more, pictures, study.errors)
            )

    def outcome(self, photo: Photo, found: Measured, row: dict[str, float]) -> Outcome:
        """A photograph without a lesion is a result too, and gets no prediction."""
        from gpuskin.report.lesion_figures import outline_picture

        picture = {"picture": outline_picture(photo.pixels, found.mask)} if self.report else {}
        return Outcome({}, {"features": row, **picture})

    def _check_covariates(self, model: LesionModel, sheet: Path | None) -> None:
        if model.covariates and not (sheet or self.labels):
            needed = listed([covariate.column for covariate in model.covariates])
            raise InputError(f"{self.model}: needs each image's {needed}; give them in a --sheet")

    def _check_measurable(self, model: LesionModel, sheet: Path | None) -> None:
        """Refuse, before any image is read, a model that needs what these options do not give."""
        from gpuskin.lesion import feature_names
        from gpuskin.lesion.columns import EMBEDDING

        given = feature_names(self.depth is not None, bool(self.pixel_size or sheet))
        needed = {name for name in model.measured if not EMBEDDING.fullmatch(name)}
        if not (missing := sorted(needed - set(given))):
            return
        if foreign := sorted(set(missing) - set(feature_names(True, True))):
            raise InputError(
                f"{self.model}: needs features that gpuskin does not measure: {listed(foreign)};"
                " classify a table that has them"
            )
        flags = ["--depth"] * bool(set(missing) - set(feature_names(False, True)))
        flags += ["--pixel-size"] * bool(set(missing) - set(feature_names(True, False)))
        raise InputError(f"{self.model}: needs {listed(missing)}; give {' and '.join(flags)}")

    def _network(self, model: LesionModel) -> Source | None:
        """Return the source of the network that the model was trained with, if any."""
        from gpuskin.cohort import network

        if model.embedding is None:
            return None
        return network.load(network.source_for(model.embedding, self.embedding_model))[1]

    def _read_labels(self, items: Sequence[Item], model: LesionModel) -> Labels | None:
        from gpuskin.cohort.labels import read_labels
        from gpuskin.cohort.scoring import class_numbers, subgroups

        if self.labels is None or not items:
            return None
        labels = read_labels(self.labels, [item.name for item in items], self.target or ())
        class_numbers(labels, model)
        for column, cells in [(column, labels.cells(column)) for column in self.by or ()]:
            with blaming(self.labels):
                subgroups(column, cells)
        return labels

    def _figures(
        self,
        run: Run,
        predictor: Predictor,
        labels: Labels | None,
        more: Mapping[str, Cells],
        pictures: Mapping[str, str | None],
        errors: Sequence[str],
    ) -> tuple[Summary, Page]:
        """Return the summary's figures, and what makes the page."""
        from gpuskin.cohort.scoring import validate
        from gpuskin.commands.lesion.labelled import grouped, training_overlap

        model, positive = predictor.model, predictor.positive
        figures, found = predictor.figures(), None
        run.warn(*predictor.warnings())
        if labels:
            table = predictor.features(labels.rows)
            grouping = grouped(run, labels, self.group, more, table)
            with run.stage("validate", LIBRARIES):
                probabilities, by = predictor.probabilities, self.by or ()
                scores, found = validate(
                    labels, grouping.groups, by, probabilities, model, positive
                )
            run.warn(*training_overlap(self.model, model, table, grouping))
            figures |= scores | grouping.figures
        return figures, partial(page, predictor, labels, found, pictures, errors)


def _show_in_results(study: Study, predictor: Predictor) -> None:
    """Give ``results.csv`` each image's decision and warnings, in place of its main features."""
    answers = iter(predictor.answers)
    for index, result in enumerate(study.results):
        if result.status == "ok":
            answer = next(answers)
            figures = {"prediction": answer.prediction, "mask_quality": answer.mask_quality}
            outcome = replace(result.outcome, figures=figures, warnings=answer.warnings)
            study.results[index] = replace(result, outcome=outcome)


def page(
    predictor: Predictor,
    labels: Labels | None,
    found: Predictions | None,
    pictures: Mapping[str, str | None],
    errors: Sequence[str],
    summary: Summary,
) -> str:
    """Return the page: any validation, and then each lesion with the reasons for its answer."""
    from gpuskin.cohort.scoring import class_names, class_numbers
    from gpuskin.commands.lesion.predictions import EXPLAINED
    from gpuskin.report.model_figures import class_sections

    model, images, answers = predictor.model, predictor.images, predictor.answers
    truths, target = {}, model.target
    if labels:
        truths = {
            row: model.classes[label]
            for row, label in zip(labels.rows, class_numbers(labels, model), strict=True)
        }
        target = target or labels.target
    # The mistakes come first, and among them those that gave the truth the lowest probability.
    mistakes = {
        row: answers[row].probabilities[truth]
        for row, truth in truths.items()
        if answers[row].prediction not in (None, truth)
    }
    rows = sorted(range(len(images)), key=lambda row: mistakes.get(row, 2))[:EXPLAINED]
    return render(
        "lesion/classify.html",
        title=images[0] if len(images) == 1 else f"{len(images):,} lesions",
        summary=summary,
        names=class_names(model.classes, target),
        sections=class_sections(found, model.classes, summary["positive"]) if found else None,
        lesions=[
            (images[row], answers[row], truths.get(row), why)
            for row, why in zip(rows, predictor.explanations(rows), strict=True)
        ],
        mistakes=len(mistakes),
        pictures=pictures,
        errors=errors,
    )

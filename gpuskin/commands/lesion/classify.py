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
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.commands.lesion.predictions import Predictor
    from gpuskin.commands.lesion.stored import StoredModel
    from gpuskin.io.photos import Photo
    from gpuskin.io.pretrained import Source
    from gpuskin.io.tables import Labels
    from gpuskin.learn.validation import Predictions
    from gpuskin.study.run import Page
    from gpuskin.study.runner import Study

TABLE = "predictions.csv"
# They change what is done with the features, and not the features.
SCORING_OPTIONS = ("labels", "target", "group", "by", "positive")
# A subject's cells, by the `key` of their column.
Subject = Mapping[str, str | None]


@dataclass(frozen=True, kw_only=True)
class Classify(Measuring):
    """Give each lesion's probabilities and a decision. For research, not diagnosis."""

    name = "lesion classify"
    shown = ("method", "withheld", "auc", "sensitivity", "specificity", "threshold")

    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, folders or one features.csv.")
    ]
    model: Annotated[Path, typer.Option(metavar="FILE", help="A model.json from lesion train.")]
    labels: Annotated[Path | None, LABELS] = None
    target: Annotated[str | None, TARGET] = None
    group: Group = None
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also score each subgroup of this column."),
    ] = None
    positive: Positive = None

    def run(self) -> Summary:
        from gpuskin.commands.lesion.labels import positive_class
        from gpuskin.commands.lesion.predictions import Predictor
        from gpuskin.commands.lesion.stored import StoredModel
        from gpuskin.io.sheets import TABLE_SUFFIXES

        if self.labels is None and (self.target or self.group or self.by):
            raise UsageError("--target, --group and --by describe a table; give --labels")
        stored = StoredModel.read(self.model)
        if stored.covariates and not (self.sheet or self.labels):
            needed = listed([covariate.column for covariate in stored.covariates])
            raise InputError(f"{self.model}: needs each image's {needed}; give them in a --sheet")
        model, named = stored.model, self.positive or stored.positive
        predictor = Predictor(stored, positive_class(model.classes, named, model.loss))
        if any(path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir() for path in self.paths):
            return self._classify_table(predictor)
        return self._classify_photographs(predictor)

    def _classify_table(self, predictor: Predictor) -> Summary:
        from gpuskin.io.tables import feature_chunks, read_features
        from gpuskin.study.sheet import rows_with_sheet

        measuring = self.masks, self.corrections, self.depth, self.pixel_size
        if len(self.paths) > 1 or any(measuring):
            raise UsageError(
                "give a table by itself, without --masks, --corrections, --depth or --pixel-size"
            )
        (path,), stored = self.paths, predictor.stored
        with self.result(TABLE) as run:
            with run.stage("classify", LIBRARIES), run.reading("csv, openpyxl"):
                labels, subjects, excluded = None, {}, set()
                if self.sheet or self.labels:
                    images, rows = read_features(path, only=stored.wanted[:1]).images, None
                    if self.sheet:
                        items = rows_with_sheet(path, images, self.sheet)
                        excluded = {item.name for item in items if item.excluded}
                        images = [image for image in images if image not in excluded]
                        rows = [item.subject for item in items if not item.excluded]
                    if not images:
                        raise UsageError(f"{self.sheet}: excludes every row of {path}")
                    labels = self._read_labels(images, stored)
                    subjects = dict(zip(images, self._subjects(stored, rows, labels), strict=False))
                for chunk in feature_chunks(path, only=stored.wanted):
                    kept = chunk[[i for i, one in enumerate(chunk.images) if one not in excluded]]
                    with blaming(path):
                        own = [subjects.get(image, {}) for image in kept.images]
                        predictor.add(kept, own, "fill in or remove its row")
            write_csv(run.path(TABLE), predictor.header, predictor.rows())
            figures, report = self._figures(run, predictor, labels, {}, [])
            counts = {"succeeded": len(predictor.images), "excluded": len(excluded)}
            return run.finish({"device": "cpu"} | counts | figures, report)

    def _classify_photographs(self, predictor: Predictor) -> Summary:
        stored = predictor.stored
        self._check_measurable(stored)
        with self.study(self.job(TABLE, self._network(stored), SCORING_OPTIONS)) as study:
            # A fault in the labels or the sheet shows before the work, and not after it.
            given = [item for item in study.items if not item.excluded]
            with study.run.reading("csv, openpyxl"):
                labels = self._read_labels([item.name for item in given], stored)
            self._subjects(stored, [item.subject for item in given], labels)
            table = self.measure(study, stored.wanted)
            done = study.succeeded
            with study.run.stage("classify", LIBRARIES), study.run.reading("csv, openpyxl"):
                labels = self._read_labels([result.item.name for result in done], stored)
                subjects = self._subjects(stored, [one.item.subject for one in done], labels)
                notes = [result.outcome.warnings for result in done]
                way_out = "measure all the photographs with the same options"
                predictor.add(table, subjects, way_out, notes)
            study.write_table(TABLE, predictor.header, predictor.rows())
            _show_in_results(study, predictor)
            pictures = {
                image: result.outcome.extras.get("picture")
                for image, result in zip(table.images, done, strict=True)
            }
            return study.finish(
                *self._figures(study.run, predictor, labels, pictures, study.errors)
            )

    def without_lesion(self, photo: Photo) -> Outcome:
        """That is a result too: the image gets no prediction."""
        import numpy as np

        from gpuskin.lesion.columns import MASK_QUALITY, OWN_MASK

        pictures = self.pictures(photo, np.zeros(photo.pixels.shape[:2], bool))
        return Outcome({}, {"features": {OWN_MASK: 1, MASK_QUALITY: 0}, **pictures})

    def pictures(self, photo: Photo, mask: np.ndarray) -> dict[str, str]:
        from gpuskin.report.lesion_figures import outline_picture

        return {"picture": outline_picture(photo.pixels, mask)} if self.report else {}

    def _check_measurable(self, stored: StoredModel) -> None:
        """Refuse, before any image is read, a model that needs what these options do not give."""
        from gpuskin.lesion import feature_names
        from gpuskin.lesion.columns import EMBEDDING

        given = feature_names(self.depth is not None, bool(self.pixel_size or self.sheet))
        needed = {name for name in stored.measured if not EMBEDDING.fullmatch(name)}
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

    def _network(self, stored: StoredModel) -> Source | None:
        """Return the source of the very network that the model was trained with, if any."""
        from gpuskin.commands.lesion import network

        if stored.embedding is None:
            return None
        return network.load(network.source_for(stored.embedding, self.embedding_model))[1]

    def _read_labels(self, images: Sequence[str], stored: StoredModel) -> Labels | None:
        from gpuskin.commands.lesion.labels import class_numbers, subgroups
        from gpuskin.io.tables import read_labels

        if self.labels is None or not images:
            return None
        by = self.by or []
        covariates = [] if self.sheet else [one.column for one in stored.covariates]
        labels = read_labels(self.labels, images, self.target, self.group, [*by, *covariates])
        class_numbers(self.labels, labels, stored.model)
        with blaming(self.labels):
            for column in by:
                subgroups(column, labels.columns[column])
        return labels

    def _subjects(
        self, stored: StoredModel, rows: Sequence[Subject] | None, labels: Labels | None
    ) -> list[Subject]:
        """Return each image's covariates: from its row of the sheet, or else of the labels."""
        from gpuskin.io.naming import key

        subjects = [{key(column): cell for column, cell in row.items()} for row in rows or ()]
        if labels and not self.sheet:
            subjects = [{} for _ in range(len(labels.rows) + len(labels.unlabelled))]
            for column, cells in labels.columns.items():
                for row, cell in zip(labels.rows, cells, strict=True):
                    subjects[row][key(column)] = cell
        with blaming(self.sheet or self.labels or self.model):
            for covariate in stored.covariates if subjects else ():
                cells = [subject.get(key(covariate.column)) for subject in subjects]
                if all(cell is None for cell in cells):
                    raise InputError(f"has no {covariate.column}, which the model needs; add it")
                covariate.codes(cells)
        return list(subjects)

    def _figures(
        self,
        run: Run,
        predictor: Predictor,
        labels: Labels | None,
        pictures: Mapping[str, str | None],
        errors: Sequence[str],
    ) -> tuple[Summary, Page]:
        """Return the summary's figures, and what makes the page."""
        from gpuskin.commands.lesion.labels import validate

        figures, found = predictor.figures(), None
        run.warn(*predictor.warnings(validating=labels is not None))
        if self.labels and labels:
            if labels.unlabelled:
                run.warn(f"{self.labels}: has no label for {listed(labels.unlabelled)}")
            with run.stage("validate", LIBRARIES):
                model, positive = predictor.stored.model, predictor.positive
                scores, found = validate(
                    self.labels, labels, self.by or (), predictor.probabilities, model, positive
                )
            figures |= scores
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
    from gpuskin.report.model_figures import class_sections

    images, classes = predictor.images, predictor.stored.model.classes
    truths = dict(zip(labels.rows, labels.classes, strict=True)) if labels else {}
    return render(
        "lesion/classify.html",
        title=images[0] if len(images) == 1 else f"{len(images):,} lesions",
        summary=summary,
        sections=class_sections(found, classes, summary["positive"]) if found else None,
        lesions=list(zip(predictor.answers, predictor.explanations(), strict=False)),
        truths=truths,
        pictures=pictures,
        errors=errors,
    )

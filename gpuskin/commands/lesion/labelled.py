"""What the commands that take ``--labels`` share: grouping the images, and their covariates."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

from gpuskin.cohort.grouping import Grouping, find_groups, other_columns
from gpuskin.cohort.identifiers import Cells
from gpuskin.cohort.labels import Labels
from gpuskin.cohort.model import LesionModel
from gpuskin.commands.lesion.options import GROUPS
from gpuskin.errors import InputError, blaming, listed
from gpuskin.io.naming import key
from gpuskin.io.output import write_csv
from gpuskin.io.sheets import read_table
from gpuskin.io.tables import FeatureTable
from gpuskin.lesion.screening import trained_on
from gpuskin.study import Item, Run, Summary
from gpuskin.study.items import RESULTS, SUMMARY


def summary_beside(features: Path) -> Summary:
    """Return the summary of the ``lesion features`` that wrote a table, if it lies beside it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads(features.with_name(SUMMARY).read_bytes())
        if summary["command"] == "lesion features":
            return summary
    return {}


def columns_with_table(features: Path, labels: Labels, group: str | None) -> dict[str, Cells]:
    """Return the `other_columns` of a table of features, and of the ``results.csv`` beside it."""
    tables, results = [features], features.with_name(RESULTS)
    if summary_beside(features) and results.is_file():
        tables.insert(0, results)
    found = (other_columns(table, labels.images, group) for table in tables)
    return {name: cells for columns in found for name, cells in columns.items()}


def write_groups(path: Path, images: Sequence[str], grouping: Grouping) -> None:
    """Write each training image's group, and the patient or lesion that made it."""
    rows = zip(images, grouping.groups + 1, grouping.identifiers(), strict=True)
    write_csv(path, ["image", "group", "identifier"], rows)


def training_overlap(
    path: Path, model: LesionModel, table: FeatureTable, grouping: Grouping
) -> Iterator[str]:
    """Warn of scored images or patients that were in the training set of the model at `path`."""
    names: dict[str, Cells] = {"identifier": grouping.identifiers()}
    if (seen := trained_on(model, table.values, table.names)) is None:
        names["image"] = table.images
    elif copied := list(compress(table.images, seen)):
        yield f"the model was trained on {listed(copied)} or copies, so the scores flatter it"
    if not path.with_name(GROUPS).is_file():
        return
    groups, named = read_table(path.with_name(GROUPS)), np.zeros(len(table.images), bool)
    if any(groups.find(column) is None for column in ("image", "identifier")):
        return  # It is the user's own table of that name.
    for column, cells in names.items():
        known = {row[groups.column(column)] for row in groups.rows}
        named |= np.array([cell in known for cell in cells])
    if images := list(compress(table.images, named if seen is None else named & ~seen)):
        yield (
            f"the names or patients of {listed(images)} occur in the training set; if they are the"
            " same, the scores flatter the model, so clear their labels"
        )


def sheet_columns(items: Sequence[Item], labels: Labels) -> dict[str, Cells]:
    """Return the labelled images' cells in a study's sheet. `labels` was read for `items`."""
    names = {name: None for item in items for name in item.subject}
    return {name: [items[row].subject.get(name) for row in labels.rows] for name in names}


def subjects_of(
    model: LesionModel, items: Sequence[Item], sheet: Path | None, labels: Labels | None
) -> list[dict[str, str | None]]:
    """Return each item's covariates: from the `sheet` if it has them, or else from `labels`."""
    subjects: list[dict[str, str | None]] = [{} for _ in items]
    in_sheet = {key(name): name for item in items for name in item.subject}
    for covariate in model.covariates if items else ():
        if name := in_sheet.get(key(covariate.column)):
            source, cells = sheet, {row: item.subject.get(name) for row, item in enumerate(items)}
        elif labels:
            source = labels.table.path
            cells = dict(zip(labels.rows, labels.cells(covariate.column), strict=True))
        else:
            raise InputError(f"{sheet}: has no {covariate.column}, which the model needs; add it")
        with blaming(source or "--levels"):
            if not any(cells.values()):
                raise InputError(f"has no {covariate.column}, which the model needs; fill it in")
            covariate.codes(list(cells.values()))
        for row, cell in cells.items():
            subjects[row][covariate.column] = cell
    return subjects


def grouped(
    run: Run,
    labels: Labels,
    group: str | None,
    more: Mapping[str, Cells],
    features: FeatureTable | None = None,
) -> Grouping:
    """Group the labelled images as `find_groups` does, and warn of those without a label."""
    if labels.unlabelled:
        run.warn(f"{labels.table.path}: has no label for {listed(labels.unlabelled)}")
    if labels.target:
        run.summary["settings"]["target"] = labels.target
    with run.reading("csv, openpyxl"):
        return find_groups(labels, group, features, more)

"""Choosing the positive class, naming classes on pages, and scoring a model on another set."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuskin.cohort.covariates import is_stated
from gpuskin.cohort.labels import NO, YES, Labels
from gpuskin.errors import InputError, UsageError, listed
from gpuskin.io.naming import key
from gpuskin.io.sheets import number
from gpuskin.learn import scoring
from gpuskin.learn.model import Model
from gpuskin.learn.validation import Predictions

# The positive class, where `--positive` is not given.
USUAL_POSITIVES = ("malignant", "melanoma", "mel", "1", "true", "yes")
# A column with more different numbers than this is cut at its quartiles.
MAX_NUMBERS = 8
MAX_SUBGROUPS = 30
EMPTY = "(empty)"


def named_positive(classes: Sequence[str], positive: str | None) -> str | None:
    """Return the one class that `positive` names or, without it, that has a usual name."""
    wanted = USUAL_POSITIVES if positive is None else [key(positive)]
    found = [name for name in classes if key(name) in wanted]
    return found[0] if len(found) == 1 else None


def positive_class(classes: Sequence[str], positive: str | None, loss: np.ndarray) -> int:
    """Return the positive class: the named one, or else the one that costs most to miss."""
    if (name := named_positive(classes, positive)) is not None:
        return list(classes).index(name)
    if positive is not None:
        raise UsageError(f"--positive must be one of {listed(classes)}, not {positive!r}")
    return max(reversed(range(len(classes))), key=lambda label: loss[label].sum())


def class_names(classes: Sequence[str], target: str | None) -> dict[str, str]:
    """Return what a page calls each class: 1 and 0 become ``melanoma`` and ``not melanoma``."""
    keys, named = [key(name) for name in classes], re.sub(r"(?i)^is[ _]", "", target or "")
    if named and len(keys) == 2 and set(keys) & set(YES) and set(keys) & set(NO):
        return {name: named if key(name) in YES else f"not {named}" for name in classes}
    return {
        name: name if number(name) is None else f"{target or 'class'} {name}" for name in classes
    }


def class_numbers(labels: Labels, model: Model) -> np.ndarray:
    """Return the model's number for each label."""
    numbers = {key(name): label for label, name in enumerate(model.classes)}
    if unknown := sorted({name for name in labels.classes if key(name) not in numbers}):
        raise InputError(
            f"{labels.table.path}: has the labels {listed(unknown)}, but the model knows only"
            f" {', '.join(model.classes)}; rename them, or clear them to leave those images out"
        )
    return np.array([numbers[key(name)] for name in labels.classes])


def subgroups(column: str, cells: Sequence[str | None]) -> dict[str, np.ndarray]:
    """Return the rows of each of a column's values or, for many numbers, of each quarter."""
    cells = [cell if is_stated(cell) else None for cell in cells]
    values = np.array([number(cell or "") for cell in cells], object)
    known = {value for value, cell in zip(values, cells, strict=True) if cell}
    empty = np.array([not cell for cell in cells])
    if None not in known and len(known) > MAX_NUMBERS:
        numbers = values.astype(float)
        quarter = np.searchsorted(np.nanpercentile(numbers, (25, 50, 75)), numbers)
        parts = (~empty & (quarter == one) for one in np.unique(quarter[~empty]))
        found = {f"{numbers[rows].min():g} to {numbers[rows].max():g}": rows for rows in parts}
    else:
        keys = np.array([key(cell or "") for cell in cells])
        spellings = {key(cell): cell for cell in reversed(cells) if cell}
        if len(spellings) > MAX_SUBGROUPS:
            raise InputError(f"{column} has over {MAX_SUBGROUPS} values; choose a coarser --by")
        found = {spellings[name]: keys == name for name in sorted(spellings)}
    return found | ({EMPTY: empty} if empty.any() else {})


def validate(
    labels: Labels,
    groups: np.ndarray,
    by: Sequence[str],
    probabilities: np.ndarray,
    model: Model,
    positive: int,
) -> tuple[dict[str, Any], Predictions | None]:
    """Score the labelled images among all the ``(n, classes)``, which are NaN where withheld."""
    truth, probabilities = class_numbers(labels, model), probabilities[labels.rows]
    answered = np.isfinite(probabilities[:, 0])
    every = Predictions(truth, groups, model.decide(probabilities), probabilities)

    def counts(rows: np.ndarray) -> dict[str, int]:
        return {name: int((truth[rows] == label).sum()) for label, name in enumerate(model.classes)}

    figures = {
        "images": int(answered.sum()),
        "classes": counts(answered),
        "withheld_by_class": counts(~answered),
        "unlabelled": labels.unlabelled,
    }
    if not answered.any():
        return figures | dict.fromkeys(scoring.MAIN_SCORES), None
    figures |= scoring.scores(every[answered], model, positive)
    figures["subgroups"] = {
        column: {
            name: scoring.subgroup_scores(every[rows & answered], model, positive)
            | {"withheld": int((rows & ~answered).sum())}
            for name, rows in subgroups(column, labels.cells(column)).items()
        }
        for column in by
    }
    return figures, every[answered]

"""What ``--sheet`` says of each input: its spacing, whether it is excluded, and its subject."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import InputError, listed
from gpuskin.io.naming import key
from gpuskin.io.notes import warn
from gpuskin.io.sheets import number
from gpuskin.io.tables import read_sheet
from gpuskin.study.finding import absolute
from gpuskin.study.items import Item, Result

SPACINGS = ("pixel_size", "z_step")
# Spreadsheets save their truth values in the user's language.
YES = ("yes", "y", "x", "1", "true", "exclude", "excluded", "ja", "oui", "wahr", "vrai")
NO = ("", "no", "n", "0", "false", "include", "nein", "non", "falsch", "faux")
_ROLE = re.compile(r"(pixel|z)[ _-]?(size|step)[ _]*(?:[(\[]?[uμ]m[)\]]?)?|excluded?")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})|-?0,\d+")


def _role(column: str) -> str | None:
    """Return ``z_step`` for ``Z step (µm)`` and so on, or None for a subject's column."""
    found = _ROLE.fullmatch(key(column))
    role = found and (f"{found[1]}_{found[2]}" if found[1] else "exclude")
    return role if role in (*SPACINGS, "exclude") else None


def _described(item: Item, row: Mapping[str, str], sheet: Path) -> Item:
    subject, excluded = {}, False
    spacing: dict[str, float] = {}
    for column, text in row.items():
        role, said = _role(column), f"{sheet}: has {text!r} as the {column} of {item.name}"
        if role is None:
            subject[column] = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
        elif role == "exclude":
            if key(text) not in (*YES, *NO):
                raise InputError(f"{said}; write yes or no, and any reason in another column")
            excluded = key(text) in YES
        elif text:
            if (size := number(text)) is None or size <= 0:
                raise InputError(f"{said}; write a positive number of µm, with no unit")
            if spacing.setdefault(role, size) != size:
                raise InputError(f"{said}, but {spacing[role]:g} in another column; keep one")
    return replace(item, subject=subject, spacing=spacing, excluded=excluded)


def with_sheet(items: Sequence[Item], sheet: Path) -> list[Item]:
    """Return `items` with what the table at `sheet` says of each.

    Raises
    ------
    InputError
        If a spacing or an exclusion cannot be understood.
    """
    first = items[0]
    root = absolute(first.path).parents[first.name.count("/")]
    rows = read_sheet(sheet, [item.name for item in items], root, is_setting=_role)
    described = [_described(item, row, sheet) for item, row in zip(items, rows, strict=True)]
    unknown = [one.name for one in described if not (one.excluded or any(one.subject.values()))]
    if unknown and described[0].subject:
        warn(f"{sheet}: says nothing of the subject of {listed(unknown)}")
    return described


def rows_with_sheet(table: Path, names: Sequence[str], sheet: Path) -> list[Item]:
    """Return what `sheet` says of the inputs `names`, which are rows of `table` and no files."""
    rows = zip(names, read_sheet(sheet, names, is_setting=_role), strict=True)
    return [_described(Item(table, name, ""), row, sheet) for name, row in rows]


def subject_columns(results: Sequence[Result], taken: Sequence[str]) -> dict[str, str]:
    """Return what to call each of the sheet's columns, beside gpuskin's own that are `taken`."""
    columns = {name: name for result in results[:1] for name in result.item.subject}
    own = set(map(key, taken))
    return columns | {name: f"sheet_{name}" for name in columns if key(name) in own}


def results_table(results: Sequence[Result]) -> tuple[list[str], list[list[object]]]:
    """Return the header and the rows of ``results.csv``."""
    front = ["input", "status", "error"]
    figures = list({name: None for result in results for name in result.figures})
    subjects = subject_columns(results, [*front, *figures, "warnings"])
    rows: list[list[object]] = [
        [
            *(result.item.path, result.status, result.error),
            *map(result.item.subject.get, subjects),
            *map(result.figures.get, figures),
            " | ".join(result.outcome.warnings),
        ]
        for result in results
    ]
    return [*front, *subjects.values(), *figures, "warnings"], rows

"""The page on which a study is reviewed: a row for each input, and plots of its measures."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import quote

from gpuskin.report.page import render

# In the table's first order, which puts the doubtful on top.
STATES = ("failed", "stale", "none", "check", "warned", "good", "ok", "excluded")
# Figures that estimate how good a mask is. Within a state, the lowest comes first.
SCORES = ("quality", "mask_quality")
# Only so many rows get pictures, which keeps the page of a large study to about 20 MB.
MOST_PICTURED = 2000
_SUBJECT = re.compile(
    r"(sheet_)?(subject|patient|participant|volunteer|person|donor|animal)s?"
    r"[ _.-]?(id|name|code|no\.?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One input.

    Attributes
    ----------
    name : str
        Its path below the study's folder, by which a sheet names it.
    path : str
        Its ``input`` in ``results.csv``, if that is not `name`. The page shows this.
    result : str or None
        The path of the file to link to, from the page's folder.
    status : str
        As in ``results.csv``.
    notes : sequence of str
        Its error and its warnings.
    subject : mapping
        Its cells in the columns that the sheet and ``--levels`` add to ``results.csv``.
    thumbnails : sequence of mapping
        From `page.thumbnail`.
    """

    name: str
    path: str = ""
    result: str | None
    status: str
    notes: Sequence[str]
    figures: Mapping[str, Any]
    subject: Mapping[str, str]
    thumbnails: Sequence[Mapping[str, Any]]

    @property
    def state(self) -> str:
        """One of `STATES`: its status, or else its quality, if it has one."""
        if self.status != "ok":
            return self.status
        if (quality := self.figures.get("quality")) in STATES:
            return quality
        if self.figures.get("to_check"):
            return "check"
        return "warned" if self.notes else "ok"

    @property
    def rank(self) -> float:
        """Its place in the table's first order: by state, and then by a score from 0 to 1."""
        shown = self.shown_figures
        score = next((shown[name] for name in SCORES if name in shown), 0)
        return 2 * STATES.index(self.state) + score

    @property
    def shown_figures(self) -> dict[str, Any]:
        """The figures that have a value, without those that `state` and `notes` already give.

        ``skin`` is left out too, as readers take it for a phototype.
        """
        return {
            name: value
            for name, value in self.figures.items()
            if value is not None
            and name not in ("reason", "to_check", "skin")
            and not (name == "quality" and value in STATES)
        }


@dataclass(frozen=True, kw_only=True)
class UserSheet:
    """The sheet that a study ran with. The page gives it back with the ticked exclusions added.

    Attributes
    ----------
    header, rows : sequence of str, and sequence of those
        All its cells as the user typed them, including rows that match no input.
    input_column, exclude_column : int or None
        None if the sheet has no such column. The page then adds it.
    rows_of : mapping of str to sequence of int
        By an input's name, the `rows` that name that input itself, and not a folder above it.
    """

    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    input_column: int | None = None
    exclude_column: int | None = None
    rows_of: Mapping[str, Sequence[int]] = field(default_factory=dict)


def link_to(path: str) -> str:
    """Return a relative path as a URL. Unquoted, ``VivaStack #1`` would end at the ``#``."""
    return quote(os.fsencode(path))


def _row(
    entry: Entry, described: Sequence[str], figures: Sequence[str], sheet: UserSheet
) -> dict[str, Any]:
    shown = entry.shown_figures
    return {
        # The browser stores ticks under this. A name may be a patient's, so it is not stored.
        "id": hashlib.sha256(os.fsencode(entry.name)).hexdigest()[:16],
        "name": entry.name,
        "path": entry.path or entry.name,
        "link": entry.result and link_to(entry.result),
        "state": entry.state,
        "rank": entry.rank,
        "notes": entry.notes,
        "cells": [*map(entry.subject.get, described), *map(shown.get, figures)],
        "thumbnails": (),
        "sheetRows": sheet.rows_of.get(entry.name, ()),
    }


def review_page(
    entries: Sequence[Entry],
    summary: dict[str, Any],
    template: str = "study.html",
    *,
    sheet: UserSheet | None = None,
    **content: Any,
) -> str:
    """Return the page of a study. Another `template` extends the usual one, with its `content`."""
    sheet = sheet or UserSheet()
    filled = {name for entry in entries for name in entry.shown_figures}
    figures = list({name: None for entry in entries for name in entry.figures if name in filled})
    described = list({name: None for entry in entries for name in entry.subject})
    subject_column = next(filter(_SUBJECT.fullmatch, described), None)
    subjects = {
        entry.subject.get(subject_column or "")
        for entry in entries
        if entry.status == "ok" and entry.state != "none"
    }
    rows = {entry.name: _row(entry, described, figures, sheet) for entry in entries}
    # A stale or failed input's pictures are of an earlier run.
    pictured = [one for one in entries if one.thumbnails and one.state not in ("stale", "failed")]
    for entry in sorted(pictured, key=lambda one: one.rank)[:MOST_PICTURED]:
        rows[entry.name]["thumbnails"] = entry.thumbnails
    in_rows = {f"{entry.name}: {note}" for entry in entries for note in entry.notes}
    return render(
        template,
        title=f"{summary['command']}: {len(entries):,} input{'s' * (len(entries) > 1)}",
        kind="Study",
        summary=summary | {"warnings": [one for one in summary["warnings"] if one not in in_rows]},
        states=Counter(entry.state for entry in entries),
        subject_count=len(subjects - {None, ""}),
        most_pictured=MOST_PICTURED if len(pictured) > MOST_PICTURED else None,
        study={
            "described": described,
            "subjectColumn": subject_column,
            "figures": figures,
            "rows": list(rows.values()),
            "sheet": asdict(sheet) | {"rows_of": None},
        },
        **content,
    )

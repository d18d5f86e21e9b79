"""The page on which a study is reviewed: a row for each input, and plots of its measures."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from gpuskin.report.page import render

# An input's state is its quality, if it has one. The doubtful come first.
STATES = ("failed", "none", "check", "warned", "good", "ok", "excluded")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One input.

    Attributes
    ----------
    result : str or None
        The path of the file to link to, from the page's folder.
    status : str
        As in ``results.csv``.
    notes : sequence of str
        Its error and its warnings.
    spacing, subject : mapping
        What the sheet says of it.
    thumbnails : sequence of mapping
        From `page.thumbnail`.
    """

    name: str
    result: str | None
    status: str
    notes: Sequence[str]
    figures: Mapping[str, Any]
    spacing: Mapping[str, float]
    subject: Mapping[str, str]
    thumbnails: Sequence[Mapping[str, Any]]

    @property
    def state(self) -> str:
        """One of `STATES`."""
        if self.status != "ok":
            return self.status
        if (quality := self.figures.get("quality")) in STATES:
            return quality
        return "warned" if self.notes else "ok"


def link_to(path: str) -> str:
    """Return a relative path as a URL. Unquoted, ``VivaStack #1`` would end at the ``#``."""
    return quote(os.fsencode(path))


def review_page(
    entries: Sequence[Entry], summary: dict[str, Any], template: str = "study.html", **content: Any
) -> str:
    """Return the page of a study. Another `template` extends the usual one, with its `content`."""
    filled = {name for one in entries for name, value in one.figures.items() if value is not None}
    # The state and the notes say what these two do.
    filled -= {"quality", "reason"}
    figures = list({name: None for one in entries for name in one.figures if name in filled})
    subjects = list(entries[0].subject) if entries else []
    rows = [
        {
            "name": entry.name,
            "link": entry.result and link_to(entry.result),
            "state": entry.state,
            "notes": entry.notes,
            "spacing": entry.spacing,
            "cells": [*map(entry.subject.get, subjects), *map(entry.figures.get, figures)],
            "thumbnails": entry.thumbnails,
        }
        for entry in entries
    ]
    in_rows = {f"{entry.name}: {note}" for entry in entries for note in entry.notes}
    return render(
        template,
        title=f"{summary['command']}: {len(entries):,} input{'s' * (len(entries) > 1)}",
        kind="Study",
        summary=summary | {"warnings": [one for one in summary["warnings"] if one not in in_rows]},
        to_check=sum(entry.state == "check" for entry in entries),
        study={"states": STATES, "subjects": subjects, "figures": figures, "rows": rows},
        **content,
    )

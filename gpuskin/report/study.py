"""The index of a study: a row for each input, with a link to its result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from gpuskin.report.page import render


@dataclass(frozen=True)
class Entry:
    """One input. `result` is the path of the file to link to, from the index's folder."""

    name: str
    result: str | None
    error: str | None
    figures: Mapping[str, Any]


def link_to(path: str) -> str:
    """Return a relative path as a URL. Unquoted, ``VivaStack #1`` would end at the ``#``."""
    return quote(os.fsencode(path))


def index_report(entries: Sequence[Entry], summary: dict[str, Any]) -> str:
    """Return the page that lists every input, failures first."""
    done = [entry for entry in entries if entry.error is None]
    filled = {name for entry in done for name, value in entry.figures.items() if value is not None}
    columns = {name: None for entry in done for name in entry.figures if name in filled}
    return render(
        "study.html",
        title=f"{summary['command']}: {len(entries):,} input{'s' * (len(entries) > 1)}",
        kind="Study",
        summary=summary,
        done=done,
        failed=[entry for entry in entries if entry.error is not None],
        columns=list(columns),
        link_to=link_to,
    )

"""The page of ``lesion classify``."""

from collections.abc import Sequence
from typing import Any

from gpuskin.report.page import render

ROWS_SHOWN = 2000


def predictions_report(rows: Sequence[list], errors: Sequence[str], summary: dict[str, Any]) -> str:
    """Return the page for the `rows` of ``predictions.csv``."""
    return render(
        "lesion-classify.html",
        title=rows[0][0] if len(rows) == 1 else f"{len(rows):,} lesions",
        summary=summary,
        rows=rows[:ROWS_SHOWN],
        errors=errors,
    )

"""``compare``: a study's table to the differences between its groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import Command
from gpuskin.errors import DesignError, UsageError
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Summary
from gpuskin.study.items import RESULTS

if TYPE_CHECKING:
    from gpuskin.comparison import Effect, Repeatability, Scans

COMPARISON, SUBJECTS, REPEATABILITY = "comparison.csv", "subjects.csv", "repeatability.csv"
EFFECT_COLUMNS = (
    *("measure", "group", "visit", "subjects", "difference", "low", "high", "p", "p_holm"),
    *("test", "group_mean", "reference_mean"),
)
# A table of features may have thousands of measures.
MOST_FIGURES = 40


def _column(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="COLUMN", help=text)


@dataclass(frozen=True, kw_only=True)
class Compare(Command):
    """Compare a study's groups, with each subject counted once."""

    name = "compare"

    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A study's results.csv, or its folder.")
    ]
    subject: Annotated[str, _column("Who was scanned. A subject's repeats are averaged.")]
    by: Annotated[str, _column("The groups, such as a treatment's arms.")]
    reference: Annotated[
        str, typer.Option(metavar="GROUP", help="The group that each other is compared with.")
    ]
    baseline: Annotated[
        str | None,
        typer.Option(metavar="COLUMN=LEVEL", help="Compare the changes from it, such as visit=D0."),
    ] = None
    measure: Annotated[
        list[str] | None, _column("Compare only this measure. It may be given several times.")
    ] = None
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=LEVEL", help="Use only these rows, such as site=cheek."),
    ] = None

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.table / RESULTS if self.table.is_dir() else self.table]

    def run(self) -> Summary:
        from gpuskin.comparison import Repeatability, compare_groups, repeatability

        with self.result(COMPARISON, SUBJECTS, REPEATABILITY) as run:
            with run.reading("csv, openpyxl"):
                scans, design, figures = self._read()
            effects: list[Effect] = []
            with run.stage("compare", "scipy"):
                repeats = repeatability(scans)
                try:
                    effects = compare_groups(scans)
                except DesignError as error:
                    figures["refused"] = str(error)
            _write_subjects(run.path(SUBJECTS), scans, design)
            header = [field.name for field in fields(Repeatability)]
            write_csv(run.path(REPEATABILITY), header, map(astuple, repeats))
            if effects:
                columns = [name for name in EFFECT_COLUMNS if self.baseline or name != "visit"]
                rows = ([*map(asdict(effect).get, columns)] for effect in effects)
                write_csv(run.path(COMPARISON), columns, rows)
                figures["tests"] = {effect.group: effect.test for effect in effects}
                figures["comparisons"] = sum(not math.isnan(effect.p) for effect in effects)
            summary = run.finish(figures, partial(_page, scans, design, effects, repeats))
        if "refused" in summary:
            raise DesignError(
                f"{self.inputs[0]}: {summary['refused']}; {self.out / SUBJECTS} has each subject's "
                "means, for an analysis elsewhere"
            )
        return summary

    def _read(self) -> tuple[Scans, list[str], Summary]:
        """Return the rows that count, the names of the design's columns, and what was left out."""
        import numpy as np

        from gpuskin.comparison import Scans
        from gpuskin.io import measures
        from gpuskin.io.sheets import read_table

        table = read_table(self.inputs[0])
        design = [(table.column(self.subject), None), (table.column(self.by), self.reference)]
        if self.baseline is not None:
            design.append(measures.column_and_level(table, "--baseline", self.baseline))
        columns = [column for column, _ in design]
        if len(set(columns)) < len(columns):
            raise UsageError("--subject, --by and --baseline must name different columns")
        where = [measures.column_and_level(table, "--where", text) for text in self.where or ()]
        for column in dict(where):
            table = measures.rows_with(table, column, *(one for at, one in where if at == column))
        table, left_out = measures.usable_rows(table, design)

        levels = [measures.levels_of(table, column, first) for column, first in design]
        if self.baseline is None:
            levels.append(([""], [0] * len(table.rows)))
        places = np.column_stack([indices for _, indices in levels])
        labels = [column for column, _ in (*design, *where)]
        measured = measures.measure_columns(table, labels, self.measure or ())
        measures.warn_of_mixed_repeats(table, places, measured)
        names = [table.header[column] for column in measured]
        scans = Scans(places, table.numbers(measured), names, *(own for own, _ in levels))
        figures = {
            "subjects": len(scans.subjects),
            "rows_used": len(table.rows),
            "check_rows_used": measures.count_to_check(table),
            "left_out": dict(left_out),
            "other_columns": [
                name
                for column, name in enumerate(table.header)
                if name and column not in (*labels, *measured)
            ],
        }
        return scans, [table.header[column] for column in columns], figures

    def printed(self, summary: Summary) -> Summary:
        from gpuskin.io.measures import counted

        tests = ", ".join(f"{group} ({test})" for group, test in summary["tests"].items())
        counts = {name: summary[name] for name in ("subjects", "rows_used", "check_rows_used")}
        return counts | {"left_out": counted(summary["left_out"]) or 0, "tests": tests}


def _write_subjects(path: Path, scans: Scans, design: list[str]) -> None:
    """Write a row of means for each subject, group and visit, and their changes from a baseline."""
    import numpy as np

    means, counts = scans.means(), scans.counts()
    header = [*design, "scans", *scans.measures]
    if len(scans.visits) > 1:
        changes = means - means[:, :, :1]
        changes[:, :, 0] = np.nan
        header += [f"{name}_change" for name in scans.measures]
        means = np.concatenate([means, changes], axis=3)
    rows = []
    for place in map(tuple, np.argwhere(counts)):
        subject, group, visit = place
        levels = scans.subjects[subject], scans.groups[group], scans.visits[visit]
        rows.append([*levels[: len(design)], counts[place], *means[place]])
    write_csv(path, header, rows)


def _page(
    scans: Scans,
    design: list[str],
    effects: list[Effect],
    repeats: list[Repeatability],
    summary: Summary,
) -> str:
    from gpuskin.report.comparison_figures import effect_figures

    return render(
        "compare.html",
        title=f"{design[1]}: {', '.join(scans.groups[1:])} against {scans.groups[0]}",
        summary=summary,
        scans=scans,
        effects=effects,
        repeats=repeats,
        figures=effect_figures(scans, effects, MOST_FIGURES),
        most_figures=MOST_FIGURES,
    )

"""A study's table, as ``compare`` reads it: which rows count, and which columns are measures."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpuskin.errors import InputError, UsageError, listed
from gpuskin.io.naming import key, natural_order
from gpuskin.io.notes import warn
from gpuskin.io.sheets import Row, Table, number

# Columns that describe a run or a scan, and not the skin.
BOOKKEEPING = frozenset(
    {"input", "image", "status", "error", "warnings", "reason", "quality", "repeat", "replicate"}
    | {"index", "pixel_size_um", "z_step_um", "marks", "region_share", "deep_enough"}
    | {"coverage", "thickness_coverage", "shape_coverage", "tilt_deg", "mosaic_depth_um"}
)
# Columns that say when a scan was taken, and often do so in numbers.
TIMES = frozenset({"visit", "day", "week", "month"})
# A direction wraps round, so that 179 and 1 are alike. Its mean and a t test make no sense.
DIRECTION = "direction_deg"
NO_JUNCTION, NO_LEVEL = "no junction", "not assigned"


def column_and_level(table: Table, option: str, text: str) -> tuple[int, str]:
    """Return the column and the level that an option's `text`, such as ``visit=D0``, names."""
    name, _, level = text.partition("=")
    if not (name.strip() and level.strip()):
        raise UsageError(f"{option} takes a column and one of its values, such as visit=D0")
    return table.column(name.strip()), level.strip()


def rows_with(table: Table, column: int, level: str) -> Table:
    """Return the rows of `table` that have `level` in `column`, in any letter case."""
    rows = [row for row in table.rows if key(row[column]) == key(level)]
    if not rows:
        levels = sorted({row[column] for row in table.rows} - {""}, key=natural_order)
        raise InputError(
            f"{table.path}: no row has {level!r} as its {table.header[column]}; "
            f"choose one of {listed(levels, most=12)}"
        )
    return replace(table, rows=rows)


def counted(flaws: Mapping[str, int]) -> str:
    """Return counts of rows in words, such as ``2 failed, 1 stale``."""
    return ", ".join(f"{count} {flaw}" for flaw, count in flaws.items())


def usable_rows(
    table: Table, design: Sequence[tuple[int, str | None]]
) -> tuple[Table, Counter[str]]:
    """Return the rows that have figures and a place in the `design`, and count the rest by flaw.

    The design has the columns of the subject, the group and any visit. Each comes with the level
    that the others are compared with, or None.
    """
    status, quality = table.find("status"), table.find("quality")

    def flaw(row: Row) -> str | None:
        if status is not None and key(row[status]) in ("failed", "stale", "excluded"):
            return key(row[status])
        if quality is not None and key(row[quality]) == "none":
            return NO_JUNCTION
        return NO_LEVEL if any(table.text(row, column) is None for column, _ in design) else None

    if not table.rows:
        raise InputError(f"{table.path}: has a header but no rows")
    for column, first in design:
        own = table.rows if first is None else rows_with(table, column, first).rows
        if all(map(flaw, own)):
            which = "rows" if first is None else f"rows whose {table.header[column]} is {first}"
            why = counted(Counter(filter(None, map(flaw, own))))
            raise InputError(f"{table.path}: none of the {which} can be used: {why}")
    flaws = list(map(flaw, table.rows))
    rows = [row for row, one in zip(table.rows, flaws, strict=True) if not one]
    lines = [str(row.line) for row, one in zip(table.rows, flaws, strict=True) if one == NO_LEVEL]
    if lines:
        names = " or ".join(table.header[column] for column, _ in design)
        warn(f"{table.path}: rows with no {names} are left out, on lines {listed(lines)}")
    for column, _ in design:
        levels = {row[column] for row in table.rows if table.text(row, column)}
        if lost := sorted(levels - {row[column] for row in rows}, key=natural_order):
            warn(f"{table.path}: no row can be used for {table.header[column]} {listed(lost)}")
    return replace(table, rows=rows), Counter(filter(None, flaws))


def levels_of(table: Table, column: int, first: str | None = None) -> tuple[list[str], list[int]]:
    """Return a column's levels, with `first` before the others, and each row's index among them."""
    spellings: dict[str, Row] = {}
    for row in table.rows:
        if (other := spellings.setdefault(key(row[column]), row))[column] != row[column]:
            raise InputError(
                f"{table.path}: has {other[column]!r} on line {other.line} but {row[column]!r} on "
                f"line {row.line} as its {table.header[column]}; use one spelling, or two "
                "clearly different names"
            )
    levels = sorted((row[column] for row in spellings.values()), key=natural_order)
    if first is not None:
        levels.sort(key=lambda level: key(level) != key(first))
        if len(levels) < 2:
            raise InputError(
                f"{table.path}: every row that can be used has {levels[0]!r} as its "
                f"{table.header[column]}, so there is nothing to compare it with"
            )
    index = {level: position for position, level in enumerate(levels)}
    return levels, [index[row[column]] for row in table.rows]


def _sheet_columns(table: Table) -> range:
    """Return the columns that a sheet or folders gave, in a table of ``rcm dej``; else none."""
    quality = table.find("quality")
    if quality is None or table.header[:3] != ["input", "status", "error"]:
        return range(0)
    return range(3, quality) if table.header[quality + 1 : quality + 2] == ["skin"] else range(0)


def measure_columns(table: Table, design: Sequence[int], named: Sequence[str]) -> list[int]:
    """Return the `named` columns, or else all that hold numbers which describe the skin."""
    if named:
        columns = list(dict.fromkeys(map(table.column, named)))
        for column in columns:
            if column in design or key(table.header[column]).endswith(DIRECTION):
                kind = (
                    "part of the design" if column in design else "a direction, which wraps round"
                )
                raise UsageError(f"--measure {table.header[column]} is {kind}; leave it out")
        return columns

    def is_measure(column: int) -> bool:
        name = key(table.header[column])
        if not name or column in design or name in BOOKKEEPING | TIMES or name.endswith(DIRECTION):
            return False
        # Most cells decide, so that a mistyped number is refused later, and its column not dropped.
        cells = [number(text) for row in table.rows if (text := table.text(row, column))]
        return 2 * cells.count(None) < len(cells)

    columns = list(filter(is_measure, range(len(table.header))))
    if not columns:
        raise InputError(f"{table.path}: has no column of measures; give a study's results.csv")
    columns = [column for column in columns if column not in _sheet_columns(table)] or columns
    return [table.column(table.header[column]) for column in columns]


def warn_of_mixed_repeats(table: Table, places: np.ndarray, measures: Sequence[int]) -> None:
    """Name each column, such as a visit or a site, in which rows that are averaged differ."""
    for column in _sheet_columns(table) or range(len(table.header)):
        name = table.header[column]
        if column in measures or key(name) in BOOKKEEPING or key(name).endswith(DIRECTION):
            continue
        levels = defaultdict(set)
        for place, row in zip(places.tolist(), table.rows, strict=True):
            levels[tuple(place)].add(row[column])
        if mixed := next((one for one in levels.values() if len(one) > 1), None):
            warn(
                f"rows that differ in {name} ({listed(sorted(mixed, key=natural_order))}) are "
                "averaged as repeats; to keep them apart, give --baseline or --where"
            )

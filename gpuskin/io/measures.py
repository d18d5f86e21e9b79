"""A study's table, as ``compare`` reads it: which rows count, and which columns are measures."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gpuskin.errors import InputError, UsageError, listed
from gpuskin.io.naming import key, loose_key, natural_order
from gpuskin.io.notes import warn
from gpuskin.io.sheets import NO, YES, Row, Table, number
from gpuskin.io.tables import ROW_HEADER, TOTALS

# Columns that describe a run or a scan, and not the skin.
BOOKKEEPING = frozenset(
    {"input", "image", "status", "error", "warnings", "reason", "quality", "repeat", "replicate"}
    | {"pixel_size_um", "z_step_um", "marks", "region_share", "deep_enough"}
    | {"coverage", "thickness_coverage", "shape_coverage", "tilt_deg", "mosaic_depth_um"}
    | {"mask_quality", "to_check", "exclude", "excluded", "scans"}
)
# Columns that say when, where or of whom a scan was taken, and often do so in numbers.
_CONDITION = re.compile(r"visit|timepoint|date|day|week|month|site|side|(.*[ _.-])?(id|n[or]\.?)")
# A direction wraps round, so that 179 and 1 are alike. Its mean and a t test make no sense.
DIRECTION = "direction_deg"
# A column with more values than this holds measures or files' names, and no condition.
MOST_CONDITIONS = 12


def column_and_level(table: Table, option: str, text: str) -> tuple[int, str]:
    """Return the column and the level that an option's `text`, such as ``visit=D0``, names."""
    name, _, level = text.partition("=")
    if not (name.strip() and level.strip()):
        raise UsageError(f"{option} takes a column and one of its values, such as visit=D0")
    return table.column(name.strip()), level.strip()


def rows_with(table: Table, column: int, *levels: str) -> Table:
    """Return the rows of `table` that have any of `levels` in `column`, in any letter case."""
    present = {row[column] for row in table.rows} - {""}
    if absent := [level for level in levels if key(level) not in map(key, present)]:
        raise InputError(
            f"{table.path}: no row has {absent[0]!r} as its {table.header[column]}; "
            f"choose one of {listed(sorted(present, key=natural_order), most=12)}"
        )
    return replace(table, rows=[row for row in table.rows if key(row[column]) in map(key, levels)])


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
    exclude = table.find("exclude", "excluded")

    def fault(row: Row) -> str | None:
        if status is not None and key(row[status]) in ("failed", "stale", "excluded"):
            return key(row[status])
        if exclude is not None and table.text(row, exclude) and key(row[exclude]) not in NO:
            return "excluded"
        return "no junction" if quality is not None and key(row[quality]) == "none" else None

    def has_level(row: Row, column: int, first: str | None) -> bool:
        # A dash usually means no value, but it is a group if it is named as the reference.
        return bool(table.text(row, column)) or key(row[column]) == (first and key(first))

    def flaw(row: Row) -> str | None:
        blank = (table.header[at] for at, first in design if not has_level(row, at, first))
        return fault(row) or next((f"with no {name}" for name in blank), None)

    if not table.rows:
        raise InputError(f"{table.path}: has a header but no rows")
    flaws = {row.line: flaw(row) for row in table.rows}
    left_out = Counter(filter(None, flaws.values()))
    rows = [row for row in table.rows if not flaws[row.line]]
    for column, first in design:
        name = table.header[column]
        own = table.rows if first is None else rows_with(table, column, first).rows
        if all(flaws[row.line] for row in own):
            which = "rows" if first is None else f"rows whose {name} is {first}"
            why = counted(Counter(filter(None, map(flaw, own))))
            raise InputError(f"{table.path}: none of the {which} can be used: {why}")
        if first is not None and all(key(row[column]) == key(first) for row in rows):
            raise InputError(
                f"{table.path}: every row that can be used has {first!r} as its {name}, so there "
                f"is nothing to compare it with (left out: {counted(left_out) or 'none'})"
            )
        if total := next((row for row in rows if not first and key(row[column]) in TOTALS), None):
            raise InputError(
                f"{table.path}: line {total.line} has {total[column]!r} as its {name}; remove the "
                "rows that summarise others"
            )
        levels = {row[column] for row in table.rows if has_level(row, column, first)}
        if lost := sorted(levels - {row[column] for row in rows}, key=natural_order):
            warn(f"{table.path}: no row can be used for {name} {listed(lost)}")
    if lines := [str(row.line) for row in table.rows if flaws[row.line] and not fault(row)]:
        names = " or ".join(table.header[column] for column, _ in design)
        warn(f"{table.path}: rows with no {names} are left out, on lines {listed(lines)}")
    return replace(table, rows=rows), left_out


def count_to_check(table: Table) -> int:
    """Count the stacks whose quality is ``check``, or the masks that are marked ``to_check``."""
    column = table.find("to_check", "quality")
    doubtful = YES if column == table.find("to_check") else ("check",)
    return 0 if column is None else sum(key(row[column]) in doubtful for row in table.rows)


def levels_of(table: Table, column: int, first: str | None = None) -> tuple[list[str], list[int]]:
    """Return a column's levels, with `first` before the others, and each row's index among them."""
    spellings: dict[str, Row] = {}
    for row in table.rows:
        if (other := spellings.setdefault(loose_key(row[column]), row))[column] != row[column]:
            raise InputError(
                f"{table.path}: has {other[column]!r} on line {other.line} but {row[column]!r} on "
                f"line {row.line} as its {table.header[column]}; use one spelling, or two "
                "clearly different names"
            )
    levels = sorted((row[column] for row in spellings.values()), key=natural_order)
    levels.sort(key=lambda level: key(level) != key(first or ""))
    index = {level: position for position, level in enumerate(levels)}
    return levels, [index[row[column]] for row in table.rows]


def _sheet_columns(table: Table) -> range:
    """Return the columns that a sheet or folders gave, in a study of junctions or lesions."""
    first_figure = table.find("quality", "mask_quality")
    if first_figure is None or table.header[:3] != ["input", "status", "error"]:
        return range(0)
    is_own = {"skin", "to_check"} & set(table.header[first_figure:])
    return range(3, first_figure) if is_own else range(0)


def _is_bookkeeping(name: str) -> bool:
    """Tell whether a column is neither a measure to test nor a condition to keep apart."""
    name = key(name)
    return (
        name in {"", *BOOKKEEPING} or name.endswith(DIRECTION) or bool(ROW_HEADER.fullmatch(name))
    )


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
        name = table.header[column]
        if column in design or _is_bookkeeping(name) or _CONDITION.fullmatch(key(name)):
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
        many = len({row[column] for row in table.rows}) > min(MOST_CONDITIONS, len(table.rows) / 2)
        if (
            column in measures
            or _is_bookkeeping(name)
            or (many and not _CONDITION.fullmatch(key(name)))
        ):
            continue
        levels = defaultdict(set)
        for place, row in zip(places.tolist(), table.rows, strict=True):
            levels[tuple(place)].add(row[column])
        if mixed := next((one for one in levels.values() if len(one) > 1), None):
            warn(
                f"rows that differ in {name} ({listed(sorted(mixed, key=natural_order))}) are "
                "averaged as repeats; to keep them apart, give --baseline or --where"
            )

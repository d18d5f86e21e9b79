"""The cells of a CSV or Excel file, and the numbers that people type in them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from charset_normalizer import from_bytes

from gpuskin.errors import InputError
from gpuskin.io.files import check_size, reading, require_regular
from gpuskin.io.naming import key

MAX_CELLS = 50_000_000
WORKBOOKS, OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS, *OTHER_WORKBOOKS)
# The encodings that Excel saves. The first that fits is used: a detector misjudges short texts.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = "\t;,|"
SAMPLE_BYTES, SAMPLE_ROWS = 8 << 20, 30
# Spreadsheets save their truth values in the user's language.
YES = ("yes", "y", "x", "1", "true", "exclude", "excluded", "ja", "oui", "wahr", "vrai")
NO = ("no", "n", "0", "false", "include", "nein", "non", "falsch", "faux")
_NO_VALUE = re.compile(r"|n/?a|n\.a\.|<na>|nan|null|[-–—]")
# Errors such as #REF! and #N/A in any of Excel's languages, and a question mark.
_ERROR = re.compile(r"\?|#[^\d\s][\w/¡¿]*[!?]|#n[/.]?[avdb]|#+|err:\d+")
# What `write_csv` and spreadsheets put around text so that it stays text.
_GUARD = re.compile(r"""^'(?=[=+\-@\t\r])|^="(.*)"$""")
_INVISIBLE = re.compile("[\u200b\ufeff]")
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d?\d?[{mark}]\d\d\d") for mark in ",."}


@dataclass(frozen=True, slots=True)
class Row:
    """A row that is not empty: its line in the file, and its cells as they were saved."""

    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        """Return a cell without spaces or a formula guard around it; empty past the row's end."""
        cell = self.cells[column] if column < len(self.cells) else ""
        return _GUARD.sub(r"\1", _INVISIBLE.sub("", cell).strip()).strip()

    @property
    def texts(self) -> list[str]:
        """All its cells, cleaned as indexing cleans them."""
        return [self[column] for column in range(len(self.cells))]


def is_error(text: str) -> bool:
    """Tell whether a cell holds an error, such as ``#N/A``, where a value was meant to be."""
    return _ERROR.fullmatch(text.casefold()) is not None


def is_blank(text: str) -> bool:
    """Tell whether a cell holds no value: nothing, ``NA`` or the like, or an error."""
    return _NO_VALUE.fullmatch(text.casefold()) is not None or is_error(text)


def number(text: str) -> float | None:
    """Return a cell's finite number, which may have a decimal comma; NaN if blank; else None."""
    try:
        value = math.nan if is_blank(text) else float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return None if math.isinf(value) else value


def _separator(lines: list[str]) -> str:
    """Return the separator that gives most lines equal width. Titles mislead `csv.Sniffer`."""

    def agreement(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max(SEPARATORS, key=agreement)


def _text_rows(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        start = file.read(SAMPLE_BYTES) + file.readline()
    # In UTF-16, readline stops halfway through a line's end, so an odd length is padded.
    readings = from_bytes(start + b"\n" * (len(start) % 2), cp_isolation=ENCODINGS, threshold=9)
    text = min(readings, key=lambda one: ENCODINGS.index(one.encoding), default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path}: is not a text table; save it as CSV UTF-8, or as xlsx")
    with path.open(encoding=text.encoding) as lines:
        head = [lines.readline().removeprefix("\ufeff"), *islice(lines, SAMPLE_ROWS)]
        # The added line detects an unclosed quote: otherwise it is read as an empty row.
        reader = csv.reader(
            chain(head, lines, ["\n"]), delimiter=_separator(head), skipinitialspace=True
        )
        line, opened, cells = 1, 1, []
        for cells in reader:
            if cells[:1] != ["sep="]:
                yield Row(line, cells)
            opened, line = line, reader.line_num + 1
    if cells:
        raise InputError(f'{path}: line {opened} opens a " that is never closed; remove it')


def _workbook_rows(path: Path) -> Iterator[list[Row]]:
    from openpyxl import load_workbook

    with path.open("rb") as one, path.open("rb") as other:
        books = load_workbook(one, True, data_only=True), load_workbook(other, True)
        for values, formulas in zip(books[0].worksheets, books[1].worksheets, strict=True):
            if values.sheet_state != "visible":
                continue
            values.reset_dimensions()
            formulas.reset_dimensions()
            rows, count = [], 0
            for line, (cells, typed) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
                check_size(path, (count := count + len(cells),), MAX_CELLS, "cells")
                rows.append(
                    Row(line, [_cell_text(*pair) for pair in zip(cells, typed, strict=True)])
                )
            yield rows


def _cell_text(cell: Any, typed: Any) -> str:
    """Return a cell's value, or its formula if no program has calculated it yet."""
    if cell.value is None:
        return str(typed.value) if typed.data_type == "f" and cell.data_type == "n" else ""
    if isinstance(cell.value, datetime) and cell.value.time() == time():
        return cell.value.date().isoformat()
    # An identifier such as 007 is stored as the number 7, with a format that pads it.
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return str(cell.value)


def _filled(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    with reading(path):
        yield from (row for row in rows if any(map(str.strip, row.cells)))


def rows_by_sheet(path: Path) -> list[Iterator[Row]]:
    """Return the rows of each sheet that has any. A text file is one sheet, read as it is used."""
    suffix = path.suffix.lower()
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give the CSV or xlsx file itself")
    if suffix in OTHER_WORKBOOKS:
        raise InputError(f"{path}: {suffix} files are not read; save it as xlsx or CSV")
    with reading(path):
        require_regular(path)
        found = [*map(iter, _workbook_rows(path))] if suffix in WORKBOOKS else [_text_rows(path)]
    sheets: list[Iterator[Row]] = []
    for rows in (_filled(path, rows) for rows in found):
        sheets += [chain([first], rows) for first in islice(rows, 1)]
    if not sheets:
        raise InputError(f"{path}: is empty; give a table with a header and rows")
    return sheets


def split_header(rows: Iterator[Row]) -> tuple[Row, Iterator[Row]]:
    """Skip any titles: the header is the first row that is as full as the rows usually are."""
    head = list(islice(rows, SAMPLE_ROWS))
    widths = [sum(map(bool, row.texts)) for row in head]
    usual = Counter(widths).most_common(1)[0][0]
    top = next(i for i, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2)))
    return head[top], chain(head[top + 1 :], rows)


@dataclass(frozen=True)
class Table:
    """The `rows` below a `header`, or some of them. None has more cells than the header."""

    path: Path
    header: list[str]
    rows: list[Row]

    def __post_init__(self) -> None:
        for row in self.rows:
            if any(map(str.strip, row.cells[len(self.header) :])):
                raise InputError(
                    f"{self.path}: line {row.line} has more cells than the header; put quotes"
                    " around any cell that holds the separator"
                )

    def find(self, *names: str) -> int | None:
        """Return the column that has the first of `names` that any has, in any letter case."""
        keys = [key(text) for text in self.header]
        name = next((name for name in names if key(name) in keys), None)
        if name is not None and keys.count(key(name)) > 1:
            raise InputError(f"{self.path}: has the column {name} twice; remove or rename one")
        return None if name is None else keys.index(key(name))

    def column(self, name: str) -> int:
        """As `find`, for a column that has to be there."""
        if (found := self.find(name)) is None:
            names = " ".join(", ".join(text[:40] for text in self.header[:20] if text).split())
            raise InputError(f"{self.path}: has no column {name}; choose one of {names}")
        return found

    def typed(self, row: Row, column: int) -> str:
        """Return a cell's text as it was typed, and refuse a formula that has no value."""
        if column < len(row.cells) and re.match(r'=[^"]', row.cells[column]):
            raise InputError(
                f"{self.path}: line {row.line} has a formula with no value for"
                f" {self.header[column]}; open it in a spreadsheet program, and save it again"
            )
        return row[column]

    def text(self, row: Row, column: int) -> str | None:
        """Return a cell's text, or None if it `is_blank`."""
        return None if is_blank(text := self.typed(row, column)) else text

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return `columns` as ``float64 (rows, columns)``, with NaN for blanks.

        Raises
        ------
        InputError
            If a cell is not a number, or has a comma or point that may as well mark thousands.
        """
        values, commas = np.empty((len(self.rows), len(columns))), False
        for numbers, row in zip(values, self.rows, strict=True):
            try:
                numbers[:] = [float(row.cells[column] or "nan") for column in columns]
                if not np.isinf(numbers).any():
                    continue
            except (ValueError, IndexError):
                pass
            for place, column in enumerate(columns):
                if (value := number(text := self.text(row, column) or "")) is None:
                    raise InputError(
                        f"{self.path}: line {row.line} has {text!r} for {self.header[column]};"
                        " write a number with no unit or thousands mark, or remove the column"
                    )
                numbers[place], commas = value, commas or "," in text
        if commas:
            self.check_marks(columns)
        return values

    def check_marks(self, columns: Sequence[int]) -> None:
        """Refuse 1,234 or 1.234, unless another cell shows that its mark is for decimals."""
        cells = [(row.line, row[column]) for row in self.rows for column in columns]
        doubtful = [
            shape
            for mark, shape in _THOUSANDS.items()
            if all(shape.fullmatch(text) for _, text in cells if mark in text)
        ]
        for line, text in cells:
            if any(shape.fullmatch(text) for shape in doubtful):
                raise InputError(
                    f"{self.path}: line {line} has {text!r}, whose mark may be for decimals or"
                    " thousands; write it without the mark, or with a fourth decimal"
                )


def read_table(path: Path) -> Table:
    """Read the first sheet of a small table, below any titles and without a repeated header."""
    header, rows = split_header(rows_by_sheet(path)[0])
    return Table(path, header.texts, [row for row in rows if row.cells != header.cells])

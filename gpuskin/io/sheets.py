"""The cells of a CSV or Excel file, and the numbers and names that people type in them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import check_size, reading

MAX_TABLE_BYTES, MAX_CELLS = 500_000_000, 50_000_000
WORKBOOKS, OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS, *OTHER_WORKBOOKS)
SEPARATORS = "\t;,|"
SAMPLE_LINES = 30
BLANKS = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "-", "–", "—", "?"})
# What `write_csv` and spreadsheets put around text so that it stays text.
_GUARD = re.compile(r"""^'(?=[=+\-@\t\r])|^="(.*)"$""")
_INVISIBLE = re.compile("[\u200b\ufeff]")
_WHOLE = re.compile(r"([+-]?\d+)[.,]0{1,2}")
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d?\d?[{mark}]\d\d\d") for mark in ",."}


@dataclass(frozen=True)
class Row:
    """A row that is not empty: its line in the file, and its cells without outer spaces."""

    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        """Return a cell as it was meant. Past the row's end it is empty."""
        cell = self.cells[column] if column < len(self.cells) else ""
        return _GUARD.sub(r"\1", _INVISIBLE.sub("", cell)).strip()


def spelling(text: str) -> str:
    """Return `text` with single spaces and one form of each letter, and ``1.0`` as ``1``."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def key(text: str) -> str:
    """Return what all ways of typing one name have in common."""
    return spelling(text).casefold()


def _separator(lines: list[str]) -> str:
    """Return the separator that cuts the most lines into one number of cells."""

    def agreement(separator: str) -> int:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max(SEPARATORS, key=agreement)


def _text_rows(path: Path) -> list[tuple[int, list[str]]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as CSV UTF-8, or as xlsx") from error
    separator = _separator(text.split("\n", SAMPLE_LINES)[:SAMPLE_LINES])
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, cells) for cells in reader]
    # A quote that is never closed swallows the rows below it.
    if rows and text.count('"') % 2 and any("\n" in cell for cell in rows[-1][1]):
        line = rows[-2][0] + 1 if len(rows) > 1 else 1
        raise InputError(f'{path}: line {line} opens a " that is never closed; remove it')
    return [row for row in rows if row[1][:1] != ["sep="]]


def _workbook_rows(path: Path) -> list[list[tuple[int, list[str]]]]:
    import openpyxl

    with path.open("rb") as file:
        sheets = []
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows, cells = [], 0
            for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                cells += len(row)
                check_size(path, (cells,), MAX_CELLS, "cells")
                rows.append((line, ["" if cell is None else str(cell) for cell in row]))
            sheets.append(rows)
    return sheets


def _trimmed(found: list[tuple[int, list[str]]]) -> list[Row]:
    """Leave out the empty rows, and the empty columns at the left."""
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in found]
    rows = [(line, cells) for line, cells in rows if any(cells)]
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [Row(line, cells[margin:]) for line, cells in rows]


def read_sheets(path: Path) -> list[list[Row]]:
    """Return the rows of each sheet that has any. A text file is one sheet."""
    suffix = path.suffix.lower()
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give the CSV or xlsx file itself")
    if suffix in OTHER_WORKBOOKS:
        raise InputError(f"{path}: {suffix} files are not read; save it as xlsx or CSV UTF-8")
    with reading(path):
        check_size(path, (path.stat().st_size,), MAX_TABLE_BYTES, "bytes")
        found = _workbook_rows(path) if suffix in WORKBOOKS else [_text_rows(path)]
    if not (sheets := [rows for rows in map(_trimmed, found) if rows]):
        raise InputError(f"{path}: is empty; give a table with a header and rows")
    return sheets


def _check_marks(path: Path, rows: list[Row], columns: dict[int, str]) -> None:
    """Refuse 1,234 unless other cells show that commas mark decimals, and 1.234 if they do."""
    cells = [(row.line, row.cells[i]) for row in rows for i in columns if i < len(row.cells)]
    decimal_commas = any("," in text and not _THOUSANDS[","].fullmatch(text) for _, text in cells)
    for line, text in cells:
        if _THOUSANDS["." if decimal_commas else ","].fullmatch(text):
            raise InputError(
                f"{path}: line {line} has {text!r}, whose mark may be for decimals or thousands;"
                " write it without the mark, or with a fourth decimal"
            )


def read_numbers(path: Path, rows: list[Row], columns: dict[int, str]) -> np.ndarray:
    """Return the named `columns` of `rows`, with NaN for blanks. Decimals may have commas.

    Raises
    ------
    InputError
        If a cell is not a number, or has a comma or point that may as well mark thousands.
    """
    values = np.full((len(rows), len(columns)), np.nan)
    commas = False
    for numbers, row in zip(values, rows, strict=True):
        try:
            numbers[:] = [float(row.cells[column]) for column in columns]
            if not np.isinf(numbers).any():
                continue
        except (ValueError, IndexError):
            pass
        for place, (column, name) in enumerate(columns.items()):
            if (text := row[column]).casefold() in BLANKS:
                continue
            try:
                numbers[place] = float(text.replace(",", ".").replace("−", "-"))
            except ValueError:
                numbers[place] = np.inf
            if np.isinf(numbers[place]):
                raise InputError(
                    f"{path}: line {row.line} has {text!r} for {name}; write a plain number with"
                    " no unit or thousands mark, or remove the column"
                )
            commas |= "," in text
    if commas:
        _check_marks(path, rows, columns)
    return values

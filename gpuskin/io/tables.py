"""Tables of features, labels and costs, as spreadsheets save them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import IMAGE_SUFFIXES
from gpuskin.io.sheets import BLANKS, Row, key, read_numbers, read_sheets, spelling

HEADER_SEARCH_ROWS = 30
TOTALS = ("total", "sum", "mean", "average")


@dataclass(frozen=True)
class FeatureTable:
    """A row of `values`, ``(images, names)``, for each image. NaN is an empty cell."""

    images: list[str]
    names: list[str]
    values: np.ndarray


@dataclass(frozen=True)
class Labels:
    """The labels of those images that have one.

    Attributes
    ----------
    rows : list of int
        Where those images stand among the ones that were asked for.
    classes : list of str
        For each of them. Spellings that differ only in case or spacing are made one.
    groups : list of str or None
    unlabelled : list of str
        The other images.
    """

    rows: list[int]
    classes: list[str]
    groups: list[str] | None
    unlabelled: list[str]


def _width(row: Row) -> int:
    return sum(map(bool, row.cells))


def _from_header(rows: list[Row]) -> list[Row]:
    """Skip any titles: the header is the first row that is as full as the rows usually are."""
    usual = Counter(map(_width, rows[:HEADER_SEARCH_ROWS])).most_common(1)[0][0]
    return rows[
        next(i for i, row in enumerate(rows) if _width(row) >= max(usual - 1, min(usual, 2))) :
    ]


def _check_lengths(path: Path, header: Row, body: list[Row]) -> None:
    for row in body:
        if any(row.cells[len(header.cells) :]):
            raise InputError(
                f"{path}: line {row.line} has more cells than the header; put quotes around any"
                " cell that holds the separator"
            )


def read_features(
    path: Path, only: Sequence[str] | None = None, without: Sequence[str | None] = ()
) -> FeatureTable:
    """Read a table of numbers whose first column, or the one named ``image``, names the images.

    Parameters
    ----------
    path : Path
    only : sequence of str, optional
        Reads no other columns, and gives these their spelling. Those that are absent are left out.
    without : sequence of str or None
        Columns that are not features, such as the label.
    """
    header, *body = _from_header(read_sheets(path)[0])
    keys = [key(header[column]) for column in range(len(header.cells))]
    first = keys.index("image") if "image" in keys else 0
    wanted = None if only is None else {key(name): name for name in only}
    skipped = {"", keys[first], *(key(name) for name in without if name)}
    columns = {
        column: header[column] if wanted is None else wanted[name]
        for column, name in enumerate(keys)
        if name not in skipped and (wanted is None or name in wanted)
    }
    body = [row for row in body if row.cells != header.cells and key(row[first]) not in TOTALS]
    if not body or not (columns or wanted):
        raise InputError(f"{path}: holds no features; give the table that `lesion features` wrote")
    _check_lengths(path, header, body)
    if short := next((row for row in body if len(row.cells) < len(keys) - keys.count("")), None):
        raise InputError(f"{path}: line {short.line} is cut short; complete or remove it")
    if nameless := next((row for row in body if not row[first]), None):
        raise InputError(f"{path}: line {nameless.line} names no image; name or remove it")
    images = [row[first] for row in body]
    for kind, names in (("column", map(key, columns.values())), ("image", images)):
        if twice := next((name for name, count in Counter(names).items() if count > 1), None):
            raise InputError(f"{path}: has the {kind} {twice} twice; remove or rename one")
    return FeatureTable(images, list(columns.values()), read_numbers(path, body, columns))


@dataclass(frozen=True)
class _ImageName:
    """A name's parts, without letter case. The folders run from the innermost."""

    stem: str
    suffix: str
    folders: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> "_ImageName":
        *folders, name = re.split(r"[/\\]", " ".join(text.split()))
        suffix = next((one for one in IMAGE_SUFFIXES if name.casefold().endswith(one)), "")
        return cls(key(name[: len(name) - len(suffix)]), suffix, (*map(key, folders[::-1]),))

    @property
    def number(self) -> str:
        """The stem as a spreadsheet keeps it, which is without a number's leading zeros."""
        return self.stem.lstrip("0") or "0" if self.stem.isdecimal() else self.stem

    def fits(self, other: "_ImageName") -> bool:
        """Tell whether the two agree in what both of them say."""
        same = all(ours == its for ours, its in zip(self.folders, other.folders, strict=False))
        return same and (self.suffix == other.suffix or not (self.suffix and other.suffix))


def _rows_for(path: Path, images: Sequence[str], body: list[Row], first: int) -> list[list[Row]]:
    """Return the rows that name each image."""
    index, names = defaultdict(list), [_ImageName.of(image) for image in images]
    for row in body:
        name = _ImageName.of(row[first])
        index[name.number].append((name, row))
    stems, found = {name.stem for name in names}, []
    owners: dict[int, str] = {}
    for image, name in zip(images, names, strict=True):
        rows = [
            row
            for other, row in index[name.number]
            if name.fits(other) and (other.stem == name.stem or other.stem not in stems)
        ]
        for row in rows:
            if owners.setdefault(row.line, image) != image:
                raise InputError(
                    f"{path}: line {row.line} could mean {owners[row.line]} or {image}; write the"
                    " name as it stands here"
                )
        found.append(rows)
    return found


def _labelled_sheet(path: Path, target: str | None) -> tuple[Row, list[Row], int]:
    """Return the header, the rows below it, and the column of `target`."""
    sheets, found = read_sheets(path), []
    if target is None:
        header, *body = _from_header(sheets[0])
        if _width(header) != 2:
            raise InputError(f"{path}: name the column of diagnoses with --target")
        return header, body, max(column for column, cell in enumerate(header.cells) if cell)
    for rows in sheets:
        for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
            if key(target) in (key(row[column]) for column in range(1, len(row.cells))):
                found.append((row, rows[index + 1 :]))
                break
    if len(found) > 1:
        raise InputError(f"{path}: several sheets have a column {target}; save one by itself")
    header, body = found[0] if found else (_from_header(sheets[0])[0], [])
    return header, body, _column(path, header, target)


def _column(path: Path, header: Row, name: str) -> int:
    found = [column for column in range(len(header.cells)) if key(header[column]) == key(name)]
    if len(found) > 1:
        raise InputError(f"{path}: has the column {name} twice; remove or rename one")
    if not found:
        names = ", ".join(cell[:40] for cell in header.cells[:20] if cell)
        raise InputError(f"{path}: has no column {name}; choose one of {' '.join(names.split())}")
    return found[0]


def _value(path: Path, image: str, rows: list[Row], column: int) -> str | None:
    """Return what an image's rows say in `column`, if they say anything and agree."""
    said = {key(row[column]): row for row in rows if key(row[column]) not in BLANKS}
    if len(said) > 1:
        one, other, *_ = said.values()
        raise InputError(
            f"{path}: {image} is {one[column]!r} on line {one.line} but {other[column]!r} on line"
            f" {other.line}; keep one"
        )
    return next((spelling(row[column]) for row in said.values()), None)


def read_labels(
    path: Path, images: Sequence[str], target: str | None, group: str | None = None
) -> Labels:
    """Find each of `images` in a table whose first column names them, and read its label.

    Parameters
    ----------
    path : Path
    images : sequence of str
        Letter case and the extension do not count. Folders count where both names have them.
    target : str or None
        The column of labels. None is the second of two columns.
    group : str, optional
        The column that names each image's patient or lesion.
    """
    header, body, column = _labelled_sheet(path, target)
    _check_lengths(path, header, body)
    # A title may stand further left than the table, and pandas and R write row numbers there.
    first = next((index for index in range(column) if header[index]), 0)
    found = _rows_for(path, images, body, first)
    said = [_value(path, image, rows, column) for image, rows in zip(images, found, strict=True)]
    labels = {index: label for index, label in enumerate(said) if label is not None}
    if not labels:
        raise InputError(
            f"{path}: has no {header[column]} for any image, such as {images[0]}; put the images'"
            " names in the first column"
        )
    usual = {key(text): text for text, _ in Counter(labels.values()).most_common()[::-1]}
    groups = None
    if group is not None:
        groups, group_column = [], _column(path, header, group)
        for index in labels:
            if (name := _value(path, images[index], found[index], group_column)) is None:
                raise InputError(
                    f"{path}: line {found[index][0].line} has no {group}, so its patient could end"
                    " up on both sides of a test; fill it in, or clear its label"
                )
            groups.append(_ImageName(key(name), "", ()).number)
    unlabelled = [image for index, image in enumerate(images) if index not in labels]
    return Labels(list(labels), [usual[key(text)] for text in labels.values()], groups, unlabelled)


def read_loss(path: Path, classes: Sequence[str]) -> np.ndarray:
    """Read the cost of each decision (column) for each true class (row), in `classes`' order."""
    rows, wanted = read_sheets(path)[0], [key(name) for name in classes]
    keys = [[key(row[column]) for column in range(len(row.cells))] for row in rows]
    top = next((index for index, cells in enumerate(keys) if set(wanted) <= set(cells)), None)
    if top is None:
        raise InputError(
            f"{path}: no row names the classes {', '.join(classes)}; put them along the top for the"
            " decision, and down the left for the truth"
        )
    # R writes no cell in the corner.
    shift = int(keys[top][0] in wanted and len(keys[-1]) > len(keys[top]))
    header = Row(rows[top].line, [""] * shift + rows[top].cells)
    columns = {_column(path, header, name): name for name in classes}
    _check_lengths(path, header, rows[top + 1 :])
    left = next((i for i in range(len(header.cells)) if any(row[i] for row in rows[top + 1 :])), 0)
    ordered = []
    for name in classes:
        own = [row for row in rows[top + 1 :] if key(row[left]) == key(name)]
        if len({tuple(row.cells) for row in own}) != 1 or left in columns:
            raise InputError(f"{path}: needs one row that begins with {name}, the true class")
        ordered.append(own[0])
    loss = read_numbers(path, ordered, columns)
    np.fill_diagonal(loss, np.nan_to_num(loss.diagonal()))
    for row, costs, right in zip(ordered, loss, loss.diagonal(), strict=True):
        if not (costs >= max(right, 0)).all():
            raise InputError(
                f"{path}: line {row.line} has a cost that is empty, negative, or lower for a"
                " mistake than for the right decision; correct it"
            )
    if (loss == loss.diagonal()[:, None]).all():
        raise InputError(f"{path}: no mistake costs anything; give the mistakes a cost above 0")
    return loss

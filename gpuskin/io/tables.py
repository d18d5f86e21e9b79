"""Tables of features and costs, as spreadsheets save them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.naming import Match, key, loose_key, match
from gpuskin.io.notes import warn
from gpuskin.io.sheets import (
    Row,
    Table,
    number,
    rows_by_sheet,
    split_header,
)

TOTALS = ("total", "sum", "mean", "average")
CHUNK_ROWS = 2048
# A shorter column of whole numbers may look like row numbers by chance.
MIN_COUNTED_ROWS = 8
# Row numbers fill at least this share of their range.
MIN_COUNTED_SHARE = 3 / 4
IMAGE_HEADER = re.compile(r"(image|img|photo|picture|file|isic)s?[ _.-]?(id|name|path|file)?|input")
ID_HEADERS = ("id", "name")
_FOLDER_HEADER = re.compile(r"(patient|subject|folder)[ _.-]?(id|name)?")
_SLASH = re.compile(r"[/\\]")
# What pandas, R and people call a column of row numbers.
ROW_HEADER = re.compile(r"unnamed: [\d.]+|level_0|\.\.\.\d+|index|idx|row|no\.?|nr\.?|#")


@dataclass(frozen=True)
class FeatureTable:
    """A row of `values`, ``(images, names)``, for each image. NaN is an empty cell."""

    images: list[str]
    names: list[str]
    values: np.ndarray

    def __getitem__(self, rows: list[int]) -> "FeatureTable":
        return FeatureTable([self.images[row] for row in rows], self.names, self.values[rows])


def _identifiers(table: Table, column: int) -> list[int]:
    """Return a column's whole numbers, if it holds nothing else and no two are equal."""
    cells = []
    for text in filter(None, (row[column] for row in table.rows)):
        if not (cell := key(text)).isdecimal():
            return []
        cells.append(cell)
    return list(map(int, cells)) if len(set(cells)) == len(cells) else []


def _counts_rows(table: Table, column: int) -> bool:
    """Tell whether a column numbers the rows, which may since have been sorted or filtered."""
    if ROW_HEADER.fullmatch(key(table.header[column])):
        return True
    numbers = _identifiers(table, column)
    return len(numbers) >= MIN_COUNTED_ROWS and len(numbers) > MIN_COUNTED_SHARE * np.ptp(numbers)


def _is_text(table: Table, column: int) -> bool:
    """Tell whether a column holds only words. One of numbers with units is refused later."""
    texts = filter(None, (table.text(row, column) for row in table.rows))
    first = next(texts, "")
    return first[:1].isalpha() and number(first) is None and all(t[0].isalpha() for t in texts)


def _image_column(table: Table) -> int:
    """Return the column that names the images: by its header, or else the first that can."""
    named = table.find("image", *filter(IMAGE_HEADER.fullmatch, map(key, table.header)))
    if named is not None or not table.rows:
        return named or 0
    leading = [column for column, text in enumerate(table.rows[0].texts) if text][:2]
    if words := [column for column in leading if number(table.rows[0][column]) is None]:
        return words[0]
    # Numbers may as well be a feature, or the rows' own numbers.
    numbered = [column for column in leading if _identifiers(table, column)]
    named_id = [column for column in numbered if key(table.header[column]) in ID_HEADERS]
    if named_id or (numbered == leading[:1] and not table.header[leading[0]]):
        return (named_id or numbered)[0]
    return table.column("image")


def _feature_columns(
    table: Table, only: Sequence[str] | None, without: Sequence[str | None]
) -> tuple[int, dict[int, str]]:
    """Return the column that names the images, and the features' columns with their names."""
    keys, image = [key(text) for text in table.header], _image_column(table)
    skipped = {"", keys[image], *(key(name) for name in without if name)}
    wanted = None if only is None else {key(name): name for name in only}
    columns, counts = {}, Counter(keys)
    for column, name in enumerate(keys):
        if name in skipped or (wanted is not None and name not in wanted):
            continue
        if wanted is None and _counts_rows(table, column):
            warn(f"{table.path}: left out {table.header[column]}, which only counts the rows")
        elif wanted is None and _is_text(table, column):
            warn(f"{table.path}: left out {table.header[column]}, which holds no numbers")
        else:
            if counts[name] > 1:
                table.column(name)  # It refuses a name that is there twice.
            columns[column] = table.header[column] if wanted is None else wanted[name]
    if not table.rows or not (columns or wanted):
        raise InputError(
            f"{table.path}: holds no features; give the table that `lesion features` wrote"
        )
    return image, columns


def feature_chunks(
    path: Path, only: Sequence[str] | None = None, without: Sequence[str | None] = ()
) -> Iterator[FeatureTable]:
    """Read a table of numbers of any length, `CHUNK_ROWS` at a time.

    The column ``image``, or else the first, names the images.

    Parameters
    ----------
    path : Path
    only : sequence of str, optional
        Reads no other columns, and gives these their spelling. Those that are absent are left out.
    without : sequence of str or None
        Columns that are not features, such as the label.
    """
    header, rows = split_header(rows_by_sheet(path)[0])
    names, seen = header.texts, set()
    width = max(column + 1 for column, name in enumerate(names) if name)
    body = (row for row in rows if row.cells != header.cells)
    table = Table(path, names, list(islice(body, CHUNK_ROWS)))
    image, columns = _feature_columns(table, only, without)
    while table.rows:
        kept = [row for row in table.rows if key(row[image]) not in TOTALS]
        for row in kept:
            if len(row.cells) < width:
                raise InputError(f"{path}: line {row.line} is cut short; complete or remove it")
            if not (name := row[image]):
                raise InputError(f"{path}: line {row.line} names no image; name or remove it")
            if name in seen:
                raise InputError(f"{path}: has the image {name} twice; remove or rename one")
            seen.add(name)
        values = Table(path, names, kept).numbers(list(columns))
        yield FeatureTable([row[image] for row in kept], list(columns.values()), values)
        table = Table(path, names, list(islice(body, CHUNK_ROWS)))


def read_features(
    path: Path, only: Sequence[str] | None = None, without: Sequence[str | None] = ()
) -> FeatureTable:
    """Read all the `feature_chunks` of a table as one."""
    chunks = list(feature_chunks(path, only, without))
    images = [image for chunk in chunks for image in chunk.images]
    return FeatureTable(images, chunks[0].names, np.concatenate([chunk.values for chunk in chunks]))


def _stated_folders(table: Table, images: Sequence[str]) -> list[str]:
    """Return each row's folder, such as ``p1/``, if a column of patients names the images' own."""
    folders = {loose_key(part) for image in images for part in image.split("/")[:-1]}
    for column, name in enumerate(table.header):
        if _FOLDER_HEADER.fullmatch(key(name)):
            patients = {loose_key(row[column]) for row in table.rows}
            if len(patients & folders) > min(len(patients), len(folders)) / 2:
                return [f"{row[column]}/" for row in table.rows]
    return [""] * len(table.rows)


def _image_candidates(table: Table, skipped: Sequence[int]) -> list[list[int]]:
    """Return the columns that may name the images, in groups from the surest to the least sure."""
    headers = {i: key(name) for i, name in enumerate(table.header) if i not in skipped}
    cells = {i: [key(row[i]) for row in table.rows if row[i]] for i in headers}
    named = [i for i, name in headers.items() if IMAGE_HEADER.fullmatch(name)]
    others = [i for i in headers if i not in named and cells[i]]
    numeric = [i for i in others if 2 * sum(map(str.isdecimal, cells[i])) > len(cells[i])]
    # Ages and row numbers fit numbered images by chance, so numbers count only as a last resort.
    unnumbered = [i for i in others if not ROW_HEADER.fullmatch(headers[i])]
    only = [i for i in unnumbered if headers[i]] or unnumbered
    identifiers = [i for i in numeric if headers[i] in ID_HEADERS or [i] == only]
    return [
        [i for i in named if headers[i] == "image"],
        named,
        [i for i in others if i not in numeric],
        [] if named else identifiers,
    ]


def _match_images(table: Table, images: Sequence[str], skipped: Sequence[int]) -> list[Match]:
    """Match `images` in the column that names them. Two columns that disagree are refused."""
    folders = _stated_folders(table, images)

    def matches(column: int) -> list[Match]:
        cells = zip(folders, (row[column] for row in table.rows), strict=True)
        return match(images, [cell if _SLASH.search(cell) else to + cell for to, cell in cells])

    for columns in _image_candidates(table, skipped):
        found = {column: matches(column) for column in columns}
        counts = {i: sum(bool(one.found or one.contested) for one in found[i]) for i in columns}
        if not any(counts.values()):
            continue
        best = max(columns, key=counts.__getitem__)
        for other in columns:
            pairs = zip(found[best], found[other], strict=True)
            if any(a.found and b.found and set(a.found).isdisjoint(b.found) for a, b in pairs):
                raise InputError(
                    f"{table.path}: both {table.header[best]} and {table.header[other]} could name"
                    " the images; call the one that does `image`"
                )
        return found[best]
    return [Match() for _ in images]


def _rows_of(table: Table, names: Sequence[str], matches: list[Match]) -> list[list[Row]]:
    """Return the rows of each of `names`, and refuse a row that could mean two."""
    for name, own in zip(names, matches, strict=True):
        if own.contested and not own.found:
            row, rival = own.contested
            raise InputError(
                f"{table.path}: line {table.rows[row].line} could mean {name} or {names[rival]};"
                " write the name as it stands here"
            )
    return [[table.rows[position] for position in own.found] for own in matches]


def image_rows(table: Table, images: Sequence[str], skipped: Sequence[int] = ()) -> list[list[Row]]:
    """Return each image's rows. The columns `skipped` are known not to name the images."""
    return _rows_of(table, images, _match_images(table, images, skipped))


def agreed_value(table: Table, name: str, rows: list[Row], column: int) -> str | None:
    """Return what the rows of `name` say in `column`, if they say anything and agree."""
    said = {key(text): row for row in rows if (text := table.text(row, column))}
    if len(said) > 1:
        one, other, *_ = said.values()
        raise InputError(
            f"{table.path}: {name} is {one[column]!r} on line {one.line} but {other[column]!r} on"
            f" line {other.line}; keep one"
        )
    return next((row[column] for row in said.values()), None)


def read_loss(path: Path, classes: Sequence[str]) -> np.ndarray:
    """Read the cost of each decision (column) for each true class (row), in `classes`' order."""
    rows, wanted = list(rows_by_sheet(path)[0]), [key(name) for name in classes]
    keys = [[key(text) for text in row.texts] for row in rows]
    top = next((index for index, cells in enumerate(keys) if set(wanted) <= set(cells)), None)
    if top is None:
        raise InputError(
            f"{path}: no row names the classes {', '.join(classes)}; put them along the top for the"
            " decision, and down the left for the truth"
        )
    # R writes no cell in the corner.
    shift = int(keys[top][0] in wanted and len(keys[-1]) > len(keys[top]))
    table = Table(path, [""] * shift + rows[top].texts, rows[top + 1 :])
    columns = [table.column(name) for name in classes]
    others = (i for i in range(len(table.header)) if i not in columns)
    named = (i for i in others if any(key(row[i]) in wanted for row in table.rows))
    left, ordered = next(named, None), []
    for name in classes:
        own = [row for row in table.rows if left is not None and key(row[left]) == key(name)]
        if len({tuple(row[column] for column in columns) for row in own}) != 1:
            raise InputError(f"{path}: needs one row that begins with {name}, the true class")
        ordered.append(own[0])
    table = Table(path, table.header, ordered)
    loss = table.numbers(columns)
    table.check_marks(columns)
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

"""Reading each image's diagnosis, and its other cells, from a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuskin.errors import InputError, UsageError, listed
from gpuskin.io.naming import key, spelling
from gpuskin.io.sheets import SAMPLE_ROWS, Row, Table, read_table, rows_by_sheet
from gpuskin.io.tables import IMAGE_HEADER, agreed_value, image_rows

# What a column for one class holds, for an image that is of that class and for one that is not.
YES, NO = ("1", "x", "×", "✓", "✔", "true", "yes", "y"), ("0", "false", "no", "n")


@dataclass(frozen=True)
class Labels:
    """The images that have a label, and their rows of the table.

    Attributes
    ----------
    table : Table
    targets : list of str
        The headers of the columns that the labels come from.
    rows : list of int
        The images' positions among all that were asked for.
    images, classes : list of str
        Spellings of a class that differ only in case or spacing are made one.
    table_rows : list of list of Row
        Each image's rows of `table`.
    unlabelled : list of str
        The other images.
    """

    table: Table
    targets: list[str]
    rows: list[int]
    images: list[str]
    classes: list[str]
    table_rows: list[list[Row]]
    unlabelled: list[str]

    @property
    def target(self) -> str | None:
        """The column of labels, or None if each class has a column."""
        return self.targets[0] if len(self.targets) == 1 else None

    def cells(self, name: str) -> list[str | None]:
        """Return each image's cell in the column `name`, or None where it is blank."""
        column, own = self.table.column(name), zip(self.images, self.table_rows, strict=True)
        return [agreed_value(self.table, image, rows, column) for image, rows in own]


def _labelled_sheet(path: Path, targets: Sequence[str]) -> tuple[Table, list[int]]:
    """Return the table that has the columns `targets`, and those columns."""
    if not targets:
        table = read_table(path)
        named = [column for column, name in enumerate(table.header) if name]
        if len(named) != 2:
            raise InputError(f"{path}: name the column of diagnoses with --target")
        return table, [named[0 if IMAGE_HEADER.fullmatch(key(table.header[named[1]])) else 1]]
    tables, wanted = [], set(map(key, targets))
    if len(wanted) < len(targets):
        raise UsageError("--target names one column twice; give each class's column once")
    for rows in map(list, rows_by_sheet(path)):
        # A title may be the target's name too, but has no other cells beside it.
        heads = [[key(text) for text in row.texts] for row in rows[:SAMPLE_ROWS]]
        tops = [i for i, keys in enumerate(heads) if key(targets[0]) in keys and any(keys[1:])]
        tops.sort(key=lambda top: not wanted <= set(heads[top]))
        tables += [Table(path, rows[top].texts, rows[top + 1 :]) for top in tops[:1]]
    if len(tables) > 1:
        raise InputError(f"{path}: several sheets have a column {targets[0]}; save one by itself")
    table = tables[0] if tables else read_table(path)
    return table, [table.column(target) for target in targets]


def _label(table: Table, image: str, rows: list[Row], columns: list[int]) -> str | None:
    """Return the image's cell in one column or, of several, the header of the marked one."""
    cells = {table.header[column]: agreed_value(table, image, rows, column) for column in columns}
    if len(cells) == 1:
        return next(iter(cells.values()))
    for name, cell in cells.items():
        if cell is not None and key(cell) not in (*YES, *NO):
            raise InputError(
                f"{table.path}: line {rows[0].line} has {cell!r} for {name}; with a --target for"
                " each class, write 1 or X for the image's class, and 0 or nothing for the others"
            )
    marked = [name for name, cell in cells.items() if cell and key(cell) in YES]
    if len(marked) > 1:
        raise InputError(
            f"{table.path}: line {rows[0].line} marks {image} as each of {listed(marked)}; keep one"
        )
    return next(iter(marked), None)


def read_labels(path: Path, images: Sequence[str], targets: Sequence[str]) -> Labels:
    """Find each of `images` in a table, by the rules of `naming.match`, and read its label.

    Parameters
    ----------
    path : Path
    images : sequence of str
    targets : sequence of str
        The column of labels, or a column for each class. It may be empty if the table has only
        one column besides the images' names.
    """
    table, columns = _labelled_sheet(path, targets)
    found, headers = image_rows(table, images, columns), [table.header[one] for one in columns]
    said = [_label(table, image, rows, columns) for image, rows in zip(images, found, strict=True)]
    labels = {index: spelling(label) for index, label in enumerate(said) if label is not None}
    if not labels:
        raise InputError(
            f"{path}: has no {' or '.join(headers)} for any image, such as {images[0]}; put the"
            " images' names in a column `image`"
        )
    commonest = {
        key(text).rstrip("."): text for text, _ in Counter(labels.values()).most_common()[::-1]
    }
    return Labels(
        table=table,
        targets=headers,
        rows=list(labels),
        images=[images[index] for index in labels],
        classes=[commonest[key(text).rstrip(".")] for text in labels.values()],
        table_rows=[found[index] for index in labels],
        unlabelled=[image for index, image in enumerate(images) if index not in labels],
    )

"""What ``--levels`` and ``--sheet`` say of each input: its subject, spacing and exclusion."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from gpuskin.errors import InputError, UsageError, listed
from gpuskin.io.naming import foreign_folders, key, loose_key, match, outer_folders
from gpuskin.io.notes import warn
from gpuskin.io.sheets import NO, YES, Row, is_blank, is_error, number, read_table
from gpuskin.report.study import UserSheet
from gpuskin.study.items import Item

SPACINGS = ("pixel_size", "z_step")
# In --levels, this stands for a level that gets no column.
SKIPPED = "-"
_ROLE = re.compile(r"(pixel|z)[ _-]?(size|step)[ _]*(?:[(\[]?[uμ]m[)\]]?)?|excluded?")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+,(\d\d?|\d{4,})|0,\d+)")
# How specific a row is: the indices of the levels of an input's path that it names, with ITSELF if
# it names the input and not a folder above. A row overrides one whose reach is a subset of its own.
Reach = frozenset[int]
ITSELF = -1


def _role(column: str) -> str | None:
    """Return ``z_step`` for ``Z step (µm)`` and so on, or None for a column of the user's own."""
    found = _ROLE.fullmatch(key(column))
    role = found and (f"{found[1]}_{found[2]}" if found[1] else "exclude")
    return role if role in (*SPACINGS, "exclude") else None


def with_levels(items: Sequence[Item], levels: Sequence[str]) -> list[Item]:
    """Return `items` with the names of their folders as the columns `levels`.

    The last level may be the input itself, if it is so for every input.
    """
    paths = {item.name: PurePosixPath(item.place).parts for item in items if not item.problem}
    shallow = [name for name, parts in paths.items() if len(parts) <= len(levels)]
    for name in shallow:
        if len(paths[name]) < len(levels) or len(shallow) < len(paths):
            raise UsageError(
                f"{name}: lies in fewer folders than --levels {'/'.join(levels)} names; name the"
                " levels below the folder that all inputs share, or move it"
            )

    def columns(item: Item) -> dict[str, str]:
        parts = *PurePosixPath(item.place).parts, *[""] * len(levels)
        return {level: parts[index] for index, level in enumerate(levels) if level != SKIPPED}

    return [replace(item, subject=columns(item)) for item in items]


class Sheet:
    """The table at `path`, matched to `items`.

    A row names an input or a folder above some in the column ``input``, or else gives the values of
    some `levels`. With the inputs' common folder as `root`, it may also name that or one above it.
    """

    def __init__(
        self,
        path: Path,
        items: Sequence[Item],
        root: Path | None = None,
        levels: Sequence[str] = (),
    ) -> None:
        self.path, self.levels = path, levels
        self._table = table = read_table(path)
        found = {index: table.find(name) for index, name in enumerate(levels) if name != SKIPPED}
        self._levels = {index: column for index, column in found.items() if column is not None}
        self._input = table.find("input", "image")
        if self._input is None and not self._levels:
            self._input = table.column("input")
        columns = {table.column(name) for name in table.header if name}
        self._columns = sorted(columns - {self._input, *self._levels.values()})
        self._rows: dict[str, list[tuple[Reach, Row]]] = defaultdict(list)
        named = [row for row in table.rows if self._input is not None and row[self._input]]
        self._match_names(named, items, root)
        self._match_levels(items)
        self.row_names = set(map(self._name, table.rows))
        used = {row.line for rows in self._rows.values() for _, row in rows}
        strays = [
            f"{self._name(row)!r} on line {row.line}" for row in table.rows if row.line not in used
        ]
        if strays:
            warn(f"{path}: no input matches {listed(strays, most=20)}")

    def _name(self, row: Row) -> str:
        named = row[self._input] if self._input is not None else ""
        return named or "/".join(row[column] for column in self._levels.values())

    def _match_names(self, rows: list[Row], items: Sequence[Item], root: Path | None) -> None:
        cells = list(map(self._name, rows))
        folders = (part for cell in cells for part in re.split(r"[/\\]", cell))
        outer = outer_folders(root, folders) if root else ""
        # A row may also name the root or folders above it. Those get indices below ITSELF.
        self._outer = range(ITSELF - outer.count("/"), ITSELF)
        lineages = {}
        for item in items:
            path = PurePosixPath(outer + item.name)
            lineages[item.name] = [*map(str, path.parents[-2::-1]), str(path)]
        known = list(dict.fromkeys(name for lineage in lineages.values() for name in lineage))
        matches = dict(zip(known, match(known, cells), strict=True))
        for name, own in matches.items():
            if own.contested and not own.found:
                position, rival = own.contested
                raise InputError(
                    f"{self.path}: line {rows[position].line} could mean {name} or"
                    f" {known[rival]}; write the name as it stands here"
                )
        if root:
            above = root.parents[outer.count("/") - 1] if outer else root
            paths = {at: above / name for name, own in matches.items() for at in own.found}
            self._check_same_patient(rows, paths)
        for name, lineage in lineages.items():
            depths = [*self._outer, *range(name.count("/") + 1)]
            for count, folder in enumerate(lineage, 1):
                reach = frozenset([*depths[:count], *[ITSELF] * (count == len(lineage))])
                self._rows[name] += [(reach, rows[at]) for at in matches[folder].found]

    def _check_same_patient(self, rows: list[Row], paths: dict[int, Path]) -> None:
        """Refuse a sheet whose rows may have been matched to another patient's inputs.

        With rows for ``anna/x`` and ``bob/y``, the input ``carl/x`` would get Anna's row by its
        file name. `paths` has the input or folder that each row matched, by the row's position.
        """
        folders = {foreign_folders(self._name(rows[at]), path) for at, path in paths.items()}
        if len(folders) != 1 or not (folder := folders.pop()):
            return
        first = min(paths)
        others = (foreign_folders(self._name(row), paths[first]) for row in rows)
        if any(other[: len(folder)] != folder[: len(other)] for other in others):
            raise InputError(
                f"{self.path}: line {rows[first].line} names {self._name(rows[first])},"
                f" which may be another patient's; write the folders of {paths[first]} as they are"
            )

    def _match_levels(self, items: Sequence[Item]) -> None:
        def stated(row: Row) -> dict[int, str]:
            return {index: loose_key(row[at]) for index, at in self._levels.items() if row[at]}

        # The rows without an input's name, by the levels that they fill in and then by the values.
        unnamed: dict[tuple, dict[tuple, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for row in self._table.rows:
            if (values := stated(row)) and not (self._input is not None and row[self._input]):
                unnamed[tuple(values)][tuple(values.values())].append(row)
        for item in items:
            own = dict(enumerate(map(loose_key, PurePosixPath(item.place).parts)))
            for _, row in self._rows[item.name]:
                if any(own.get(index, value) != value for index, value in stated(row).items()):
                    raise InputError(
                        f"{self.path}: line {row.line} contradicts the folders of"
                        f" {item.name}; correct it, or rename the columns that --levels names too"
                    )
            for levels, rows in unnamed.items():
                found = rows.get(tuple(map(own.get, levels)), ())
                self._rows[item.name] += [
                    (frozenset([*self._outer, *levels]), row) for row in found
                ]

    def _value(self, item: Item, column: int) -> str:
        """Return what the most specific rows that have a value in `column` say of `item`."""
        table, said = self._table, []
        is_setting = _role(table.header[column])
        for reach, row in self._rows[item.name]:
            text = table.typed(row, column)
            if is_setting and is_error(text):
                raise InputError(
                    f"{table.path}: line {row.line} has {text!r} for {table.header[column]}; write"
                    " its value, or leave the cell empty"
                )
            if text and not (is_setting and is_blank(text)):
                said.append((reach, row))
        best = {key(row[column]): row for reach, row in said if not any(reach < r for r, _ in said)}
        if len(best) > 1:
            one, other, *_ = best.values()
            raise InputError(
                f"{table.path}: {item.name} is {one[column]!r} on line {one.line} but"
                f" {other[column]!r} on line {other.line}; keep one"
            )
        return next((row[column] for row in best.values()), "")

    def rows_of(self, name: str) -> set[str]:
        """Return the names of the rows that apply to the input `name`."""
        return {self._name(row) for _, row in self._rows[name]}

    def described(self, item: Item) -> Item:
        """Return `item` with what the sheet says of it."""
        subject, excluded = dict(item.subject), False
        spacing: dict[str, float] = {}
        for at in self._columns:
            column, text = self._table.header[at], self._value(item, at)
            role, said = (
                _role(column),
                f"{self.path}: has {text!r} as the {column} of {item.name}",
            )
            if role is None:
                subject[column] = text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text
            elif text and role == "exclude":
                if key(text) not in (*YES, *NO):
                    raise InputError(f"{said}; write yes or no, and any reason in another column")
                excluded = key(text) in YES
            elif text:
                if (size := number(text)) is None or size <= 0:
                    raise InputError(f"{said}; write a positive number of µm, with no unit")
                if spacing.setdefault(role, size) != size:
                    raise InputError(f"{said}, but {spacing[role]:g} in another column; keep one")
        return replace(item, subject=subject, spacing=spacing, excluded=excluded)

    def warn_of_unknown(self, items: Sequence[Item]) -> None:
        """Warn of the items that `described` gave no value in any of the user's own columns."""
        header = self._table.header
        own = [header[at] for at in self._columns if not _role(header[at])]
        unknown = [
            one.name for one in items if not (one.excluded or any(map(one.subject.get, own)))
        ]
        if own and unknown:
            warn(f"{self.path}: says nothing of the subject of {listed(unknown)}")

    def for_page(self) -> UserSheet:
        """Return the sheet for the review page, which offers it for download with exclusions."""
        table = self._table
        position = {row.line: index for index, row in enumerate(table.rows)}
        excluding = (at for at in self._columns if _role(table.header[at]) == "exclude")
        return UserSheet(
            header=table.header,
            rows=[row.texts for row in table.rows],
            input_column=self._input,
            exclude_column=next(excluding, None),
            rows_of={
                name: [position[row.line] for reach, row in rows if ITSELF in reach]
                for name, rows in self._rows.items()
            },
        )


def rows_with_sheet(table: Path, names: Sequence[str], sheet: Path) -> list[Item]:
    """Return what `sheet` says of `names`, which are the rows of a table of features."""
    items = [Item(table, name, "") for name in names]
    return list(map(Sheet(sheet, items).described, items))

"""Which images belong together in a validation: those of one patient or lesion, and copies."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice, pairwise, zip_longest
from pathlib import Path

import numpy as np

from gpuskin.cohort import identifiers
from gpuskin.cohort.folders import folders_at, folders_of, patient_folders
from gpuskin.cohort.identifiers import Cells, Kind, identities, identity
from gpuskin.cohort.labels import Labels
from gpuskin.cohort.likeness import likeliest_identifier
from gpuskin.errors import InputError
from gpuskin.io.naming import key
from gpuskin.io.notes import warn
from gpuskin.io.sheets import SAMPLE_ROWS, Row, Table, number, rows_by_sheet, split_header
from gpuskin.io.tables import IMAGE_HEADER, FeatureTable, image_rows
from gpuskin.learn.groups import first_with_same, joined
from gpuskin.lesion.columns import CHECKS, copies, family_of

NONE, IMAGE, FOLDER = "none", "image", re.compile(r"folders? ?([1-9]?)")
COPIES = "copies of one photograph"
# In a column of merged cells, at least this share of the names have a blank below them, and at
# least this share of them differ.
MERGED_SHARE, DISTINCT_SHARE = 1 / 3, 2 / 3


@dataclass(frozen=True)
class Grouping:
    """Each image's group, as ``int (n,)`` from 0, and what the groups were made `by`.

    `codes` has each image's patient or lesion, by the column or folder that names it.
    """

    groups: np.ndarray
    by: tuple[str, ...]
    codes: Mapping[str, Cells] = field(default_factory=dict)

    @property
    def figures(self) -> dict[str, object]:
        """What a summary says of it."""
        return {"groups": len(set(self.groups)), "grouped_by": " and ".join(self.by) or NONE}

    def identifiers(self) -> list[str | None]:
        """Return the first of each image's `codes`, or None if it has none."""
        own = zip([None] * len(self.groups), *self.codes.values(), strict=True)
        return [next(filter(None, codes), None) for codes in own]

    def subject(self, table: Path) -> str:
        """Return ``labels.csv, grouped by ...``, to begin an error that the groups may cause."""
        return f"{table}, grouped by {' and '.join(self.by)}" if self.by else str(table)


def _first_cells(table: Table, found: Sequence[list[Row]], name: str) -> list[str | None]:
    column = table.header.index(name)
    return [next(filter(None, (row[column] for row in rows)), None) for rows in found]


def other_columns(path: Path, images: Sequence[str], asked: str | None) -> dict[str, Cells]:
    """Return the cells of `images` in a table of measures, in its columns that are no measures."""
    header, rows = split_header(rows_by_sheet(path)[0])
    head = list(islice(rows, SAMPLE_ROWS))

    def is_measure(column: int, name: str) -> bool:
        if IMAGE_HEADER.fullmatch(key(name)):  # Images may have names such as 12.1.
            return False
        fractions = ((number(row[column]) or 0) % 1 > 0 for row in head)
        return bool(family_of(name) or name in CHECKS or any(fractions))

    kept = [
        column
        for column, name in enumerate(header.texts)
        if identifiers.kind_of_header(name)
        or key(name) == key(asked or "")
        or not is_measure(column, name)
    ]
    if len(kept) < 2:  # It has only the images' names.
        return {}
    narrow = [Row(row.line, [row[column] for column in kept]) for row in chain(head, rows)]
    table = Table(path, [header[column] for column in kept], narrow)
    found = image_rows(table, images)
    return {name: _first_cells(table, found, name) for name in table.header if name}


def _unmerged(labels: Labels, name: str) -> Cells | None:
    """Return a column with its blanks filled from above, if it looks like one of merged cells."""
    table, column = labels.table, labels.table.header.index(name)
    cells = [row[column] for row in table.rows]
    named = list(filter(None, cells))
    gaps = sum(bool(above) and not below for above, below in pairwise(cells))
    repeats = any(above and above == below for above, below in pairwise(cells))
    distinct = len(set(named)) >= DISTINCT_SHARE * len(named)
    if not cells[0] or repeats or not distinct or gaps < MERGED_SHARE * len(named):
        return None
    filled: Iterator[str] = accumulate(cells, lambda above, cell: cell or above)
    by_line = {row.line: cell for row, cell in zip(table.rows, filled, strict=True)}
    return [by_line[rows[0].line] for rows in labels.table_rows]


def _identifies(header: str, codes: Cells, kind: Kind) -> bool:
    """Tell whether a column such as `case` or `lesion` holds identifiers, not types or sites."""
    if kind == "lesion" and not re.search(r"\d", "".join(filter(None, codes))):
        return False
    # `hospital_id` may be a patient's number in the hospital, or the hospital's own.
    if identifiers.names_no_patient(header) and not identifiers.is_patient_sized(codes):
        return False
    return not identifiers.is_category(codes)


def _restarts(codes: Cells, patients: Cells) -> bool:
    """Tell whether lesions or cases are numbered anew for each patient."""
    pairs = [pair for pair in zip(codes, patients, strict=True) if all(pair)]
    rows, owners = (Counter(code for code, _ in some) for some in (pairs, set(pairs)))
    shared = [owners[code] > 1 for code in rows if rows[code] > 1]
    # If no patient has two codes, the column is only a coarser grouping.
    return sum(shared) > len(shared) / 2 and len(set(pairs)) > len({owner for _, owner in pairs})


def _by_folder(folders: Cells) -> dict[str, Cells]:
    example = next(filter(None, folders), None)
    return {f"folders such as {example}": identities(folders)} if example else {}


class _Sources:
    """The columns and folders that may say whose an image is."""

    def __init__(self, labels: Labels, more: Mapping[str, Cells]) -> None:
        self.labels = labels
        names = [name for name in labels.table.header if name and name not in labels.targets]
        own = {name: _first_cells(labels.table, labels.table_rows, name) for name in names}
        self.own = {name for name, cells in own.items() if any(cells) or name not in more}
        self.columns = own | {name: cells for name, cells in more.items() if name not in self.own}
        self.stems = [re.split(r"[/\\]", image)[-1] for image in labels.images]

    def codes(self, name: str) -> Cells:
        """Return the identity that a column gives each image."""
        # Public sets give a lesion_id to only some images, which looks like merged cells.
        may_be_merged = name in self.own and identifiers.kind_of_header(name) != "lesion"
        if merged := may_be_merged and _unmerged(self.labels, name):
            warn(f"{name} seems to have merged cells, so each blank is grouped with the row above")
        return identities(merged or self.columns[name])

    def of_kind(self, kind: Kind) -> Iterator[str]:
        """Yield the columns that identify a `kind`."""
        for name, cells in self.columns.items():
            if IMAGE_HEADER.fullmatch(key(name)) or not any(cells):
                continue
            if identifiers.kind_of_column(name, cells) == kind:
                yield name

    def asked(self, group: str) -> dict[str, Cells]:
        """Return the identities that ``--group`` asks for. A column called `folder` is a column."""
        for name in self.columns:
            if key(name) == key(group) and key(name) != IMAGE:
                return {f"the column {name}": self.codes(name)}
        if key(group) == IMAGE:
            return {}
        if folder := FOLDER.fullmatch(key(group)):
            level = int(folder[1] or 1)
            if not any(folders := folders_at(self.labels.images, level)):
                raise InputError(f"no image lies {level} folders deep; give another --group")
            return _by_folder(folders)
        self.labels.table.column(group)  # It refuses a column that is not there.
        raise InputError(f"--group {group} is the target; give another --group")

    def _paths(self) -> dict[str, Cells]:
        """Return the patients that the images' folders and file names show."""
        images, classes = self.labels.images, self.labels.classes
        described = (c for name, c in self.columns.items() if identifiers.names_no_patient(name))
        others = {identity(cell) for cells in (classes, *described) for cell in set(cells)}
        in_names = list(map(identifiers.patient_in_file_name, self.stems))
        named = list(filter(None, in_names))
        # A camera's names, such as P1010023, look like patients' but never repeat.
        if len(named) <= len(images) / 2 or len(set(named)) == len(named):
            return _by_folder(patient_folders(images, classes, others))
        found: dict[str, Cells] = {"the patient in the file's name": in_names}
        with suppress(InputError):  # Unclear folders do not matter if the names tell.
            found |= _by_folder(patient_folders(images, classes, others))
        return found

    def found(self) -> dict[str, Cells]:
        """Return every identity that the columns or the paths give."""
        found = {f"the column {name}": self.codes(name) for name in self.of_kind("patient")}
        if found and all(map(any, zip(*found.values(), strict=True))):
            return found
        found |= self._paths()
        kinds: tuple[Kind, ...] = ("uncertain", "lesion")
        for kind in kinds:
            patients = list(found.values())
            for name in self.of_kind(kind):
                codes = self.codes(name)
                if _identifies(name, codes, kind) and not any(
                    _restarts(codes, p) for p in patients
                ):
                    found[f"the column {name}"] = codes
        return found

    def _candidates(self) -> Iterator[tuple[str, Cells]]:
        names: list[tuple[str, Cells]] = [("file's name", self.stems)]
        for name, cells in self.columns.items():
            # Few patients share a date of birth or of a visit, so a date can identify one.
            dated = identifiers.is_date(next(filter(None, cells), ""))
            if identifiers.kind_of_header(name):
                names.append((name, cells))
            elif identifiers.names_no_patient(name) or (
                identifiers.names_a_trait(name) and not dated
            ):
                continue
            merged = _unmerged(self.labels, name) if name in self.own else None
            yield f"the column {name}", merged or cells
        for folders in zip_longest(*(folders_of(image)[::-1] for image in self.labels.images)):
            yield f"folders such as {next(filter(None, folders), '')}", folders
            names.append(("folder's name", folders))
        for name, cells in names:
            for pieces in dict.fromkeys(zip(*map(identifiers.pieces, cells), strict=True)):
                yield f"a part of the {name}, such as {next(filter(None, pieces), '')}", pieces

    def unexplained(self) -> list[tuple[str, Cells]]:
        """Return the columns, the folders and the parts of names that could be identifiers."""
        return [
            (name, identities(cells))
            for name, cells in self._candidates()
            if not identifiers.are_classes_or_sources(cells)
        ]


def find_groups(
    labels: Labels,
    group: str | None,
    features: FeatureTable | None = None,
    more: Mapping[str, Cells] | None = None,
) -> Grouping:
    """Group the labelled images, so that no patient is on both sides of a test.

    Parameters
    ----------
    labels : Labels
    group : str or None
        The value of ``--group``: a column, ``folder``, ``image`` or ``none``. Without it, every
        column and folder that identifies a patient or a lesion is used.
    features : FeatureTable, optional
        The labelled images' rows. They reveal copies, and identifiers under unknown headers.
    more : mapping of str to sequence of str, optional
        The images' cells in columns of other tables.

    Raises
    ------
    InputError
        If `group` names nothing, or if the folders may or may not be patients.
    """
    sources, count = _Sources(labels, more or {}), len(labels.images)
    if group is not None and key(group) == NONE:
        return Grouping(np.arange(count), ())
    codes = sources.found() if group is None else sources.asked(group)
    links = {name: first_with_same(cells) for name, cells in codes.items()}
    if features is not None:
        links[COPIES] = copies(features.values, features.names)
        others, classes = [] if group else sources.unexplained(), labels.classes
        while found := likeliest_identifier(
            others, features.values, classes, joined(count, [*links.values()])
        ):
            name, cells = found
            codes[name], links[name] = cells, first_with_same(cells)
            others = [other for other in others if other[0] != name]
            warn(
                f"images that share {name} look alike, so they are taken for one patient's; if"
                " they are not, give --group"
            )
    groups, by = np.arange(count), []
    for name, pairs in links.items():
        # A source that only repeats an earlier one is not worth naming.
        if (groups[pairs[0]] != groups[pairs[1]]).any() or (group and name in codes):
            by.append(name)
            groups = joined(count, [first_with_same(groups.tolist()), pairs])
    unnamed = sum(not any(own) for own in zip(*codes.values(), strict=True))
    if unnamed and not set(by).isdisjoint(codes):
        warn(f"{unnamed:,} of {count:,} images have no patient or lesion, so each counts as one")
    for name in sources.of_kind("patient") if group else ():
        first, second = first_with_same(identities(sources.columns[name]))
        if (groups[first] != groups[second]).any():
            warn(f"--group {group} divides the images of one {name}, which can flatter the scores")
    return Grouping(groups, tuple(by), codes)

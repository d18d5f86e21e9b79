"""Which images belong together in a validation: those of one patient or lesion, and copies."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from gpuskin.cohort import identifiers
from gpuskin.cohort.folders import folders_at, patient_folders
from gpuskin.cohort.identifiers import Cells, Kind, identity
from gpuskin.cohort.labels import Labels
from gpuskin.cohort.likeness import likeliest_identifier
from gpuskin.errors import InputError
from gpuskin.io.naming import key
from gpuskin.io.notes import warn
from gpuskin.io.sheets import Row, Table, rows_by_sheet, split_header
from gpuskin.io.tables import IMAGE_HEADER, FeatureTable, image_rows
from gpuskin.learn.groups import first_with_same, joined
from gpuskin.lesion.columns import copies

NONE, IMAGE, FOLDER = "none", "image", re.compile(r"folders? ?([1-9]?)")
COPIES = "copies of one photograph"
# A patient's code is looked for in up to this many words or numbers at the start of a file's name.
NAME_WORDS = 3
# In a column of merged cells, at least this share of the names have a blank below them, and at
# least this share of them differ.
MERGED_SHARE, DISTINCT_SHARE = 1 / 3, 2 / 3


@dataclass(frozen=True)
class Grouping:
    """Each image's group, as ``int (n,)`` from 0, and what the groups were made `by`."""

    groups: np.ndarray
    by: tuple[str, ...]

    @property
    def figures(self) -> dict[str, object]:
        """What a summary says of it."""
        return {"groups": len(set(self.groups)), "grouped_by": " and ".join(self.by) or NONE}

    def subject(self, table: Path) -> str:
        """Return ``labels.csv, grouped by ...``, to begin an error that the groups may cause."""
        return f"{table}, grouped by {' and '.join(self.by)}" if self.by else str(table)


def _first_cells(table: Table, found: Sequence[list[Row]], name: str) -> list[str | None]:
    column = table.header.index(name)
    return [next(filter(None, (row[column] for row in rows)), None) for rows in found]


def identifying_columns(path: Path, images: Sequence[str], asked: str | None) -> dict[str, Cells]:
    """Return the cells of `images` in those columns of another table that may identify someone."""
    header, rows = split_header(rows_by_sheet(path)[0])
    wanted = key(asked) if asked else None
    names = [one for one in header.texts if identifiers.kind_of_header(one) or key(one) == wanted]
    if not names:
        return {}
    table = Table(path, header.texts, list(rows))
    found = image_rows(table, images)
    return {name: _first_cells(table, found, name) for name in names}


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
    return {f"folders such as {example}": list(map(identity, folders))} if example else {}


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
        return list(map(identity, merged or self.columns[name]))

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

    def unexplained(self) -> dict[str, Cells]:
        """Return the columns and the parts of file names that could be identifiers."""
        found: dict[str, Cells] = {}
        for name, cells in self.columns.items():
            if not (identifiers.names_no_patient(name) or identifiers.names_a_trait(name)):
                merged = _unmerged(self.labels, name) if name in self.own else None
                found[f"the column {name}"] = list(map(identity, merged or cells))
        words = [(identity(stem) or "").split() for stem in self.stems]
        for count in range(1, NAME_WORDS + 1):
            starts = [" ".join(own[:count]) for own in words]
            found[f"the start of the file's name, such as {starts[0]}"] = starts
        return found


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
    identities = sources.found() if group is None else sources.asked(group)
    links = {name: first_with_same(codes) for name, codes in identities.items()}
    if features is not None:
        links[COPIES] = copies(features.values, features.names)
        if group is None:
            known, columns = joined(count, list(links.values())), sources.unexplained()
            if name := likeliest_identifier(columns, features.values, labels.classes, known):
                warn(f"images that share {name} look alike, so they are taken for one patient's")
                identities[name], links[name] = columns[name], first_with_same(columns[name])
    groups, by = np.arange(count), []
    for name, pairs in links.items():
        # A source that only repeats an earlier one is not worth naming.
        if (groups[pairs[0]] != groups[pairs[1]]).any() or (group and name in identities):
            by.append(name)
            groups = joined(count, [first_with_same(groups.tolist()), pairs])
    unnamed = sum(not any(codes) for codes in zip(*identities.values(), strict=True))
    if unnamed and not set(by).isdisjoint(identities):
        warn(f"{unnamed:,} of {count:,} images have no patient or lesion, so each counts as one")
    for name in sources.of_kind("patient") if group else ():
        first, second = first_with_same(list(map(identity, sources.columns[name])))
        if (groups[first] != groups[second]).any():
            warn(f"--group {group} divides the images of one {name}, which can flatter the scores")
    return Grouping(groups, tuple(by))

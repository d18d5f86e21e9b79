"""Which images belong together in a validation: those of one patient or lesion, and copies."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpuskin.cohort import identifiers
from gpuskin.cohort.folders import folders_at, patient_level
from gpuskin.cohort.identifiers import Kind, identity
from gpuskin.cohort.labels import Labels
from gpuskin.errors import InputError
from gpuskin.io.naming import key
from gpuskin.io.notes import warn
from gpuskin.io.sheets import Row, Table, rows_by_sheet, split_header
from gpuskin.io.tables import IMAGE_HEADER, image_rows
from gpuskin.learn.groups import first_with_same, joined

Cells = Sequence[str | None]
NONE, IMAGE, FOLDER = "none", "image", re.compile(r"folders? ?([1-9]?)")
COPIES = "copies of one photograph"
# A column of merged cells has a blank below at least this share of its names.
MERGED_SHARE = 1 / 3
# No one lesion has more than this share of a study's images.
CATEGORY_SHARE = 1 / 4


@dataclass(frozen=True)
class Grouping:
    """Each image's group, as ``int (n,)`` from 0, and what the groups were made `by`."""

    groups: np.ndarray
    by: tuple[str, ...]

    @property
    def figures(self) -> dict[str, object]:
        """Its keys in a summary."""
        return {"groups": len(set(self.groups)), "grouped_by": " and ".join(self.by) or NONE}

    def subject(self, table: Path) -> str:
        """Return how an error that the groups may have caused names the labels' `table`."""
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


def _unmerged(name: str, codes: Cells, lines: Sequence[int]) -> Cells:
    """Fill blanks from the row above, if the column names each patient only in their first row."""
    order = np.argsort(lines, kind="stable").tolist()
    named = [code for code in codes if code]
    gaps = sum(bool(codes[above]) and not codes[below] for above, below in pairwise(order))
    if not codes[order[0]] or len(set(named)) < len(named) or gaps < MERGED_SHARE * len(named):
        return codes
    warn(f"{name} seems to have merged cells, so each blank is grouped with the row above it")
    filled = list(codes)
    for above, below in pairwise(order):
        filled[below] = filled[below] or filled[above]
    return filled


def _is_category(codes: Cells, kind: Kind) -> bool:
    """Tell whether a column such as `case` or `lesion` holds types or sites, and no identifiers."""
    counts = Counter(filter(None, codes))
    if not counts or max(counts.values()) > CATEGORY_SHARE * len(codes):
        return True
    return kind == "lesion" and not any(map(str.isdecimal, "".join(counts)))


def _restarts(codes: Cells, patients: Cells) -> bool:
    """Tell whether lesions or cases are numbered anew for each patient."""
    pairs = [pair for pair in zip(codes, patients, strict=True) if all(pair)]
    rows, owners = (Counter(code for code, _ in some) for some in (pairs, set(pairs)))
    shared = [owners[code] > 1 for code in rows if rows[code] > 1]
    # If no patient has two codes, the column is only a coarser grouping.
    return sum(shared) > len(shared) / 2 and len(set(pairs)) > len({owner for _, owner in pairs})


class _Sources:
    """The columns and folders that may say whose an image is."""

    def __init__(self, labels: Labels, more: Mapping[str, Cells]) -> None:
        self.labels = labels
        names = [name for name in labels.table.header if name and name not in labels.targets]
        own = {name: _first_cells(labels.table, labels.table_rows, name) for name in names}
        self.columns = own | {name: cells for name, cells in more.items() if name not in own}

    def codes(self, name: str) -> Cells:
        """Return the identity that a column gives each image."""
        lines = [rows[0].line for rows in self.labels.table_rows]
        codes = list(map(identity, self.columns[name]))
        return _unmerged(name, codes, lines) if name in self.labels.table.header else codes

    def of_kind(self, kind: Kind) -> Iterator[str]:
        """Yield the columns that identify a `kind`."""
        for name, cells in self.columns.items():
            if IMAGE_HEADER.fullmatch(key(name)) or not any(cells):
                continue
            if identifiers.kind_of_column(name, cells) == kind:
                yield name

    def asked(self, group: str) -> dict[str, Cells]:
        """Return the identities that ``--group`` asks for. A column goes before a keyword."""
        for name in self.columns:
            if key(name) == key(group) and key(name) != IMAGE:
                return {f"the column {name}": self.codes(name)}
        if key(group) == IMAGE:
            return {}
        if folder := FOLDER.fullmatch(key(group)):
            return self._folders(int(folder[1] or 1))
        self.labels.table.column(group)  # It refuses a column that is not there.
        raise InputError(f"--group {group} is the target; give another --group")

    def _folders(self, level: int) -> dict[str, Cells]:
        folders = folders_at(self.labels.images, level)
        if not (example := next(filter(None, folders), None)):
            raise InputError(f"no image lies {level} folders deep; give another --group")
        return {f"folders such as {example}": [name and identity(name) for name in folders]}

    def _paths(self) -> dict[str, Cells]:
        """Return the patients that the images' folders or file names show."""
        images, classes = self.labels.images, self.labels.classes
        prefixes = [identifiers.patient_in_file_name(re.split(r"[/\\]", one)[-1]) for one in images]
        if all(prefixes):
            return {"the patient in the file's name": prefixes}
        described = (c for name, c in self.columns.items() if identifiers.names_no_patient(name))
        others = {identity(cell) for cells in (classes, *described) for cell in set(cells)}
        level = patient_level(images, classes, others)
        return self._folders(level) if level else {}

    def found(self) -> dict[str, Cells]:
        """Return every identity that the columns or the paths give."""
        found = {f"the column {name}": self.codes(name) for name in self.of_kind("patient")}
        if not found or not all(map(any, zip(*found.values(), strict=True))):
            found |= self._paths()
        kinds: tuple[Kind, ...] = ("uncertain", "lesion")
        for kind in kinds:
            patients = list(found.values())
            for name in self.of_kind(kind):
                codes = self.codes(name)
                if not (_is_category(codes, kind) or any(_restarts(codes, p) for p in patients)):
                    found[f"the column {name}"] = codes
        return found


def find_groups(
    labels: Labels,
    group: str | None,
    copies: np.ndarray | None = None,
    more: Mapping[str, Cells] | None = None,
) -> Grouping:
    """Group the labelled images, so that no patient is on both sides of a test.

    Parameters
    ----------
    labels : Labels
    group : str or None
        The value of ``--group``: a column, ``folder``, ``image`` or ``none``. Without it, every
        column and folder that identifies a patient or a lesion is used.
    copies : ndarray of int, (2, pairs), optional
        The pairs of images that are copies of one photograph.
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
    pairs = {by: first_with_same(codes) for by, codes in identities.items()}
    groups, by = np.arange(count), []
    for name, links in (pairs | ({} if copies is None else {COPIES: copies})).items():
        # A source that only repeats an earlier one is not worth naming.
        if (groups[links[0]] != groups[links[1]]).any() or (group and name in pairs):
            by.append(name)
            groups = joined(count, [first_with_same(groups.tolist()), links])
    unnamed = sum(not any(codes) for codes in zip(*identities.values(), strict=True))
    if unnamed and not set(by).isdisjoint(identities):
        warn(f"{unnamed:,} of {count:,} images have no patient or lesion, so each counts as one")
    for name in sources.of_kind("patient") if group else ():
        first, second = first_with_same(list(map(identity, sources.columns[name])))
        if (groups[first] != groups[second]).any():
            warn(f"--group {group} divides the images of one {name}, which can flatter the scores")
    return Grouping(groups, tuple(by))

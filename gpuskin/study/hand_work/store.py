"""The record of what a study was given by hand, with a copy of each file."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuskin.io.files import reading
from gpuskin.io.output import whole_file, write_text
from gpuskin.study.content import content_of, digest, path_from
from gpuskin.study.items import Request
from gpuskin.study.records import RECORDS, read_stored, record_path
from gpuskin.study.roster import prefix_of

GIVEN_FORMAT = 1
# The record's key, and the folder of the copies.
GIVEN, COPIES = "/given", Path(RECORDS, "given")


@dataclass(frozen=True)
class Kept:
    """A file of the user's.

    Attributes
    ----------
    source : str
        Where it lay, as seen from the output folder.
    copy : str
        The name of its copy: its digest, and its extension.
    anchors : sequence of str
        Digests of where the output folder lay then: as an absolute path, and relative to the
        inputs. `source` is trusted only while one of them is the same.
    """

    source: str
    copy: str
    anchors: Sequence[str]


@dataclass(frozen=True)
class Correction:
    """A mask that was drawn for the photograph that has this `name` and this `digest`."""

    name: str
    digest: str
    mask: Kept


class Store:
    """The hand work on record in an output folder, whose inputs lie in `root`.

    Attributes
    ----------
    exists : bool
        Whether there is a record. Release 0.2.0 wrote none, nor does a study without hand work.
    sheet : Kept or None
    rows : dict of str to list of str
        By the inputs' names, the rows that have applied to them since the sheet was given.
    former : dict of str to str
        By their digests, the names of the inputs that the sheet excludes, and of those that have
        gone or changed since it was given.
    levels : sequence of str
    corrections : list of Correction
    """

    def __init__(self, request: Request, root: Path | None) -> None:
        self._out, self._path = request.out, record_path(request.out, request.command, GIVEN)
        self._anchors = [digest(self._out.resolve()), digest(root and path_from(self._out, root))]
        self._to_copy: dict[str, Path] = {}
        stored = read_stored(self._path, GIVEN_FORMAT)
        self.exists = bool(stored)
        self.sheet = _kept(stored["sheet"]) if stored.get("sheet") else None
        self.rows: dict[str, list[str]] = stored.get("rows", {})
        self.former: dict[str, str] = stored.get("former", {})
        self.levels: Sequence[str] = stored.get("levels", ())
        self.corrections = [
            Correction(one["name"], one["digest"], _kept(one["mask"]))
            for one in stored.get("corrections", ())
        ]

    def keep(self, file: Path) -> Kept:
        """Have the next `save` copy `file`."""
        with reading(file):
            name = content_of(file).digest + file.suffix
        self._to_copy[name] = file
        return Kept(path_from(self._out, file), name, self._anchors)

    def copy_of(self, kept: Kept) -> Path:
        """Return the path of a file's copy."""
        return self._out / COPIES / kept.copy

    def source_of(self, kept: Kept) -> Path | None:
        """Return where the user's own file should lie, unless the output has moved away from it.

        Another study's file may then lie at the same relative path.
        """
        if set(self._anchors).isdisjoint(kept.anchors):
            return None
        path = (self._out.resolve() / kept.source).resolve()
        return Path(prefix_of(path, self._out))

    def save(self, even_if_empty: bool = False) -> None:
        """Write the copies and the record, and then remove the copies that are no longer needed."""
        files = [*filter(None, [self.sheet]), *(one.mask for one in self.corrections)]
        for name, file in self._to_copy.items():
            if not (copy := self._out / COPIES / name).exists():
                with whole_file(copy) as partial:
                    shutil.copy(file, partial)
        if files or self.levels or self.exists or even_if_empty:
            stored = {
                "format_version": GIVEN_FORMAT,
                "sheet": self.sheet and _stored(self.sheet),
                "rows": self.rows,
                "former": self.former,
                "levels": self.levels,
                "corrections": [
                    {"name": one.name, "digest": one.digest, "mask": _stored(one.mask)}
                    for one in self.corrections
                ],
            }
            write_text(self._path, json.dumps(stored))
        needed = {*self._to_copy, *(kept.copy for kept in files)}
        for copy in (self._out / COPIES).glob("*"):
            if copy.name not in needed:
                copy.unlink()


def _kept(stored: dict[str, Any]) -> Kept:
    return Kept(stored["source"], Path(stored["copy"]).name, stored["anchors"])


def _stored(kept: Kept) -> dict[str, Any]:
    return {"source": kept.source, "copy": kept.copy, "anchors": kept.anchors}

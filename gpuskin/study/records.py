"""The record of a result: what it was made from, which files it wrote, and what it found.

The guard reads it to know which files are gpuskin's, and the runner to know what is finished.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from gpuskin.errors import InputError
from gpuskin.io.output import plain, write_text
from gpuskin.study.items import Outcome

RECORD_FORMAT = 2
RECORDS = ".gpuskin"
# The key of the record of a study's own tables. No input has this name.
STUDY = "/"


def digest(content: Any) -> str:
    """Return a short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(plain(content)).encode()).hexdigest()[:32]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(path: Path) -> dict[str, Path]:
    """Return an input's files. Their names matter only in a folder, where they give the order."""
    from gpuskin.io.files import series_files
    from gpuskin.io.search import cube_levels

    if not path.is_dir():
        return {"": path}
    files = (file for folder in cube_levels(path) or [path] for file in series_files(folder))
    return {file.relative_to(path).as_posix(): file for file in files}


def content_of(path: Path) -> str:
    """Return a digest of an input's bytes, which stays the same wherever it is moved or copied."""
    if not (files := _files(path)):  # Or all folders of subfolders would be one input.
        raise InputError(f"{path}: holds no images")
    return digest({name: _sha256(file) for name, file in files.items()})


def stamp_of(paths: Iterable[Path]) -> str:
    """Return a digest that changes whenever an input's bytes can have, without reading them."""
    stamps = []
    for path in paths:
        place = path.resolve()
        for name, file in _files(path).items():
            # A copy can keep its modification time, but not its change time.
            status = file.stat()
            stamps.append([place, name, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return digest(stamps)


def places_of(paths: Sequence[Path], folder: Path) -> set[str]:
    """Return digests of where `paths` lie: on the disk, and as seen from the result's `folder`.

    The second still holds after both were moved together. Neither shows a patient's folder.
    """
    absolute = [path.resolve() for path in paths]
    places = {digest(sorted(absolute))}
    with suppress(ValueError):  # No relative path leads to another drive.
        relative = (PurePath(os.path.relpath(path, folder.resolve())) for path in absolute)
        places.add(digest(sorted(path.as_posix() for path in relative)))
    return places


@dataclass(frozen=True)
class Written:
    """A file as gpuskin wrote it."""

    size: int
    modified_ns: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Written":
        """Describe the file at `path`."""
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, _sha256(path))

    def describes(self, path: Path, trust_time: bool = False) -> bool:
        """Tell whether `path` holds these bytes. With `trust_time`, an equal time is proof."""
        try:
            status = path.stat()
            same_time = trust_time and status.st_mtime_ns == self.modified_ns
            return status.st_size == self.size and (same_time or _sha256(path) == self.sha256)
        except OSError:
            return False


@dataclass(frozen=True)
class Member:
    """An input of a study: its place in the output, and its error if it failed."""

    place: str
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Record:
    """One result.

    Attributes
    ----------
    places : sequence of str
        `places_of` its inputs.
    contents : sequence of str
        `content_of` its inputs, and then of their companions.
    stamp : str
        `stamp_of` those files, before they were read.
    settings : str
        A digest of the version, and of the settings and the model that affect the outcome.
    report : bool
        Whether what a report needs was made.
    outputs : mapping of str to Written
        By their paths from the result's folder.
    replaced : mapping of str to Written
        The files that `outputs` take the place of. A kill may have left some of them there.
    outcome : Outcome or None
        For one input of a study.
    members : mapping of str to Member
        For a study: its inputs, by name.
    whole_folder : bool
        For a study: whether its folder was given, so that any input in there belongs to it.
    """

    places: Sequence[str] = ()
    contents: Sequence[str] = ()
    stamp: str = ""
    settings: str = ""
    report: bool = False
    outputs: Mapping[str, Written] = field(default_factory=dict)
    replaced: Mapping[str, Written] = field(default_factory=dict)
    outcome: Outcome | None = None
    members: Mapping[str, Member] = field(default_factory=dict)
    whole_folder: bool = False


def record_path(folder: Path, command: str, key: str) -> Path:
    """Return where a result in `folder` has its record. `key` tells those of one command apart."""
    return folder / RECORDS / f"{digest([command, key])}.json"


def _stored_files(files: Mapping[str, Written]) -> dict[str, list]:
    return {name: [file.size, file.modified_ns, file.sha256] for name, file in files.items()}


def save_record(path: Path, record: Record) -> None:
    """Write `record` in the current format."""
    outcome = record.outcome
    stored: dict[str, Any] = {
        "format_version": RECORD_FORMAT,
        "places": record.places,
        "contents": record.contents,
        "stamp": record.stamp,
        "settings": record.settings,
        "report": record.report,
        "outputs": _stored_files(record.outputs),
        "replaced": _stored_files(record.replaced),
        "members": {name: [one.place, one.error] for name, one in record.members.items()},
        "whole_folder": record.whole_folder,
    }
    if outcome:
        stored["outcome"] = {
            "figures": outcome.figures,
            "extras": outcome.extras,
            "warnings": outcome.warnings,
            "libraries": outcome.libraries,
            "seconds": outcome.seconds,
            "device": outcome.device,
            "device_reason": outcome.device_reason,
        }
    write_text(path, json.dumps(stored))


def read_stored(path: Path, format_version: int) -> dict[str, Any]:
    """Return the JSON at `path`, or nothing if it is missing, damaged or of another version."""

    def with_shared_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # A study holds the names of hundreds of features for each of its photographs.
        return {sys.intern(key): value for key, value in pairs}

    try:
        stored = json.loads(path.read_bytes(), object_pairs_hook=with_shared_keys)
        return stored if stored["format_version"] == format_version else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def stored_outcome(stored: Mapping[str, Any]) -> Outcome:
    """Return the outcome in a record. Format 1 has no warnings."""
    return Outcome(
        figures=stored["figures"],
        extras=stored["extras"],
        warnings=stored.get("warnings", ()),
        libraries=stored["libraries"],
        seconds=stored["seconds"],
        device=stored["device"],
        device_reason=stored.get("device_reason"),
    )


def _files_within(stored: Mapping[str, list]) -> dict[str, Written]:
    """Return the files that a record names, but none that lies outside its folder."""
    return {
        name: Written(size, modified_ns, sha256)
        for name, (size, modified_ns, sha256) in stored.items()
        if not PurePath(name).anchor and ".." not in PurePath(name).parts
    }


def load_record(path: Path) -> Record:
    """Return the record at `path`. One that is missing or damaged is empty, and claims no file."""
    stored = read_stored(path, RECORD_FORMAT)
    try:
        members = stored["members"].items()
        return Record(
            places=stored["places"],
            contents=stored["contents"],
            stamp=stored["stamp"],
            settings=stored["settings"],
            report=stored["report"],
            outputs=_files_within(stored["outputs"]),
            replaced=_files_within(stored["replaced"]),
            outcome=stored_outcome(stored["outcome"]) if "outcome" in stored else None,
            members={name: Member(place, error) for name, (place, error) in members},
            whole_folder=stored["whole_folder"],
        )
    except (KeyError, TypeError, ValueError):
        return Record()

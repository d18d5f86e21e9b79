"""The record of a result: what it was made from, which files it wrote, and what it found."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from gpuskin.io.output import plain, write_text
from gpuskin.study.content import Content, digest, sha256_of
from gpuskin.study.items import Outcome

RECORD_FORMAT = 3
RECORDS = ".gpuskin"
# Record keys for a study's own tables and for live mode's page. No input's name starts with /.
STUDY, LIVE = "/", "/live"
# On Windows st_ctime is the time of creation, so a file can be rewritten and keep its stamp.
STAMPS_SHOW_CHANGES = os.name != "nt"
CHUNK_BYTES, SHA256_DIGITS = 1 << 18, 64


def _crc32_of(path: Path) -> str:
    from imagecodecs import zlibng_crc32

    value = 0
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            value = zlibng_crc32(chunk, value)
    return f"{value:08x}"


@dataclass(frozen=True)
class Written:
    """A file as gpuskin wrote it.

    Its `checksum` only has to show an edit, so it is a CRC-32, which takes a fraction of the time
    of a SHA-256. Release 0.2.0 stored the latter.
    """

    size: int
    modified_ns: int
    checksum: str

    @classmethod
    def of(cls, path: Path) -> "Written":
        """Describe the file at `path`."""
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, _crc32_of(path))

    def describes(self, path: Path, trust_time: bool = False) -> bool:
        """Tell whether `path` holds these bytes. With `trust_time`, an equal time is enough."""
        try:
            status = path.stat()
            same_time = trust_time and status.st_mtime_ns == self.modified_ns
            checksum_of = sha256_of if len(self.checksum) == SHA256_DIGITS else _crc32_of
            return status.st_size == self.size and (same_time or checksum_of(path) == self.checksum)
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
    version : str
        The release that made it.
    made : float
        When, in seconds since 1970.
    places : sequence of str
        Digests of its inputs' paths, from `places_of`.
    inputs : sequence of Content
    companions : mapping of str to Content
        Its other input files, by role.
    sources : mapping of str to Content
        The masks, depth map and model that options named, by their paths from the result's folder.
        A later run that does not name them can still see that they have changed.
    settings : mapping
        The settings that affect the outcome, with a digest of any model.
    spacing : mapping of str to float
        The settings that the sheet gave.
    report : bool
        Whether a report was asked for.
    outputs : mapping of str to Written
        By their paths from the result's folder.
    replaced : mapping of str to Written
        The previous result's files. After a kill, some of them may still be in the folder.
    outcome : Outcome or None
        For one input of a study.
    members : mapping of str to Member
        For a study: its inputs, by name.
    whole_folder : bool
        For a study: whether its folder was given, so that any input in there belongs to it.
    """

    version: str = ""
    made: float = 0
    places: Sequence[str] = ()
    inputs: Sequence[Content] = ()
    companions: Mapping[str, Content] = field(default_factory=dict)
    sources: Mapping[str, Content] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    spacing: Mapping[str, float] = field(default_factory=dict)
    report: bool = False
    outputs: Mapping[str, Written] = field(default_factory=dict)
    replaced: Mapping[str, Written] = field(default_factory=dict)
    outcome: Outcome | None = None
    members: Mapping[str, Member] = field(default_factory=dict)
    whole_folder: bool = False


def record_path(folder: Path, command: str, key: str = "") -> Path:
    """Return where a result in `folder` has its record. `key` tells those of one command apart."""
    return folder / RECORDS / f"{digest([command, key])}.json"


def save_record(path: Path, record: Record) -> None:
    """Write `record` in the current format."""

    def content(one: Content) -> list:
        return [one.digest, one.parts, one.stamp]

    def files(written: Mapping[str, Written]) -> dict[str, list]:
        return {
            name: [file.size, file.modified_ns, file.checksum] for name, file in written.items()
        }

    stored: dict[str, Any] = {
        "format_version": RECORD_FORMAT,
        "version": record.version,
        "made": record.made,
        "places": record.places,
        "inputs": list(map(content, record.inputs)),
        "companions": {role: content(one) for role, one in record.companions.items()},
        "sources": {path: content(one) for path, one in record.sources.items()},
        "settings": plain(record.settings),
        "spacing": record.spacing,
        "report": record.report,
        "outputs": files(record.outputs),
        "replaced": files(record.replaced),
        "members": {name: [one.place, one.error] for name, one in record.members.items()},
        "whole_folder": record.whole_folder,
    }
    if outcome := record.outcome:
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


def read_stored(path: Path, *format_versions: int) -> dict[str, Any]:
    """Return the JSON at `path`, or nothing if it is missing, damaged or of another version."""

    def with_shared_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # Each photograph's record repeats the names of hundreds of features. This saves memory.
        return {sys.intern(key): value for key, value in pairs}

    try:
        stored = json.loads(path.read_bytes(), object_pairs_hook=with_shared_keys)
        return stored if stored["format_version"] in format_versions else {}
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


def _from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a record of release 0.2.0, which lists an input's companions without their roles."""
    contents = [[one, (), ""] for one in stored["contents"]]
    count = 1 if "outcome" in stored else len(contents)
    companions = {str(index): one for index, one in enumerate(contents[count:])}
    unknown = {"made": 0, "settings": {}, "spacing": {}}
    return (
        stored
        | unknown
        | {"version": "0.2.0", "inputs": contents[:count], "companions": companions}
    )


def load_record(path: Path) -> Record:
    """Return the record at `path`. A missing or damaged one is empty, so no file is replaced."""

    def content(one: list) -> Content:
        return Content(one[0], tuple(one[1]), one[2] if STAMPS_SHOW_CHANGES else "")

    def files(written: Mapping[str, list]) -> dict[str, Written]:
        # Recorded files may be deleted, so ignore any that would lie outside the folder.
        return {
            name: Written(size, modified_ns, checksum)
            for name, (size, modified_ns, checksum) in written.items()
            if not PurePath(name).anchor and ".." not in PurePath(name).parts
        }

    stored = read_stored(path, 2, RECORD_FORMAT)
    try:
        stored = _from_format_2(stored) if stored["format_version"] == 2 else stored
        members = stored["members"].items()
        return Record(
            version=stored["version"],
            made=stored["made"],
            places=stored["places"],
            inputs=list(map(content, stored["inputs"])),
            companions={role: content(one) for role, one in stored["companions"].items()},
            sources={path: content(one) for path, one in stored.get("sources", {}).items()},
            settings=stored["settings"],
            spacing=stored["spacing"],
            report=stored["report"],
            outputs=files(stored["outputs"]),
            replaced=files(stored["replaced"]),
            outcome=stored_outcome(stored["outcome"]) if "outcome" in stored else None,
            members={name: Member(place, error) for name, (place, error) in members},
            whole_folder=stored["whole_folder"],
        )
    except (LookupError, TypeError, ValueError):
        return Record()

"""What identifies an input: digests of its bytes, and of where it lies."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from gpuskin.errors import InputError
from gpuskin.io.output import plain

# A slice is only compared with those of a few other scans, so a short digest will do.
PART_CHARACTERS = 12
# Two folders hold the same scan if, slice for slice, more than this share of them are equal.
MIN_EQUAL_SHARE = 0.9


def digest(value: Any) -> str:
    """Return a short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(plain(value)).encode()).hexdigest()[:32]


def sha256_of(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Content:
    """The bytes of a file, or of a folder of slices or tiles.

    Attributes
    ----------
    digest : str
        Stays the same wherever the input is moved or copied.
    parts : tuple of str
        For a folder, a digest of each numbered file, in the order of the names.
    stamp : str
        The input's `stamp_of` when it was digested. While that is unchanged, it is not read again.
    """

    digest: str
    parts: tuple[str, ...] = ()
    stamp: str = ""

    @classmethod
    def of_files(cls, sha256_by_name: Mapping[str, str], stamp: str = "") -> "Content":
        """Combine the digests of an input's files."""
        from gpuskin.io.naming import natural_order

        numbered = (name for name in sha256_by_name if any(map(str.isdecimal, name)))
        names = sorted(numbered, key=natural_order)
        parts = tuple(sha256_by_name[name][:PART_CHARACTERS] for name in names)
        return cls(digest(dict(sha256_by_name)), parts, stamp)

    def is_same_scan(self, other: "Content") -> bool:
        """Tell whether both are one scan, perhaps with slices added, cut off or repaired."""
        equal = [a == b for a, b in zip(self.parts, other.parts, strict=False)]
        return self.digest == other.digest or sum(equal) > MIN_EQUAL_SHARE * len(equal)

    def is_part_of(self, other: "Content") -> bool:
        """Tell whether `other` has every slice that this has."""
        within = bool(self.parts) and Counter(self.parts) <= Counter(other.parts)
        return within or self.digest == other.digest


def files_of(path: Path) -> dict[str, Path]:
    """Return an input's files by name. A single file gets no name, so that it can be renamed."""
    from gpuskin.io.files import series_files
    from gpuskin.io.search import cube_levels

    if path.is_file():
        return {"": path}
    files = [file for folder in cube_levels(path) or [path] for file in series_files(folder)]
    if not files:  # Otherwise all folders without images would count as the same input.
        raise InputError(f"{path}: holds no images")
    return {"/".join(file.parts[len(path.parts) :]): file for file in files}


def stamp_of(path: Path) -> str:
    """Return a digest of an input's path and its files' sizes and times, without reading them."""
    return _stamp(path, files_of(path))


def _stamp(path: Path, files: Mapping[str, Path]) -> str:
    statuses = {name: file.stat() for name, file in files.items()}
    # A copy can keep its modification time, but not its change time.
    times = {
        name: [one.st_size, one.st_mtime_ns, one.st_ctime_ns] for name, one in statuses.items()
    }
    return digest([path.resolve(), times])


def content_of(
    path: Path, known: dict[str, Content] | None = None, read: Mapping[Path, str] | None = None
) -> Content:
    """Return the content of the input at `path`.

    Parameters
    ----------
    path : Path
    known : dict, optional
        Contents by their stamps. One that is there is not digested again, and a new one is added.
    read : mapping, optional
        The SHA-256 of files that a reader has just digested.
    """
    known, read, files = {} if known is None else known, read or {}, files_of(path)
    if (stamp := _stamp(path, files)) not in known:
        sha256s = {name: read.get(file) or sha256_of(file) for name, file in files.items()}
        known[stamp] = Content.of_files(sha256s, stamp)
    return known[stamp]


def path_from(folder: Path, path: Path) -> str:
    """Return `path` as seen from `folder`. On another drive, it stays absolute."""
    with suppress(ValueError):
        return PurePath(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return str(path.resolve())


def places_of(paths: Sequence[Path], folder: Path) -> set[str]:
    """Return two digests of `paths`: as absolute paths, and relative to the result's `folder`.

    The second stays the same when inputs and results are moved together. They are digests, as a
    path may hold a patient's name.
    """
    absolute = sorted(path.resolve() for path in paths)
    return {digest(absolute), digest(sorted(path_from(folder, path) for path in paths))}

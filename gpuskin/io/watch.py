"""Following a folder that a microscope is writing slices into.

The folder is polled, because change notices do not cross network shares.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import image_files
from gpuskin.io.numbering import number_slices
from gpuskin.io.stacks import MAX_SLICES, SliceReader, gap_error

# A file is read once it has stayed the same for this long.
SETTLE_SECONDS = 0.06
# With --fill-gaps, a slice is given up once the next has waited this long.
GAP_SECONDS = 1.0


@dataclass(frozen=True)
class _Version:
    """One state of a file."""

    path: Path
    size: int
    modified: float

    @classmethod
    def of(cls, path: Path) -> "_Version | None":
        """Return the state that `path` is in now, or None if it has been renamed."""
        with suppress(FileNotFoundError):
            status = path.stat()
            return cls(path, status.st_size, status.st_mtime)
        return None


@dataclass(frozen=True)
class Arrival:
    """A whole slice, and when it became whole by `time.time`. A missing slice has no path."""

    index: int
    path: Path | None
    pixels: np.ndarray
    whole_at: float


class SliceWatcher:
    """Hands out a folder's slices in order, each once it is whole.

    Attributes
    ----------
    last_change : float
        When a file last appeared or grew, by `time.monotonic`.
    problem : InputError or None
        Why the next slice cannot be handed out, though later files exist or it does.
    """

    def __init__(self, folder: Path, fill_gaps: bool = False) -> None:
        self._folder, self._fill_gaps = folder, fill_gaps
        self._first_seen: dict[_Version, float] = {}
        self._slices: dict[int, _Version] = {}
        self._taken: list[_Version | None] = []
        self._reader: SliceReader
        self._started = time.time()
        self.last_change = time.monotonic()
        self.problem: InputError | None = None

    @property
    def pending(self) -> bool:
        """Whether a slice is waiting that may yet be read."""
        return self.problem is None and len(self._taken) <= max(self._slices, default=-1)

    def poll(self) -> Arrival | None:
        """Return the next slice if it is ready.

        If a slice that was handed out has since changed, or another has come before it, this
        starts again from index 0.
        """
        if not self._scan():
            return None
        if any(self._slices.get(index) != taken for index, taken in enumerate(self._taken)):
            self._taken.clear()
        index = len(self._taken)
        if index > max(self._slices, default=-1):
            self.problem = None
            return None
        if index >= MAX_SLICES:
            self.problem = InputError(f"{self._folder}: is past the limit of {MAX_SLICES:,} slices")
            return None
        return self._read(index) if index in self._slices else self._skip(index)

    def _scan(self) -> bool:
        files = image_files(self._folder) if self._folder.is_dir() else []
        versions = {version.path: version for version in map(_Version.of, files) if version}
        if set(versions.values()) != self._first_seen.keys():
            now = self.last_change = time.monotonic()
            self._first_seen = {one: self._first_seen.get(one, now) for one in versions.values()}
            try:
                numbered = number_slices(list(versions))
            except InputError as error:
                self.problem, self._slices = error, {}
                return False
            self.problem = None
            self._slices = {index: versions[path] for index, path in numbered.items()}
        return bool(self._slices)

    def _age(self, version: _Version) -> float:
        return time.monotonic() - self._first_seen[version]

    def _read(self, index: int) -> Arrival | None:
        version = self._slices[index]
        if self._age(version) < SETTLE_SECONDS:
            return None
        try:
            if index == 0:
                self._reader = SliceReader(version.path)
            pixels = self._reader.read(version.path) if index else self._reader.first
        except InputError as error:  # Half written or locked, for all that is known yet.
            self.problem = error
            return None
        self.problem = None
        if _Version.of(version.path) != version:  # Its writing went on after the scan.
            return None
        self._taken.append(version)
        seen_at = time.time() - self._age(version)
        # A copied file keeps its old time, and a share's clock may be ahead.
        whole_at = version.modified if self._started <= version.modified <= seen_at else seen_at
        return Arrival(index, version.path, pixels, whole_at)

    def _skip(self, index: int) -> Arrival | None:
        before = self._slices[max(other for other in self._slices if other < index)]
        after = self._slices[min(other for other in self._slices if other > index)]
        if not self._fill_gaps:
            self.problem = gap_error(before.path, after.path)
        elif self._age(after) > GAP_SECONDS:
            self._taken.append(None)
            return Arrival(index, None, np.zeros_like(self._reader.first), time.time())
        return None

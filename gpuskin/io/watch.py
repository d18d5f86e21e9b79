"""Following a folder that a microscope is writing slices into, or a visit's folder of those.

Folders are polled, because change notices do not cross network shares.
"""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import is_hidden
from gpuskin.io.formats import Raster
from gpuskin.io.naming import natural_order
from gpuskin.io.notes import Notes, noting, warn
from gpuskin.io.numbering import number_slices, stated_order
from gpuskin.io.raster import open_image
from gpuskin.io.search import is_export_name, is_stack_name
from gpuskin.io.spacing import Spacing
from gpuskin.io.stacks import (
    MAX_SLICES,
    STEP_TOLERANCE,
    SliceReader,
    gap_error,
    slice_files,
    stack_spacing,
)

# A file is read once it has stayed the same for this long.
SETTLE_SECONDS = 0.06
# With --fill-gaps, a slice is given up once the next has waited this long.
GAP_SECONDS = 1.0
# Exports lie at most this deep in a visit's folder, as in patient/site/VivaStack #1.
VISIT_LEVELS = 3


def exports_in(folder: Path, out: Path, levels: int = VISIT_LEVELS) -> list[Path]:
    """List the stacks, mosaics and snapshots that a VivaScope has put below `folder`, by name.

    Results are named like their stacks, so the folder `out` is passed over.
    """
    if not levels or is_export_name(folder.name) or folder.resolve() == out.resolve():
        return []
    try:
        with os.scandir(folder) as entries:
            names = [one.name for one in entries if one.is_dir() and not is_hidden(one.name)]
    except OSError:  # It is yet to be made, or its network share is away for a moment.
        return []
    found = []
    for name in sorted(names, key=natural_order):
        below = folder / name
        found += [below] if is_export_name(name) else exports_in(below, out, levels - 1)
    return found


def stack_folders(visit: Path, out: Path) -> list[Path]:
    """List each ``VivaStack #N`` of a visit."""
    return [folder for folder in exports_in(visit, out) if is_stack_name(folder.name)]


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
    """A whole slice, when it became whole by `time.time`, and the spacing that its stack states.

    A missing slice has no path. A slice that is handed out again is `repeated`.
    """

    index: int
    path: Path | None
    pixels: np.ndarray
    whole_at: float
    spacing: Spacing
    repeated: bool


class SliceWatcher:
    """Hands out a folder's slices in order, each once it is whole.

    Attributes
    ----------
    last_change : float
        When a file last appeared or grew, by `time.monotonic`.
    problem : InputError or None
        Why the next slice cannot be handed out, though later files exist or it does.
    notes : Notes
        What was guessed about the order of the files as they are now.
    start : float or None
        As `Stack.start`.
    """

    def __init__(self, folder: Path, fill_gaps: bool = False, z_step: float | None = None) -> None:
        self._folder, self._fill_gaps, self._z_step = folder, fill_gaps, z_step
        self._headers: dict[_Version, Raster] = {}
        self._unread: InputError | None = None
        self._spacing = self._spacing_taken = Spacing()
        self.notes = Notes()
        self.start: float | None = None
        self._first_seen: dict[_Version, float] = {}
        self._slices: dict[int, _Version] = {}
        self._taken: list[_Version | None] = []
        # The slices as they were when the deepest one so far was handed out.
        self._furthest: list[_Version | None] = []
        self._abandoned: set[_Version | None] = set()
        self._reader: SliceReader
        self._started = time.time()
        self.last_change = time.monotonic()
        self.problem: InputError | None = None

    @property
    def pending(self) -> bool:
        """Whether a slice is waiting that may yet be read."""
        return self.problem is None and len(self._taken) <= max(self._slices, default=-1)

    @property
    def spacing(self) -> Spacing | None:
        """What the files at the last `scan` state, or None if none has a header yet."""
        return self._spacing if self._headers and self._slices else None

    def rewind(self) -> None:
        """Hand out the slices again, from the first."""
        self._taken.clear()

    def poll(self) -> Arrival | None:
        """Return the next slice if it is ready.

        If a slice that was handed out has since changed, or another has come before it, this
        starts again from index 0.
        """
        if not self.scan():
            return None
        if any(self._slices.get(index) != taken for index, taken in enumerate(self._taken)):
            self._taken.clear()
        self.restart_if_step_changed(STEP_TOLERANCE)
        index = len(self._taken)
        if index > max(self._slices, default=-1):
            self.problem = self._unread
            return None
        if index >= MAX_SLICES:
            self.problem = InputError(f"{self._folder}: is past the limit of {MAX_SLICES:,} slices")
            return None
        return self._read(index) if index in self._slices else self._skip(index)

    def restart_if_step_changed(self, tolerance: float = 0) -> bool:
        """Start again if the slices' depths now give another step than the first ones did."""
        steps = self._spacing.z or 0, self._spacing_taken.z or 0
        if changed := bool(self._taken) and not math.isclose(*steps, rel_tol=tolerance):
            self._taken.clear()
        return changed

    def scan(self) -> bool:
        """Look at the folder without reading any pixels, and tell whether it holds slices."""
        try:
            with noting() as notes:
                files = slice_files(self._folder) if self._folder.is_dir() else []
                versions = [version for version in map(_Version.of, files) if version]
                if changed := set(versions) != self._first_seen.keys():
                    now = self.last_change = time.monotonic()
                    self._first_seen = {one: self._first_seen.get(one, now) for one in versions}
                if changed or self._unread or not self._slices:
                    self.notes, self.problem = notes, None
                    self._slices = self._arrange(self._without_abandoned(versions))
        except InputError as error:
            self.problem, self._slices = error, {}
        return bool(self._slices)

    def _without_abandoned(self, versions: list[_Version]) -> list[_Version]:
        """Notice a stack that was begun again, and leave out what remains of the earlier try."""
        present, paths = set(versions), {version.path for version in versions}
        rewritten = [
            old for old in self._furthest[:2] if old and old.path in paths and old not in present
        ]
        if len(rewritten) == 2 or (present and present.isdisjoint(self._furthest)):
            self._abandoned.update(self._furthest)
            self._furthest = []
        if left := len(present & self._abandoned):
            warn(
                f"{self._folder}: the stack was restarted, so {left} slices of the earlier try are"
                " left out; delete them before you run `rcm dej`"
            )
        return [version for version in versions if version not in self._abandoned]

    def _arrange(self, versions: list[_Version]) -> dict[int, _Version]:
        """Order the files as `read_stack` would. One with no header yet may have no place."""
        known, self._headers, self._unread = self._headers, {}, None
        for version in versions:
            try:
                self._headers[version] = known.get(version) or open_image(version.path)
            except InputError as error:  # Half written or locked, for all that is known yet.
                self._unread = error
        rasters = list(self._headers.values())
        order = stated_order(self._folder, rasters) if rasters else None
        stated = stack_spacing(rasters[0], order) if rasters else Spacing()
        self._spacing, self.start = stated.given(None, self._z_step), order.start if order else None
        if order is None and [raster.format for raster in rasters] != ["DICOM"]:
            named = {one.path: one for one in versions if any(map(str.isdecimal, one.path.stem))}
            return {index: named[path] for index, path in number_slices([*named]).items()}
        if order is None and self._spacing.z is None:  # The second slice's depth may give it.
            raise InputError(f"{self._folder}: states no step between slices; give --z-step in µm")
        return dict(zip(order.indices if order else [0], self._headers, strict=True))

    def _age(self, version: _Version) -> float:
        return time.monotonic() - self._first_seen[version]

    def _read(self, index: int) -> Arrival | None:
        version = self._slices[index]
        if self._age(version) < SETTLE_SECONDS:
            return None
        try:
            raster = open_image(version.path)
            if index == 0:
                self._spacing_taken, self._reader = self._spacing, SliceReader(raster)
            pixels = (self._reader.read(raster) if index else self._reader.first)[0]
        except InputError as error:  # Half written or locked, for all that is known yet.
            self.problem = error
            return None
        self.problem = None
        if _Version.of(version.path) != version:  # Its writing went on after the scan.
            return None
        seen_at = time.time() - self._age(version)
        # A copied file keeps its old time, and a share's clock may be ahead.
        whole_at = version.modified if self._started <= version.modified <= seen_at else seen_at
        return self._hand_out(version, pixels, whole_at)

    def _skip(self, index: int) -> Arrival | None:
        before = self._slices[max(other for other in self._slices if other < index)]
        after = self._slices[min(other for other in self._slices if other > index)]
        if not self._fill_gaps:
            self.problem = gap_error(before.path, after.path, index)
        elif self._age(after) > GAP_SECONDS:
            return self._hand_out(None, np.zeros_like(self._reader.first[0]), time.time())
        return None

    def _hand_out(self, version: _Version | None, pixels: np.ndarray, whole_at: float) -> Arrival:
        index = len(self._taken)
        self._taken.append(version)
        if not (repeated := index < len(self._furthest)):
            self._furthest = list(self._taken)
        path = version.path if version else None
        return Arrival(index, path, pixels, whole_at, self._spacing_taken, repeated)

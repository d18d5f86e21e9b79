"""Following a folder that a microscope is writing slices into, or a visit's folder of those.

Folders are polled, because change notices do not cross network shares. A slice is known by its
bytes, so a file that is only renamed, touched or moved away does not start the stack again.
"""

import hashlib
import math
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import is_dicom, is_hidden, series_files
from gpuskin.io.formats import Raster
from gpuskin.io.naming import natural_order
from gpuskin.io.notes import Notes, noting, warn
from gpuskin.io.numbering import number_slices, stated_order, without_strays
from gpuskin.io.raster import open_image
from gpuskin.io.search import is_export_name, is_stack_name
from gpuskin.io.spacing import Spacing
from gpuskin.io.stacks import (
    MAX_SLICES,
    STEP_TOLERANCE,
    SliceReader,
    gap_error,
    stack_spacing,
)

# A file is read once it has stayed the same for this long.
SETTLE_SECONDS = 0.06
# A file named unlike the slices so far may be about to get its real name, so it waits this long.
RENAME_SECONDS = 2.0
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


def _state_of(path: Path) -> tuple[int, float] | None:
    """Return a file's size and modification time, or None if it has gone."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_size, status.st_mtime
    return None


def _form(path: Path) -> str:
    """Return ``v0.bmp`` for ``v0000012.bmp``."""
    return re.sub(r"[-+.,\d]*\d", "0", path.name)


@dataclass(eq=False)
class _File:
    """A file in one `state`, and when that was first seen, by `time.monotonic`."""

    path: Path
    state: tuple[int, float]
    seen: float
    sha256: str | None = None
    header: Raster | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self.seen


@dataclass(frozen=True)
class Arrival:
    """A whole slice, when it became whole by `time.time`, and the spacing that its stack states.

    A missing slice has no path. A slice that is handed out again is `repeated`.
    """

    index: int
    path: Path | None
    sha256: str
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
        Why the next slice cannot be handed out: its file is broken, or missing before later ones.
    notes : Notes
        What was guessed about the order of the files as they are now.
    start : float or None
        As `Stack.start`.
    """

    def __init__(
        self,
        folder: Path,
        fill_gaps: bool = False,
        z_step: float | None = None,
        as_numbered: bool = False,
    ) -> None:
        self._folder, self._fill_gaps, self._z_step = folder, fill_gaps, z_step
        self._as_numbered = as_numbered
        self._unread: InputError | None = None
        self._spacing = self._spacing_taken = Spacing()
        self.notes = Notes()
        self.start: float | None = None
        self._files: dict[Path, _File] = {}
        self._waiting: list[_File] = []
        self._slices: dict[int, _File] = {}
        self._taken: list[_File | None] = []
        # `_taken` at its longest. It tells a slice that is read again from a new one.
        self._furthest: list[_File | None] = []
        self._abandoned: list[_File] = []
        self._reader: SliceReader
        self._started = time.time()
        self.last_change = time.monotonic()
        self.problem: InputError | None = None

    @property
    def pending(self) -> bool:
        """Whether a slice is waiting that may yet be read."""
        unread = self.problem is None and len(self._taken) <= max(self._slices, default=-1)
        return unread or bool(self._waiting)

    @property
    def spacing(self) -> Spacing | None:
        """What the files at the last `scan` state, or None if none has a header yet."""
        return self._spacing if any(file.header for file in self._slices.values()) else None

    @property
    def sha256s(self) -> dict[str, str]:
        """The digests of the slices at the last `scan`, by file name, in the order of the names."""
        return dict(sorted((file.path.name, file.sha256 or "") for file in self._slices.values()))

    def rewind(self) -> None:
        """Hand out the slices again, from the first."""
        self._taken.clear()
        self._slices = {}

    def poll(self) -> Arrival | None:
        """Return the next slice if it is ready.

        If a slice that was handed out has since changed, or another has come before it, this
        starts again from index 0.
        """
        if not self.scan():
            return None
        now = (self._slices.get(index) for index in range(len(self._taken)))
        if any((a and a.sha256) != (b and b.sha256) for a, b in zip(now, self._taken, strict=True)):
            self.rewind()
            return self.poll()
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
        whole = all(file.path in self._files for file in self._taken if file)
        if changed := bool(self._taken) and not math.isclose(*steps, rel_tol=tolerance) and whole:
            self._taken.clear()
        return changed

    def scan(self) -> bool:
        """Look at the folder without decoding any pixels, and tell whether it holds slices."""
        try:
            changed = self._list_files()
            if changed or self._unread or self._waiting or not self._slices:
                with noting() as notes:
                    self.problem = None
                    self._slices = self._arrange(self._current_files())
                self.notes = notes
        except InputError as error:
            self.problem, self._slices = error, {}
        return bool(self._slices)

    def _list_files(self) -> bool:
        """Note each file's state and digest, and tell whether any file has changed."""
        known, files, now = self._files, {}, time.monotonic()
        for path in series_files(self._folder) if self._folder.is_dir() else []:
            if state := _state_of(path):
                old = known.get(path)
                file = files[path] = old if old and old.state == state else _File(path, state, now)
                if file.sha256 is None:
                    with suppress(OSError), path.open("rb") as opened:  # It may be locked or gone.
                        file.sha256 = hashlib.file_digest(opened, "sha256").hexdigest()
        self._files, changed = files, files != known
        if changed:
            self.last_change = now
        return changed

    def _current_files(self) -> list[_File]:
        """Return the files of the scan that is being taken."""
        files = self._without_abandoned()
        self._follow_renames(files)
        taken = [file for file in self._taken if file]
        forms, sha256s = {_form(file.path) for file in taken}, {file.sha256 for file in taken}

        def may_be_renamed(file: _File) -> bool:
            unlike = forms and _form(file.path) not in forms and file.sha256 not in sha256s
            return bool(unlike) and file.age < RENAME_SECONDS and not dicom

        # DICOM slices are ordered by their headers, whatever their names.
        dicom = any(file.header and file.header.format == "DICOM" for file in taken)
        self._waiting = list(filter(may_be_renamed, files))
        present = {file.path: file for file in files if file not in self._waiting}
        # Slices that were taken and then moved away keep their places, while any of them is left.
        if any(file.path in present for file in taken):
            present = {file.path: file for file in taken} | present
        paths = sorted(present)
        named = paths if dicom or any(map(is_dicom, paths[:1])) else without_strays(paths)
        return [present[path] for path in named]

    def _follow_renames(self, files: list[_File]) -> None:
        """Point each slice that was taken, and then renamed, to its new file."""
        held = {file.path for file in self._taken if file}
        new = {file.sha256: file for file in files if file.path not in held}
        for index, file in enumerate(self._taken):
            if file and file.path not in self._files and file.sha256 in new:
                self._taken[index] = self._furthest[index] = new.pop(file.sha256)

    def _without_abandoned(self) -> list[_File]:
        """Notice a stack that was begun again, and leave out what remains of the earlier try."""
        files, earlier = list(self._files.values()), [file for file in self._furthest if file]
        rewritten = [self._files.get(old.path, old).sha256 != old.sha256 for old in earlier]
        remaining = len({one.sha256 for one in files} & {one.sha256 for one in earlier})
        # A few equal slices do not show that it is the same scan, as they may be all black.
        replaced = files and (not remaining or (any(rewritten) and remaining < len(earlier) / 2))
        from_the_top = all(self._files.get(old.path, old).state != old.state for old in earlier[:2])
        if earlier and (replaced or (from_the_top and any(rewritten))):
            self._abandoned += earlier[2:]
            self._furthest, self._taken = [], []
        abandoned = {(file.path, file.state) for file in self._abandoned}
        kept = [file for file in files if (file.path, file.state) not in abandoned]
        if left := len(files) - len(kept):
            warn(
                f"{self._folder}: the stack was restarted, so {left} slices of the earlier try are"
                f" left out; for the same result, give `rcm dej` --slices :{len(kept)}"
            )
        return kept

    def _arrange(self, files: list[_File]) -> dict[int, _File]:
        """Order the files as `read_stack` would. One that cannot be opened yet may be left out."""
        self._unread = None
        for file in files:
            try:
                file.header = file.header or open_image(file.path)
            except InputError as error:  # It may only be half written or locked.
                self._unread = error
        readable = [file for file in files if file.header]
        rasters = [file.header for file in files if file.header]
        order = stated_order(self._folder, rasters, self._as_numbered) if rasters else None
        if rasters:
            self._spacing = stack_spacing(rasters[0], order).given(None, self._z_step)
            self.start = order.start if order else None
        if order is None and [raster.format for raster in rasters] != ["DICOM"]:
            named = {file.path: file for file in files if any(map(str.isdecimal, file.path.stem))}
            numbered = number_slices([*named], self._as_numbered)
            return {index: named[path] for index, path in numbered.items()}
        if order is None and self._spacing.z is None:  # The second slice's depth may give it.
            raise InputError(f"{self._folder}: states no step between slices; give --z-step in µm")
        return dict(zip(order.indices if order else [0], readable, strict=True))

    def _read(self, index: int) -> Arrival | None:
        file = self._slices[index]
        if file.age < SETTLE_SECONDS:
            return None
        try:
            raster = open_image(file.path)
            if index == 0:
                self._spacing_taken, self._reader = self._spacing, SliceReader(raster)
            pixels = (self._reader.read(raster) if index else self._reader.first)[0].copy()
        except InputError as error:  # It may only be half written or locked.
            self.problem = error
            return None
        self.problem = None
        if _state_of(file.path) != file.state or file.sha256 is None:  # It is still being written.
            return None
        seen_at, (_, modified) = time.time() - file.age, file.state
        # Its time may be wrong: a copy keeps an old one, and a share's clock may be ahead.
        whole_at = modified if self._started <= modified <= seen_at else seen_at
        return self._hand_out(file, pixels, whole_at)

    def _skip(self, index: int) -> Arrival | None:
        before = self._slices[max(other for other in self._slices if other < index)]
        after = self._slices[min(other for other in self._slices if other > index)]
        if not self._fill_gaps:
            self.problem = gap_error(before.path, after.path, index)
        elif after.age > GAP_SECONDS:
            return self._hand_out(None, np.zeros_like(self._reader.first[0]), time.time())
        return None

    def _hand_out(self, file: _File | None, pixels: np.ndarray, whole_at: float) -> Arrival:
        index = len(self._taken)
        self._taken.append(file)
        if not (repeated := index < len(self._furthest)):
            self._furthest = list(self._taken)
        path, sha256 = (file.path, file.sha256 or "") if file else (None, "")
        return Arrival(index, path, sha256, pixels, whole_at, self._spacing_taken, repeated)

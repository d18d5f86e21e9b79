"""A stack that is open in the viewer: locating its junction, refitting it to marks, and saving."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuskin import rcm
from gpuskin.api import result_of
from gpuskin.choices import Skin
from gpuskin.commands.rcm.dej import DEJ, AcquiredDEJ
from gpuskin.commands.settings import JUNCTION
from gpuskin.errors import InputError, InTheWayError, UsageError, blaming
from gpuskin.io.marks import read_marks, write_marks
from gpuskin.io.notes import warn
from gpuskin.io.photos import write_mask
from gpuskin.io.regions import read_region
from gpuskin.io.results import MARKS, REGION, StoredDEJ, read_dej
from gpuskin.io.sheets import read_table
from gpuskin.io.stacks import Stack
from gpuskin.rcm.dej import as_region
from gpuskin.rcm.junction.marks import as_marks
from gpuskin.study import Item
from gpuskin.study.content import content_of
from gpuskin.study.finding import meanings_of
from gpuskin.study.folder import ResultFolder
from gpuskin.study.saved import result_folder, source_of


class OpenStack:
    """A stack, its result, and the ``rcm dej`` command that makes the result.

    Attributes
    ----------
    command : DEJ
    stack : Stack or None
        None for a result whose slices cannot be found.
    result : rcm.DEJResult or None
    folder : Path or None
        Where the result was read from, or last saved.
    saved_marks : ndarray, (n, 3)
        The marks in that folder.
    saved_region : ndarray of bool, (y, x), or None
        The region in that folder.
    """

    def __init__(self, command: DEJ, stack: Stack | None) -> None:
        self.command, self.stack = command, stack
        self.result: rcm.DEJResult | None = None
        self.folder: Path | None = None
        self.saved_marks = np.empty((0, 3))
        self.saved_region: np.ndarray | None = None
        self._shown: set[str] = set()  # Digests of the files of hand work that the user has seen.
        self._prepared: rcm.PreparedStack | None = None
        self._content = content_of(stack.path) if stack else None

    @classmethod
    def from_slices(cls, path: Path, kind: type[DEJ] = DEJ, **options: Any) -> "OpenStack":
        """Read a stack, with the `options` of ``rcm dej``. Its spacing may be given later."""
        command, path = kind(paths=[path.absolute()], out=Path(), **options), path.absolute()
        return cls(command, command.read(Item(path, path.name, ""), needs_spacing=False))

    @classmethod
    def from_result(cls, folder: Path, source: Path | None = None) -> "OpenStack":
        """Read a result and its slices, which lie at `source` or else where the summary says."""
        folder = folder.absolute()
        stored = read_dej(folder)
        command, options = stored.summary["command"], _options_of(stored, folder)
        if source and result_folder(folder, command, source).holds_another_input():
            raise InputError(f"{source}: is not the stack that {folder} is the result of")
        if source := source or source_of(folder, stored):
            opened = cls.from_slices(
                source, AcquiredDEJ if command == AcquiredDEJ.name else DEJ, **options
            )
            if opened.shape != stored.shape:
                raise InputError(f"{source}: is not of the size of the result in {folder}")
        else:
            warn(f"{folder}: its stack, {stored.source or 'an array'}, was not found")
            opened = cls(DEJ(paths=[], out=folder, **options), None)
        result = opened.result = result_of(stored)
        opened.folder, opened.saved_marks = folder, result.marks
        opened.saved_region = None if result.region.all() else result.region
        if source:
            opened._read_hand_work(result_folder(folder, command, source), stored)
        return opened

    def _read_hand_work(self, folder: ResultFolder, stored: StoredDEJ) -> None:
        """Take the marks and the region that were put into `folder` after its result was made."""
        files = folder.hand_work()
        self._shown = {content_of(file).digest for file in files.values()}
        if (path := files.get("marks")) and not folder.made_with(path):
            marks = read_marks(read_table(path), stored.layout)
            with blaming(path):
                self.saved_marks = as_marks(marks, stored.shape)
        if (path := files.get("region")) and not folder.made_with(path):
            region = read_region(path, stored.shape[1:], stored.summary.get("footer_rows", 0))
            with blaming(path):
                self.saved_region = as_region(region, stored.shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        """The stack's, ``(z, y, x)``."""
        if self.stack is None:
            assert self.result is not None
            return len(self.result.shifts), *self.result.dej.shape
        return self.stack.pixels.shape

    @property
    def spacing(self) -> tuple[float | None, float | None]:
        """The pixel size and z step in µm, each None if it is unknown."""
        if self.stack is None:
            assert self.result is not None
            return self.result.pixel_size, self.result.z_step
        return self.stack.spacing.x, self.stack.spacing.z

    @property
    def prepared(self) -> bool:
        """Whether the features are at hand, so that `locate` is quick."""
        return self._prepared is not None

    def change(self, pixel_size: float | None, z_step: float | None, skin: Skin) -> None:
        """Change the settings. A size that is None stays as it was."""
        command = replace(
            self.command,
            pixel_size=pixel_size or self.command.pixel_size,
            z_step=z_step or self.command.z_step,
            skin=skin,
        )
        if self.stack and command != self.command:
            spacing = self.stack.spacing.given(pixel_size, z_step)
            self.command, self.stack = command, replace(self.stack, spacing=spacing)
            self._prepared = None

    def _whole_stack(self) -> Stack:
        if self.stack is None:
            raise UsageError(f"{self.folder}: its slices were not found; choose them under Slices")
        if None in self.spacing:
            raise UsageError(f"{self.stack.path}: states no spacing; enter it in µm")
        return self.stack

    def prepare(self) -> rcm.PreparedStack:
        """Register the slices and measure their features, unless that has been done."""
        if self._prepared is None:
            stack, command = self._whole_stack(), self.command
            options = command.device, command.skin, command.read_model()
            with blaming(stack.path):
                self._prepared = rcm.prepare_stack(
                    stack, None, None, *options, surface_at=command.surface_at
                )
        return self._prepared

    def locate(self, marks: np.ndarray, region: np.ndarray | None = None) -> rcm.DEJResult:
        """Fit the junction to ``(n, 3)`` marks in the raw slices' pixels, and measure `region`."""
        self.result = self.prepare().locate(marks, region)
        return self.result

    def save(
        self,
        folder: Path,
        marks: np.ndarray,
        overwrite: bool = False,
        region: np.ndarray | None = None,
    ) -> None:
        """Run ``rcm dej`` with these marks and this region, which take the place of the folder's.

        The command itself makes the files, their record and the study's table, so that a corrected
        stack is measured as every other one is.
        """
        stack, folder = self._whole_stack(), folder.absolute()
        saved = result_folder(folder, self.command.name, stack.path)
        # The command reads the files again, and must not give the marks to another scan.
        if self._content and not any(map(self._content.is_same_scan, saved.contents)):
            raise InputError(
                f"{stack.path}: no longer holds the stack that is shown; put that back to save it"
            )
        for file in () if overwrite else saved.hand_work().values():
            if content_of(file).digest not in self._shown:
                raise InTheWayError(file, "holds hand work that is not shown here")
        with tempfile.TemporaryDirectory() as scratch:
            if len(marks):
                write_marks(Path(scratch, MARKS), marks, stack.layout)
            if region is not None:
                write_mask(Path(scratch, REGION), region)
            given = {file.stem: file for file in Path(scratch).iterdir()}
            forget = [role for role in ("marks", "region") if role not in given]
            summary = replace(
                self.command,
                out=folder,
                overwrite=overwrite,
                forget=forget,
                marks=given.get("marks"),
                region=given.get("region"),
            ).run()
        if (spacing := (summary["pixel_size_um"], summary["z_step_um"])) != self.spacing:
            warn(
                "It was saved with the spacing in the study's sheet: {:g} and {:g} µm.".format(
                    *spacing
                )
            )
        self._shown = {content_of(file).digest for file in saved.hand_files().values()}
        self.folder, self.saved_marks, self.saved_region = folder, marks, region


def _options_of(stored: StoredDEJ, folder: Path) -> dict[str, Any]:
    """Return the options of ``rcm dej`` that give a stored result."""
    settings, summary, layout = stored.summary["settings"], stored.summary, stored.layout
    options = {name: settings[name] for name in (*JUNCTION, "report") if name in settings}
    if not settings:  # A notebook saved it.
        options = {
            "pixel_size": stored.pixel_size,
            "z_step": stored.z_step,
            "fill_gaps": bool(summary.get("missing_slices")),
            "as_numbered": True,
            "slices": f"{min(layout.used)}:{max(layout.used) + 1}",
            "bottom_up": layout.used.step < 0,
            "surface_at": summary.get("surface_at_um"),
        }
    if options.get("model"):
        typed = Path(options["model"])
        options["model"] = next(iter(meanings_of(typed, folder)), typed)
    return options

"""A stack that is open in the viewer: locating its junction, refitting it to marks, and saving."""

from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuskin import rcm
from gpuskin.api import result_of
from gpuskin.choices import Skin
from gpuskin.commands.base import StudyCommand
from gpuskin.commands.rcm.dej import DEJ
from gpuskin.errors import InputError, OutputError, UsageError, blaming
from gpuskin.io.marks import read_marks, write_marks
from gpuskin.io.notes import warn
from gpuskin.io.output import writing
from gpuskin.io.results import DEJ_FILES, MARKS, StoredDEJ, read_dej
from gpuskin.io.sheets import read_table
from gpuskin.io.stacks import Stack
from gpuskin.rcm.junction.marks import as_marks
from gpuskin.study import Item
from gpuskin.study.outputs import Outputs, holding
from gpuskin.study.records import content_of
from gpuskin.study.run import closing_files
from gpuskin.viewer.folders import is_another_stack, meanings_of, source_of, study_of


class OpenStack:
    """A stack, its result, and the ``rcm dej`` command that gives the one from the other.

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
    """

    def __init__(self, command: DEJ, stack: Stack | None) -> None:
        self.command, self.stack = command, stack
        self.result: rcm.DEJResult | None = None
        self.folder: Path | None = None
        self.saved_marks = np.empty((0, 3))
        self._marks_digest: str | None = None
        self._prepared: rcm.PreparedStack | None = None

    @classmethod
    def from_slices(cls, path: Path, **options: Any) -> "OpenStack":
        """Read a stack, with the `options` of ``rcm dej``. Its spacing may be given later."""
        command = DEJ(paths=[path.absolute()], out=Path(), **options)
        return cls(command, command.read(_item(command), needs_spacing=False))

    @classmethod
    def from_result(cls, folder: Path, source: Path | None = None) -> "OpenStack":
        """Read a result and its slices, which lie at `source` or else where the summary says."""
        folder = folder.absolute()
        stored = read_dej(folder)
        if source and is_another_stack(folder, stored, source):
            raise InputError(f"{source}: is not the stack that {folder} is the result of")
        options = _options_of(stored, folder)
        if source := source or source_of(folder, stored):
            opened = cls.from_slices(source, **options)
            if opened.shape != stored.shape:
                raise InputError(f"{source}: is not of the size of the result in {folder}")
        else:
            warn(f"{folder}: its stack, {stored.source or 'an array'}, was not found")
            opened = cls(DEJ(paths=[], out=folder, **options), None)
        opened.result, opened.folder = result_of(stored), folder
        opened.saved_marks = opened.result.marks
        command = replace(opened.command, out=folder)
        if source and (path := command.marks_beside_result(_item(command))):
            opened._marks_digest = content_of(path)
            marks = read_marks(read_table(path), stored.layout)
            with blaming(path):
                opened.saved_marks = as_marks(marks, stored.shape)
        return opened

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
        """Take other settings. A size of None stays as it is."""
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

    def locate(self, marks: np.ndarray) -> rcm.DEJResult:
        """Fit the junction to ``(n, 3)`` marks in the raw slices' pixels."""
        self.result = self.prepare().locate(marks)
        return self.result

    def save(self, folder: Path, marks: np.ndarray, overwrite: bool = False) -> None:
        """Write ``marks.csv``, and run ``rcm dej`` with it.

        The command itself makes the files and their record, so that a corrected stack is measured
        as every other one is, and its study's next run finds it complete.
        """
        stack, folder = self._whole_stack(), folder.absolute()
        path = folder / MARKS
        command = replace(
            self.command, out=folder, overwrite=overwrite, marks=path if len(marks) else None
        )
        request = command.request()
        with ExitStack() as held:
            if study := study_of(folder):
                held.enter_context(holding(replace(request, out=study)))
            with holding(request):
                Outputs(request, folder, [stack.path]).check([*DEJ_FILES, *closing_files(request)])
                if path.exists() and not overwrite and content_of(path) != self._marks_digest:
                    raise OutputError(
                        f"{path}: holds marks that are not shown here; choose another -o, or give"
                        " --overwrite"
                    )
                if len(marks):
                    write_marks(path, marks, stack.layout)
                    self._marks_digest = content_of(path)
                else:
                    with writing(path):
                        path.unlink(missing_ok=True)
            command.run()
        self.folder, self.saved_marks = folder, marks


def _item(command: DEJ) -> Item:
    (path,) = command.paths
    return Item(path, path.name, "")


def _options_of(stored: StoredDEJ, folder: Path) -> dict[str, Any]:
    """Return the options of ``rcm dej`` that give a stored result."""
    settings, summary, layout = stored.summary["settings"], stored.summary, stored.layout
    own = {one.name for one in fields(DEJ)} - {one.name for one in fields(StudyCommand)}
    options = {name: settings[name] for name in (own | {"report"}) - {"marks"} if name in settings}
    if not settings:  # A notebook saved it.
        options = {
            "pixel_size": stored.pixel_size,
            "z_step": stored.z_step,
            "fill_gaps": bool(summary.get("missing_slices")),
            "slices": f"{min(layout.used)}:{max(layout.used) + 1}",
            "bottom_up": layout.used.step < 0,
            "surface_at": summary.get("surface_at_um"),
        }
    if options.get("model"):
        typed = Path(options["model"])
        options["model"] = next(meanings_of(typed, folder), typed)
    return options

"""One stack of ``rcm live``: its slices become lines, and then a result."""

from __future__ import annotations

import json
import os
import sys
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuskin import rcm
from gpuskin.commands.rcm.dej import COLUMNS, SURFACE_FROM_DICOM, finish_dej
from gpuskin.commands.rcm.live_page import LIVE_PAGE
from gpuskin.commands.rcm.options import note_stack
from gpuskin.errors import InputError, OutputError, blaming
from gpuskin.io.notes import Notes, noting
from gpuskin.io.pixels import told_range
from gpuskin.io.results import DEJ_FILES
from gpuskin.io.spacing import Spacing, spacing_of
from gpuskin.io.stacks import Stack
from gpuskin.io.watch import Arrival, SliceWatcher
from gpuskin.report.stack_thumbnails import stack_thumbnails
from gpuskin.study import Item, Job, Outcome, Request, Run, log
from gpuskin.study.finding import STACKS
from gpuskin.study.items import REPORT
from gpuskin.study.processing import Task

if TYPE_CHECKING:
    from gpuskin.commands.rcm.live import Live

# A VivaScope's usual pixel size and z step in µm, to warm the kernels with until one is known.
USUAL_SPACING = 0.5, 1.5
# Its slices at that pixel size.
USUAL_SHAPE = 1000, 1000


class Estimators:
    """Keeps one warm `rcm.LiveDEJ`, which the stacks of a visit take in turn."""

    def __init__(self, options: Live) -> None:
        self._options, self.model = options, options.read_model()
        self._spacing = options.pixel_size or USUAL_SPACING[0], options.z_step or USUAL_SPACING[1]
        with blaming(options.folder):
            self._live = self._warmed(self._spacing)

    def _warmed(self, spacing: tuple[float, float]) -> rcm.LiveDEJ:
        options, shape = self._options, USUAL_SHAPE if spacing[0] == USUAL_SPACING[0] else None
        return rcm.LiveDEJ(*spacing, options.device, options.skin, self.model, shape=shape)

    def fresh(self, spacing: tuple[float, float]) -> rcm.LiveDEJ:
        """Return an estimator with no slices, for this pixel size and z step."""
        if spacing != self._spacing:
            self._live, self._spacing = self._warmed(spacing), spacing
        self._live.reset()
        return self._live


def stack_job(options: Live, model: rcm.DEJModel | None) -> Job:
    """Return the work on a stack that is whole already, which a visit's table is made with."""

    def locate(run: Run, item: Item, stack: Stack) -> Outcome:
        with run.stage("dej"), blaming(item.path):
            result = rcm.locate_dej(stack, device=options.device, skin=options.skin, model=model)
        return _finish(run, item, stack, result)

    return Job(
        inputs=STACKS,
        read=options.read,
        compute=locate,
        outputs=DEJ_FILES,
        model=None if model is None else model.to_dict(),
        ignores=["idle"],
    )


def _finish(run: Run, item: Item, stack: Stack, result: rcm.DEJResult) -> Outcome:
    note_stack(run, stack)
    if result.surface_at is not None:
        run.warn(SURFACE_FROM_DICOM)
    summary = finish_dej(run, str(item.path), stack.pixels, result)
    extras = {"thumbnails": stack_thumbnails(stack.pixels, result)} if run.request.report else {}
    return Outcome({name: summary.get(name) for name in (*COLUMNS, "deep_enough")}, extras)


def _print_line(line: dict[str, Any]) -> None:
    try:
        print(json.dumps(line), flush=True)
    except OSError:  # Whoever read the lines has gone, but the result is still wanted.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


class LiveStack:
    """A folder of slices that is being followed.

    Attributes
    ----------
    item : Item
    watcher : SliceWatcher
    estimate : rcm.LiveEstimate or None
        After the latest slice.
    frames : list of ndarray
    unsaved : bool
        Whether a slice has come since the result was last written.
    """

    def __init__(self, item: Item, options: Live, request: Request, estimators: Estimators) -> None:
        self.item, self._options, self._estimators = item, options, estimators
        self._task = Task(request, stack_job(options, estimators.model))
        self.watcher = SliceWatcher(item.path, options.fill_gaps, options.z_step)
        self.estimate: rcm.LiveEstimate | None = None
        self.frames: list[np.ndarray] = []
        self.unsaved = False
        self._refusal: InputError | None = None
        self._last_change = self.watcher.last_change

    @property
    def problem(self) -> InputError | None:
        """Why the next slice cannot be taken."""
        return self._refusal or self.watcher.problem

    @property
    def quiet_seconds(self) -> float:
        """The time since a file last changed."""
        return time.monotonic() - self.watcher.last_change

    def spacing(self, stated: Spacing) -> tuple[float, float]:
        """Return the pixel size and z step that were given, or else `stated`."""
        return spacing_of(self.item.path, stated, self._options.pixel_size, self._options.z_step)

    def has_news(self) -> bool:
        """Tell whether its files have changed since it was put aside, and its result is behind."""
        self.watcher.scan()
        changed = self.watcher.last_change != self._last_change
        self._last_change = self.watcher.last_change
        return changed and self._task.recall(self.item) is None

    def put_aside(self) -> None:
        """Let go of its pixels. If more slices come, all are read again."""
        self.estimate, self.frames, self.unsaved = None, [], False
        self._last_change = self.watcher.last_change
        self.watcher.rewind()

    def advance(self) -> bool:
        """Take the next slice and print its line. Tell whether there was one."""
        with noting() as notes:
            arrival = self.watcher.poll()
        if arrival is None:
            return False
        try:
            if arrival.index == 0:
                self._begin(arrival, notes)
            if self._refusal is None:
                self._take(arrival)
        except InputError as error:
            if not self.item.place:  # There are no other stacks to go on for.
                raise
            self._refusal, self.unsaved = error, False
        return True

    def _begin(self, first: Arrival, notes: Notes) -> None:
        if self.estimate:
            event = "has changed, so it is read again" if first.repeated else "was restarted"
            log.info("%s: %s", self.item.path, event)
        self._refusal, self._stated, self._first_notes = None, first.spacing, notes
        self._missing: list[int] = []
        spacing = self.spacing(first.spacing)
        with blaming(self.item.path):
            self._live = self._estimators.fresh(spacing)
        self.frames = self._live.frames

    def _take(self, arrival: Arrival) -> None:
        if arrival.path is None:
            self._missing.append(arrival.index)
        with blaming(arrival.path or self.item.path):
            estimate = self.estimate = self._live.push(arrival.pixels)
        self.unsaved = True
        if arrival.repeated:
            return
        mean = estimate.dej_mean_um
        line = {
            "slice": estimate.slice,
            "depth_um": round(estimate.depth_um, 6),
            "dermis_fraction": round(estimate.dermis_fraction, 3),
            "dej_mean_um": None if mean is None else round(mean, 2),
            "latency_ms": round(1000 * (time.time() - arrival.whole_at), 1),
            "deep_enough": estimate.deep_enough,
            "quality": estimate.quality,
        }
        _print_line(({"stack": self.item.name} if self.item.place else {}) | line)

    def settle_step(self) -> None:
        """Take the slices again, if all their depths give another step than the first ones did."""
        if self.watcher.restart_if_step_changed():
            while self.advance():
                pass

    def save(self) -> None:
        """Write what ``rcm dej`` would for the slices so far."""
        try:
            self._write(self._task.request)
        except OutputError as error:
            if not (self._task.request.report and f"{REPORT}:" in str(error)):
                raise
            log.warning("%s", error)  # A browser holds the page, which must not cost the result.
            self._write(replace(self._task.request, report=False))
        self.unsaved = False

    def _write(self, request: Request) -> None:
        old_report = self._task.request.report and not request.report
        compute = partial(self._compute, [LIVE_PAGE, REPORT] if old_report else [LIVE_PAGE])
        job = replace(self._task.job, read=lambda _: self._stack(), compute=compute)
        (result,) = Task(request, job).process([self.item])
        if result.error:
            raise OutputError(result.error)

    def _stack(self) -> Stack:
        count = len(self.frames)
        pixels = np.stack(self.frames)
        told_range(self.item.path, pixels)
        return Stack(
            path=self.item.path,
            pixels=pixels,
            spacing=self._stated.given(self._options.pixel_size, self._options.z_step),
            missing=tuple(self._missing),
            start=self.watcher.start,
            used=range(count),
            saved_slices=count,
            spacing_stated=self._stated.x is not None,
        )

    def _compute(self, kept: list[str], run: Run, item: Item, stack: Stack) -> Outcome:
        estimate = self.estimate
        assert estimate is not None
        for name in kept:
            run.outputs.keep(name)
        run.take(self._first_notes)
        run.take(self.watcher.notes)
        if self.problem:
            run.warn(f"the stack ends early: {self.problem}")
        if not estimate.deep_enough:
            run.warn(
                f"the stack ends at {estimate.depth_um:g} µm, before it is deep enough:"
                f" {estimate.dermis_fraction:.0%} of the field has reached the dermis; scan deeper"
            )
        run.summary["deep_enough"] = estimate.deep_enough
        with run.stage("dej"):
            result = estimate.locate(stack.surface_at)
        return _finish(run, item, stack, result)

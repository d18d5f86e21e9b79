"""One stack of ``rcm live``: its slices become lines, and then a result."""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuskin import rcm
from gpuskin.commands.rcm.dej import DEJ
from gpuskin.errors import InputError, blaming
from gpuskin.io.notes import Notes, noting
from gpuskin.io.pixels import told_range
from gpuskin.io.spacing import Spacing, spacing_of
from gpuskin.io.stacks import Stack
from gpuskin.io.watch import Arrival, SliceWatcher
from gpuskin.study import Item, Job, Outcome, Run, log
from gpuskin.study.content import Content

# A VivaScope's usual pixel size and z step in µm, to warm the kernels with until one is known.
USUAL_SPACING = 0.5, 1.5
# The size of its slices at that pixel size.
USUAL_SHAPE = 1000, 1000


class Estimators:
    """Keeps one `rcm.LiveDEJ` with its kernels loaded, which a visit's stacks use in turn."""

    def __init__(self, options: DEJ, model: rcm.DEJModel | None) -> None:
        self._options, self.model = options, model
        self._spacing = options.pixel_size or USUAL_SPACING[0], options.z_step or USUAL_SPACING[1]
        with blaming(options.paths[0]):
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


def _print_line(line: dict[str, Any]) -> None:
    try:
        print(json.dumps(line), flush=True)
    except OSError:  # The pipe was closed, but the result is still wanted.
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
    saved_as : str
        The name under which it was last saved: the item's, or ``NAME (2)`` and so on.
    """

    def __init__(self, item: Item, options: DEJ, estimators: Estimators) -> None:
        self.item, self._options, self._estimators = item, options, estimators
        self.watcher = SliceWatcher(
            item.path, options.fill_gaps, options.z_step, options.as_numbered
        )
        self.estimate: rcm.LiveEstimate | None = None
        self.frames: list[np.ndarray] = []
        self.unsaved, self.saved_as = False, item.name
        self._sha256s: dict[str, str] = {}
        self._warned: set[str] = set()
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
        """Return the pixel size and z step: the options', or else those that the files state."""
        return spacing_of(self.item.path, stated, self._options.pixel_size, self._options.z_step)

    @property
    def latest(self) -> tuple[np.ndarray, rcm.LiveEstimate, float] | None:
        """The latest slice, the estimate with it, and the pixel size in µm."""
        if not (self.frames and self.estimate):
            return None
        return self.frames[-1], self.estimate, self._pixel_size

    @property
    def scan(self) -> Content:
        """The content of the slices that were taken."""
        return Content.of_files(dict(sorted(self._sha256s.items())))

    def has_changed(self) -> bool:
        """Tell whether its files have changed since the last call, or since it was put aside."""
        self.watcher.scan()
        changed = self.watcher.last_change != self._last_change
        self._last_change = self.watcher.last_change
        return changed

    def put_aside(self) -> None:
        """Free its pixels. If more slices come, all are read again."""
        self.estimate, self.frames, self.unsaved = None, [], False
        self._last_change = self.watcher.last_change
        self.watcher.rewind()

    def advance(self, before_restart: Callable[[], None]) -> bool:
        """Take the next slice and print its line. Tell whether there was one.

        `before_restart` is called before a finished but unsaved scan is dropped for a new one.
        """
        with noting() as notes:
            arrival = self.watcher.poll()
        if arrival is None:
            return False
        finished = self.unsaved and self.estimate and self.estimate.deep_enough
        if arrival.index == 0 and not arrival.repeated and finished:
            before_restart()
        try:
            if arrival.index == 0:
                self._begin(arrival, notes)
            if self._refusal is None:
                self._take(arrival)
        except InputError as error:
            if not self.item.place:  # Outside a visit, there is no other stack to go on with.
                raise
            self._refusal, self.unsaved = error, False
        return True

    def _begin(self, first: Arrival, notes: Notes) -> None:
        if self.estimate:
            event = "has changed, so it is read again" if first.repeated else "was restarted"
            log.info("%s: %s", self.item.path, event)
        self._refusal, self._stated, self._first_notes = None, first.spacing, notes
        self._missing: list[int] = []
        self._sha256s, self._warned = {}, self._warned if first.repeated else set()
        spacing = self.spacing(first.spacing)
        self._pixel_size = spacing[0]
        with blaming(self.item.path):
            self._live = self._estimators.fresh(spacing)
        self.frames = self._live.frames

    def _take(self, arrival: Arrival) -> None:
        if arrival.path is None:
            self._missing.append(arrival.index)
        else:
            self._sha256s[arrival.path.name] = arrival.sha256
        with blaming(arrival.path or self.item.path):
            estimate = self.estimate = self._live.push(arrival.pixels)
        self.unsaved = True
        for warning in (one for one in estimate.warnings if one not in self._warned):
            self._warned.add(warning)
            log.warning("%s: %s", self.item.path, warning)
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
            while self.advance(lambda: None):
                pass

    def job(self, job: Job) -> Job:
        """Return the `job` of ``rcm dej``, with the slices so far in place of reading files."""
        return replace(job, read=lambda _: self._stack(), compute=self._compute)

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
            stated=self._stated,
        )

    def _compute(self, run: Run, item: Item, stack: Stack) -> Callable[[], Outcome]:
        estimate = self.estimate
        assert estimate is not None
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
        return self._options.locate(
            self._estimators.model, run, item, stack, lambda: estimate.locate(stack.surface_at)
        )

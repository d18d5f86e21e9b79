"""Estimating the junction from a folder while the microscope fills it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin import rcm
from gpuskin.errors import InputError
from gpuskin.io.output import write_text
from gpuskin.io.stacks import file_spacing, spacing_of
from gpuskin.io.watch import Arrival, SliceWatcher
from gpuskin.jobs.rcm import DEJSettings, finish_dej
from gpuskin.jobs.rcm_training import load_model
from gpuskin.jobs.run import Run, Summary, blaming, log
from gpuskin.report.live import live_page

POLL_SECONDS = 0.015
PAGE_SECONDS = 0.5


@dataclass(frozen=True)
class LiveSettings(DEJSettings):
    """The options of ``rcm live``. It ends `idle` seconds after the last slice."""

    idle: float = 10.0


class _Acquisition:
    """Turns arriving slices into lines, and keeps the page fresh."""

    def __init__(self, run: Run, folder: Path, emit: Callable[[Summary], None]) -> None:
        self._run, self._folder, self._emit = run, folder, emit
        self._model = load_model(run.settings.model)
        self._spacing = run.settings.pixel_size or 0.5, run.settings.z_step or 1.5
        self.live = self._estimator()
        self.estimate: rcm.LiveEstimate | None = None
        self.missing: list[int] = []
        self._announced = 0
        self._shown: rcm.LiveEstimate | None = None
        self._shown_at = 0.0
        self.write_page()

    def _estimator(self) -> rcm.LiveDEJ:
        settings = self._run.settings
        with blaming(self._folder):
            return rcm.LiveDEJ(*self._spacing, settings.device, settings.skin, self._model)

    def _begin(self, first: Path) -> None:
        if self.estimate:
            log.warning("%s: an earlier slice has changed, so all are read again", self._folder)
        given = self._run.settings.pixel_size, self._run.settings.z_step
        spacing = spacing_of(self._folder, file_spacing(first), *given)
        if spacing != self._spacing:
            self._spacing = spacing
            self.live = self._estimator()
        self.live.reset()
        self.missing.clear()

    def take(self, arrival: Arrival) -> None:
        """Add a slice, and announce it unless that was done before."""
        if arrival.path is None:
            log.warning("%s: no file for slice %d", self._folder, arrival.index)
            self.missing.append(arrival.index)
        elif arrival.index == 0:
            self._begin(arrival.path)
        with blaming(arrival.path or self._folder):
            estimate = self.estimate = self.live.push(arrival.pixels)
        if arrival.index == self._announced:
            self._announced += 1
            mean = estimate.dej_mean_um
            self._emit(
                {
                    "slice": estimate.slice,
                    "depth_um": round(estimate.depth_um, 6),
                    "dermis_fraction": round(estimate.dermis_fraction, 3),
                    "dej_mean_um": None if mean is None else round(mean, 2),
                    "latency_ms": round(1000 * (time.time() - arrival.whole_at), 1),
                    "deep_enough": estimate.deep_enough,
                }
            )

    def refresh_page(self) -> None:
        """Write the page if it is stale, but not so often that it holds up a burst."""
        if self._shown is not self.estimate and time.monotonic() - self._shown_at > PAGE_SECONDS:
            self.write_page()

    def write_page(self, ending: str | None = None) -> None:
        """Write ``live.html``. With an `ending` to show, it stops refreshing itself."""
        frame = self.live.frames[-1] if self.live.frames else None
        page = live_page(str(self._folder), frame, self.estimate, ending)
        # Before the first slice, an earlier result in the folder is still whole.
        path = self._run.path("live.html") if self.estimate else self._run.out / "live.html"
        write_text(path, page)
        self._shown, self._shown_at = self.estimate, time.monotonic()


def live_job(
    folder: Path,
    out: Path,
    settings: LiveSettings,
    emit: Callable[[Summary], None],
    interrupted: Callable[[], bool] = lambda: False,
) -> Summary:
    """Follow `folder`, call `emit` for each slice, and end by writing what ``rcm dej`` does.

    Once `interrupted` returns true, the slices that are whole by then are the stack.
    """
    if folder.is_file():
        raise InputError(f"{folder}: is a file; give the folder that the slices are written to")
    run = Run("rcm live", out, settings, [folder])
    acquisition = _Acquisition(run, folder, emit)
    watcher = SliceWatcher(folder, settings.fill_gaps)
    log.info("Ready. Watching %s; open %s", folder, out / "live.html")
    try:
        with run.stage("dej"):
            _follow(watcher, acquisition, settings.idle, interrupted)
        if watcher.problem and not interrupted():
            raise watcher.problem
        if acquisition.estimate is None:
            raise InputError(f"{folder}: stopped before the first slice came")
        if watcher.problem:
            log.warning("The stack ends here: %s", watcher.problem)
        run.summary["missing_slices"] = acquisition.missing
        stack = np.stack(acquisition.live.frames)
        summary = finish_dej(run, str(folder), stack, acquisition.estimate.result)
    except InputError as error:
        acquisition.write_page(f"Stopped: {error}")
        raise
    acquisition.write_page(f"Finished. The result is in {out}.")
    return summary


def _follow(
    watcher: SliceWatcher, acquisition: _Acquisition, idle: float, interrupted: Callable[[], bool]
) -> None:
    while True:
        acquisition.refresh_page()
        if arrival := watcher.poll():
            acquisition.take(arrival)
            continue
        started = acquisition.estimate is not None or watcher.problem is not None
        quiet = time.monotonic() - watcher.last_change > idle
        if not watcher.pending and (interrupted() or (started and quiet)):
            return
        time.sleep(POLL_SECONDS)

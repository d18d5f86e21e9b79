"""``rcm live``: estimating the junction from a folder while the microscope fills it."""

from __future__ import annotations

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import Command
from gpuskin.commands.rcm.dej import finish_dej
from gpuskin.commands.rcm.options import JunctionOptions, StackOptions
from gpuskin.errors import InputError, OutputError, UsageError, blaming
from gpuskin.io.results import DEJ_FILES
from gpuskin.report.page import image_uri, render
from gpuskin.study import Run, Summary, log

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.watch import Arrival, SliceWatcher
    from gpuskin.rcm import LiveDEJ, LiveEstimate

LIVE_PAGE = "live.html"
POLL_SECONDS = 0.015
PAGE_SECONDS = 0.5
PICTURE_SIDE = 500
UNKNOWN_COLOUR = (213, 216, 220)


@dataclass(frozen=True, kw_only=True)
class Live(JunctionOptions, StackOptions, Command):
    """Estimate the junction during acquisition: a JSON line for each slice."""

    name = "rcm live"

    folder: Annotated[Path, typer.Argument(help="Where the microscope writes its slices.")]
    idle: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="End this long after the last slice.")
    ] = 10.0

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.folder]

    def run(self) -> Summary:
        if math.isnan(self.idle):
            raise UsageError("--idle must be a number of seconds")
        if self.folder.is_file():
            raise InputError(
                f"{self.folder}: is a file; give the folder that slices are written to"
            )
        with _interruption() as interrupted, self.result(LIVE_PAGE, *DEJ_FILES) as run:
            acquisition = _Acquisition(self, run)
            log.info("Ready. Watching %s; open %s", self.folder, self.out / LIVE_PAGE)
            try:
                summary = acquisition.follow(interrupted)
            except InputError as error:
                acquisition.show(f"Stopped: {error}")
                raise
        acquisition.show(f"Finished. The result is in {self.out}.")
        return summary


@contextmanager
def _interruption() -> Iterator[Callable[[], bool]]:
    """Let a first Ctrl-C ask for an orderly end; a second stops the program as usual."""
    asked = threading.Event()

    def ask(*_: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    usual = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked.is_set
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


class _Acquisition:
    """Turns arriving slices into lines, and keeps the page fresh."""

    def __init__(self, options: Live, run: Run) -> None:
        self._options, self._run, self._folder = options, run, options.folder
        self._model = options.read_model()
        self._spacing = options.pixel_size or 0.5, options.z_step or 1.5
        self._live = self._estimator()
        self._estimate: LiveEstimate | None = None
        self._missing: list[int] = []
        self._announced = 0
        self._shown: LiveEstimate | None = None
        self._shown_at = 0.0
        self.show()

    def _estimator(self) -> LiveDEJ:
        from gpuskin.rcm import LiveDEJ

        with blaming(self._folder):
            return LiveDEJ(*self._spacing, self._options.device, self._options.skin, self._model)

    def follow(self, interrupted: Callable[[], bool]) -> Summary:
        """Take slices until they stop or `interrupted` is true, and write what ``rcm dej`` does."""
        import numpy as np

        from gpuskin.io.pixels import told_range
        from gpuskin.io.watch import SliceWatcher

        run, options = self._run, self._options
        watcher = SliceWatcher(self._folder, options.fill_gaps, options.z_step)
        with run.stage("dej"), run.reading():
            self._watch(watcher, interrupted)
        if watcher.problem and not interrupted():
            raise watcher.problem
        if self._estimate is None:
            raise InputError(f"{self._folder}: stopped before the first slice came")
        if watcher.problem:
            run.warn(f"the stack ends early: {watcher.problem}")
        run.summary |= {"missing_slices": self._missing, "first_slice_depth_um": watcher.start}
        run.take(watcher.notes)
        with run.reading():
            told_range(self._folder, stack := np.stack(self._live.frames))
        return finish_dej(run, str(self._folder), stack, self._estimate.result)

    def _watch(self, watcher: SliceWatcher, interrupted: Callable[[], bool]) -> None:
        while True:
            # A stale page is written, but not so often that it holds up a burst.
            if (
                self._shown is not self._estimate
                and time.monotonic() - self._shown_at > PAGE_SECONDS
            ):
                self.show()
            if arrival := watcher.poll():
                self._take(arrival)
                continue
            started = self._estimate is not None or watcher.problem is not None
            quiet = time.monotonic() - watcher.last_change > self._options.idle
            ended = not watcher.pending and (interrupted() or (started and quiet))
            if ended and not watcher.restart_if_step_changed():
                return
            time.sleep(POLL_SECONDS)

    def _begin(self, first: Arrival) -> None:
        from gpuskin.io.spacing import spacing_of

        if self._estimate:
            self._run.warn(
                f"{self._folder}: a slice or the step has changed, so all are read again"
            )
        given = self._options.pixel_size, self._options.z_step
        spacing = spacing_of(self._folder, first.spacing, *given)
        if spacing != self._spacing:
            self._spacing = spacing
            self._live = self._estimator()
        self._live.reset()
        self._missing.clear()

    def _take(self, arrival: Arrival) -> None:
        """Add a slice, and announce it unless that was done before."""
        if arrival.path is None:
            self._run.warn(f"{self._folder}: no file for slice {arrival.index}")
            self._missing.append(arrival.index)
        elif arrival.index == 0:
            self._begin(arrival)
        with blaming(arrival.path or self._folder):
            estimate = self._estimate = self._live.push(arrival.pixels)
        if arrival.index == self._announced:
            self._announced += 1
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
            typer.echo(json.dumps(line))

    def show(self, ending: str | None = None) -> None:
        """Write ``live.html``. With an `ending` to show, it stops refreshing itself."""
        frame = self._live.frames[-1] if self._live.frames else None
        text = page(str(self._folder), frame, self._estimate, ending)
        with suppress(OutputError):  # A browser that holds the page must not end the acquisition.
            self._run.outputs.publish(LIVE_PAGE, text)
        self._shown, self._shown_at = self._estimate, time.monotonic()


def page(
    title: str, frame: np.ndarray | None, estimate: LiveEstimate | None, ending: str | None
) -> str:
    """Return the page that an operator watches. It must be quick, so it has no plots."""
    import numpy as np
    from matplotlib import colormaps
    from PIL import Image

    from gpuskin.ops import to_uint8

    def colours(share: np.ndarray) -> np.ndarray:
        return np.asarray(colormaps["viridis_r"](share, bytes=True))[..., :3].copy()

    pictures: dict[str, object] = {"scale": image_uri(colours(np.linspace(0, 1, 64)[None]))}
    if frame is not None and estimate is not None:
        latest = Image.fromarray(to_uint8(frame)).reduce(max(max(frame.shape) // PICTURE_SIDE, 1))
        pictures["latest"] = image_uri(np.asarray(latest))
        if (known := np.isfinite(estimate.preview)).any():
            top, bottom = estimate.preview[known].min(), estimate.preview[known].max()
            tiles = colours((estimate.preview - top) / max(bottom - top, 1))
            tiles[~known] = UNKNOWN_COLOUR
            surface = Image.fromarray(tiles).resize(latest.size, Image.Resampling.BILINEAR)
            pictures |= {"surface": image_uri(np.asarray(surface)), "top": top, "bottom": bottom}
    return render(
        "rcm/live.html", title=title, summary={}, estimate=estimate, ending=ending, **pictures
    )

"""``rcm live``: estimating the junction from a folder while the microscope fills it."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from gpuskin.commands.base import Command
from gpuskin.commands.rcm.dej import AcquiredDEJ
from gpuskin.commands.rcm.options import JunctionOptions, MarksUnitOption, StackOptions
from gpuskin.errors import GpuskinError, InputError, UsageError
from gpuskin.study import Summary, log
from gpuskin.study.lock import holding

# Ctrl-C, a request to end, and the closing of the terminal. Windows lacks the last.
ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


@dataclass(frozen=True, kw_only=True)
class Live(JunctionOptions, StackOptions, Command):
    """Estimate the junction during acquisition: a JSON line for each slice."""

    name = "rcm live"

    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="Where the microscope writes a stack's slices, or a visit's VivaStack folders.",
        ),
    ]
    idle: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="End this long after the last slice. By default a stack ends after 10 s, or 60 s"
            " if it is not deep enough, and a visit ends at Ctrl-C.",
        ),
    ] = None
    marks_unit: MarksUnitOption = None

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.folder]

    def run(self) -> Summary:
        from gpuskin.commands.rcm.live_watch import Watch

        if self.idle is not None and math.isnan(self.idle):
            raise UsageError("--idle must be a number of seconds")
        if self.folder.is_file():
            raise InputError(
                f"{self.folder}: is a file; give the folder that slices are written to"
            )
        command = AcquiredDEJ(
            paths=[self.folder],
            out=self.out,
            pixel_size=self.pixel_size,
            z_step=self.z_step,
            fill_gaps=self.fill_gaps,
            as_numbered=self.as_numbered,
            skin=self.skin,
            model=self.model,
            marks_unit=self.marks_unit,
            device=self.device,
            report=self.report,
            overwrite=self.overwrite,
        )
        with _interruption() as interrupted, holding(command.request()):
            watch = Watch(command, self.idle)
            try:
                summary = watch.follow(interrupted)
            except GpuskinError as error:
                watch.show(ended=True, error=str(error))
                raise
            watch.show(ended=True)
            return summary

    def main(self) -> None:
        summary = self.run()
        log.info("Wrote %s", self.out)
        if summary.get("failed", 0) > summary.get("failed_earlier", 0):
            raise typer.Exit(1)


@contextmanager
def _interruption() -> Iterator[Callable[[], bool]]:
    """Let a first Ctrl-C ask for an orderly end; a second stops the program as usual."""
    asked = threading.Event()

    def ask(*_: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    numbers = [getattr(signal, name) for name in ENDING_SIGNALS if hasattr(signal, name)]
    # nohup has SIGHUP ignored, and it must stay so.
    numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    usual = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield asked.is_set
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)

"""``gpuskin rcm live``."""

import json
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gpuskin.cli.options import Device, NoReport, OnDevice, Out, PixelSize, ZStep, show
from gpuskin.cli.rcm import FillGaps, Model, Skin, SkinType

app = typer.Typer()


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


@app.command()
def live(
    folder: Annotated[Path, typer.Argument(help="Where the microscope writes its slices.")],
    out: Out,
    pixel_size: PixelSize = None,
    z_step: ZStep = None,
    idle: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="End this long after the last slice.")
    ] = 10.0,
    skin: SkinType = Skin.auto,
    model: Model = None,
    fill_gaps: FillGaps = False,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Estimate the junction during acquisition: a JSON line for each slice."""
    if math.isnan(idle):
        raise typer.BadParameter("must be a number of seconds", param_hint="--idle")
    with _interruption() as interrupted:
        from gpuskin.jobs.rcm_live import LiveSettings, live_job

        settings = LiveSettings(
            pixel_size, z_step, fill_gaps, device.value, not no_report, skin.value, model, idle
        )
        summary = live_job(
            folder, out, settings, lambda line: typer.echo(json.dumps(line)), interrupted
        )
    show(summary, out)

"""``gpuskin rcm``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuskin.cli.options import (
    Device,
    NoReport,
    OnDevice,
    Out,
    Paths,
    PixelSize,
    Scheduler,
    Workers,
    ZStep,
    length_option,
    show,
    show_study,
)

app = typer.Typer(help="Reflectance confocal stacks.", no_args_is_help=True)
DEJ_FIGURES = (
    "skin",
    "coverage",
    "dej_mean_um",
    "mosaic_depth_um",
    "relief_um",
    "undulation",
    "epidermal_thickness_um",
    "reason",
    "device",
)


class Skin(StrEnum):
    """The values of ``--skin``."""

    auto = "auto"
    dark = "dark"
    fair = "fair"


class SimulatedSkin(StrEnum):
    """The values of ``--skin`` for a simulation."""

    dark = "dark"
    fair = "fair"


SkinType = Annotated[Skin, typer.Option(help="auto looks for a bright basal layer.")]
Model = Annotated[Path | None, typer.Option(metavar="FILE", help="A model.json from rcm train.")]
FillGaps = Annotated[
    bool, typer.Option("--fill-gaps", help="Leave a missing slice's place empty, and go on.")
]


@app.command()
def dej(
    paths: Paths,
    out: Out,
    pixel_size: PixelSize = None,
    z_step: ZStep = None,
    skin: SkinType = Skin.auto,
    model: Model = None,
    fill_gaps: FillGaps = False,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Locate the dermal-epidermal junction."""
    from gpuskin.jobs.rcm import DEJSettings, dej_job
    from gpuskin.jobs.study import Spread

    settings = DEJSettings(
        pixel_size, z_step, fill_gaps, device.value, not no_report, skin.value, model
    )
    show_study(dej_job(paths, out, settings, Spread(workers, scheduler)), out, *DEJ_FIGURES)


@app.command()
def register(
    paths: Paths,
    out: Out,
    pixel_size: PixelSize = None,
    z_step: ZStep = None,
    fill_gaps: FillGaps = False,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Undo the skin's movement between slices."""
    from gpuskin.jobs.rcm import StackSettings, register_job
    from gpuskin.jobs.study import Spread

    settings = StackSettings(pixel_size, z_step, fill_gaps, device.value, not no_report)
    summary = register_job(paths, out, settings, Spread(workers, scheduler))
    show_study(summary, out, "max_shift_px", "median_score", "device")


@app.command()
def simulate(
    out: Out,
    skin: Annotated[SimulatedSkin, typer.Option(help="Pigmentation.")] = SimulatedSkin.fair,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same stack.")] = 0,
    size: Annotated[int, typer.Option(min=64, help="Width and height, px.")] = 600,
    slices: Annotated[int, typer.Option(min=2, help="Number of slices.")] = 60,
    pixel_size: Annotated[float, length_option("Pixel size in µm.")] = 0.5,
    z_step: Annotated[float, length_option("Step between slices in µm.")] = 1.5,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Write a simulated stack and its true junction."""
    from gpuskin.jobs.simulated import SimulateSettings, simulate_job
    from gpuskin.simulate import Microscope

    microscope = Microscope(size, slices, pixel_size, z_step)
    settings = SimulateSettings(skin.value, seed, microscope, device.value, not no_report)
    show(simulate_job(out, settings), out, "skin", "dej_mean_um", "relief_um")

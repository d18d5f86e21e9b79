"""Options and printing that commands share."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Device(StrEnum):
    """The values of ``--device``."""

    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter("must be a positive length in µm")
    return value


def length_option(text: str) -> Any:
    """Return an option that takes a length in µm."""
    return typer.Option(metavar="UM", callback=_positive, help=text)


Out = Annotated[Path, typer.Option("--out", "-o", metavar="OUT", help="Folder for the results.")]
OnDevice = Annotated[
    Device, typer.Option(help="Where to compute. auto defers to GPUSKIN_DEVICE, then to any GPU.")
]
NoReport = Annotated[bool, typer.Option("--no-report", help="Do not write report.html.")]
PixelSize = Annotated[float | None, length_option("Pixel size in µm; overrides the file's.")]
ZStep = Annotated[float | None, length_option("Step between slices in µm; overrides the file's.")]
Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Inputs, or folders that hold them.")
]
Workers = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Spread the inputs over N processes on this machine."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Spread the inputs over this Dask cluster.")
]


def show(summary: dict[str, Any], out: Path, *keys: str) -> None:
    """Print those of `keys` that `summary` has a value for, and say where the rest is."""
    for key in keys:
        if (value := summary.get(key)) is not None:
            typer.echo(f"{key}: {value:.4g}" if isinstance(value, float) else f"{key}: {value}")
    report = out / "report.html"
    typer.echo(f"Wrote {report if report.exists() else out} ({summary['seconds']:.1f} s)", err=True)


def show_study(summary: dict[str, Any], out: Path, *keys: str) -> None:
    """Print how many inputs succeeded, then as `show` does. Exit with 1 if any failed."""
    show(
        summary, out, "succeeded", "failed", *(["skipped"] if summary.get("skipped") else []), *keys
    )
    if summary.get("failed"):
        raise typer.Exit(1)

"""``gpuskin mosaic``."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuskin.cli.options import Device, NoReport, OnDevice, Out, PixelSize, length_option, show
from gpuskin.cli.rcm import SimulatedSkin
from gpuskin.errors import UsageError

app = typer.Typer(help="Reflectance confocal mosaics.", no_args_is_help=True)


class Order(StrEnum):
    """The values of ``--order``."""

    rows = "rows"
    snake_rows = "snake-rows"
    columns = "columns"
    snake_columns = "snake-columns"


class Corner(StrEnum):
    """The values of ``--start``."""

    top_left = "top-left"
    top_right = "top-right"
    bottom_left = "bottom-left"
    bottom_right = "bottom-right"


class Method(StrEnum):
    """The values of ``--method``."""

    kmeans = "kmeans"
    hdbscan = "hdbscan"


def _grid(text: str) -> tuple[int, int]:
    found = re.fullmatch(r" *([1-9][0-9]{0,3}) *[xX×] *([1-9][0-9]{0,3}) *", text)
    if not found:
        raise UsageError(f"--grid takes ROWSxCOLS, such as 8x12, not {text!r}")
    return int(found[1]), int(found[2])


def _share(percent: float) -> float:
    if 0 < percent < 1:
        raise UsageError(f"--overlap is in per cent, from 1, or 0; write {100 * percent:g}")
    return percent / 100


FOUND = "By default it is found from the images."
GridOption = typer.Option(metavar="ROWSxCOLS", help="Rows and columns of tiles.")


@app.command()
def stitch(
    folder: Annotated[Path, typer.Argument(help="A folder of BMP, PNG, JPEG or TIFF tiles.")],
    out: Out,
    grid: Annotated[str | None, GridOption] = None,
    order: Annotated[Order | None, typer.Option(help=f"How the scan ran. {FOUND}")] = None,
    start: Annotated[Corner | None, typer.Option(help=f"The first tile's corner. {FOUND}")] = None,
    overlap: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help=f"Of a tile; 0 lays tiles side by side. {FOUND}"),
    ] = None,
    keep_levels: Annotated[
        bool, typer.Option("--keep-levels", help="Do not correct shading or gains.")
    ] = False,
    pixel_size: PixelSize = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Stitch tiles into one pyramidal OME-TIFF."""
    from gpuskin.jobs.mosaic import StitchSettings, stitch_job

    settings = StitchSettings(
        None if grid is None else _grid(grid),
        None if order is None else order.value,
        None if start is None else start.value,
        None if overlap is None else _share(overlap),
        not keep_levels,
        pixel_size,
        device.value,
        not no_report,
    )
    summary = stitch_job(folder, out, settings)
    shares = (
        f"{share:.1%} {way}"
        for share, way in zip(summary["overlap"], ("down", "across"), strict=True)
        if share is not None
    )
    readable = {
        "grid": "{}x{}".format(*summary["grid"]),
        "overlap": "none; the tiles are abutted" if summary["abutted"] else ", ".join(shares),
    }
    figures = "grid", "order", "start", "overlap", "seams", "seams_used", "median_score", "device"
    show(summary | readable, out, *figures)


@app.command()
def texture(
    image: Annotated[Path, typer.Argument(help="A mosaic, as TIFF, PNG, BMP, JPEG or DICOM.")],
    out: Out,
    method: Annotated[Method, typer.Option(help="How to cluster.")] = Method.kmeans,
    clusters: Annotated[
        int | None, typer.Option(metavar="K", help="How many k-means makes; 12 by default.")
    ] = None,
    cell_size: Annotated[float, length_option("Side of a cell in µm.")] = 25.0,
    pixel_size: PixelSize = None,
    device: OnDevice = Device.auto,
    no_report: NoReport = False,
) -> None:
    """Map the texture of a large image, and cluster it."""
    from gpuskin.jobs.mosaic import TextureSettings, texture_job

    settings = TextureSettings(
        method.value, clusters, cell_size, pixel_size, device.value, not no_report
    )
    summary = texture_job(image, out, settings)
    show(summary, out, "cluster_count", "area_mm2", "empty_fraction", "device")


@app.command()
def simulate(
    out: Out,
    skin: Annotated[SimulatedSkin, typer.Option(help="Pigmentation.")] = SimulatedSkin.fair,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same tiles.")] = 0,
    grid: Annotated[str, GridOption] = "4x4",
    size: Annotated[int, typer.Option(min=64, help="A tile's width and height, px.")] = 500,
    order: Annotated[Order, typer.Option(help="How the scan runs.")] = Order.snake_rows,
    overlap: Annotated[float, typer.Option(metavar="PERCENT", help="Of a tile.")] = 10,
    pixel_size: Annotated[float, length_option("Pixel size in µm.")] = 0.5,
    no_report: NoReport = False,
) -> None:
    """Write simulated tiles through the junction, with their true positions and layers."""
    from gpuskin.jobs.mosaic import SimulateSettings, simulate_job
    from gpuskin.simulate.mosaic import Stage

    stage = Stage(_grid(grid), (size, size), pixel_size, _share(overlap), order.value)
    settings = SimulateSettings(skin.value, seed, stage, report=not no_report)
    show(simulate_job(out, settings), out, "skin", "tiles", "dermis_fraction")

"""``mosaic simulate``: tiles whose positions and layers are known."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import Order, SimulatedSkin
from gpuskin.commands.base import Command, length_option
from gpuskin.commands.mosaic.options import GRID, grid_of, share_of
from gpuskin.io.output import write_csv, write_map
from gpuskin.report.page import render
from gpuskin.study import Summary

if TYPE_CHECKING:
    from gpuskin.simulate.mosaic import SimulatedMosaic

TRUE_POSITIONS, TRUE_LAYERS = "true-positions.csv", "true-layers.tif"


@dataclass(frozen=True, kw_only=True)
class Simulate(Command):
    """Write simulated tiles, with their true positions and layers."""

    name = "mosaic simulate"
    shown = ("skin", "tiles", "dermis_fraction")

    skin: Annotated[SimulatedSkin, typer.Option(help="Pigmentation.")] = "fair"
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same tiles.")] = 0
    grid: Annotated[str, GRID] = "4x4"
    size: Annotated[int, typer.Option(min=64, help="A tile's width and height, px.")] = 500
    order: Annotated[Order, typer.Option(help="How the scan runs.")] = "snake-rows"
    overlap: Annotated[float, typer.Option(metavar="PERCENT", help="Overlap of the tiles.")] = 10
    pixel_size: Annotated[float, length_option("Pixel size in µm.")] = 0.5
    depth: Annotated[
        float | None, length_option("Below the skin's surface; by default, the junction's mean.")
    ] = None

    def run(self) -> Summary:
        from gpuskin.simulate.mosaic import DERMIS, Stage, simulate_mosaic

        grid, overlap = grid_of(self.grid), share_of(self.overlap)
        stage = Stage(
            grid, (self.size, self.size), self.pixel_size, overlap, self.order, depth=self.depth
        )
        names = [f"tile-{index:04}.tif" for index in range(math.prod(grid))]
        with self.result(*(f"tiles/{name}" for name in names), TRUE_POSITIONS, TRUE_LAYERS) as run:
            with run.stage("simulate", "numpy, scipy"):
                scan = simulate_mosaic(self.skin, stage, self.seed)
            for name, tile in zip(names, scan.tiles, strict=True):
                write_map(run.path(f"tiles/{name}"), tile, scan.pixel_size)
            corners = zip(names, *scan.positions.round(3).T, strict=True)
            write_csv(run.path(TRUE_POSITIONS), ("file", "y", "x"), corners)
            write_map(run.path(TRUE_LAYERS), scan.layers, 1.0)
            figures = {
                "device": "cpu",
                "simulated": True,
                "skin": self.skin,
                "tiles": len(names),
                "pixel_size_um": scan.pixel_size,
                "dermis_fraction": (scan.layers == DERMIS).mean(),
            }
            return run.finish(figures, partial(page, scan))


def page(scan: SimulatedMosaic, summary: Summary) -> str:
    """Return the page for simulated tiles and their truth."""
    import numpy as np

    from gpuskin.report.mosaic_figures import View
    from gpuskin.simulate.mosaic import DERMIS

    layers = np.where(scan.layers == DERMIS, np.uint8(70), np.uint8(200))
    return render(
        "mosaic/simulate.html",
        title=f"Simulated mosaic of {summary['skin']} skin",
        summary=summary,
        view=View(np.hstack(list(scan.tiles[:3])), scan.pixel_size).zoomable(),
        layers=View(layers, 1.0).overview("true layers"),
    )

"""``rcm simulate``: a stack whose junction is known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.choices import SimulatedSkin
from gpuskin.commands.base import Command, length_option
from gpuskin.io.output import write_csv, write_map, write_volume
from gpuskin.report.page import render
from gpuskin.study import Summary

if TYPE_CHECKING:
    from gpuskin.simulate import SimulatedStack

STACK, TRUE_DEJ, TRUE_SHIFTS = "stack.ome.tif", "true-dej.tif", "true-shifts.csv"
TRUE_SURFACE, TRUE_CORNEUM = "true-surface.tif", "true-corneum.tif"


@dataclass(frozen=True, kw_only=True)
class Simulate(Command):
    """Write a simulated stack and its true junction."""

    name = "rcm simulate"
    shown = ("skin", "dej_mean_um", "relief_um")

    skin: Annotated[
        SimulatedSkin,
        typer.Option(help="dark and fair are clean; realistic is speckled, with a hair."),
    ] = "fair"
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same stack.")] = 0
    size: Annotated[int | None, typer.Option(min=64, help="Width and height, px.")] = None
    slices: Annotated[int | None, typer.Option(min=2, help="Number of slices.")] = None
    pixel_size: Annotated[float | None, length_option("Pixel size in µm.")] = None
    z_step: Annotated[float | None, length_option("Step between slices in µm.")] = None

    def run(self) -> Summary:
        from gpuskin.simulate import microscope_for, simulate_stack

        given = {name: getattr(self, name) for name in ("size", "slices", "pixel_size", "z_step")}
        microscope = replace(
            microscope_for(self.skin), **{name: value for name, value in given.items() if value}
        )
        with self.result(STACK, TRUE_DEJ, TRUE_SURFACE, TRUE_CORNEUM, TRUE_SHIFTS) as run:
            with run.stage("simulate", "numpy, scipy"):
                scan = simulate_stack(self.skin, microscope, self.seed)
            write_volume(run.path(STACK), scan.stack, scan.pixel_size, scan.z_step)
            write_map(run.path(TRUE_DEJ), scan.dej, scan.pixel_size)
            write_map(run.path(TRUE_SURFACE), scan.surface, scan.pixel_size)
            write_map(run.path(TRUE_CORNEUM), scan.corneum, scan.pixel_size)
            rows = ((index, *shift) for index, shift in enumerate(scan.shifts))
            write_csv(run.path(TRUE_SHIFTS), ("slice", "dy", "dx"), rows)
            figures = {
                "device": "cpu",
                "simulated": True,
                "shape": scan.stack.shape,
                "pixel_size_um": scan.pixel_size,
                "z_step_um": scan.z_step,
                "skin": self.skin,
                **scan.measures,
            }
            return run.finish(figures, partial(page, scan))


def page(scan: SimulatedStack, summary: Summary) -> str:
    """Return the page for a simulated stack and its truth."""
    from gpuskin.report.stack_figures import Preview, scene

    preview = Preview.of(scan.stack, scan.shifts, scan.pixel_size, scan.z_step)
    return render(
        "rcm/simulate.html",
        title=f"Simulated {summary['skin']} skin",
        summary=summary,
        scene=scene(preview, {"dej": scan.dej}),
    )

"""Jobs on simulated stacks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin import rcm, report
from gpuskin.io.output import write_csv, write_map, write_volume
from gpuskin.jobs.rcm import finish_dej
from gpuskin.jobs.run import Run, Summary
from gpuskin.simulate import Microscope, SimulatedStack, simulate_stack


@dataclass(frozen=True)
class SimulateSettings:
    """The options of ``rcm simulate`` and ``demo``."""

    skin: str = "fair"
    seed: int = 0
    microscope: Microscope = Microscope()  # noqa: RUF009 - it is frozen
    device: str = "auto"
    report: bool = True


def _simulate(run: Run) -> SimulatedStack:
    with run.stage("simulate", "numpy, scipy"):
        scan = simulate_stack(run.settings.skin, run.settings.microscope, run.settings.seed)
    write_map(run.path("true-dej.tif"), scan.dej, scan.pixel_size)
    run.summary["simulated"] = True
    return scan


def simulate_job(out: Path, settings: SimulateSettings) -> Summary:
    """Write a simulated stack and its truth into `out`."""
    run = Run("rcm simulate", out, settings)
    run.summary["device"] = "cpu"
    scan = _simulate(run)
    write_volume(run.path("stack.ome.tif"), scan.stack, scan.pixel_size, scan.z_step)
    rows = ((index, *shift) for index, shift in enumerate(scan.shifts))
    write_csv(run.path("true-shifts.csv"), ("slice", "dy", "dx"), rows)
    figures = {
        "shape": scan.stack.shape,
        "pixel_size_um": scan.pixel_size,
        "z_step_um": scan.z_step,
        "skin": settings.skin,
        **rcm.surface_measures(scan.dej, scan.pixel_size),
    }
    return run.finish(figures, lambda summary: report.simulation_report(scan, summary))


def demo_job(out: Path, settings: SimulateSettings) -> Summary:
    """Run ``rcm dej`` on a simulated stack, and score it against the truth."""
    run = Run("demo", out, settings)
    scan = _simulate(run)
    with run.stage("dej"):
        result = rcm.locate_dej(scan.stack, scan.pixel_size, scan.z_step, settings.device)
    run.summary["mean_error_um"] = np.nanmean(np.abs(result.dej - scan.dej))
    return finish_dej(run, f"Simulated {settings.skin} skin", scan.stack, result)

"""Scoring a result against an expert's truth."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from gpuskin import ops, rcm
from gpuskin.errors import InputError, UsageError
from gpuskin.io.files import reading
from gpuskin.io.output import write_map
from gpuskin.io.stacks import read_stack
from gpuskin.io.truth import read_truth
from gpuskin.jobs.run import SUMMARY, Run, Summary, blaming, log
from gpuskin.report.rcm_labelled import evaluation_report
from gpuskin.report.stack_figures import Preview


@dataclass(frozen=True)
class TruthSettings:
    """How label volumes were painted: on `every` nth slice alone, or on `unregistered` slices."""

    every: int = 1
    unregistered: bool = False
    device: str = "auto"
    report: bool = True


def load_truth(
    path: Path,
    shape: tuple[int, ...],
    pixel_size: float,
    z_step: float,
    every: int = 1,
    shifts: np.ndarray | None = None,
) -> rcm.Truth:
    """Read the truth for a stack of `shape`. `shifts` registers labels on raw slices."""
    values = read_truth(path)
    if values.shape == (len(range(0, shape[0], every)), *shape[1:]):
        volume = np.zeros(shape, values.dtype)
        volume[::every] = values
        values = volume
    if shifts is not None and values.shape == shape:
        values = ops.apply_shifts(values, np.rint(shifts))
    with blaming(path):
        return rcm.as_truth(values, shape, pixel_size, z_step)


@dataclass(frozen=True)
class _Saved:
    """What ``rcm dej`` left in a folder."""

    boundaries: rcm.Truth
    shifts: np.ndarray
    shape: tuple[int, ...]
    pixel_size: float
    z_step: float
    source: Path | None


def _read_result(folder: Path) -> _Saved:
    with reading(folder):
        whole = (folder / SUMMARY).is_file() and (folder / "dej.tif").is_file()
        summary = json.loads((folder / SUMMARY).read_bytes()) if whole else {}
        if "reason" not in summary:  # Another command may have written here since.
            raise InputError(
                f"{folder}: is not a whole result; give the folder that `rcm dej` wrote for a stack"
            )
        maps = (tifffile.imread(folder / f"{name}.tif") for name in ("dej", "epidermis", "dermis"))
        return _Saved(
            rcm.Truth(*maps),
            np.loadtxt(folder / "shifts.csv", delimiter=",", skiprows=1, usecols=(1, 2), ndmin=2),
            tuple(summary["shape"]),
            summary["pixel_size_um"],
            summary["z_step_um"],
            next(map(Path, summary["inputs"]), None),
        )


def _backdrop(saved: _Saved, stack: Path | None) -> Preview:
    """Return the stack to draw the cuts on, or black if it is no longer where it was."""
    pixels = np.zeros(saved.shape, np.uint8)
    if source := stack or saved.source:
        try:
            found = read_stack(source, fill_gaps=True).pixels
            if found.shape != saved.shape:
                raise InputError(f"{source}: is not the stack that this result came from")
            pixels = found
        except InputError as error:
            if stack:
                raise
            log.warning("The cuts have no image, unless --stack gives it: %s", error)
    return Preview.of(pixels, saved.shifts, saved.pixel_size, saved.z_step)


def evaluate_job(
    result: Path, truths: Sequence[Path], stack: Path | None, out: Path, settings: TruthSettings
) -> Summary:
    """Score the result in the folder `result` against one expert's truth, or two."""
    if len(truths) > 2:
        raise UsageError(f"give one truth, or two experts' to compare, not {len(truths)}")
    result = result.parent if result.name == "dej.tif" else result
    run = Run("rcm evaluate", out, settings, [result, *truths])
    run.summary["device"] = "cpu"
    with run.stage("evaluate", "numpy, scipy"):
        saved = _read_result(result)
        shifts = saved.shifts if settings.unregistered else None
        spacing = saved.pixel_size, saved.z_step
        experts = [load_truth(t, saved.shape, *spacing, settings.every, shifts) for t in truths]
        depths = saved.shape[0], saved.z_step
        scores = [rcm.evaluate_dej(saved.boundaries, expert, *depths) for expert in experts]
        figures: Summary = dict(scores[0])
        if len(experts) == 2:
            figures["second_expert"] = scores[1]
            figures["agreement"] = rcm.agreement(experts[0], experts[1], *depths)
    if scores[0]["mean_error_um"] is None:
        log.warning(
            "%s: has no depth where the truth has one, so there is no error to give", result
        )
    write_map(run.path("error.tif"), saved.boundaries.dej - experts[0].dej, saved.pixel_size)

    def page(summary: Summary) -> str:
        preview = _backdrop(saved, stack)
        return evaluation_report(str(result), preview, saved.boundaries.dej, experts, summary)

    return run.finish(figures, page)

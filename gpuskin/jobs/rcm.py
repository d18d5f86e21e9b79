"""Jobs on one RCM stack."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin import ops, rcm, report
from gpuskin.backend import to_host
from gpuskin.io.output import write_csv, write_map, write_volume
from gpuskin.io.stacks import Stack, read_stack, spacing_of
from gpuskin.jobs.run import Run, Summary, blaming, log
from gpuskin.ops.registration import StackRegistrar

FILE_LIBRARIES = "tifffile, pillow, imagecodecs"


@dataclass(frozen=True)
class StackSettings:
    """The options of the commands that read a stack; lengths in µm."""

    pixel_size: float | None = None
    z_step: float | None = None
    fill_gaps: bool = False
    device: str = "auto"
    report: bool = True


@dataclass(frozen=True)
class DEJSettings(StackSettings):
    """The options of ``rcm dej``."""

    skin: str = "auto"


def _read(run: Run, path: Path) -> Stack:
    with run.stage("read", FILE_LIBRARIES):
        stack = read_stack(path, run.settings.fill_gaps)
    if stack.missing:
        log.warning("%s: no file for slice %s", path, ", ".join(map(str, stack.missing)))
    run.summary["missing_slices"] = stack.missing
    return stack


def _write_shifts(run: Run, shifts: np.ndarray, scores: np.ndarray) -> None:
    rows = np.column_stack([shifts, scores]).round(3) + 0.0
    header = ("slice", "dy", "dx", "score")
    write_csv(run.path("shifts.csv"), header, ((index, *row) for index, row in enumerate(rows)))


def dej_job(path: Path, out: Path, settings: DEJSettings) -> Summary:
    """Locate the DEJ in the stack at `path`, and write the result into `out`."""
    run = Run("rcm dej", out, settings, [path])
    stack = _read(run, path)
    pixel_size, z_step = spacing_of(path, stack.spacing, settings.pixel_size, settings.z_step)
    with run.stage("dej"), blaming(path):
        result = rcm.locate_dej(stack.pixels, pixel_size, z_step, settings.device, settings.skin)
    return finish_dej(run, str(path), stack.pixels, result)


def finish_dej(run: Run, title: str, stack: np.ndarray, result: rcm.DEJResult) -> Summary:
    """Write all the outputs of ``rcm dej``."""
    if result.reason:
        log.warning("%s: no junction: %s", title, result.reason)
    with run.stage("write", "tifffile"):
        for name in ("dej", "epidermis", "dermis", "confidence"):
            write_map(run.path(f"{name}.tif"), getattr(result, name), result.pixel_size)
        labels = run.path("labels.ome.tif")
        write_volume(labels, result.labels, result.pixel_size, result.z_step, compress=True)
        _write_shifts(run, result.shifts, result.scores)
    figures = {
        "shape": stack.shape,
        "pixel_size_um": result.pixel_size,
        "z_step_um": result.z_step,
        "skin": result.skin,
        "reason": result.reason,
        **result.measures,
    }
    return run.finish(figures, lambda summary: report.dej_report(title, stack, result, summary))


def register_job(path: Path, out: Path, settings: StackSettings) -> Summary:
    """Register the stack at `path`, and write it into `out` at its own bit depth."""
    run = Run("rcm register", out, settings, [path])
    stack = _read(run, path)
    with run.stage("register"), blaming(path), run.backend.active():
        white = ops.white_level(stack.pixels)
        registrar = StackRegistrar(stack.pixels.shape[1:])
        moved = []
        for frames in run.backend.stream(stack.pixels, registrar.item_bytes):
            shifts = registrar.push(ops.to_uint8(frames, white))
            moved.append(to_host(ops.apply_shifts(frames, shifts)))
        registered, found = np.concatenate(moved), registrar.result
    pixel_size, z_step = settings.pixel_size or stack.spacing.x, settings.z_step or stack.spacing.z
    with run.stage("write", "tifffile"):
        write_volume(run.path("registered.ome.tif"), registered, pixel_size, z_step)
        _write_shifts(run, found.shifts, found.scores)
    figures = {
        "shape": registered.shape,
        "pixel_size_um": pixel_size,
        "z_step_um": z_step,
        "max_shift_px": np.hypot(*found.shifts.T).max(),
        "median_score": np.median(found.scores[1:]),
        "unmatched_slices": np.flatnonzero(found.scores == 0),
    }
    return run.finish(
        figures,
        lambda summary: report.register_report(str(path), stack.pixels, registered, found, summary),
    )

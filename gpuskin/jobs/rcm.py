"""Jobs on RCM stacks: one, or a whole study."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuskin import ops, rcm, report
from gpuskin.backend import to_host
from gpuskin.io.output import write_csv, write_map, write_volume
from gpuskin.io.stacks import Stack, read_stack, spacing_of
from gpuskin.jobs.finding import find_items
from gpuskin.jobs.rcm_training import load_model
from gpuskin.jobs.run import FILE_LIBRARIES, SUMMARY, Run, Summary, blaming, log
from gpuskin.jobs.study import STACKS, Item, Job, Outcome, Spread, run_study
from gpuskin.ops.registration import StackRegistrar

DEJ_COLUMNS = (
    "skin",
    "coverage",
    "dej_mean_um",
    "dej_sd_um",
    "mosaic_depth_um",
    "relief_um",
    "undulation",
    "epidermal_thickness_um",
    "pixel_size_um",
    "z_step_um",
    "reason",
)
REGISTER_COLUMNS = ("max_shift_px", "median_score")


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
    model: Path | None = None


def _read(item: Item, settings: StackSettings) -> tuple[Stack, float]:
    started = time.perf_counter()
    return read_stack(item.path, settings.fill_gaps), time.perf_counter() - started


def _begin(
    command: str, item: Item, loaded: tuple[Stack, float], settings: StackSettings
) -> tuple[Run, Stack]:
    stack, seconds = loaded
    run = Run(command, item.out, settings, [item.path])
    run.written = item.written
    run.add_stage("read", FILE_LIBRARIES, seconds)
    if stack.missing:
        log.warning("%s: no file for slice %s", item.path, ", ".join(map(str, stack.missing)))
    run.summary |= {"missing_slices": stack.missing, "first_slice_depth_um": stack.start}
    return run, stack


def _outcome(summary: Summary, columns: Sequence[str]) -> Outcome:
    return Outcome({name: summary.get(name) for name in columns}, libraries=summary["libraries"])


def _write_shifts(run: Run, shifts: np.ndarray, scores: np.ndarray) -> None:
    rows = np.column_stack([shifts, scores]).round(3) + 0.0
    header = ("slice", "dy", "dx", "score")
    write_csv(run.path("shifts.csv"), header, ((index, *row) for index, row in enumerate(rows)))


def _locate(item: Item, loaded: tuple[Stack, float], settings: DEJSettings) -> Outcome:
    path, (run, stack) = item.path, _begin("rcm dej", item, loaded, settings)
    model = load_model(settings.model)
    pixel_size, z_step = spacing_of(path, stack.spacing, settings.pixel_size, settings.z_step)
    with run.stage("dej"), blaming(path):
        result = rcm.locate_dej(
            stack.pixels, pixel_size, z_step, settings.device, settings.skin, model
        )
    return _outcome(finish_dej(run, str(path), stack.pixels, result), DEJ_COLUMNS)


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


def _register(item: Item, loaded: tuple[Stack, float], settings: StackSettings) -> Outcome:
    path, (run, stack) = item.path, _begin("rcm register", item, loaded, settings)
    with run.stage("register"), blaming(path), run.backend.active():
        levels = ops.grey_range(stack.pixels)
        registrar = StackRegistrar(stack.pixels.shape[1:])
        moved = []
        for frames in run.backend.stream(stack.pixels, registrar.item_bytes):
            shifts = registrar.push(ops.to_uint8(frames, levels))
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
    summary = run.finish(
        figures,
        lambda summary: report.register_report(str(path), stack.pixels, registered, found, summary),
    )
    return _outcome(summary, REGISTER_COLUMNS)


DEJ = Job("rcm dej", STACKS, _read, _locate)
REGISTER = Job("rcm register", STACKS, _read, _register)


def _run_one(job: Job, path: Path, out: Path, settings: StackSettings) -> Summary:
    Run(job.command, out, settings, [path])  # Refuses a bad device or output before the reading.
    item = Item(path, path.name, out)
    job.compute(item, job.read(item, settings), settings)
    return json.loads((out / SUMMARY).read_bytes())


def _run_stacks(
    job: Job, paths: Sequence[Path], out: Path, settings: StackSettings, spread: Spread | None
) -> Summary:
    """Run `job` on one stack, straight into `out`, or else on a study."""
    items = find_items(STACKS, paths, out)
    path = items[0].path
    # The layout follows what was given, so that it stays the same as a study grows from one stack.
    is_the_stack = path == paths[0] or (path.is_file() and path.parent == paths[0])
    if len(paths) > 1 or len(items) > 1 or not is_the_stack:
        return run_study(job, paths, out, settings, spread, items=items).finish()
    if spread and spread.scheduler:
        from gpuskin.jobs.cluster import call_on_cluster

        return call_on_cluster(spread, _run_one, job, path, out, settings)
    return _run_one(job, path, out, settings)


def dej_job(
    paths: Sequence[Path], out: Path, settings: DEJSettings, spread: Spread | None = None
) -> Summary:
    """Locate the DEJ in each stack in `paths`, and write the results into `out`."""
    load_model(settings.model)  # A bad model is one error, not one for each stack.
    return _run_stacks(DEJ, paths, out, settings, spread)


def register_job(
    paths: Sequence[Path], out: Path, settings: StackSettings, spread: Spread | None = None
) -> Summary:
    """Register each stack in `paths`, and write it into `out` at its own bit depth."""
    return _run_stacks(REGISTER, paths, out, settings, spread)

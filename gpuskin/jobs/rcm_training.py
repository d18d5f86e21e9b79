"""Training the DEJ method on labelled stacks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from gpuskin import ops, rcm
from gpuskin.errors import UsageError
from gpuskin.io.models import read_model, write_model
from gpuskin.io.stacks import read_stack, spacing_of
from gpuskin.jobs.rcm_truth import TruthSettings, load_truth
from gpuskin.jobs.run import Run, Summary, blaming, log
from gpuskin.rcm.training import Example
from gpuskin.report.rcm_labelled import training_report

MODEL_KIND = "dej"


@dataclass(frozen=True)
class TrainSettings(TruthSettings):
    """The options of ``rcm train``; lengths in µm."""

    pixel_size: float | None = None
    z_step: float | None = None
    fill_gaps: bool = False


def load_model(path: str | Path | None) -> rcm.DEJModel | None:
    """Return the model that ``rcm train`` saved at `path`, or None for no path."""
    if path is None:
        return None
    content = read_model(path, MODEL_KIND)
    with blaming(path):
        return rcm.DEJModel.from_dict(content)


def _example(path: Path, truth_path: Path, settings: TrainSettings) -> Example:
    log.info("Measuring %s", path)
    stack = read_stack(path, settings.fill_gaps)
    spacing = spacing_of(path, stack.spacing, settings.pixel_size, settings.z_step)
    with blaming(path):
        shifts = ops.stack_shifts(stack.pixels) if settings.unregistered else None
    truth = load_truth(truth_path, stack.pixels.shape, *spacing, settings.every, shifts)
    with blaming(path):
        return rcm.prepare_example(stack.pixels, truth, *spacing, settings.device)


def _mean(values: np.ndarray) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None


def train_job(
    paths: Sequence[Path], truths: Sequence[Path], out: Path, settings: TrainSettings
) -> Summary:
    """Fit a model to the stacks at `paths`, each with its truth, and write it into `out`."""
    if len(paths) != len(truths):
        counts = f"{len(paths)} stacks and {len(truths)} truths"
        raise UsageError(f"{counts} were given; give one truth for each stack, in the same order")
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("a stack is given twice, so it could not be left out; give each once")
    run = Run("rcm train", out, settings, [*paths, *truths])
    with run.stage("features"):
        examples = [_example(*pair, settings) for pair in zip(paths, truths, strict=True)]
    with run.stage("train"):
        training = rcm.train_model(examples)
    write_model(run.path("model.json"), MODEL_KIND, asdict(training.model))

    names = "untrained_error_um", "untrained_answered", "trained_error_um", "trained_answered"
    scores = np.hstack([training.untrained, training.left_out])
    figures: Summary = {name: _mean(column) for name, column in zip(names, scores.T, strict=True)}
    figures["stacks"] = [
        {"input": path, **dict(zip(names, row, strict=True))}
        for path, row in zip(paths, scores, strict=True)
    ]
    figures |= {"features": training.model.features, "level_um": training.model.level_um}
    if len(paths) == 1:
        log.warning("With one stack none can be left out, so the model's error is unknown")
    return run.finish(figures, training_report)

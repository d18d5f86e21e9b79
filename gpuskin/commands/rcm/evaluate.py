"""``rcm evaluate``: a junction against an expert's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import Command
from gpuskin.commands.rcm.options import TruthOptions, truth_option
from gpuskin.errors import InputError, UsageError
from gpuskin.io.output import write_map
from gpuskin.io.results import StoredDEJ, read_dej
from gpuskin.report.page import render
from gpuskin.study import Run, Summary
from gpuskin.study.run import for_page

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.rcm.labels.evaluation import AnyTruth

ERROR_MAP = "error.tif"


@dataclass(frozen=True, kw_only=True)
class Evaluate(TruthOptions, Command):
    """Score a result against an expert's junction."""

    name = "rcm evaluate"
    shown = (
        "mean_error_um",
        "sd_error_um",
        "bias_um",
        "answered",
        "misclassified",
        "slices_misclassified",
    )

    found: Annotated[
        Path, typer.Argument(metavar="RESULT", help="The folder that `rcm dej` wrote.")
    ]
    truth: Annotated[list[Path], truth_option("Two are also compared with each other.")]
    stack: Annotated[Path | None, typer.Option(help="The stack, if it has moved since.")] = None

    @property
    def inputs(self) -> Sequence[Path]:
        return [self.found.parent if self.found.name == "dej.tif" else self.found, *self.truth]

    def printed(self, summary: Summary) -> Summary:
        between = {f"experts_{key}": value for key, value in summary.get("agreement", {}).items()}
        return super().printed(summary) | between

    def run(self) -> Summary:
        from gpuskin import rcm

        if len(self.truth) > 2:
            raise UsageError(f"give one truth, or two experts' to compare, not {len(self.truth)}")
        folder = self.inputs[0]
        with self.result(ERROR_MAP) as run:
            with run.reading():
                saved = read_dej(folder)
                shifts = saved.shifts if self.unregistered else None
                experts = [self.read_truth(path, saved.layout, shifts) for path in self.truth]
            for path, expert in zip(self.truth, experts, strict=True):
                if count := _marks_fitted(saved, expert):
                    run.warn(
                        f"{path}: the surface was fitted to {count} of these marks, so its error "
                        "is understated; score it on other marks"
                    )
            with run.stage("evaluate", "numpy, scipy"):
                figures: Summary = {"device": "cpu", **_scores(saved, experts[0])}
                if len(experts) == 2:
                    first, second = experts
                    figures["second_expert"] = _scores(saved, second)
                    if isinstance(first, rcm.Truth) and isinstance(second, rcm.Truth):
                        depths = saved.shape[0], saved.z_step
                        figures["agreement"] = rcm.agreement(first, second, *depths)
            maps = [
                expert.depth_map(saved.shape[1:], saved.shifts, saved.z_step) for expert in experts
            ]
            if figures["mean_error_um"] is None:
                run.warn(f"{folder}: has no depth where the truth has one, so there is no error")
            write_map(run.path(ERROR_MAP), saved.maps["dej"] - maps[0], saved.pixel_size)
            stack = self._backdrop(run, folder, saved) if self.report else None
            title = for_page(run.request, str(folder))
            return run.finish(figures, partial(page, title, saved, stack, maps))

    def _backdrop(self, run: Run, folder: Path, saved: StoredDEJ) -> np.ndarray | None:
        """Return the stack to draw the cuts on, unless it is no longer where it was."""
        from gpuskin.io.stacks import read_stack
        from gpuskin.study.saved import source_of

        try:
            with run.reading():
                if (source := self.stack or source_of(folder, saved)) is None:
                    raise InputError(f"{folder}: its stack has been moved or changed")
                pixels = read_stack(source, fill_gaps=True).pixels
            if pixels.shape != (saved.layout.saved_slices, *saved.shape[1:]):
                raise InputError(f"{source}: is not the stack that this result came from")
        except InputError as error:
            if self.stack:
                raise
            run.warn(f"the cuts have no image, unless --stack gives it: {error}")
            return None
        return pixels[list(saved.layout.used)]


def _marks_fitted(saved: StoredDEJ, truth: AnyTruth) -> int:
    """Count the marks of `truth` that lie within a pixel of one that guided the result."""
    from scipy.spatial import KDTree

    from gpuskin import rcm

    fitted = saved.summary.get("mark_points")
    if not (fitted and isinstance(truth, rcm.MarkedTruth)):
        return 0
    return int((KDTree(fitted).query(truth.marks)[0] < 1).sum())


def _scores(saved: StoredDEJ, truth: AnyTruth) -> Summary:
    from gpuskin import rcm

    if not isinstance(truth, rcm.Truth):
        return rcm.evaluate_sparse(saved.maps["dej"], truth, saved.shifts, saved.z_step)
    found = rcm.Truth(saved.maps["dej"], saved.maps["epidermis"], saved.maps["dermis"])
    return rcm.evaluate_dej(found, truth, saved.shape[0], saved.z_step)


def page(
    title: str,
    saved: StoredDEJ,
    stack: np.ndarray | None,
    experts: Sequence[np.ndarray],
    summary: Summary,
) -> str:
    """Return the page that sets a junction beside the experts' depth maps."""
    import numpy as np

    from gpuskin.report.stack_figures import Preview, scene

    stack = np.zeros(saved.shape, np.uint8) if stack is None else stack
    preview = Preview.of(stack, saved.shifts, saved.pixel_size, saved.z_step)
    error = saved.maps["dej"] - experts[0]
    maps = {"dej": saved.maps["dej"], "error": error}
    maps |= dict(zip(("truth", "secondTruth"), experts, strict=False))
    sizes = np.abs(error[np.isfinite(error)])
    return render(
        "rcm/evaluate.html",
        title=title,
        summary=summary,
        scene=scene(preview, maps),
        error_limit=max(float(np.percentile(sizes, 99)), 1.0) if sizes.size else None,
    )

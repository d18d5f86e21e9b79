"""``rcm dej``: stacks to their dermal-epidermal junctions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import StudyCommand
from gpuskin.commands.rcm.options import JunctionOptions, SavedStackOptions, note_stack
from gpuskin.errors import UsageError, blaming
from gpuskin.io.results import DEJ_FILES, MARKS, write_dej
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Result, Run, Summary
from gpuskin.study.items import SUMMARY

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Stack
    from gpuskin.rcm import DEJModel, DEJResult

# The digest of marks that stayed in a folder when its result was overwritten by another input's.
FOREIGN_MARKS = "foreign_marks"
SURFACE_FROM_DICOM = "the skin's surface is not seen, but taken from the depths that DICOM states"
COLUMNS = (
    "quality",
    "skin",
    "coverage",
    "dej_mean_um",
    "dej_sd_um",
    "mosaic_depth_um",
    "relief_um",
    "undulation",
    "epidermal_thickness_um",
    "thickness_min_um",
    "thickness_max_um",
    "corneum_um",
    "papillae_per_mm2",
    "papilla_height_um",
    "papilla_diameter_um",
    "tilt_deg",
    "pixel_size_um",
    "z_step_um",
    "marks",
    "reason",
)


@dataclass(frozen=True, kw_only=True)
class DEJ(JunctionOptions, SavedStackOptions, StudyCommand):
    """Locate the dermal-epidermal junction."""

    name = "rcm dej"
    shown = (
        "quality",
        "skin",
        "coverage",
        "dej_mean_um",
        "mosaic_depth_um",
        "relief_um",
        "undulation",
        "epidermal_thickness_um",
        "reason",
        "device",
    )

    marks: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Points on the junction of one stack: slice, y, x."),
    ] = None
    surface_at: Annotated[
        float | None,
        typer.Option(
            metavar="UM",
            help="Depth of the skin's surface where a stack does not show it: 0 if the first slice "
            "lies on the skin, -20 if it lies 20 µm inside.",
        ),
    ] = None

    def run(self) -> Summary:
        from gpuskin.rcm.measures.upper import check_surface_at
        from gpuskin.study.finding import STACKS

        check_surface_at(self.surface_at)
        model = self.read_model()
        job = Job(
            inputs=STACKS,
            read=self.read,
            compute=partial(self._locate, model),
            outputs=DEJ_FILES,
            ignores=["marks"],  # They count as a companion, wherever they come from.
            model=None if model is None else model.to_dict(),
        )
        with self.study(job) as study:
            if self.marks and len(study.items) > 1:
                raise UsageError(
                    f"--marks is for one stack; in a study, put each stack's {MARKS} into its "
                    "output folder"
                )
            study.process(lambda item: {"marks": self.marks or self.marks_beside_result(item)})
            return study.finish(junction_counts(study.succeeded))

    def marks_beside_result(self, item: Item) -> Path | None:
        """Return the marks in an item's output folder, unless they were made for another input."""
        from gpuskin.study.outputs import Outputs
        from gpuskin.study.records import content_of

        path = self.out / item.place / MARKS
        if not path.is_file():
            return None
        outputs = Outputs(self.request(), path.parent, [item.path])
        outcome = outputs.record.outcome
        if outcome is None:  # Any result here is of an input that is not on record.
            return None if (path.parent / SUMMARY).exists() else path
        foreign = outcome.extras.get(FOREIGN_MARKS) == content_of(path)
        return path if outputs.same_input and not foreign else None

    def _locate(self, model: DEJModel | None, run: Run, item: Item, stack: Stack) -> Outcome:
        from gpuskin import rcm
        from gpuskin.io.marks import read_marks
        from gpuskin.io.sheets import read_table
        from gpuskin.rcm.junction.marks import as_marks
        from gpuskin.report.stack_thumbnails import stack_thumbnails
        from gpuskin.study.records import content_of

        note_stack(run, stack)
        marks = None
        extras: Summary = {}
        if path := item.companions.get("marks"):
            with run.reading():
                marks = read_marks(read_table(path), stack.layout)
            with blaming(path):
                marks = as_marks(marks, stack.pixels.shape)
        beside = self.out / item.place / MARKS
        used = path is not None and path.resolve() == beside.resolve()
        if not used and beside.is_file() and self.marks_beside_result(item) is None:
            run.warn(f"{beside}: is not on record for this input, so it is not used; --marks would")
            extras[FOREIGN_MARKS] = content_of(beside)
        with run.stage("dej"), blaming(item.path):
            result = rcm.locate_dej(
                stack,
                device=self.device,
                skin=self.skin,
                model=model,
                marks=marks,
                surface_at=self.surface_at,
            )
        if self.surface_at is not None and result.surface_at is None:
            run.warn("--surface-at is not used, as the stack itself shows the skin's surface")
        elif self.surface_at is None and result.surface_at is not None:
            run.warn(SURFACE_FROM_DICOM)
        summary = finish_dej(run, str(item.path), stack.pixels, result)
        if self.report:
            extras["thumbnails"] = stack_thumbnails(stack.pixels, result)
        return Outcome({name: summary.get(name) for name in COLUMNS}, extras)


def junction_counts(results: Sequence[Result]) -> Summary:
    """Return the figures of a study's summary that count stacks with no junction apart."""
    lacking = sum(bool(result.figures.get("reason")) for result in results)
    return {"succeeded": len(results) - lacking, "no_junction": lacking} if lacking else {}


def finish_dej(run: Run, title: str, stack: np.ndarray, result: DEJResult) -> Summary:
    """Write all the outputs of ``rcm dej``, and return the summary."""
    from gpuskin.backend.threads import meanwhile
    from gpuskin.report import junction_page

    if result.reason:
        run.warn(f"no junction: {result.reason}")
    run.warn(*result.warnings)
    draw = partial(junction_page.drawing, stack, result)
    with meanwhile(lambda: draw() if run.request.report else {}) as drawing:
        with run.stage("write", "tifffile"):
            figures = write_dej(run.path, result)
        return run.finish(
            figures,
            lambda summary: render("rcm/dej.html", title=title, summary=summary, **drawing()),
        )

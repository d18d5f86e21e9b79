"""``rcm dej``: stacks to their dermal-epidermal junctions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.base import StudyCommand, switch
from gpuskin.commands.rcm.options import (
    JunctionOptions,
    MarksUnitOption,
    SavedStackOptions,
    note_stack,
)
from gpuskin.errors import InputError, UsageError, blaming
from gpuskin.io.layers import LAYER_FILES, write_layers
from gpuskin.io.output import plain
from gpuskin.io.results import DEJ_FILES, MARKS, REGION, write_dej
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Request, Result, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Stack
    from gpuskin.rcm import DEJModel, DEJResult, Layers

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
    "viable_epidermis_um",
    "thickness_min_um",
    "thickness_max_um",
    "corneum_um",
    "papillae_per_mm2",
    "papilla_height_um",
    "papilla_diameter_um",
    "tilt_deg",
    "thickness_coverage",
    "shape_coverage",
    "pixel_size_um",
    "z_step_um",
    "marks",
    "region_share",
    "reason",
)
# The one column that only `rcm live` has.
DEEP_ENOUGH = "deep_enough"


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
        "basal_contrast",
        "spinous_cell_um",
        "collagen_alignment",
        "reason",
        "device",
    )

    marks: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Points on the junction of one stack: slice, y, x."),
    ] = None
    marks_unit: MarksUnitOption = None
    region: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A mask of one stack's first slice: where to measure."),
    ] = None
    surface_at: Annotated[
        float | None,
        typer.Option(
            metavar="UM",
            help="Depth of the skin's surface where a stack does not show it: 0 if the first slice "
            "lies on the skin, -20 if it lies 20 µm inside.",
        ),
    ] = None
    layers: Annotated[
        bool,
        switch("--layers", "Also flatten each stack, and measure its pigment, cells and collagen."),
    ] = False

    def run(self) -> Summary:
        from gpuskin.study.roster import study_above

        # A stack of a live visit is redone as part of that visit, whose table then stays current.
        in_visit = study_above(self.out, AcquiredDEJ.name) and not study_above(self.out, self.name)
        if in_visit and self.overwrite:
            return AcquiredDEJ(**vars(self)).run()
        with self.study(self.job(self.read_model())) as study:
            for option, name in (("marks", MARKS), ("region", REGION)):
                if getattr(self, option) and len(study.items) > 1:
                    raise UsageError(
                        f"--{option} is for one stack; in a study, put each stack's {name} into "
                        "its output folder"
                    )
            study.process(lambda item: {"marks": self.marks, "region": self.region})
            return study.finish()

    def job(self, model: DEJModel | None) -> Job:
        """Return the work on one stack."""
        from gpuskin.rcm.measures.upper import check_surface_at
        from gpuskin.study.finding import STACKS

        check_surface_at(self.surface_at)
        return Job(
            inputs=STACKS,
            read=self.read,
            compute=partial(self.locate, model),
            outputs=DEJ_FILES + LAYER_FILES * self.layers,
            model=None if model is None else model.to_dict(),
            ignores=["marks", "marks_unit", "region"],  # They count as each stack's companions.
            marked=True,
            totals=junction_counts,
        )

    def locate(
        self,
        model: DEJModel | None,
        run: Run,
        item: Item,
        stack: Stack,
        unguided: Callable[[], DEJResult] | None = None,
    ) -> Callable[[], Outcome]:
        """Locate a stack's junction, and return the function that writes the result.

        Live mode passes `unguided`, which returns the result without marks or a region from the
        features that it has already measured.
        """
        from gpuskin import rcm

        note_stack(run, stack)
        if (earlier := run.folder.record.outcome) and DEEP_ENOUGH in earlier.figures:
            # Only live mode judges this, so keep its verdict when its result is corrected later.
            run.summary.setdefault(DEEP_ENOUGH, earlier.figures[DEEP_ENOUGH])
        marks, region = _take_hand_work(run, item, stack)
        with run.stage("dej"), blaming(item.path):
            if unguided and marks is None and region is None:
                result = unguided()
            else:
                result = rcm.locate_dej(
                    stack,
                    device=self.device,
                    skin=self.skin,
                    model=model,
                    marks=marks,
                    region=region,
                    surface_at=self.surface_at,
                )
        if self.surface_at is not None and result.surface_at is None:
            run.warn("--surface-at is not used, as the stack itself shows the skin's surface")
        elif self.surface_at is None and result.surface_at is not None:
            run.warn(SURFACE_FROM_DICOM)
        layers = None
        if self.layers:
            with run.stage("layers"):
                layers = rcm.measure_layers(stack, result, self.device)
        return partial(self._write, run, item, stack, result, layers)

    def _write(
        self, run: Run, item: Item, stack: Stack, result: DEJResult, layers: Layers | None
    ) -> Outcome:
        from gpuskin.report.stack_thumbnails import stack_thumbnails

        summary = finish_dej(run, item.label, stack.pixels, result, layers)
        extras = {"thumbnails": stack_thumbnails(stack.pixels, result)} if self.report else {}
        figures = {
            name: summary.get(name) for name in (*COLUMNS, *(layers.measures if layers else ()))
        }
        if DEEP_ENOUGH in summary:
            figures[DEEP_ENOUGH] = summary[DEEP_ENOUGH]
        return Outcome(figures, extras)


@dataclass(frozen=True, kw_only=True)
class AcquiredDEJ(DEJ):
    """``rcm dej`` on a stack of ``rcm live``. Its result belongs to that command's visit."""

    name = "rcm live"

    def request(self) -> Request:
        return replace(super().request(), live=True)


def _take_hand_work(
    run: Run, item: Item, stack: Stack
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Read a stack's marks and region. Any that came from elsewhere are kept with the result."""
    from gpuskin.io.marks import place_marks, read_marks, write_marks
    from gpuskin.io.photos import write_mask
    from gpuskin.io.regions import read_region
    from gpuskin.io.sheets import read_table
    from gpuskin.rcm.dej import as_region
    from gpuskin.rcm.junction.marks import as_marks

    marks = region = None
    beside = {role: file.resolve() for role, file in run.folder.hand_files().items()}
    if path := item.companions.get("marks"):
        if item.marks is not None:
            marks = place_marks(path, item.marks, stack.layout)
        else:
            with run.reading():
                marks = read_marks(read_table(path), stack.layout, item.marks_unit)
        with blaming(path):
            marks = as_marks(marks, stack.pixels.shape)
        if path.resolve() != beside.get("marks"):
            _check_not_left_over(run, marks)
            write_marks(run.path(MARKS), marks, stack.layout)
        run.summary["settings"] |= {"marks": MARKS, "marks_unit": item.marks_unit}
    if path := item.companions.get("region"):
        shape = stack.pixels.shape[1:]
        with run.reading():
            region = read_region(path, shape, run.summary.get("footer_rows", 0))
        with blaming(path):
            region = as_region(region, shape)
        if path.resolve() != beside.get("region"):
            write_mask(run.path(REGION), region)
        run.summary["settings"]["region"] = REGION
    return marks, region


def _check_not_left_over(run: Run, marks: np.ndarray) -> None:
    """Refuse ``--marks`` if it gives the same points as it gave for another scan in this folder."""
    given, folder = run.request.settings["marks"], run.folder
    is_left_over = given and folder.holds_another_input() and "marks" not in run.request.forget
    if is_left_over and folder.summary().get("mark_points") == plain(marks):
        raise InputError(
            f"{given}: marks the scan that lay here before; mark this one, or, to use them anyway,"
            " add --forget marks"
        )


def junction_counts(results: Sequence[Result]) -> Summary:
    """Return a study's counts, with the stacks that have no junction apart from the rest."""
    lacking = sum(bool(result.figures.get("reason")) for result in results)
    return {"succeeded": len(results) - lacking, "no_junction": lacking} if lacking else {}


def finish_dej(
    run: Run, title: str, stack: np.ndarray, result: DEJResult, layers: Layers | None = None
) -> Summary:
    """Write all the outputs of ``rcm dej``, and return the summary."""
    from gpuskin.backend.threads import meanwhile
    from gpuskin.report import junction_page

    if result.reason:
        run.warn(f"no junction: {result.reason}")
    run.warn(*result.warnings, *(layers.warnings if layers else ()))
    draw = partial(junction_page.drawing, stack, result, layers)
    with meanwhile(lambda: draw() if run.request.report else {}) as drawing:
        with run.stage("write", "tifffile"):
            figures = write_dej(run.path, result)
            figures |= write_layers(run.path, layers) if layers else {}
        return run.finish(
            figures,
            lambda summary: render("rcm/dej.html", title=title, summary=summary, **drawing()),
        )

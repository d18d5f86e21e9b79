"""``rcm register``: stacks to the same stacks, without the skin's movement."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuskin.commands.base import StudyCommand
from gpuskin.commands.rcm.options import SavedStackOptions, note_stack
from gpuskin.errors import blaming
from gpuskin.io.output import write_volume
from gpuskin.io.results import SHIFTS, write_shifts
from gpuskin.report.page import render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Stack
    from gpuskin.ops import Registration

REGISTERED = "registered.ome.tif"
COLUMNS = ("max_shift_px", "median_score")


@dataclass(frozen=True, kw_only=True)
class Register(SavedStackOptions, StudyCommand):
    """Undo the skin's movement between slices."""

    name = "rcm register"
    shown = (*COLUMNS, "device")

    def run(self) -> Summary:
        from gpuskin.study.finding import STACKS

        job = Job(
            inputs=STACKS,
            read=partial(self.read, needs_spacing=False),
            compute=self._register,
            outputs=(REGISTERED, SHIFTS),
        )
        with self.study(job) as study:
            study.process()
            return study.finish()

    def _register(self, run: Run, item: Item, stack: Stack) -> Outcome:
        import numpy as np

        from gpuskin import ops
        from gpuskin.backend import backend_for, to_host
        from gpuskin.ops.registration import StackRegistrar

        note_stack(run, stack)
        # Under `auto` this stays on the CPU: every pixel would have to go up and come down again.
        with (
            run.stage("register"),
            blaming(item.path),
            (backend := backend_for(self.device)).active(),
        ):
            levels = ops.grey_range(stack.pixels)
            registrar = StackRegistrar(stack.pixels.shape[1:])
            moved = []
            for frames in backend.stream(stack.pixels, registrar.item_bytes):
                shifts = registrar.push(ops.to_uint8(frames, levels))
                moved.append(to_host(ops.apply_shifts(frames, shifts)))
            registered, found = np.concatenate(moved), registrar.result
        width, height, z_step = stack.spacing.x, stack.spacing.y, stack.spacing.z
        with run.stage("write", "tifffile"):
            write_volume(run.path(REGISTERED), registered, width, z_step, pixel_height=height)
            write_shifts(run.path(SHIFTS), found.shifts, found.scores)
        figures = {
            "shape": registered.shape,
            "pixel_size_um": width,
            "z_step_um": z_step,
            "max_shift_px": np.hypot(*found.shifts.T).max(),
            "median_score": np.median(found.scores[1:]),
            "unmatched_slices": np.flatnonzero(found.scores == 0),
        }
        summary = run.finish(figures, partial(page, item.label, stack.pixels, registered, found))
        return Outcome({name: summary[name] for name in COLUMNS})


def page(
    title: str, stack: np.ndarray, registered: np.ndarray, found: Registration, summary: Summary
) -> str:
    """Return the page for a registered stack: its motion, and cuts before and after."""
    from gpuskin.report import stack_figures as draw

    def half_a_page(volume: np.ndarray) -> dict[str, Any]:
        preview = draw.Preview.of(volume, 0 * found.shifts, 1, 1, draw.PREVIEW_VOXELS // 2)
        return draw.scene(preview, {}, draw.SLICE_BYTES // 2)

    return render(
        "rcm/register.html",
        title=title,
        summary=summary,
        before=half_a_page(stack),
        after=half_a_page(registered),
        motion=draw.motion(found.shifts, found.scores),
    )

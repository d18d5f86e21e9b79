"""``rcm dej``: stacks to their dermal-epidermal junctions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from gpuskin.commands.base import StudyCommand
from gpuskin.commands.rcm.options import JunctionOptions, note_stack
from gpuskin.errors import blaming
from gpuskin.io.results import DEJ_FILES, write_dej
from gpuskin.report.page import image_uri, render
from gpuskin.study import Item, Job, Outcome, Run, Summary

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.io.stacks import Stack
    from gpuskin.rcm import DEJModel, DEJResult

COLUMNS = (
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


@dataclass(frozen=True, kw_only=True)
class DEJ(JunctionOptions, StudyCommand):
    """Locate the dermal-epidermal junction."""

    name = "rcm dej"
    shown = (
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

    def run(self) -> Summary:
        from gpuskin.study.finding import STACKS

        model = self.read_model()
        job = Job(
            inputs=STACKS,
            read=self.read,
            compute=partial(self._locate, model),
            outputs=DEJ_FILES,
            model=None if model is None else model.to_dict(),
        )
        with self.study(job) as study:
            study.process()
            return study.finish()

    def _locate(self, model: DEJModel | None, run: Run, item: Item, stack: Stack) -> Outcome:
        from gpuskin import rcm

        spacing = stack.pixel_size, stack.z_step
        note_stack(run, stack)
        with run.stage("dej"), blaming(item.path):
            result = rcm.locate_dej(stack.pixels, *spacing, self.device, self.skin, model)
        summary = finish_dej(run, str(item.path), stack.pixels, result)
        return Outcome({name: summary.get(name) for name in COLUMNS})


def finish_dej(run: Run, title: str, stack: np.ndarray, result: DEJResult) -> Summary:
    """Write all the outputs of ``rcm dej``, and return the summary."""
    if result.reason:
        run.warn(f"no junction: {result.reason}")
    with run.stage("write", "tifffile"):
        figures = write_dej(run.path, result)
    return run.finish(figures, partial(page, title, stack, result))


def page(title: str, stack: np.ndarray, result: DEJResult, summary: Summary) -> str:
    """Return the page for a located junction."""
    import numpy as np

    from gpuskin.backend import thread_map
    from gpuskin.report import stack_figures as draw

    preview = draw.Preview.of(stack, result.shifts, result.pixel_size, result.z_step)
    lines = {
        "end of epidermis": (result.epidermis, draw.EPIDERMIS_COLOUR, "--"),
        "junction": (result.dej, draw.JUNCTION_COLOUR, "-"),
        "start of dermis": (result.dermis, draw.DERMIS_COLOUR, "--"),
    }
    maps = {}
    if result.reason is None:
        confidence = np.where(np.isfinite(result.dej), result.confidence, np.nan)
        maps = {
            "depth": draw.map_figure(result.dej, result.pixel_size, draw.DEPTH_LABEL),
            "confidence": draw.map_figure(
                confidence, result.pixel_size, "belief in ±4 µm", "magma", vmin=0, vmax=1
            ),
        }
    scene = {
        name: draw.script_map(getattr(result, name))
        for name in ("dej", "epidermis", "dermis", "surface")
    }
    scene_size = {"width": preview.width, "height": preview.height, "zStep": result.z_step}
    return render(
        "rcm/dej.html",
        title=title,
        summary=summary,
        maps=maps,
        cuts=draw.cuts_figure(preview, lines if maps else {}),
        motion=draw.motion_figure(result.shifts, result.scores),
        slices=thread_map(image_uri, preview.pixels),
        scene=scene | scene_size,
        colours=[colour for _, colour, _ in lines.values()],
    )

"""The reports of the commands on one stack."""

from typing import Any

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.ops import Registration
from gpuskin.rcm import DEJResult
from gpuskin.report.page import image_uri, render
from gpuskin.report.stack_figures import (
    DERMIS_COLOUR,
    EPIDERMIS_COLOUR,
    JUNCTION_COLOUR,
    Preview,
    cuts_figure,
    map_figure,
    motion_figure,
    script_map,
)
from gpuskin.simulate import SimulatedStack

DEPTH_LABEL = "µm below the first slice"


def dej_report(title: str, stack: np.ndarray, result: DEJResult, summary: dict[str, Any]) -> str:
    """Return the page for a located junction."""
    preview = Preview.of(stack, result.shifts, result.pixel_size, result.z_step)
    lines = {
        "end of epidermis": (result.epidermis, EPIDERMIS_COLOUR, "--"),
        "junction": (result.dej, JUNCTION_COLOUR, "-"),
        "start of dermis": (result.dermis, DERMIS_COLOUR, "--"),
    }
    maps = {}
    if result.reason is None:
        confidence = np.where(np.isfinite(result.dej), result.confidence, np.nan)
        maps = {
            "depth": map_figure(result.dej, result.pixel_size, DEPTH_LABEL),
            "confidence": map_figure(
                confidence, result.pixel_size, "belief in ±4 µm", "magma", vmin=0, vmax=1
            ),
        }
    scene = {
        name: script_map(getattr(result, name))
        for name in ("dej", "epidermis", "dermis", "surface")
    }
    scene_size = {"width": preview.width, "height": preview.height, "zStep": result.z_step}
    return render(
        "dej.html",
        title=title,
        summary=summary,
        maps=maps,
        cuts=cuts_figure(preview, lines if maps else {}),
        motion=motion_figure(result.shifts, result.scores),
        slices=thread_map(image_uri, preview.pixels),
        scene=scene | scene_size,
        colours=[EPIDERMIS_COLOUR, JUNCTION_COLOUR, DERMIS_COLOUR],
    )


def register_report(
    title: str,
    stack: np.ndarray,
    registered: np.ndarray,
    found: Registration,
    summary: dict[str, Any],
) -> str:
    """Return the page for a registered stack: its motion, and cuts before and after."""
    still = np.zeros_like(found.shifts)
    before, after = (
        cuts_figure(Preview.of(volume, still, 1, 1), {}, "px") for volume in (stack, registered)
    )
    figures = {
        "Motion": motion_figure(found.shifts, found.scores),
        "Before": before,
        "After": after,
    }
    return render(
        "figures.html", title=title, kind="Registration", summary=summary, figures=figures
    )


def simulation_report(scan: SimulatedStack, summary: dict[str, Any]) -> str:
    """Return the page for a simulated stack and its truth."""
    preview = Preview.of(scan.stack, scan.shifts, scan.pixel_size, scan.z_step)
    figures = {
        "True junction": map_figure(scan.dej, scan.pixel_size, DEPTH_LABEL),
        "Cuts": cuts_figure(preview, {"true junction": (scan.dej, JUNCTION_COLOUR, "-")}),
    }
    title = f"Simulated {summary['skin']} skin"
    return render("figures.html", title=title, kind="Simulation", summary=summary, figures=figures)

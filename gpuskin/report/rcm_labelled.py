"""The reports of the commands that take an expert's truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuskin.rcm import Truth
from gpuskin.report.page import figure_uri, new_figure, render, script_array
from gpuskin.report.stack_figures import Preview, cuts_figure, map_figure, sampled, script_map

EXPERT_COLOURS = ("#35e07a", "#4dd2ff")


def evaluation_report(
    title: str, preview: Preview, dej: np.ndarray, experts: Sequence[Truth], summary: dict[str, Any]
) -> str:
    """Return the page that sets a junction beside the experts'."""
    error = dej - experts[0].dej
    lines = {"gpuskin": (dej, "#ff5544", "--")}
    for number, (expert, colour) in enumerate(zip(experts, EXPERT_COLOURS, strict=False), 1):
        lines[f"truth {number}" if len(experts) > 1 else "truth"] = (expert.dej, colour, "-")
    content: dict[str, Any] = {"error_map": None}
    if np.isfinite(error).any():
        limit = max(float(np.nanpercentile(np.abs(error), 99)), 1.0)
        pixel_size, label = preview.width / dej.shape[1], "found less true depth (µm)"
        content = {
            "error_map": map_figure(error, pixel_size, label, "RdBu_r", vmin=-limit, vmax=limit),
            "scene": {
                "dej": script_map(np.where(np.isfinite(error), dej, np.nan)),
                "width": preview.width,
                "height": preview.height,
            },
            "colour": {
                "surfacecolor": script_array(np.nan_to_num(np.abs(sampled(error)))),
                "colorscale": "YlOrRd",
                "cmin": 0,
                "cmax": limit,
                "showscale": True,
                "colorbar": {"title": {"text": "error (µm)"}, "len": 0.6, "thickness": 14},
            },
        }
    cuts = cuts_figure(preview, lines)
    return render("evaluation.html", title=title, summary=summary, cuts=cuts, **content)


def training_report(summary: dict[str, Any]) -> str:
    """Return the page that sets a model's left-out error beside the untrained method's."""
    stacks = summary["stacks"]
    figure = new_figure(8, 2.8)
    axes = figure.subplots()
    for offset, kind, label in ((-0.2, "untrained", "untrained"), (0.2, "trained", "left out")):
        errors = np.array([stack[f"{kind}_error_um"] for stack in stacks], float)
        axes.bar(np.arange(1, len(stacks) + 1) + offset, errors, 0.4, label=label)
    axes.set(xlabel="stack", ylabel="mean error (µm)", xticks=range(1, len(stacks) + 1))
    figure.legend(loc="outside right upper", frameon=False)
    title = f"A model from {len(stacks)} labelled stack{'s' * (len(stacks) > 1)}"
    return render("dej_training.html", title=title, summary=summary, errors=figure_uri(figure))

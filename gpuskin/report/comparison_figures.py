"""A figure for each measure of a comparison: its subjects, and the differences with intervals."""

import html
import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from gpuskin.comparison import Effect, Scans
from gpuskin.errors import printable
from gpuskin.report.page import BLUE, GREY, INK, ORANGE

# Text stays text, so that it can be edited, and a dollar sign in a name is no formula.
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuskin",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-9, 9),
}
# The reference is grey. The rest can be told apart by the colour-blind.
REFERENCE_COLOUR, GROUP_COLOURS = "#6b7484", (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00")
UNITS = {"_um": "µm", "_deg": "°", "_px": "px", "_per_mm2": "/mm²", "_mm2": "mm²", "_mm": "mm"}
# In inches. Labels lie outside this area, and the saved figure grows to hold them.
LEAST_COLUMN, BETWEEN, HEIGHT = 0.9, 0.3, 2.3
LABEL_CHARACTERS = 14


def effect_figures(scans: Scans, effects: Sequence[Effect], most: int) -> list[str]:
    """Return an ``<svg>`` for each of the first `most` measures that were tested."""
    tested = {effect.measure: None for effect in effects if not math.isnan(effect.p)}
    visits, outcomes = scans.outcomes()
    figures = []
    with mpl.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser's fonts draw the text, and have the letters that Matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        for measure in list(tested)[:most]:
            own = [effect for effect in effects if effect.measure == measure]
            own.sort(key=lambda effect: visits.index(effect.visit))
            values = outcomes[..., scans.measures.index(measure)]
            figures.append(_svg(_figure(scans, visits, values, own), measure))
    return figures


def _figure(
    scans: Scans, visits: Sequence[str], values: np.ndarray, effects: Sequence[Effect]
) -> Figure:
    """Draw one measure, whose `values` are ``(subjects, groups, visits)``."""
    lines = _label(LABEL_CHARACTERS, *scans.groups, *visits).splitlines()
    sizes = [
        text_to_path.get_text_width_height_descent(one, FontProperties(), False) for one in lines
    ]
    column = max(LEAST_COLUMN, max(sizes)[0] / 72 + 0.15)
    left, right = column * len(scans.groups) * len(visits), column * len(effects)
    width = left + BETWEEN + right
    figure = Figure((width, HEIGHT))
    subjects = figure.add_axes((0, 0, left / width, 1))
    differences = figure.add_axes((1 - right / width, 0, right / width, 1))
    subjects.spines.right.set_visible(False)
    differences.spines.left.set_visible(False)
    differences.yaxis.set(ticks_position="right", label_position="right")
    name, unit = _name_and_unit(effects[0].measure)
    figure.text(0, 1.13, _label(int(10 * width), name), weight="bold", va="bottom")
    _draw_subjects(subjects, scans.groups, visits, values, effects)
    quantity = f"Change from {scans.visits[0]}" if len(scans.visits) > 1 else name
    subjects.set_ylabel(_label(30, quantity + unit))
    _draw_effects(differences, scans.groups, effects)
    differences.set_ylabel(_label(30, f"Difference from {scans.groups[0]}{unit}"))
    return figure


def _draw_subjects(
    axes: Axes,
    groups: Sequence[str],
    visits: Sequence[str],
    values: np.ndarray,
    effects: Sequence[Effect],
) -> None:
    paired = np.isin(groups, [effect.group for effect in effects if effect.test == "paired"])
    # A subject without a partner is not in a paired test, so it is not drawn either.
    values = np.where(paired[:, None] & np.isnan(values[:, :1]), np.nan, values)
    if paired[1:].all():
        values[:, 0][np.isnan(values[:, 1:]).all(axis=1)] = np.nan
    paired[0] = True
    # Steps of the golden ratio spread the points evenly. A subject has one place in every column.
    spread = 0.3 * (np.arange(len(values)) * 0.618 % 1 - 0.5)
    labels = []
    for v, visit in enumerate(visits):
        x = spread[:, None] + v * len(groups) + np.arange(len(groups))
        for across, up in zip(x[:, paired], values[:, paired, v], strict=True):
            axes.plot(across[np.isfinite(up)], up[np.isfinite(up)], color=GREY, lw=0.7, zorder=1)
        for g, group in enumerate(groups):
            known, middle = np.isfinite(values[:, g, v]), v * len(groups) + g
            axes.plot(x[known, g], values[known, g, v], "o", color=_colour(g), ms=4.5, mew=0)
            if known.any():
                axes.hlines(values[known, g, v].mean(), middle - 0.3, middle + 0.3, INK, lw=2)
            labels.append(_label(LABEL_CHARACTERS, group, visit, f"n = {known.sum()}"))
    axes.set_xticks(range(len(labels)), labels)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _draw_effects(axes: Axes, groups: Sequence[str], effects: Sequence[Effect]) -> None:
    axes.axhline(0, color=GREY, lw=0.8, ls="--")
    for x, effect in enumerate(effects):
        colour = _colour(groups.index(effect.group))
        axes.plot([x, x], [effect.low, effect.high], color=colour, lw=2, solid_capstyle="butt")
        axes.plot(x, effect.difference, "o", color=colour, ms=7)
        if not math.isnan(effect.p):
            text = "p < 0.001" if effect.p < 0.001 else f"p = {effect.p:.3f}"
            axes.text(x, 1.03, text, transform=axes.get_xaxis_transform(), ha="center")
    labels = [_label(LABEL_CHARACTERS, effect.group, effect.visit) for effect in effects]
    axes.set_xticks(range(len(effects)), labels)
    axes.set_xlim(-0.5, len(effects) - 0.5)
    axes.margins(y=0.1)


def _colour(group: int) -> str:
    return GROUP_COLOURS[(group - 1) % len(GROUP_COLOURS)] if group else REFERENCE_COLOUR


def _label(width: int, *texts: str) -> str:
    """Return `texts` in full, one below the other, in lines of `width` characters."""
    return "\n".join(line for text in texts for line in textwrap.wrap(printable(text), width))


def _name_and_unit(measure: str) -> tuple[str, str]:
    """Return ``("Relief", " (µm)")`` for ``relief_um``."""
    suffix = next((suffix for suffix in UNITS if measure.endswith(suffix)), "")
    words = measure.removesuffix(suffix).replace("_", " ")
    words = re.sub(r"\b(dej|sd)\b", lambda short: short[0].upper(), words)
    return words[:1].upper() + words[1:], f" ({UNITS[suffix]})" if suffix else ""


def _svg(figure: Figure, name: str) -> str:
    content = io.StringIO()
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(content, format="svg", metadata=metadata, bbox_inches="tight")
    body = content.getvalue().partition("<svg")[2]
    return f'<svg role="img" aria-label="{html.escape(name)}"{body}'

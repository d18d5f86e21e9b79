"""The page of ``lesion features``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuskin.io.tables import FeatureTable
from gpuskin.report.lesion_segment import Tile
from gpuskin.report.page import figure_uri, new_figure, render

HEADLINES = (
    "asymmetry_major_shape",
    "irregularity",
    "colour_variegation",
    "colour_count",
    "diameter_relative",
    "diameter_mm",
    "depth_spot_height",
    "depth_roughness_ratio",
)
MIN_FOR_HISTOGRAMS = 5


def _histograms(columns: dict[str, np.ndarray]) -> str:
    figure = new_figure(10.5, 1.9)
    for axes, (name, values) in zip(figure.subplots(1, len(columns)), columns.items(), strict=True):
        axes.hist(values.round(6), 20, color="#1c4f8f")
        axes.set_xlabel(name, size=8)
        axes.set_yticks([])
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure_uri(figure)


def features_report(
    table: FeatureTable, tiles: Sequence[Tile], errors: Sequence[str], summary: dict[str, Any]
) -> str:
    """Return the page: the main features' distributions, and the first outlines."""
    shown = [name for name in HEADLINES if name in table.names and table.images]
    columns = {name: table.values[:, table.names.index(name)] for name in shown}
    return render(
        "lesion-features.html",
        title=table.images[0] if len(table.images) == 1 else f"{len(table.images):,} lesions",
        summary=summary,
        tiles=tiles,
        errors=errors,
        spreads={name: np.percentile(values, [0, 50, 100]) for name, values in columns.items()},
        histograms=_histograms(columns) if len(table.images) >= MIN_FOR_HISTOGRAMS else None,
    )

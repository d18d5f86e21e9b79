"""The Matplotlib figure of a junction that `gpuskin.plot` returns."""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from gpuskin.ops import to_uint8
from gpuskin.rcm import DEJResult
from gpuskin.rcm.junction.marks import in_first_frame

JUNCTION_COLOUR, SURFACE_COLOUR, CORNEUM_COLOUR = "#ffc400", "#35c4e0", "#35c97a"
MARK_COLOUR, UNKNOWN_COLOUR = "#ff3d7f", "#d5d8dc"
# A cut is the mean of a band this wide, which reduces the speckle.
CUT_WIDTH_UM = 3.0
MOST_HEADROOM_UM = 15.0
WHITE_PERCENTILE = 99.5
SCALE_BARS_UM, BAR_SHARE = (500, 200, 100, 50, 20, 10), 0.3


class _NotebookFigure(Figure):
    """A figure that Jupyter shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()


def result_figure(result: DEJResult, pixels: np.ndarray | None) -> Figure:
    """Draw the depth map, and cuts through the middle of the unregistered ``(z, y, x)`` pixels."""
    figure = _NotebookFigure((11.5, 5), dpi=100, layout="constrained")
    panels = figure.subplot_mosaic([["map", "xz"], ["map", "yz"]], width_ratios=(1, 1.3))
    _draw_map(panels["map"], result)
    grey = None if pixels is None else to_uint8(pixels)
    for axis, name in enumerate(("xz", "yz")):
        _draw_cut(panels[name], result, grey, axis)
    handles, names = panels["xz"].get_legend_handles_labels()
    if handles:
        figure.legend(handles, names, loc="outside lower right", ncols=len(names), frameon=False)
    verdict = "; ".join([result.reason] if result.reason else result.doubts)
    title = f"Quality: {result.quality}" + (f" ({verdict})" if verdict else "")
    figure.suptitle(textwrap.fill(title, 140), fontsize="medium")
    return figure


def _draw_map(axes: Axes, result: DEJResult) -> None:
    height, width = np.multiply(result.dej.shape, result.pixel_size)
    image = axes.imshow(result.dej, "viridis_r", extent=(0, width, height, 0))
    axes.set(xlabel="x (µm)", ylabel="y (µm)", facecolor=UNKNOWN_COLOUR)
    untrusted, keys = np.isfinite(result.dej) & result.region & ~result.trusted, []
    for area, hatch, opacity, key in (
        (untrusted, "///", 0.25, "Hatched is not trusted."),
        (~result.region, None, 0.7, "Pale is outside the region."),
    ):
        if area.any():
            style: dict[str, Any] = {"colors": "white", "hatches": [hatch], "alpha": opacity}
            axes.contourf(area, (0.5, 1.5), extent=(0, width, 0, height), origin="lower", **style)
            keys.append(key)
    axes.set_title(" ".join(keys), size="small")
    axes.set(xlim=(0, width), ylim=(height, 0))
    bar = next(length for length in SCALE_BARS_UM if length <= BAR_SHARE * width)
    axes.add_artist(AnchoredSizeBar(axes.transData, bar, f"{bar} µm", "lower left", borderpad=0.6))
    axes.axhline(height / 2, color="white", lw=0.8, ls=":")
    axes.axvline(width / 2, color="white", lw=0.8, ls=":")
    if len(result.marks):
        y, x = (in_first_frame(result.marks, result.shifts)[:, 1:].T + 0.5) * result.pixel_size
        axes.scatter(x, y, 24, MARK_COLOUR, edgecolors="white")
    if result.coverage:
        axes.figure.colorbar(image, ax=axes, label="junction, µm below the first slice", shrink=0.8)


def _registered_cut(grey: np.ndarray, result: DEJResult, axis: int) -> np.ndarray:
    """Return the ``(z, length)`` cut across the middle of `axis`, 0 for y and 1 for x."""
    half = max(round(CUT_WIDTH_UM / 2 / result.pixel_size), 1)
    slices = np.moveaxis(grey, axis + 1, 1)
    positions = np.arange(slices.shape[2])
    cut = np.zeros((len(slices), len(positions)))
    for row, image, shift in zip(cut, slices, result.shifts, strict=True):
        middle = round(len(image) // 2 + shift[axis])
        if half <= middle < len(image):
            line = image[middle - half : middle + half + 1].mean(axis=0)
            row[:] = np.interp(positions + shift[1 - axis], positions, line, left=0, right=0)
    return cut


def _draw_cut(axes: Axes, result: DEJResult, grey: np.ndarray | None, axis: int) -> None:
    def along_cut(depths: np.ndarray) -> np.ndarray:
        return depths.take(depths.shape[axis] // 2, axis)

    count = result.dej.shape[1 - axis]
    positions, length = (np.arange(count) + 0.5) * result.pixel_size, count * result.pixel_size
    depths = (len(result.shifts) - 0.5) * result.z_step, -result.z_step / 2
    if grey is not None:
        cut = _registered_cut(grey, result, axis)
        white = max(float(np.percentile(cut, WHITE_PERCENTILE)), 1)
        axes.imshow(cut, "gray", vmin=0, vmax=white, extent=(0, length, *depths), aspect="auto")
    for name, surface, colour in (
        ("skin surface", result.surface, SURFACE_COLOUR),
        ("end of stratum corneum", result.corneum, CORNEUM_COLOUR),
        ("junction", result.dej, JUNCTION_COLOUR),
    ):
        if np.isfinite(surface).any():
            axes.plot(positions, along_cut(surface), color=colour, lw=1.5, label=name)
    zone = along_cut(result.epidermis), along_cut(result.dermis)
    axes.fill_between(positions, *zone, color=JUNCTION_COLOUR, alpha=0.2, lw=0)
    # The skin's surface may lie above the first slice.
    top = np.nanmin(along_cut(result.surface) - 1, initial=depths[1])
    axes.set(xlabel=f"{'xy'[axis]} (µm)", ylabel="depth (µm)")
    axes.set(xlim=(0, length), ylim=(depths[0], max(top, -MOST_HEADROOM_UM)))

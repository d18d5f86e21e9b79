"""A stack's depth map and one cut, for its row in a study's page."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuskin.report.page import thumbnail

if TYPE_CHECKING:
    from gpuskin.rcm import DEJResult

MAP_SAMPLES, CUT_SAMPLES, LINE_SAMPLES = 100, 250, 50
# A cut is the mean of this many rows, which reduces the speckle.
CUT_ROWS = 5
# Viridis, from shallow to deep.
DEPTH_COLOURS = ("#fde725", "#5ec962", "#21918c", "#3b528b", "#440154")
UNKNOWN_GREY = 216
LINE_COLOURS = {"surface": "#4da3ff", "dej": "#ffd633"}
LEGEND = {"skin's surface": LINE_COLOURS["surface"], "junction": LINE_COLOURS["dej"]}


def stack_thumbnails(stack: np.ndarray, result: "DEJResult") -> list[dict[str, Any]]:
    """Return a `thumbnail` of a cut through the raw `stack`, and one of any junction's depth."""
    return [_cut(stack, result), *([] if result.reason else [_depth_map(result)])]


def depth_colours(depths: np.ndarray, top: float, bottom: float) -> np.ndarray:
    """Return a ``(y, x)`` map of depths as ``uint8`` RGB, grey where it is unknown."""
    channels = np.transpose([list(bytes.fromhex(colour[1:])) for colour in DEPTH_COLOURS])
    stops = np.linspace(top, bottom, len(DEPTH_COLOURS))
    pixels = np.dstack([np.interp(depths, stops, channel) for channel in channels])
    pixels[np.isnan(depths)] = UNKNOWN_GREY
    return pixels.astype(np.uint8)


def depth_thumbnail(
    label: str, depths: np.ndarray, pixel_size: float, least: float, most: float
) -> dict[str, Any]:
    """Return a `thumbnail` of a ``(y, x)`` map, whose colours span `least` to `most`; all in µm."""
    step = math.ceil(max(depths.shape) / MAP_SAMPLES)
    top = math.floor(least)
    bottom = max(math.ceil(most), top + 1)
    pixels = depth_colours(depths[step // 2 :: step, step // 2 :: step], top, bottom)
    key = {"colours": DEPTH_COLOURS, "top": f"{top} µm", "bottom": f"{bottom} µm"}
    return thumbnail(label, pixels, np.multiply(depths.shape, pixel_size), key=key)


def _depth_map(result: "DEJResult") -> dict[str, Any]:
    ends = np.nanmin(result.dej), np.nanmax(result.dej)
    measured = np.where(result.region, result.dej, np.float32(np.nan))
    return depth_thumbnail("depth map", measured, result.pixel_size, *ends)


def _cut(stack: np.ndarray, result: "DEJResult") -> dict[str, Any]:
    slices, height, width = stack.shape
    step, shifts = math.ceil(width / CUT_SAMPLES), np.rint(result.shifts).astype(int)
    # Adding each slice's shift registers the cut.
    y = shifts[:, 0, None, None] + (height // 2 + np.arange(CUT_ROWS) - CUT_ROWS // 2)[:, None]
    x = shifts[:, 1, None, None] + np.arange(width // step * step)
    rows = stack[np.arange(slices)[:, None, None], y.clip(0, height - 1), x.clip(0, width - 1)]
    cut = rows.reshape(slices, CUT_ROWS, -1, step).mean(axis=(1, 3))
    black, white = np.percentile(cut, (0.5, 99.5))
    pixels = np.interp(cut, (black, white), (0, 255)).astype(np.uint8)
    places = ((np.arange(LINE_SAMPLES) + 0.5) * width / LINE_SAMPLES).astype(int)
    # Depths count from the middle of the first slice, and the picture from its top.
    lines = {
        colour: getattr(result, name)[height // 2, places] + result.z_step / 2
        for name, colour in LINE_COLOURS.items()
    }
    size = slices * result.z_step, width * result.pixel_size
    return thumbnail("cut", pixels, size, stretched=True, lines=lines, legend=LEGEND)

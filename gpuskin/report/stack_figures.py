"""Figures of a stack and the surfaces in it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.ops import to_uint8
from gpuskin.ops.resample import resample
from gpuskin.report.page import figure_uri, new_figure, script_array

PREVIEW_PIXELS = 512
MAP_SAMPLES = 128
DEPTH_LABEL = "µm below the first slice"
EPIDERMIS_COLOUR, JUNCTION_COLOUR, DERMIS_COLOUR = "#ff6b57", "#ffd633", "#4da3ff"
Line = tuple[np.ndarray, str, str]
"""A surface ``(y, x)`` in µm, and the colour and style of its line."""


@dataclass(frozen=True)
class Preview:
    """A registered stack, reduced and stretched for display; sizes in µm."""

    pixels: np.ndarray
    height: float
    width: float
    z_step: float

    @classmethod
    def of(
        cls, stack: np.ndarray, shifts: np.ndarray, pixel_size: float, z_step: float
    ) -> "Preview":
        """Register `stack` by `shifts`, black where a slice does not cover the frame."""
        stack = to_uint8(stack)
        scale = max(max(stack.shape[1:]) / PREVIEW_PIXELS, 1)
        shape = (round(stack.shape[1] / scale), round(stack.shape[2] / scale))
        gain = 255 / max(float(np.percentile(stack[:, ::16, ::16], 99.5)), 1)

        def reduce(index: int) -> np.ndarray:
            image = resample(stack[index, None], scale, shape, shifts[index, None])[0]
            for axis, size in enumerate(stack.shape[1:]):
                position = (np.arange(shape[axis]) + 0.5) * scale + shifts[index, axis]
                image *= np.expand_dims((position >= 0) & (position <= size), 1 - axis)
            return np.minimum(image * gain, 255).astype(np.uint8)

        pixels = np.stack(thread_map(reduce, range(len(stack))))
        return cls(pixels, stack.shape[1] * pixel_size, stack.shape[2] * pixel_size, z_step)


def sampled(surface: np.ndarray) -> np.ndarray:
    """Return at most `MAP_SAMPLES` evenly spread samples along each side of a map."""
    stride = math.ceil(max(surface.shape) / MAP_SAMPLES)
    return surface[stride // 2 :: stride, stride // 2 :: stride]


def script_map(surface: np.ndarray) -> list[Any]:
    """Return a map small enough for a page's script."""
    return script_array(sampled(surface))


def map_figure(
    values: np.ndarray, pixel_size: float, label: str, colours: str = "viridis_r", **limits: Any
) -> str:
    """Draw a ``(y, x)`` map with its colour bar; NaN is grey."""
    figure = new_figure(5.6, 4.7)
    axes = figure.subplots()
    height, width = np.multiply(values.shape, pixel_size)
    stride = math.ceil(max(values.shape) / PREVIEW_PIXELS)
    image = axes.imshow(values[::stride, ::stride], colours, extent=(0, width, height, 0), **limits)
    axes.set(xlabel="x (µm)", ylabel="y (µm)", facecolor="#d5d8dc")
    figure.colorbar(image, label=label, shrink=0.9)
    return figure_uri(figure)


def cuts_figure(preview: Preview, lines: Mapping[str, Line], unit: str = "µm") -> str:
    """Draw two xz and two yz cuts through the stack, with each surface as a line."""
    bottom = (len(preview.pixels) - 0.5) * preview.z_step
    figure = new_figure(11.5, 5.8)
    for row, place in zip(figure.subplots(2, 2, sharey=True), (1 / 3, 2 / 3), strict=True):
        for axis, axes in enumerate(row):
            length, depth = (preview.width, preview.height)[:: 1 - 2 * axis]
            along, across = ("xy", "yx")[axis]
            index = int(place * preview.pixels.shape[axis + 1])
            cut = preview.pixels.take(range(index - 1, index + 2), axis + 1).mean(axis=axis + 1)
            extent = (0, length, bottom, -preview.z_step / 2)
            axes.imshow(cut, "gray", vmin=0, vmax=255, extent=extent, aspect="auto")
            for name, (surface, colour, style) in lines.items():
                line = surface.take(int(place * surface.shape[axis]), axis)
                positions = np.linspace(0, length, len(line))
                axes.plot(positions, line, style, color=colour, lw=1.5, label=name)
            title = f"{along}z cut at {across} = {place * depth:.0f} {unit}"
            axes.set(title=title, xlabel=f"{along} ({unit})", ylim=extent[2:])
        row[0].set_ylabel("depth (µm)" if unit == "µm" else "slice")
    if lines:
        handles, names = axes.get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=len(lines), frameon=False)
    return figure_uri(figure)


def motion_figure(shifts: np.ndarray, scores: np.ndarray) -> str:
    """Draw each slice's shift and its score."""
    figure = new_figure(11.5, 2.8)
    moved, matched = figure.subplots(1, 2)
    moved.plot(shifts, label=["down (dy)", "right (dx)"])
    moved.set(xlabel="slice", ylabel="moved since slice 0 (px)")
    moved.legend(frameon=False)
    matched.plot(range(1, len(scores)), scores[1:], ".-", color="#444")
    matched.set(xlabel="slice", ylabel="match with earlier slice", ylim=(-0.03, 1.03))
    return figure_uri(figure)

"""A stack and the surfaces in it, as the small arrays that ``templates/stack.js`` draws."""

import base64
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.ops import to_uint8
from gpuskin.ops.resample import resample
from gpuskin.report.page import image_uri

# These limits keep a page under 6 MB, whatever the stack's size and noise.
PREVIEW_PIXELS = 512
PREVIEW_VOXELS = 16_000_000
SLICE_BYTES = 4_600_000
JPEG_QUALITIES = (75, 60, 45, 30, 15, 5)
MAP_SAMPLES = 200
# This many slices are encoded to choose the quality of all.
TRIAL_SLICES = 4
# `resample` is quickest at a scale of 2, so a scale that is only this much smaller is raised to it.
SCALE_SLACK = 0.1

# A map is stored in 16 bits. The lowest value stands for unknown.
_INT16 = np.iinfo(np.int16)


@dataclass(frozen=True)
class Preview:
    """A registered stack, reduced and brightened for display. Sizes are in µm."""

    pixels: np.ndarray
    height: float
    width: float
    z_step: float

    @classmethod
    def of(
        cls,
        stack: np.ndarray,
        shifts: np.ndarray,
        pixel_size: float,
        z_step: float,
        voxels: int = PREVIEW_VOXELS,
    ) -> "Preview":
        """Register `stack` by `shifts`, black where a slice does not cover the frame."""
        stack = to_uint8(stack)
        scale = max(max(stack.shape[1:]) / PREVIEW_PIXELS, math.sqrt(stack.size / voxels), 1)
        scale = 2 if 2 - SCALE_SLACK < scale < 2 else scale
        rows, columns = (max(round(size / scale), 1) for size in stack.shape[1:])
        gain = 255 / max(float(np.percentile(stack[:, ::16, ::16], 99.5)), 1)
        pixels = np.empty((len(stack), rows, columns), np.uint8)

        def reduce(index: int) -> None:
            image = resample(stack[index, None], scale, (rows, columns), shifts[index, None])[0]
            image *= gain
            pixels[index] = image.clip(0, 255, out=image)
            for axis, lines in enumerate((pixels[index], pixels[index].T)):
                position = (np.arange(len(lines)) + 0.5) * scale + shifts[index, axis]
                lines[(position < 0) | (position > stack.shape[axis + 1])] = 0

        thread_map(reduce, range(len(stack)))
        return cls(pixels, stack.shape[1] * pixel_size, stack.shape[2] * pixel_size, z_step)

    def slices(self, budget: int = SLICE_BYTES) -> list[str]:
        """Return each slice as a JPEG, at the best quality that fits `budget` bytes in all."""
        count = len(self.pixels)
        encoded = [""] * count

        def encode(indices: Iterable[int], quality: int) -> None:
            def one(index: int) -> None:
                encoded[index] = image_uri(self.pixels[index], quality)

            thread_map(one, list(indices))

        def total() -> int:
            return sum(map(len, encoded))

        trial = {int((n + 0.5) * count / TRIAL_SLICES) for n in range(TRIAL_SLICES)}
        qualities = iter(JPEG_QUALITIES)
        for quality in qualities:
            encode(trial, quality)
            if total() / len(trial) <= budget / count:
                break
        encode(set(range(count)) - trial, quality)
        # If the trial was too hopeful, the largest slices are encoded again until all fit.
        for quality in qualities:
            for index in sorted(range(count), key=lambda index: -len(encoded[index])):
                if total() <= budget:
                    return encoded
                encode([index], quality)
        return encoded


def map_samples(values: np.ndarray) -> np.ndarray:
    """Return evenly spread samples of a ``(y, x)`` map, at most `MAP_SAMPLES` a side."""
    stride = max(values.shape) / min(max(values.shape), MAP_SAMPLES)
    counts = (max(round(size / stride), 1) for size in values.shape)
    rows, columns = (
        ((np.arange(count) + 0.5) * size / count).astype(int)
        for count, size in zip(counts, values.shape, strict=True)
    )
    return values.take(rows, 0).take(columns, 1)


def script_map(values: np.ndarray) -> dict[str, Any]:
    """Return the `map_samples` of a ``(y, x)`` map, for a ``Field`` of ``canvas.js``."""
    samples = map_samples(values).astype(np.float32, copy=False)
    known = np.isfinite(samples)
    step = float(np.abs(samples[known]).max(initial=1)) / _INT16.max
    levels = np.where(known, np.rint(samples / step), _INT16.min).astype("<i2")
    text = base64.b64encode(levels.tobytes()).decode()
    return {"columns": levels.shape[1], "step": step, "levels": text}


def scene(
    preview: Preview, maps: Mapping[str, np.ndarray], budget: int = SLICE_BYTES
) -> dict[str, Any]:
    """Return what a ``StackView`` of ``stack.js`` takes: slices, and ``(y, x)`` maps by name."""
    return {
        "width": preview.width,
        "height": preview.height,
        "zStep": preview.z_step,
        "slices": preview.slices(budget),
        "maps": {name: script_map(values) for name, values in maps.items()},
    }


def motion(shifts: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """Return what ``drawMotion`` of ``stack.js`` takes."""
    down, right = shifts.astype(float).round(2).T.tolist()
    return {"down": down, "right": right, "scores": scores.astype(float).round(3).tolist()}

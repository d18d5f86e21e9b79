"""Previews of a mosaic, and the colours of its seams and clusters."""

import colorsys
from collections.abc import Sequence

import numpy as np

from gpuskin.ops.resample import resample

PREVIEW_PIXELS = 1800
SCORE_COLOURS = np.array([(255, 140, 0), (255, 230, 60), (60, 200, 255)])
CLUSTER_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00"),
    *("#56b4e9", "#7b3fbf", "#8fd14f", "#e8174b", "#8c5a2b", "#1fd6c8"),
)


def stretched(pixels: np.ndarray, white: float) -> np.ndarray:
    """Return `pixels` as 8 bits, in which `white` is 255."""
    return np.clip(pixels * np.float32(255 / white), 0, 255).astype(np.uint8)


def white(pixels: np.ndarray) -> float:
    """Return the level to show as white."""
    return float(np.percentile(pixels[::4, ::4], 99.8)) or 1.0


def _hex(colour: Sequence[float] | np.ndarray) -> str:
    return "#" + bytes(round(channel) for channel in colour).hex()


def score_colour(score: float) -> str:
    """Return the colour of a seam's score."""
    return _hex([np.interp(score, (0, 0.5, 1), channel) for channel in SCORE_COLOURS.T])


def cluster_colour(label: int) -> str:
    """Return the colour of a cluster, counted from 1."""
    if label <= len(CLUSTER_COLOURS):
        return CLUSTER_COLOURS[label - 1]
    return _hex(np.multiply(colorsys.hsv_to_rgb(label * 0.618 % 1, 0.75, 0.9), 255))


def reduced(image: np.ndarray) -> np.ndarray:
    """Return `image` at no more than `PREVIEW_PIXELS` a side."""
    scale = max(max(image.shape) / PREVIEW_PIXELS, 1)
    shape = (max(round(image.shape[0] / scale), 1), max(round(image.shape[1] / scale), 1))
    return resample(image[None], scale, shape)[0]

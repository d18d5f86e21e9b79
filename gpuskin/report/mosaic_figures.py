"""Views of a mosaic, and the colours of its seams and clusters."""

import colorsys
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from gpuskin.backend import thread_map
from gpuskin.report.page import image_uri, thumbnail

# The most pixels that a page holds, which take about 5 MB, and the longest side that browsers draw.
ZOOMED_PIXELS, LONGEST_SIDE = 16_000_000, 16_000
OVERVIEW_PIXELS = 220
WHITE_PERCENTILE = 99.8
SCORE_COLOURS = np.array([(255, 140, 0), (255, 230, 60), (60, 200, 255)])
CLUSTER_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00"),
    *("#56b4e9", "#7b3fbf", "#8fd14f", "#e8174b", "#8c5a2b", "#1fd6c8"),
)


def stretched(pixels: np.ndarray, white: float) -> np.ndarray:
    """Return `pixels` as 8 bits, in which `white` is 255."""
    scaled = pixels * np.float32(255 / white)
    return np.clip(scaled, 0, 255, out=scaled).astype(np.uint8)


def white(image: np.ndarray) -> float:
    """Return the level to show as white."""
    step = math.isqrt(image.size) // 500 + 1
    return float(np.percentile(image[::step, ::step], WHITE_PERCENTILE)) or 1.0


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


class View:
    """A ``(y, x)`` or ``(y, x, 3)`` mosaic in 8 bits, reduced to what a page can hold.

    `pixel_size` is in µm, if it is known. The image's `halvings`, if given, save reducing it.
    """

    def __init__(
        self, image: np.ndarray, pixel_size: float | None, halvings: Sequence[np.ndarray] = ()
    ) -> None:
        self.shape, self.pixel_size, self.white = image.shape[:2], pixel_size, white(image)
        too_large = math.sqrt(math.prod(self.shape) / ZOOMED_PIXELS), max(self.shape) / LONGEST_SIDE
        self._reduction = step = math.ceil(max(too_large))
        for half in halvings:
            if step % 2 == 0:
                image, step = half, step // 2
        # It is reduced band by band, since a float copy of the whole would be four times its size.
        bands = np.split(image, range(64 * step, len(image), 64 * step))
        self._pixels = np.concatenate(thread_map(partial(self._reduced, step), bands))

    def _reduced(self, step: int, band: np.ndarray) -> np.ndarray:
        if band.dtype == np.uint8:
            return stretched(np.asarray(Image.fromarray(band).reduce(step)), self.white)
        return np.asarray(Image.fromarray(stretched(band, self.white)).reduce(step))

    def zoomable(self) -> dict[str, Any]:
        """Return the `view` of the macro in ``mosaic/viewer.html``."""
        return {
            "image": image_uri(self._pixels),
            "reduction": self._reduction,
            "height": self.shape[0],
            "width": self.shape[1],
            "pixel_size": self.pixel_size,
        }

    def overview(self, label: str) -> dict[str, Any]:
        """Return a `thumbnail` of the whole."""
        step = math.ceil(max(self._pixels.shape) / OVERVIEW_PIXELS)
        small = np.asarray(Image.fromarray(self._pixels).reduce(step))
        size = np.multiply(self.shape, self.pixel_size or 1)
        return thumbnail(label, small, size, unit="µm" if self.pixel_size else "px")


def cluster_overview(labels: np.ndarray, cell_size: float) -> dict[str, Any]:
    """Return a `thumbnail` of a map of clusters, whose cells are `cell_size` µm wide."""
    colours = ["#000000", *map(cluster_colour, range(1, int(labels.max()) + 1))]
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
    size = np.ceil(np.multiply(labels.shape[::-1], OVERVIEW_PIXELS / max(labels.shape)))
    small = Image.fromarray(palette[labels]).resize(size.astype(int).tolist(), Image.Resampling.BOX)
    return thumbnail("clusters", np.asarray(small), np.multiply(labels.shape, cell_size))

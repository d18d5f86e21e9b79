"""Figures of lesions: outlines for a gallery, and histograms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from gpuskin.report.page import BLUE, figure_uri, image_uri, new_figure, thumbnail

THUMBNAIL_SIDE = 360
# Smaller, since a review page has a thumbnail of every photograph.
ROW_SIDE = 280
FOUND, TRUE = (0, 230, 255), (255, 220, 0)
# Without a photograph, the colours of pixels in neither mask, only ours, only the true, and both.
OVERLAP_COLOURS = np.array([(28, 35, 48), FOUND, TRUE, (150, 158, 172)], np.uint8)


@dataclass(frozen=True)
class Tile:
    """One picture of a gallery. A doubtful one is marked."""

    name: str
    picture: str
    caption: str
    doubtful: bool = False


def _sampled(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows, columns = (
        ((np.arange(count) + 0.5) * side / count).astype(int)
        for side, count in zip(mask.shape, size[::-1], strict=True)
    )
    return mask[np.ix_(rows, columns)]


def _outlined(
    photo: np.ndarray | None, mask: np.ndarray, truth: np.ndarray | None, side: int
) -> np.ndarray:
    scale = side / max(mask.shape)
    size = max(round(mask.shape[1] * scale), 1), max(round(mask.shape[0] * scale), 1)
    found = _sampled(mask, size)
    true = np.zeros_like(found) if truth is None else _sampled(truth, size)
    if photo is None:
        return OVERLAP_COLOURS[found + 2 * true]
    pixels = np.array(Image.fromarray(photo).resize(size, Image.Resampling.BOX, reducing_gap=1))
    for region, colour in ((true, TRUE), (found, FOUND)):
        pixels[region & ~ndimage.binary_erosion(region, iterations=2)] = colour
    return pixels


def outline_picture(
    photo: np.ndarray | None, mask: np.ndarray, truth: np.ndarray | None = None
) -> str:
    """Return a thumbnail of `mask` and any `truth`: as outlines on `photo`, or else as areas."""
    return image_uri(_outlined(photo, mask, truth, THUMBNAIL_SIDE))


def outline_thumbnail(
    photo: np.ndarray, mask: np.ndarray, shape: tuple[int, int]
) -> dict[str, Any]:
    """Return the outline of `mask` on a photograph of `shape`, for its row in a review page."""
    return thumbnail("outline", _outlined(photo, mask, None, ROW_SIDE), shape, unit="px")


def jaccard_histogram(jaccards: Sequence[float]) -> str:
    """Draw how well masks agree with the truth."""
    figure = new_figure(10, 2.2)
    axes = figure.subplots()
    axes.hist(jaccards, bins=40, range=(0, 1), color=BLUE, rwidth=0.9)
    axes.set(xlim=(0, 1), xlabel="Jaccard", ylabel="masks")
    axes.locator_params("y", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure_uri(figure)

"""Bringing mosaics of one place at several depths, as in a VivaCube, into one frame."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuskin import ops
from gpuskin.backend import Backend, backend_for, to_host
from gpuskin.mosaic.layout import Scan
from gpuskin.mosaic.stitching import Mosaic

# Patches on a square grid vote for an offset, and this many must agree to within so many px.
PATCHES_A_SIDE, MAX_PATCH_PIXELS = 3, 512
MIN_VOTES, AGREEMENT_PIXELS = 3, 2.0
MIN_PATCH_PIXELS = 32
# A patch votes if it matches this many times as well as patches of different places do.
ABOVE_CHANCE = 1.5
# Near levels share their cells. Far ones share only papillae and furrows, which show once binned.
BINNINGS = (1, 4)
# Added to a level's certainty if its images show the tiles' order.
SHOWN_ORDER = 0.1
# The search for a large movement sees the whole mosaic at this size.
OVERVIEW_PIXELS = 1024


class LevelOffset(NamedTuple):
    """Where a mosaic's corner lies in the one above it, (y, x) in px.

    `registered` tells whether the images gave that. Otherwise the stage alone did.
    """

    offset: np.ndarray
    registered: bool


def layout_certainty(mosaic: Mosaic) -> float:
    """Return how well a mosaic shows its scan's layout: about the share of its seams that hold."""
    return mosaic.used.mean() + SHOWN_ORDER * (mosaic.layout_basis != "assumed")


def like(mosaic: Mosaic, scan: Scan) -> Scan:
    """Return `scan` with the layout and overlap of `mosaic`, for another depth of its cube."""
    overlap = 0 if mosaic.abutted else max(float(np.nanmean(mosaic.overlap)), 0)
    layout = mosaic.layout
    return replace(scan, grid=layout.grid, order=layout.order, start=layout.start, overlap=overlap)


def level_offset(upper: Mosaic, lower: Mosaic, device: str = "auto") -> LevelOffset:
    """Find how two mosaics of one place, at neighbouring depths, lie on each other.

    The stage visits the same places at each depth, but the skin may have slid meanwhile. Furrows,
    follicles and papillae show how far, if both depths have them.

    Parameters
    ----------
    upper, lower : Mosaic
    device : {"auto", "cpu", "gpu"}

    Returns
    -------
    LevelOffset
    """
    backend, by_stage = backend_for(device), _grid_middle(upper) - _grid_middle(lower)
    images = [one.image if one.image.ndim == 2 else one.image[..., 1] for one in (upper, lower)]
    with backend.active():
        guesses = by_stage, _rough_offset(backend, images)
        for binning in BINNINGS:
            binned = [_binned(image, binning) for image in images]
            votes = max((_agreeing(backend, binned, one / binning) for one in guesses), key=len)
            if len(votes) >= MIN_VOTES:
                return LevelOffset(binning * np.median(votes, axis=0), registered=True)
    return LevelOffset(by_stage, registered=False)


def _grid_middle(mosaic: Mosaic) -> np.ndarray:
    from_middle = mosaic.layout.cells - np.subtract(mosaic.layout.grid, 1) / 2
    return (mosaic.positions - from_middle @ mosaic.seams.steps).mean(axis=0)


def _binned(image: np.ndarray, step: int) -> np.ndarray:
    if step == 1:
        return image
    rows, columns = (side // step for side in image.shape)
    bands = image[: rows * step, : columns * step].reshape(rows, step, -1)
    return bands.sum(axis=1, dtype=np.float32).reshape(rows, columns, step).mean(axis=2)


def _match(backend: Backend, upper: list, lower: list) -> tuple[np.ndarray, np.ndarray]:
    """Return where each of `lower` has its corner in its one of `upper`, and how well it fits."""
    found = ops.register_pairs(
        *(backend.put(np.array(side, np.float32)) for side in (upper, lower))
    )
    return -to_host(found.shifts), to_host(found.scores)


def _rough_offset(backend: Backend, images: list[np.ndarray]) -> np.ndarray:
    shape = np.minimum(*(image.shape for image in images))
    step = min(math.ceil(shape.max() / OVERVIEW_PIXELS), shape.min() // MIN_PATCH_PIXELS)
    upper, lower = (_binned(image[: shape[0], : shape[1]], step) for image in images)
    return step * _match(backend, [upper], [lower])[0][0]


def _agreeing(backend: Backend, images: list[np.ndarray], guess: np.ndarray) -> np.ndarray:
    """Return the offsets, ``(n, 2)``, of the largest group of patches that agree near `guess`."""
    (upper, lower), guess = images, np.rint(guess).astype(int)
    start, stop = np.maximum(guess, 0), np.minimum(upper.shape, guess + lower.shape)
    pitch = (stop - start) // PATCHES_A_SIDE
    if pitch.min() < MIN_PATCH_PIXELS:
        return np.empty((0, 2))
    size = np.minimum(pitch, MAX_PATCH_PIXELS)
    places = itertools.product(range(PATCHES_A_SIDE), repeat=2)
    corners = start + pitch * list(places) + (pitch - size) // 2

    def patches(image: np.ndarray, at: np.ndarray) -> list[np.ndarray]:
        return [image[top : top + size[0], left : left + size[1]] for top, left in at]

    above, below = patches(upper, corners), patches(lower, corners - guess)
    offsets, scores = _match(backend, above, below)
    chance = np.median(_match(backend, above, below[1:] + below[:1])[1])
    offsets = guess + offsets[scores > ABOVE_CHANCE * chance]
    near = np.linalg.norm(offsets[:, None] - offsets, axis=2) <= AGREEMENT_PIXELS
    return offsets[near[near.sum(axis=1).argmax()]] if len(offsets) else offsets

"""A drawn dermoscopy picture with a known outline, for tests and examples."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

SKIN = (222.0, 176.0, 156.0)
PIGMENT = (112.0, 70.0, 50.0)
HAIR = (45.0, 34.0, 30.0)


@dataclass(frozen=True)
class SimulatedLesion:
    """A picture and its truth.

    Attributes
    ----------
    image : ndarray of uint8, (y, x, 3)
    mask, hair, field : ndarray of bool, (y, x)
        The lesion, the hairs, and what the lens shows.
    """

    image: np.ndarray
    mask: np.ndarray
    hair: np.ndarray
    field: np.ndarray


def _mottle(random: np.random.Generator, shape: tuple[int, int], cells: int) -> np.ndarray:
    """Return smooth noise with about `cells` spots across, and the same spots at any size."""
    grid = random.standard_normal((cells, cells))
    return ndimage.zoom(grid, np.divide(shape, cells), order=1, mode="nearest", grid_mode=True)


def simulate_lesion(
    shape: tuple[int, int] = (192, 256),
    seed: int = 0,
    *,
    radius: float = 0.27,
    centre: tuple[float, float] = (0.5, 0.5),
    irregularity: float = 0.1,
    colour: tuple[float, float, float] = PIGMENT,
    hairs: int = 0,
    vignette: bool = False,
) -> SimulatedLesion:
    """Draw a mottled pigmented lesion on skin. It is a cartoon, not a model of any diagnosis.

    Parameters
    ----------
    shape : (int, int)
        Height and width in pixels.
    seed : int
    radius : float
        The lesion's mean radius, as a share of the shorter side. At 0 there is only skin.
    centre : (float, float)
        Its place, as shares of the height and the width.
    irregularity : float
        How far the outline strays from a circle, as a share of the radius.
    colour : (float, float, float)
        Its mean RGB, 0 to 255.
    hairs : int
        Dark hairs across the picture.
    vignette : bool
        Whether the lens leaves the corners black.
    """
    random = np.random.default_rng(seed)
    extent = np.divide(shape, min(shape))
    y, x = (np.indices(shape) + 0.5) / min(shape)
    down, across = y - centre[0] * extent[0], x - centre[1] * extent[1]
    angle = np.arctan2(down, across)
    lobes = sum(np.cos(n * angle + random.uniform(0, 2 * np.pi)) * 2 / n for n in range(2, 7))
    depth = radius * (1 + irregularity * lobes) - np.hypot(down, across)

    cover = special.expit(depth / 0.006)[..., None] * (radius > 0)
    spots = 0.07 * _mottle(random, shape, 14) + 0.07 * _mottle(random, shape, 64)
    skin = np.multiply.outer(1 + 0.012 * _mottle(random, shape, 24), SKIN)
    image = skin * (1 - cover) + np.multiply.outer(1 + spots, colour) * cover

    hair = np.zeros(shape, bool)
    for _ in range(hairs):
        through, heading = random.uniform(0.1, 0.9, 2) * extent, random.uniform(0, 2 * np.pi)
        bend = random.uniform(1, 3)
        pivot = through + bend * np.array([np.sin(heading), np.cos(heading)])
        hair |= np.abs(np.hypot(y - pivot[0], x - pivot[1]) - bend) < 0.005
    image[hair] = HAIR

    field = np.ones(shape, bool)
    if vignette:
        margin = 0.48 * extent.max() - np.hypot(y - extent[0] / 2, x - extent[1] / 2)
        image *= 0.03 + 0.97 * special.expit(margin / 0.005)[..., None]
        field = margin > 0
    image += random.normal(0, 1.5, image.shape)
    return SimulatedLesion(image.round().clip(0, 255).astype(np.uint8), depth > 0, hair, field)

"""A stage that carries simulated skin under the microscope, one tile at a time."""

import math
from dataclasses import dataclass

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.choices import Corner, Order
from gpuskin.errors import UsageError, require_positive
from gpuskin.mosaic import Scan
from gpuskin.mosaic.layout import Layout
from gpuskin.simulate.settings import SKIN_TYPES, Microscope, Skin
from gpuskin.simulate.stack import expose, simulate_stack

# Growing skin takes seconds a square millimetre, so a wider mosaic sees this much of it mirrored.
MAX_GROWN_UM = 1531
SECTION_STEP_UM = 3.0
MAX_PIXELS = 2**29
EPIDERMIS, DERMIS = 1, 3


@dataclass(frozen=True)
class Stage:
    """How the mosaic is taken.

    Attributes
    ----------
    grid, tile : (int, int)
        Rows and columns of tiles, and of pixels in one.
    pixel_size : float
        µm.
    overlap : float
        As a share of a tile.
    order, start : str
        As in `gpuskin.mosaic.Scan`.
    jitter : float
        SD of the stage's error, px.
    drift : float
        How far each step also moves sideways, as a share of a tile.
    shading : float
        The share of light that is lost at the darkest edge.
    gain : float
        SD of the logarithm of a tile's gain.
    grain : float
        SD of the multiplicative speckle.
    blank : tuple of int
        Tiles that get no light.
    depth : float or None
        Below the skin's surface, µm. None is the junction's mean depth.
    """

    grid: tuple[int, int] = (4, 4)
    tile: tuple[int, int] = (500, 500)
    pixel_size: float = 0.5
    overlap: float = 0.1
    order: Order = "snake-rows"
    start: Corner = "top-left"
    jitter: float = 3.0
    drift: float = 0.0
    shading: float = 0.3
    gain: float = 0.12
    grain: float = 0.15
    blank: tuple[int, ...] = ()
    depth: float | None = None


@dataclass(frozen=True)
class SimulatedMosaic:
    """Tiles and their truth.

    Attributes
    ----------
    tiles : ndarray of uint8, (n, y, x)
        In the order in which they were taken.
    positions : ndarray, (n, 2)
        Top left corners in px, the least of each coordinate being 0.
    gains : ndarray, (n,)
    shading : ndarray, (y, x)
    layers : ndarray of uint8
        1 for epidermis and 3 for dermis, at 1 µm a pixel from the corner of the mosaic.
    pixel_size : float
        Of the tiles, µm.
    """

    tiles: np.ndarray
    positions: np.ndarray
    gains: np.ndarray
    shading: np.ndarray
    layers: np.ndarray
    pixel_size: float


def simulate_mosaic(
    skin: Skin | str = "fair", stage: Stage | None = None, seed: int = 0
) -> SimulatedMosaic:
    """Simulate the tiles of a mosaic, which by default cuts through the DEJ.

    Parameters
    ----------
    skin : Skin or {"fair", "dark"}
    stage : Stage, optional
    seed : int
        The same seed and settings give the same tiles.

    Returns
    -------
    SimulatedMosaic
    """
    stage = stage or Stage()
    Scan(stage.grid, stage.order, stage.start, stage.overlap)  # Checks them.
    require_positive(pixel_size=stage.pixel_size, tile=min(stage.tile))
    count = math.prod(stage.grid)
    if count * math.prod(stage.tile) * max(stage.pixel_size, 1) ** 2 > MAX_PIXELS:
        raise UsageError(f"a simulated mosaic holds at most {MAX_PIXELS:,} pixels; ask for fewer")
    rng = np.random.default_rng(seed)
    cells = Layout.of(stage.grid, stage.order, stage.start, np.arange(count)).cells
    step = 1 - stage.overlap
    positions = cells @ [[step, -stage.drift], [stage.drift, step]] * stage.tile
    positions += rng.normal(0, stage.jitter, positions.shape)
    positions -= positions.min(axis=0)
    extent = np.ceil((positions.max(axis=0) + stage.tile) * stage.pixel_size).astype(int)
    scene, layers = _section(skin, min(int(extent.max()) + 2, MAX_GROWN_UM), stage.depth, seed)
    gains = rng.lognormal(0, stage.gain, count)
    gains[list(stage.blank)] = 0
    y, x = np.ogrid[-1 : 1 : stage.tile[0] * 1j, -1 : 1 : stage.tile[1] * 1j]
    shading = 1 - stage.shading * (0.8 * ((x + 1) / 2) ** 3 + 0.2 * (y - 0.2) ** 2 / 1.44)
    fixed_grain = 1 + 0.2 * stage.grain * rng.standard_normal(stage.tile)
    optics = (shading * fixed_grain).astype(np.float32)
    tiles = np.empty((count, *stage.tile), np.uint8)

    def take(index: int) -> None:
        light = scene
        for corner, size in zip(positions[index], stage.tile, strict=True):
            place = (corner + np.arange(size) + 0.5) * stage.pixel_size - 0.5
            before, share = np.floor(place).astype(int), (place % 1).astype(np.float32)[:, None]
            near, far = (light[_mirrored(rows, len(scene))] for rows in (before, before + 1))
            light = (near + share * (far - near)).T
        light = light * optics * np.float32(gains[index])
        tiles[index] = expose(light, stage.grain, np.random.default_rng([seed, index]))

    thread_map(take, range(count))
    layers = layers[np.ix_(*(_mirrored(np.arange(size), len(scene)) for size in extent))]
    return SimulatedMosaic(tiles, positions, gains, shading, layers, stage.pixel_size)


def _mirrored(indices: np.ndarray, size: int) -> np.ndarray:
    indices = indices % (2 * size)
    return np.minimum(indices, 2 * size - 1 - indices)


def _section(
    skin: Skin | str, size: int, depth: float | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the light from a square of skin at `depth`, and its layers."""
    if depth is None:
        depth = (skin if isinstance(skin, Skin) else SKIN_TYPES.get(skin, Skin())).thickness
    # A fibre spreads over several µm of depth, so the planes to each side are grown too.
    scope = Microscope(size, 3, 1.0, SECTION_STEP_UM, depth - SECTION_STEP_UM, motion=0, grain=0)
    scan = simulate_stack(skin, scope, seed)
    layers = np.where(scan.dej < SECTION_STEP_UM, DERMIS, EPIDERMIS).astype(np.uint8)
    return scan.stack[1].astype(np.float32), layers

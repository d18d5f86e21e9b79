"""A block of skin as a volume of reflectance, on a grid of 1 µm laterally."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from gpuskin.simulate.fields import lattice, mottle, smooth_noise, soft_step
from gpuskin.simulate.obstacles import draw_obstacles
from gpuskin.simulate.settings import Microscope, Skin
from gpuskin.simulate.structures import BASAL_UM, bright_cells, collagen_fibres, keratinocytes

WRINKLE_DEPTH_UM = 70.0
THINNEST_LIVING_EPIDERMIS_UM = 12.0
# SD of log reflectance at each wavelength in µm, set so that the bands' contrasts match a real
# stack's: in all tissue, among cells alone, and cast by the upper layers through all depths.
TISSUE_MOTTLE = {5.0: 0.17, 10.0: 0.19, 20.0: 0.12}
CELL_MOTTLE = {5.0: 0.2, 9.0: 0.31}
CAST_MOTTLE = {6.0: 0.11, 14.0: 0.13}
# The cells' mottle is strongest within this height of the DEJ.
LOWER_EPIDERMIS_UM = 24.0
# In a patch the upper layers' mottle is this many times as strong.
PATCH_UPPER_GAIN = 2.2


@dataclass(frozen=True)
class Tissue:
    """Reflectance ``(z, y, x)`` and its true boundaries ``(y, x)``, µm below the mean surface.

    `corneum` is the lower edge of the stratum corneum. `hidden` marks where no DEJ can be seen.
    `bend` is what a tilt and a dome add to every layer.
    """

    reflectance: np.ndarray
    surface: np.ndarray
    corneum: np.ndarray
    dej: np.ndarray
    hidden: np.ndarray
    bend: np.ndarray
    collagen_direction: float | None


def grow_tissue(
    skin: Skin,
    scope: Microscope,
    shape: tuple[int, int],
    depths: np.ndarray,
    rng: np.random.Generator,
) -> Tissue:
    """Grow skin over `shape` µm and section it optically at evenly spaced `depths` (µm)."""
    # Optional traits have their own generator, so that adding one leaves a seed's cells unchanged.
    (additions,) = rng.spawn(1)
    bend = _bend(skin.dome, scope.tilt, shape, additions)
    obstacles = draw_obstacles(skin, scope, shape, additions)
    furrows = _furrows(skin.wrinkles, shape, rng)
    surface = 2.5 * smooth_noise(rng, shape, 130) + furrows + bend
    corneum = surface + skin.corneum
    papillae = _packed_papillae(skin, shape, rng) if skin.ridge_width else _papillae(shape, rng)
    height = skin.relief * (papillae + 0.1 * smooth_noise(rng, shape, 120))
    junction = ndimage.gaussian_filter(skin.thickness + height.mean() - height, 2.0)
    dej = np.maximum(junction + bend, corneum + THINNEST_LIVING_EPIDERMIS_UM)
    dej += obstacles.follicle_wall
    step = scope.z_step
    volume = (len(depths), *shape)
    z = depths.astype(np.float32)[:, None, None]

    epidermis = 1 + keratinocytes(skin, surface, dej, depths, rng)
    flakes = 1.1 + 0.45 * smooth_noise(rng, volume, (3 / step, 4, 4))
    epidermis += soft_step(corneum - z) * (flakes + 1 - epidermis)
    fibres, direction = collagen_fibres(skin, dej, depths, step, rng)
    dermis = skin.ground + skin.collagen * fibres
    reflectance = epidermis + soft_step(z - dej) * (dermis - epidermis)
    reflectance *= np.exp(0.14 * smooth_noise(rng, volume, (30 / step, 35, 35)))
    if skin.bright_cells:
        reflectance += bright_cells(skin, dej, depths, additions)
    if skin.speckle or skin.cell_mottle:
        reflectance *= np.exp(_speckle(skin, corneum, dej, z, step, additions))
    reflectance *= soft_step(z - surface)
    reflectance = obstacles.lay_over(np.maximum(reflectance, 0), z - surface)
    hidden = (furrows > 5) | obstacles.hidden
    return Tissue(reflectance, surface, corneum, dej, hidden, bend, direction)


def _bend(dome: float, tilt: float, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return the depth that a dome and a tilt add to every layer."""
    half = np.reshape(shape, (2, 1, 1)) / 2
    y, x = position = np.indices(shape) - half
    summit, heading = rng.uniform(-0.15, 0.15, (2, 1, 1)), rng.uniform(0, 2 * np.pi)
    fall = dome * ((position / half - summit) ** 2).sum(axis=0)
    slope = np.tan(np.radians(tilt)) * (y * np.cos(heading) + x * np.sin(heading))
    return (fall + slope).astype(np.float32)


def _speckle(
    skin: Skin,
    corneum: np.ndarray,
    dej: np.ndarray,
    z: np.ndarray,
    step: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the logarithm of the mottle: patchy among cells, and fading out at the DEJ."""
    shape = (len(z), *dej.shape)
    upper, fade = rng.uniform(0.45, 1), rng.uniform(1, 2.5)
    lower = soft_step((z - dej + LOWER_EPIDERMIS_UM) / 4)
    strength = upper + (1 - upper) * np.maximum(lower, soft_step(corneum - z))
    strength *= soft_step((dej - z) / fade) * np.exp(0.15 * smooth_noise(rng, dej.shape, 50))
    strength *= 1 - (1 - skin.basal_mottle) * soft_step((z - dej + BASAL_UM) / 2)
    if skin.patches:
        strength *= _patch_gain(skin.patches, dej - z, rng)
    cast = mottle(rng, (1, *dej.shape), step, CAST_MOTTLE)
    cells = strength * mottle(rng, shape, step, CELL_MOTTLE)
    return skin.cell_mottle * cells + skin.speckle * (
        mottle(rng, shape, step, TISSUE_MOTTLE) + cast
    )


def _patch_gain(share: float, height: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return what patches do to the cells' mottle, in voxels at `height` µm above the DEJ."""
    where, faintness, top = (smooth_noise(rng, height.shape[1:], size) for size in (45, 90, 90))
    inside = soft_step(8 * (where - np.quantile(where, 1 - share)))
    lower = np.clip(0.45 + 0.2 * faintness, 0.1, 0.8)
    upper = soft_step((height - LOWER_EPIDERMIS_UM - 4 * top) / 2)
    return 1 + inside * (lower + upper * (PATCH_UPPER_GAIN - lower) - 1)


def _furrows(count: int, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    y, x = np.indices(shape, dtype=np.float32)
    depth = np.zeros(shape, np.float32)
    for _ in range(count):
        angle = rng.uniform(0, np.pi)
        centre = rng.uniform(0.25, 0.75, 2) * shape
        across = (y - centre[0]) * np.cos(angle) + (x - centre[1]) * np.sin(angle)
        across += 9 * smooth_noise(rng, shape, 60)
        profile = np.exp(-((across / rng.uniform(14, 22)) ** 2))
        depth = np.maximum(depth, rng.uniform(0.6, 1.1) * WRINKLE_DEPTH_UM * profile)
    return depth


def _packed_papillae(skin: Skin, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return heights, 0 to 1, of papillae that fill the field but for the ridges between them."""
    spacing = rng.uniform(105, 150)
    centres = lattice(rng, [(-spacing, size + spacing) for size in shape], (spacing, spacing))
    distances, nearest = KDTree(centres).query(np.moveaxis(np.indices(shape), 0, -1), k=2)
    from_ridge = (distances[..., 1] - distances[..., 0]) / 2
    walls = 1 - np.exp(-((from_ridge / (0.6 * skin.ridge_width)) ** 2))
    summits = rng.uniform(0.7, 1, len(centres))[nearest[..., 0]]
    return (summits * walls * (1 - 0.6 * (distances[..., 0] / spacing) ** 2)).astype(np.float32)


def _papillae(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return heights, 0 to 1, of papillae that stand apart."""
    papillae = np.zeros(shape, np.float32)
    for centre in lattice(rng, [(-50, size + 50) for size in shape], (105, 105)):
        box = tuple(
            slice(max(int(at) - 90, 0), min(int(at) + 90, size))
            for at, size in zip(centre, shape, strict=True)
        )
        y, x = (axis - at for axis, at in zip(np.ogrid[box], centre, strict=True))
        angle, (long, short) = rng.uniform(0, np.pi), rng.uniform(26, 55, 2)
        radius = ((y * np.cos(angle) + x * np.sin(angle)) / long) ** 2
        radius += ((x * np.cos(angle) - y * np.sin(angle)) / short) ** 2
        dome = rng.uniform(0.45, 1) * np.exp(-(radius ** rng.uniform(1.3, 2.6)))
        papillae[box] = np.maximum(papillae[box], dome)
    return papillae

"""A block of skin as a volume of reflectance, on a grid of 1 µm laterally."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

CORNEUM_UM = 12.0
BASAL_UM = 9.0
WRINKLE_DEPTH_UM = 70.0
AXIAL_BLUR_UM = 1.3


@dataclass(frozen=True)
class Skin:
    """What the tissue is like.

    Attributes
    ----------
    melanin : float
        Pigment of the basal cells, from 0 (fair) to 1 (dark).
    thickness : float
        Mean depth of the DEJ below the skin's surface, µm.
    relief : float
        Height of the tallest papillae, µm.
    cell_size : float
        Spacing of the spinous cells, µm.
    collagen : float
        Brightness of the fibres; 1 is usual.
    ground : float
        Reflectance of the dermis between its fibres; the epidermis has 1.
    wrinkles : int
        Furrows that cross the field.
    """

    melanin: float = 0.05
    thickness: float = 70.0
    relief: float = 28.0
    cell_size: float = 14.0
    collagen: float = 1.0
    ground: float = 0.65
    wrinkles: int = 0


SKIN_TYPES = {"fair": Skin(melanin=0.05), "dark": Skin(melanin=0.9)}


@dataclass(frozen=True)
class Tissue:
    """Reflectance ``(z, y, x)`` and its true boundaries ``(y, x)``, µm below the mean surface."""

    reflectance: np.ndarray
    surface: np.ndarray
    dej: np.ndarray
    wrinkle: np.ndarray


def smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], scale: float | tuple[float, ...]
) -> np.ndarray:
    """Return noise of about unit SD that varies over `scale` samples along each axis."""
    scales = np.broadcast_to(scale, len(shape))
    knots = [int(size / step) + 3 for size, step in zip(shape, scales, strict=True)]
    field = rng.standard_normal(knots, dtype=np.float32)
    for axis, (size, step) in enumerate(zip(shape, scales, strict=True)):
        distance = np.arange(size)[:, None] / step + 1 - np.arange(knots[axis])
        weights = np.exp(-(np.minimum(np.abs(distance), 5) ** 2) / 0.8).astype(np.float32)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        field = np.moveaxis(np.tensordot(weights, field, (1, axis)), 0, axis)
    return np.ascontiguousarray(field)


def grow_tissue(
    skin: Skin, shape: tuple[int, int], depths: np.ndarray, rng: np.random.Generator
) -> Tissue:
    """Grow skin over `shape` µm and section it optically at evenly spaced `depths` (µm)."""
    furrows = _furrows(skin.wrinkles, shape, rng)
    surface = 2.5 * smooth_noise(rng, shape, 130) + furrows
    dej = np.maximum(_junction(skin, shape, rng), surface + 2 * CORNEUM_UM)
    step = float(depths[1] - depths[0]) if len(depths) > 1 else 1.0
    volume = (len(depths), *shape)
    z = depths.astype(np.float32)[:, None, None]

    epidermis = 1 + _cells(skin, surface, dej, depths, rng)
    flakes = 1.1 + 0.45 * smooth_noise(rng, volume, (3 / step, 4, 4))
    epidermis += _soft_step(surface + CORNEUM_UM - z) * (flakes + 1 - epidermis)
    dermis = skin.ground + skin.collagen * _fibres(dej, depths, step, rng)
    reflectance = epidermis + _soft_step(z - dej) * (dermis - epidermis)
    reflectance *= np.exp(0.14 * smooth_noise(rng, volume, (30 / step, 35, 35)))
    reflectance *= _soft_step(z - surface)
    return Tissue(np.maximum(reflectance, 0), surface, dej, furrows > 5)


def _soft_step(distance: np.ndarray) -> np.ndarray:
    """Return the share of an optical section that lies past a boundary."""
    return 0.5 + 0.5 * np.tanh(distance.astype(np.float32) * (0.8 / AXIAL_BLUR_UM))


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


def _junction(skin: Skin, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    papillae = np.zeros(shape, np.float32)
    for centre in _lattice(rng, [(-50, size + 50) for size in shape], (105, 105)):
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
    height = skin.relief * (papillae + 0.1 * smooth_noise(rng, shape, 120))
    return ndimage.gaussian_filter(skin.thickness + height.mean() - height, 2.0)


def _lattice(
    rng: np.random.Generator, extents: list[tuple[float, float]], spacing: tuple[float, ...]
) -> np.ndarray:
    """Return points ``(n, axes)`` packed loosely: a staggered grid with jitter."""
    axes = [np.arange(*extent, step) for extent, step in zip(extents, spacing, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).astype(np.float64)
    points[..., 1::2, :, -1] += spacing[-1] / 2
    if len(extents) == 3:
        points[..., 1:] += rng.uniform(-0.5, 0.5, (len(points), 1, 1, 2)) * spacing[1:]
        points[..., 0] += rng.uniform(-0.5, 0.5, points.shape[1:3]) * spacing[0]
    points += rng.uniform(-0.25, 0.25, points.shape) * spacing
    return points.reshape(-1, len(extents))


def _at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(image, points[:, -2:].T, order=0, mode="nearest")


def _cells(
    skin: Skin, surface: np.ndarray, dej: np.ndarray, depths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return dark nuclei that shrink with depth, and the basal cells' bright melanin caps."""
    volume = np.zeros((len(depths), *dej.shape), np.float32)
    slope = np.sqrt(1 + sum(gradient**2 for gradient in np.gradient(dej)))
    pigment = skin.melanin * np.exp(0.45 * smooth_noise(rng, dej.shape, 45))
    extents = [(depths[0] - 8, depths[-1] + 8), (0, dej.shape[0]), (0, dej.shape[1])]
    for layer, scale in (("granular", 1.6), ("spinous", 1.0), ("basal", 0.62)):
        spacing = skin.cell_size * scale
        centres = _lattice(rng, extents, (BASAL_UM, spacing, spacing))
        height = (_at(dej, centres) - centres[:, 0]) / _at(slope, centres)
        shallow = centres[:, 0] - _at(surface, centres) < CORNEUM_UM + 14
        contrast = -rng.uniform(0.25, 0.55, len(centres))
        if layer == "basal":
            keep = (height > 1) & (height < 1 + BASAL_UM)
            caps = 2.2 * _at(pigment, centres) * rng.lognormal(0, 0.35, len(centres))
            contrast = 0.35 * contrast + caps
        else:
            keep = (height > BASAL_UM + 3) & (shallow == (layer == "granular"))
        radius = spacing * (0.38 if layer == "basal" else 0.31)
        radii = radius * rng.uniform(0.85, 1.15, len(centres))
        _add_ellipsoids(volume, depths, centres[keep], radii[keep], contrast[keep])
    return np.maximum(volume, -0.7)


def _add_ellipsoids(
    volume: np.ndarray,
    depths: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
    contrasts: np.ndarray,
) -> None:
    half_height = 4.5
    for (z, y, x), radius, contrast in zip(centres, radii, contrasts, strict=True):
        first, last = np.searchsorted(depths, (z - 1.4 * half_height, z + 1.4 * half_height))
        reach = int(1.4 * radius) + 1
        top, left = max(int(y) - reach, 0), max(int(x) - reach, 0)
        patch = volume[first:last, top : int(y) + reach + 1, left : int(x) + reach + 1]
        rows = (np.arange(top, top + patch.shape[1]) - y)[:, None] / radius
        columns = (np.arange(left, left + patch.shape[2]) - x) / radius
        planes = (depths[first:last, None, None] - z) / half_height
        patch += contrast * np.exp(-((planes**2 + rows**2 + columns**2) ** 3))


def _fibres(
    dej: np.ndarray, depths: np.ndarray, step: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a mesh of fine fibres under the junction, and thick bundles further down."""
    shape = (len(depths), *dej.shape)
    low, high = (depths[0] - 10, -40, -40), (depths[-1] + 10, shape[1] + 40, shape[2] + 40)
    total = np.zeros(shape, np.float32)
    for width, length, per_mm3, first, last, brightness in (
        (0.9, 60, 420_000, 0, 30, 0.42),
        (1.7, 100, 80_000, 8, 200, 0.6),
        (3.5, 140, 16_000, 18, 200, 0.9),
    ):
        count = int(per_mm3 * 1e-9 * np.prod(np.subtract(high, low)))
        centres = rng.uniform(low, high, (count, 3))
        under = centres[:, 0] - _at(dej, centres)
        centres = centres[(under > first - 4) & (under < last * rng.uniform(0.7, 2, count))]
        along = np.arange(length) - length / 2
        each = (len(centres), 1)
        heading = rng.uniform(0, np.pi, each) + rng.normal(0, 0.7 / length, each) * along
        moves = np.broadcast_arrays(rng.normal(0, 0.08, each), np.sin(heading), np.cos(heading))
        path = np.cumsum(np.stack(moves, axis=-1), axis=1)
        path += centres[:, None] - path[:, length // 2, None]
        path[..., 0] = (path[..., 0] - depths[0]) / step
        voxel = np.rint(path).astype(int)
        inside = ((voxel >= 0) & (voxel < shape)).all(axis=-1)
        weight = rng.lognormal(0, 0.45, each) * np.cos(np.pi * along / length) ** 0.5
        lines = np.zeros(shape, np.float32)
        np.add.at(lines, tuple(voxel[inside].T), weight[inside].astype(np.float32))
        axial = np.hypot(width, AXIAL_BLUR_UM) / step
        gain = brightness * np.sqrt(2 * np.pi) * width * np.sqrt(2 * np.pi) * axial
        total += np.float32(gain) * ndimage.gaussian_filter(
            lines, (axial, width, width), truncate=3
        )
    return total

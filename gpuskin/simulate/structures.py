"""The cells and fibres of simulated skin, as ``(z, y, x)`` reflectance on a grid of 1 µm."""

import numpy as np
from scipy import ndimage

from gpuskin.simulate.fields import AXIAL_BLUR_UM, lattice, smooth_noise, value_at
from gpuskin.simulate.settings import Skin

BASAL_UM = 9.0
GRANULAR_UM = 14.0


def keratinocytes(
    skin: Skin, surface: np.ndarray, dej: np.ndarray, depths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return dark nuclei that shrink with depth, and the basal cells' bright melanin caps."""
    volume = np.zeros((len(depths), *dej.shape), np.float32)
    slope = np.sqrt(1 + sum(gradient**2 for gradient in np.gradient(dej)))
    pigment = skin.melanin * np.exp(0.45 * smooth_noise(rng, dej.shape, 45))
    extents = [(depths[0] - 8, depths[-1] + 8), (0, dej.shape[0]), (0, dej.shape[1])]
    for layer, scale in (("granular", 1.6), ("spinous", 1.0), ("basal", 0.62)):
        spacing = skin.cell_size * scale
        centres = lattice(rng, extents, (BASAL_UM, spacing, spacing))
        height = (value_at(dej, centres) - centres[:, 0]) / value_at(slope, centres)
        shallow = centres[:, 0] - value_at(surface, centres) < skin.corneum + GRANULAR_UM
        contrast = -skin.nuclei * rng.uniform(0.25, 0.55, len(centres))
        if layer == "basal":
            keep = (height > 1) & (height < 1 + BASAL_UM)
            caps = 2.2 * value_at(pigment, centres) * rng.lognormal(0, 0.35, len(centres))
            contrast = 0.35 * contrast + caps
        else:
            keep = (height > BASAL_UM + 3) & (shallow == (layer == "granular"))
        radius = spacing * (0.38 if layer == "basal" else 0.31)
        radii = radius * rng.uniform(0.85, 1.15, len(centres))
        _add_ellipsoids(volume, depths, centres[keep], radii[keep], contrast[keep])
    return np.maximum(volume, -0.7)


def bright_cells(
    skin: Skin, dej: np.ndarray, depths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return branched cells, such as melanocytes and melanophages, on both sides of the DEJ."""
    volume = np.zeros((len(depths), *dej.shape), np.float32)
    for _ in range(rng.poisson(skin.bright_cells * dej.size * 1e-6)):
        y, x = rng.uniform(0, dej.shape)
        body = np.array([dej[int(y), int(x)] + rng.normal(-5, 7), y, x])
        headings = rng.uniform(0, 2 * np.pi, (3, 1))
        along = np.arange(3, rng.uniform(8, 22), 2)
        moves = [0 * headings * along, np.sin(headings) * along, np.cos(headings) * along]
        dendrites = body + np.stack(moves, axis=-1).reshape(-1, 3)
        centres = np.vstack([body, dendrites[(dendrites[:, 1:] >= 0).all(axis=1)]])
        radii = np.r_[rng.uniform(3, 6), np.full(len(centres) - 1, 1.4)]
        _add_ellipsoids(volume, depths, centres, radii, rng.uniform(0.5, 1.2) * np.sqrt(radii / 4))
    return volume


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


def collagen_fibres(
    skin: Skin, dej: np.ndarray, depths: np.ndarray, step: float, rng: np.random.Generator
) -> tuple[np.ndarray, float | None]:
    """Return a mesh of fine fibres under the featureless band, and thick bundles further down.

    With them comes their mean direction, as `SimulatedStack.collagen_direction` gives it.
    """
    shape = (len(depths), *dej.shape)
    low, high = (depths[0] - 10, -40, -40), (depths[-1] + 10, shape[1] + 40, shape[2] + 40)
    total = np.zeros(shape, np.float32)
    main_heading = rng.uniform(0, np.pi) if skin.alignment else 0
    for width, length, per_mm3, first, last, brightness in (
        (0.9, 60, 420_000, 0, 30, 0.42),
        (1.7, 100, 80_000, 8, 200, 0.6),
        (3.5, 140, 16_000, 18, 200, 0.9),
    ):
        count = int(per_mm3 * 1e-9 * np.prod(np.subtract(high, low)))
        centres = rng.uniform(low, high, (count, 3))
        under = centres[:, 0] - value_at(dej, centres) - skin.band
        centres = centres[(under > first - 4) & (under < last * rng.uniform(0.7, 2, count))]
        along = np.arange(length) - length / 2
        each = (len(centres), 1)
        heading = main_heading + (1 - skin.alignment) * rng.uniform(0, np.pi, each)
        heading = heading + rng.normal(0, 0.7 / length, each) * along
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
    mean_heading = main_heading + (1 - skin.alignment) * np.pi / 2
    return total, float(-np.degrees(mean_heading) % 180) if skin.alignment else None

"""Random fields and points, of which simulated tissue is made."""

import numpy as np
from scipy import ndimage

AXIAL_BLUR_UM = 1.3
# Mottle stays alike over this depth: in a real stack, slices 6 µm apart correlate at 0.7.
MOTTLE_DEPTH_UM = 8.5
# `smooth_noise` has most of its power at wavelengths of this many times its scale.
WAVELENGTH_PER_SCALE = 4.0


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


def mottle(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    z_step: float,
    contrasts: dict[float, float],
) -> np.ndarray:
    """Return isotropic ``(z, y, x)`` noise, with a given SD at each of some wavelengths in µm."""
    total = np.zeros(shape, np.float32)
    for wavelength, contrast in contrasts.items():
        scale = wavelength / WAVELENGTH_PER_SCALE
        total += contrast * smooth_noise(rng, shape, (MOTTLE_DEPTH_UM / z_step, scale, scale))
    return total


def soft_step(distance: np.ndarray) -> np.ndarray:
    """Return the share of an optical section that lies past a boundary."""
    return 0.5 + 0.5 * np.tanh(distance.astype(np.float32) * (0.8 / AXIAL_BLUR_UM))


def lattice(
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


def value_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `image` at the (y, x) in the last two columns of `points`."""
    return ndimage.map_coordinates(image, points[:, -2:].T, order=0, mode="nearest")

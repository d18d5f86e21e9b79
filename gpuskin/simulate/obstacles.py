"""What hides simulated skin: hairs, flakes, follicles and bubbles, as maps of 1 µm pixels."""

from dataclasses import dataclass

import numpy as np

from gpuskin.simulate.fields import smooth_noise, soft_step
from gpuskin.simulate.settings import Microscope, Skin

HAIR_REFLECTANCE = 3.0
FOLLICLE_DEPTH_UM = 300.0
# A shadow's edge is this many times as soft as a layer's.
PENUMBRA = 3.0


@dataclass(frozen=True)
class Obstacles:
    """What lies on the skin or pierces it.

    Attributes
    ----------
    hair : ndarray
        The thickness of hair or flakes that lie on the surface, µm.
    transmission : ndarray
        The share of light that comes back from under the surface.
    follicle_wall : ndarray
        How far the epidermis dips to line the follicles, µm.
    hidden : ndarray of bool
    """

    hair: np.ndarray
    transmission: np.ndarray
    follicle_wall: np.ndarray
    hidden: np.ndarray

    def lay_over(self, reflectance: np.ndarray, under: np.ndarray) -> np.ndarray:
        """Add the hairs and shadows to a volume whose voxels lie `under` µm below the surface."""
        if not (self.hidden.any() or self.hair.any()):
            return reflectance
        shaft = soft_step(under + self.hair) * soft_step(-under) * np.minimum(self.hair, 1)
        return reflectance * self.transmission + HAIR_REFLECTANCE * shaft


def draw_obstacles(
    skin: Skin, scope: Microscope, shape: tuple[int, int], rng: np.random.Generator
) -> Obstacles:
    """Place the hairs, flakes, follicles and bubbles at random."""
    hair, wall = np.zeros((2, *shape), np.float32)
    transmission, hidden = np.ones(shape, np.float32), np.zeros(shape, bool)

    def offsets(margin: float = 0.2) -> np.ndarray:
        centre = rng.uniform(margin, 1 - margin, 2) * shape
        return (np.indices(shape) - centre[:, None, None]).astype(np.float32)

    def shade(distance: np.ndarray, radius: float, passed: float) -> None:
        transmission[:] *= 1 - (1 - passed) * soft_step((radius - distance) / PENUMBRA)
        hidden[distance < radius + PENUMBRA] = True

    for _ in range(skin.hairs):
        (y, x), heading, radius = offsets(), rng.uniform(0, np.pi), rng.uniform(7, 20)
        across = y * np.cos(heading) + x * np.sin(heading) + 14 * smooth_noise(rng, shape, 260)
        hair = np.maximum(hair, 1.4 * np.sqrt(np.maximum(radius**2 - across**2, 0)))
        shade(np.abs(across), radius, rng.uniform(0.15, 0.55))
    for _ in range(skin.follicles):
        distance, opening = np.hypot(*offsets()), rng.uniform(10, 24)
        outer = opening + rng.uniform(22, 40)
        wall += FOLLICLE_DEPTH_UM * np.clip(1 - distance / outer, 0, 1) ** 2
        shade(distance, opening, 0.1)
        hidden |= distance < outer
    for _ in range(scope.bubbles):
        shade(np.hypot(*offsets()), rng.uniform(18, 45), rng.uniform(0.1, 0.5))
    for _ in range(round(skin.flakes * hair.size * 1e-6)):
        distance = np.hypot(*offsets(0.05)) + 6 * smooth_noise(rng, shape, 12)
        flake = soft_step(rng.uniform(12, 35) - distance)
        hair = np.maximum(hair, rng.uniform(4, 10) * flake)
        transmission *= np.exp(flake * (0.15 * smooth_noise(rng, shape, 3) - rng.uniform(0, 0.25)))
    return Obstacles(hair, transmission, wall, hidden)

"""A reflectance confocal microscope that images simulated tissue."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from gpuskin.errors import UsageError, require_positive
from gpuskin.simulate.fields import smooth_noise
from gpuskin.simulate.settings import SKIN_TYPES, Microscope, Skin, microscope_for
from gpuskin.simulate.tissue import grow_tissue
from gpuskin.simulate.truth import true_measures

MEAN_GREY = 82.0
ATTENUATION_UM = 75.0
MAX_VOXELS = 400_000_000
# Automatic control cannot raise the laser's power more than this many times.
MAX_AUTO_GAIN = 2.5
POWER_RUN_SLICES = 6
GLARE_DEPTH_UM = 4.0


@dataclass(frozen=True)
class SimulatedStack:
    """A stack and its truth, in the first slice's frame.

    Attributes
    ----------
    stack : ndarray of uint8, (z, y, x)
    dej, surface, corneum : ndarray of float32, (y, x)
        µm below the first slice. `corneum` is the lower edge of the stratum corneum. `dej` is NaN
        in wrinkles and follicles, and under hairs and bubbles.
    shifts : ndarray, (z, 2)
        Pixels that the content has moved since the first slice.
    pixel_size, z_step : float
        µm.
    whole_dej, bend : ndarray, (y, x), or None
        The junction even where it is hidden, and what a tilt and a dome add to every layer.
    collagen_direction : float or None
        Degrees anticlockwise from the x axis as a slice is shown; None if fibres run all ways.
    """

    stack: np.ndarray
    dej: np.ndarray
    surface: np.ndarray
    shifts: np.ndarray
    pixel_size: float
    z_step: float
    corneum: np.ndarray
    whole_dej: np.ndarray | None = None
    bend: np.ndarray | None = None
    collagen_direction: float | None = None

    @functools.cached_property
    def measures(self) -> dict[str, float | None]:
        """The true value of each measure of ``rcm dej``, where the junction is not hidden."""
        if self.whole_dej is None or self.bend is None:
            raise UsageError("only a stack from simulate_stack knows its true measures")
        layers = self.whole_dej, self.surface, self.corneum, self.bend
        return true_measures(*layers, np.isfinite(self.dej), self.pixel_size)

    def part(self, first: int = 0, every: int = 1, size: int | None = None) -> "SimulatedStack":
        """Return slices `first`, `first` + `every` and so on, cropped to `size` px, with truth."""
        if not 0 <= first < len(self.stack):
            raise UsageError(f"the stack has slices 0 to {len(self.stack) - 1}, and no {first}")
        require_positive(every=every, size=1 if size is None else size)

        def moved(layer: np.ndarray | None, up: float = first * self.z_step) -> Any:
            if layer is None:
                return None
            shifted = ndimage.shift(layer, self.shifts[first], order=0, mode="nearest")
            return shifted[:size, :size] - np.float32(up)

        return SimulatedStack(
            stack=self.stack[first::every, :size, :size],
            dej=moved(self.dej),
            surface=moved(self.surface),
            shifts=self.shifts[first::every] - self.shifts[first],
            pixel_size=self.pixel_size,
            z_step=self.z_step * every,
            corneum=moved(self.corneum),
            whole_dej=moved(self.whole_dej),
            bend=moved(self.bend, up=0),
            collagen_direction=self.collagen_direction,
        )


def simulate_stack(
    skin: Skin | str = "fair", microscope: Microscope | None = None, seed: int = 0
) -> SimulatedStack:
    """Simulate an RCM stack whose DEJ and motion are known.

    Parameters
    ----------
    skin : Skin or {"fair", "dark", "realistic"}
    microscope : Microscope, optional
        By default `Microscope()`, or `REALISTIC_MICROSCOPE` for ``"realistic"``.
    seed : int
        The same seed and settings give the same stack.

    Returns
    -------
    SimulatedStack
    """
    scope = microscope or microscope_for(skin)
    if isinstance(skin, str):
        if skin not in SKIN_TYPES:
            raise UsageError(f"skin must be one of {', '.join(SKIN_TYPES)}, not {skin!r}")
        skin = SKIN_TYPES[skin]
    require_positive(
        size=scope.size, slices=scope.slices, pixel_size=scope.pixel_size, z_step=scope.z_step
    )
    if not 0 <= skin.patches <= 1:
        raise UsageError(f"patches is a share of the field, from 0 to 1, not {skin.patches}")
    if scope.slices * (scope.size * max(scope.pixel_size, 1)) ** 2 > MAX_VOXELS:
        raise UsageError(f"a simulated stack holds at most {MAX_VOXELS:,} voxels; ask for fewer")
    rng = np.random.default_rng(seed)
    moved = np.cumsum(rng.normal(0, scope.motion, (scope.slices, 2)), axis=0)
    moved -= moved[0]
    margin = int(np.abs(moved).max()) + 4
    width = int(scope.size * scope.pixel_size) + 2 * margin
    depths = scope.start + scope.z_step * np.arange(scope.slices)
    tissue = grow_tissue(skin, scope, (width, width), depths, rng)
    shape = (scope.size, scope.size)

    def view(plane: np.ndarray, shift: np.ndarray) -> np.ndarray:
        for axis in (0, 1):
            position = margin - shift[axis] + scope.pixel_size * np.arange(scope.size)
            before = position.astype(int)
            share = (position - before).astype(np.float32)[:, None]
            plane = (plane[before] * (1 - share) + plane[before + 1] * share).T
        return plane

    fixed_pattern = _fixed_pattern(shape, scope.grain, rng)
    (additions,) = rng.spawn(1)
    powers = _power_runs(scope, additions)
    glare = scope.glare * np.exp(0.4 * smooth_noise(additions, shape, shape[0] / 6))
    stack = np.empty((scope.slices, *shape), np.uint8)
    for index, depth in enumerate(np.maximum(depths, 0)):
        image = view(_scatter(tissue.reflectance[index], depth, scope.haze), moved[index])
        image += glare * np.float32(np.exp(-((index * scope.z_step / GLARE_DEPTH_UM) ** 2)))
        light = np.exp(-(1 - scope.laser_control) * (depth - max(scope.start, 0)) / ATTENUATION_UM)
        light *= 1.2 * rng.lognormal(0, 0.02)
        light /= max(light * image.mean(), 1 / MAX_AUTO_GAIN) ** scope.auto_power
        image *= np.float32(MEAN_GREY * light * powers[index]) * fixed_pattern
        stack[index] = expose(image, scope.grain, rng, scope.grain_spread)
    dej, surface, corneum, whole_dej = (
        (view(boundary, moved[0]) - scope.start).astype(np.float32)
        for boundary in (
            np.where(tissue.hidden, np.nan, tissue.dej),
            tissue.surface,
            tissue.corneum,
            tissue.dej,
        )
    )
    shifts = moved / scope.pixel_size
    spacing, bend = (scope.pixel_size, scope.z_step), view(tissue.bend, moved[0])
    return SimulatedStack(
        stack, dej, surface, shifts, *spacing, corneum, whole_dej, bend, tissue.collagen_direction
    )


def simulate_twins(skin: Skin, microscope: Microscope, seed: int = 0) -> dict[str, SimulatedStack]:
    """Simulate stacks of one skin that differ only in what should not change its measures.

    Parameters
    ----------
    skin : Skin
    microscope : Microscope
        It should start above the skin.
    seed : int

    Returns
    -------
    dict of str to SimulatedStack
        ``"fair"`` and ``"pigmented"`` have a melanin of 0.05 and 0.8. The others are parts of the
        fair one: ``"coarse"`` has a z step of about 4.5 µm, ``"on the surface"`` starts at the
        surface's median depth, and ``"small field"`` is two thirds as wide.
    """
    fair, pigmented = (
        simulate_stack(replace(skin, melanin=melanin), microscope, seed) for melanin in (0.05, 0.8)
    )
    on_surface = max(round(float(np.median(fair.surface)) / fair.z_step), 0)
    return {
        "fair": fair,
        "pigmented": pigmented,
        "coarse": fair.part(every=max(round(4.5 / fair.z_step), 1)),
        "on the surface": fair.part(first=on_surface),
        "small field": fair.part(size=2 * microscope.size // 3),
    }


def _power_runs(scope: Microscope, rng: np.random.Generator) -> np.ndarray:
    """Return the laser's relative power in each slice: low, usual or high, in runs."""
    runs = np.cumsum(rng.random(scope.slices) < 1 / POWER_RUN_SLICES)
    return 1 + scope.power_steps * rng.integers(-1, 2, scope.slices + 1)[runs]


def expose(
    image: np.ndarray, grain: float, rng: np.random.Generator, spread: float = 0.4
) -> np.ndarray:
    """Turn light into 8-bit pixels, with speckle of relative SD `grain` and detector noise."""
    speckle: np.ndarray = rng.standard_normal(
        (image.shape[0] + 1, image.shape[1] + 1), dtype=np.float32
    )
    speckle = speckle[1:] + spread * speckle[:-1]
    speckle = (speckle[:, 1:] + spread * speckle[:, :-1]) / (1 + spread**2)
    detector = 3 + 1.5 * rng.standard_normal(image.shape, dtype=np.float32)
    return np.clip(np.rint(image * (1 + grain * speckle) + detector), 0, 255).astype(np.uint8)


def _scatter(plane: np.ndarray, depth: float, haze: float) -> np.ndarray:
    sharp = ndimage.gaussian_filter(plane, 0.5 + haze * depth / 130)
    veil = min(haze * (0.08 + depth / 450), 0.75)
    return (1 - veil) * sharp + veil * ndimage.uniform_filter(sharp, 21)


def _fixed_pattern(shape: tuple[int, int], grain: float, rng: np.random.Generator) -> np.ndarray:
    """Return the shading, dust and grain that stay with the optics while the skin moves."""
    pattern = np.exp(0.08 * smooth_noise(rng, shape, shape[0] / 2))
    pattern *= 1 + 0.2 * grain * rng.standard_normal(shape, dtype=np.float32)
    dust = np.zeros(shape, np.float32)
    dust[tuple(rng.integers(0, shape, (shape[0] // 60, 2)).T)] = 9.0
    return pattern * (1 - ndimage.gaussian_filter(dust, 2.0))

"""Points that a user has put on the junction, and what they say of the surface. On the host."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, special

from gpuskin.errors import InputError
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.maps import pool, quadratic_fit

# The SD of a click's depth, before it is rounded to a whole slice.
CLICK_SD_UM = 1.0
# The junction's SD grows by this much per µm from a mark, and steeply beyond the reach.
USUAL_SLOPE, REACH_UM = 0.4, 30.0
# Marks' misses of a fitted surface have Student's distribution, with these degrees of freedom.
MISS_FREEDOM = 4.0
# A lone mark keeps about this share of its miss after one round of mending.
UNMENDED_SHARE = 0.3
MENDING_ROUNDS = 3
# Marks bend the overall shape over the first distance, and the final surface over the second.
RESHAPE_UM, MEND_UM = 120.0, 12.0
# The surface is refitted within the first distance of a mark, and is untouched past the second.
INFLUENCE_UM = (70.0, 130.0)
# A mark further than this from a fitted surface is taken to lie on another layer.
OTHER_LAYER_UM = 12.0
# Marks run parallel to a surface if they scatter about it by less than this share of their own
# scatter, besides their clicks' error. It takes three to tell.
PARALLEL_SHARE, PARALLEL_MARKS = 0.5, 3
# How far from the method's level a lab's marks are expected: SDs in µm, for a junction that was
# found without them and for one that was not.
LAB_LEVEL_UM, UNKNOWN_LEVEL_UM = 6.0, 100.0
# A patch that a user would correct is off by about this many of the surface's own SDs.
WRONG_PATCH_SDS = 4.5
# Marks within this distance of each other share one vote on the level.
SAME_PATCH_UM = 24.0


def as_marks(marks: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return `marks` as ``(n, 3)`` floats (slice, y, x), checked against a stack of `shape`."""
    try:
        points = np.array(marks, np.float64)
    except (TypeError, ValueError):
        raise InputError("each mark must be three numbers: slice, y, x") from None
    if points.size == 0:
        return np.empty((0, 3))
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"each mark must be three numbers: slice, y, x; not shape {points.shape}")
    # Fiji counts from a pixel's corner, so its last pixel reaches to the size itself.
    inside = (points >= -0.5) & (points <= np.subtract(shape, (0.5, 0, 0)))
    if not inside.all():
        place = ", ".join(f"{value:g}" for value in points[inside.all(axis=1).argmin()])
        raise InputError(
            f"the mark at slice, y, x = {place} lies outside the stack of "
            f"{'×'.join(map(str, shape))}; give marks in pixels, counted from 0"
        )
    return points


def in_first_frame(marks: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move ``(n, 3)`` marks from their raw slices' pixels to the first slice's."""
    moved = shifts[np.clip(np.rint(marks[:, 0]).astype(int), 0, len(shifts) - 1)]
    return np.column_stack([marks[:, 0], marks[:, 1:] - moved])


@dataclass(frozen=True)
class TileMarks:
    """Marks on a grid of tiles.

    Attributes
    ----------
    depths : ndarray, (n,)
        µm below the first slice.
    places : ndarray, (n, 2)
        Row and column, where a tile's centre is a whole number.
    sd : float
        Of a mark's own depth, µm.
    tiles : (int, int)
    tile : float
        µm.
    """

    depths: np.ndarray
    places: np.ndarray
    sd: float
    tiles: tuple[int, ...]
    tile: float

    @classmethod
    def of(cls, marks: np.ndarray, pixel_size: float, grid: DepthGrid) -> "TileMarks":
        """Place ``(n, 3)`` `marks`, which are in the first slice's pixels."""
        tiles, tile, z_step = grid.tiles, grid.tile, grid.z_step
        places = np.clip((marks[:, 1:] + 0.5) * pixel_size / tile - 0.5, 0, np.subtract(tiles, 1))
        sd = float(np.hypot(CLICK_SD_UM, z_step / np.sqrt(12)))
        return cls(marks[:, 0] * z_step, places, sd, tiles, tile)

    def sample(self, values: np.ndarray) -> np.ndarray:
        """Return a ``(rows, cols)`` map's value at each mark."""
        return ndimage.map_coordinates(values, self.places.T, order=1, mode="nearest")

    def misses(self, depth: np.ndarray) -> np.ndarray:
        """Return how far each mark lies below a ``(rows, cols)`` surface, µm."""
        return self.depths - self.sample(depth)

    def follow(self, depth: np.ndarray, trusted: bool) -> bool:
        """Tell whether the marks lie near a surface, or run parallel to it.

        They must lie four times as near if the surface is not `trusted`.
        """
        misses = self.misses(depth)
        if np.median(np.abs(misses)) < OTHER_LAYER_UM * (1 if trusted else 0.25):
            return True
        about, own = (np.abs(values - np.median(values)).mean() for values in (misses, self.depths))
        return bool(len(misses) >= PARALLEL_MARKS and about < PARALLEL_SHARE * own + self.sd)

    @property
    def patches(self) -> int:
        """The number of separate places that are marked."""
        return round(self._weights().sum())

    def nearest(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each tile's distance in µm from its nearest mark, and that mark's index."""
        from scipy.spatial import KDTree  # Slow to import, and only marks need it.

        distance, index = KDTree(self.places).query(np.moveaxis(np.indices(self.tiles), 0, -1))
        return distance * self.tile, index

    def neighbourhoods(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the depth that the nearest mark gives each tile, and its SD there."""
        distance, index = self.nearest()
        return self.depths[index], self.sd + USUAL_SLOPE * distance * (
            1 + (distance / REACH_UM) ** 4
        )

    def influence(self) -> np.ndarray:
        """Return how fully each tile follows a fit with the marks, from 1 near them to 0."""
        return np.interp(self.nearest()[0], INFLUENCE_UM, (1, 0))

    def shape_through(self, surface: np.ndarray) -> np.ndarray:
        """Return a smooth map through the marks, parallel to the skin's `surface` if that shows."""
        seen = np.isfinite(surface)
        shape = quadratic_fit(surface, seen) if seen.mean() > 0.5 else np.zeros(self.tiles)
        shape += np.median(self.misses(shape))
        return shape + self.spread_out(self.misses(shape), RESHAPE_UM)

    def spread_out(self, values: np.ndarray, sd_um: float) -> np.ndarray:
        """Return a map that has about `values` at the marks, and fades to 0 over `sd_um`.

        This is Barnes's interpolation: smooth what is still missed, add it, and repeat.
        """
        sd, rounded = sd_um / self.tile, tuple(np.rint(self.places).astype(int).T)

        def smoothed(amounts: np.ndarray | float) -> np.ndarray:
            placed = np.zeros(self.tiles, np.float32)
            np.add.at(placed, rounded, amounts)
            return pool(placed, sd)

        weight = smoothed(1) + UNMENDED_SHARE / (2 * np.pi * sd**2)
        field = np.zeros(self.tiles, np.float32)
        for _ in range(MENDING_ROUNDS):
            field += smoothed(values - self.sample(field)) / weight
        return field

    def level(self, depth: np.ndarray, spread: np.ndarray, prior_sd: float) -> tuple[float, float]:
        """Return how far below a fitted surface the marks put the junction, and the SD of that.

        A mark counts for less where the surface's own `spread` is large, and a stray one for
        little, since it more likely mends a wrong patch. The level is expected within `prior_sd`.
        """
        levels, evidence = self._level_evidence(depth, spread)
        evidence += _log_student(levels, prior_sd)
        belief = np.exp(evidence - evidence.max())
        low, median, high = np.interp((0.16, 0.5, 0.84), np.cumsum(belief) / belief.sum(), levels)
        return float(median), float(high - low) / 2

    def are_corrections(self, depth: np.ndarray, spread: np.ndarray, wrong_layer: float) -> bool:
        """Tell whether the marks more likely mend a surface's worst patches than set its level.

        Users click where they see an error, so a few large misses say little of the rest.
        `wrong_layer` is the probability that the whole surface follows another layer.
        """
        levels, evidence = self._level_evidence(depth, spread)
        prior = np.logaddexp(
            np.log((1 - wrong_layer) / np.sqrt(2 * np.pi) / LAB_LEVEL_UM)
            - (levels / LAB_LEVEL_UM) ** 2 / 2,
            np.log(wrong_layer / UNKNOWN_LEVEL_UM),
        )
        as_level = np.logaddexp.reduce(evidence + prior) + np.log(levels[1] - levels[0])
        # The size of a corrected error has Maxwell's distribution, as nobody corrects a small one.
        # It is larger where the surface is more uncertain than usual.
        sds = np.maximum(self.sample(spread), np.median(spread))
        sizes = WRONG_PATCH_SDS * np.hypot(self.sd, sds)
        squared = (self.misses(depth) / sizes) ** 2 + 1e-9
        as_patches = np.log(2 * squared / np.sqrt(np.pi) / sizes) - squared
        return bool(as_patches @ self._weights() > as_level)

    def _level_evidence(self, depth: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return levels in µm below a surface, and the marks' log-likelihood at each."""
        misses = self.misses(depth)
        levels = np.linspace(min(misses.min(), 0) - 10, max(misses.max(), 0) + 10, 401)
        scales = np.hypot(self.sd, self.sample(spread))
        return levels, _log_student(misses - levels[:, None], scales) @ self._weights()

    def _weights(self) -> np.ndarray:
        """Return each mark's share of the one vote that its patch has."""
        from scipy.spatial import KDTree

        reach = SAME_PATCH_UM / self.tile
        return 1 / KDTree(self.places).query_ball_point(self.places, reach, return_length=True)


def _log_student(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """Return the log density of Student's distribution with `MISS_FREEDOM` degrees of freedom."""
    peak = 1 / (np.sqrt(MISS_FREEDOM) * special.beta(0.5, MISS_FREEDOM / 2) * scale)
    return np.log(peak) - (MISS_FREEDOM + 1) / 2 * np.log1p((values / scale) ** 2 / MISS_FREEDOM)

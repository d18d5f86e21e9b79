"""One surface from every column's evidence.

Evidence is a log-likelihood for each candidate depth in each tile, ``(candidates, tiles)``. One
tile's is too weak to place the junction, or even to tell it from another layer. So the fit goes
from coarse to fine: the skin's overall shape, then a rough surface, and then steps in which each
tile pulls the surface towards its own evidence and a Wiener filter weighs the pulls. A tile with
no evidence does not pull, and the surface is carried through it from its neighbours.
"""

from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array, to_host
from gpuskin.rcm.junction.depths import DepthGrid
from gpuskin.rcm.junction.layer_model import LayerModel
from gpuskin.rcm.junction.relief import Relief, filter_relief
from gpuskin.rcm.maps import pool, pool_known, quadratic_fit
from gpuskin.rcm.settings import DEJSettings

# Odds are held within this log ratio of the best, which avoids slow denormal numbers.
MAX_LOG_ODDS = 20.0
# Evidence is pooled over the first distance, which averages about that many independent tiles.
SHAPE_POOL_UM, SHAPE_TILES = 25.0, 4.0
ROUGH_POOL_UM, ROUGH_TILES = 12.0, 3.0
SHAPE_SD_UM = 40.0
# A patch this far from the overall shape has followed another layer, and counts less in its fit.
STRAY_UM = 10.0
# The prior about the overall shape is Student's, with this exponent, so that evidence can beat it.
SHAPE_EXPONENT = 6.0
# A column with less usable tissue than this starts from its neighbours' depth.
LEAST_SEEN = 0.1
# The cues keep this much weight beside the learned layers, which could otherwise drift to whatever
# they explain best.
CUE_SHARE = 0.33
# The filter takes the tiles' errors to be independent. They are not, so evidence counts this much.
EVIDENCE_SHARE = 0.5
# A tile uses its evidence within about this distance of the surface: in early rounds, and in the
# last. Wider, it would average two layers; narrower, it would cling to noise.
EARLY_REACH_UM, LAST_REACH_UM = 8.4, 5.2
EARLY_STEPS, LAST_STEPS = 3, 4
USUAL_AMPLITUDE_UM = 8.0
# However weak the evidence, a step is at most ten times the tiles' mean pull.
LEAST_NARROWING = 0.1


class Field(NamedTuple):
    """What every fit to one stack shares.

    Attributes
    ----------
    grid : DepthGrid
    seen : ndarray, (rows, cols)
        The share of each column that is usable.
    settings : DEJSettings
    """

    grid: DepthGrid
    seen: np.ndarray
    settings: DEJSettings


class Fit(NamedTuple):
    """A surface that the columns agree on, before its level is set.

    Attributes
    ----------
    shape : ndarray, (rows, cols)
        The junction without its papillae, µm.
    relief : Relief
        About that shape.
    evidence : array, (candidates, tiles)
        All that the surface was fitted to.
    blur_um : float
        The SD of that evidence's lateral blur.
    """

    shape: np.ndarray
    relief: Relief
    evidence: Array
    blur_um: float

    @property
    def depth(self) -> np.ndarray:
        """The surface, µm."""
        return self.shape + self.relief.sharp

    @property
    def blurred(self) -> np.ndarray:
        """The surface as the texture filters see it, along which the cues line up best."""
        return self.shape + self.relief.blurred


def fit_surface(
    evidence: Array,
    prior: Array,
    field: Field,
    layers: LayerModel,
    blur_um: float,
    rounds: int,
    shape: np.ndarray,
    teachers: np.ndarray | None = None,
) -> Fit:
    """Fit the junction to `evidence` under `prior`, both ``(candidates, tiles)``.

    In each of the `rounds`, `layers` learns how this stack changes across the surface, and adds
    that as evidence. `shape` is the `overall_shape`. If the mask `teachers` is given, only its
    tiles teach the first round. `blur_um` is the SD of the evidence's lateral blur.
    """
    grid = field.grid
    belief = rough_belief(evidence + prior, shape, field)
    if teachers is not None:
        belief = belief * grid.put(teachers.ravel())
    kept = prior + CUE_SHARE * evidence
    total = layers.evidence(belief) + kept
    depth, amplitude = mean_depth(rough_belief(total, shape, field), field), USUAL_AMPLITUDE_UM
    depth = np.where(field.seen > LEAST_SEEN, depth, shape + _carried(depth - shape, field))
    for _ in range(rounds - 1):
        fit = refine(total, shape, depth, amplitude, field, blur_um, early=True)
        depth, amplitude = fit.blurred, fit.relief.amplitude
        odds = _odds_near(total, depth, EARLY_REACH_UM, grid)
        total = layers.evidence(odds / odds.sum(axis=0)) + kept
    return refine(total, shape, depth, amplitude, field, blur_um)


def refine(
    evidence: Array,
    shape: np.ndarray,
    depth: np.ndarray,
    amplitude: float,
    field: Field,
    blur_um: float,
    early: bool = False,
) -> Fit:
    """Move a surface from `depth` towards `evidence`, while its relief about `shape` stays likely.

    Near the surface a tile's evidence acts like a measured depth with a Gaussian error. Both
    follow from how it shifts and narrows a Gaussian belief about the surface.
    """
    grid, weights = field.grid, field.seen.ravel() + 1e-6
    reach, steps = (EARLY_REACH_UM, EARLY_STEPS) if early else (LAST_REACH_UM, LAST_STEPS)
    roughness = field.settings.neighbour_step_um / DEJSettings.neighbour_step_um
    middle = grid.bottom / 2  # Squares about it lose less precision.
    powers = grid.put((grid.candidates - middle) ** np.arange(3)[:, None])
    for _ in range(steps):
        total, first, second = to_host(powers @ _odds_near(evidence, depth, reach, grid))
        mean = first / total
        variance = np.average(second / total - mean**2, weights=weights)
        narrowing = np.clip(1 - variance / reach**2, LEAST_NARROWING, 0.99)
        pull = mean.reshape(grid.tiles) + middle - depth
        measured = depth + pull / narrowing
        error = reach**2 * (1 - narrowing) / narrowing
        relief = filter_relief(measured - shape, error, amplitude, grid.tile, blur_um, roughness)
        depth, amplitude = shape + relief.blurred, relief.amplitude
    return Fit(shape, relief, evidence, blur_um)


def overall_shape(evidence: Array, field: Field) -> np.ndarray:
    """Return the junction without its papillae, ``(rows, cols)`` on the host."""
    grid, seen = field.grid, field.seen + 1e-3
    depth = mean_depth(softmax(SHAPE_TILES * pooled(evidence, SHAPE_POOL_UM, grid), grid), field)

    def weights_about(shape: np.ndarray) -> np.ndarray:
        return seen / (1 + ((depth - shape) / STRAY_UM) ** 2)

    dome = quadratic_fit(depth, seen)
    for _ in range(4):
        dome = quadratic_fit(depth, weights_about(dome))
    shape = dome
    for _ in range(3):
        shape = dome + pool_known(depth - dome, weights_about(shape) ** 2, SHAPE_SD_UM / grid.tile)
    return shape


def rough_belief(evidence: Array, shape: np.ndarray, field: Field) -> Array:
    """Return each tile's probability of each depth, by its own and its neighbours' evidence."""
    grid = field.grid
    prior = prior_about(shape, field.settings.relief_um, grid)
    return softmax(ROUGH_TILES * pooled(evidence, ROUGH_POOL_UM, grid) + prior, grid)


def mean_depth(belief: Array, field: Field) -> np.ndarray:
    """Return each tile's expected depth under ``belief (candidates, tiles)``, on the host."""
    return to_host(field.grid.put(field.grid.candidates) @ belief).reshape(field.grid.tiles)


def prior_about(shape: np.ndarray, sd: np.ndarray | float, grid: DepthGrid) -> Array:
    """Return the log-prior for depths about `shape`, with `sd` in µm."""
    xp = grid.backend.xp
    scale = grid.put(1 / (2 * SHAPE_EXPONENT * np.ravel(sd) ** 2))
    return -SHAPE_EXPONENT * xp.log1p(xp.square(grid.distance_from(grid.put(shape))) * scale)


def pooled(values: Array, sd_um: float, grid: DepthGrid) -> Array:
    """Smooth ``(n, tiles)`` values over the neighbouring tiles."""
    return pool(values.reshape(-1, *grid.tiles), sd_um / grid.tile).reshape(values.shape)


def softmax(evidence: Array, grid: DepthGrid) -> Array:
    """Turn ``(n, tiles)`` log-likelihoods into probabilities that sum to 1 in each tile."""
    odds = _relative_odds(evidence, grid)
    return odds / odds.sum(axis=0)


def _relative_odds(evidence: Array, grid: DepthGrid) -> Array:
    xp = grid.backend.xp
    odds = xp.empty(evidence.shape, np.float32)
    grid.backend.kernels.below_highest(evidence, -MAX_LOG_ODDS, odds)
    return xp.exp(odds, out=odds)


def _odds_near(evidence: Array, depth: np.ndarray, reach: float, grid: DepthGrid) -> Array:
    """Return the odds of each depth by `evidence`, under a Gaussian of SD `reach` about `depth`."""
    away = grid.backend.xp.square(grid.distance_from(grid.put(depth)))
    return _relative_odds(EVIDENCE_SHARE * evidence - away * (0.5 / reach**2), grid)


def _carried(relief: np.ndarray, field: Field) -> np.ndarray:
    weights = field.seen * (field.seen > LEAST_SEEN)
    return pool_known(relief, weights, ROUGH_POOL_UM / field.grid.tile)

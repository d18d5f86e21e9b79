"""One surface from every column's evidence: neighbouring tiles are expected to agree."""

import math

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.rcm.junction.depths import CANDIDATE_STEP_UM, DepthGrid
from gpuskin.rcm.maps import pool, pool_known, quadratic_fit

# More sweeps count the same evidence again round each loop, and flatten the papillae.
SWEEPS = 2
# These floors let a cliff exist, and keep products clear of slow denormal numbers.
CLIFF_PROBABILITY = 1e-4
MAX_LOG_ODDS = 20.0
POLISH_REACH_UM, POLISH_SD_TILES = 9.0, 0.9
# Pooling averages about this many tiles' worth of independent evidence.
POLISH_TILES, TREND_TILES = 3.0, 4.0
# The overall shape comes from evidence pooled over the first distance, smoothed over the second.
TREND_POOL_UM, TREND_SD_UM = 25.0, 40.0
# A patch this far from the overall shape has followed another layer, and loses its say in it.
STRAY_UM = 10.0
# The prior about the overall shape is Student's, with this exponent, so that evidence can beat it.
TREND_EXPONENT = 6.0


def _relative_odds(evidence: Array, grid: DepthGrid) -> Array:
    xp = grid.backend.xp
    odds = xp.empty(evidence.shape, np.float32)
    grid.backend.kernels.below_highest(evidence, -MAX_LOG_ODDS, odds)
    return xp.exp(odds, out=odds)


def softmax(evidence: Array, grid: DepthGrid) -> Array:
    """Turn ``(n, tiles)`` log-likelihoods into probabilities that sum to 1 in each tile."""
    weights = _relative_odds(evidence, grid)
    return weights / weights.sum(axis=0)


def overall_shape(evidence: Array, seen: np.ndarray, grid: DepthGrid) -> np.ndarray:
    """Return the junction without its papillae, ``(rows, cols)`` on the host.

    One tile's evidence is too weak to tell the junction from another layer, but a
    neighbourhood's is not. `seen` is the share of each column that is usable.
    """
    pooled = pool(evidence.reshape(-1, *grid.tiles), TREND_POOL_UM / grid.tile)
    belief = softmax(TREND_TILES * pooled.reshape(evidence.shape), grid)
    depth = to_host(grid.mean_depth(belief)).reshape(grid.tiles)

    def weights_about(shape: np.ndarray) -> np.ndarray:
        return (seen + 1e-3) / (1 + ((depth - shape) / STRAY_UM) ** 2)

    dome = quadratic_fit(depth, seen + 1e-3)
    for _ in range(4):
        dome = quadratic_fit(depth, weights_about(dome))
    shape = dome
    for _ in range(3):
        shape = dome + pool_known(depth - dome, weights_about(shape) ** 2, TREND_SD_UM / grid.tile)
    return shape


def prior_about(shape: np.ndarray, sd: np.ndarray | float, grid: DepthGrid) -> Array:
    """Return the log-prior for depths about `shape`, with `sd` in µm."""
    xp = grid.backend.xp
    scale = grid.put(1 / (2 * TREND_EXPONENT * np.ravel(sd) ** 2))
    return -TREND_EXPONENT * xp.log1p(xp.square(grid.distance_from(grid.put(shape))) * scale)


def propagate(evidence: Array, grid: DepthGrid, step: float) -> Array:
    """Turn log-likelihoods into each tile's probability of each depth, by belief propagation.

    Both arrays are ``(candidates, tiles)``. Neighbours' depths usually differ by `step` µm.
    """
    xp, (rows, columns) = grid.backend.xp, grid.tiles
    own = _relative_odds(evidence, grid)
    depths, tiles = own.shape
    room = xp.empty((depths + 3, tiles), xp.float32)
    has_next = _has_next(grid.backend, rows, columns)
    agreement = math.exp(-CANDIDATE_STEP_UM / step), CLIFF_PROBABILITY

    def send(axis: int, crossing: Array, previous: Array, out: Array) -> tuple[Array, Array]:
        """Return the new messages, and the room that the previous ones have left."""
        shift = 1 if axis else columns
        grid.backend.kernels.pass_messages(
            own, crossing, previous, shift, has_next[axis], *agreement, room, out
        )
        return out, previous

    down, across, spare = xp.ones((3, 2, depths, tiles + 2 * columns), xp.float32)
    for _ in range(SWEEPS):
        down, spare = send(0, across, down, spare)
        across, spare = send(1, down, across, spare)
    both = down * across
    belief = own * (both[0] * both[1])[:, columns:-columns]
    return xp.maximum(belief / belief.sum(axis=0), 1e-12)


@device_constant
def _has_next(rows: int, columns: int) -> np.ndarray:
    """Return ``(2, 2, tiles)``: whether a tile has one below and above it, then right and left."""
    y, x = np.indices((rows, columns)).reshape(2, -1)
    return np.array([[y < rows - 1, y > 0], [x < columns - 1, x > 0]], np.float32)


def polish(depth: Array, evidence: Array, grid: DepthGrid, step: float) -> Array:
    """Refine `depth` ``(tiles,)`` by pooling evidence along the surface, which favours no slope."""

    def pooled(values: Array) -> Array:
        return pool(values.reshape(-1, *grid.tiles), POLISH_SD_TILES).reshape(values.shape)

    moves = np.linspace(-POLISH_REACH_UM, POLISH_REACH_UM, 13)
    offsets = grid.put((moves[:, None] - grid.candidates[0]) / CANDIDATE_STEP_UM)
    penalty, moves = grid.put((moves[:, None] / step) ** 2 / 2), grid.put(moves)
    for _ in range(2):
        depth = pooled(depth)
        sampled = sample_columns(evidence[None], depth / CANDIDATE_STEP_UM + offsets)[0]
        depth = depth + moves @ softmax(POLISH_TILES * pooled(sampled) - penalty, grid)
    return depth


def sample_columns(values: Array, position: Array) -> Array:
    """Interpolate ``values (k, n, tiles)`` at ``position (m, tiles)``, which counts along n."""
    backend = backend_of(values)
    out = backend.xp.empty((len(values), *position.shape), np.float32)
    backend.kernels.interpolate_columns(values, position, out)
    return out

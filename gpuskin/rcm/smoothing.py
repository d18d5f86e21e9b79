"""One surface from every column's evidence: neighbouring tiles are expected to agree."""

import numpy as np

from gpuskin.backend import Array, backend_of, to_host
from gpuskin.rcm.depths import CANDIDATE_STEP_UM, DepthGrid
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


def softmax(evidence: Array, grid: DepthGrid) -> Array:
    """Turn ``(n, tiles)`` log-likelihoods into probabilities that sum to 1 in each tile."""
    xp = grid.backend.xp
    weights = xp.exp(xp.maximum(evidence - evidence.max(axis=0), -MAX_LOG_ODDS))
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
    xp = grid.backend.xp
    gaps = np.abs(grid.candidates[:, None] - grid.candidates)
    agreement = grid.put(np.exp(-np.minimum(gaps / step, MAX_LOG_ODDS)) + CLIFF_PROBABILITY)

    def send(belief: Array) -> Array:
        message = agreement @ belief.reshape(len(belief), -1)
        message *= 1 / message.max(axis=0)
        return message.reshape(belief.shape)

    own = xp.exp(xp.maximum(evidence - evidence.max(axis=0), -MAX_LOG_ODDS))
    own = own.reshape(-1, *grid.tiles)
    above, below, left, right = (xp.ones_like(own) for _ in range(4))
    across = own
    for _ in range(SWEEPS):
        above[:, 1:], below[:, :-1] = send(across * above)[:, :-1], send(across * below)[:, 1:]
        along = own * above * below
        left[..., 1:], right[..., :-1] = send(along * left)[..., :-1], send(along * right)[..., 1:]
        across = own * left * right
    belief = (across * above * below).reshape(len(own), -1)
    return xp.maximum(belief / belief.sum(axis=0), 1e-12)


def polish(depth: Array, evidence: Array, grid: DepthGrid, step: float) -> Array:
    """Refine `depth` ``(tiles,)`` by pooling evidence along the surface, which favours no slope."""

    def pooled(values: Array) -> Array:
        return pool(values.reshape(-1, *grid.tiles), POLISH_SD_TILES).reshape(values.shape)

    moves = grid.put(np.linspace(-POLISH_REACH_UM, POLISH_REACH_UM, 13)[:, None])
    for _ in range(2):
        depth = pooled(depth)
        position = (depth + moves - float(grid.candidates[0])) / CANDIDATE_STEP_UM
        score = POLISH_TILES * pooled(sample_columns(evidence, position)) - (moves / step) ** 2 / 2
        depth = depth + (softmax(score, grid) * moves).sum(axis=0)
    return depth


def sample_columns(values: Array, position: Array) -> Array:
    """Interpolate ``values (..., n, tiles)`` at ``position (m, tiles)``, which counts along n."""
    xp = backend_of(values).xp
    *leading, count, tiles = values.shape
    position = xp.clip(position, 0, count - 1)
    share = position - xp.floor(position)
    before = position.astype(xp.int32) * tiles + xp.arange(tiles)
    after = xp.minimum(before + tiles, count * tiles - 1)
    flat = values.reshape(*leading, -1)
    return xp.take(flat, before, axis=-1) * (1 - share) + xp.take(flat, after, axis=-1) * share

"""One surface from every column's evidence: neighbouring tiles are expected to agree."""

from gpuskin.backend import Array, backend_of
from gpuskin.rcm.depths import CANDIDATE_STEP_UM, DepthGrid

# The usual difference in depth between neighbouring tiles, µm.
STEP_UM = 6.0
# More sweeps count the same evidence again round each loop, and flatten the papillae.
SWEEPS = 3
# These floors let a cliff exist, and keep products clear of slow denormal numbers.
CLIFF_PROBABILITY = 1e-4
MAX_LOG_ODDS = 20.0
POLISH_REACH_UM = 9.0
POLISH_SD_TILES = 0.9


def propagate(evidence: Array, grid: DepthGrid) -> Array:
    """Turn log-likelihoods into each tile's probability of each depth, by belief propagation.

    Both arrays are ``(candidates, tiles)``.
    """
    xp = backend_of(evidence).xp
    gaps = xp.abs(grid.candidates[:, None] - grid.candidates)
    agreement = xp.exp(-xp.minimum(gaps / STEP_UM, 30)) + CLIFF_PROBABILITY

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


def polish(depth: Array, evidence: Array, grid: DepthGrid) -> Array:
    """Refine `depth` ``(tiles,)`` by pooling evidence along the surface, which favours no slope."""
    backend = backend_of(depth)
    xp = backend.xp

    def pool(values: Array) -> Array:
        images = values.reshape(-1, *grid.tiles)
        sigma = (0, POLISH_SD_TILES, POLISH_SD_TILES)
        return backend.ndimage.gaussian_filter(images, sigma, mode="nearest").reshape(values.shape)

    moves = xp.linspace(-POLISH_REACH_UM, POLISH_REACH_UM, 13, dtype=xp.float32)[:, None]
    for _ in range(2):
        depth = pool(depth)
        position = (depth + moves - grid.candidates[0]) / CANDIDATE_STEP_UM
        position = xp.clip(position, 0, len(evidence) - 1.001)
        share = position - xp.floor(position)
        before = position.astype(xp.int32)
        score = xp.take_along_axis(evidence, before, axis=0) * (1 - share)
        score += xp.take_along_axis(evidence, before + 1, axis=0) * share
        # Pooling averages about three tiles' worth of independent evidence.
        score = 3 * pool(score) - (moves / STEP_UM) ** 2 / 2
        weight = xp.exp(xp.maximum(score - score.max(axis=0), -MAX_LOG_ODDS))
        depth = depth + (weight * moves).sum(axis=0) / weight.sum(axis=0)
    return depth

"""How this stack's own texture changes across its junction, learned from the stack itself.

Each column's sequence of features is an autoregressive process whose mean depends on the
distance from the junction: one segment for the upper epidermis, one for the deep dermis, and a
free curve between. Fitting that to the current surface, then sliding it along each column, is
one round of expectation-maximisation. It weighs each feature by what it shows in this stack.
"""

import numpy as np

from gpuskin.backend import Array, to_host
from gpuskin.rcm.junction.depths import CANDIDATE_STEP_UM, REACH_UM, DepthGrid
from gpuskin.rcm.maps import gaussian_weights

# Neighbouring tiles share their filters' support, so their evidence is not independent.
INDEPENDENT_SHARE = 0.5
OUTLIER_SD = 3.0
RIDGE = 0.02
# A knot seen in fewer voxels than this is drawn towards the mean.
PRIOR_VOXELS = 5.0
# Pigment and shade differ across the field, so this share of a column's running mean is taken out.
COLUMN_SHARE, COLUMN_SD_UM = 0.6, 20.0


class LayerModel:
    """The sequences of one stack, ready to be fitted to any surface.

    Parameters
    ----------
    sequences : array, (features, z, tiles)
    usable : array, (z, tiles)
        1 or 0.
    grid : DepthGrid
    """

    def __init__(self, sequences: Array, usable: Array, grid: DepthGrid) -> None:
        backend = grid.backend
        self._grid, self._knots = grid, _knot_shares(grid)
        seen = to_host(usable)
        paired = seen[1:] * seen[:-1]
        self._paired, self._voxels = grid.put(paired), max(float(paired.sum()), 1.0)
        running = gaussian_weights(len(seen), COLUMN_SD_UM / grid.z_step)
        running, shares = grid.put(running), grid.put(COLUMN_SHARE / (running @ seen + 1e-6))
        residuals = backend.xp.empty((len(sequences), *paired.shape), np.float32)

        def fill(batch: Array, out: Array) -> None:
            """Keep what the slice above does not predict; the rest would be counted twice."""
            trends = running @ (batch * usable)
            backend.kernels.layer_residuals(
                batch, trends, shares, self._paired, self._voxels, OUTLIER_SD, out
            )

        backend.run_batches(fill, sequences, residuals, item_bytes=16 * usable.size)
        by_feature = residuals.reshape(len(residuals), -1)
        self._scatter = to_host(by_feature @ by_feature.T).astype(np.float64)
        self._by_slice = residuals.reshape(-1, residuals.shape[2])

    def evidence(self, belief: Array) -> Array:
        """Fit the layers to `belief`, and return each depth's log-likelihood under them.

        Both arrays are ``(candidates, tiles)``. Where `belief` is 0, a tile teaches nothing.
        """
        features, knots = len(self._scatter), self._knots
        by_depth = len(belief), features, len(self._paired)
        sums = to_host(belief @ self._by_slice.T).reshape(by_depth)
        counts = to_host(belief @ self._paired.T).reshape(-1)
        sums = knots.T @ sums.transpose(0, 2, 1).reshape(-1, features)
        profile = sums / (counts @ knots + PRIOR_VOXELS)[:, None]
        explained = sums.T @ profile
        modelled = profile.T @ ((knots.T * counts) @ knots) @ profile
        covariance = (self._scatter - explained - explained.T + modelled) / self._voxels
        weights = np.linalg.solve(covariance + RIDGE * np.eye(features), profile.T).T
        expected, weights = knots @ profile, knots @ weights.astype(np.float32)
        cost = (weights * expected).sum(axis=1).reshape(len(belief), -1) / 2
        weights = weights.reshape(len(belief), -1, features).transpose(0, 2, 1)
        match = self._grid.put(weights.reshape(len(belief), -1)) @ self._by_slice
        return INDEPENDENT_SHARE * (match - self._grid.put(cost) @ self._paired)


def _knot_shares(grid: DepthGrid) -> np.ndarray:
    """Return the share of each knot of the profile in each candidate's each slice but the first."""
    offsets = np.arange(-REACH_UM, REACH_UM + 1, CANDIDATE_STEP_UM, dtype=np.float32)
    distance = np.abs(np.clip(grid.under[:, 1:], -REACH_UM, REACH_UM).reshape(-1, 1) - offsets)
    shares = np.maximum(1 - distance / max(CANDIDATE_STEP_UM, grid.z_step / 2), 0)
    return shares / shares.sum(axis=1, keepdims=True)

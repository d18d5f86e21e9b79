"""How this stack's own texture changes across its junction, learnt from the stack itself.

Each column's sequence of features is an autoregressive process whose mean depends on the
distance from the junction: one segment for the upper epidermis, one for the deep dermis, and a
free curve between. Fitting that to the current surface, then sliding it along each column, is
one round of expectation-maximisation.
"""

from gpuskin.backend import Array, backend_of
from gpuskin.ops import TextureFeatures
from gpuskin.rcm.depths import DepthGrid

# Neighbouring tiles share their filters' support, so their evidence is not independent.
INDEPENDENT_SHARE = 0.5
OUTLIER_SD = 3.0
RIDGE = 0.02
# A knot seen in fewer voxels than this is drawn towards the mean.
PRIOR_VOXELS = 5.0


def normalised(features: TextureFeatures, names: tuple[str, ...]) -> Array:
    """Return the named features as ``(z, features, tiles)``, each with a roughly normal spread."""
    xp = backend_of(features.values).xp
    columns = []
    for name in names:
        values = features[name].reshape(len(features.values), -1)
        if any(word in name for word in ("energy", "variance", "contrast")):
            values = xp.log(values + 1e-3)
        elif any(word in name for word in ("anisotropy", "blobs", "amplitude")):
            values = xp.sqrt(xp.maximum(values, 0))
        columns.append(values)
    return xp.stack(columns, axis=1)


class LayerModel:
    """The sequences of one stack, ready to be fitted to any surface.

    Parameters
    ----------
    sequences : array, (z, features, tiles)
    usable : array, (z, tiles)
        1 or 0.
    grid : DepthGrid
    """

    def __init__(self, sequences: Array, usable: Array, grid: DepthGrid) -> None:
        xp = backend_of(sequences).xp
        self._knots = xp.ascontiguousarray(grid.knots[:, 1:]).reshape(-1, len(grid.offsets))
        self._paired = usable[1:] * usable[:-1]
        self._count = xp.maximum(self._paired.sum(), 1)
        paired = self._paired[:, None]

        def mean(values: Array) -> Array:
            return (values.sum(axis=2).sum(axis=0) / self._count)[:, None]

        # What the slice above does not predict is news; the rest would be counted twice.
        centred = sequences - mean(sequences[1:] * paired)
        previous = centred[:-1] * paired
        news = centred[1:] * paired
        news -= previous * (mean(news * previous) / (mean(previous * previous) + 1e-12))
        news -= mean(news) * paired
        news *= 1 / xp.sqrt(mean(news * news) + 1e-12)
        news = xp.clip(news, -OUTLIER_SD, OUTLIER_SD)
        self._scatter = (news @ news.transpose(0, 2, 1)).sum(axis=0)
        self._news = news.reshape(-1, news.shape[2])

    def evidence(self, belief: Array) -> Array:
        """Fit the layers to `belief`, and return each depth's log-likelihood under them.

        Both arrays are ``(candidates, tiles)``.
        """
        xp = backend_of(belief).xp
        features = len(self._scatter)
        sums = (belief @ self._news.T).reshape(-1, features)
        counts = (belief @ self._paired.T).reshape(-1)
        profile = (self._knots.T @ sums) / (counts @ self._knots + PRIOR_VOXELS)[:, None]
        expected = self._knots @ profile
        explained = sums.T @ expected
        residual = self._scatter - explained - explained.T + (expected.T * counts) @ expected
        covariance = residual / self._count + RIDGE * xp.eye(features, dtype=xp.float32)
        weights = expected @ xp.linalg.inv(covariance)
        cost = (weights * expected).sum(axis=1).reshape(len(belief), -1) @ self._paired
        return INDEPENDENT_SHARE * (weights.reshape(len(belief), -1) @ self._news - cost / 2)

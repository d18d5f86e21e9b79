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
    """Return the named features as ``(features, z, tiles)``, each with a roughly normal spread."""
    xp = backend_of(features.values).xp
    columns = []
    for name in names:
        values = features[name].reshape(len(features.values), -1)
        if any(word in name for word in ("energy", "variance", "contrast")):
            values = xp.log(values + 1e-3)
        elif any(word in name for word in ("anisotropy", "blobs", "amplitude")):
            values = xp.sqrt(xp.maximum(values, 0))
        columns.append(values)
    return xp.stack(columns)


class LayerModel:
    """The sequences of one stack, ready to be fitted to any surface.

    Parameters
    ----------
    features : TextureFeatures, (z, rows, cols, features)
    usable : array, (z, tiles)
        1 or 0.
    grid : DepthGrid
    """

    def __init__(self, features: TextureFeatures, usable: Array, grid: DepthGrid) -> None:
        backend = backend_of(usable)
        xp = backend.xp
        self._knots = xp.ascontiguousarray(grid.knots[:, 1:]).reshape(-1, len(grid.offsets))
        self._paired = usable[1:] * usable[:-1]
        self._count = xp.maximum(self._paired.sum(), 1)
        news = backend.map_batches(
            lambda names: self._news_in(normalised(features, names)),
            features.names,
            item_bytes=16 * usable.size,
        )
        by_feature = news.reshape(len(news), -1)
        self._scatter = by_feature @ by_feature.T
        self._news = news.reshape(-1, news.shape[2])

    def _news_in(self, sequences: Array) -> Array:
        """Return what the slice above does not predict; the rest would be counted twice."""
        xp, paired = backend_of(sequences).xp, self._paired

        def mean(values: Array) -> Array:
            return values.sum(axis=(1, 2), keepdims=True) / self._count

        sequences -= mean(sequences[:, 1:] * paired)
        previous, news = sequences[:, :-1] * paired, sequences[:, 1:] * paired
        news -= previous * (mean(news * previous) / (mean(previous * previous) + 1e-12))
        news -= mean(news) * paired
        news *= 1 / xp.sqrt(mean(news * news) + 1e-12)
        return xp.clip(news, -OUTLIER_SD, OUTLIER_SD)

    def evidence(self, belief: Array) -> Array:
        """Fit the layers to `belief`, and return each depth's log-likelihood under them.

        Both arrays are ``(candidates, tiles)``.
        """
        xp = backend_of(belief).xp
        features = len(self._scatter)
        by_depth = len(belief), features, len(self._paired)
        sums = (belief @ self._news.T).reshape(by_depth).transpose(0, 2, 1).reshape(-1, features)
        counts = (belief @ self._paired.T).reshape(-1)
        profile = (self._knots.T @ sums) / (counts @ self._knots + PRIOR_VOXELS)[:, None]
        expected = self._knots @ profile
        explained = sums.T @ expected
        residual = self._scatter - explained - explained.T + (expected.T * counts) @ expected
        covariance = residual / self._count + RIDGE * xp.eye(features, dtype=xp.float32)
        weights = expected @ xp.linalg.inv(covariance)
        cost = (weights * expected).sum(axis=1).reshape(len(belief), -1) @ self._paired
        weights = weights.reshape(len(belief), -1, features).transpose(0, 2, 1)
        return INDEPENDENT_SHARE * (weights.reshape(len(belief), -1) @ self._news - cost / 2)

"""The part of cuML that gpuskin calls, with the arguments and limits of cuML 26.10's source.

cuML cannot be imported without a driver, and does not run on the mock.
"""

import numpy as np

from tests.support import oracles
from tests.support.strict_array import traffic, unwrap, wrap


class KMeans:
    def __init__(self, *, n_clusters, init, n_init, max_iter, tol, random_state, output_type):
        from sklearn import cluster

        assert output_type == "cupy"
        self._model = cluster.KMeans(
            n_clusters, init=unwrap(init), n_init=n_init, max_iter=max_iter, tol=0
        )

    def fit(self, X, y=None, sample_weight=None):
        traffic.synchronisations += 1
        self._model.fit(unwrap(X), sample_weight=unwrap(sample_weight))
        self.cluster_centers_ = wrap(self._model.cluster_centers_)
        return self


class HDBSCAN:
    def __init__(self, *, min_cluster_size, min_samples, gen_min_span_tree):
        assert min_cluster_size > 1
        assert 1 <= min_samples <= 1023
        self._others, self._keep_tree = min_samples, gen_min_span_tree

    def fit(self, X, y=None):
        traffic.synchronisations += 1
        # cuML works in float32, and does not count a point among its own neighbours.
        first, second, lengths = oracles.spanning_tree(unwrap(X).astype("f4"), self._others + 1)
        tree = np.column_stack([first, second, lengths.astype("f4")])
        self._min_spanning_tree = tree if self._keep_tree else None
        return self

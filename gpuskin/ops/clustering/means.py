"""k-means, fitted on a weighted sample.

Every route draws the same sample and the same k-means++ seeds, so only Lloyd's iterations differ
between libraries.
"""

import operator
import warnings
from typing import Any, NamedTuple

import numpy as np

from gpuskin.backend import Array, backend_of, follows_array, note_library, rapids, to_host
from gpuskin.backend.threads import serial_openmp
from gpuskin.errors import InputError, UsageError
from gpuskin.ops.clustering.points import as_points

# Lloyd's iterations see at least this many points, and this many for each centre.
MIN_SAMPLE = 16_384
SAMPLE_PER_CENTRE = 1200
# Likewise for seeding, which places this many times the centres and iterates only a little.
MIN_SEED_SAMPLE = 2048
SEED_SAMPLE_PER_CENTRE = 100
SEED_SURPLUS, SEED_ITERATIONS = 2, 8
MAX_ITERATIONS = 200
# Of the centres' squared movement in a step, relative to the mean variance, as in scikit-learn.
TOLERANCE = 1e-4
# A GPU is asked whether it has converged only this often, since that waits for it.
CHECK_EVERY = 10


@follows_array
def kmeans(points: Array, k: int, seed: int = 0) -> tuple[Array, Array]:
    """Split `points` into `k` clusters of least squared distance to their centres.

    Parameters
    ----------
    points : array, (n, d)
    k : int
        From 1 to ``n``.
    seed : int

    Returns
    -------
    labels : array of int32, (n,)
        Each point's nearest centre. Cluster 0 is the largest, and equal sizes go by their
        centres. With fewer than `k` distinct points, the last clusters are empty.
    centres : array, (k, d)
        ``float32`` if `points` is, and else ``float64``.

    Examples
    --------
    >>> labels, centres = kmeans(np.array([[9.0], [0.0], [1.0], [2.0]]), 2)
    >>> labels.tolist(), centres.tolist()
    ([1, 0, 0, 0], [[1.0], [9.0]])
    """
    points = as_points(points)
    if operator.index(k) < 1 or operator.index(seed) < 0:
        raise UsageError(f"k must be at least 1 and the seed at least 0, not {k} and {seed}")
    if k > len(points):
        raise InputError(f"{len(points)} points cannot form {k} clusters; ask for fewer")
    backend = backend_of(points)
    xp, random = backend.xp, np.random.default_rng(seed)
    origin: Array = 0
    if points.dtype != "float32":
        origin = points[0].astype(xp.float64)  # A large offset would use up float32's digits.
        points = points - origin
    points = xp.ascontiguousarray(points, dtype=xp.float32)

    sample, weights = _sample(points, max(MIN_SAMPLE, SAMPLE_PER_CENTRE * k), random)
    mean = sample.mean(axis=0)
    sample = sample - mean
    centres = _fit(sample, weights, backend.put(_seeds(sample, weights, k, random))) + mean
    labels = _nearest(points, centres).centre.astype(xp.int32)

    sizes = to_host(xp.bincount(labels, minlength=k))
    # Unlike a centre, which is fitted to a sample, this sum depends on the cluster's points alone.
    sums = to_host(xp.bincount(labels, points[:, 0], minlength=k))
    order = np.lexsort((*to_host(centres).T[::-1], sums, -sizes))
    ranks = backend.put(np.argsort(order).astype(np.int32))
    return xp.take(ranks, labels), centres[backend.put(order)] + origin


class _Nearest(NamedTuple):
    """Each point's nearest centre, as ``float32 (n,)`` arrays."""

    centre: Array
    squared_distance: Array


def _nearest(points: Array, centres: Array) -> _Nearest:
    backend = backend_of(points)
    centres = backend.xp.ascontiguousarray(centres, dtype=backend.xp.float32)

    def work(batch: Array) -> Array:
        out = backend.xp.empty((len(batch), 2), backend.xp.float32)
        backend.kernels.nearest_centre(batch, centres, out)
        return out

    return _Nearest(*backend.map_batches(work, points, item_bytes=8).T)


def _sample(points: Array, size: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Draw points, with weights that undo the bias of the draw.

    Half of the probability goes by squared distance from the middle, so that a small, far group,
    which an even draw would miss, still gets its centre.
    """
    backend = backend_of(points)
    xp = backend.xp
    if len(points) <= size:
        return points, xp.ones(len(points), xp.float32)
    middle = points[:: len(points) // MIN_SEED_SAMPLE].mean(axis=0, keepdims=True)
    masses = _nearest(points, middle).squared_distance.astype(xp.float64)
    masses += masses.mean() + 1e-300
    ends = xp.cumsum(masses)
    draws = backend.put((np.arange(size) + random.random(size)) / size) * ends[-1]
    chosen = xp.minimum(xp.searchsorted(ends, draws), len(points) - 1)
    return points[chosen], (ends[-1] / len(points) / masses[chosen]).astype(xp.float32)


def _seeds(sample: Array, weights: Array, k: int, random: np.random.Generator) -> np.ndarray:
    """Place twice as many centres as asked by k-means++, and merge them down to `k`.

    Plain k-means++ often leaves two seeds in one clump and one between two others, which Lloyd's
    iterations cannot mend.
    """
    size = max(MIN_SEED_SAMPLE, SEED_SAMPLE_PER_CENTRE * k)
    chosen = backend_of(sample).put(random.permutation(len(sample))[:size])
    sample, weights = to_host(sample[chosen]).astype(np.float64), to_host(weights[chosen])
    model = _scikit_learn(
        sample,
        weights,
        n_clusters=min(SEED_SURPLUS * k, len(sample)),
        max_iter=SEED_ITERATIONS,
        random_state=int(random.integers(2**31)),
    )
    masses = np.bincount(model.labels_, weights, model.n_clusters) + 1e-9
    return _merge(model.cluster_centers_, masses, k).astype(np.float32)


def _merge(centres: np.ndarray, masses: np.ndarray, k: int) -> np.ndarray:
    """Merge the pair that adds the least inertia (Ward's rule), in place, until `k` are left."""
    alive = np.ones(len(centres), bool)

    def costs_of(one: int) -> np.ndarray:
        added = np.square(centres - centres[one]).sum(axis=1) / (1 / masses + 1 / masses[one])
        added[~alive] = added[one] = np.inf
        return added

    costs = np.array([costs_of(one) for one in range(len(centres))])
    for _ in range(len(centres) - k):
        one, other = divmod(int(costs.argmin()), len(centres))
        masses[one] += masses[other]
        centres[one] += (centres[other] - centres[one]) * masses[other] / masses[one]
        alive[other] = False
        costs[other] = costs[:, other] = np.inf
        costs[one] = costs[:, one] = costs_of(one)
    return centres[alive]


def _scikit_learn(sample: np.ndarray, weights: np.ndarray, **settings: Any) -> Any:
    from sklearn.cluster import KMeans

    with serial_openmp(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        return KMeans(n_init=1, tol=TOLERANCE, **settings).fit(sample, sample_weight=weights)


def _fit(sample: Array, weights: Array, seeds: Array) -> Array:
    settings = {"n_clusters": len(seeds), "max_iter": MAX_ITERATIONS}
    if backend_of(sample).device == "cpu":
        note_library("scikit-learn", sample)
        return _scikit_learn(sample, weights, init=seeds, **settings).cluster_centers_
    # Unlike scikit-learn's, the tolerance on a GPU is absolute, so the sd is made 1.
    xp = backend_of(sample).xp
    sd = xp.sqrt(xp.maximum(sample.var(axis=0).mean(), 1e-30))
    sample, seeds = sample / sd, seeds / sd
    if cuml := rapids("cuml.cluster"):
        note_library("cuml", sample)
        model = cuml.KMeans(
            init=seeds, n_init=1, tol=TOLERANCE, random_state=0, output_type="cupy", **settings
        )
        return model.fit(sample, sample_weight=weights).cluster_centers_ * sd
    note_library("cupy", sample)
    return _lloyd(sample, weights, seeds) * sd


def _lloyd(sample: Array, weights: Array, centres: Array) -> Array:
    xp = backend_of(sample).xp
    clusters = xp.arange(len(centres), dtype=xp.float32)[:, None]
    for iteration in range(1, MAX_ITERATIONS + 1):
        # A matrix product, since atomic sums would differ from run to run.
        shares = (_nearest(sample, centres).centre == clusters) * weights
        mass = shares.sum(axis=1, keepdims=True)
        previous = centres
        centres = xp.where(mass > 0, shares @ sample / xp.maximum(mass, 1e-30), previous)
        if iteration % CHECK_EVERY == 0 and xp.square(centres - previous).sum() <= TOLERANCE:
            break
    return centres

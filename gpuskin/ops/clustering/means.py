"""k-means, fitted on a weighted sample.

Every route draws the same sample and the same k-means++ seeds, so only Lloyd's iterations differ
between libraries.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from gpuskin.backend import (
    Array,
    backend_of,
    cuml_fit,
    follows_array,
    note_library,
    run_cuml,
    to_host,
)
from gpuskin.errors import InputError, UsageError
from gpuskin.ops.clustering.points import as_points

# Lloyd's iterations see at least this many points, and this many for each centre.
MIN_SAMPLE = 16_384
SAMPLE_PER_CENTRE = 1200
# The same for seeding; then how many times more centres it places, and its iterations.
MIN_SEED_SAMPLE = 2048
SEED_SAMPLE_PER_CENTRE = 100
SEED_SURPLUS, SEED_ITERATIONS = 2, 8
MAX_ITERATIONS = 200
# Converged when the centres' squared movement is this share of the variance, as in scikit-learn.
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
        ``float32`` if `points` is, and otherwise ``float64``.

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
    iterations cannot correct.
    """
    size = max(MIN_SEED_SAMPLE, SEED_SAMPLE_PER_CENTRE * k)
    chosen = backend_of(sample).put(random.permutation(len(sample))[:size])
    sample, weights = to_host(sample[chosen]), to_host(weights[chosen])
    seeds = _spread_seeds(sample, weights, min(SEED_SURPLUS * k, len(sample)), random)
    centres = _lloyd(sample, weights, seeds, SEED_ITERATIONS)
    labels = _nearest(sample, centres).centre.astype(int)
    masses = np.bincount(labels, weights, len(centres)) + 1e-9
    return _merge(centres.astype(np.float64), masses, k).astype(np.float32)


def _spread_seeds(
    sample: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Choose `count` of the points by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    # The draws are scikit-learn's, with which the lesion segmenter's weights were fitted.
    draws = np.random.RandomState(random.integers(2**31))
    points, weights = sample.astype(np.float64), weights.astype(np.float64)
    squares = np.square(points).sum(axis=1)

    def squared_distances(rows: np.ndarray) -> np.ndarray:
        return np.maximum(squares[rows, None] + squares - 2 * points[rows] @ points.T, 0)

    chosen = list(draws.choice(len(points), 1, p=weights / weights.sum()))
    nearest = squared_distances(np.array(chosen))[0]
    for _ in range(count - 1):
        ends = np.cumsum(weights * nearest)
        trials = np.searchsorted(ends[:-1], draws.uniform(size=2 + int(np.log(count))) * ends[-1])
        outcomes = np.minimum(nearest, squared_distances(trials))
        best = (outcomes @ weights).argmin()
        chosen.append(trials[best])
        nearest = outcomes[best]
    return sample[chosen]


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


def _fit(sample: Array, weights: Array, seeds: Array) -> Array:
    backend = backend_of(sample)

    def by_cuml(cluster: Any) -> Array:
        # cuML's tolerance is absolute, so the sd is made 1.
        sd = backend.xp.sqrt(backend.xp.maximum(sample.var(axis=0).mean(), 1e-30))
        model = cluster.KMeans(
            n_clusters=len(seeds),
            init=seeds / sd,
            n_init=1,
            max_iter=MAX_ITERATIONS,
            tol=TOLERANCE,
            random_state=0,
            output_type="cupy",
        )
        return cuml_fit(model, sample / sd, sample_weight=weights).cluster_centers_ * sd

    if backend.device == "gpu" and (centres := run_cuml(by_cuml, sample)) is not None:
        return centres
    note_library("numpy" if backend.device == "cpu" else "cupy", sample)
    return _lloyd(sample, weights, seeds, MAX_ITERATIONS)


def _lloyd(sample: Array, weights: Array, centres: Array, iterations: int) -> Array:
    """Run Lloyd's iterations. Importing scikit-learn's would take ten times as long as they do."""
    backend = backend_of(sample)
    xp, on_host = backend.xp, backend.device == "cpu"
    weighted = xp.concatenate([sample * weights[:, None], weights[:, None]], axis=1)
    tolerance, found = TOLERANCE * sample.var(axis=0).mean(), xp.empty((len(sample), 2), xp.float32)
    for iteration in range(1, iterations + 1):
        backend.kernels.nearest_centre(sample, xp.ascontiguousarray(centres), found)
        totals = _totals(weighted, found[:, 0], len(centres))
        sums, mass, previous = totals[:, :-1], totals[:, -1:], centres
        centres = xp.where(mass > 0, sums / xp.maximum(mass, 1e-30), previous)
        due = on_host or iteration % CHECK_EVERY == 0
        if due and xp.square(centres - previous).sum() <= tolerance:
            break
    return centres


def _totals(values: Array, labels: Array, count: int) -> Array:
    """Sum the ``(n, d)`` values by label, as a matrix product: atomic sums would vary by run."""
    backend = backend_of(values)
    if backend.device == "cpu":
        from scipy.sparse import csc_array

        ones, starts = np.ones(len(labels), np.float32), np.arange(len(labels) + 1, dtype=np.int32)
        return csc_array((ones, labels.astype(np.int32), starts), (count, len(labels))) @ values
    members = labels == backend.xp.arange(count, dtype=labels.dtype)[:, None]
    return members.astype(values.dtype) @ values

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from gpuskin import ops
from gpuskin.backend import libraries_used, rapids
from gpuskin.errors import InputError, UsageError
from tests.support import strict_gpu

BLOBS, TRUTH = make_blobs(30_000, 4, centers=12, cluster_std=0.3, random_state=1)


def inertia(points, labels, centres):
    return np.square(points - centres[labels]).sum(dtype=float)


@pytest.mark.parametrize("draw", ["normal", "lognormal", "uniform"])
def test_inertia_is_within_three_per_cent_of_a_full_fit(draw):
    points = getattr(np.random.default_rng(0), draw)(size=(40_000, 4)).astype(np.float32)
    labels, centres = ops.kmeans(points, 10)
    assert inertia(points, labels, centres) < 1.03 * KMeans(10, random_state=0).fit(points).inertia_
    squares = cdist(points, centres, "sqeuclidean")
    np.testing.assert_allclose(squares[np.arange(len(points)), labels], squares.min(axis=1), 1e-4)
    assert (np.diff(np.bincount(labels)) <= 0).all()


def test_every_seed_finds_the_clumps_and_numbers_them_alike():
    first = ops.kmeans(BLOBS, 12)[0]
    assert adjusted_rand_score(first, TRUTH) == 1
    for seed in (1, 2):
        np.testing.assert_array_equal(ops.kmeans(BLOBS, 12, seed)[0], first)


def test_a_few_far_points_get_their_own_centre():
    points = np.random.default_rng(0).normal(size=(400_000, 2))
    points[[7, 250_000]] += 3000
    assert np.flatnonzero(ops.kmeans(points, 4)[0] == 3).tolist() == [7, 250_000]


def test_a_large_offset_loses_nothing():
    labels, centres = ops.kmeans(BLOBS + 1e9, 12)
    assert adjusted_rand_score(labels, TRUTH) == 1
    np.testing.assert_allclose(centres - 1e9, ops.kmeans(BLOBS, 12)[1], atol=0.02)


def test_the_result_does_not_depend_on_the_threads(monkeypatch):
    results = []
    for threads in "13":
        monkeypatch.setenv("GPUSKIN_THREADS", threads)
        results.append(ops.kmeans(BLOBS, 20))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("distinct", "copies", "k"), [(1, 1, 1), (5, 1, 5), (3, 9000, 5), (1, 20_000, 2)]
)
def test_too_few_distinct_points_leave_the_last_clusters_empty(distinct, copies, k):
    points = np.repeat(np.arange(distinct, dtype=np.uint8)[:, None], copies, axis=0)
    labels, centres = ops.kmeans(points, k)
    assert centres.shape == (k, 1)
    assert labels.max() == distinct - 1
    np.testing.assert_allclose(centres[labels], points, atol=1e-3)


@pytest.mark.parametrize(
    ("points", "k", "error", "cause"),
    [
        (np.ones((3, 2)), 4, InputError, "3 points cannot form 4"),
        (np.ones((3, 2)), 0, UsageError, "at least 1"),
        (np.ones(3), 1, InputError, "shape"),
        (np.ones((0, 2)), 1, InputError, "non-empty"),
        ([[0, np.nan], [1, 1]], 1, InputError, "finite"),
        ([[0, -np.inf], [1, 1]], 1, InputError, "finite"),
        ([["a"]], 1, InputError, "real numbers"),
    ],
)
def test_bad_arguments_are_named(points, k, error, cause):
    with pytest.raises(error, match=cause):
        ops.kmeans(points, k)


@pytest.mark.parametrize("with_rapids", [True, False])
def test_gpu_clusters_equal_the_cpus(cupy, with_rapids):
    if not with_rapids:
        strict_gpu.remove_rapids()
    with libraries_used() as used:
        labels, centres = ops.kmeans(cupy.asarray(BLOBS), 12)
    assert used == ["cuml" if rapids("cuml.cluster") else "cupy"]
    expected = ops.kmeans(BLOBS, 12)
    np.testing.assert_array_equal(labels.get(), expected[0])
    np.testing.assert_allclose(centres.get(), expected[1], atol=0.01)
    # With no clumps to find, the iterations have far to go.
    even = np.random.default_rng(0).random((25_000, 3), np.float32) / 1000
    found = (part.get() for part in ops.kmeans(cupy.asarray(even), 9))
    assert inertia(even, *found) == pytest.approx(inertia(even, *ops.kmeans(even, 9)), rel=0.01)

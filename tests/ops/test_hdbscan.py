import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from gpuskin import ops
from gpuskin.backend import libraries_used, rapids
from gpuskin.errors import InputError, UsageError
from gpuskin.ops.clustering import spanning
from tests.support import oracles, strict_gpu


def noisy_blobs(dimensions, count=700):
    points, _ = make_blobs(count, dimensions, centers=5, random_state=dimensions)
    return np.vstack([points, np.random.default_rng(0).uniform(-12, 12, (60, dimensions))])


def by_definition(points, min_size, min_samples):
    """Lower the distance one level at a time, and keep the clusters of most excess of mass."""
    distances = cdist(points, points)
    cores = np.sort(distances, axis=1)[:, min_samples - 1]
    reach = np.maximum(distances, np.maximum.outer(cores, cores))
    levels = np.unique(oracles.spanning_tree(points, min_samples)[2])[::-1]

    def grow(members, birth):
        mass, alive = 0, members
        for level in levels[1 / np.maximum(levels, 1e-300) > birth]:
            _, part = connected_components(reach[np.ix_(alive, alive)] < level)
            large = [alive[part == i] for i in np.flatnonzero(np.bincount(part) >= min_size)]
            density = 1 / level if level else np.inf
            if leaving := len(alive) - (len(large[0]) if len(large) == 1 else 0):
                mass += leaving * (density - birth)
            if len(large) != 1:
                break
            alive = large[0]
        children = [grow(child, density) for child in large] if len(large) > 1 else []
        below = sum(total for total, _ in children)
        if birth > 0 and mass >= below * (1 - 1e-12):
            return mass, [members]
        return below, [cluster for _, clusters in children for cluster in clusters]

    return {frozenset(cluster) for cluster in grow(np.arange(len(points)), 0)[1]}


def as_sets(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in range(labels.max() + 1)}


@example(214, 2, 5, True)
@given(st.integers(0, 999), st.integers(2, 7), st.integers(1, 6), st.booleans())
def test_clusters_equal_the_definitions_even_with_ties(seed, min_size, min_samples, on_grid):
    random = np.random.default_rng(seed)
    points = random.normal(random.integers(0, 3, (40, 2)) * 6, 1.3)
    points = points.round() if on_grid else points
    labels = ops.hdbscan(points, min_size, min_samples)
    assert as_sets(labels) == by_definition(points, min_size, min_samples)


@pytest.mark.parametrize("search", [spanning.TreeSearch, spanning.ProductSearch])
@pytest.mark.parametrize(("dimensions", "min_samples"), [(1, 1), (3, 2), (8, 10), (30, 90)])
def test_each_search_finds_the_minimum_spanning_tree(search, dimensions, min_samples, monkeypatch):
    monkeypatch.setattr(spanning, "MAX_STORED_CELLS", 0 if dimensions == 8 else 1 << 24)
    monkeypatch.setattr(spanning, "BLOCK_CELLS", 100_000)
    points = noisy_blobs(dimensions) + 1e6
    points[:40] = points[40]
    lengths = spanning.spanning_tree(search(points), min_samples)[2]
    np.testing.assert_allclose(
        np.sort(lengths), np.sort(oracles.spanning_tree(points, min_samples)[2])
    )


@pytest.mark.parametrize("search", [spanning.TreeSearch, spanning.ProductSearch])
@given(seed=st.integers(0, 999), dimensions=st.integers(1, 5), min_samples=st.integers(1, 8))
def test_the_tree_is_minimal_where_most_links_tie(search, seed, dimensions, min_samples):
    random = np.random.default_rng(seed)
    points = random.normal(random.integers(0, 3, (200, dimensions)) * 6, 2).round()
    total = spanning.spanning_tree(search(points), min_samples)[2].sum()
    assert total == pytest.approx(oracles.spanning_tree(points, min_samples)[2].sum(), rel=1e-12)


@pytest.mark.parametrize(("dimensions", "min_samples"), [(2, None), (8, None), (8, 3), (200, None)])
def test_clusters_are_scikit_learns(dimensions, min_samples):
    points = noisy_blobs(dimensions)
    labels = ops.hdbscan(points, 15, min_samples)
    expected = HDBSCAN(15, min_samples, copy=True).fit_predict(points)
    assert labels.max() == expected.max() > 0
    assert adjusted_rand_score(labels, expected) > 0.98
    assert (np.diff(np.bincount(labels[labels >= 0])) <= 0).all()


def test_clusters_do_not_depend_on_the_order_of_points():
    points = noisy_blobs(2).round(1)
    assert as_sets(ops.hdbscan(points[::-1], 5)[::-1]) == as_sets(ops.hdbscan(points, 5))


@pytest.mark.parametrize("dimensions", [3, 40])
def test_many_duplicates_are_clusters(dimensions):
    copies = 20_000 if dimensions == 3 else 400
    truth = np.repeat([0, 1, 2, 3], [copies, copies // 2, copies // 4, 1])
    points = np.random.default_rng(0).random((4, dimensions))
    points[3] += 50
    np.testing.assert_array_equal(ops.hdbscan(points[truth]), np.where(truth < 3, truth, -1))


@pytest.mark.parametrize("points", [np.ones((1, 2)), np.eye(9), np.eye(12), np.ones((500, 2))])
def test_points_that_cannot_split_are_noise(points):
    tree = ops.hdbscan_tree(points)
    assert tree.labels.tolist() == [-1] * len(points)
    assert tree.size.tolist() == [len(points)]


def test_the_condensed_tree_of_a_small_case():
    tree = ops.hdbscan_tree(np.array([[0], [1], [11], [13], [15], [35]]), 2, 1)
    assert tree.labels.tolist() == [1, 1, 0, 0, 0, -1]
    nodes = [0, *tree.selected]
    assert tree.parent[nodes].tolist() == [-1, 0, 0]
    assert tree.size[nodes].tolist() == [6, 3, 2]
    assert tree.point_node.tolist() == [nodes[i] for i in (2, 2, 1, 1, 1, 0)]
    np.testing.assert_allclose(tree.point_density, [1, 1, 0.5, 0.5, 0.5, 0.05])
    np.testing.assert_allclose(tree.birth[nodes], [0, 0.1, 0.1])
    np.testing.assert_allclose(tree.death[nodes], [0.1, 0.5, 1])
    np.testing.assert_allclose(tree.stability[nodes], [0.55, 1.2, 1.8])


def test_bad_arguments_are_named():
    with pytest.raises(UsageError, match="at least 2"):
        ops.hdbscan(np.eye(4), 1)
    with pytest.raises(InputError, match="finite"):
        ops.hdbscan(np.full((20, 2), np.nan))


@pytest.mark.parametrize("with_rapids", [True, False])
@pytest.mark.parametrize("min_samples", [1, 2, 6])
def test_the_same_settings_give_the_same_clusters_on_a_gpu(cupy, with_rapids, min_samples):
    if not with_rapids:
        strict_gpu.remove_rapids()
    points = noisy_blobs(2, 300) + 1e5
    with libraries_used() as used:
        tree = ops.hdbscan_tree(cupy.asarray(points), 20, min_samples)
    assert used == ["cuml" if rapids("cuml.cluster") and min_samples > 1 else "numba (on the CPU)"]
    expected = ops.hdbscan_tree(points, 20, min_samples)
    assert adjusted_rand_score(tree.labels.get(), expected.labels) > 0.98
    # Counting neighbours one off would change nearly every density.
    assert np.isclose(tree.point_density, expected.point_density, 1e-3).mean() > 0.9

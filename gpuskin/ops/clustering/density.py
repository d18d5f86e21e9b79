"""HDBSCAN.

The routes differ only in how they find a minimum spanning tree. Edges of equal length are then
cut together, so the clusters do not depend on which such tree was found, or on the points' order.
"""

import operator
from dataclasses import dataclass, replace
from typing import Any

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
from gpuskin.errors import UsageError
from gpuskin.ops.clustering.points import as_points
from gpuskin.ops.clustering.spanning import Edges, search_for, spanning_tree
from gpuskin_kernels.trees import hierarchy

# The most neighbours that cuML's search accepts.
CUML_NEIGHBOURS = range(1, 1024)
# The CPU clusters fewer points than this in the time that cuML takes to start.
CUML_MIN_POINTS = 256
# A parent wins a tie with its children, whatever order their stabilities were summed in.
ROUNDING = 1e-12


@dataclass(frozen=True)
class ClusterTree:
    """HDBSCAN's labels and condensed tree. Only `labels` is on the device of the points.

    Node 0 is the root, and a parent comes before its children. A density is 1 over a distance,
    and is infinite among duplicate points.

    Attributes
    ----------
    labels : array of int32, (n,)
        As from `hdbscan`.
    selected : array of int, (clusters,)
        The node of each label.
    parent : array of int, (nodes,)
        -1 for the root.
    size : array of int, (nodes,)
        Points in the node at its birth.
    birth, death : array, (nodes,)
        The densities at which the node splits from its parent, and itself splits or dissolves.
    stability : array, (nodes,)
        Its excess of mass: the sum over its points of the span of density that they stay for.
    point_node, point_density : array, (n,)
        The last node that holds each point, and the density at which the point leaves it.
    """

    labels: Array
    selected: np.ndarray
    parent: np.ndarray
    size: np.ndarray
    birth: np.ndarray
    death: np.ndarray
    stability: np.ndarray
    point_node: np.ndarray
    point_density: np.ndarray

    @property
    def prominence(self) -> np.ndarray:
        """The mean density at which each node's points leave it, over that of its birth.

        It is near 1 for a cluster that only sampling noise parts from its neighbour.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return 1 + self.stability / (self.size * self.birth)


def hdbscan(points: Array, min_cluster_size: int = 10, min_samples: int | None = None) -> Array:
    """Find clusters of any shape by their density, selected by excess of mass.

    Parameters
    ----------
    points : array, (n, d)
        Distances are Euclidean.
    min_cluster_size : int
        At least 2.
    min_samples : int, optional
        The neighbours that set a point's density, itself included, as in scikit-learn. The default
        is `min_cluster_size`.

    Returns
    -------
    array of int32, (n,)
        -1 for noise. Cluster 0 is the largest, and equal sizes go by their first points. The whole
        set is never one cluster: points that do not split, or too few, are all noise.

    References
    ----------
    Campello, Moulavi and Sander (2013), doi:10.1007/978-3-642-37456-2_14.

    Examples
    --------
    >>> hdbscan(np.array([[0], [1], [20], [21], [22], [90]]), min_cluster_size=2).tolist()
    [1, 1, 0, 0, 0, -1]
    """
    return hdbscan_tree(points, min_cluster_size, min_samples).labels


@follows_array
def hdbscan_tree(
    points: Array, min_cluster_size: int = 10, min_samples: int | None = None
) -> ClusterTree:
    """Run `hdbscan`, and also return its condensed tree."""
    points = as_points(points)
    min_samples = min_cluster_size if min_samples is None else min_samples
    if operator.index(min_cluster_size) < 2 or operator.index(min_samples) < 1:
        raise UsageError(
            "the minimum cluster size must be at least 2 and the minimum samples at least 1, "
            f"not {min_cluster_size} and {min_samples}"
        )
    if len(points) < max(min_samples, 2):  # No point has a density.
        edges = np.arange(len(points) - 1), np.arange(1, len(points))
        tree = _condense(*edges, np.full(len(points) - 1, np.inf), min_cluster_size)
    else:
        tree = _condense(*_spanning_tree(points, min_samples), min_cluster_size)
    return replace(tree, labels=backend_of(points).put(tree.labels))


def _spanning_tree(points: Array, min_samples: int) -> Edges:
    others = int(min_samples) - 1

    def by_cuml(cluster: Any) -> Edges:
        # cuML expands squared distances in float32, which loses digits far from the origin.
        centred = (points - points.mean(axis=0, dtype="float64")).astype("float32")
        model = cluster.HDBSCAN(min_cluster_size=2, min_samples=others, gen_min_span_tree=True)
        # The public attribute only wraps this array, in a class from another package.
        first, second, lengths = cuml_fit(model, centred)._min_spanning_tree.T
        return first.astype(np.int64), second.astype(np.int64), lengths

    suits_cuml = len(points) >= CUML_MIN_POINTS and others in CUML_NEIGHBOURS
    if backend_of(points).device == "gpu" and suits_cuml and (edges := run_cuml(by_cuml, points)):
        return edges
    finder = search_for(np.ascontiguousarray(to_host(points), dtype=np.float64))
    note_library(finder.library, points, on_cpu=True)
    return spanning_tree(finder, int(min_samples))


def _ancestors(parent: np.ndarray, marked: np.ndarray) -> np.ndarray:
    out = np.empty_like(parent)
    hierarchy.first_marked_ancestor(parent, marked, out)
    return out


def _condense(
    first: np.ndarray, second: np.ndarray, lengths: np.ndarray, min_size: int
) -> ClusterTree:
    """Turn a spanning tree's edges into the condensed tree, with its labels on the host."""
    count, order = len(lengths) + 1, np.argsort(lengths, kind="stable")
    parent, size = np.arange(2 * count - 1), np.ones(2 * count - 1, np.int64)
    hierarchy.dendrogram(first[order], second[order], parent, size)
    with np.errstate(divide="ignore", over="ignore"):
        density = np.concatenate([np.zeros(count), 1 / lengths[order]])

    # Merges at one density are one merge of many parts.
    distinct = density != density[parent]
    distinct[:count], distinct[-1] = True, False
    parent = _ancestors(parent, distinct)[parent]
    large = distinct & (size >= min_size)
    born = large & (np.bincount(parent[large], minlength=len(parent))[parent] > 1)
    born[-1] = True
    heads = np.flatnonzero(born)[::-1]
    node = (np.cumsum(born[::-1])[::-1] - 1)[_ancestors(parent, born)]

    point_node, point_density = node[:count], density[_ancestors(parent, large)[:count]]
    above, birth = node[parent[heads]], density[parent[heads]]
    above[0], birth[0] = -1, 0
    # Whatever leaves a node, point or child, adds its size times the span that it stayed for.
    source = np.concatenate([point_node, above[1:]])
    leaves_at = np.concatenate([point_density, birth[1:]])
    mass = np.concatenate([size[:count], size[heads[1:]]]) * (leaves_at - birth[source])
    death = np.zeros(len(heads))
    np.maximum.at(death, source, leaves_at)
    stability = np.bincount(source, mass, len(heads))
    labels, selected = _select(above, stability, point_node)
    return ClusterTree(
        labels=labels,
        selected=selected,
        parent=above,
        size=size[heads],
        birth=birth,
        death=death,
        stability=stability,
        point_node=point_node,
        point_density=point_density,
    )


def _select(
    parent: np.ndarray, stability: np.ndarray, point_node: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the nodes of most total stability. Return the labels, and each label's node."""
    below = np.zeros(len(parent))
    for node in range(len(parent) - 1, 0, -1):
        below[parent[node]] += max(stability[node], below[node])
    owner = np.zeros(len(parent), np.int64)  # The root stands for noise.
    for node in range(1, len(parent)):
        owner[node] = owner[parent[node]] or node * (
            stability[node] >= below[node] * (1 - ROUNDING)
        )
    nodes, firsts, sizes = np.unique(owner[point_node], return_index=True, return_counts=True)
    nodes = nodes[np.lexsort((firsts, -sizes))]
    selected = nodes[nodes > 0]
    label = np.full(len(parent), -1, np.int32)
    label[selected] = np.arange(len(selected))
    return label[owner[point_node]], selected

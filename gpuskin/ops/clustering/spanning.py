"""The exact minimum spanning tree under mutual reachability, by Borůvka's method, on the CPU.

A k-d tree searches many points in few dimensions, and matrix products search the rest. Every
distance here is squared.
"""

from typing import NamedTuple

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.backend.base import batch_slices
from gpuskin_kernels.trees import hierarchy, search

# Past this many dimensions a k-d tree prunes too little to beat matrix products.
MAX_TREE_DIMENSIONS = 20
LEAF_SIZE = 64
# Fixed, so that ties between edges are broken alike for any number of threads.
SEARCH_BATCHES = 16
# Entries of the distance matrix: in one block of rows, and the most that are kept whole.
BLOCK_CELLS = 1 << 21
MAX_STORED_CELLS = 1 << 24
# Neighbours kept for each point: most of the first links lead to one of them.
KEPT_NEIGHBOURS = 8
MEDIAN_SAMPLE = 64
Edges = tuple[np.ndarray, np.ndarray, np.ndarray]


class Forest(NamedTuple):
    """The state of the search, with an entry for each point.

    Attributes
    ----------
    cores : array
        The distance to the point's `min_samples`-th nearest point, itself included.
    component : array of int
        The first point of its component.
    partner : array of int
        The end of its shortest link to another component, or -1 if that is not known.
    floor : array
        That link's length, or a lower bound on it.
    shortest : array
        For the first point of a component, the shortest link known out of that component.
    """

    cores: np.ndarray
    component: np.ndarray
    partner: np.ndarray
    floor: np.ndarray
    shortest: np.ndarray


class TreeSearch:
    """Searches by a balanced k-d tree. Its `points` are the caller's, taken in `order`."""

    library = "numba"

    def __init__(self, points: np.ndarray) -> None:
        count = len(points)
        self.order = np.arange(count)
        lows, highs = [points[:1]], [points[:1]]  # There is no node 0.
        for level in range(((count - 1) // LEAF_SIZE).bit_length() + 1):
            if level:
                order = self._split(points, lows[-1], highs[-1])
                points, self.order = points[order], self.order[order]
            self._bounds = np.arange(2**level + 1) * count >> level
            lows.append(np.minimum.reduceat(points, self._bounds[:-1]))
            highs.append(np.maximum.reduceat(points, self._bounds[:-1]))
        self.points = points
        columns = np.ascontiguousarray(points.T)
        self._tree = columns, np.concatenate(lows), np.concatenate(highs), self._bounds

    def _split(self, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Sort the points of each node along its widest axis."""
        node = np.repeat(np.arange(len(low)), np.diff(self._bounds))
        axis = (high - low).argmax(axis=1)[node]
        offset = points[np.arange(len(points)), axis] - low[node, axis]
        return np.argsort(2 * node + offset / np.maximum((high - low)[node, axis], 1e-300))

    def neighbours(self, count: int) -> np.ndarray:
        """Return each point's `count`-th nearest point, and then some nearer ones."""
        out = np.empty((len(self.points), min(count, KEPT_NEIGHBOURS)), np.int64)
        queries = np.arange(len(out))
        thread_map(
            lambda part: search.nearest_neighbours(self._tree, queries[part], count, out[part]),
            batch_slices(len(out), len(out) // SEARCH_BATCHES),
        )
        return out

    def _over_nodes(self, reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        levels = [reduce.reduceat(values, self._bounds[:-1])]
        while len(levels[-1]) > 1:
            levels.append(reduce(levels[-1][::2], levels[-1][1::2]))
        return np.concatenate([levels[-1], *levels[::-1]])

    def link(self, forest: Forest, queries: np.ndarray) -> None:
        """Update the `partner` and `floor` of `queries`."""
        first, last = (self._over_nodes(end, forest.component) for end in (np.minimum, np.maximum))
        marks = self._over_nodes(np.minimum, forest.cores), np.where(first == last, first, -1)

        def work(part: slice) -> None:
            own = *forest[:-1], forest.shortest.copy()
            search.nearest_outside(self._tree, own, marks, queries[part])

        thread_map(work, batch_slices(len(queries), len(queries) // SEARCH_BATCHES))


class ProductSearch:
    """Searches by matrix products, a block of rows at a time."""

    library = "numpy"

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.order = points, np.arange(len(points))
        # Whole numbers stay whole about the median, and their products exact.
        self._centred = points - np.median(points[:: len(points) // MEDIAN_SAMPLE + 1], axis=0)
        self._norms = np.einsum("ij,ij->i", self._centred, self._centred)
        stored = len(points) ** 2 <= MAX_STORED_CELLS
        self._products = self._centred @ self._centred.T if stored else None

    def _distances(self, rows: np.ndarray) -> np.ndarray:
        if self._products is None:
            block = self._centred[rows] @ self._centred.T
        else:
            block = self._products[rows]
        block *= -2
        block += self._norms
        block += self._norms[rows, None]
        return block

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[part] for part in batch_slices(len(rows), BLOCK_CELLS // len(self.points))]

    def neighbours(self, count: int) -> np.ndarray:
        """Return each point's `count`-th nearest point, and then some nearer ones."""

        def work(rows: np.ndarray) -> np.ndarray:
            nearest = np.argpartition(self._distances(rows), count - 1)
            return nearest[:, count - 1 :: -1][:, :KEPT_NEIGHBOURS].copy()

        return np.concatenate(thread_map(work, self._blocks(self.order)))

    def link(self, forest: Forest, queries: np.ndarray) -> None:
        """Update the `partner` and `floor` of `queries`."""

        def work(rows: np.ndarray) -> None:
            reach = np.maximum(self._distances(rows), forest.cores)
            reach[forest.component[rows, None] == forest.component] = np.inf
            forest.partner[rows] = reach.argmin(axis=1)
            forest.floor[rows] = np.maximum(reach.min(axis=1), forest.cores[rows])

        thread_map(work, self._blocks(queries))


def search_for(points: np.ndarray) -> TreeSearch | ProductSearch:
    """Return the faster search for the shape of ``float64 points (n, d)``."""
    return (TreeSearch if points.shape[1] <= MAX_TREE_DIMENSIONS else ProductSearch)(points)


def spanning_tree(finder: TreeSearch | ProductSearch, min_samples: int) -> Edges:
    """Return the two ends and the length, not squared, of each of the ``n - 1`` edges."""
    points, everyone = finder.points, np.arange(len(finder.points))
    neighbours = finder.neighbours(min_samples)
    cores = _distances(points, everyone, neighbours[:, 0])
    forest = Forest(cores, everyone.copy(), np.full(len(points), -1), cores.copy(), cores.copy())
    _, component, partner, floor, shortest = forest
    # No link is shorter than a point's own core distance, and a denser neighbour gives just that.
    denser = np.where(cores[neighbours] <= cores[:, None], neighbours, everyone[:, None])
    ends = []
    while component.any():
        partner[component[partner] == component] = -1
        for candidates in denser.T:
            np.copyto(partner, candidates, where=component[candidates] != component)
        shortest.fill(np.inf)
        np.minimum.at(shortest, component[partner >= 0], floor[partner >= 0])
        finder.link(forest, np.flatnonzero((partner < 0) & (floor < shortest[component])))

        linked = np.flatnonzero(partner >= 0)
        np.minimum.at(shortest, component[linked], floor[linked])
        best = linked[floor[linked] == shortest[component[linked]]]
        # Two links that tie need not both belong to one minimal tree, so a component takes one.
        best = best[np.unique(component[best], return_index=True)[1]]
        kept = np.empty(len(best), bool)
        hierarchy.join(best, partner[best], component, kept)
        ends.append((best[kept], partner[best[kept]]))
    first, second = np.concatenate(ends, axis=1)
    # One formula gives every length, so that lengths which are equal also compare equal.
    lengths = np.maximum(_distances(points, first, second), np.maximum(cores[first], cores[second]))
    return finder.order[first], finder.order[second], np.sqrt(lengths)


def _distances(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.square(points[first] - points[second]).sum(axis=1)

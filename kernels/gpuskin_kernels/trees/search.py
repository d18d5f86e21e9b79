"""Searches of a k-d tree. Every distance is squared.

The tree is a tuple. ``columns (d, n)`` holds the points in the order of the leaves; ``low`` and
``high (nodes, d)`` are the nodes' boxes; leaf ``i`` spans ``bounds[i]:bounds[i + 1]``. Node 1 is
the root, node ``i`` has the children ``2i`` and ``2i + 1``, and the leaves are the last half.
"""

import numpy as np

from gpuskin_kernels.cpu.compile import inlined, kernel

MAX_DEPTH = 64


@inlined
def _to_box(point: np.ndarray, low: np.ndarray, high: np.ndarray, node: int) -> float:
    total = 0.0
    for axis in range(len(point)):
        gap = point[axis] - min(max(point[axis], low[node, axis]), high[node, axis])
        total += gap * gap
    return total


@inlined
def _to_points(
    point: np.ndarray, columns: np.ndarray, start: int, count: int, out: np.ndarray
) -> None:
    for i in range(count):
        out[i] = 0
    for axis in range(len(point)):
        position = point[axis]
        for i in range(count):
            gap = columns[axis, np.uint64(start + i)] - position
            out[i] += gap * gap


@inlined
def _push_children(
    point: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    node: int,
    nodes: np.ndarray,
    gaps: np.ndarray,
    top: int,
) -> int:
    """Stack both children, the nearer on top."""
    left, right = _to_box(point, low, high, 2 * node), _to_box(point, low, high, 2 * node + 1)
    nearer = 2 * node + (right < left)
    nodes[top], gaps[top] = nearer ^ 1, max(left, right)
    nodes[top + 1], gaps[top + 1] = nearer, min(left, right)
    return top + 2


@inlined
def _replace_furthest(heap: np.ndarray, members: np.ndarray, square: float, member: int) -> None:
    slot = 0
    while 2 * slot + 1 < len(heap):
        child = 2 * slot + 1
        child += child + 1 < len(heap) and heap[child + 1] > heap[child]
        if heap[child] <= square:
            break
        heap[slot], members[slot] = heap[child], members[child]
        slot = child
    heap[slot], members[slot] = square, member


@kernel
def nearest_neighbours(tree: tuple, queries: np.ndarray, count: int, out: np.ndarray) -> None:
    """Find each query's `count` nearest points, itself among them.

    ``out (queries, m)`` gets the furthest of them, and then any ``m - 1`` others.
    """
    columns, low, high, bounds = tree
    leaves = len(bounds) - 1
    point, squares = np.empty(len(columns)), np.empty(columns.shape[1] // leaves + 2)
    nodes, gaps = np.empty(MAX_DEPTH, np.int64), np.empty(MAX_DEPTH)
    heap, members = np.empty(count), np.empty(count, np.int64)
    for row, query in enumerate(queries):
        for axis in range(len(point)):
            point[axis] = columns[axis, query]
        heap.fill(np.inf)
        nodes[0], gaps[0], top = 1, 0.0, 1
        while top:
            top -= 1
            node = nodes[top]
            if gaps[top] >= heap[0]:
                continue
            if node < leaves:
                top = _push_children(point, low, high, node, nodes, gaps, top)
                continue
            start = bounds[node - leaves]
            size = bounds[node - leaves + 1] - start
            _to_points(point, columns, start, size, squares)
            for i in range(size):
                if squares[i] < heap[0]:
                    _replace_furthest(heap, members, squares[i], start + i)
        for i in range(out.shape[1]):
            out[row, i] = members[i]


@kernel
def nearest_outside(tree: tuple, forest: tuple, marks: tuple, queries: np.ndarray) -> None:
    """Find each query's shortest link to another component, unless its component has a shorter.

    `forest` holds the arrays of that name in `gpuskin.ops.clustering.spanning`; the queries'
    ``partner`` and ``floor`` are updated, and so is ``shortest``. `marks` holds each node's least
    core distance, and its component if all its points share one.
    """
    columns, low, high, bounds = tree
    cores, component, partner, floor, shortest = forest
    least_core, node_component = marks
    leaves = len(bounds) - 1
    point, squares = np.empty(len(columns)), np.empty(columns.shape[1] // leaves + 2)
    nodes, gaps = np.empty(MAX_DEPTH, np.int64), np.empty(MAX_DEPTH)
    for query in queries:
        own = component[query]
        best = shortest[own]
        if floor[query] >= best:
            continue
        for axis in range(len(point)):
            point[axis] = columns[axis, query]
        nodes[0], gaps[0], top = 1, 0.0, 1
        while top and best > floor[query]:
            top -= 1
            node = nodes[top]
            if gaps[top] >= best or least_core[node] >= best or node_component[node] == own:
                continue
            if node < leaves:
                top = _push_children(point, low, high, node, nodes, gaps, top)
                continue
            start = bounds[node - leaves]
            size = bounds[node - leaves + 1] - start
            _to_points(point, columns, start, size, squares)
            for i in range(size):
                if squares[i] < best and component[start + i] != own:
                    reach = max(squares[i], cores[start + i], cores[query])
                    if reach < best:
                        best, partner[query] = reach, start + i
        floor[query] = shortest[own] = best

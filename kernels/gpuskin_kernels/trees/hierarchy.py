"""From a spanning tree to HDBSCAN's condensed tree."""

import numpy as np

from gpuskin_kernels.cpu.compile import inlined, kernel


@inlined
def _find(roots: np.ndarray, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@kernel
def join(first: np.ndarray, second: np.ndarray, component: np.ndarray, kept: np.ndarray) -> None:
    """Merge the components at the ends of each edge, and mark those `kept`: they close no loop."""
    for edge in range(len(first)):
        one, other = _find(component, first[edge]), _find(component, second[edge])
        kept[edge] = one != other
        component[max(one, other)] = min(one, other)
    for point in range(len(component)):
        component[point] = _find(component, point)


@kernel
def dendrogram(first: np.ndarray, second: np.ndarray, parent: np.ndarray, size: np.ndarray) -> None:
    """Fill ``parent`` and ``size (2n - 1,)``: the points, then a merge for each sorted edge.

    `parent` starts as each node's own index, and `size` as ones.
    """
    roots = parent.copy()
    for edge in range(len(first)):
        merge = len(first) + 1 + edge
        one, other = _find(roots, first[edge]), _find(roots, second[edge])
        parent[one] = parent[other] = roots[one] = roots[other] = merge
        size[merge] = size[one] + size[other]


@kernel
def first_marked_ancestor(parent: np.ndarray, marked: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with each node itself if it is marked, or else its nearest ancestor that is.

    Parents come after their children, and the last node, the root, counts as marked.
    """
    out[-1] = len(parent) - 1
    for node in range(len(parent) - 2, -1, -1):
        out[node] = node if marked[node] else out[parent[node]]

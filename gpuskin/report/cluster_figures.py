"""Figures of a photograph's clusters, and of whether clusters tell two classes apart."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from gpuskin.lesion.clusters import BlueClusters
from gpuskin.ops import ClusterTree
from gpuskin.report.page import BLUE, GREY, INK, ORANGE, figure_uri, new_figure


def _colour(label: int) -> str:
    # The eighth of Matplotlib's colours is the grey that stands for noise.
    return GREY if label < 0 else f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[label % 9]}"


def _branch_places(tree: ClusterTree) -> np.ndarray:
    """Return each node's place across the plot. Children lie side by side within their parent."""
    left, used = np.zeros(len(tree.parent)), np.zeros(len(tree.parent))
    branches = np.bincount(tree.parent[1:], minlength=len(left))
    spare = tree.size - np.bincount(tree.parent[1:], tree.size[1:], len(left))
    for node, parent in enumerate(tree.parent[1:], 1):
        left[node] = left[parent] + used[parent]
        used[parent] += tree.size[node] + spare[parent] / max(branches[parent] - 1, 1)
    return left + tree.size / 2


def _draw_tree(axes: Any, tree: ClusterTree) -> None:
    """Draw each node as wide as the points that it still holds, with density rising downwards."""
    finite = tree.point_density[np.isfinite(tree.point_density)]
    deepest = 1.05 * finite.max() if finite.any() else 1
    places, labels = _branch_places(tree), {node: label for label, node in enumerate(tree.selected)}
    for node, place in enumerate(places):
        leaving = np.sort(tree.point_density[tree.point_node == node])
        density = np.minimum([tree.birth[node], *leaving, tree.death[node]], deepest)
        half = 0.45 * (tree.size[node] - np.minimum(np.arange(len(density)), len(leaving)))
        colour = _colour(labels.get(node, -1))
        axes.fill_betweenx(density, place - half, place + half, step="post", color=colour, lw=0.3)
        if node:
            axes.plot([places[tree.parent[node]], place], density[[0, 0]], color=INK, lw=0.8)
    axes.set(title="Condensed tree", ylabel="λ, 1 over distance", ylim=(deepest, 0), xticks=[])


def image_figure(found: BlueClusters) -> str:
    """Draw the blue matrix, its points by cluster, and the condensed tree."""
    figure = new_figure(10.5, 2.9)
    matrix, scatter, tree = figure.subplots(1, 3, width_ratios=(1, 1.4, 1.4))
    matrix.imshow(found.matrix, cmap="gray")
    matrix.set(title="Blue matrix", xticks=[], yticks=[])
    with np.errstate(invalid="ignore"):  # A flat matrix has no variance to explain.
        components = PCA(2, svd_solver="full").fit_transform(found.points)
    scatter.scatter(*components.T, s=14, c=[_colour(label) for label in found.labels])
    scatter.set(title="Clusters; noise is grey", xlabel="first component", ylabel="second")
    _draw_tree(tree, found.tree)
    for axes in (scatter, tree):
        axes.spines[["top", "right"]].set_visible(False)
    return figure_uri(figure)


def labelled_figure(sds: np.ndarray, positive: np.ndarray, summary: dict[str, Any]) -> str:
    """Draw the channels' SDs and the clusters by class, and the accuracy of the rule."""
    figure, sweep = new_figure(10.5, 3.2), summary["sweep"]
    boxes, counts, accuracy = figure.subplots(1, 3)
    sides = (("positive", positive, ORANGE, 0.17), ("others", ~positive, BLUE, -0.17))
    for name, rows, colour, shift in sides:
        style = {f"{part}props": {"color": colour} for part in ("box", "whisker", "cap", "median")}
        boxes.boxplot(sds[rows], positions=np.arange(3) + shift, widths=0.26, sym="", **style)
        mean_counts = sweep[f"mean_clusters_{name}"]
        counts.plot(sweep["min_cluster_size"], mean_counts, color=colour, label=name)
    boxes.set_xticks(range(3), list(summary["channels"]))
    boxes.set(title="Each channel's SD", ylabel="grey levels")
    counts.set(title="Mean number of clusters", xlabel="minimum cluster size")
    for half, style_of_line in (("choosing", "--"), ("scoring", "-")):
        line = sweep["min_cluster_size"], sweep[f"{half}_half"], style_of_line
        accuracy.plot(*line, color=INK, label=f"{half} half")
    accuracy.plot(summary["chosen_min_cluster_size"], summary["balanced_accuracy"], "o", c=ORANGE)
    accuracy.axhline(0.5, ls=":", color=GREY)
    accuracy.set(
        title="The rule's balanced accuracy", xlabel="minimum cluster size", ylim=(0, 1.03)
    )
    for axes in (counts, accuracy):
        axes.legend(frameon=False)
        axes.locator_params("x", integer=True)
    for axes in (boxes, counts, accuracy):
        axes.spines[["top", "right"]].set_visible(False)
    return figure_uri(figure)

"""k-means and HDBSCAN. docs/methods/clustering.md describes both."""

from gpuskin.ops.clustering.density import ClusterTree, hdbscan, hdbscan_tree
from gpuskin.ops.clustering.means import kmeans

__all__ = ["ClusterTree", "hdbscan", "hdbscan_tree", "kmeans"]

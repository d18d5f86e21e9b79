"""Array operations, in pixels. Each runs on the device of its input and returns arrays there."""

from gpuskin.ops.clustering import ClusterTree, hdbscan, hdbscan_tree, kmeans
from gpuskin.ops.grey import grey_range, to_uint8
from gpuskin.ops.registration import Registration, register_pairs, register_stack, stack_shifts
from gpuskin.ops.resample import apply_shifts
from gpuskin.ops.texture import FEATURE_NAMES, TextureFeatures, glcm_features, texture_features

__all__ = [
    "FEATURE_NAMES",
    "ClusterTree",
    "Registration",
    "TextureFeatures",
    "apply_shifts",
    "glcm_features",
    "grey_range",
    "hdbscan",
    "hdbscan_tree",
    "kmeans",
    "register_pairs",
    "register_stack",
    "stack_shifts",
    "texture_features",
    "to_uint8",
]

"""Dermoscopy: arrays in, a frozen dataclass out."""

from gpuskin.lesion.clusters import BlueClusters, blue_clusters
from gpuskin.lesion.embedding import embedding_features
from gpuskin.lesion.features import LesionFeatures, feature_names, lesion_features
from gpuskin.lesion.field import field_mask
from gpuskin.lesion.parameters import (
    LearnedParameters,
    PolarParameters,
    SegmentParameters,
    ThresholdParameters,
)
from gpuskin.lesion.preprocess import Prepared, prepare, remove_hair
from gpuskin.lesion.scores import MaskScores, score_mask
from gpuskin.lesion.segment import METHODS, Segmentation, segment_lesion

__all__ = [
    "METHODS",
    "BlueClusters",
    "LearnedParameters",
    "LesionFeatures",
    "MaskScores",
    "PolarParameters",
    "Prepared",
    "SegmentParameters",
    "Segmentation",
    "ThresholdParameters",
    "blue_clusters",
    "embedding_features",
    "feature_names",
    "field_mask",
    "lesion_features",
    "prepare",
    "remove_hair",
    "score_mask",
    "segment_lesion",
]

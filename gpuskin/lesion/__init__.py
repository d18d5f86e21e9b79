"""Dermoscopy: arrays in, a frozen dataclass out."""

from gpuskin.lesion.field import field_mask
from gpuskin.lesion.preprocess import Prepared, prepare, remove_hair
from gpuskin.lesion.scores import MaskScores, score_mask
from gpuskin.lesion.segment import METHODS, Segmentation, segment_lesion

__all__ = [
    "METHODS",
    "MaskScores",
    "Prepared",
    "Segmentation",
    "field_mask",
    "prepare",
    "remove_hair",
    "score_mask",
    "segment_lesion",
]

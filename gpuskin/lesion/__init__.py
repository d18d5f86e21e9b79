"""Dermoscopy: arrays in, a frozen dataclass out."""

from gpuskin.lesion.field import field_mask
from gpuskin.lesion.preprocess import Prepared, prepare, remove_hair
from gpuskin.lesion.segment import Segmentation, segment_lesion

__all__ = ["Prepared", "Segmentation", "field_mask", "prepare", "remove_hair", "segment_lesion"]

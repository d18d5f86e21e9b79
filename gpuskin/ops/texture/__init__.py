"""Named texture features of square tiles. docs/features.md defines each."""

from gpuskin.ops.texture.engine import FAMILIES, FEATURE_NAMES, TextureFeatures, texture_features
from gpuskin.ops.texture.glcm import glcm_features

__all__ = ["FAMILIES", "FEATURE_NAMES", "TextureFeatures", "glcm_features", "texture_features"]

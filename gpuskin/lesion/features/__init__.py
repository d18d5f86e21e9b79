"""Named features of a lesion. docs/lesion-columns.md defines each."""

from gpuskin.lesion.features.measure import LesionFeatures, feature_names, lesion_features

__all__ = ["LesionFeatures", "feature_names", "lesion_features"]

"""A pretrained network's features of a lesion."""

from gpuskin.lesion.embedding.measure import embedding_features
from gpuskin.lesion.embedding.transformer import Transformer

__all__ = ["Transformer", "embedding_features"]

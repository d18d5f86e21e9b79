"""Confocal mosaics: stitching their tiles, and mapping their texture."""

from gpuskin.mosaic.layout import Scan
from gpuskin.mosaic.parameters import StitchParameters, TextureParameters
from gpuskin.mosaic.stitching import Mosaic, stitch
from gpuskin.mosaic.texture import Cluster, TextureMap, map_texture

__all__ = [
    "Cluster",
    "Mosaic",
    "Scan",
    "StitchParameters",
    "TextureMap",
    "TextureParameters",
    "map_texture",
    "stitch",
]

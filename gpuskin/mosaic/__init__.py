"""Confocal mosaics: stitching their tiles, and mapping their texture."""

from gpuskin.mosaic.layout import Scan
from gpuskin.mosaic.stitching import Mosaic, stitch
from gpuskin.mosaic.texture import Cluster, TextureMap, map_texture

__all__ = ["Cluster", "Mosaic", "Scan", "TextureMap", "map_texture", "stitch"]

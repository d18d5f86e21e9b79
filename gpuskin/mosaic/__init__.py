"""Confocal mosaics: stitching their tiles, and mapping their texture."""

from gpuskin.mosaic.features import Cells, measure_cells
from gpuskin.mosaic.layout import Scan
from gpuskin.mosaic.model import TextureModel, fit_texture
from gpuskin.mosaic.parameters import StitchParameters, TextureParameters
from gpuskin.mosaic.stitching import Mosaic, stitch
from gpuskin.mosaic.texture import Cluster, TextureMap, label_cells, map_texture

__all__ = [
    "Cells",
    "Cluster",
    "Mosaic",
    "Scan",
    "StitchParameters",
    "TextureMap",
    "TextureModel",
    "TextureParameters",
    "fit_texture",
    "label_cells",
    "map_texture",
    "measure_cells",
    "stitch",
]

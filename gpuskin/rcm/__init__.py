"""The dermal-epidermal junction (DEJ) in reflectance confocal stacks. Lengths are in µm."""

from gpuskin.rcm.dej import locate_dej
from gpuskin.rcm.result import DEJResult, Layer, surface_measures

__all__ = ["DEJResult", "Layer", "locate_dej", "surface_measures"]

"""CUDA kernels, launched on CuPy's current stream. Importing this package imports `numba.cuda`."""

from gpuskin_kernels.cuda.bands import band_statistics
from gpuskin_kernels.cuda.centres import nearest_centre
from gpuskin_kernels.cuda.filters import band_pass, clip_and_smooth
from gpuskin_kernels.cuda.glcm import glcm
from gpuskin_kernels.cuda.lanes import portable_kernels
from gpuskin_kernels.cuda.moments import tile_moments
from gpuskin_kernels.cuda.resample import resample

__all__ = [
    "band_pass",
    "band_statistics",
    "clip_and_smooth",
    "glcm",
    "nearest_centre",
    "resample",
    "tile_moments",
]
_portable = portable_kernels()
globals().update(_portable)
__all__ += list(_portable)

"""CPU kernels. Each is serial and releases the GIL, so callers spread batches over threads."""

from gpuskin_kernels.cpu.bands import band_statistics
from gpuskin_kernels.cpu.centres import nearest_centre
from gpuskin_kernels.cpu.compile import portable_kernels
from gpuskin_kernels.cpu.filters import band_pass, clip_and_smooth
from gpuskin_kernels.cpu.glcm import glcm
from gpuskin_kernels.cpu.moments import tile_moments
from gpuskin_kernels.cpu.resample import resample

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

"""Reading an expert's depth map or painted labels."""

from pathlib import Path

import numpy as np
import tifffile

from gpuskin.errors import InputError
from gpuskin.io.images import TIFF_SUFFIXES, check_size, reading
from gpuskin.io.stacks import MAX_VOXELS


def read_truth(path: Path) -> np.ndarray:
    """Return a TIFF's values, ``(y, x)`` or ``(z, y, x)``. Any palette is ignored."""
    if path.exists() and path.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{path}: is not a TIFF; save the depth map or the labels as one")
    with reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        check_size(path, series.shape, MAX_VOXELS, "voxels")
        # tifffile, and so napari, saves three or four slices as the planes of one colour image.
        if series.axes.endswith("S") or series.ndim > 3:
            raise InputError(f"{path}: has colours or channels; save the labels as grey values")
        return series.asarray()

"""Reading an expert's depth map or painted labels."""

from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import check_size
from gpuskin.io.pixels import with_holes
from gpuskin.io.raster import open_raster
from gpuskin.io.stacks import MAX_SLICE_PIXELS, MAX_VOXELS


def read_truth(path: Path) -> np.ndarray:
    """Return a TIFF's values, ``(y, x)`` or ``(z, y, x)``. Any palette is ignored.

    In a map of floats, values that stand for no data become NaN.
    """
    raster = open_raster(path)
    if raster.format not in ("TIFF", "ImageJ"):
        raise InputError(f"{path}: is not a TIFF; save the depth map or the labels as one")
    check_size(path, (raster.frames, *raster.size), MAX_VOXELS, "voxels")
    # tifffile, and so napari, saves three or four slices as the planes of one colour image.
    if raster.channels > 1 and (raster.axes != "SYX" or raster.frames > 1):
        raise InputError(f"{path}: has colours or channels; save the labels as grey values")
    values = np.moveaxis(raster.read(MAX_SLICE_PIXELS), 3, 1).reshape(-1, *raster.size)
    if len(values) > 1:
        return values
    # One slice of labels must stay whole numbers, to be told from a map.
    is_map = values.dtype.kind == "f" or len(np.unique(values)) > 8
    return with_holes(values[0]) if is_map else values[0]

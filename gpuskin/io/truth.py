"""Reading an expert's depth map or painted labels."""

from pathlib import Path

import numpy as np
import tifffile

from gpuskin.errors import InputError
from gpuskin.io.files import TIFF_SUFFIXES, check_size, reading
from gpuskin.io.stacks import MAX_VOXELS


def read_truth(path: Path) -> np.ndarray:
    """Return a TIFF's values, ``(y, x)`` or ``(z, y, x)``. Any palette is ignored."""
    if path.exists() and path.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{path}: is not a TIFF; save the depth map or the labels as one")
    with reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        # A program that appends one page at a time may mark each as an image of its own.
        pages = [one for one in tiff.series if one.shape == series.shape and one.ndim == 2]
        shape = (len(pages), *series.shape) if len(pages) > 1 else series.shape
        check_size(path, shape, MAX_VOXELS, "voxels")
        # tifffile, and so napari, saves three or four slices as the planes of one colour image.
        if series.axes.endswith("S") or sum(size > 1 for size in shape) > 3:
            raise InputError(f"{path}: has colours or channels; save the labels as grey values")
        values = np.stack([one.asarray() for one in pages]) if pages else series.asarray()
        return values.squeeze()

"""Depth maps of lesions, and their holes."""

from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import decode_image
from gpuskin.io.photos import MAX_PHOTO_PIXELS, MaskFolder, is_mask_name

# What scanners write where they measured nothing, beside NaN.
NO_DATA = (0, 65535, -9999)


def read_depth_map(path: Path) -> np.ndarray:
    """Read a grey TIFF or PNG as ``float32 (y, x)`` in its own units, with NaN at holes.

    A value of `NO_DATA` marks a hole where it lies far from all the others. So a map of heights
    may well pass through 0, or have its skin there.
    """
    pixels = decode_image(path, MAX_PHOTO_PIXELS)
    if pixels.ndim == 3:
        if pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
            raise InputError(f"{path}: is a coloured picture; export the depths as float or 16 bit")
        pixels = pixels[..., 0]
    depth = pixels.astype(np.float32)
    depth[~(np.abs(depth) < 1e30)] = np.nan
    others = depth[np.isfinite(depth) & ~np.isin(depth, NO_DATA)]
    if others.size:
        low, high = others.min(), others.max()
        for value in NO_DATA:
            marked = depth == value
            apart = max(low - value, value - high) > (high - low) / 20
            if apart and (value != 0 or marked.sum() < others.size):
                depth[marked] = np.nan
    return depth


class DepthFolder:
    """The depth maps in a folder, named as their images' stems and then ``_depth`` or nothing."""

    def __init__(self, folder: Path) -> None:
        self._files = MaskFolder(folder)

    def find(self, image: Path) -> Path:
        """Return the depth map of `image`."""
        folder = self._files.folder
        try:
            found = self._files.find(image.with_name(f"{image.stem}_depth.map"))
            found = found or self._files.find(image)
        except InputError as error:
            raise InputError(f"{image}: has several depth maps in {folder}; keep one") from error
        if found is None or (is_mask_name(found) and found.stem.lower() != image.stem.lower()):
            raise InputError(
                f"{image}: has no depth map in {folder}; name it {image.stem}_depth.tif"
            )
        return found

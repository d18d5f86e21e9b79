"""The mask of the part of a stack's field that is measured."""

from pathlib import Path

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.masks import two_colours
from gpuskin.io.pixels import has_inverting_ramp, through_palette
from gpuskin.io.raster import open_image
from gpuskin.io.stacks import MAX_SLICE_PIXELS


def read_region(path: Path, shape: tuple[int, ...], footer_rows: int = 0) -> np.ndarray:
    """Return where the mask at `path` is set, as ``bool (y, x)``.

    A pixel is set unless it is black or transparent. Unlike a lesion's mask, a region may be a
    frame around a hole, so nothing is inferred from its shape. A mask that was painted on a whole
    slice loses the `footer_rows` that the slices of `shape` have lost.
    """
    raster = open_image(path)
    samples = raster.read(MAX_SLICE_PIXELS)[0]
    # ImageJ shows a mask's 255 as black, through an inverting lookup table.
    if not has_inverting_ramp(raster):
        samples = through_palette(raster, samples)
    channels = 3 if samples.shape[2] >= 3 else 1
    colours, alpha = np.nan_to_num(samples[..., :channels]), samples[..., channels:]
    colours = colours * (alpha > 0) if alpha.any() else colours
    try:
        dark, light = sorted(
            one.max() for one in two_colours(path, colours, raster.format == "JPEG")
        )
    except InputError as error:
        raise InputError(f"{path}: is not a mask; save the region in white on black") from error
    if light / 2 < dark < light or (dark == light and np.ptp(colours, axis=(0, 1)).any()):
        raise InputError(f"{path}: has no black background; save the region in white on black")
    region = colours.max(axis=2) > light / 2
    return region[: shape[0]] if len(region) == shape[0] + footer_rows else region

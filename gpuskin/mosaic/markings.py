"""What the microscope's software burns into every tile: footers and scale bars."""

import numpy as np
from scipy import ndimage

SAMPLED_TILES = 12
MAX_FOOTER_SHARE = 0.3
MAX_OVERLAY_SHARE = 0.1
# Burnt-in pixels vary from tile to tile by less than this share of what the scene does.
FIXED_SPREAD = 0.03
# JPEG's ringing beside them varies more, for up to a block.
RINGING_SPREAD, JPEG_BLOCK = 0.5, 8


def spread_between(tiles: np.ndarray) -> np.ndarray:
    """Return each pixel's range over some of the ``(n, y, x)`` tiles, as a share of the usual."""
    sample = tiles[np.linspace(0, len(tiles) - 1, min(len(tiles), SAMPLED_TILES)).astype(int)]
    # An empty tile may have been written without the markings.
    detail = np.array([tile[::4, ::4].std() for tile in sample])
    sample = sample[detail >= 0.1 * np.median(detail)]
    spread = np.ptp(sample, axis=0).astype(np.float32)
    usual = np.median(spread[::4, ::4])
    return spread / usual if usual > 0 else np.ones_like(spread)


def footer_rows(spread: np.ndarray) -> int:
    """Count the bottom rows that hold burnt-in text, from `spread_between`.

    The text may differ from tile to tile, so only its background has to stay the same.
    """
    spread = spread[::-1][: int(MAX_FOOTER_SHARE * len(spread)) + JPEG_BLOCK]
    fixed = (spread[:-JPEG_BLOCK] <= FIXED_SPREAD).mean(axis=1)
    # Rows of text may lie between plain ones, but rows of the scene may not.
    ends = np.flatnonzero((fixed > 0.6) & np.logical_and.accumulate(fixed > 0.25))
    if len(ends) == 0:
        return 0
    rows = int(ends[-1]) + 1
    ringing = np.median(spread[rows : rows + JPEG_BLOCK], axis=1) < RINGING_SPREAD
    return rows + int(np.logical_and.accumulate(ringing).sum())


def overlay_mask(spread: np.ndarray) -> np.ndarray | None:
    """Return where a scale bar or label covers the scene in every tile, or None."""
    fixed = spread <= FIXED_SPREAD
    # Single pixels agree by chance, but not small blocks of them.
    solid = ndimage.minimum_filter(fixed, (2, 6), mode="constant")
    if not solid.any():
        return None
    mask = ndimage.maximum_filter(solid, 2 * JPEG_BLOCK - 3)
    return mask if mask.mean() <= MAX_OVERLAY_SHARE else None

"""What the microscope adds to every tile: footers, scale bars and a detector's stripes."""

import numpy as np
from scipy import ndimage

SAMPLED_TILES = 12
MAX_FOOTER_SHARE = 0.3
MAX_OVERLAY_SHARE = 0.1
# Burnt-in pixels vary from tile to tile by less than this share of what the scene does.
FIXED_SPREAD = 0.03
# JPEG's ringing beside them varies more, for up to a block.
RINGING_SPREAD, JPEG_BLOCK = 0.5, 8
# A tile with under this share of the usual detail is empty.
EMPTY_DETAIL = 0.1
# Shares of a row's pixels that stay the same: in a plain row, a row of background, a row of text.
PLAIN_ROW, BACKGROUND_ROW, TEXT_ROW = 0.9, 0.6, 0.4
# The fewest tiles in which an overlay, and its thin strokes, can be told from the scene.
MIN_TILES, MIN_TILES_FOR_STROKES = 3, 6
# The tiles' mean has stripes if it varies this many times as much as the scene alone explains.
STRIPE_VARIANCE = 3


def spread_between(tiles: np.ndarray) -> np.ndarray:
    """Return each pixel's range over some of the ``(n, y, x)`` tiles, as a share of the usual."""
    sample = tiles[np.linspace(0, len(tiles) - 1, min(len(tiles), SAMPLED_TILES)).astype(int)]
    # An empty tile may have been written without the markings.
    detail = np.array([tile[::4, ::4].std() for tile in sample])
    sample = sample[detail >= EMPTY_DETAIL * np.median(detail)]
    spread = np.ptp(sample, axis=0).astype(np.float32)
    usual = np.median(spread[::4, ::4])
    return spread / usual if usual > 0 else np.ones_like(spread)


def footer_rows(spread: np.ndarray) -> int:
    """Count the bottom rows that hold burnt-in text, from `spread_between`.

    The text may differ from tile to tile, so only its background has to stay the same.
    """
    limit = int(MAX_FOOTER_SHARE * len(spread))
    spread = spread[::-1][: limit + JPEG_BLOCK]
    fixed = (spread <= FIXED_SPREAD).mean(axis=1)
    # A footer ends on a plain row, and at least a quarter of it is background.
    plain = (spread <= RINGING_SPREAD / 2).mean(axis=1) > PLAIN_ROW
    solid = np.cumsum(fixed > BACKGROUND_ROW) >= np.arange(1, len(fixed) + 1) / 4
    ends = np.flatnonzero((plain & solid)[:limit])
    if len(ends) == 0:
        return 0
    rows = int(ends[-1]) + 1
    rows += _leading(fixed[rows:limit] > TEXT_ROW)
    return rows + _leading(np.median(spread[rows : rows + JPEG_BLOCK], axis=1) < RINGING_SPREAD)


def _leading(flags: np.ndarray) -> int:
    return int(np.logical_and.accumulate(flags).sum())


def overlay_mask(spread: np.ndarray, count: int) -> np.ndarray | None:
    """Return where a scale bar or label covers the scene in all `count` tiles, or None."""
    if count < MIN_TILES:
        return None
    # A pixel can stay the same by chance, so a whole block must. More tiles allow a looser test.
    many = count >= MIN_TILES_FOR_STROKES
    fixed, block = (
        (spread <= RINGING_SPREAD / 2, (2, 3)) if many else (spread <= FIXED_SPREAD, (2, 6))
    )
    solid = ndimage.minimum_filter(fixed, block, mode="constant")
    if not solid.any():
        return None
    # A label's strokes are too thin to be solid, but lie beside its bar.
    near = ndimage.maximum_filter(solid, max(len(spread) // 8, 2 * JPEG_BLOCK))
    strokes = ndimage.minimum_filter(fixed, (2, 1)) | ndimage.minimum_filter(fixed, (1, 2))
    mask = ndimage.maximum_filter(solid | (strokes & near & many), JPEG_BLOCK + 1)
    return mask if mask.mean() <= MAX_OVERLAY_SHARE else None


def fixed_stripes(tiles: np.ndarray) -> np.ndarray | None:
    """Return the ``(y, x)`` rows and columns that a detector adds to every tile, or None."""
    if len(tiles) < 2:
        return None
    profiles = []
    for axis in (2, 1):
        means = tiles.mean(axis=axis, dtype=np.float32)
        # Stripes are in the steps from line to line that all tiles share. The scene's differ.
        steps = np.diff(means, axis=1)
        chance = steps.var(axis=0, ddof=1).mean() / len(tiles)
        striped = steps.mean(axis=0).var() > STRIPE_VARIANCE * chance
        profiles.append((means.mean(axis=0) - means.mean()) * striped)
    return np.add.outer(*profiles) if any(map(np.any, profiles)) else None

"""The texture bank over an image of any size, one block at a time."""

import itertools
import math

import numpy as np
import scipy.fft
from scipy import ndimage

from gpuskin import ops
from gpuskin.backend import Array, Backend, thread_count, to_host
from gpuskin.ops.texture.gabor import WINDOW_REACH

BLOCK_PIXELS = 1600
# Blocks in memory at once, however many cores there are.
MAX_BLOCKS = 8
BYTES_PER_PIXEL = 64
# A cell is empty if it is flat, or has under this share of the brighter cells' light.
DARK, BRIGHT_PERCENTILE, FLAT_VARIANCE = 0.1, 90, 0.5
# Only the log-Gabor filters see past a cell, so only they are run over the halo.
_WIDE = [index for index, name in enumerate(ops.FEATURE_NAMES) if name.startswith("gabor_")]
_LOCAL = [index for index in range(len(ops.FEATURE_NAMES)) if index not in _WIDE]


def _split(cells: int, most: int, rim: int) -> tuple[int, int]:
    """Return how many equal blocks cover `cells` with the least work, and the cells in each."""
    fewest = -(-cells // most)
    options = [(count, -(-cells // count)) for count in range(fewest, 2 * fewest + 1)]
    return min(options, key=lambda split: split[0] * scipy.fft.next_fast_len(split[1] + 2 * rim))


def _mirrored(image: np.ndarray, corner: np.ndarray, shape: np.ndarray) -> np.ndarray:
    start, stop = np.maximum(corner, 0), np.minimum(corner + shape, image.shape)
    inside = image[start[0] : stop[0], start[1] : stop[1]]
    return np.pad(inside, np.column_stack([start - corner, corner + shape - stop]), "symmetric")


def stream_features(
    backend: Backend, image: np.ndarray, cell: int, block: int = BLOCK_PIXELS
) -> np.ndarray:
    """Compute every texture feature of each square cell of a host ``uint8`` image.

    Each block is read with a halo as wide as the filters reach, and the image is mirrored past
    its edges, so cells at the right and bottom are whole.

    Returns
    -------
    ndarray of float32, (features, rows, cols)
        In the order of `ops.FEATURE_NAMES`.
    """
    halo = math.ceil(WINDOW_REACH / cell)
    cells = [-(-size // cell) for size in image.shape]
    most = max(block // cell - 2 * halo - 2, 1)
    counts, core = np.transpose([_split(size, most, halo + 1) for size in cells])
    origins = [np.array(index) * core for index in itertools.product(*map(range, counts))]
    origins = [origin for origin in origins if (origin < cells).all()]
    maps = np.empty((len(ops.FEATURE_NAMES), *cells), np.float32)
    rim = halo * cell
    wide, local = ([ops.FEATURE_NAMES[index] for index in part] for part in (_WIDE, _LOCAL))

    def compute(blocks: Array) -> Array:
        parts = [
            ops.texture_features(blocks, cell, wide).values[:, halo:-halo, halo:-halo],
            ops.texture_features(blocks[:, rim:-rim, rim:-rim], cell, local).values,
        ]
        return backend.xp.concatenate(parts, axis=-1)

    group = MAX_BLOCKS - MAX_BLOCKS % min(thread_count(), MAX_BLOCKS)
    for first in range(0, len(origins), group):
        batch = origins[first : first + group]
        blocks = np.stack(
            [_mirrored(image, (at - halo) * cell, core * cell + 2 * rim) for at in batch]
        )
        values = to_host(
            backend.map_batches(
                compute, backend.put(blocks), item_bytes=blocks[0].size * BYTES_PER_PIXEL
            )
        )
        for (top, left), found in zip(batch, values, strict=True):
            found = found[: cells[0] - top, : cells[1] - left]
            maps[_WIDE + _LOCAL, top : top + core[0], left : left + core[1]] = np.moveaxis(
                found, -1, 0
            )
    return maps


def empty_cells(image: np.ndarray, cell: int, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Mark cells that show no skin, or that a blank tile or the mosaic's ragged edge cuts into."""
    flat = variance < FLAT_VARIANCE
    if flat.all():
        return flat
    dark = DARK * np.percentile(mean[~flat], BRIGHT_PERCENTILE)
    empty = flat | ((mean < dark) & (variance < dark**2))
    beside = ndimage.binary_dilation(empty, np.ones((3, 3)), border_value=1) & ~empty
    rows, columns = np.nonzero(beside)
    y, x = (
        np.minimum(index[:, None] * cell + np.arange(cell), size - 1)
        for index, size in zip((rows, columns), image.shape, strict=True)
    )
    whole = (np.diff(y) > 0).all(axis=1) & (np.diff(x) > 0).all(axis=1)
    # Tiles have straight edges, so a cell that one cuts has half a side dark or flat.
    for end, half in itertools.product(([0], [-1]), np.array_split(np.arange(cell), 2)):
        for line in (image[y[:, end], x[:, half]], image[y[:, half], x[:, end]]):
            empty[rows, columns] |= (line.max(axis=1) < dark) | (np.ptp(line, axis=1) == 0) & whole
    return empty

"""The texture bank over an image of any size, one block at a time."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from scipy import ndimage

from gpuskin import ops
from gpuskin.backend import Array, Backend, backend_for, falls_back, to_host
from gpuskin.errors import InputError, require_positive
from gpuskin.mosaic.descriptors import Descriptors, descriptors_of
from gpuskin.ops.grey import as_images
from gpuskin.ops.texture.gabor import WAVELENGTHS, WINDOW_REACH, inner_features

CELL_UM = 25.0
MIN_CELL_PIXELS, MAX_CELL_PIXELS = 16, 512
MAX_CELLS = 2**19
# A block's side fits the cache. With large cells it grows, or most of it would be halo.
BLOCK_PIXELS, MAX_BLOCK_PIXELS, MIN_BLOCK_CELLS = 1000, 2000, 10
# The most blocks in memory at a time, however many cores there are.
BLOCKS_AT_ONCE = 32
BYTES_PER_PIXEL = 64
# A cell is empty if it is flat, or has under this share of the brighter cells' light.
DARK, BRIGHT_PERCENTILE, FLAT_VARIANCE = 0.1, 90, 0.5
# Only the log-Gabor filters see past a cell, so only they are run over the halo.
_WIDE = [index for index, name in enumerate(ops.FEATURE_NAMES) if name.startswith("gabor_")]
_LOCAL = [index for index in range(len(ops.FEATURE_NAMES)) if index not in _WIDE]


@dataclass(frozen=True)
class Cells:
    """The features of each square cell of an image, from its top left corner; on the host.

    Attributes
    ----------
    features : ndarray of float32, (features, rows, cols)
        In the order of `ops.FEATURE_NAMES`; NaN in empty cells.
    shape : (int, int)
        Of the image, px.
    cell : int
        A cell's side, px.
    pixel_size : float
        µm.
    """

    features: np.ndarray
    shape: tuple[int, ...]
    cell: int
    pixel_size: float

    @cached_property
    def descriptors(self) -> Descriptors:
        """What the cells that are not empty are clustered by."""
        return descriptors_of(self.features)

    @property
    def areas(self) -> np.ndarray:
        """Each cell's area within the image in µm², ``(rows, cols)``; 0 if it is empty."""
        sides = (np.minimum(size - np.arange(0, size, self.cell), self.cell) for size in self.shape)
        return np.outer(*sides) * self.pixel_size**2 * np.isfinite(self.features[0])


@falls_back
def measure_cells(
    image: Array, pixel_size: float, cell_size: float = CELL_UM, device: str = "auto"
) -> Cells:
    """Measure the texture all over a large image.

    Parameters
    ----------
    image : array, (y, x)
        Types other than ``uint8`` pass through `gpuskin.ops.to_uint8`.
    pixel_size : float
        µm.
    cell_size : float
        A cell's side in µm. It is rounded to whole pixels, and to at least 16.
    device : {"auto", "cpu", "gpu"}

    Returns
    -------
    Cells
    """
    require_positive(pixel_size=pixel_size, cell_size=cell_size)
    image = as_images(image, 2)
    backend, image = backend_for(device, image, like="texture"), to_host(image)
    cell = _cell_pixels(image.shape, cell_size / pixel_size)
    image = eight_bits(image)
    with backend.active():
        features = stream_features(backend, image, cell)
    moments = (features[ops.FEATURE_NAMES.index(f"moment_{n}")] for n in ("mean", "variance"))
    empty = empty_cells(image, cell, *moments)
    if empty.all():
        raise InputError("has no cells that are not empty; it is flat, or shows no skin")
    features[:, empty] = np.nan
    return Cells(features, image.shape, cell, pixel_size)


def eight_bits(image: np.ndarray) -> np.ndarray:
    """Apply `ops.to_uint8` to a large host image, with no temporary of its size."""
    if image.dtype == np.uint8:
        return image
    levels, result = ops.grey_range(image), np.empty(image.shape, np.uint8)
    for top in range(0, len(image), 256):
        result[top : top + 256] = ops.to_uint8(image[top : top + 256], levels)
    return result


def _cell_pixels(shape: tuple[int, ...], wanted: float) -> int:
    if wanted > MAX_CELL_PIXELS:
        raise InputError(
            f"a cell would be {wanted:.0f} px wide, past {MAX_CELL_PIXELS}; lower --cell-size"
        )
    cell = max(round(wanted), MIN_CELL_PIXELS)
    if min(shape) < cell:
        raise InputError(f"at {shape[1]}×{shape[0]} px, it is narrower than a cell of {cell} px")
    if shape[0] * shape[1] > MAX_CELLS * cell**2:
        raise InputError(f"holds more than {MAX_CELLS:,} cells of {cell} px; raise --cell-size")
    return cell


def _split(cells: int, most: int, halo: int) -> int:
    """Return the block size, in cells and without the halo, that covers `cells` fastest."""
    sides = {scipy.fft.next_fast_len(core + 2 * halo, real=True) for core in range(1, most + 1)}
    return min(sides, key=lambda side: side * -(-cells // (side - 2 * halo))) - 2 * halo


def _mirrored(image: np.ndarray, corner: np.ndarray, shape: np.ndarray) -> np.ndarray:
    start, stop = np.maximum(corner, 0), np.minimum(corner + shape, image.shape)
    inside = image[start[0] : stop[0], start[1] : stop[1]]
    return np.pad(inside, np.column_stack([start - corner, corner + shape - stop]), "symmetric")


def stream_features(
    backend: Backend, image: np.ndarray, cell: int, block: int | None = None
) -> np.ndarray:
    """Compute every texture feature of each square cell of a host ``uint8`` image.

    Each block is read with a halo as wide as the filters reach, and the image is mirrored past
    its edges, so cells at the right and bottom are whole.

    Returns
    -------
    ndarray of float32, (features, rows, cols)
        In the order of `ops.FEATURE_NAMES`.
    """
    block = block or min(max(BLOCK_PIXELS, MIN_BLOCK_CELLS * cell), MAX_BLOCK_PIXELS)
    halo = math.ceil(WINDOW_REACH / cell)
    cells = [-(-size // cell) for size in image.shape]
    core = np.array([_split(size, max(block // cell - 2 * halo, 1), halo) for size in cells])
    origins = np.array(list(itertools.product(*map(range, (0, 0), cells, core))))
    maps = backend.xp.empty((*cells, len(ops.FEATURE_NAMES)), np.float32)
    (rows, columns), rim = core.tolist(), halo * cell
    local, shape = [ops.FEATURE_NAMES[index] for index in _LOCAL], core * cell + 2 * rim

    def compute(batch: np.ndarray) -> Array:
        blocks = backend.put(np.stack([_mirrored(image, at * cell - rim, shape) for at in batch]))
        wide = inner_features(blocks.astype(np.float32), cell, halo, (rows, columns), WAVELENGTHS)
        # Cutting the blocks into rows of cells lets each batch fit the cache.
        strips = blocks[:, rim:-rim, rim:-rim].reshape(-1, cell, columns * cell)
        own = ops.texture_features(strips, cell, local).values.reshape(
            len(batch), rows, columns, -1
        )
        return backend.xp.concatenate([*wide, own], axis=-1)

    for first in range(0, len(origins), BLOCKS_AT_ONCE):
        batch = origins[first : first + BLOCKS_AT_ONCE]
        item_bytes = int(shape.prod()) * BYTES_PER_PIXEL
        values = backend.map_batches(compute, batch, item_bytes=item_bytes)
        for (top, left), found in zip(batch.tolist(), values, strict=True):
            part = maps[top : top + rows, left : left + columns]
            part[...] = found[: part.shape[0], : part.shape[1]]
    return np.moveaxis(to_host(maps), -1, 0).take(np.argsort(_WIDE + _LOCAL), axis=0)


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

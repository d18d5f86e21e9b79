"""Painting the tiles into one image, block by block."""

import math

import numpy as np

from gpuskin.backend import Array, Backend, to_host

# A CPU's block stays in its cache. A GPU's is large, since each costs a wait.
BLOCKS = {"cpu": (128, 2048), "gpu": (2048, 16384)}
# Below any ordinary weight: such pixels show only where no other tile reaches.
OVERLAY_WEIGHT, DOUBTFUL_WEIGHT = 1e-19, 1e-24


def _ramp(size: int, overlap: float, steepness: float) -> np.ndarray:
    inside = np.minimum(np.arange(size), np.arange(size)[::-1])
    return np.exp(steepness * (np.minimum(inside / max(overlap, 1), 1) - 1)).astype(np.float32)


def _places(size: int, nodes: int) -> np.ndarray:
    """Return where each of `size` pixels lies among even nodes, from 0."""
    return ((np.arange(size) + 0.5) / size * (nodes - 1)).astype(np.float32)


def _gains_across(corrections: np.ndarray, width: int, channels: int) -> np.ndarray:
    """Spread each row of ``(n, k, k)`` nodes over `width` pixels of so many `channels`."""
    nodes = corrections.shape[2]
    shares = np.maximum(1 - np.abs(_places(width, nodes) - np.arange(nodes)[:, None]), 0)
    return corrections.astype(np.float32) @ shares.astype(np.float32).repeat(channels, axis=1)


def blend(
    backend: Backend,
    tiles: np.ndarray,
    corners: np.ndarray,
    corrections: np.ndarray,
    overlaps: np.ndarray,
    doubtful: np.ndarray,
    overlay: np.ndarray | None,
    white: float,
    steepness: float,
) -> np.ndarray:
    """Return the mosaic on the host, in the tiles' type, and 0 where no tile lies.

    Parameters
    ----------
    backend : Backend
    tiles : ndarray, (n, y, x) or (n, y, x, 3)
    corners : ndarray of int, (n, 2)
        Whole pixels, since interpolation would blur each tile by a different amount.
    corrections : ndarray, (n, k, k)
        As in `Levels`.
    overlaps : ndarray, (2,)
        The usual overlap down and across, px.
    doubtful : ndarray of bool, (n,)
        Tiles that give way to their neighbours.
    overlay : ndarray of bool, (y, x), or None
        Pixels of every tile that do.
    white : float
        The highest value to write.
    steepness : float
        As in `StitchParameters`.
    """
    xp, size = backend.xp, np.array(tiles.shape[1:3])
    image = np.zeros((*(corners.max(axis=0) + size), *tiles.shape[3:]), tiles.dtype)
    weight = np.outer(*(_ramp(size[axis], overlaps[axis], steepness) for axis in (0, 1)))
    if overlay is not None:
        weight[overlay] = OVERLAY_WEIGHT
    # A row's channels lie side by side, so colour tiles are painted as wider grey ones.
    channels, block_shape = math.prod(tiles.shape[3:]), BLOCKS[backend.device]
    weight = weight.repeat(channels, axis=1)
    weights = backend.put(weight), backend.put(np.minimum(weight, DOUBTFUL_WEIGHT))
    places = backend.put(_places(size[0], corrections.shape[1]))
    gains = backend.put(_gains_across(corrections, size[1], channels))
    stored = tiles.dtype if tiles.dtype in (np.uint8, np.uint16) else np.float32
    rounding = 0.0 if tiles.dtype.kind == "f" else 0.5

    def paint_block(origin: tuple[int, int], sums: Array, painted: Array) -> None:
        block = image[tuple(map(slice, origin, np.add(origin, block_shape)))]
        offsets = corners - origin
        for tile in np.flatnonzero(((offsets < block.shape[:2]) & (offsets > -size)).all(axis=1)):
            top, left = offsets[tile].tolist()
            rows = slice(max(-top, 0), len(block) - top)
            pixels = np.ascontiguousarray(tiles[tile, rows], stored)
            backend.kernels.paint_rows(
                backend.put(pixels.reshape(len(pixels), -1)),
                weights[int(doubtful[tile])][rows],
                places[rows],
                gains[int(tile)],
                left * channels,
                sums[max(top, 0) :][: len(pixels)],
            )
        backend.kernels.finish_rows(sums, rounding, float(white), painted)
        block[:] = to_host(painted)[:, : block[0].size].reshape(block.shape)

    def paint_band(top: int) -> None:
        # The blocks share their buffers, since fresh memory costs more than the painting does.
        height, width = np.minimum(block_shape, (len(image) - top, image.shape[1])).tolist()
        sums = xp.zeros((height, 2, width * channels), xp.float32)
        painted = xp.empty((height, width * channels), stored)
        for left in range(0, image.shape[1], width):
            paint_block((top, left), sums, painted)

    with backend.active():
        backend.each(paint_band, range(0, len(image), block_shape[0]))
    return image

"""Painting the tiles into one image, block by block."""

import itertools

import numpy as np

from gpuskin.backend import Array, Backend, thread_map, to_host

BLOCK = (128, 2048)
# Below any ordinary weight: such pixels show only where no other tile reaches.
OVERLAY_WEIGHT, DOUBTFUL_WEIGHT, NO_WEIGHT = 1e-19, 1e-24, 1e-32


def _ramp(size: int, overlap: float, steepness: float) -> np.ndarray:
    inside = np.minimum(np.arange(size), np.arange(size)[::-1])
    return np.exp(steepness * (np.minimum(inside / max(overlap, 1), 1) - 1)).astype(np.float32)


def _interpolation(size: int, nodes: int) -> np.ndarray:
    """Return the ``(size, nodes)`` matrix that spreads values at even nodes over the pixels."""
    places = (np.arange(size)[:, None] + 0.5) / size * (nodes - 1)
    return np.maximum(1 - np.abs(places - np.arange(nodes)), 0).astype(np.float32)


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
    weights = backend.put(weight), backend.put(np.minimum(weight, DOUBTFUL_WEIGHT))
    down, across = (backend.put(_interpolation(side, corrections.shape[1])) for side in size)
    across = xp.ascontiguousarray(across.T)
    factors = backend.put(corrections.astype(np.float32))

    def each_channel(values: Array) -> Array:
        return values[..., None] if tiles.ndim == 4 else values

    def paint(origin: tuple[int, ...]) -> None:
        block = image[_box(np.array(origin), np.add(origin, BLOCK))]
        starts = np.maximum(corners, origin)
        stops = np.minimum(corners + size, np.add(origin, block.shape[:2]))
        with backend.active():
            total = xp.zeros(block.shape, xp.float32)
            cover = xp.full(block.shape[:2], NO_WEIGHT, xp.float32)
            for tile in np.flatnonzero((starts < stops).all(axis=1)).tolist():
                source = _box(starts[tile] - corners[tile], stops[tile] - corners[tile])
                target = _box(starts[tile] - origin, stops[tile] - origin)
                share = weights[int(doubtful[tile])][source]
                factor = down[source[0]] @ factors[tile] @ across[:, source[1]]
                factor *= share
                pixels = backend.put(tiles[tile][source]).astype(xp.float32)
                pixels *= each_channel(factor)
                total[target] += pixels
                cover[target] += share
            total /= each_channel(cover)
            if tiles.dtype.kind != "f":
                total += 0.5
            block[:] = to_host(xp.clip(total, 0, white, out=total).astype(tiles.dtype))

    thread_map(paint, itertools.product(*map(range, (0, 0), image.shape, BLOCK)))
    return image


def _box(start: np.ndarray, stop: np.ndarray) -> tuple[slice, ...]:
    return tuple(map(slice, start.tolist(), stop.tolist()))

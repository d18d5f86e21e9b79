"""Co-occurrence properties of each tile, with matrices that never leave the L1 cache."""

import numpy as np

from gpuskin_kernels.cpu.compile import kernel


@kernel
def _pair_cells(
    first: np.ndarray, second: np.ndarray, levels: int, count: int, cells: np.ndarray
) -> None:
    """Fold each pair into the upper triangle, which makes the matrix symmetric for free."""
    stride = np.uint16(levels)
    for i in range(count):
        low, high = min(first[i], second[i]), max(first[i], second[i])
        cells[i] = np.uint16(low) * stride + np.uint16(high)


@kernel
def _properties(
    counts: np.ndarray, weights: tuple, centre: int, pairs: int, out: np.ndarray
) -> None:
    """Reduce `counts` to the four properties, and clear it for the next tile."""
    squared_gap, closeness, multiplicity, level_sum = weights
    contrast = homogeneity = squares = first = second = np.float32(0)
    for i in range(len(counts)):
        count = np.float32(counts[i])
        counts[i] = 0
        contrast += count * squared_gap[i]
        homogeneity += count * closeness[i]
        squares += count * count * multiplicity[i]
        # Sums about the tile's own level stay exact in float32.
        offset = level_sum[i] - np.float32(centre)
        first += count * offset
        second += count * offset * offset
    # var(i + j) and var(i - j) give the variance and covariance of i and j.
    along = np.float64(second) / pairs - (np.float64(first) / pairs) ** 2
    across = np.float64(contrast) / pairs
    out[0] = across
    out[1] = np.sqrt(squares) / pairs
    out[2] = (along - across) / (along + across) if across > 0 else 1.0
    out[3] = homogeneity / pairs


@kernel
def _cell_weights(levels: int) -> np.ndarray:
    weights = np.empty((4, levels * levels), np.float32)
    for low in range(levels):
        for high in range(levels):
            cell = low * levels + high
            weights[0, cell] = (high - low) ** 2
            weights[1, cell] = 1 / (1 + (high - low) ** 2)
            weights[2, cell] = 1.0 if low == high else 0.5
            weights[3, cell] = low + high
    return weights


@kernel
def glcm(images: np.ndarray, tile: int, levels: int, out: np.ndarray) -> None:
    """Fill ``out (n, rows, cols, 4 properties, 4 angles)`` from ``uint8 images (n, y, x)``."""
    area = tile * tile
    grey = np.zeros(area + tile + 1, np.uint8)
    cells = np.empty((4, area), np.uint16)
    counts = np.zeros((4, levels * levels + 1), np.int32)
    weights = _cell_weights(levels)
    discard = levels * levels
    steps = (1, tile + 1, tile, tile - 1)
    for n in range(out.shape[0]):
        for row in range(out.shape[1]):
            for column in range(out.shape[2]):
                for y in range(tile):
                    source = images[n, row * tile + y, column * tile :]
                    target = grey[y * tile :]
                    for x in range(tile):
                        target[x] = source[x]
                lowest, highest, total = np.uint8(255), np.uint8(0), np.uint32(0)
                for i in range(area):
                    level = np.uint8((np.uint16(grey[i]) * np.uint16(levels)) >> 8)
                    grey[i] = level
                    lowest, highest = min(lowest, level), max(highest, level)
                    total = np.uint32(total + level)

                # Pair the tile as one long row, then discard the pairs that cross its edge.
                for angle in range(4):
                    _pair_cells(grey, grey[steps[angle] :], levels, area, cells[angle])
                for y in range(tile):
                    cells[0, y * tile + tile - 1] = cells[1, y * tile + tile - 1] = discard
                    cells[3, y * tile] = discard
                for i in range(area - tile):
                    # Four independent increments hide each other's latency.
                    counts[0, cells[0, i]] += 1
                    counts[1, cells[1, i]] += 1
                    counts[2, cells[2, i]] += 1
                    counts[3, cells[3, i]] += 1
                for i in range(area - tile, area):
                    counts[0, cells[0, i]] += 1

                used = slice(lowest * (levels + 1), highest * (levels + 1) + 1)
                for angle in range(4):
                    _properties(
                        counts[angle, used],
                        (weights[0, used], weights[1, used], weights[2, used], weights[3, used]),
                        2 * ((total + area // 2) // area),
                        (tile - 1) * (tile - angle % 2),
                        out[n, row, column, :, angle],
                    )
                    counts[angle, discard] = 0

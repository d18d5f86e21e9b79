"""Moments of each tile's wavelet details, for 16 tiles at a time."""

from typing import Any

import numpy as np

from gpuskin_kernels.constants import FLAT_VARIANCE
from gpuskin_kernels.cpu.compile import inlined, kernel
from gpuskin_kernels.simd.vectors import LANES, allocate, load, load_pixels, store, transpose, zeros


@kernel
def wavelet_moments(images: np.ndarray, tile: int, filters: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out (levels, n, rows, cols, 3, 4)`` from contiguous ``uint8 images (n, y, x)``.

    `filters` are a wavelet's low and high pass, ``(2, 4)``, and `tile` is at least 16. The details
    are horizontal, vertical and diagonal. Their moments are the last four of `tile_moments`.
    """
    levels, count, rows, columns = out.shape[:4]
    tiles, quarter = count * rows * columns, ((tile + 1) // 2) ** 2
    results = out.reshape(levels, tiles, 3, 4)
    approximation, halves = allocate(tile * tile), allocate(4 * quarter)
    details, sums = allocate(3 * quarter).reshape(3, -1), allocate(LANES)
    corners = np.empty(LANES, np.intp)
    for first in range(0, tiles, LANES):
        for lane in range(LANES):
            n, place = divmod(min(first + lane, tiles - 1), rows * columns)
            top = n * images.shape[1] + place // columns * tile
            corners[lane] = top * images.shape[2] + place % columns * tile
        for y in range(tile):
            for start in range(0, tile, LANES):
                x = min(start, tile - LANES)
                for lane in range(LANES):
                    store(sums, lane, load_pixels(images, corners[lane] + y * images.shape[2] + x))
                transpose(sums, 0, 1, approximation, y * tile + x)
        size = tile
        for level in range(levels):
            _analyse(approximation, size, filters, halves, details)
            size = (size + 1) // 2
            for detail in range(3):
                _moments(details[detail], size * size, sums, results[level, first:, detail])


@inlined
def _inputs(output: int, size: int) -> tuple[int, int, int, int]:
    """Return the four samples under the filter. It wraps, and an odd signal repeats its last."""
    centre, last = 2 * output, size - 1
    before = centre - 1 if output > 0 else last
    return centre + 2 if centre + 2 < size else 0, min(centre + 1, last), centre, before


@inlined
def _filtered(values: np.ndarray, at: Any, start: int, step: int, taps: Any) -> Any:
    return (
        load(values, start + at[0] * step) * taps[0]
        + load(values, start + at[1] * step) * taps[1]
        + load(values, start + at[2] * step) * taps[2]
        + load(values, start + at[3] * step) * taps[3]
    )


@kernel
def _analyse(
    approximation: np.ndarray, size: int, filters: np.ndarray, halves: np.ndarray, out: np.ndarray
) -> None:
    """Replace a square `approximation` by the next level's, and put its three details in `out`."""
    low = filters[0, 0], filters[0, 1], filters[0, 2], filters[0, 3]
    high = filters[1, 0], filters[1, 1], filters[1, 2], filters[1, 3]
    half = (size + 1) // 2
    horizontal, vertical, diagonal = out[0], out[1], out[2]
    for y in range(size):
        for x in range(half):
            at, target = _inputs(x, size), 2 * (y * half + x)
            store(halves, target, _filtered(approximation, at, y * size, 1, low))
            store(halves, target + 1, _filtered(approximation, at, y * size, 1, high))
    for y in range(half):
        at = _inputs(y, size)
        for x in range(half):
            store(approximation, y * half + x, _filtered(halves, at, 2 * x, 2 * half, low))
            store(horizontal, y * half + x, _filtered(halves, at, 2 * x, 2 * half, high))
            store(vertical, y * half + x, _filtered(halves, at, 2 * x + 1, 2 * half, low))
            store(diagonal, y * half + x, _filtered(halves, at, 2 * x + 1, 2 * half, high))


@inlined
def _moments(values: np.ndarray, area: int, sums: np.ndarray, out: np.ndarray) -> None:
    """Fill the first 16 rows of ``out (tiles, 4)``, or all that it has."""
    total = first = second = third = fourth = zeros()
    for i in range(area):
        total += load(values, i)
    mean = total * (1 / area)
    for i in range(area):
        deviation = load(values, i) - mean
        square = deviation * deviation
        first += abs(deviation)
        second += square
        third += square * deviation
        fourth += square * square
    for power, moment in enumerate((first, second, third, fourth)):
        store(sums, power, moment * (1 / area))
    for lane in range(min(LANES, len(out))):
        variance = sums[LANES + lane]
        flat = variance < FLAT_VARIANCE
        out[lane, 0] = variance
        out[lane, 1] = 0 if flat else sums[2 * LANES + lane] / (variance * np.sqrt(variance))
        out[lane, 2] = 0 if flat else sums[3 * LANES + lane] / (variance * variance) - 3
        out[lane, 3] = sums[lane]

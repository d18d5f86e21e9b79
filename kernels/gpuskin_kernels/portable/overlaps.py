"""Searching two tiles' facing strips for their overlap, and painting tiles into a mosaic."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.portable import (
    HALF,
    LOWEST,
    ONE,
    TWO,
    ZERO,
    barrier,
    blocks,
    lane_max,
    lane_min,
    lane_sum,
    lanes,
    twin,
)

SMALL = np.float32(1e-6)
# A peak further than this many px from the best one is its rival.
PEAK_RADIUS = 5
# Each pixel of an overlap adds at least this variance, so that empty strips give no evidence.
VARIANCE_FLOOR = np.float32(0.01)
# Far below the weight of any painted pixel.
NO_WEIGHT = np.float32(1e-32)


def _mirror(pixel: int, size: int) -> int:
    if 0 <= pixel < size:  # A division would cost more than all the rest of a box's mean.
        return pixel
    pixel = -1 - pixel if pixel < 0 else pixel
    pixel = pixel % (2 * size) if pixel >= 2 * size else pixel
    return min(pixel, 2 * size - 1 - pixel)


@twin(block_axes=2)
def box_means(images: Any, down: int, across: int, out: Any) -> None:
    """Average the pixels up to `down` rows and `across` columns away, mirrored past the edges.

    Sums are taken about the central pixel, so that a flat image stays exactly flat.
    """
    count, height, width = out.shape
    inner, area = max(width - 2 * across, 0), np.float32((2 * down + 1) * (2 * across + 1))
    for line in blocks(count * height):
        n, y = line // height, line % height
        centres, sums = images[n, y, across:], out[n, y, across:]
        for x in lanes(inner):
            sums[x] = ZERO
        for row in range(y - down, y + down + 1):
            for left in range(2 * across + 1):
                source = images[n, _mirror(row, height), left:]
                for x in lanes(inner):
                    sums[x] += source[x] - centres[x]
        for x in lanes(inner):
            sums[x] = centres[x] + sums[x] / area
        for edge in lanes(width - inner):
            x, total = edge if edge < across else edge + inner, ZERO
            for row in range(y - down, y + down + 1):
                source = images[n, _mirror(row, height)]
                for column in range(x - across, x + across + 1):
                    total += source[_mirror(column, width)] - images[n, y, x]
            out[n, y, x] = images[n, y, x] + total / area


@twin(block_axes=1)
def standardise_strips(strips: Any, clip: float, out: Any) -> None:
    """Take each row's and column's mean from ``strips (n, y, x)``, clip them, and scale to SD 1.

    `clip` is in mean absolute values. The result goes into the top left of ``out[:, 0]``, and its
    square into that of ``out[:, 1]``; the rest is left.
    """
    _, height, width = strips.shape
    area = np.float32(height * width)
    for n in blocks(len(out)):
        values, squares = out[n, 0], out[n, 1]
        column_sums = squares[0]  # Borrowed until the last pass.
        for x in lanes(width):
            column_sums[x] = ZERO
        for y in range(height):
            total = ZERO
            for x in lanes(width):
                total += strips[n, y, x]
            mean = lane_sum(total) / np.float32(width)
            for x in lanes(width):
                values[y, x] = strips[n, y, x] - mean
                column_sums[x] += values[y, x]
        total = ZERO
        for y in range(height):
            for x in lanes(width):
                values[y, x] -= column_sums[x] / np.float32(height)
                total += abs(values[y, x])
        scale, total = ONE / max(lane_sum(total) / area, SMALL), ZERO
        for y in range(height):
            for x in lanes(width):
                values[y, x] = min(max(values[y, x] * scale, -clip), clip)
                total += values[y, x] * values[y, x]
        scale = ONE / math.sqrt(max(lane_sum(total) / area, SMALL))
        for y in range(height):
            for x in lanes(width):
                values[y, x] *= scale
                squares[y, x] = values[y, x] * values[y, x]


def _mean_product(products: Any, depth: int, length: int, side: int, row: int, column: int) -> Any:
    row, offset = min(max(row, 0), depth - 1), min(max(column - side, -side), side)
    return products[depth - 1 - row, offset] / np.float32((row + 1) * (length - abs(offset)))


def _vertex(before: Any, top: Any, after: Any) -> Any:
    return min(max(HALF * (after - before) / max(TWO * top - before - after, SMALL), -ONE), ONE)


@twin(block_axes=1)
def best_overlaps(sums: Any, length: int, least: int, noise: float, room: Any, out: Any) -> None:
    """Pick each pair's overlap from the cyclic correlations of its `standardise_strips`.

    `sums` is ``(n, 2, y, x)``, and a strip is `length` long. `room` is scratch, ``(n, depth,
    2 * side + 1)``, whose shape gives the overlaps and sideways offsets to try. ``out (n, 4)``
    gets the overlap, which is sought from `least` rows on; the sideways offset; the correlation;
    and the evidence, which is cut in proportion if a rival peak passes `noise`. It is 0 at the
    largest overlap or offset, where the surface may still be rising.
    """
    _, depth, offsets = room.shape
    side = offsets // 2
    for n in blocks(len(out)):
        products, squares, evidence = sums[n, 0], sums[n, 1], room[n]
        best, place, total = LOWEST, (least - 1) * offsets, ZERO
        for row in range(depth):
            for column in lanes(offsets):
                y, x = depth - 1 - row, column - side
                # Where both strips are empty, noise gives little; where both hold one speck, much.
                floor = VARIANCE_FLOOR * np.float32((row + 1) * (length - abs(x)))
                value = products[y, x] / math.sqrt(abs(squares[y, x]) + floor)
                evidence[row, column] = value
                total += value * value
                if value > best and row >= least - 1:
                    best, place = value, row * offsets + column
        sd = math.sqrt(max(lane_sum(total) / np.float32(depth * offsets), SMALL))
        place = lane_min(place if best == lane_max(best) else depth * offsets - 1)
        top, left, rival = place // offsets, place % offsets, ZERO
        for row in range(depth):
            for column in lanes(offsets):
                if max(abs(row - top), abs(column - left)) > PEAK_RADIUS:
                    rival = max(rival, evidence[row, column])
        # A repeating pattern, such as JPEG's blocks, matches as well at many other offsets.
        rival = max(lane_max(rival) / sd, noise)
        barrier()
        peak = _mean_product(products, depth, length, side, top, left)
        above = _mean_product(products, depth, length, side, top - 1, left)
        below = _mean_product(products, depth, length, side, top + 1, left)
        before = _mean_product(products, depth, length, side, top, left - 1)
        after = _mean_product(products, depth, length, side, top, left + 1)
        out[n, 0] = np.float32(top + 1) + _vertex(above, peak, below)
        out[n, 1] = np.float32(left - side) + _vertex(before, peak, after)
        out[n, 2] = min(max(peak, ZERO), ONE)
        inside = top < depth - 1 and 0 < left < offsets - 1
        out[n, 3] = evidence[top, left] / sd * noise / rival if inside else ZERO


@twin(block_axes=1)
def paint_rows(pixels: Any, weights: Any, places: Any, gains: Any, left: int, out: Any) -> None:
    """Add rows of a tile, ``(y, x)``, to ``out (y, 2, width)``, from its column `left` on.

    ``out[:, 0]`` gets `pixels` times their gains and `weights`, and ``out[:, 1]`` the weights.
    Row ``y`` interpolates between the rows of ``gains (k, x)`` at ``places[y]``. What falls
    outside `out` is left out.
    """
    first = max(-left, 0)
    count = min(pixels.shape[1], out.shape[2] - left) - first
    for y in blocks(len(out)):
        node = np.int32(places[y])
        share = places[y] - np.float32(node)
        upper, lower = gains[node, first:], gains[min(node + 1, len(gains) - 1), first:]
        source, weight = pixels[y, first:], weights[y, first:]
        total, cover = out[y, 0, left + first :], out[y, 1, left + first :]
        for x in lanes(count):
            gain = upper[x] + share * (lower[x] - upper[x])
            total[x] += np.float32(source[x]) * (gain * weight[x])
            cover[x] += weight[x]


@twin(block_axes=1)
def finish_rows(sums: Any, rounding: float, white: float, out: Any) -> None:
    """Fill ``out (y, x)`` with the weighted means that `paint_rows` has summed, and clear `sums`.

    Each mean gets `rounding` added, and is kept within 0 to `white`. Unpainted pixels are 0.
    """
    for y in blocks(len(out)):
        total, cover, line = sums[y, 0], sums[y, 1], out[y]
        for x in lanes(len(line)):
            mean = total[x] / (cover[x] + NO_WEIGHT) + rounding
            mean = mean if mean > ZERO else ZERO
            line[x] = mean if mean < white else white
        for x in lanes(len(line)):
            total[x] = ZERO
        for x in lanes(len(line)):
            cover[x] = ZERO

"""The steps of a cross-correlation that lie between its filters and transforms."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.portable import (
    HALF,
    LOWEST,
    ONE,
    TWO,
    ZERO,
    blocks,
    lane_max,
    lane_min,
    lane_sum,
    lanes,
    threads,
    twin,
)

TINY = np.float32(1e-20)
# A quadric's top is believed this many pixels from the highest sample.
FURTHEST_SUMMIT = np.float32(1.5)


@twin(block_axes=1)
def mean_magnitudes(images: Any, stride: int, gain: float, out: Any) -> None:
    """Fill ``out (n,)`` with `gain` times the mean absolute value of every `stride`-th row."""
    rows = (images.shape[1] + stride - 1) // stride
    for n in blocks(len(out)):
        total = ZERO
        for y in range(rows):
            line = images[n, y * stride]
            for x in lanes(len(line)):
                total += abs(line[x])
        out[n] = gain * lane_sum(total) / np.float32(rows * images.shape[2])


@twin(block_axes=1)
def remove_strong_stripes(images: Any, share: float, out: Any) -> None:
    """Subtract the means of the rows and columns, in place, from the images that they dominate.

    They do so if they hold over `share` of an image's sum of squares. ``out (n, x)`` gets the
    columns' means. The images must have a mean near 0.
    """
    height, width = images.shape[1:]
    for n in blocks(len(out)):
        columns, squares, in_rows, in_columns = out[n], ZERO, ZERO, ZERO
        for x in lanes(width):
            columns[x] = ZERO
        for y in range(height):
            line, row_sum = images[n, y], ZERO
            for x in lanes(width):
                row_sum += line[x]
                squares += line[x] * line[x]
                columns[x] += line[x]
            row_sum = lane_sum(row_sum)
            in_rows += row_sum * row_sum / np.float32(width)
        for x in lanes(width):
            columns[x] /= np.float32(height)
            in_columns += columns[x] * columns[x] * np.float32(height)
        if in_rows + lane_sum(in_columns) > share * lane_sum(squares):
            for y in range(height):
                line, row_sum = images[n, y], ZERO
                for x in lanes(width):
                    row_sum += line[x] - columns[x]
                row_mean = lane_sum(row_sum) / np.float32(width)
                for x in lanes(width):
                    line[x] -= columns[x] + row_mean


@twin()
def zero_where_faint(images: Any, share: float, out: Any) -> None:
    """Set ``out[n]`` to 0 unless it passes `share` of the first pixel of image ``n``."""
    for n in threads(len(out)):
        if not out[n] > share * abs(images[n, 0, 0]):
            out[n] = ZERO


def _michelson(first: Any, second: Any) -> Any:
    return (abs(first) - abs(second)) / (abs(first) + abs(second) + TINY)


@twin(block_axes=2)
def edge_weights(images: Any, low: float, high: float, floor: float, out: Any) -> None:
    """Fill ``out (n, y - 2, x - 2)`` with 1 where the contrast across a pixel is under `low`.

    It falls towards 0 at a Michelson contrast of `high`, but no further than `floor`.
    """
    for line in blocks(out.shape[0] * out.shape[1]):
        n, y = line // out.shape[1], line % out.shape[1]
        for x in lanes(out.shape[2]):
            down = _michelson(images[n, y + 2, x + 1], images[n, y, x + 1])
            across = _michelson(images[n, y + 1, x + 2], images[n, y + 1, x])
            contrast = math.sqrt(down * down + across * across)
            out[n, y, x] = min(max((high - contrast) / (high - low), floor), ONE)


@twin(block_axes=1)
def weigh_and_centre(images: Any, weights: Any, down: Any, across: Any, out: Any) -> None:
    """Remove whole columns and rows from windowed `images`, multiply by `weights`, and centre.

    `down` and `across` are the window's profiles, each with a sum of 1. Every column loses its sum
    times `down`, and then every row its sum times `across`. The weighted image loses its sum times
    both. The result goes into the top left of `out`, whose rest is left. `images` is overwritten.
    """
    height, width = len(down), len(across)
    for n in blocks(len(out)):
        column_sums = out[n, 0]  # Borrowed until the last pass.
        for x in lanes(width):
            column_sums[x] = ZERO
        for y in range(height):
            for x in lanes(width):
                column_sums[x] += images[n, y, x]
        total = ZERO
        for y in range(height):
            line, weight, share, row_sum = images[n, y], weights[n, y], down[y], ZERO
            for x in lanes(width):
                row_sum += line[x] - column_sums[x] * share
            row_sum = lane_sum(row_sum)
            for x in lanes(width):
                line[x] = (line[x] - column_sums[x] * share - row_sum * across[x]) * weight[x]
                total += line[x]
        total = lane_sum(total)
        for y in range(height):
            share = total * down[y]
            for x in lanes(width):
                out[n, y, x] = images[n, y, x] - share * across[x]


@twin(block_axes=1)
def unit_spectra(spectra: Any, gains: Any, multiplicity: Any, out: Any) -> None:
    """Multiply ``spectra (n, y, x)`` by ``gains (y, x)``, and scale each to unit energy.

    Column ``x`` counts ``multiplicity[x]`` times in the energy.
    """
    height, width = gains.shape
    for n in blocks(len(out)):
        energy = ZERO
        for y in range(height):
            for x in lanes(width):
                value, gain = spectra[n, y, x], gains[y, x]
                power = value.real * value.real + value.imag * value.imag
                energy += power * gain * gain * multiplicity[x]
        scale = ONE / math.sqrt(max(lane_sum(energy), TINY))
        for y in range(height):
            for x in lanes(width):
                out[n, y, x] = spectra[n, y, x] * (gains[y, x] * scale)


@twin(block_axes=1)
def highest_samples(surfaces: Any, weights: Any, out: Any) -> None:
    """Find the first highest sample of each of ``surfaces (n, y, x)`` times ``weights (y, x)``.

    ``out (n, 3)`` gets its row and column, and the unweighted surface's sum of squares.
    """
    height, width = weights.shape
    for n in blocks(len(out)):
        best, place, squares = LOWEST, 0, ZERO
        for y in range(height):
            for x in lanes(width):
                squares += surfaces[n, y, x] * surfaces[n, y, x]
            for x in lanes(width):
                value = surfaces[n, y, x] * weights[y, x]
                if value > best:
                    best, place = value, y * width + x
        place = lane_min(place if best == lane_max(best) else height * width - 1)
        out[n, 0], out[n, 1] = np.float32(place // width), np.float32(place % width)
        out[n, 2] = lane_sum(squares)


@twin(block_axes=2)
def waves_near(
    samples: Any, axis: int, stride: int, waves: Any, roots: Any, weights: Any, out: Any
) -> None:
    """Fill ``out (n, pixels, waves)`` with the rows of an inverse transform along `axis`.

    The pixels are centred on `highest_samples`, which lie `stride` apart. `roots` are those of
    unity, one for each pixel of the whole axis. Each wave is multiplied by its weight.
    """
    side = out.shape[1]
    for line in blocks(len(out) * side):
        n, near = line // side, line % side
        pixel = np.int32(samples[n, axis]) * stride + near - side // 2
        for wave in lanes(len(waves)):
            out[n, near, wave] = roots[pixel * waves[wave] % len(roots)] * weights[wave]


def _shared(patch: Any, overlap: Any, top: int, left: int, row: int, column: int) -> Any:
    """Return a patch's correlation for a unit of the area that the frames have in common."""
    share = overlap[(top + row) % overlap.shape[0], (left + column) % overlap.shape[1]]
    return patch[row, column].real / share


@twin()
def summits(
    patches: Any,
    samples: Any,
    stride: int,
    overlap: Any,
    evidence: Any,
    total_overlap: float,
    binning: float,
    out: Any,
) -> None:
    """Fit a quadric to the top of each of ``patches (n, 5, 5)`` around `highest_samples`.

    ``out (n, 4)`` gets its shift (dy, dx) times `binning`, its height within 0 to 1, and the
    highest pixel's `evidence` over the surface's noise. `overlap` is given at every shift.
    """
    height, width = overlap.shape
    side = patches.shape[1]
    for n in threads(len(out)):
        patch, row, column = patches[n], 1, 1
        for y in range(1, side - 1):
            for x in range(1, side - 1):
                if patch[y, x].real > patch[row, column].real:
                    row, column = y, x
        sample_y, sample_x = np.int32(samples[n, 0]), np.int32(samples[n, 1])
        top, left = sample_y * stride - side // 2, sample_x * stride - side // 2
        centre = _shared(patch, overlap, top, left, row, column)
        gradient_y = gradient_x = twist = ZERO
        bend_y = bend_x = TWO * centre
        for step in range(-1, 2, 2):
            sign = np.float32(step) * HALF
            down = _shared(patch, overlap, top, left, row + step, column)
            across = _shared(patch, overlap, top, left, row, column + step)
            gradient_y, bend_y = gradient_y + sign * down, bend_y - down
            gradient_x, bend_x = gradient_x + sign * across, bend_x - across
            # A ridge that runs aslant needs the cross term.
            for other in range(-1, 2, 2):
                corner = _shared(patch, overlap, top, left, row + step, column + other)
                twist += sign * np.float32(other) * HALF * corner
        determinant = max(bend_y * bend_x - twist * twist, TINY)
        dy = (bend_x * gradient_y + twist * gradient_x) / determinant
        dx = (bend_y * gradient_x + twist * gradient_y) / determinant
        dy = min(max(dy, -FURTHEST_SUMMIT), FURTHEST_SUMMIT)
        dx = min(max(dx, -FURTHEST_SUMMIT), FURTHEST_SUMMIT)
        out[n, 0] = (np.float32((top + row + height // 2) % height - height // 2) + dy) * binning
        out[n, 1] = (np.float32((left + column + width // 2) % width - width // 2) + dx) * binning
        out[n, 2] = min(max(centre + HALF * (gradient_y * dy + gradient_x * dx), ZERO), ONE)
        noise = max(math.sqrt(samples[n, 2] / total_overlap), TINY)
        out[n, 3] = patch[row, column].real * evidence[sample_y, sample_x] / noise

"""The steps of fitting a surface to columns of tiles. Volumes are ``(z, tiles)``."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.constants import LOGARITHM, ROOT
from gpuskin_kernels.portable import ONE, TWO, ZERO, blocks, lane_sum, lanes, threads, twin

TINY = np.float32(1e-12)
# It keeps a mean finite where nothing was seen.
UNSEEN = np.float32(1e-6)
# Rows that are transposed together, and so stay in the cache.
CHUNK = 256


@twin(thread_axis=1)
def normalise_features(values: Any, columns: Any, transforms: Any, floor: float, out: Any) -> None:
    """Fill ``out (k, voxels)`` with `columns` of ``values (voxels, features)``.

    Of each, `transforms` may ask for the `LOGARITHM` after adding `floor`, or the `ROOT`.
    """
    for chunk in threads((len(values) + CHUNK - 1) // CHUNK):
        source = values[chunk * CHUNK : (chunk + 1) * CHUNK]
        for k in range(len(out)):
            column, target = columns[k], out[k, chunk * CHUNK :]
            for i in range(len(source)):
                target[i] = source[i, column]
            if transforms[k] == LOGARITHM:
                for i in range(len(source)):
                    target[i] = math.log(target[i] + floor)
            elif transforms[k] == ROOT:
                for i in range(len(source)):
                    target[i] = math.sqrt(max(target[i], ZERO))


@twin(block_axes=1)
def layer_residuals(
    sequences: Any, trends: Any, shares: Any, paired: Any, count: float, clip: float, out: Any
) -> None:
    """Fill ``out (k, z - 1, tiles)`` with what the slice above does not predict of each feature.

    First `shares` of `trends` are taken from ``sequences (k, z, tiles)``; `trends` is overwritten.
    Only the `count` voxels that are 1 in `paired` count, and the rest become 0. The result has a
    mean of 0 and an SD of 1, before it is clipped to ``±clip``.
    """
    slices, tiles = shares.shape
    for k in blocks(len(out)):
        values, residuals, total = trends[k], out[k], ZERO
        for z in range(slices):
            for t in lanes(tiles):
                values[z, t] = sequences[k, z, t] - values[z, t] * shares[z, t]
        for z in range(slices - 1):
            for t in lanes(tiles):
                total += values[z + 1, t] * paired[z, t]
        mean, products, squares = lane_sum(total) / count, ZERO, ZERO
        for z in range(slices - 1):
            for t in lanes(tiles):
                above = (values[z, t] - mean) * paired[z, t]
                products += above * (values[z + 1, t] - mean)
                squares += above * above
        gain, total = lane_sum(products) / (lane_sum(squares) + TINY * count), ZERO
        for z in range(slices - 1):
            for t in lanes(tiles):
                residuals[z, t] = values[z + 1, t] - mean - gain * (values[z, t] - mean)
                total += residuals[z, t] * paired[z, t]
        mean, squares = lane_sum(total) / count, ZERO
        for z in range(slices - 1):
            for t in lanes(tiles):
                residuals[z, t] = (residuals[z, t] - mean) * paired[z, t]
                squares += residuals[z, t] * residuals[z, t]
        scale = ONE / math.sqrt(lane_sum(squares) / count + TINY)
        for z in range(slices - 1):
            for t in lanes(tiles):
                residuals[z, t] = min(max(residuals[z, t] * scale, -clip), clip)


@twin(thread_axis=2)
def falls_across(totals: Any, weights: Any, out: Any) -> None:
    """Compare the weighted means of two sides, from `totals` and `weights`, ``(2, n, tiles)``.

    ``out[0]`` gets the first mean minus the second, and ``out[1]`` the weights' harmonic mean.
    """
    for n in range(out.shape[1]):
        for t in threads(out.shape[2]):
            above, below = weights[0, n, t] + UNSEEN, weights[1, n, t] + UNSEEN
            out[0, n, t] = totals[0, n, t] / above - totals[1, n, t] / below
            out[1, n, t] = TWO * above * below / (above + below)


@twin(thread_axis=1)
def below_highest(values: Any, floor: float, out: Any) -> None:
    """Take from each column of ``values (n, tiles)`` its highest, and hold it above `floor`."""
    highest = out[-1]  # Borrowed until its own turn.
    for t in threads(len(highest)):
        highest[t] = values[0, t]
    for n in range(len(out)):
        for t in threads(len(highest)):
            highest[t] = max(highest[t], values[n, t])
    for n in range(len(out)):
        for t in threads(len(highest)):
            out[n, t] = max(values[n, t] - highest[t], floor)


@twin(thread_axis=2)
def interpolate_columns(values: Any, positions: Any, out: Any) -> None:
    """Interpolate ``values (k, n, tiles)`` at ``positions (m, tiles)``, level past the ends."""
    last = np.uint32(values.shape[1] - 1)
    for m in range(len(positions)):
        for t in threads(out.shape[2]):
            position = min(max(positions[m, t], ZERO), np.float32(last))
            # A NaN position must not read outside the array.
            before = min(np.uint32(np.int32(position)), last)
            after, share = min(np.uint32(before + 1), last), position - np.float32(before)
            for k in range(len(out)):
                out[k, m, t] = values[k, before, t] * (ONE - share) + values[k, after, t] * share

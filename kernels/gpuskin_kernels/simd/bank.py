"""One scale of an oriented filter bank, from an image's spectrum to its tiles' means.

It gives what `fold_spectra`, an inverse FFT and `band_statistics` give in turn. It transforms only
the columns that a filter passes and the rows that lie in a tile, and sums each strip of the
responses while that is in the cache.
"""

from typing import NamedTuple

import numpy as np

from gpuskin_kernels.constants import DOUBLE_COSINES, DOUBLE_SINES, ORIENTATIONS
from gpuskin_kernels.cpu.compile import inlined, kernel
from gpuskin_kernels.simd.fft import inverse_fft, plan
from gpuskin_kernels.simd.vectors import (
    LANES,
    allocate,
    load,
    load_complex,
    positive_part,
    root,
    store,
    transpose,
    zeros,
)


class Bank(NamedTuple):
    """The filters, as groups of 16 columns of their folded spectra.

    Attributes
    ----------
    sources, gains : ndarray
        For each bin that a filter passes, as for `fold_spectra`.
    targets : ndarray
        Where that bin's real part goes among its group's complex vectors.
    first_bin : ndarray, (groups + 1,)
    first_group : ndarray, (orientations + 1,)
    places : ndarray, (groups × 16,)
        Where each column goes for the transform across. Padding goes just past the end.
    down_radices, down_roots, across_radices, across_roots : ndarray
        The plans of the two transforms.
    """

    sources: np.ndarray
    gains: np.ndarray
    targets: np.ndarray
    first_bin: np.ndarray
    first_group: np.ndarray
    places: np.ndarray
    down_radices: np.ndarray
    down_roots: np.ndarray
    across_radices: np.ndarray
    across_roots: np.ndarray


def plan_bank(sources: np.ndarray, gains: np.ndarray) -> Bank:
    """Lay out the filters' `sources` and `gains`, ``(6, y, x)``. A source of 0 is not passed."""
    _, height, width = sources.shape
    down, across = plan(height), plan(width)
    groups, counts = [], [0]
    for orientation in range(len(sources)):
        columns = np.flatnonzero(sources[orientation].any(axis=0))
        groups += [(orientation, columns[i : i + LANES]) for i in range(0, len(columns), LANES)]
        counts.append(len(groups))
    places = np.full((len(groups), LANES), width)
    bins, targets = [np.zeros(0, int)], [np.zeros(0, int)]
    for group, (orientation, columns) in enumerate(groups):
        places[group, : len(columns)] = across.places[columns]
        rows, lanes = np.nonzero(sources[orientation][:, columns])
        bins.append((orientation * height + rows) * width + columns[lanes])
        targets.append(down.places[rows] * 2 * LANES + lanes)
    chosen = np.concatenate(bins)
    return Bank(
        sources.ravel()[chosen],
        gains.ravel()[chosen],
        np.concatenate(targets).astype(np.uint32),
        np.cumsum([len(part) for part in bins]),
        np.array(counts),
        places.ravel(),
        *down[:2],
        *across[:2],
    )


@kernel
def bank_means(spectra: np.ndarray, bank: Bank, samples: int, margin: int, out: np.ndarray) -> None:
    """Fill ``out (n, rows, cols, 16)``, as `band_statistics` does, from `spectra` ``(n, bins)``."""
    height, width = len(bank.down_roots), len(bank.across_roots)
    lines, columns = out.shape[1] * samples, len(bank.places)
    strips = -(-lines // LANES)
    group_data = allocate(2 * (height + LANES))
    halfway = allocate(2 * strips * columns)  # After the transform down; 16 lines a vector.
    responses = allocate(2 * ORIENTATIONS * (width + 1)).reshape(ORIENTATIONS, -1)
    sums = allocate(LANES)
    for n in range(len(out)):
        for group in range(columns // LANES):
            _fold(spectra[n], bank, group, group_data)
            inverse_fft(group_data, bank.down_radices, bank.down_roots)
            for strip in range(strips):
                line, column = margin + strip * LANES, strip * columns + group * LANES
                for part in range(2):
                    transpose(group_data, 2 * line + part, 2, halfway, 2 * column + part)
        means = out[n]
        means.fill(0)
        for strip in range(strips):
            for angle in range(ORIENTATIONS):
                response = responses[angle]
                response.fill(0)
                for column in range(
                    bank.first_group[angle] * LANES, bank.first_group[angle + 1] * LANES
                ):
                    value = load_complex(halfway, strip * columns + column)
                    store(response, bank.places[column], value)
                inverse_fft(response, bank.across_radices, bank.across_roots)
            _add_strip(responses, strip * LANES, samples, margin, sums, means)


@inlined
def _fold(spectrum: np.ndarray, bank: Bank, group: int, data: np.ndarray) -> None:
    data.fill(0)
    sources, gains, targets = bank.sources, bank.gains, bank.targets
    for i in range(np.uint64(bank.first_bin[group]), np.uint64(bank.first_bin[group + 1])):
        value, gain = spectrum[np.uint32(abs(sources[i]))], gains[i]
        imaginary = -value.imag if sources[i] < 0 else value.imag
        data[targets[i]] = value.real * gain.real - imaginary * gain.imag
        data[targets[i] + np.uint32(LANES)] = value.real * gain.imag + imaginary * gain.real


@inlined
def _add_strip(
    responses: np.ndarray, top: int, samples: int, margin: int, sums: np.ndarray, means: np.ndarray
) -> None:
    """Add 16 lines of all the responses to their tiles' `means`, ``(rows, cols, 16)``."""
    rows, columns, _ = means.shape
    stride, share = responses.shape[1] // LANES, np.float32(1 / (samples * samples))
    tile_rows = (top + np.arange(min(LANES, rows * samples - top))) // samples
    for column in range(columns):
        left = margin + column * samples
        for angle in range(ORIENTATIONS):
            energy = amplitude = zeros()
            for x in range(left, left + samples):
                even = load(responses, angle * stride + 2 * x)
                odd = load(responses, angle * stride + 2 * x + 1)
                power = even * even + odd * odd
                energy += power
                amplitude += root(power)
            store(sums, angle, energy)
            store(sums, ORIENTATIONS + angle, amplitude)
        bright = dark = square = cube = zeros()
        for x in range(left, left + samples):
            isotropic = cosine = sine = zeros()
            for angle in range(ORIENTATIONS):
                even = load(responses, angle * stride + 2 * x)
                isotropic += even
                cosine += even * DOUBLE_COSINES[angle]
                sine += even * DOUBLE_SINES[angle]
            oriented = root(cosine * cosine + sine * sine)
            bright += positive_part(isotropic - oriented)
            dark += positive_part(zeros() - isotropic - oriented)
            square += isotropic * isotropic
            cube += isotropic * isotropic * isotropic
        store(sums, 2 * ORIENTATIONS, bright)
        store(sums, 2 * ORIENTATIONS + 1, dark)
        store(sums, 2 * ORIENTATIONS + 2, square)
        store(sums, 2 * ORIENTATIONS + 3, cube)
        # There are as many statistics as lanes, so this gives one vector for each line.
        transpose(sums, 0, 1, sums, 0)
        for line in range(len(tile_rows)):
            tile = tile_rows[line] * columns + column
            store(means, tile, load(means, tile) + load(sums, line) * share)

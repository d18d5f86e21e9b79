"""Tile means of the responses to one scale of an oriented filter bank."""

import numpy as np

from gpuskin_kernels.constants import ORIENTATIONS
from gpuskin_kernels.cpu.compile import kernel


@kernel
def band_statistics(responses: np.ndarray, samples: int, margin: int, out: np.ndarray) -> None:
    """Fill ``out (n, rows, cols, 16)`` from ``complex64 responses (n, 6, y, x)``.

    A tile is `samples` wide, and `margin` samples lie before the first. The 16 means are each
    orientation's energy, then its amplitude; how far the even response is above zero in every
    orientation, and below; and the square and cube of its sum over orientations.
    """
    width = out.shape[2] * samples
    sums = np.empty((out.shape[3], width), np.float32)
    lowest, highest = np.empty(width, np.float32), np.empty(width, np.float32)
    isotropic = np.empty(width, np.float32)
    bright, dark, square, cube = sums[-4], sums[-3], sums[-2], sums[-1]
    zero = np.float32(0)
    for n in range(out.shape[0]):
        for row in range(out.shape[1]):
            sums.fill(0)
            for y in range(margin + row * samples, margin + (row + 1) * samples):
                lowest.fill(np.inf)
                highest.fill(-np.inf)
                isotropic.fill(0)
                for angle in range(ORIENTATIONS):
                    line = responses[n, angle, y, margin:]
                    energy, amplitude = sums[angle], sums[ORIENTATIONS + angle]
                    for x in range(width):
                        power = line[x].real * line[x].real + line[x].imag * line[x].imag
                        energy[x] += power
                        amplitude[x] += np.sqrt(power)
                    for x in range(width):
                        even = line[x].real
                        lowest[x] = even if even < lowest[x] else lowest[x]
                        highest[x] = even if even > highest[x] else highest[x]
                        isotropic[x] += even
                for x in range(width):
                    bright[x] += lowest[x] if lowest[x] > zero else zero
                    dark[x] -= highest[x] if highest[x] < zero else zero
                    square[x] += isotropic[x] * isotropic[x]
                    cube[x] += isotropic[x] * isotropic[x] * isotropic[x]
            for statistic in range(out.shape[3]):
                for column in range(out.shape[2]):
                    total = zero
                    for x in range(samples):
                        total += sums[statistic, np.uint64(column * samples + x)]
                    out[n, row, column, statistic] = total / np.float32(samples * samples)

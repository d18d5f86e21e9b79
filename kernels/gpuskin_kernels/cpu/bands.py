"""Tile means of the responses to one scale of an oriented filter bank."""

import numpy as np

from gpuskin_kernels.constants import DOUBLE_COSINES, DOUBLE_SINES, ORIENTATIONS
from gpuskin_kernels.cpu.compile import kernel


@kernel
def band_statistics(responses: np.ndarray, samples: int, margin: int, out: np.ndarray) -> None:
    """Fill ``out (n, rows, cols, 16)`` from ``complex64 responses (n, 6, y, x)``.

    A tile is `samples` wide, and `margin` samples lie before the first. The 16 means are each
    orientation's energy, then its amplitude; by how much the isotropic part of the even response
    exceeds its oriented part, upwards and downwards; and the isotropic part's square and cube.
    """
    width = out.shape[2] * samples
    sums = np.empty((out.shape[3], width), np.float32)
    cosine, sine = np.empty(width, np.float32), np.empty(width, np.float32)
    isotropic = np.empty(width, np.float32)
    bright, dark, square, cube = sums[-4], sums[-3], sums[-2], sums[-1]
    zero = np.float32(0)
    for n in range(out.shape[0]):
        for row in range(out.shape[1]):
            sums.fill(0)
            for y in range(margin + row * samples, margin + (row + 1) * samples):
                cosine.fill(0)
                sine.fill(0)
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
                        cosine[x] += even * DOUBLE_COSINES[angle]
                        sine[x] += even * DOUBLE_SINES[angle]
                        isotropic[x] += even
                for x in range(width):
                    oriented = np.sqrt(cosine[x] * cosine[x] + sine[x] * sine[x])
                    bright[x] += max(isotropic[x] - oriented, zero)
                    dark[x] += max(-isotropic[x] - oriented, zero)
                for x in range(width):
                    square[x] += isotropic[x] * isotropic[x]
                    cube[x] += isotropic[x] * isotropic[x] * isotropic[x]
            for statistic in range(out.shape[3]):
                for column in range(out.shape[2]):
                    total = zero
                    for x in range(samples):
                        total += sums[statistic, np.uint64(column * samples + x)]
                    out[n, row, column, statistic] = total / np.float32(samples * samples)

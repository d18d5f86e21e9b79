"""Tile means of the responses to one scale of an oriented filter bank."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.constants import DOUBLE_COSINES, DOUBLE_SINES, ORIENTATIONS
from gpuskin_kernels.cuda.runtime import THREADS, cuda, kernel, launch


@kernel
def band_statistics_kernel(responses: Any, samples: int, margin: int, out: Any) -> None:
    """Reduce one orientation of one tile in each thread; a seventh thread spans all six.

    A tile has only 9 to about 300 samples, too few to keep a block busy.
    """
    index = cuda.grid(1)
    column, index = index % out.shape[2], index // out.shape[2]
    row, index = index % out.shape[1], index // out.shape[1]
    angle, n = index % (ORIENTATIONS + 1), index // (ORIENTATIONS + 1)
    if n >= out.shape[0]:
        return
    top, left = margin + row * samples, margin + column * samples
    zero, area = np.float32(0), np.float32(samples * samples)
    result = out[n, row, column]

    if angle < ORIENTATIONS:
        energy = amplitude = zero
        for y in range(top, top + samples):
            for x in range(left, left + samples):
                value = responses[n, angle, y, x]
                power = value.real * value.real + value.imag * value.imag
                energy += power
                amplitude += np.float32(math.sqrt(power))
        result[angle], result[ORIENTATIONS + angle] = energy / area, amplitude / area
        return

    bright = dark = square = cube = zero
    for y in range(top, top + samples):
        for x in range(left, left + samples):
            isotropic = cosine = sine = zero
            for other in range(ORIENTATIONS):
                even = responses[n, other, y, x].real
                isotropic += even
                cosine += even * DOUBLE_COSINES[other]
                sine += even * DOUBLE_SINES[other]
            oriented = np.float32(math.sqrt(cosine * cosine + sine * sine))
            bright += max(isotropic - oriented, zero)
            dark += max(-isotropic - oriented, zero)
            square += isotropic * isotropic
            cube += isotropic * isotropic * isotropic
    result[2 * ORIENTATIONS], result[2 * ORIENTATIONS + 1] = bright / area, dark / area
    result[2 * ORIENTATIONS + 2], result[2 * ORIENTATIONS + 3] = square / area, cube / area


def band_statistics(responses: Any, samples: int, margin: int, out: Any) -> None:
    """Run the twin of `gpuskin_kernels.cpu.band_statistics`."""
    threads = math.prod(out.shape[:3]) * (ORIENTATIONS + 1)
    launch(band_statistics_kernel, math.ceil(threads / THREADS), responses, samples, margin, out)

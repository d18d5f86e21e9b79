"""The small steps between the texture bank's transforms."""

import math
from typing import Any

import numpy as np

from gpuskin_kernels.constants import DOUBLE_COSINES, DOUBLE_SINES, ORIENTATIONS
from gpuskin_kernels.portable import ONE, ZERO, threads, twin

# Far below the energy of 8-bit rounding; it keeps a flat tile's ratios finite.
ENERGY_FLOOR = np.float32(1e-5)
SQUARE_FLOOR = 100 * ENERGY_FLOOR
SHARE = np.float32(1 / ORIENTATIONS)


@twin()
def quantise(values: Any, bins_per_unit: float, codes: Any, edges: Any, out: Any) -> None:
    """Fill ``uint8 out (n,)`` with a rising step function of ``values (n,)``, which are 0 or more.

    It is ``codes[b]`` at the start of bin ``b``, and one more from the value ``edges[b]`` on.
    """
    last = np.uint32(len(codes) - 1)
    for i in threads(len(out)):
        place = min(np.uint32(np.int32(values[i] * bins_per_unit)), last)
        out[i] = codes[place] + np.uint8(values[i] >= edges[place])


@twin(thread_axis=1)
def fold_spectra(spectra: Any, sources: Any, targets: Any, gains: Any, out: Any) -> None:
    """Set ``out[:, targets]`` to ``spectra[:, abs(sources)] * gains``, and leave the rest.

    A negative source lies in the other half of a real image's spectrum, and is conjugated.
    """
    for n in range(len(out)):
        spectrum, folded = spectra[n], out[n]
        for i in threads(len(sources)):
            value = spectrum[np.uint32(abs(sources[i]))]
            folded[targets[i]] = (value.conjugate() if sources[i] < 0 else value) * gains[i]


@twin()
def band_summaries(means: Any, out: Any) -> None:
    """Turn `band_statistics`, ``(tiles, 16)``, into a scale's features, ``(tiles, 18)``.

    The last six are energy, anisotropy, coherence, bright blobs, dark blobs and polarity.
    """
    oriented = 2 * ORIENTATIONS
    for tile in threads(len(out)):
        for column in range(oriented):
            out[tile, column] = means[tile, column]
        energy = cosine = sine = ZERO
        for angle in range(ORIENTATIONS):
            share = SHARE * means[tile, angle]
            energy += share
            cosine += share * DOUBLE_COSINES[angle]
            sine += share * DOUBLE_SINES[angle]
        scale = ONE / (energy + ENERGY_FLOOR)
        # Logarithms are slow, so ratios are multiplied first; all six together could underflow.
        even = odd = ONE
        for pair in range(ORIENTATIONS // 2):
            even *= (means[tile, 2 * pair] + ENERGY_FLOOR) * scale
            odd *= (means[tile, 2 * pair + 1] + ENERGY_FLOOR) * scale
        square = means[tile, oriented + 2] + SQUARE_FLOOR
        out[tile, oriented] = energy
        out[tile, oriented + 1] = -SHARE * (math.log(even) + math.log(odd))
        out[tile, oriented + 2] = math.sqrt(cosine * cosine + sine * sine) * scale
        out[tile, oriented + 3] = means[tile, oriented] * math.sqrt(scale)
        out[tile, oriented + 4] = means[tile, oriented + 1] * math.sqrt(scale)
        out[tile, oriented + 5] = means[tile, oriented + 3] / (square * math.sqrt(square))


@twin()
def copy_columns(values: Any, sources: Any, targets: Any, out: Any) -> None:
    """Set ``out[:, targets]`` to ``values[:, sources]``, and leave the rest."""
    for row in threads(len(out)):
        for i in range(len(sources)):
            out[row, targets[i]] = values[row, sources[i]]

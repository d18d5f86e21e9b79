"""Telling the junction's relief from noise, by a Wiener filter. On the host."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import fft

# A junction's power is level at wavelengths above the papillae's spacing, and falls with this
# exponent below it. Only its amplitude is taken from a stack.
PAPILLA_SPACING_UM, POWER_EXPONENT = 100.0, 6.0
# The amplitude's SD is held between these, so that low papillae are never filtered away.
RELIEF_RANGE_UM = (6.0, 20.0)
# The noise's power at the papillae's scale is a sum of two estimates: from the width of the tiles'
# evidence, and from their scatter at wavelengths too short for skin. The weights were set on
# simulated stacks.
WIDTH_WEIGHT, SCATTER_WEIGHT, SCATTER_BELOW_UM = 0.65, 1.5, 30.0
# Neighbouring tiles share their noise, which the blur weakens as it does the relief. So only this
# share of that power is taken away when the amplitude is estimated.
NOISE_IN_AMPLITUDE = 0.6
GREATEST_SHARPENING = 3.3
# The papillae's walls have nearly all their gradient at wavelengths above this.
WALL_WAVELENGTH_UM = 42.0
# Simulated flat junctions have this many times the noise power that one pass of the filter leaves,
# since the overall shape and the earlier steps have followed some of it too.
NOISE_LEFT = 2.0


class Fidelity(NamedTuple):
    """How a map of the junction differs from the skin. By default it does not.

    Attributes
    ----------
    noise_um, slope_noise : float
        The SD of the noise in the map, and the RMS of that noise's gradient.
    slope_kept : float
        The share of the junction's own RMS gradient that the map keeps.
    """

    noise_um: float = 0.0
    slope_noise: float = 0.0
    slope_kept: float = 1.0


class Relief(NamedTuple):
    """A filtered map of depths, in µm.

    Attributes
    ----------
    blurred, sharp : ndarray, (rows, cols)
        The relief as the texture filters see it, and with their blur undone.
    amplitude : float
        The SD of the true relief.
    fidelity : Fidelity
        Of `sharp`.
    """

    blurred: np.ndarray
    sharp: np.ndarray
    amplitude: float
    fidelity: Fidelity


@functools.lru_cache(maxsize=8)
def _spectra(tiles: tuple[int, ...], tile: float, blur_um: float) -> tuple[np.ndarray, ...]:
    """Return each cosine's frequency in radians per µm, a junction's power there, and the blur."""
    down, across = (np.pi * np.arange(count) / (count * tile) for count in tiles)
    frequency = np.hypot(down[:, None], across)
    power = (1 + (frequency * PAPILLA_SPACING_UM / (2 * np.pi)) ** 2) ** (-POWER_EXPONENT / 2)
    return frequency, power / power.mean(), np.exp(-((frequency * blur_um) ** 2) / 2)


def filter_relief(
    depths: np.ndarray,
    variance: float,
    amplitude: float,
    tile: float,
    blur_um: float,
    roughness: float = 1.0,
) -> Relief:
    """Filter the tiles' own `depths` about the skin's overall shape, ``(rows, cols)`` in µm.

    Each has an error of about `variance` µm², and sees the junction under a Gaussian blur of SD
    `blur_um`. `amplitude` is an earlier estimate of the relief's SD, which this one improves.
    The filter expects `roughness` times as much relief as it finds.
    """
    frequency, power, blur = _spectra(depths.shape, tile, blur_um)
    spectrum = fft.dctn(depths, norm="ortho")
    observed, seen_power = spectrum**2, power * blur**2
    # Tiles that were pooled are too wide to show the shortest wavelengths.
    short = frequency >= min(2 * np.pi / SCATTER_BELOW_UM, 2 / 3 * np.pi / tile, frequency.max())
    noise = WIDTH_WEIGHT * variance + SCATTER_WEIGHT * observed[short].mean()

    # One step of Fisher scoring towards the most likely amplitude.
    weights = seen_power / (amplitude**2 * seen_power + noise) ** 2
    excess = (weights * (observed - NOISE_IN_AMPLITUDE * noise)).sum()
    squared = np.clip(excess / (weights * seen_power).sum(), *np.square(RELIEF_RANGE_UM))

    gain = squared * seen_power / (squared * seen_power + noise / roughness**2)
    sharp_gain = gain / np.maximum(blur, 1 / GREATEST_SHARPENING)
    blurred, sharp = fft.idctn(np.stack([gain, sharp_gain]) * spectrum, axes=(1, 2), norm="ortho")
    passed, slopes = (sharp_gain * blur) ** 2, frequency**2
    left, own = (
        NOISE_LEFT * noise * passed,
        power * slopes * (frequency < 2 * np.pi / WALL_WAVELENGTH_UM),
    )
    shares = left.mean(), (left * slopes).mean(), (own * passed).sum() / (own.sum() + 1e-12)
    return Relief(blurred, sharp, math.sqrt(squared), Fidelity(*map(math.sqrt, shares)))

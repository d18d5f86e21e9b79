"""Undoing the blur that texture filters and smoothing leave in the junction. On the host."""

import numpy as np
from scipy import fft

from gpuskin.rcm.maps import pool_known, quadratic_fit

# The fitted surface is the true one under a Gaussian blur of these SDs. Pigment is seen in a
# tile's own brightness, and fibres only through wide filters. Each is the median that fits the
# cross-spectrum of found and true surfaces, and two independent simulators agree on it.
PIGMENTED_BLUR_UM, FAIR_BLUR_UM = 7.0, 10.0
# The power of a junction is level at wavelengths above the papillae's spacing, and falls with this
# exponent below it. Only its amplitude is taken from a stack, at wavelengths that the blur spares.
PAPILLA_SPACING_UM, POWER_EXPONENT, SPARED_UM = 110.0, 6.0, 50.0
# The noise's power, in µm⁴, is this times the cube of the belief's SD in µm: a wider belief means
# errors that are both larger and more alike in neighbouring tiles. Set on simulated stacks.
NOISE_POWER = 170.0
# The blur is not quite linear, which adds this share of the signal's power as noise.
DISTORTION = 0.09
# However noisy a surface is, this share of its power is taken to be the skin's.
LEAST_SIGNAL = 0.2


def sharpening(
    depth: np.ndarray, spread: np.ndarray, known: np.ndarray, pigmented: bool, tile: float
) -> np.ndarray:
    """Return what a Wiener filter adds to `depth`; all maps are ``(rows, cols)``, in µm.

    It steepens the papillae's walls where the belief's `spread` is narrow, and smooths the surface
    where that is wide. Without it the junction's area reads a quarter too near a plane's.
    """
    down, across = (np.pi * np.arange(count) / (count * tile) for count in depth.shape)
    frequency = np.hypot(down[:, None], across)
    spared = (frequency > 0) & (frequency < 2 * np.pi / SPARED_UM)
    if not (known.any() and spared.any()):
        return np.zeros_like(depth)
    relief = depth - quadratic_fit(depth, known)
    spectrum = fft.dctn(np.where(known, relief, pool_known(relief, known, 1)), norm="ortho")
    blur = np.exp(-((frequency * (PIGMENTED_BLUR_UM if pigmented else FAIR_BLUR_UM)) ** 2) / 2)
    noise = NOISE_POWER / tile**2 * np.median(spread[known]) ** 3 * blur**2

    def in_gradient(power: np.ndarray) -> float:
        return float((frequency**2 * power)[spared].sum())

    signal = (1 + (frequency * PAPILLA_SPACING_UM / (2 * np.pi)) ** 2) ** (-POWER_EXPONENT / 2)
    observed = in_gradient(spectrum**2) / known.mean()
    amplitude = max(observed - in_gradient(noise), LEAST_SIGNAL * observed)
    signal *= amplitude / in_gradient(signal * blur**2)
    gain = (1 + DISTORTION) * blur * signal / ((blur**2 + DISTORTION) * signal + noise + 1e-12)
    gain[0, 0] = 1
    return fft.idctn((gain - 1) * spectrum, norm="ortho").astype(depth.dtype)

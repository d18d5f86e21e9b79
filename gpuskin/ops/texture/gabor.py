"""A bank of log-Gabor filters, each transformed back at its own bandwidth.

A filter passes a small patch of the spectrum. Folding that patch into a small array and
inverting it gives exact samples of the full-size response on a coarser grid, and a tile's
statistics are taken over those samples.
"""

import math

import numpy as np
import scipy.fft

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.ops.resample import resample
from gpuskin.ops.texture.tiles import Family, per_tile
from gpuskin_kernels.constants import DOUBLE_COSINES, DOUBLE_SINES, ORIENTATIONS

WAVELENGTHS = (6, 10, 16, 26)
LOG_FREQUENCY_SD = 0.33
ANGLE_SD = math.radians(17)
# The gain falls to zero this many SDs from a filter's centre.
CUTOFF = 2.5
# The widest side of any filter's patch, as a multiple of its centre frequency.
PATCH_WIDTH = 2.0
MIN_SAMPLES = 3
MAX_SAMPLE_GAP = 8
# Pixels beyond a tile that its features depend on, to within a few per cent.
REACH = 2 * max(WAVELENGTHS)
# The last two pixels are not worth a second ring of the usual 50 px tiles around a window.
WINDOW_REACH = REACH - 2
# Far below the energy of 8-bit rounding; it keeps a flat tile's ratios finite.
ENERGY_FLOOR = 1e-5
SUMMARIES = ("energy", "anisotropy", "coherence", "bright_blobs", "dark_blobs", "polarity")


def _gain(squared_sds: np.ndarray) -> np.ndarray:
    floor = math.exp(-(CUTOFF**2) / 2)
    return (np.exp(-squared_sds / 2) - floor) / (1 - floor)


def _samples(tile: int, wavelength: int) -> int:
    needed = max(math.ceil(tile * max(PATCH_WIDTH / wavelength, 1 / MAX_SAMPLE_GAP)), MIN_SAMPLES)
    return int(scipy.fft.next_fast_len(needed, real=True))


@device_constant
def _folded_filters(rows: int, columns: int, tile: int, wavelength: int) -> tuple[np.ndarray, ...]:
    """Return where each bin of the small spectra comes from, and its gain; ``(6, y, x)`` each.

    The source is the half spectrum of a real image, followed by its conjugate.
    """
    height, width, samples = rows * tile, columns * tile, _samples(tile, wavelength)
    half = width // 2 + 1
    top = math.exp(CUTOFF * LOG_FREQUENCY_SD) / wavelength
    ky, kx = np.ogrid[
        -int(top * height) : int(top * height) + 1, -int(top * width) : int(top * width) + 1
    ]
    frequency = np.hypot(ky / height, kx / width, dtype=np.float32)
    radial = (np.log(np.maximum(frequency * wavelength, 1e-9)) / LOG_FREQUENCY_SD) ** 2
    # Every filter lies in this ring, and within 45° of a direction in the lower half plane.
    ring = (radial < CUTOFF**2) & (ky / height > -0.71 * frequency)
    ky, kx, radial = (np.broadcast_to(values, ring.shape)[ring] for values in (ky, kx, radial))
    fy, fx = (ky / height).astype(np.float32), (kx / width).astype(np.float32)
    direction = np.arctan2(fy, fx)
    direction[direction < -np.pi / 2] += 2 * np.pi
    # A phase ramp puts the samples at the centres of equal parts of a tile.
    ramp = np.exp(1j * np.pi * (fy + fx) * (tile / samples - 1)) * (samples / tile) ** 2
    origin = np.where(kx >= 0, ky % height * half + kx, (height + -ky % height) * half - kx)
    source = np.zeros((ORIENTATIONS, rows * samples, columns * samples), np.intp)
    gains = np.zeros(source.shape, np.complex64)
    for orientation in range(ORIENTATIONS):
        squared_sds = radial + ((direction - orientation * np.pi / ORIENTATIONS) / ANGLE_SD) ** 2
        passed = np.flatnonzero(squared_sds < CUTOFF**2)
        folded = orientation, ky[passed] % source.shape[1], kx[passed] % source.shape[2]
        source[folded], gains[folded] = origin[passed], _gain(squared_sds[passed]) * ramp[passed]
    return source, gains


@device_constant
def _double_angles() -> np.ndarray:
    return DOUBLE_COSINES + 1j * DOUBLE_SINES


def _summarise(means: Array) -> Array:
    """Turn the kernel's 16 means into a scale's features."""
    backend = backend_of(means)
    xp = backend.xp
    energies = means[..., :ORIENTATIONS]
    bright, dark, square, cube = (means[..., i] for i in range(-4, 0))
    energy = energies.mean(axis=-1)
    floored = energy + ENERGY_FLOOR
    summaries = [
        energy,
        xp.log(floored) - xp.log(energies + ENERGY_FLOOR).mean(axis=-1),
        xp.abs((energies * _double_angles(backend)).mean(axis=-1)) / floored,
        bright / xp.sqrt(floored),
        dark / xp.sqrt(floored),
        cube / (square + 100 * ENERGY_FLOOR) ** 1.5,
    ]
    return xp.concatenate([means[..., : 2 * ORIENTATIONS], xp.stack(summaries, axis=-1)], axis=-1)


def _compute(images: Array, tile: int, wavelengths: list[int]) -> list[Array]:
    backend = backend_of(images)
    xp = backend.xp
    # Mirrored tiles all round keep one edge of the image from wrapping on to the other.
    margin = math.ceil(max(WAVELENGTHS) / tile)
    rows, columns = (
        scipy.fft.next_fast_len(size // tile + 2 * margin) for size in images.shape[1:]
    )
    origins = xp.full((len(images), 2), -margin * tile, xp.float32)
    spectrum = backend.fft.rfft2(resample(images, 1, (rows * tile, columns * tile), origins))
    spectrum = xp.concatenate([spectrum, spectrum.conj()], axis=1).reshape(len(images), -1)
    results = []
    for wavelength in wavelengths:
        source, gains = _folded_filters(backend, rows, columns, tile, wavelength)
        bands = xp.take(spectrum, source, axis=1)
        bands *= gains
        responses = xp.ascontiguousarray(backend.fft.ifft2(bands, overwrite_x=True))
        samples = _samples(tile, wavelength)
        means = per_tile(images, tile, 2 * ORIENTATIONS + 4)
        backend.kernels.band_statistics(responses, samples, margin * samples, means)
        results.append(_summarise(means))
    return results


def _names(wavelength: int) -> tuple[str, ...]:
    angles = range(0, 180, 180 // ORIENTATIONS)
    oriented = [f"{name}_{angle}" for name in ("energy", "amplitude") for angle in angles]
    return tuple(f"gabor_{wavelength}_{name}" for name in (*oriented, *SUMMARIES))


GABOR = Family(
    {length: _names(length) for length in WAVELENGTHS},
    _compute,
    bytes_per_pixel=48,
    reach=WINDOW_REACH,
)

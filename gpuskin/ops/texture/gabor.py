"""A bank of log-Gabor filters, each transformed back at its own bandwidth.

A filter passes a small patch of the spectrum. Folding that patch into a small array and
inverting it gives exact samples of the full-size response on a coarser grid, and a tile's
statistics are taken over those samples.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy.fft

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.ops.resample import resample
from gpuskin.ops.texture.tiles import Family, by_tile
from gpuskin_kernels.constants import ORIENTATIONS
from gpuskin_kernels.simd.bank import Bank, bank_means, plan_bank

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
SUMMARIES = ("energy", "anisotropy", "coherence", "bright_blobs", "dark_blobs", "polarity")


def _gain(squared_sds: np.ndarray) -> np.ndarray:
    floor = math.exp(-(CUTOFF**2) / 2)
    return (np.exp(-squared_sds / 2) - floor) / (1 - floor)


def _samples(tile: int, wavelength: int) -> int:
    needed = max(math.ceil(tile * max(PATCH_WIDTH / wavelength, 1 / MAX_SAMPLE_GAP)), MIN_SAMPLES)
    return int(scipy.fft.next_fast_len(needed, real=True))


def _folded_filters(
    rows: int, columns: int, tile: int, wavelength: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return how a real image's half spectrum folds into six small spectra, ``(6, y, x)``.

    Each bin has a source and a gain, as for `fold_spectra`. Its source is 0 if nothing passes.
    """
    height, width, samples = rows * tile, columns * tile, _samples(tile, wavelength)
    half = width // 2 + 1
    top = math.exp(CUTOFF * LOG_FREQUENCY_SD) / wavelength
    grids = np.ogrid[
        -int(top * height) : int(top * height) + 1, -int(top * width) : int(top * width) + 1
    ]
    ky, kx = (grid.astype(np.int32) for grid in grids)
    frequency = np.hypot(ky / height, kx / width, dtype=np.float32)
    radial = (np.log(np.maximum(frequency * wavelength, 1e-9)) / LOG_FREQUENCY_SD) ** 2
    # Every filter lies in this ring, and within 45° of a direction in the lower half plane.
    ring = (radial < CUTOFF**2) & (ky / height > -0.71 * frequency)
    ky, kx, radial = (np.broadcast_to(values, ring.shape)[ring] for values in (ky, kx, radial))
    fy, fx = (ky / height).astype(np.float32), (kx / width).astype(np.float32)
    direction = np.arctan2(fy, fx)
    direction[direction < -np.pi / 2] += 2 * np.pi
    # A phase ramp puts the samples at the centres of equal parts of a tile.
    phase = (fy + fx) * (math.pi * (tile / samples - 1))
    ramp = (np.cos(phase) + 1j * np.sin(phase)) / (height * width)
    origin = np.where(kx >= 0, ky % height * half + kx, -(-ky % height * half - kx))
    shape = ORIENTATIONS, rows * samples, columns * samples
    sources, gains = np.zeros(shape, np.int32), np.zeros(shape, np.complex64)
    for orientation in range(ORIENTATIONS):
        squared_sds = radial + ((direction - orientation * np.pi / ORIENTATIONS) / ANGLE_SD) ** 2
        passed = np.flatnonzero(squared_sds < CUTOFF**2)
        folded = orientation, ky[passed] % shape[1], kx[passed] % shape[2]
        sources[folded], gains[folded] = origin[passed], _gain(squared_sds[passed]) * ramp[passed]
    return sources, gains


@device_constant
def _vector_bank(*grid: int) -> Bank:
    return plan_bank(*_folded_filters(*grid))


@device_constant
def _passed_bins(*grid: int) -> tuple[np.ndarray, ...]:
    sources, gains = _folded_filters(*grid)
    targets = np.flatnonzero(sources)
    return sources.flat[targets], targets.astype(np.uint32), gains.flat[targets]


def _compute(images: Array, tile: int, wavelengths: list[int]) -> list[Array]:
    # Mirrored tiles all round keep one edge of the image from wrapping on to the other.
    margin = math.ceil(max(WAVELENGTHS) / tile)
    tiles = images.shape[1] // tile, images.shape[2] // tile
    height, width = (tile * scipy.fft.next_fast_len(count + 2 * margin) for count in tiles)
    padded = resample(images, 1, (height, width), -margin * tile)
    return inner_features(padded, tile, margin, tiles, wavelengths)


def inner_features(
    images: Array, tile: int, margin: int, tiles: Sequence[int], wavelengths: Sequence[int]
) -> list[Array]:
    """Return each wavelength's features, ``(n, *tiles, names)``, of ``float32`` padded images.

    The filters wrap around the images' edges, so `margin` tiles lie before those that count.
    """
    backend = backend_of(images)
    xp = backend.xp
    count, rows, columns = len(images), images.shape[1] // tile, images.shape[2] // tile
    spectra = xp.ascontiguousarray(backend.fft.rfft2(images)).reshape(count, -1)

    def at_scale(wavelength: int) -> Array:
        samples, grid = _samples(tile, wavelength), (rows, columns, tile, wavelength)
        means = xp.empty((count, *tiles, 2 * ORIENTATIONS + 4), xp.float32)
        if backend.device == "cpu":
            bank_means(spectra, _vector_bank(backend, *grid), samples, margin * samples, means)
        else:
            bands = xp.zeros((count, ORIENTATIONS, rows * samples, columns * samples), xp.complex64)
            fold = _passed_bins(backend, *grid)
            backend.kernels.fold_spectra(spectra, *fold, bands.reshape(count, -1))
            responses = backend.fft.ifft2(bands, norm="forward", overwrite_x=True)
            backend.kernels.band_statistics(
                xp.ascontiguousarray(responses), samples, margin * samples, means
            )
        features = xp.empty((count, *tiles, 2 * ORIENTATIONS + len(SUMMARIES)), xp.float32)
        backend.kernels.band_summaries(by_tile(means), by_tile(features))
        return features

    # A lone image, such as a live frame, can still keep several threads busy.
    return backend.each(at_scale, wavelengths)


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

"""Band-passed, windowed, un-normalised cross-correlation.

Phase correlation gives every frequency one vote, so grain and dust that stay with the optics
outvote the skin. Here only the band that holds cells and fibres counts, at its own strength.

Broad edges count for less. Where skin is tilted, the edge of its surface crosses the field from
slice to slice although nothing moves.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.fft

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.errors import InputError
from gpuskin.ops.resample import resample

MIN_SIDE = 24
# Frames at least this wide are halved first: the band lies far below their Nyquist frequency.
HALVE_FROM = 400
# After smoothing, every second sample holds the band. Smaller frames are cheap as they are.
THIN_FROM = 128
# In mean absolute values. It keeps one wrinkle's edge from outvoting all the cells.
CLIP = 1.5
TAPER = 0.125
MIN_OVERLAP = 0.08
BYTES_PER_PIXEL = 16
# The band-pass filter's width, less one.
BORDER = 8
# The correlation is evaluated this far around the highest sample.
PATCH_REACH = 2
# Wavelengths longer than about this many binned pixels are damped after clipping.
LONGEST_WAVELENGTH = 15
# Edges are found between blocks of this many binned pixels, two blocks apart.
EDGE_BLOCK = 8
# A block's weight falls from 1 to the floor as its Michelson contrast passes through this range.
EDGE_CONTRAST, EDGE_FLOOR = (0.2, 0.5), 0.4


class Correlator:
    """Finds the shifts between frames of one shape.

    Parameters
    ----------
    shape : (int, int)
    padded : bool
        Pad to twice the size, which costs four times as much. Without it, a shift over half
        the frame is taken for its wrapped twin.
    """

    def __init__(self, shape: tuple[int, ...], padded: bool) -> None:
        if min(shape) < MIN_SIDE:
            raise InputError(f"images under {MIN_SIDE} px a side cannot be registered")
        self._binning = 2 if min(shape) >= HALVE_FROM else 1
        self._binned = (shape[0] // self._binning, shape[1] // self._binning)
        self._band = (self._binned[0] - BORDER, self._binned[1] - BORDER)
        # The padded search is the one for weak matches, whose peaks must not fall between samples.
        self._stride = 2 if min(self._binned) >= THIN_FROM and not padded else 1
        self._padded = padded
        self.item_bytes = (
            BYTES_PER_PIXEL * math.prod(self._band) * (4 if padded else 1) // self._stride
        )

    def _tables(self, array: Array) -> "Tables":
        return Tables(*_tables(backend_of(array), *self._band, self._stride, self._padded))

    def spectra(self, frames: Array) -> Array:
        """Return the filtered spectra, of unit energy, of ``(n, y, x)`` frames."""
        backend = backend_of(frames)
        xp, tables = backend.xp, self._tables(frames)
        source = frames if frames.dtype == "uint8" else frames.astype(xp.float32)
        binned = resample(source, self._binning, self._binned)
        band = xp.empty((len(frames), *self._band), xp.float32)
        backend.kernels.band_pass(binned, band)
        limits = CLIP * xp.abs(band[:, :: self._stride]).mean(axis=(1, 2))
        smooth = xp.empty((len(frames), *tables.level.shape), xp.float32)
        backend.kernels.clip_and_smooth(band, limits, tables.window, self._stride, smooth)
        smooth *= self._edge_weights(binned, smooth.shape[1:])
        smooth -= smooth.sum(axis=(1, 2), keepdims=True) * tables.level
        # A flat frame leaves only rounding noise, which must not be scaled up to look like skin.
        textured = limits > 1e-4 * xp.abs(binned[:, 0, 0])
        spectra = backend.fft.rfft2(smooth, s=tables.evidence.shape)
        spectra = xp.ascontiguousarray(spectra * tables.high_pass)
        energy = (xp.square(xp.abs(spectra)) @ tables.multiplicity).sum(axis=(1, 2))
        spectra *= (textured / xp.sqrt(xp.maximum(energy, 1e-20)))[:, None, None]
        return spectra

    def _edge_weights(self, binned: Array, shape: tuple[int, int]) -> Array:
        """Return a weight for each sample of the band, which is low along broad edges."""
        xp = backend_of(binned).xp
        rows, columns = (-(-size // EDGE_BLOCK) + 2 for size in self._band)
        corner = xp.full((len(binned), 2), BORDER / 2 - EDGE_BLOCK, xp.float32)
        blocks = xp.abs(resample(binned, EDGE_BLOCK, (rows, columns), corner))
        sides = (
            (blocks[:, 2:, 1:-1], blocks[:, :-2, 1:-1]),
            (blocks[:, 1:-1, 2:], blocks[:, 1:-1, :-2]),
        )
        contrast = xp.hypot(
            *((first - second) / (first + second + 1e-20) for first, second in sides)
        )
        low, high = EDGE_CONTRAST
        weights = xp.clip((high - contrast) / (high - low), EDGE_FLOOR, 1)
        return resample(weights, self._stride / EDGE_BLOCK, shape)

    def peaks(self, reference: Array, moving: Array) -> Array:
        """Correlate pairs of `spectra`.

        Returns
        -------
        array of float32, (n, 4)
            How far the content has moved (dy, dx, px); the correlation there, 0 to 1; and the
            peak's height over the highest that chance would give, so above 1 for a true match.
        """
        backend = backend_of(moving)
        xp, tables = backend.xp, self._tables(moving)
        height, width = tables.overlap.shape
        count, samples = len(moving), tables.evidence.shape
        cross = moving * reference.conj()
        surface = backend.fft.irfft2(cross, s=samples)
        noise = xp.sqrt(xp.square(surface).sum(axis=(1, 2)) / tables.total_overlap)
        surface *= tables.evidence
        best = surface.reshape(count, -1).argmax(axis=1)
        evidence = xp.take(tables.evidence, best)

        # Around that sample, the inverse transform at every pixel is two small matrix products.
        near = xp.arange(-PATCH_REACH, PATCH_REACH + 1)
        rows = (best // samples[1] * self._stride)[:, None, None] + near[:, None]
        columns = (best % samples[1] * self._stride)[:, None, None] + near
        down = xp.take(tables.turns_y, rows * tables.waves_y % height)
        across = xp.take(tables.turns_x, columns * tables.waves_x % width) * tables.multiplicity
        patch = (down @ cross @ across).real
        top_index = patch[:, 1:-1, 1:-1].reshape(count, -1).argmax(axis=1)
        pair, side = xp.arange(count), 2 * PATCH_REACH - 1
        row, column = top_index // side + 1, top_index % side + 1
        significance = patch[pair, row, column] * evidence / xp.maximum(noise, 1e-20)
        y, x = rows[pair, row, 0], columns[pair, 0, column]
        patch = patch / tables.overlap[rows % height, columns % width]
        around = xp.arange(-1, 2)
        peak = patch[
            pair[:, None, None],
            row[:, None, None] + around[:, None],
            column[:, None, None] + around,
        ]
        dy, dx, score = _summit(peak)
        found = [
            ((y + height // 2) % height - height // 2 + dy) * self._binning,
            ((x + width // 2) % width - width // 2 + dx) * self._binning,
            xp.clip(score, 0, 1),
            significance,
        ]
        return xp.stack([values.astype(xp.float32) for values in found], axis=1)


def _summit(peak: Array) -> tuple[Array, Array, Array]:
    """Return the offset (dy, dx) and height of the top of a quadric through ``peak (n, 3, 3)``."""
    xp = backend_of(peak).xp
    top, north, south = peak[:, 1, 1], peak[:, 0, 1], peak[:, 2, 1]
    west, east = peak[:, 1, 0], peak[:, 1, 2]
    slope_y, slope_x = (south - north) / 2, (east - west) / 2
    bend_y, bend_x = 2 * top - north - south, 2 * top - west - east
    # A ridge that runs aslant needs the cross term.
    twist = (peak[:, 2, 2] + peak[:, 0, 0] - peak[:, 2, 0] - peak[:, 0, 2]) / 4
    determinant = xp.maximum(bend_y * bend_x - twist * twist, 1e-20)
    dy = xp.clip((bend_x * slope_y + twist * slope_x) / determinant, -1.5, 1.5)
    dx = xp.clip((bend_y * slope_x + twist * slope_y) / determinant, -1.5, 1.5)
    return dy, dx, top + (slope_y * dy + slope_x * dx) / 2


class Tables(NamedTuple):
    """What a `Correlator` computes once. A sample is one pixel in each stride."""

    window: Array
    level: Array  # The window at each sample, with a sum of 1.
    overlap: Array  # The share of the windows in common, at each shift.
    total_overlap: Array
    evidence: Array  # The weight of a correlation at each sampled shift.
    waves_y: Array  # Cycles over the frame, for each row and column of a spectrum.
    waves_x: Array
    turns_y: Array  # The roots of unity.
    turns_x: Array
    high_pass: Array
    multiplicity: Array  # The weight of a column of a half spectrum, in the inverse transform.


@device_constant
def _tables(height: int, width: int, stride: int, padded: bool) -> Tables:
    windows, overlaps, lags, turns = [], [], [], []
    for size in (height, width):
        samples = scipy.fft.next_fast_len(-(-size // stride) * (2 if padded else 1), real=True)
        length = samples * stride
        edge = np.minimum(np.arange(size) + 0.5, size - 0.5 - np.arange(size)) / (TAPER * size)
        window = np.sin(np.minimum(edge, 1) * np.pi / 2) ** 2
        shared = np.fft.irfft(np.abs(np.fft.rfft(window, length)) ** 2, length)
        windows.append(window)
        overlaps.append(shared / shared[0])
        lags.append(np.rint(np.fft.fftfreq(samples) * samples).astype(np.int64))
        turns.append(np.exp(2j * np.pi * np.arange(length) / length).astype(np.complex64))
    window, overlap = np.outer(*windows), np.outer(*overlaps)
    floored = np.maximum(overlap, MIN_OVERLAP / 2)
    sampled = np.s_[::stride, ::stride]
    # The further out a peak lies, the more places chance had to put one.
    distance = stride * np.hypot(lags[0][:, None], lags[1])
    chance = np.sqrt(14 + 4 * np.log1p((distance / 4) ** 2))
    # So can one patch of skin in an empty frame, which noise of even spread does not allow for.
    chance *= 1 + np.minimum(distance / min(height, width), 0.5)
    evidence = (overlap[sampled] > MIN_OVERLAP) / (chance * np.sqrt(floored[sampled]))
    waves_x = np.arange(len(lags[1]) // 2 + 1)[:, None]
    frequency = np.hypot(lags[0][:, None] / overlap.shape[0], waves_x.T / overlap.shape[1])
    return Tables(
        window=window.astype(np.float32),
        level=(window[sampled] / window[sampled].sum()).astype(np.float32, order="C"),
        overlap=floored.astype(np.float32),
        total_overlap=floored[sampled].sum(keepdims=True)[0].astype(np.float32),
        evidence=evidence.astype(np.float32),
        waves_y=lags[0],
        waves_x=waves_x,
        turns_y=turns[0],
        turns_x=turns[1],
        high_pass=-np.expm1(-((frequency * LONGEST_WAVELENGTH) ** 2)).astype(np.float32),
        multiplicity=(np.where(2 * waves_x % len(lags[1]), 2, 1) / evidence.size).astype(
            np.float32
        ),
    )

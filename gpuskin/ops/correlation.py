"""Band-passed, windowed, un-normalised cross-correlation.

Phase correlation gives every frequency one vote, so grain and dust that stay with the optics
outvote the skin. Here only the band that holds cells and fibres counts, at its own strength.

Broad edges count for less. Where skin is tilted, the edge of its surface crosses the field from
slice to slice although nothing moves.

Whole rows and columns count for nothing. A detector's stripes stay in place, and would pin the
shift to zero.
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
# Rows and columns are removed after clipping, so that a wrinkle does not spread along them. Stripes
# with over this share of the band's power go before it too, or they would be all that it leaves.
STRIPED_SHARE = 0.3
# Stripes also change along their length, as between the halves of an sCMOS sensor. So waves with
# fewer cycles than this along an axis are damped. A frame narrower than this many binned pixels has
# too few to spare, and loses fewer in proportion.
STRIPE_CYCLES, NARROW_SIDE = 2.0, 200
# A frame is flat if its detail is under this share of its brightness.
FLAT_SHARE = 1e-4
TAPER = 0.125
MIN_OVERLAP = 0.08
BYTES_PER_PIXEL = 16
# The band-pass filter's width, minus one.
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
        return _tables(backend_of(array), *self._band, self._stride, self._padded)

    def spectra(self, frames: Array) -> Array:
        """Return the filtered spectra, of unit energy, of ``(n, y, x)`` frames."""
        backend = backend_of(frames)
        xp, kernels, tables, count = backend.xp, backend.kernels, self._tables(frames), len(frames)
        source = frames if frames.dtype == "uint8" else frames.astype(xp.float32)
        binned = resample(source, self._binning, self._binned)
        band, limits = xp.empty((count, *self._band), xp.float32), xp.empty(count, xp.float32)
        kernels.band_pass(binned, band)
        kernels.remove_strong_stripes(band, STRIPED_SHARE, xp.empty_like(band[:, 0], order="C"))
        kernels.mean_magnitudes(band, self._stride, CLIP, limits)
        # A flat frame leaves only rounding noise, which must not be scaled up to look like skin.
        kernels.zero_where_faint(binned, FLAT_SHARE, limits)
        smooth = xp.empty((count, len(tables.level_y), len(tables.level_x)), xp.float32)
        kernels.clip_and_smooth(band, limits, tables.window, self._stride, smooth)
        padded = xp.zeros((count, *tables.evidence.shape), xp.float32)
        weights = self._edge_weights(binned, smooth.shape[1:])
        kernels.weigh_and_centre(smooth, weights, tables.level_y, tables.level_x, padded)
        spectra = xp.ascontiguousarray(backend.fft.rfft2(padded))
        out = xp.empty_like(spectra)
        kernels.unit_spectra(spectra, tables.high_pass, tables.multiplicity_x, out)
        return out

    def _edge_weights(self, binned: Array, shape: tuple[int, int]) -> Array:
        """Return a weight for each sample of the band, which is low along broad edges."""
        backend = backend_of(binned)
        rows, columns = (-(-size // EDGE_BLOCK) for size in self._band)
        blocks = resample(binned, EDGE_BLOCK, (rows + 2, columns + 2), BORDER / 2 - EDGE_BLOCK)
        weights = backend.xp.empty((len(binned), rows, columns), np.float32)
        backend.kernels.edge_weights(blocks, *EDGE_CONTRAST, EDGE_FLOOR, weights)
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
        xp, kernels, tables, count = backend.xp, backend.kernels, self._tables(moving), len(moving)
        cross = moving * reference.conj()
        surfaces = xp.ascontiguousarray(backend.fft.irfft2(cross, s=tables.evidence.shape))
        samples = xp.empty((count, 3), xp.float32)
        kernels.highest_samples(surfaces, tables.evidence, samples)

        # Around that sample, the inverse transform at every pixel is two small matrix products.
        def transform(axis: int, waves: Array, roots: Array, multiplicity: Array) -> Array:
            rows = xp.empty((count, 2 * PATCH_REACH + 1, len(waves)), xp.complex64)
            kernels.waves_near(samples, axis, self._stride, waves, roots, multiplicity, rows)
            return rows

        down = transform(0, tables.waves_y, tables.roots_y, tables.multiplicity_y)
        across = transform(1, tables.waves_x, tables.roots_x, tables.multiplicity_x)
        patches = xp.ascontiguousarray(down @ cross @ across.swapaxes(1, 2))
        found = xp.empty((count, 4), xp.float32)
        weights = tables.overlap, tables.evidence, tables.total_overlap
        kernels.summits(patches, samples, self._stride, *weights, float(self._binning), found)
        return found


class Tables(NamedTuple):
    """What a `Correlator` computes once. A sample is one pixel in each stride."""

    window: Array
    level_y: Array  # The window's profile at each sample, with a sum of 1.
    level_x: Array
    overlap: Array  # The share of the windows in common, at each shift.
    total_overlap: float
    evidence: Array  # The weight of a correlation at each sampled shift.
    waves_y: Array  # Cycles over the frame, for each row and column of a spectrum.
    waves_x: Array
    roots_y: Array  # The roots of unity.
    roots_x: Array
    high_pass: Array
    multiplicity_y: Array  # The weight of a half spectrum's row in the inverse transform.
    multiplicity_x: Array


def _damped(frequency: np.ndarray) -> np.ndarray:
    """Return the gain of a filter that passes frequencies above 1."""
    return -np.expm1(-(frequency**2))


@device_constant
def _tables(height: int, width: int, stride: int, padded: bool) -> Tables:
    windows, overlaps, lags, roots = [], [], [], []
    for size in (height, width):
        samples = scipy.fft.next_fast_len(-(-size // stride) * (2 if padded else 1), real=True)
        length = samples * stride
        edge = np.minimum(np.arange(size) + 0.5, size - 0.5 - np.arange(size)) / (TAPER * size)
        window = np.sin(np.minimum(edge, 1) * np.pi / 2) ** 2
        shared = np.fft.irfft(np.abs(np.fft.rfft(window, length)) ** 2, length)
        windows.append(window)
        overlaps.append(shared / shared[0])
        lags.append(np.rint(np.fft.fftfreq(samples) * samples).astype(np.int64))
        roots.append(np.exp(2j * np.pi * np.arange(length) / length).astype(np.complex64))
    window, overlap = np.outer(*windows), np.outer(*overlaps)
    floored = np.maximum(overlap, MIN_OVERLAP / 2)
    sampled = np.s_[::stride, ::stride]
    # A far peak was chosen among more shifts, so it is likelier to be noise.
    distance = stride * np.hypot(lags[0][:, None], lags[1])
    chance = np.sqrt(14 + 4 * np.log1p((distance / 4) ** 2))
    # One patch of skin in an empty frame gives higher far peaks than even noise would.
    chance *= 1 + np.minimum(distance / min(height, width), 0.5)
    evidence = (overlap[sampled] > MIN_OVERLAP) / (chance * np.sqrt(floored[sampled]))
    levels = [(one[::stride] / one[::stride].sum()).astype(np.float32) for one in windows]
    waves_x = np.arange(len(lags[1]) // 2 + 1)
    down, across = lags[0][:, None] / overlap.shape[0], waves_x / overlap.shape[1]
    high_pass = _damped(np.hypot(down, across) * LONGEST_WAVELENGTH)
    for frequency, size in ((down, height), (across, width)):
        high_pass *= _damped(frequency * max(size, NARROW_SIDE) / STRIPE_CYCLES)
    return Tables(
        window=window.astype(np.float32),
        level_y=levels[0],
        level_x=levels[1],
        overlap=floored.astype(np.float32),
        total_overlap=float(floored[sampled].sum()),
        evidence=evidence.astype(np.float32),
        waves_y=lags[0],
        waves_x=waves_x,
        roots_y=roots[0],
        roots_x=roots[1],
        high_pass=high_pass.astype(np.float32),
        multiplicity_y=np.ones(len(lags[0]), np.float32),
        multiplicity_x=(np.where(2 * waves_x % len(lags[1]), 2, 1) / evidence.size).astype(
            np.float32
        ),
    )

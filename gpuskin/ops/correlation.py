"""Band-passed, windowed, un-normalised cross-correlation.

Phase correlation gives every frequency one vote, so grain and dust that stay with the optics
outvote the skin. Here only the band that holds cells and fibres counts, at its own strength.
"""

import numpy as np
import scipy.fft

from gpuskin.backend import Array, backend_of, device_constant
from gpuskin.errors import InputError
from gpuskin.ops.resample import resample

MIN_SIDE = 24
# Frames at least this wide are halved first: the band lies far below their Nyquist frequency.
HALVE_FROM = 400
SMOOTHING_SD = 1.2
# In mean absolute values. It keeps one wrinkle's edge from outvoting all the cells.
CLIP = 1.5
TAPER = 0.125
MIN_OVERLAP = 0.08
BYTES_PER_PIXEL = 16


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
        self._padded = padded
        self.item_bytes = BYTES_PER_PIXEL * self._binned[0] * self._binned[1] * (4 if padded else 1)

    def _tables(self, array: Array) -> tuple[Array, ...]:
        return _tables(backend_of(array), self._binned[0] - 8, self._binned[1] - 8, self._padded)

    def spectra(self, frames: Array) -> Array:
        """Return the filtered spectra, of unit energy, of ``(n, y, x)`` frames."""
        backend = backend_of(frames)
        xp = backend.xp
        window, low_pass, overlap, _ = self._tables(frames)
        source = frames if frames.dtype == "uint8" else frames.astype(xp.float32)
        fine = _sum_of_nine(resample(source, self._binning, self._binned), 1)
        band = 9 * fine[:, 3:-3, 3:-3] - _sum_of_nine(fine, 3)
        limit = CLIP * xp.abs(band).mean(axis=(1, 2), keepdims=True)
        # A flat frame leaves only rounding noise, which must not be scaled up to look like skin.
        textured = limit > 1e-5 * xp.abs(fine[:, :1, :1])
        band = xp.minimum(xp.maximum(band, -limit), limit)
        band -= band.mean(axis=(1, 2), keepdims=True)
        band *= window
        spectra = xp.ascontiguousarray(backend.fft.rfft2(band, s=overlap.shape))
        spectra *= low_pass
        energy = 2 * xp.square(spectra.view(xp.float32)).sum(axis=(1, 2), keepdims=True)
        spectra *= textured * xp.sqrt(overlap.size / xp.maximum(energy, 1e-20))
        return spectra

    def peaks(self, reference: Array, moving: Array) -> Array:
        """Correlate pairs of `spectra`.

        Returns
        -------
        array of float32, (n, 4)
            How far the content has moved (dy, dx, px); the correlation there, 0 to 1; and the
            peak's height over the highest that chance would give, so above 1 for a true match.
        """
        backend = backend_of(moving)
        xp = backend.xp
        _, _, overlap, evidence = self._tables(moving)
        height, width = overlap.shape
        surface = backend.fft.irfft2(moving * reference.conj(), s=overlap.shape, overwrite_x=True)
        noise = xp.sqrt(xp.square(surface).sum(axis=(1, 2)) / overlap.sum())
        best = (surface * evidence).reshape(len(surface), -1).argmax(axis=1)
        pair, y, x = xp.arange(len(surface)), best // width, best % width

        def at(dy: int, dx: int) -> Array:
            row, column = (y + dy) % height, (x + dx) % width
            return surface[pair, row, column] / overlap[row, column]

        # A quadric through the 3×3 peak: a ridge that runs aslant needs the cross term.
        top, north, south, west, east = at(0, 0), at(-1, 0), at(1, 0), at(0, -1), at(0, 1)
        slope_y, slope_x = (south - north) / 2, (east - west) / 2
        bend_y, bend_x = 2 * top - north - south, 2 * top - west - east
        twist = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 4
        determinant = xp.maximum(bend_y * bend_x - twist * twist, 1e-20)
        dy = xp.clip((bend_x * slope_y + twist * slope_x) / determinant, -1.5, 1.5)
        dx = xp.clip((bend_y * slope_x + twist * slope_y) / determinant, -1.5, 1.5)
        columns = [
            ((y + height // 2) % height - height // 2 + dy) * self._binning,
            ((x + width // 2) % width - width // 2 + dx) * self._binning,
            xp.clip(top + (slope_y * dy + slope_x * dx) / 2, 0, 1),
            surface[pair, y, x] * evidence[y, x] / xp.maximum(noise, 1e-20),
        ]
        return xp.stack([column.astype(xp.float32) for column in columns], axis=1)


def _sum_of_nine(images: Array, gap: int) -> Array:
    """Sum each 3×3 pattern of pixels `gap` apart; the result is ``2 * gap`` smaller."""
    rows = images[:, : -2 * gap] + images[:, gap:-gap]
    rows += images[:, 2 * gap :]
    total = rows[:, :, : -2 * gap] + rows[:, :, gap:-gap]
    total += rows[:, :, 2 * gap :]
    return total


@device_constant
def _tables(height: int, width: int, padded: bool) -> tuple[np.ndarray, ...]:
    """Return the window, the low-pass gains, and each shift's overlap and weight of evidence."""
    windows, overlaps, lags = [], [], []
    for size in (height, width):
        length = scipy.fft.next_fast_len(size * (2 if padded else 1), real=True)
        edge = np.minimum(np.arange(size) + 0.5, size - 0.5 - np.arange(size)) / (TAPER * size)
        window = np.sin(np.minimum(edge, 1) * np.pi / 2) ** 2
        shared = np.fft.irfft(np.abs(np.fft.rfft(window, length)) ** 2, length)
        windows.append(window)
        overlaps.append(shared / shared[0])
        lags.append(np.fft.fftfreq(length, 1 / length))
    overlap = np.outer(*overlaps)
    frequency = np.hypot(np.fft.fftfreq(len(lags[0]))[:, None], np.fft.rfftfreq(len(lags[1])))
    low_pass = np.exp(-2 * (np.pi * SMOOTHING_SD * frequency) ** 2)
    # The further out a peak lies, the more places chance had to put one.
    distance = np.hypot(lags[0][:, None], lags[1])
    chance = np.sqrt(14 + 4 * np.log1p((distance / 4) ** 2))
    # So can one patch of skin in an empty frame, which noise of even spread does not allow for.
    chance *= 1 + np.minimum(distance / min(height, width), 0.5)
    floored = np.maximum(overlap, MIN_OVERLAP / 2)
    evidence = (overlap > MIN_OVERLAP) / (chance * np.sqrt(floored))
    return tuple(t.astype(np.float32) for t in (np.outer(*windows), low_pass, floored, evidence))

"""Registering a roughly known overlap to a fraction of a pixel.

Sharp tiles are best registered on their finest detail, and grainy or blurred ones on coarser
detail. Each fit predicts its own error, so a sample of the seams chooses the scale for all.

The correlation at a shift d is the real part of Σ C(ω) exp(iω·d), over the cross spectrum C. One
could evaluate that on a fine grid of shifts (Guizar-Sicairos and others, 2008,
doi:10.1364/OL.33.000156). Its gradient and Hessian are the same sum weighted by powers of ω, so a
few Newton steps from the best whole pixel reach the same peak.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from gpuskin.backend import Array, Backend, backend_of, device_constant, to_host
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.matching import Matcher, facing, reduced

SAMPLED_SEAMS = 8
BINNINGS = (1, 2, 3, 4, 6, 8)
# In binned pixels: the rows of an overlap that are used, the band-pass filter's low-pass SD and
# high-pass width, and the window's taper.
MIN_DEPTH, MAX_DEPTH = 6, 96
SMOOTHING_SD, BACKGROUND_WIDTH = 0.7, 9
TAPER = 2
# In mean absolute values. It keeps a speck from outvoting the rest.
CLIP = 5.0
# Overlaps are cut to this many leading binary digits, so that they can be registered in batches.
DEPTH_BITS = 4
# In a thumbnail's pixels, around the guess.
SEARCH_RADIUS = 1.5
# The start is within half a pixel of the peak, so no step needs to be longer.
NEWTON_STEPS, MAX_STEP = 3, 0.5
# The correction for the window takes at most this share of the peak's curvature.
MAX_WINDOW_SHARE = 0.5
TINY = 1e-12
BYTES_PER_PIXEL = 40


def choose_binning(matcher: Matcher, pairs: np.ndarray, axis: int, guesses: np.ndarray) -> int:
    """Return the binning at which these matched seams have the least predicted error."""
    sample = slice(None, None, -(-len(pairs) // SAMPLED_SEAMS))
    options = [binning for binning in BINNINGS if binning <= 2 * matcher.binning]
    errors = [
        np.median(refine(matcher, pairs[sample], axis, guesses[sample], binning).errors)
        for binning in options
    ]
    return options[int(np.argmin(errors))]


def refine(
    matcher: Matcher,
    pairs: np.ndarray,
    axis: int,
    guesses: np.ndarray,
    binning: int,
    radius: float = 0,
) -> Matches:
    """Register ``(m, 2)`` pairs near their guessed overlap and sideways offset.

    The search reaches a thumbnail's pixel or two from the guess, or `radius` px if that is more.
    An overlap that is too narrow keeps its guess, with no evidence and an infinite error.
    """
    tiles = facing(matcher.tiles, axis)
    overlap, sideways = np.rint(guesses).astype(int).T
    result = Matches.none(len(pairs))
    result.offsets[:], result.errors[:] = guesses, np.inf
    bits = np.log2(np.maximum(overlap, 1)).astype(int) + 1
    grain = 2 ** np.maximum(bits - DEPTH_BITS, 0)
    depths = np.minimum(overlap // grain * grain, MAX_DEPTH * binning)
    for depth in np.unique(depths[depths >= MIN_DEPTH]).tolist():
        group = np.flatnonzero(depths == depth)
        length = tiles.shape[2] - int(np.abs(sideways[group]).max())
        patches = np.empty((2, len(group), depth, length), tiles.dtype)
        for index, seam in enumerate(group):
            top, left = (overlap[seam] - depth) // 2, max(-sideways[seam], 0)
            corners = (tiles.shape[1] - overlap[seam] + top, left + sideways[seam]), (top, left)
            for patch, tile, (y, x) in zip(patches[:, index], pairs[seam], corners, strict=True):
                patch[:] = tiles[tile, y : y + depth, x : x + length]
        scale = min(binning, depth // MIN_DEPTH)
        reach = min(
            int(max(radius, SEARCH_RADIUS * matcher.binning) / scale) + 1, depth // scale // 2
        )
        dy, dx, score, evidence, error = _fit_all(matcher.backend, patches, scale, reach).T
        found = overlap[group] + scale * dy, sideways[group] - scale * dx
        result[group] = Matches(np.column_stack(found), score, evidence, scale * error)
    return result


def _fit_all(backend: Backend, patches: np.ndarray, binning: int, reach: int) -> np.ndarray:
    def fit(first: np.ndarray, second: np.ndarray) -> Array:
        return _fit(
            reduced(backend.put(first), binning), reduced(backend.put(second), binning), reach
        )

    held = BYTES_PER_PIXEL * patches[0, 0].size // binning**2
    return to_host(backend.map_batches(fit, *patches, item_bytes=held))


def _window(size: int) -> np.ndarray:
    inside = np.minimum(np.arange(size), np.arange(size)[::-1]) + 1
    return np.sin(np.minimum(inside / (TAPER + 1), 1) * np.pi / 2) ** 2


@device_constant
def _tables(depth: int, length: int, size: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the window, the low-pass gains, and powers 0 to 2 of each axis's frequencies."""
    down, across = 2 * np.pi * np.fft.fftfreq(size[0]), 2 * np.pi * np.fft.rfftfreq(size[1])
    gains = np.exp(-(down[:, None] ** 2 + across**2) * SMOOTHING_SD**2 / 2)
    gains[:, 0] = 0  # Lines along the edge belong to the frame more often than to the skin.
    tables = (
        np.outer(_window(depth), _window(length)),
        gains,
        *(np.vander(waves, 3, increasing=True) for waves in (down, across)),
    )
    return tuple(table.astype(np.float32) for table in tables)


class _Hessian(NamedTuple):
    """Minus the second derivatives of the correlation by the shift, for each pair."""

    yy: Array
    yx: Array
    xx: Array

    def solve(self, y: Array, x: Array) -> tuple[Array, Array]:
        """Multiply the vector ``(y, x)`` by the inverse."""
        determinant = backend_of(y).xp.maximum(self.yy * self.xx - self.yx**2, TINY)
        return (self.xx * y - self.yx * x) / determinant, (self.yy * x - self.yx * y) / determinant


class _Peak(NamedTuple):
    """The correlation's peak: its shift in px, its height, and the shift's standard error."""

    dy: Array
    dx: Array
    height: Array
    error: Array


def _window_curvature(depth: int) -> float:
    """Return how sharply the window's overlap with itself falls with a shift, at none."""
    window = _window(depth)
    return float(np.square(np.diff(window, prepend=0)).sum() / np.square(window).sum())


def _climb(cross: Array, dy: Array, dx: Array, down: Array, across: Array, depth: int) -> _Peak:
    """Find the peak of the correlation by Newton's method, from the shifts ``(dy, dx)``.

    `cross` is the ``(m, y, x)`` cross spectrum of strips that are `depth` rows deep. `down` and
    `across` hold the powers 0 to 2 of its frequencies.
    """
    xp, window_curvature = backend_of(cross).xp, _window_curvature(depth)

    def moments(values: Array) -> Array:
        """Return ``(3, 3, m)``, in which ``[i, j]`` is the sum of `values` × ωy^i × ωx^j."""
        return (down.T @ values @ across).transpose(1, 2, 0)

    for _ in range(NEWTON_STEPS):
        shifted = cross * xp.exp(1j * dy[:, None] * down[:, 1])[:, :, None]
        shifted *= xp.exp(1j * dx[:, None] * across[:, 1])[:, None]
        real, imaginary = moments(shifted.real), moments(shifted.imag)
        height = real[0, 0]
        # The window overlaps itself less as the strips move apart, which would pull the peak
        # towards the guess. That parabola is taken out of the gradient and the Hessian.
        pull = xp.minimum(window_curvature * height, MAX_WINDOW_SHARE * real[2, 0])
        gradient = pull * dy - imaginary[1, 0], -imaginary[0, 1]
        hessian = _Hessian(real[2, 0] - pull, real[1, 1], real[0, 2])
        step_y, step_x = hessian.solve(*gradient)
        dy = dy + xp.clip(step_y, -MAX_STEP, MAX_STEP)
        dx = dx + xp.clip(step_x, -MAX_STEP, MAX_STEP)
    # At the true shift the imaginary parts are noise alone, and give the gradient's covariance G.
    # The shift's covariance is then H⁻¹ G H⁻¹, and its trace the squared error.
    noise = moments(xp.square(shifted.imag))
    left_y, left_x = (
        hessian.solve(noise[2, 0], noise[1, 1]),
        hessian.solve(noise[1, 1], noise[0, 2]),
    )
    variance_y, _ = hessian.solve(left_y[0], left_x[0])
    _, variance_x = hessian.solve(left_y[1], left_x[1])
    return _Peak(dy, dx, height, xp.sqrt(xp.abs(variance_y + variance_x)))


def _fit(first: Array, second: Array, reach: int) -> Array:
    """Return how far the content has moved (dy, dx), the score, the evidence and the error."""
    backend = backend_of(first)
    xp = backend.xp
    count, depth, length = first.shape
    size = tuple(scipy.fft.next_fast_len(side + reach, real=True) for side in (depth, length))
    window, gains, down, across = _tables(backend, depth, length, size)

    def spectrum(patches: Array) -> Array:
        width = (1, BACKGROUND_WIDTH, BACKGROUND_WIDTH)
        detail = patches - backend.ndimage.uniform_filter(patches, width)
        limit = CLIP * xp.abs(detail).mean(axis=(1, 2), keepdims=True)
        detail = xp.minimum(xp.maximum(detail, -limit), limit) * window
        waves = backend.fft.rfft2(detail, s=size) * gains
        energy = xp.square(xp.abs(waves)).sum(axis=(1, 2), keepdims=True)
        return waves / xp.sqrt(xp.maximum(energy, TINY))

    cross = spectrum(second) * spectrum(first).conj()
    lags = xp.arange(-reach, reach + 1)
    surface = backend.fft.irfft2(cross, s=size)[:, lags[:, None], lags]
    best = surface.reshape(count, -1).argmax(axis=1)
    dy, dx = (lags[index].astype(xp.float32) for index in (best // len(lags), best % len(lags)))
    peak = _climb(cross, dy, dx, down, across, depth)
    # The SD of the correlation if the phases were random.
    noise_sd = xp.sqrt(xp.maximum(xp.square(xp.abs(cross)).sum(axis=(1, 2)) / 2, TINY))
    columns = peak.dy, peak.dx, xp.clip(peak.height, 0, 1), peak.height / noise_sd, peak.error
    return xp.stack([values.astype(xp.float32) for values in columns], axis=1)

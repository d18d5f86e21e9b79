"""Registering a roughly known overlap to a fraction of a pixel.

Sharp tiles are best registered on their finest detail, and grainy or blurred ones on coarser
detail. Each fit predicts its own error, so a sample of the seams chooses the scale for all.

The correlation at a shift d is the real part of Σ C(ω) exp(iω·d), over the cross spectrum C. One
could evaluate that on a fine grid of shifts (Guizar-Sicairos et al., 2008,
doi:10.1364/OL.33.000156). Its gradient and Hessian are the same sum weighted by powers of ω, so a
few Newton steps from the best whole pixel reach the same peak.
"""

import numpy as np
import scipy.fft

from gpuskin.backend import Array, Backend, backend_of, device_constant, to_host
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.matching import Matcher, box_mean, facing, reduced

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
    stripes = None if matcher.stripes is None else facing(matcher.stripes, axis)
    overlap, sideways = np.rint(guesses).astype(int).T
    result = Matches.none(len(pairs))
    result.offsets[:], result.errors[:] = guesses, np.inf
    bits = np.log2(np.maximum(overlap, 1)).astype(int) + 1
    grain = 2 ** np.maximum(bits - DEPTH_BITS, 0)
    depths = np.minimum(overlap // grain * grain, MAX_DEPTH * binning)
    for depth in np.unique(depths[depths >= MIN_DEPTH]).tolist():
        group = np.flatnonzero(depths == depth)
        length = tiles.shape[2] - int(np.abs(sideways[group]).max())
        patches = np.empty((2, len(group), depth, length), tiles.dtype if stripes is None else "f4")
        for index, seam in enumerate(group):
            top, left = (overlap[seam] - depth) // 2, max(-sideways[seam], 0)
            corners = (tiles.shape[1] - overlap[seam] + top, left + sideways[seam]), (top, left)
            for patch, tile, (y, x) in zip(patches[:, index], pairs[seam], corners, strict=True):
                patch[:] = tiles[tile, y : y + depth, x : x + length]
                if stripes is not None:
                    patch -= stripes[y : y + depth, x : x + length]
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
        return _fit(reduced(backend.put(np.concatenate([first, second])), binning), reach)

    held = BYTES_PER_PIXEL * patches[0, 0].size // binning**2
    return to_host(backend.map_batches(fit, *patches, item_bytes=held))


def _window(size: int) -> np.ndarray:
    inside = np.minimum(np.arange(size), np.arange(size)[::-1]) + 1
    return np.sin(np.minimum(inside / (TAPER + 1), 1) * np.pi / 2) ** 2


@device_constant
def _tables(depth: int, length: int, size: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the window, the low-pass gains, each axis's frequencies, and a row of ones."""
    down, across = 2 * np.pi * np.fft.fftfreq(size[0]), 2 * np.pi * np.fft.rfftfreq(size[1])
    gains = np.exp(-(down[:, None] ** 2 + across**2) * SMOOTHING_SD**2 / 2)
    gains[:, 0] = 0  # Lines along the edge belong to the frame more often than to the skin.
    tables = np.outer(_window(depth), _window(length)), gains, down, across, np.ones_like(across)
    return tuple(table.astype(np.float32) for table in tables)


def _window_curvature(depth: int) -> float:
    """Return how sharply the window's overlap with itself falls with a shift, at none."""
    window = _window(depth)
    return float(np.square(np.diff(window, prepend=0)).sum() / np.square(window).sum())


def _fit(patches: Array, reach: int) -> Array:
    """Return how far the content has moved (dy, dx), the score, the evidence and the error.

    The first half of `patches` is paired with the second.
    """
    backend = backend_of(patches)
    xp, kernels = backend.xp, backend.kernels
    count, (depth, length) = len(patches) // 2, patches.shape[1:]
    size = tuple(scipy.fft.next_fast_len(side + reach, real=True) for side in (depth, length))
    window, gains, down, across, ones = _tables(backend, depth, length, size)

    detail, limits = patches - box_mean(patches, BACKGROUND_WIDTH), xp.empty(2 * count, xp.float32)
    kernels.mean_magnitudes(detail, 1, CLIP, limits)
    padded = xp.zeros((2 * count, *size), xp.float32)
    kernels.clip_and_window(detail, limits, window, padded)
    waves = xp.ascontiguousarray(backend.fft.rfft2(padded))
    spectra = xp.empty_like(waves)
    kernels.unit_spectra(waves, gains, ones, spectra)

    cross = spectra[count:] * spectra[:count].conj()
    surfaces = xp.ascontiguousarray(backend.fft.irfft2(cross, s=size))
    room, found = xp.empty((count, 2, len(across)), xp.float32), xp.empty((count, 5), xp.float32)
    kernels.climb_peaks(cross, surfaces, reach, down, across, _window_curvature(depth), room, found)
    return found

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

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.mosaic.matches import Matches
from gpuskin.mosaic.matching import Matcher, box_mean, facing, reduced

SAMPLED_SEAMS = 8
BINNINGS = (1, 2, 3, 4, 6, 8)
NOTICEABLY_WORSE = 1.05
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
    best, least = 1, np.inf
    # From coarse to fine, and only while the error falls, since the finest cost the most.
    for binning in (one for one in reversed(BINNINGS) if one <= 2 * matcher.binning):
        error = np.median(refine(matcher, pairs[sample], axis, guesses[sample], binning).errors)
        if error > NOTICEABLY_WORSE * least:
            break
        if error <= least:
            best, least = binning, error
    return best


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
        top, left = (overlap[group] - depth) // 2, np.maximum(-sideways[group], 0)
        in_first = tiles.shape[1] - overlap[group] + top, left + sideways[group]
        places = np.array([(pairs[group, 0], *in_first), (pairs[group, 1], top, left)])
        scale = min(binning, depth // MIN_DEPTH)
        reach = min(
            int(max(radius, SEARCH_RADIUS * matcher.binning) / scale) + 1, depth // scale // 2
        )
        fits = _fit_all(matcher, places.transpose(2, 0, 1), axis, (depth, length), scale, reach)
        dy, dx, score, evidence, error = fits.T
        found = overlap[group] + scale * dy, sideways[group] - scale * dx
        result[group] = Matches(np.column_stack(found), score, evidence, scale * error)
    return result


def _fit_all(
    matcher: Matcher,
    places: np.ndarray,
    axis: int,
    shape: tuple[int, int],
    binning: int,
    reach: int,
) -> np.ndarray:
    """`_fit` pairs of patches of `shape`, whose tile, top and left are in ``places (m, 2, 3)``."""
    backend, tiles, stripes = matcher.backend, matcher.tiles, matcher.stripes
    # Patches are cut as the tiles lie in memory, and turned only once they are small.
    turn = -1 if axis else 1
    height, width = shape[::turn]

    def fit(batch: np.ndarray) -> Array:
        cuts = batch.swapaxes(0, 1).reshape(-1, 3).tolist()
        patches = np.empty((len(cuts), height, width), tiles.dtype if stripes is None else "f4")
        for patch, (tile, *corner) in zip(patches, cuts, strict=True):
            y, x = corner[::turn]
            patch[:] = tiles[tile, y : y + height, x : x + width]
            if stripes is not None:
                patch -= stripes[y : y + height, x : x + width]
        small = facing(reduced(backend.put(patches), binning), axis)
        return _fit(backend.xp.ascontiguousarray(small), reach)

    held = BYTES_PER_PIXEL * height * width // binning**2
    return to_host(backend.map_batches(fit, places, item_bytes=held))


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

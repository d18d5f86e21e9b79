"""Registering a roughly known overlap to a fraction of a pixel.

Sharp tiles are best registered on their finest detail, and grainy or blurred ones on coarser
detail. Each fit predicts its own error, so a sample of the seams chooses the scale for all.
"""

import numpy as np
import scipy.fft

from gpuskin.backend import Array, Backend, backend_of, device_constant, to_host
from gpuskin.mosaic.matching import Matcher, facing, reduced

SAMPLED_SEAMS = 8
# The next five are in binned pixels.
MIN_DEPTH, MAX_DEPTH = 6, 96
SMOOTHING_SD = 0.7
BACKGROUND_WIDTH = 9
TAPER = 2
CLIP = 5.0
NEWTON_STEPS = 3
BYTES_PER_PIXEL = 40


def choose_binning(matcher: Matcher, pairs: np.ndarray, axis: int, guesses: np.ndarray) -> int:
    """Return the binning at which these matched seams have the least predicted error."""
    sample = slice(None, None, -(-len(pairs) // SAMPLED_SEAMS))
    options = [binning for binning in (1, 2, 3, 4, 6, 8) if binning <= 2 * matcher.binning]
    errors = [
        np.median(refine(matcher, pairs[sample], axis, guesses[sample], binning, 0)[:, 4])
        for binning in options
    ]
    return options[int(np.argmin(errors))]


def refine(
    matcher: Matcher, pairs: np.ndarray, axis: int, guesses: np.ndarray, binning: int, radius: float
) -> np.ndarray:
    """Register ``(m, 2)`` pairs near their guessed overlap and sideways offset.

    The search reaches a thumbnail's pixel or two from the guess, or `radius` px if that is more.

    Returns
    -------
    ndarray, (m, 5)
        The columns of `Matcher.match`, and the standard error in px. An overlap that is too
        narrow has no evidence and an infinite error.
    """
    tiles = facing(matcher.tiles, axis)
    overlap, sideways = np.rint(guesses).astype(int).T
    result = np.column_stack([guesses, np.tile([0, 0, np.inf], (len(pairs), 1))])
    # Overlaps are cut to a few widths, so that they can be registered in batches.
    grain = 2 ** np.maximum(np.log2(np.maximum(overlap, 1)).astype(int) - 3, 0)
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
        reach = min(int(max(radius, 1.5 * matcher.binning) / scale) + 1, depth // scale // 2)
        dy, dx, score, evidence, error = _fit_all(matcher.backend, patches, scale, reach).T
        found = overlap[group] + scale * dy, sideways[group] - scale * dx
        result[group] = np.column_stack([*found, score, evidence, scale * error])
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
        return waves / xp.sqrt(xp.maximum(energy, 1e-12))

    cross = spectrum(second) * spectrum(first).conj()
    lags = xp.arange(-reach, reach + 1)
    surface = backend.fft.irfft2(cross, s=size)[:, lags[:, None], lags]
    best = surface.reshape(count, -1).argmax(axis=1)
    dy, dx = (lags[index].astype(xp.float32) for index in (best // len(lags), best % len(lags)))
    # The window's own overlap falls with the shift, and would pull the peak towards the guess.
    pull = float(
        np.square(np.diff(_window(depth), prepend=0)).sum() / np.square(_window(depth)).sum()
    )
    for _ in range(NEWTON_STEPS):
        turned = cross * xp.exp(1j * dy[:, None] * down[:, 1])[:, :, None]
        turned *= xp.exp(1j * dx[:, None] * across[:, 1])[:, None]
        real, imaginary = down.T @ turned.real @ across, down.T @ turned.imag @ across
        score, twist = real[:, 0, 0], real[:, 1, 1]
        bend_y = xp.maximum(real[:, 2, 0] - pull * score, 0.5 * real[:, 2, 0])
        bend_x = real[:, 0, 2]
        slope_y, slope_x = (real[:, 2, 0] - bend_y) * dy - imaginary[:, 1, 0], -imaginary[:, 0, 1]
        determinant = xp.maximum(bend_y * bend_x - twist**2, 1e-12)
        dy += xp.clip((bend_x * slope_y - twist * slope_x) / determinant, -0.5, 0.5)
        dx += xp.clip((bend_y * slope_x - twist * slope_y) / determinant, -0.5, 0.5)
    # At the true shift the imaginary parts are noise alone, and give the slopes' variance.
    noise = down.T @ xp.square(turned.imag) @ across
    variance = noise[:, 2, 0] * (bend_x**2 + twist**2) + noise[:, 0, 2] * (bend_y**2 + twist**2)
    variance -= 2 * noise[:, 1, 1] * twist * (bend_x + bend_y)
    chance = xp.sqrt(xp.maximum(xp.square(xp.abs(cross)).sum(axis=(1, 2)) / 2, 1e-12))
    error = xp.sqrt(xp.abs(variance)) / determinant
    columns = dy, dx, xp.clip(score, 0, 1), score / chance, error
    return xp.stack([values.astype(xp.float32) for values in columns], axis=1)

"""The texture gradient of Martin, Fowlkes and Malik (2004), doi:10.1109/TPAMI.2004.1273918."""

import numpy as np

from gpuskin import ops
from gpuskin.backend import Array, backend_of, device_constant, follows_array

TEXTONS = 16
ORIENTATIONS = 4
FILTER_SIGMA = 1.0
DISC_RADIUS = 5
# Responses are compressed from a quarter of an L* unit on, or the few strongest edges would take
# most of the textons.
COMPRESSION = 4
_ANGLES = [np.pi * step / ORIENTATIONS for step in range(ORIENTATIONS)]


def _textons(lightness: Array) -> Array:
    """Label each pixel by its response to oriented edge and bar filters."""
    backend = backend_of(lightness)
    y, x, yy, yx, xx = (
        backend.ndimage.gaussian_filter(lightness, FILTER_SIGMA, order=order)
        for order in ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
    )
    responses = []
    for sine, cosine in zip(np.sin(_ANGLES).tolist(), np.cos(_ANGLES).tolist(), strict=True):
        responses.append(sine * y + cosine * x)
        responses.append(sine**2 * yy + 2 * sine * cosine * yx + cosine**2 * xx)
    points = backend.xp.arcsinh(COMPRESSION * backend.xp.stack(responses, axis=-1))
    return ops.kmeans(points.reshape(lightness.size, -1), TEXTONS)[0].reshape(lightness.shape)


@device_constant
def _half_discs(shape: tuple[int, int]) -> np.ndarray:
    """Return the spectra ``(orientation, side, y, x)`` of means over half discs."""
    y, x = np.mgrid[-DISC_RADIUS : DISC_RADIUS + 1, -DISC_RADIUS : DISC_RADIUS + 1]
    disc = np.hypot(y, x) <= DISC_RADIUS + 0.25
    across = np.array([np.sin(angle) * y + np.cos(angle) * x for angle in _ANGLES])
    halves = disc & np.stack([across > 0.01, across < -0.01], axis=1)
    return np.fft.rfft2(halves / halves.sum((2, 3), keepdims=True), shape).astype(np.complex64)


@follows_array
def texture_gradient(lightness: Array) -> Array:
    """Return how much the texture differs across each pixel, from 0 to 1.

    It is the largest, over the orientations, of the χ² distance between the histograms of textons
    in the two halves of a disc.

    Parameters
    ----------
    lightness : array of float32, (y, x)
        L*, 0 to 100.
    """
    backend = backend_of(lightness)
    xp, fft = backend.xp, backend.fft
    labels = xp.pad(_textons(lightness), DISC_RADIUS, mode="reflect")
    shape = tuple(fft.next_fast_len(side) for side in labels.shape)
    spectra = fft.rfft2((labels == xp.arange(TEXTONS)[:, None, None]).astype(xp.float32), shape)
    whole_discs = np.s_[..., 2 * DISC_RADIUS : labels.shape[0], 2 * DISC_RADIUS : labels.shape[1]]
    gradient = xp.zeros_like(lightness)
    for halves in _half_discs(backend, shape):
        one, other = fft.irfft2(halves[:, None] * spectra, shape)[whole_discs]
        gradient = xp.maximum(gradient, ((one - other) ** 2 / (one + other + 1e-4)).sum(axis=0) / 2)
    return gradient

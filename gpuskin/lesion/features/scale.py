"""One working scale, so that no feature can tell the camera's resolution."""

import functools

import numpy as np

from gpuskin.backend import Array, Backend, backend_of, device_constant

WORKING_SIDE = 128
# In working pixels. It removes the detail in which a small and a large original differ.
WORKING_BLUR = 0.7
# At most this many source pixels are sampled for a working pixel, along each axis.
ENOUGH_SAMPLES = 4
# In source pixels. A narrower Gaussian would fall between them.
MIN_SIGMA = 0.5
# Weights below exp(-this) are set to 0, since subnormal numbers slow every product.
TAIL = 12


def _gaussian_weights(source: int, target: int, sigma: float, extent: float) -> np.ndarray:
    """Return the ``(target, source)`` matrix that blurs a line and resamples it.

    `sigma` is in target pixels, and the target covers `extent` source pixels.
    """
    step = extent / target
    offsets = (np.arange(target)[:, None] + 0.5) * step - (np.arange(source) + 0.5)
    exponent = 0.5 * (offsets / max(sigma * step, MIN_SIGMA)) ** 2
    weights = np.where(exponent < TAIL, np.exp(-exponent), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@device_constant
def _reduction(shape: tuple[int, int], target: tuple[int, int], stride: int) -> tuple:
    return tuple(
        _gaussian_weights(len(range(stride // 2, size, stride)), new, WORKING_BLUR, size / stride)
        for size, new in zip(shape, target, strict=True)
    )


def working_shape(shape: tuple[int, ...], side: int = WORKING_SIDE) -> tuple[int, int]:
    """Return the height and width of an image of `shape` once its longer side is `side`."""
    height, width = (max(round(size * side / max(shape[:2])), 1) for size in shape[:2])
    return height, width


def rescale(image: Array, target: tuple[int, int], backend: Backend) -> Array:
    """Bring ``(y, x, channels)`` to ``float32`` planes on `backend`, ``(channels, *target)``."""
    stride = max(max(image.shape[:2]) // (ENOUGH_SAMPLES * max(target)), 1)
    down, across = _reduction(backend, image.shape[:2], target, stride)
    sampled = backend.put(image[stride // 2 :: stride, stride // 2 :: stride]).astype("float32")
    rows = (down @ sampled.reshape(len(sampled), -1)).reshape(target[0], -1, image.shape[2])
    return backend.xp.ascontiguousarray(rows.transpose(2, 0, 1)) @ across.T


@functools.lru_cache(maxsize=512)
def _blur_matrix(backend: Backend, size: int, sigma: float) -> Array:
    return backend.put(_gaussian_weights(size, size, sigma, size))


def blur(planes: Array, sigma: float) -> Array:
    """Blur ``(..., y, x)`` by a Gaussian of `sigma` pixels."""
    backend = backend_of(planes)
    down, across = (_blur_matrix(backend, size, sigma) for size in planes.shape[-2:])
    return down @ (planes.reshape(-1, planes.shape[-1]) @ across.T).reshape(planes.shape)

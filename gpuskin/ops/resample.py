"""Moving and reducing images."""

import numpy as np

from gpuskin.backend import Array, backend_of, device_constant, follows_array, to_host
from gpuskin.errors import InputError
from gpuskin.ops.grey import as_images


@device_constant
def _same_origins(count: int, origin: float) -> np.ndarray:
    return np.full((count, 2), origin, np.float32)


@follows_array
def resample(
    images: Array, scale: float, shape: tuple[int, int], origins: Array | float = 0
) -> Array:
    """Average `images` over a grid of squares, mirrored past the edges.

    Parameters
    ----------
    images : array of uint8 or float32, (n, y, x)
    scale : float
        Side of a square, in input pixels. Below 1, this interpolates linearly.
    shape : (int, int)
        Squares down and across.
    origins : array, (n, 2), or float
        The grid's top left corner in each image, in input pixels; or both its coordinates in all.

    Returns
    -------
    array of float32, (n, *shape)
    """
    backend = backend_of(images)
    xp = backend.xp
    if isinstance(origins, int | float):
        origins = _same_origins(backend, len(images), origins)
    origins = xp.ascontiguousarray(backend.put(origins), dtype=xp.float32)
    out = xp.empty((len(images), *shape), xp.float32)
    backend.kernels.resample(xp.ascontiguousarray(images), origins, float(scale), out)
    return out


@follows_array
def apply_shifts(stack: Array, shifts: Array) -> Array:
    """Move each slice back into the first slice's frame, interpolating linearly.

    Parameters
    ----------
    stack : array, (z, y, x)
    shifts : array, (z, 2)
        Pixels that the content has moved, as from `stack_shifts`.

    Returns
    -------
    array, (z, y, x)
        Of the stack's own type, and 0 where a slice does not cover the frame.
    """
    stack = as_images(stack, 3)
    backend = backend_of(stack)
    xp = backend.xp
    if np.shape(shifts) != (len(stack), 2):
        raise InputError(f"expected shifts of shape ({len(stack)}, 2), not {np.shape(shifts)}")
    if not np.isfinite(to_host(shifts)).all():
        raise InputError("shifts must be finite; give 0 for a slice that is not to move")

    def move(images: Array, origins: Array) -> Array:
        source = images if images.dtype == "uint8" else images.astype(xp.float32)
        moved = resample(source, 1, stack.shape[1:], origins)
        moved = (moved if stack.dtype.kind == "f" else xp.rint(moved, out=moved)).astype(
            stack.dtype
        )
        for axis, size in enumerate(stack.shape[1:]):
            position = origins[:, axis, None] + xp.arange(size)
            covered = (position >= -0.5) & (position <= size - 0.5)
            moved *= xp.expand_dims(covered.astype(stack.dtype), 2 - axis)
        return moved

    return backend.map_batches(move, stack, backend.put(shifts), item_bytes=14 * stack[0].size)

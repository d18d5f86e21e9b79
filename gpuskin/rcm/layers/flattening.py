"""Resampling a stack on planes that follow the junction, or another surface in the skin."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, Backend, backend_of, device_constant, to_host
from gpuskin.ops.resample import resample
from gpuskin.rcm.tissue.profiles import DARK_GREY

# The layers are measured at this pixel size, which resolves the smallest cells and fine fibres.
WORKING_PIXEL_UM = 2.0
# Planes closer than this show the same cells and fibres, so they are not all measured.
PLANE_STEP_UM = 2.4
# Shading that is wider than this SD is taken out of a texture.
SHADING_UM = 16.0
# A slice is lost if it is this many times darker than the slices on both sides of it.
LOST_FACTOR = 3.0
# Under this grey level there is no tissue to see, only the detector's noise.
DARKEST_GREY = 6.0


def flatten(stack: Array, shifts: np.ndarray, junction: np.ndarray) -> tuple[Array, int]:
    """Register a stack by whole pixels, and move each column so that the junction is one plane.

    Parameters
    ----------
    stack : array of uint8, (z, y, x)
    shifts : ndarray, (z, 2)
    junction : ndarray, (y, x)
        Its depth in slices. Some of it must be known.

    Returns
    -------
    flattened : array of uint8, (planes, y, x)
        With the stack's spacing, and enough planes to hold all of it. It is 0 where there is
        nothing to show.
    junction_plane : int
    """
    above = math.floor(np.nanmax(junction))
    below = math.floor(len(stack) - 1 - np.nanmin(junction))
    return sample_planes(stack, shifts, junction, range(-above, below + 1)), above


def sample_planes(stack: Array, shifts: np.ndarray, surface: np.ndarray, offsets: range) -> Array:
    """Return a registered `stack` at each of `offsets` below a ``(y, x)`` `surface`, in slices.

    Each slice is read from its `shifts` on, which are rounded to whole pixels. Depths between
    slices are interpolated linearly. Where there is nothing to show, ``float32`` gives NaN and
    ``uint8`` gives 0, which it gives nowhere else.
    """
    backend, bytewise = backend_of(stack), stack.dtype == "uint8"
    xp, (height, width), missing = backend.xp, surface.shape, 0 if bytewise else np.nan
    known = np.isfinite(surface)
    if not (offsets and known.any()):
        return xp.full((len(offsets), height, width), missing, stack.dtype)
    out = xp.empty((len(offsets), height, width), stack.dtype)
    moves = np.rint(shifts).astype(int).tolist()
    shallowest, deepest = math.floor(np.nanmin(surface)), math.floor(np.nanmax(surface))
    slices = range(shallowest + offsets[0], deepest + offsets[-1] + 2)

    def sample(rows: range) -> None:
        # A band of rows is registered and padded in depth. A column's values in all planes then
        # lie at one index, counted from a later slice each time.
        band, part = (
            xp.full((len(slices), len(rows), width), missing, stack.dtype),
            np.s_[rows[0] : rows[-1] + 1],
        )
        for index in range(max(slices.start, 0), min(slices.stop, len(stack))):
            top, left = rows[0] + moves[index][0], moves[index][1]
            source = stack[
                index, max(top, 0) : max(top + len(rows), 0), max(left, 0) : max(left + width, 0)
            ]
            target = band[index - slices.start, max(-top, 0) :, max(-left, 0) :]
            target[: source.shape[0], : source.shape[1]] = (
                source + (source == 0) if bytewise else source
            )
        depth = np.where(known[part], surface[part] - shallowest, 0).astype(np.float32)
        size, values, whole = depth.size, band.ravel(), np.floor(depth)
        places = backend.put(whole.astype(np.intp) * size + np.arange(size).reshape(depth.shape))
        blend = (_blend_bytes if bytewise else _blend_floats)(backend, depth - whole, known[part])
        lower = None
        for plane, offset in enumerate(offsets):
            start = (offset - offsets[0]) * size
            upper = lower if plane and offsets.step == 1 else values[start:].take(places)
            lower = values[start + size :].take(places)
            out[plane, part] = blend(upper, lower)

    item_bytes = width * (len(slices) * stack.dtype.itemsize + 40)
    backend.run_batches(sample, range(height), item_bytes=item_bytes)
    return out


def _blend_floats(backend: Backend, share: np.ndarray, known: np.ndarray) -> Callable[..., Array]:
    weight = backend.put(np.where(known, share, np.float32(np.nan)))
    return lambda upper, lower: upper + weight * (lower - upper)


def _blend_bytes(backend: Backend, share: np.ndarray, known: np.ndarray) -> Callable[..., Array]:
    """Interpolate in 256ths, which is several times as fast as in floats."""
    steps = np.rint(256 * share)
    above, below = (backend.put((part * known).astype(np.uint16)) for part in (256 - steps, steps))

    def blend(upper: Array, lower: Array) -> Array:
        total = upper * above + lower * below
        total += np.uint16(128)
        total >>= 8
        return total.astype(np.uint8) * (backend.xp.minimum(upper, lower) > 0)

    return blend


@dataclass(frozen=True)
class Volume:
    """A registered stack at the working pixel size, on its device.

    Attributes
    ----------
    grey : array of float32, (z, y, x)
        NaN where the skin has moved out of view, and in a slice that is black.
    levels : ndarray, (z,)
        Each slice's mean grey, as it was recorded.
    pixel, z_step : float
        µm.
    scale : float
        The stack's pixels to one of these.
    """

    grey: Array
    levels: np.ndarray
    pixel: float
    z_step: float
    scale: float

    @classmethod
    def of(cls, stack: Array, shifts: np.ndarray, pixel_size: float, z_step: float) -> "Volume":
        """Reduce and register a ``uint8 (z, y, x)`` stack."""
        backend = backend_of(stack)
        scale = max(WORKING_PIXEL_UM / pixel_size, 1)
        rows, columns = (int(size / scale) for size in stack.shape[1:])
        grey = backend.xp.empty((len(stack), rows, columns), np.float32)
        # Whole-pixel moves, since interpolation would smooth some slices more than others.
        origins = np.rint(shifts).astype(np.float32)
        down, across = (
            _in_view(origins[:, axis], count, scale, stack.shape[axis + 1])
            for axis, count in enumerate((rows, columns))
        )

        def reduce(slices: Array, corners: Array, y: Array, x: Array, out: Array) -> Array:
            reduced = resample(slices, scale, (rows, columns), corners)
            out[...] = reduced * y[:, :, None] * x[:, None, :]
            return reduced.mean(axis=(1, 2))

        parts = (stack, *map(backend.put, (origins, down, across)), grey)
        levels = to_host(backend.map_batches(reduce, *parts, item_bytes=12 * rows * columns))
        around = ndimage.grey_closing(levels, size=5, mode="mirror")
        for lost in np.flatnonzero((levels < around / LOST_FACTOR) | (levels < DARKEST_GREY)):
            grey[int(lost)] = np.nan
        return cls(grey, np.maximum(levels, DARKEST_GREY), scale * pixel_size, z_step, scale)

    def reduced(self, values: np.ndarray) -> np.ndarray:
        """Return a map of a slice's size at the centres of this volume's pixels."""
        centres = (((np.arange(n) + 0.5) * self.scale).astype(int) for n in self.grey.shape[1:])
        return values[np.ix_(*centres)]

    @property
    def plane_step(self) -> float:
        """The distance between the planes that are measured, µm: a whole number of slices."""
        return self.z_step * math.ceil(PLANE_STEP_UM / self.z_step)

    def distances(self, first: float, last: float) -> np.ndarray:
        """Return the distances at which planes are measured, from `first` to `last` µm."""
        step = self.plane_step
        return step * np.arange(math.ceil(first / step), math.floor(last / step) + 1)

    def planes(self, surface: np.ndarray, distances: np.ndarray) -> Array:
        """Return the grey at `distances` below a ``(y, x)`` `surface`, in µm; NaN if unseen."""
        still = np.zeros((len(self.grey), 2))
        return sample_planes(
            self.grey, still, surface / self.z_step, offsets_of(distances, self.z_step)
        )

    def even_out(self, light: np.ndarray) -> None:
        """Divide each slice by its relative `light`, in place, and keep the usual brightness.

        A change in the laser's power would otherwise draw a surface's contour lines on its planes.
        """
        gains = np.median(self.levels) / np.median(self.levels / light) / light
        self.grey[...] *= backend_of(self.grey).put(gains.astype(np.float32))[:, None, None]


def offsets_of(distances: np.ndarray, z_step: float) -> range:
    """Return evenly spaced `distances`, which are multiples of `z_step`, in slices."""
    slices = np.rint(distances / z_step).astype(int).tolist()
    return (
        range(slices[0], slices[-1] + 1, slices[1] - slices[0] if slices[1:] else 1)
        if slices
        else range(0)
    )


def _in_view(origins: np.ndarray, count: int, scale: float, size: int) -> np.ndarray:
    """Return ``(z, count)`` factors: 1 for a reduced pixel that its slice covers, or else NaN."""
    centres = origins[:, None] + (np.arange(count) + 0.5) * scale
    return np.where((centres >= 0) & (centres <= size), 1, np.nan).astype(np.float32)


def texture(planes: Array, pixel: float) -> tuple[Array, Array]:
    """Return the logarithm of ``(n, y, x)`` grey `planes` less its shading, and where it is seen.

    Reflectance, speckle and shadows multiply, so they add in the logarithm. It is 0 where unseen.
    """
    backend = backend_of(planes)
    xp, seen = backend.xp, planes > DARKEST_GREY
    weights = seen.astype(np.float32)
    logarithm = xp.log(xp.where(seen, planes, np.float32(0)) + np.float32(DARK_GREY))
    logarithm *= weights
    down, across = (_knots(backend, size, SHADING_UM / pixel) for size in planes.shape[1:])

    def smooth(values: Array) -> Array:
        coarse = down @ (values.reshape(-1, values.shape[2]) @ across.T).reshape(
            *values.shape[:2], -1
        )
        return ((down.T @ coarse).reshape(-1, len(across)) @ across).reshape(values.shape)

    logarithm -= smooth(logarithm) / (smooth(weights) + np.float32(1e-6))
    logarithm *= weights
    return logarithm, seen


@device_constant
def _knots(size: int, sd: float) -> np.ndarray:
    """Return Gaussians about knots `sd` apart. To the knots and back is a blur of that SD."""
    knots = np.linspace(0, size - 1, math.ceil(size / sd) + 1)
    distance = (np.arange(size) - knots[:, None]) / sd
    return (np.exp(-(distance**2)) * (np.abs(distance) < 3)).astype(np.float32)

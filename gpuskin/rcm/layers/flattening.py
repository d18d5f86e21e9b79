"""Resampling a stack on planes that follow the junction, or another surface in the skin."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpuskin.backend import Array, backend_of, device_constant, to_host
from gpuskin.ops.resample import resample
from gpuskin.rcm.tissue.profiles import DARK_GREY
from gpuskin_kernels.portable.flattening import RUN

# The layers are measured at this pixel size, which resolves the smallest cells and fine fibres.
WORKING_PIXEL_UM = 2.5
# Planes are measured about this far apart, since closer ones show the same cells and fibres.
PLANE_STEP_UM = 4.2
# Shading that is wider than this SD is taken out of a texture.
SHADING_UM = 16.0
# A slice is lost if it is this many times darker than the slices on both sides of it.
LOST_FACTOR = 3.0
# Under this grey level there is no tissue to see, only the detector's noise.
DARKEST_GREY = 6.0
# A slice is saturated if this share of its sampled pixels has its highest grey.
LEAST_SATURATED, HISTOGRAM_SAMPLES = 0.002, 10_000
# The histogram's slope is measured over this top share of the grey range.
TAIL_SHARE = 0.2
# Saturated pixels are taken to be brighter than the highest grey by at most this share of it.
MOST_EXCESS = 0.4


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
    flattened : array of uint8, (z, y, x)
        It is 0 where there is nothing to show.
    junction_plane : int
        The slice at the junction's mean depth.
    """
    plane = round(float(np.mean(junction, where=np.isfinite(junction))))
    return sample_planes(stack, shifts, junction, range(-plane, len(stack) - plane)), plane


def sample_planes(stack: Array, shifts: np.ndarray, surface: np.ndarray, offsets: range) -> Array:
    """Return a registered `stack` at each of `offsets` below a ``(y, x)`` `surface`, in slices.

    Each slice is registered by its `shifts`, rounded to whole pixels. Depths between
    slices are interpolated linearly. A value is 0 where there is nothing to show: outside the
    stack, under an unknown `surface`, and beside a NaN. In ``uint8``, true black becomes 1.
    """
    backend, bytewise, known = backend_of(stack), stack.dtype == "uint8", np.isfinite(surface)
    xp, (height, width) = backend.xp, surface.shape
    out = xp.zeros((len(offsets), height, width), stack.dtype)
    if not (offsets and known.any()):
        return out
    moves, ones = np.rint(shifts).astype(int).tolist(), xp.ones(width, stack.dtype)
    shallowest, deepest = math.floor(np.nanmin(surface)), math.floor(np.nanmax(surface))
    slices = range(shallowest + offsets[0], deepest + offsets[-1] + 2)

    def sample(rows: range) -> None:
        part = slice(rows.start, rows.stop)
        cuts = xp.zeros((len(rows), len(slices), width + RUN), stack.dtype)
        for index in range(max(slices.start, 0), min(slices.stop, len(stack))):
            top, left = rows.start + moves[index][0], moves[index][1]
            source = stack[index, _from(top, len(rows)), _from(left, width)]
            target = cuts[max(-top, 0) :, index - slices.start, max(-left, 0) :]
            target = target[: source.shape[0], : source.shape[1]]
            if bytewise:
                xp.maximum(source, ones[: source.shape[1]], out=target)
            else:
                target[...] = source
        depth = np.zeros((len(rows), width + RUN), np.float32)
        np.subtract(surface[part], shallowest, out=depth[:, :width], where=known[part])
        above = np.minimum(depth.astype(np.int32), deepest - shallowest)
        shares = np.subtract(depth, above, dtype=np.float32)
        # A negative share tells the kernel that the surface is unknown there.
        shares[:, :width] -= ~known[part]
        planes = xp.empty((len(rows), len(offsets), width + RUN), stack.dtype)
        places = backend.put(above), backend.put(shares), offsets.step
        backend.kernels.follow_surface(cuts, *places, 0.5 * bytewise, planes)
        out[:, part] = planes[:, :, :width].transpose(1, 0, 2)

    item_bytes = width * ((len(slices) + len(offsets)) * stack.dtype.itemsize + 16)
    backend.run_batches(sample, range(height), item_bytes=item_bytes)
    return out


def _from(start: int, count: int) -> slice:
    """Return `count` indices from `start` on, less those below 0."""
    return slice(max(start, 0), max(start + count, 0))


@dataclass(frozen=True)
class Volume:
    """A registered stack at the working pixel size, on its device.

    Attributes
    ----------
    grey : array of float32, (z, y, x)
        Saturated pixels are raised to their estimated brightness. NaN where the skin has moved out
        of view, and in a slice that is black.
    levels : ndarray, (z,)
        Each slice's mean grey.
    pixel, z_step : float
        µm.
    scale : float
        The width of one of its pixels, in the stack's pixels.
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
            backend.put(_in_view(origins[:, axis], count, scale, stack.shape[axis + 1]))
            for axis, count in enumerate((rows, columns))
        )

        ceilings, excess = _saturation(stack)

        def reduce(part: range) -> Array:
            at = slice(part.start, part.stop)
            reduced = resample(stack[at], scale, (rows, columns), origins[at])
            if excess[at].any():
                full = (stack[at] >= backend.put(ceilings[at, None, None])).view(np.uint8)
                shares = resample(full, scale, (rows, columns), origins[at])
                reduced += backend.put(excess[at, None, None]) * shares
            grey[at] = reduced * down[at, :, None] * across[at, None, :]
            return reduced.mean(axis=(1, 2))

        item_bytes = stack[0].size + 16 * rows * columns
        levels = to_host(backend.map_batches(reduce, range(len(stack)), item_bytes=item_bytes))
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
        return self.z_step * max(round(PLANE_STEP_UM / self.z_step), 1)

    def distances(self, first: float, last: float) -> np.ndarray:
        """Return the distances at which planes are measured, from `first` to `last` µm."""
        step = self.plane_step
        return step * np.arange(math.ceil(first / step), math.floor(last / step) + 1)

    def planes(self, surface: np.ndarray, distances: np.ndarray) -> Array:
        """Return the grey at `distances` below a ``(y, x)`` `surface`, in µm; 0 if unseen."""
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


def _saturation(stack: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each slice's highest grey, and how far above it the pixels there lie on average.

    Pigment is what saturates first, so its contrast would otherwise depend on the laser's power.
    The histogram's tail is taken to go on falling exponentially.
    """
    step = math.ceil(math.sqrt(stack[0].size / HISTOGRAM_SAMPLES))
    samples = to_host(stack[:, ::step, ::step]).reshape(len(stack), -1)
    ceilings = samples.max(axis=1)
    width = TAIL_SHARE * ceilings
    full = (samples == ceilings[:, None]).mean(axis=1)
    tail = (samples >= (ceilings - width).astype(np.uint8)[:, None]).mean(axis=1)
    excess = width / np.maximum(np.log(tail / full), TAIL_SHARE / MOST_EXCESS)
    return ceilings, np.where(full > LEAST_SATURATED, excess, 0).astype(np.float32)


def _in_view(origins: np.ndarray, count: int, scale: float, size: int) -> np.ndarray:
    """Return ``(z, count)`` factors: 1 for a reduced pixel that its slice covers, or else NaN."""
    centres = origins[:, None] + (np.arange(count) + 0.5) * scale
    return np.where((centres >= 0) & (centres <= size), 1, np.nan).astype(np.float32)


def texture(planes: Array, pixel: float) -> tuple[Array, Array]:
    """Return the logarithm of ``(n, y, x)`` grey `planes` less its shading, and where it is seen.

    Reflectance, speckle and shadows multiply, so they add in the logarithm. It is 0 where unseen.
    """
    xp, seen = backend_of(planes).xp, planes > DARKEST_GREY
    weights = seen.astype(np.float32)
    logarithm = xp.log(xp.where(seen, planes, np.float32(0)) + np.float32(DARK_GREY))
    logarithm *= weights
    logarithm -= local_mean(logarithm, weights, pixel)
    logarithm *= weights
    return logarithm, seen


def local_mean(values: Array, weights: Array, pixel: float) -> Array:
    """Average ``(n, y, x)`` `values` over `SHADING_UM`. They must be 0 wherever `weights` is."""
    backend, (count, height, width) = backend_of(values), values.shape
    down, across = (_knots(backend, size, SHADING_UM / pixel) for size in (height, width))

    def smooth(planes: Array) -> Array:
        coarse = down @ (planes.reshape(-1, width) @ across.T).reshape(count, height, len(across))
        return ((down.T @ coarse).reshape(-1, len(across)) @ across).reshape(planes.shape)

    return smooth(values) / (smooth(weights) + np.float32(1e-6))


@device_constant
def _knots(size: int, sd: float) -> np.ndarray:
    """Return Gaussians `sd` apart. Applied, and then transposed, they blur cheaply by that SD."""
    knots = np.linspace(0, size - 1, math.ceil(size / sd) + 1)
    distance = (np.arange(size) - knots[:, None]) / sd
    return (np.exp(-(distance**2)) * (np.abs(distance) < 3)).astype(np.float32)

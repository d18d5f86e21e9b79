"""From slices to each tile's features in depth: all the work that touches pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuskin.backend import Array, Backend, backend_of, device_constant
from gpuskin.errors import InputError, require_positive
from gpuskin.ops import Registration, TextureFeatures, grey_range, texture_features, to_uint8
from gpuskin.ops.registration import StackRegistrar
from gpuskin.ops.resample import resample

# Every stack is brought to one pixel size, so that a feature means the same on any microscope.
WORKING_PIXEL_UM = 1.25
TILE_UM = 10.0
FIELD_RANGE_UM = (50.0, 2000.0)
Z_STEP_RANGE_UM = (0.1, 15.0)
# Reflectance and speckle multiply, so texture is measured on log(grey + DARK_GREY).
DARK_GREY = 8.0
CODES_PER_LOG = 255 / math.log1p(255 / DARK_GREY)
# The lookup table has this many bins for each grey level, so that no bin spans two codes.
BINS_PER_GREY = 16.0


@dataclass(frozen=True)
class Profiles:
    """Features of a registered stack, on tiles in the first slice's frame.

    Attributes
    ----------
    features : TextureFeatures, (z, rows, cols, features)
    in_view : array of bool, (z, rows, cols)
        False where the skin has moved out of the field.
    z_step, tile : float
        µm.
    """

    features: TextureFeatures
    in_view: Array
    z_step: float
    tile: float = TILE_UM


class Profiler:
    """Registers and featurises each slice once, in batches or one by one."""

    def __init__(
        self,
        backend: Backend,
        shape: tuple[int, ...],
        pixel_size: float,
        z_step: float,
        features: Sequence[str],
    ) -> None:
        require_positive(pixel_size=pixel_size, z_step=z_step)
        height, width = (size * pixel_size for size in shape)
        if not FIELD_RANGE_UM[0] <= min(height, width) <= max(height, width) <= FIELD_RANGE_UM[1]:
            raise InputError(
                f"the field is {height:g}×{width:g} µm, but must be {FIELD_RANGE_UM[0]:g} to "
                f"{FIELD_RANGE_UM[1]:g} µm a side; check the pixel size"
            )
        if not Z_STEP_RANGE_UM[0] <= z_step <= Z_STEP_RANGE_UM[1]:
            raise InputError(
                f"the z step is {z_step:g} µm, but must be {Z_STEP_RANGE_UM[0]:g} to "
                f"{Z_STEP_RANGE_UM[1]:g} µm"
            )
        self.registrar = StackRegistrar(shape)
        self._backend, self._shape, self._names = backend, shape, tuple(features)
        self._pixel_size, self._z_step = pixel_size, z_step
        self._grid = (math.ceil(height / TILE_UM - 0.25), math.ceil(width / TILE_UM - 0.25))
        self.batches: list[Profiles] = []

    def empty_values(self, count: int) -> Array:
        """Return room on the device for the features of `count` slices."""
        return self._backend.xp.empty((count, *self._grid, len(self._names)), np.float32)

    def push(self, frames: Array, out: Array | None = None) -> Profiles:
        """Add the next ``uint8 (n, y, x)`` slices, which are on the device, and return theirs.

        The features go into `out`, if it is given.
        """
        backend, tile = self._backend, round(TILE_UM / WORKING_PIXEL_UM)
        shape = (self._grid[0] * tile, self._grid[1] * tile)

        def featurise(batch: Array, origins: Array, values: Array) -> None:
            grey = resample(batch, WORKING_PIXEL_UM / self._pixel_size, shape, origins)
            values[...] = texture_features(_log_coded(grey), tile, self._names).values

        shifts = self.registrar.push(frames)
        # Whole-pixel moves, since interpolation would smooth some slices more than others.
        origins = backend.put(np.rint(shifts).astype(np.float32))
        values = self.empty_values(len(frames)) if out is None else out
        backend.run_batches(featurise, frames, origins, values, item_bytes=48 * math.prod(shape))
        features = TextureFeatures(values, self._names)
        self.batches.append(Profiles(features, backend.put(self.in_view(shifts)), self._z_step))
        return self.batches[-1]

    def in_view(self, shifts: np.ndarray) -> np.ndarray:
        """Return `Profiles.in_view`, on the host, for slices that have moved by `shifts`."""
        inside = []
        for axis, (tiles, size) in enumerate(zip(self._grid, self._shape, strict=True)):
            centres = np.minimum((np.arange(tiles) + 0.5) * TILE_UM / self._pixel_size, size - 1)
            moved = centres + shifts[:, axis, None]
            inside.append((moved >= 0) & (moved <= size))
        return inside[0][:, :, None] & inside[1][:, None, :]


@device_constant
def _log_steps() -> tuple[np.ndarray, np.ndarray]:
    """Return the code at the start of each bin of grey, and the grey at which it next rises."""
    rises = DARK_GREY * np.expm1((np.arange(256) + 0.5) / CODES_PER_LOG)
    codes = np.searchsorted(rises, np.arange(255 * BINS_PER_GREY + 1) / BINS_PER_GREY, "right")
    return codes.astype(np.uint8), rises[codes].astype(np.float32)


def _log_coded(grey: Array) -> Array:
    """Return ``log(1 + grey / DARK_GREY)`` in 8 bits. A table is quicker than a logarithm."""
    backend = backend_of(grey)
    codes = backend.xp.empty(grey.shape, np.uint8)
    backend.kernels.quantise(grey.ravel(), BINS_PER_GREY, *_log_steps(backend), codes.ravel())
    return codes


def at_tile_centres(values: np.ndarray, tiles: tuple[int, ...], pixel_size: float) -> np.ndarray:
    """Return a ``(y, x)`` map's value at the centre of each of ``(rows, cols)`` `tiles`."""
    centres = (
        np.minimum((np.arange(count) + 0.5) * TILE_UM / pixel_size, size - 1).astype(int)
        for count, size in zip(tiles, values.shape, strict=True)
    )
    return values[np.ix_(*centres)]


def joined(batches: Sequence[Profiles]) -> Profiles:
    """Return consecutive `batches` as one."""
    first = batches[0]
    xp = backend_of(first.in_view).xp
    values = xp.concatenate([batch.features.values for batch in batches])
    in_view = xp.concatenate([batch.in_view for batch in batches])
    return replace(first, features=replace(first.features, values=values), in_view=in_view)


def profile_stack(
    stack: Array, pixel_size: float, z_step: float, backend: Backend, features: Sequence[str]
) -> tuple[Profiles, Registration]:
    """Register and featurise a whole ``(z, y, x)`` stack, a batch at a time."""
    levels = grey_range(stack)
    profiler = Profiler(backend, stack.shape[1:], pixel_size, z_step, features)
    values, done = profiler.empty_values(len(stack)), 0
    for frames in backend.stream(stack, profiler.registrar.item_bytes):
        profiler.push(to_uint8(frames, levels), values[done : done + len(frames)])
        done += len(frames)
    registration = profiler.registrar.result
    in_view = backend.put(profiler.in_view(registration.shifts))
    return Profiles(TextureFeatures(values, tuple(features)), in_view, z_step), registration

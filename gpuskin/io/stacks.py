"""Reading an RCM stack from a folder of slices or from one multi-page TIFF or DICOM file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.errors import InputError
from gpuskin.io.files import check_size, is_dicom, series_files
from gpuskin.io.formats import Raster
from gpuskin.io.notes import record, warn
from gpuskin.io.numbering import Order, number_slices, stated_order, without_strays
from gpuskin.io.pixels import Intensities, footer_rows, is_colour, to_grey, told_range
from gpuskin.io.raster import open_raster
from gpuskin.io.spacing import Spacing, pixel_size_of, spacing_of

MAX_SLICES = 1000
MAX_SLICE_PIXELS = 4096 * 4096
MAX_VOXELS = 2**31
# The stated z step is used if the slices' own depths agree with it to within this share.
STEP_TOLERANCE = 0.02
# If more than this share of the numbers is missing, they probably do not count slices.
MAX_MISSING_SHARE = 0.25


class Layout(NamedTuple):
    """A stack's geometry, which is needed to place marks and labels in it. See `Stack`."""

    shape: tuple[int, ...]
    used: range
    saved_slices: int
    pixel_size: float
    z_step: float
    stated: Spacing = Spacing()

    def to_saved(self, points: np.ndarray) -> np.ndarray:
        """Count the slices of ``(n, 3)`` points as they were saved, and not as they are used."""
        return points * (self.used.step, 1, 1) + (self.used[0], 0, 0)

    def from_saved(self, points: np.ndarray) -> np.ndarray:
        """Undo `to_saved`."""
        return (points - (self.used[0], 0, 0)) * (self.used.step, 1, 1)


@dataclass(frozen=True)
class Stack:
    """A stack as it was saved, without any footer.

    Attributes
    ----------
    path : Path
    pixels : ndarray, (z, y, x)
        Grey, at the file's own bit depth.
    spacing : Spacing
        In µm: what was given, or else what the file states.
    missing : tuple of int
        Slices that the numbering skips. They are black in `pixels`.
    start : float or None
        The first slice's depth below the skin's surface, µm, if the file says.
    used : range
        Which of the `saved_slices` these are. `select` chooses them.
    stated : Spacing
        What the file states, even if another spacing was given.
    """

    path: Path
    pixels: np.ndarray
    spacing: Spacing
    missing: tuple[int, ...]
    start: float | None
    used: range
    saved_slices: int
    stated: Spacing = Spacing()  # noqa: RUF009

    def __repr__(self) -> str:
        size, x, z = "×".join(map(str, self.pixels.shape)), self.spacing.x, self.spacing.z
        spacing = f"{x:g} µm a pixel, {z:g} µm a step" if x and z else "spacing unknown"
        return f"<Stack {self.path.name!r}: {size} {self.pixels.dtype}, {spacing}>"

    @property
    def pixel_size(self) -> float:
        """The side of a pixel, µm. It is an `InputError` if that is unknown or not one length."""
        return pixel_size_of(self.path, self.spacing)

    @property
    def z_step(self) -> float:
        """The step between slices, µm. It is an `InputError` if the spacing is unknown."""
        return spacing_of(self.path, self.spacing)[1]

    @property
    def surface_at(self) -> float | None:
        """The skin's surface in µm below the first slice, if the file's depths count from it.

        Depths that begin at exactly 0 are as likely to count from wherever the scan began.
        """
        if self.start is None or abs(self.start - self.used[0] * (self.spacing.z or 0)) < 1e-3:
            return None
        return -self.start

    @property
    def layout(self) -> Layout:
        """How these slices lie among those that were saved."""
        spacing = self.pixel_size, self.z_step
        return Layout(self.pixels.shape, self.used, self.saved_slices, *spacing, self.stated)

    def select(self, part: slice = slice(None), bottom_up: bool = False) -> "Stack":
        """Return a `part` of the slices as they were saved, turned over if they are `bottom_up`."""
        kept = range(len(self.pixels))[part][:: -1 if bottom_up else 1]
        if not kept:
            raise InputError(f"{self.path}: has {len(self.pixels)} slices, and --slices takes none")
        start = None
        if self.start is not None and self.spacing.z is not None and not bottom_up:
            start = self.start + kept[0] * self.spacing.z
        missing = tuple(kept.index(index) for index in self.missing if index in kept)
        pixels, used = self.pixels[part][:: kept.step], self.used[part][:: kept.step]
        return replace(self, pixels=pixels, missing=missing, start=start, used=used)


def read_stack(
    path: str | Path,
    fill_gaps: bool = False,
    *,
    pixel_size: float | None = None,
    z_step: float | None = None,
    needs_spacing: bool = False,
    as_numbered: bool = False,
) -> Stack:
    """Read a folder of slices, a multi-page, ImageJ or OME TIFF, or a multi-frame DICOM file.

    Parameters
    ----------
    path : str or Path
    fill_gaps : bool
        Put a black slice where the numbering skips one, in place of refusing the stack.
    pixel_size, z_step : float, optional
        µm. They take the place of what the file states.
    needs_spacing : bool
        Refuse a stack of unknown spacing, before any pixel is read.
    as_numbered : bool
        Order the slices by their running numbers, even if the depths or times in their names, or a
        stage's positions, disagree with those.

    Raises
    ------
    InputError
        If the stack is broken, ambiguous or past a limit.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    files = slice_files(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: holds no images; give the folder that holds the slices")
    check_size(path, (len(files),), MAX_SLICES, "slices")
    path = files[0] if len(files) == 1 else path
    rasters = [open_raster(file) for file in files]
    _check_members(path, rasters)
    order = stated_order(path, rasters, as_numbered) or _order_by_names(rasters, as_numbered)
    count = max(order.indices) + 1
    if count - len(order.indices) > max(count * MAX_MISSING_SHARE, 2) and not fill_gaps:
        raise InputError(f"{path}: its slices are not numbered evenly; number them from the top")
    check_size(path, rasters[0].size, MAX_SLICE_PIXELS, "pixels a slice")
    check_size(path, (count,), MAX_SLICES, "slices")
    check_size(path, (count, *rasters[0].size), MAX_VOXELS, "voxels")
    stated = stack_spacing(rasters[0], order)
    spacing = stated.given(pixel_size, z_step)
    if needs_spacing:
        spacing_of(path, spacing)
    owners = [raster for raster in rasters for _ in range(raster.frames)]
    owner_of = dict(zip(order.indices, owners, strict=True))
    missing = tuple(index for index in range(count) if index not in owner_of)
    if missing and not fill_gaps:
        after = min(index for index in owner_of if index > missing[0])
        raise gap_error(owner_of[missing[0] - 1].path, owner_of[after].path, missing[0])
    pixels = _read_slices(rasters, order.indices, owner_of[0])
    told_range(path, pixels)
    start = owner_of[0].surface_depth if order.start is None else order.start
    return Stack(path, pixels, spacing, missing, start, range(count), count, stated)


def slice_files(folder: Path) -> list[Path]:
    """List the files of the stack in `folder`."""
    files = series_files(folder)
    return files if not files or is_dicom(files[0]) else without_strays(files)


def _check_members(path: Path, rasters: Sequence[Raster]) -> None:
    first = rasters[0]
    if first.tiled:
        raise InputError(f"{first.path}: is a mosaic, not a stack; see `gpuskin mosaic texture`")
    if len(rasters) < (parts := max(raster.parts for raster in rasters)):
        raise InputError(
            f"{path}: is {len(rasters)} of the {parts} files of a stack; give a folder that holds"
            " them all"
        )
    if len(rasters) == first.frames == 1:
        raise InputError(f"{path}: is a single image; give the folder that holds all the slices")
    for raster in rasters if len(rasters) > 1 else ():
        if raster.frames > 1 and (raster.parts == 1 or raster.series != first.series):
            raise InputError(f"{raster.path}: holds several images, not one; give it by itself")
        size, usual = raster.spacing.x, first.spacing.x
        if size and usual and not math.isclose(size, usual, rel_tol=STEP_TOLERANCE):
            raise InputError(
                f"{raster.path}: has another pixel size than {first.path.name}; keep one stack in"
                " a folder"
            )


def _order_by_names(rasters: Sequence[Raster], as_numbered: bool) -> Order:
    if len(rasters) == 1:
        record(slice_order="as stored")
        return Order(list(range(rasters[0].frames)))
    if any(raster.frames > 1 for raster in rasters):
        raise InputError(f"{rasters[0].path}: does not say which part it is; export it again")
    numbered = number_slices([raster.path for raster in rasters], as_numbered)
    index_of = {file: index for index, file in numbered.items()}
    return Order([index_of[raster.path] for raster in rasters])


def stack_spacing(first: Raster, order: Order | None) -> Spacing:
    """Return a stack's spacing. Its slices' depths override a stated step that disagrees."""
    stated, measured = first.spacing.z, order and order.step
    if not measured or (stated and math.isclose(stated, measured, rel_tol=STEP_TOLERANCE)):
        return first.spacing
    if stated:
        warn(f"{first.path}: states a step of {stated:g} µm, but its depths give {measured:g} µm")
    return replace(first.spacing, z=measured)


def gap_error(before: Path, after: Path, index: int) -> InputError:
    """Return the error for the slice `index`, which is missing between two files or within one."""
    where = f"{before.parent}: a slice is missing between {before.name} and {after.name}"
    if before == after:
        where = f"{before}: has no frame at the depth of slice {index}"
    return InputError(
        f"{where}, which would shift every depth below it; restore it, or leave its place empty"
        " with --fill-gaps"
    )


class SliceReader:
    """Reads the files of one stack as grey ``(frames, y, x)``. The first sets the footer's size."""

    def __init__(self, first: Raster) -> None:
        self._intensities = Intensities(first, MAX_SLICE_PIXELS)
        footer = footer_rows(to_grey(self._intensities.first[0]))
        record(footer_rows=footer)
        self._rows = first.size[0] - footer
        self.first = self._grey(first, self._intensities.first)

    def _grey(self, raster: Raster, samples: np.ndarray) -> np.ndarray:
        frames = samples[:, : self._rows]
        if frames.shape[3] < 3:
            return frames[..., 0]
        if any(map(is_colour, frames)):
            raise InputError(f"{raster.path}: is a colour image, but confocal images are grey")
        return np.stack([to_grey(frame) for frame in frames])

    def read(self, raster: Raster) -> np.ndarray:
        """Return the slices in a further file."""
        return self._grey(raster, self._intensities.read(raster))


def _read_slices(rasters: Sequence[Raster], indices: list[int], top: Raster) -> np.ndarray:
    reader = SliceReader(top)
    if indices == list(range(top.frames)):
        return np.ascontiguousarray(reader.first)
    pixels = np.empty((max(indices) + 1, *reader.first.shape[1:]), reader.first.dtype)
    pixels[sorted(set(range(len(pixels))) - set(indices))] = 0  # Missing slices are black.
    ends = list(accumulate(raster.frames for raster in rasters))

    def load(which: int) -> None:
        raster, end = rasters[which], ends[which]
        slices = reader.first if raster is top else reader.read(raster)
        for index, image in zip(indices[end - raster.frames : end], slices, strict=True):
            pixels[index] = image

    thread_map(load, range(len(rasters)))
    return pixels

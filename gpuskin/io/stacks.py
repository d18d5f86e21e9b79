"""Reading an RCM stack from a folder of slices or from one multi-page TIFF or DICOM file."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tifffile

from gpuskin.backend import thread_map
from gpuskin.errors import InputError, require_positive
from gpuskin.io import dicom
from gpuskin.io.files import (
    MAX_CHANNELS,
    MAX_SLICE_PIXELS,
    TIFF_SUFFIXES,
    check_size,
    decode_image,
    image_files,
    reading,
    rows_without_footer,
    tiff_pixels,
    to_grey,
)
from gpuskin.io.numbering import number_depths, number_slices
from gpuskin.io.spacing import Spacing, tiff_spacing

MAX_SLICES = 1000
MAX_VOXELS = 2**31


@dataclass(frozen=True)
class Stack:
    """A stack as it was saved, less any footer.

    Attributes
    ----------
    path : Path
    pixels : ndarray, (z, y, x)
        Grey, at the file's own bit depth.
    spacing : Spacing
    missing : tuple of int
        Slices that the numbering skips. They are black in `pixels`.
    start : float or None
        The first slice's depth below the skin's surface, µm, if the file says.
    """

    path: Path
    pixels: np.ndarray
    spacing: Spacing
    missing: tuple[int, ...] = ()
    start: float | None = None


def pixel_size_of(path: Path, spacing: Spacing, given: float | None) -> float:
    """Return the pixel size in µm that the user gave, or else the file's; never a guess."""
    if given is not None:
        require_positive(pixel_size=given)
        return given
    if spacing.x is None:
        raise InputError(f"{path}: states no pixel size; give it in µm with --pixel-size")
    if not math.isclose(spacing.x, spacing.y or spacing.x, rel_tol=0.01):
        size = f"{spacing.x:g}×{spacing.y:g} µm"
        raise InputError(f"{path}: its pixels are not square ({size}); give --pixel-size")
    return spacing.x


def spacing_of(
    path: Path, spacing: Spacing, pixel_size: float | None, z_step: float | None
) -> tuple[float, float]:
    """Return the pixel size and z step in µm that the user gave, or else the file's."""
    z_step = spacing.z if z_step is None else z_step
    if z_step is None:
        if pixel_size is None and spacing.x is None:
            raise InputError(f"{path}: states no spacing; give --pixel-size and --z-step in µm")
        raise InputError(f"{path}: states no step between slices; give it in µm with --z-step")
    require_positive(z_step=z_step)
    return pixel_size_of(path, spacing, pixel_size), z_step


def read_stack(path: str | Path, fill_gaps: bool = False) -> Stack:
    """Read a folder of slices, a multi-page, ImageJ or OME TIFF, or a multi-frame DICOM file.

    Parameters
    ----------
    path : str or Path
    fill_gaps : bool
        Put a black slice where the numbering skips one, in place of refusing the stack.

    Raises
    ------
    InputError
        If the stack is broken, ambiguous or past a limit.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        files = stack_files(path)
        if len(files) > 1 and dicom.is_dicom(files[0]):
            return _read_dicom_folder(path, files, fill_gaps)
        if len(files) != 1 or not can_hold_stack(files[0]):
            return _read_folder(path, number_slices(files), fill_gaps)
        path = files[0]
    if not can_hold_stack(path):
        raise InputError(
            f"{path}: is not a stack; give a folder of slices, or a multi-page TIFF or DICOM file"
        )
    return _read_dicom(path, fill_gaps) if dicom.is_dicom(path) else _read_tiff(path)


def stack_files(folder: Path) -> list[Path]:
    """List the files that may be slices of the stack in `folder`: DICOM, or else plain images."""
    dicoms, images = dicom.dicom_files(folder), image_files(folder)
    return dicoms if len(dicoms) > 1 or not images else images


def can_hold_stack(file: Path) -> bool:
    """Tell whether `file` is of a format that can hold a whole stack."""
    return file.suffix.lower() in TIFF_SUFFIXES or dicom.is_dicom(file)


def _check_stack_size(path: Path, slices: int, height: int, width: int) -> None:
    check_size(path, (height, width), MAX_SLICE_PIXELS, "pixels a slice")
    check_size(path, (slices,), MAX_SLICES, "slices")
    check_size(path, (slices, height, width), MAX_VOXELS, "voxels")


def file_spacing(file: Path) -> Spacing:
    """Return what one image file states about its spacing."""
    if dicom.is_dicom(file):
        return dicom.read_header(file).spacing
    if file.suffix.lower() not in TIFF_SUFFIXES:
        return Spacing()
    with reading(file), tifffile.TiffFile(file) as tiff:
        return tiff_spacing(tiff)


def _decode_slice(file: Path) -> np.ndarray:
    return dicom.read_slice(file) if dicom.is_dicom(file) else decode_image(file)


class SliceReader:
    """Reads the files of one stack, each of which must be like the first."""

    def __init__(self, first: Path) -> None:
        self._name, pixels = first.name, _decode_slice(first)
        self._form = self._describe(pixels)
        self._rows = rows_without_footer(pixels)
        self.first = to_grey(pixels[: self._rows], first)

    @staticmethod
    def _describe(pixels: np.ndarray) -> str:
        return f"{pixels.shape[1]}×{pixels.shape[0]} px of {8 * pixels.itemsize} bits"

    def read(self, file: Path) -> np.ndarray:
        """Return the grey ``(y, x)`` slice in `file`."""
        pixels = _decode_slice(file)
        if (form := self._describe(pixels)) != self._form:
            raise InputError(
                f"{file}: is {form}, but {self._name} is {self._form}; keep one stack in a folder"
            )
        return to_grey(pixels[: self._rows], file)


def gap_error(before: Path, after: Path) -> InputError:
    """Return the error for slices that are missing between two files."""
    return InputError(
        f"{before.parent}: a slice is missing between {before.name} and {after.name}, which would "
        "shift every depth below it; restore it, or leave its place empty with --fill-gaps"
    )


def _read_folder(folder: Path, slices: dict[int, Path], fill_gaps: bool) -> Stack:
    if len(slices) < 2:
        found = (
            "only one numbered image" if slices else "no numbered BMP, PNG, TIFF or DICOM images"
        )
        raise InputError(f"{folder}: holds {found}; give the folder that holds the slices")
    count = max(slices) + 1
    if count > len(slices) and not fill_gaps:
        gap = next(index for index in range(count) if index not in slices)
        raise gap_error(slices[gap - 1], slices[min(index for index in slices if index > gap)])
    reader = SliceReader(slices[0])
    _check_stack_size(folder, count, *reader.first.shape)
    pixels = np.zeros((count, *reader.first.shape), reader.first.dtype)

    def load(index: int) -> None:
        pixels[index] = reader.read(slices[index]) if index else reader.first

    thread_map(load, slices)
    missing = tuple(index for index in range(count) if index not in slices)
    return Stack(folder, pixels, file_spacing(slices[0]), missing)


def _read_tiff(path: Path) -> Stack:
    with reading(path), tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        sizes = {axis: size for axis, size in series.sizes.items() if size > 1}
        outer = [axis for axis in series.axes if axis not in "YXS"]
        # A program that appends one page at a time may mark each as an image of its own.
        alike = [other for other in tiff.series if other.shape == series.shape]
        if len(outer) > 1 or (outer and len(alike) > 1):
            found = f"{len(alike)} stacks" if len(alike) > 1 else f"the axes {sizes}"
            raise InputError(f"{path}: has {found}; save one channel of one stack")
        count = series.shape[series.axes.index(outer[0])] if outer else len(alike)
        if not outer and len(tiff.series) > len(alike) > 1:
            raise InputError(f"{path}: its pages differ in size; save one stack in a file")
        _check_stack_size(path, count, page.imagelength, page.imagewidth)
        check_size(path, (page.samplesperpixel,), MAX_CHANNELS, "channels")
        if outer:
            frames = tiff_pixels(page, series.axes, series.asarray())
        else:
            frames = np.stack([tiff_pixels(page, one.axes, one.asarray()) for one in alike])
        spacing = tiff_spacing(tiff)
    if count < 2:
        raise InputError(f"{path}: is a single image; give the folder that holds all the slices")
    frames = frames[:, : rows_without_footer(frames[0])]
    if frames.ndim == 4:
        frames = np.stack([to_grey(frame, path) for frame in frames])
    return Stack(path, np.ascontiguousarray(frames), spacing)


def _confocal_header(file: Path) -> dicom.Header:
    header = dicom.read_header(file)
    if header.sop_class == dicom.CONFOCAL_TILED:
        raise InputError(f"{file}: is a mosaic, not a stack; see `gpuskin mosaic texture`")
    return header


def _read_dicom_folder(folder: Path, files: list[Path], fill_gaps: bool) -> Stack:
    check_size(folder, (len(files),), MAX_SLICES, "slices")
    headers = [_confocal_header(file) for file in files]
    if 1 < (series := len({header.series for header in headers})) < len(files):
        raise InputError(f"{folder}: holds {series} DICOM series; keep one stack in a folder")
    depths = [header.depths[0] for header in headers if header.depths]
    instances = [header.instance for header in headers if header.instance is not None]
    step = start = None
    if len(depths) == len(files) and len(set(depths)) > 1:
        (indices, step), start = number_depths(folder, depths), min(depths)
        slices = dict(zip(indices, files, strict=True))
    elif len(set(instances)) == len(files):
        first = min(instances)
        slices = {number - first: file for number, file in zip(instances, files, strict=True)}
    else:
        slices = number_slices(files)
    stack = _read_folder(folder, slices, fill_gaps)
    return replace(stack, spacing=replace(stack.spacing, z=step or stack.spacing.z), start=start)


def _read_dicom(path: Path, fill_gaps: bool) -> Stack:
    header = _confocal_header(path)
    frames, height, width = header.shape
    if frames < 2:
        raise InputError(f"{path}: is a single image; give the folder that holds all the slices")
    indices, step, start = list(range(frames)), header.spacing.z, None
    if header.depths and len(set(header.depths)) > 1:
        (indices, step), start = number_depths(path, header.depths), min(header.depths)
    count = max(indices) + 1
    _check_stack_size(path, count, height, width)
    missing = tuple(sorted(set(range(count)) - set(indices)))
    if missing and not fill_gaps:
        raise InputError(
            f"{path}: has no frame at the depth of slice {missing[0]}; "
            "export it again, or leave its place empty with --fill-gaps"
        )
    pixels = None
    for frame, index in zip(dicom.grey_frames(path), indices, strict=True):
        if pixels is None:
            pixels = np.zeros((count, rows_without_footer(frame), width), frame.dtype)
        pixels[index] = frame[: pixels.shape[1]]
    assert pixels is not None
    return Stack(path, pixels, replace(header.spacing, z=step), missing, start)

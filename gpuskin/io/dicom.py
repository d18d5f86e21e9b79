"""DICOM confocal microscopy: slices, their depths, and tiled mosaics.

Only geometry and pixels leave this module, so nothing about a patient can reach an output.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuskin.errors import InputError
from gpuskin.io.files import MAX_SLICE_PIXELS, check_size, reading, to_grey
from gpuskin.io.spacing import Spacing

CONFOCAL = "1.2.840.10008.5.1.4.1.1.77.1.8"
CONFOCAL_TILED = "1.2.840.10008.5.1.4.1.1.77.1.9"
DICOM_SUFFIXES = (".dcm", ".dicom")
MAX_MOSAIC_PIXELS = 2**29
MAX_FRAMES = 2**16
UM_PER_MM = 1000


@dataclass(frozen=True)
class Header:
    """What a DICOM file says about its frames.

    Attributes
    ----------
    path : Path
    sop_class : str
    shape : tuple of int
        Frames, rows and columns.
    spacing : Spacing
    depths : tuple of float, or None
        Each frame's depth below the skin's surface, µm, if every frame has one.
    instance : int or None
        The file's number in its series.
    series : int
        Equal for the files of one series, within this process.
    """

    path: Path
    sop_class: str
    shape: tuple[int, int, int]
    spacing: Spacing
    depths: tuple[float, ...] | None
    instance: int | None
    series: int


def is_dicom(path: Path) -> bool:
    """Tell whether `path` is a DICOM image. Archives name them by a number or UID alone."""
    if path.suffix.lower() in DICOM_SUFFIXES:
        return not path.is_dir()
    if path.name == "DICOMDIR" or path.suffix.strip(".0123456789") or not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def dicom_files(folder: Path) -> list[Path]:
    """List the DICOM images directly in `folder`, less hidden files."""
    with reading(folder):
        return sorted(path for path in folder.iterdir() if path.name[0] != "." and is_dicom(path))


def _dataset(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True)


def _in_group(group: Any, keyword: str) -> Any:
    """Return an attribute of one item of functional groups, whichever macro holds it."""
    return next((found.value for found in group.iterall() if found.keyword == keyword), None)


def _shared(dataset: Any, keyword: str) -> Any:
    """Return an attribute that is the same for all frames."""
    for sequence in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        if (groups := dataset.get(sequence)) and (value := _in_group(groups[0], keyword)):
            return value
    return dataset.get(keyword)


def _per_frame(dataset: Any, keyword: str, frames: int) -> list[Any] | None:
    groups = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    values = [_in_group(group, keyword) for group in groups]
    return values if len(values) == frames and None not in values else None


def _microns(millimetres: Any) -> float | None:
    length = round(abs(float(millimetres or 0)) * UM_PER_MM, 6)
    return length if 0 < length < math.inf else None


def _header(path: Path, dataset: Any) -> Header:
    if "Rows" not in dataset:
        raise InputError(f"{path}: is DICOM, but holds no image")
    frames = int(dataset.get("NumberOfFrames") or 1)
    check_size(path, (frames,), MAX_FRAMES, "frames")
    depths = _per_frame(dataset, "ImageAcquisitionDepth", frames)
    if depths is None and frames == 1:
        depth = _shared(dataset, "ImageAcquisitionDepth")
        depths = None if depth is None else [depth]
    known = depths is not None and np.isfinite(depths).all()
    y, x = _shared(dataset, "PixelSpacing") or (None, None)
    # SliceThickness is the optical section's, and no guide to the step.
    z = _shared(dataset, "SpacingBetweenSlices")
    instance = dataset.get("InstanceNumber")
    return Header(
        path,
        str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")),
        (frames, int(dataset.Rows), int(dataset.Columns)),
        Spacing(_microns(x), _microns(y), _microns(z)),
        tuple(round(depth * UM_PER_MM, 6) for depth in depths or ()) if known else None,
        None if instance in (None, "") else int(instance),
        hash(str(dataset.get("SeriesInstanceUID"))),
    )


def read_header(path: Path) -> Header:
    """Read a file's geometry, and none of its pixels."""
    with reading(path):
        return _header(path, _dataset(path))


def grey_frames(path: Path) -> Iterator[np.ndarray]:
    """Yield each ``(y, x)`` frame at its own bit depth, with black at zero."""
    from pydicom.pixels import apply_color_lut, get_decoder, iter_pixels

    with reading(path):
        dataset = _dataset(path)
        count, *shape = _header(path, dataset).shape
        check_size(path, tuple(shape), MAX_MOSAIC_PIXELS)
        syntax = dataset.file_meta.TransferSyntaxUID
        if not get_decoder(syntax).is_available:
            raise InputError(f"{path}: is compressed as {syntax.name}; export it uncompressed")
        frames = iter_pixels(path)
        for _ in range(count):
            frame = next(frames)
            if dataset.PhotometricInterpretation == "MONOCHROME1":
                frame = (2**dataset.BitsStored - 1) - frame
            elif dataset.PhotometricInterpretation == "PALETTE COLOR":
                frame = apply_color_lut(frame, dataset)
            yield to_grey(frame, path)


def read_slice(path: Path) -> np.ndarray:
    """Return the grey ``(y, x)`` image of a file that holds one slice."""
    count, *shape = read_header(path).shape
    if count > 1:
        raise InputError(f"{path}: holds {count} frames, not one; give it by itself")
    check_size(path, tuple(shape), MAX_SLICE_PIXELS)
    (frame,) = grey_frames(path)
    return frame


def _tile_corners(path: Path, dataset: Any, shape: Sequence[int]) -> list[tuple[int, int]]:
    frames, rows, columns = _header(path, dataset).shape
    tops = _per_frame(dataset, "RowPositionInTotalImagePixelMatrix", frames)
    lefts = _per_frame(dataset, "ColumnPositionInTotalImagePixelMatrix", frames)
    if tops and lefts:
        corners = [(top - 1, left - 1) for top, left in zip(tops, lefts, strict=True)]
    elif dataset.get("DimensionOrganizationType") == "TILED_SPARSE":
        raise InputError(f"{path}: does not say where its tiles lie; export it again")
    else:
        down, across = -(-shape[0] // rows), -(-shape[1] // columns)
        if frames < down * across:
            raise InputError(f"{path}: has {frames} of its {down}×{across} tiles; export it whole")
        corners = [
            (index // across % down * rows, index % across * columns) for index in range(frames)
        ]
    if len(set(corners)) < frames:
        raise InputError(f"{path}: has several depths or channels; export one of them")
    return corners


def read_dicom_mosaic(
    path: Path, max_pixels: int = MAX_MOSAIC_PIXELS
) -> tuple[np.ndarray, Spacing]:
    """Read a tiled mosaic, or an image of one frame.

    Parameters
    ----------
    path : Path
        One level of a pyramid.
    max_pixels : int
        A larger mosaic is refused from its header.

    Returns
    -------
    pixels : ndarray, (y, x)
        Grey, at the file's own bit depth; 0 where there is no tile.
    spacing : Spacing
    """
    with reading(path):
        dataset = _dataset(path)
        header = _header(path, dataset)
        frames, rows, columns = header.shape
        if frames > 1 and "TotalPixelMatrixRows" not in dataset:
            raise InputError(f"{path}: is a stack or a film of {frames} frames, not a mosaic")
        height = int(dataset.get("TotalPixelMatrixRows") or rows)
        width = int(dataset.get("TotalPixelMatrixColumns") or columns)
        check_size(path, (height, width), max_pixels)
        check_size(path, (rows, columns), max_pixels)
        corners = _tile_corners(path, dataset, (height, width))
    mosaic = None
    for tile, (top, left) in zip(grey_frames(path), corners, strict=True):
        if mosaic is None:
            mosaic = np.zeros((height, width), tile.dtype)
        place = mosaic[max(top, 0) : max(top + rows, 0), max(left, 0) : max(left + columns, 0)]
        place[:] = tile[max(-top, 0) :, max(-left, 0) :][: place.shape[0], : place.shape[1]]
    assert mosaic is not None
    return mosaic, Spacing(header.spacing.x, header.spacing.y)

"""DICOM, as PS3.3 has it for confocal microscopy (A.90, C.8.35) and photographs.

Only geometry and pixels leave this module, so nothing about a patient can reach an output.
"""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, get_decoder, iter_pixels

from gpuskin.errors import InputError
from gpuskin.io.files import check_size
from gpuskin.io.formats import Place, Raster
from gpuskin.io.spacing import Spacing, microns

CONFOCAL_TILED = "1.2.840.10008.5.1.4.1.1.77.1.9"
MAX_FRAMES = 2**16
UM_PER_MM = 1000
# pydicom needs plug-ins for these.
CODECS = {
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), "jpegls"),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg8"),
}


def _within(item: Dataset, keyword: str) -> Any:
    """Return an attribute of one item of a sequence, whichever macro holds it."""
    return next((found.value for found in item.iterall() if found.keyword == keyword), None)


def _shared(dataset: Dataset, keyword: str) -> Any:
    """Return an attribute that is the same for all frames."""
    for sequence in ("SharedFunctionalGroups", "PerFrameFunctionalGroups", "OpticalPath"):
        items = dataset.get(f"{sequence}Sequence")
        if items and (value := _within(items[0], keyword)) is not None:
            return value
    return dataset.get(keyword)


def _per_frame(dataset: Dataset, keyword: str, frames: int) -> list[Any]:
    """Return an attribute for each frame, with None where it is absent or empty."""
    groups = dataset.get("PerFrameFunctionalGroupsSequence") or ()
    if frames == 1:
        values = [_shared(dataset, keyword)]
    else:
        values = [_within(group, keyword) for group in groups]
    return [None if v == "" else v for v in values] if len(values) == frames else [None] * frames


def _length(value: Any, scale: float = 1) -> float | None:
    return None if value is None or not math.isfinite(value) else round(float(value) * scale, 6)


def _places(dataset: Dataset, frames: int) -> tuple[Place, ...]:
    first = dataset.get("ConcatenationFrameOffsetNumber")
    if first is None and frames == 1 and dataset.get("InstanceNumber") != "":
        first = dataset.get("InstanceNumber")
    keywords = ("ImageAcquisitionDepth", "ZOffsetInSlideCoordinateSystem", "InStackPositionNumber")
    stated = zip(*(_per_frame(dataset, keyword, frames) for keyword in keywords), strict=True)
    return tuple(
        Place(_length(mm, UM_PER_MM), _length(um), position, None if first is None else first + i)
        for i, (mm, um, position) in enumerate(stated)
    )


def _optical_path(path: Path, dataset: Dataset, frames: int) -> str | None:
    """Return the name of the one channel that the frames belong to."""
    names = set(_per_frame(dataset, "OpticalPathIdentifier", frames)) - {None}
    listed = dataset.get("NumberOfOpticalPaths") or len(dataset.get("OpticalPathSequence") or ())
    if (count := len(names) or (listed if frames > 1 else 1)) > 1:
        raise InputError(f"{path}: has {count} optical paths; export one channel of one stack")
    return next(iter(names), None)


def _stored_frames(path: Path, dataset: Dataset, count: int) -> Iterator[np.ndarray]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_deflated:
        return iter_pixels(pydicom.dcmread(path))
    if get_decoder(syntax).is_available:
        return iter_pixels(path)
    plain = not dataset.PixelRepresentation and "YBR" not in dataset.PhotometricInterpretation
    if syntax not in CODECS or not plain:
        raise InputError(
            f"{path}: is compressed as {syntax.name}; install pydicom's plug-in for that, such as"
            " with `pip install pylibjpeg[all]`"
        )
    encoded = generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=count)
    return map(getattr(imagecodecs, f"{CODECS[syntax]}_decode"), encoded)


def _decode(
    path: Path,
    corners: list[tuple[int, int, int]],
    shape: tuple[int, int, int],
    longest_side: int | None,
) -> np.ndarray:
    """Put each stored frame at its corner in an array of `shape`. Where none lies it is 0."""
    dataset = pydicom.dcmread(path, stop_before_pixels=True)
    frames, samples = _stored_frames(path, dataset, len(corners)), np.empty(0)
    for index, top, left in corners:
        if (frame := next(frames, None)) is None:
            raise ValueError("it is cut short")
        if dataset.PhotometricInterpretation == "MONOCHROME1":
            frame = ~frame if frame.dtype.kind == "i" else (2**dataset.BitsStored - 1) - frame
        elif dataset.PhotometricInterpretation == "PALETTE COLOR":
            frame = apply_color_lut(frame, dataset)
        frame = np.atleast_3d(frame)[max(-top, 0) :, max(-left, 0) :]
        if not samples.size:
            samples = np.zeros((*shape, frame.shape[2]), frame.dtype)
        place = samples[index, max(top, 0) :, max(left, 0) :][: len(frame), : frame.shape[1]]
        place[:] = frame[: len(place), : place.shape[1]]
    return samples


def _tile_corners(
    path: Path, dataset: Dataset, frames: int, size: tuple[int, int]
) -> list[tuple[int, int, int]]:
    rows, columns = dataset.Rows, dataset.Columns
    tops = _per_frame(dataset, "RowPositionInTotalImagePixelMatrix", frames)
    lefts = _per_frame(dataset, "ColumnPositionInTotalImagePixelMatrix", frames)
    if None not in tops + lefts:
        corners = [(0, top - 1, left - 1) for top, left in zip(tops, lefts, strict=True)]
    elif dataset.get("DimensionOrganizationType") == "TILED_SPARSE":
        raise InputError(f"{path}: does not say where its tiles lie; export it again")
    else:
        down, across = math.ceil(size[0] / rows), math.ceil(size[1] / columns)
        if frames < down * across:
            raise InputError(f"{path}: has {frames} of its {down}×{across} tiles; export it whole")
        corners = [(0, i // across % down * rows, i % across * columns) for i in range(frames)]
    if len(set(corners)) < frames:
        raise InputError(f"{path}: has several depths or channels; export one of them")
    return corners


def open_dicom(path: Path) -> Raster:
    """Read the header of a DICOM image. The tiles of a mosaic make one frame."""
    dataset = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in dataset:
        raise InputError(f"{path}: is DICOM, but holds no image")
    frames, size = int(dataset.get("NumberOfFrames") or 1), (dataset.Rows, dataset.Columns)
    check_size(path, (frames,), MAX_FRAMES, "frames")
    channel = _optical_path(path, dataset, frames)
    matrix = dataset.get("TotalPixelMatrixRows"), dataset.get("TotalPixelMatrixColumns")
    whole = (matrix[0] or size[0], matrix[1] or size[1])
    # A stack may state a total pixel matrix too, of the size of one frame.
    if tiled := dataset.get("SOPClassUID") == CONFOCAL_TILED or whole != size:
        check_size(path, size, max(math.prod(whole), 2**24), "pixels a tile")
        corners, frames, size = _tile_corners(path, dataset, frames, whole), 1, whole
    else:
        corners = [(index, 0, 0) for index in range(frames)]
    y, x = _shared(dataset, "PixelSpacing") or (None, None)
    # SliceThickness is the optical section's, and no guide to the step.
    z = _shared(dataset, "SpacingBetweenSlices")
    concatenation = dataset.get("ConcatenationUID")
    # The total is optional, and a concatenation has at least two parts.
    parts = dataset.get("InConcatenationTotalNumber") or dataset.get("InConcatenationNumber")
    paletted = dataset.get("PhotometricInterpretation") == "PALETTE COLOR"
    return Raster(
        path,
        "DICOM",
        frames,
        size,
        3 if paletted else int(dataset.SamplesPerPixel),
        functools.partial(_decode, path, corners, (frames, *size)),
        spacing=Spacing(*(microns(length, "mm") for length in (x, y, z))),
        profile=_shared(dataset, "ICCProfile"),
        bits=None if paletted else dataset.get("BitsStored"),
        places=_places(dataset, frames),
        surface_depth=_length(dataset.get("ImageAcquisitionDepth"), UM_PER_MM),
        series=hash((str(dataset.get("SeriesInstanceUID")), str(concatenation), channel)),
        parts=max(int(parts or 0), 2) if concatenation else 1,
        tiled=tiled,
    )

"""Telling which of a folder's contents are stacks, from names and a few headers."""

import re
from pathlib import Path

import tifffile

from gpuskin.errors import InputError
from gpuskin.io import dicom
from gpuskin.io.files import image_files, reading
from gpuskin.io.stacks import can_hold_stack, stack_files

_VIVASCOPE_STACK = re.compile(r"viva ?stack ?#? ?\d*", re.IGNORECASE)
_VIVASCOPE_SLICE = re.compile(r"v\d{7}", re.IGNORECASE)
_VIVASCOPE_OTHER = re.compile(
    r"(viva ?(block|cube)|(confocal|macroscopic) images)(?![a-z]).*", re.IGNORECASE
)
_SLICE, _STACK, _MOSAIC, _UNREADABLE = "slice", "stack", "mosaic", "unreadable"


def _content(file: Path) -> str:
    if not can_hold_stack(file):
        return _SLICE
    try:
        if dicom.is_dicom(file):
            header = dicom.read_header(file)
            if header.sop_class == dicom.CONFOCAL_TILED:
                return _MOSAIC
            return _STACK if header.shape[0] > 1 else _SLICE
        with reading(file), tifffile.TiffFile(file) as tiff:
            # ImageJ gives a large stack one page. A smaller second page is a thumbnail.
            if (tiff.imagej_metadata or {}).get("images", 1) > 1:
                return _STACK
            pages = tiff.pages
            return _STACK if pages.is_multipage and not pages.get(1).aspage().is_reduced else _SLICE
    except InputError:
        return _UNREADABLE


def _is_other_export(folder: Path) -> bool:
    """Tell whether `folder` is a mosaic's, a cube's or a snapshot's, or one level of a cube."""
    names = folder.absolute().parts[-2:]
    return any(_VIVASCOPE_OTHER.fullmatch(name) for name in names)


def stacks_in(folder: Path) -> list[Path]:
    """List the stacks directly in `folder`: itself if it holds slices, and files that hold one.

    What looks like a broken stack is listed too, so that it is reported and not passed over.
    """
    if _is_other_export(folder) and not _VIVASCOPE_STACK.fullmatch(folder.name):
        return []
    series = [
        file
        for file in stack_files(folder)
        if re.search("[0-9]", file.stem) or dicom.is_dicom(file)
    ]
    # An export has a great many slices, so only three headers of a series are read.
    sample = {*series[:1], *series[len(series) // 2 :][:1], *series[-1:]}
    contents, in_series = set(map(_content, sample)), set(series)
    of_slices = any(_VIVASCOPE_SLICE.fullmatch(file.stem) for file in series) or (
        len(series) > 1 and not contents & {_STACK, _MOSAIC}
    )
    stacks = [folder] if of_slices else []
    for file in sorted({*image_files(folder), *dicom.dicom_files(folder)}):
        if of_slices and file in in_series:
            continue
        # A single image numbered like the stacks beside it is a stack that went wrong.
        expected = _STACK in contents and file in in_series and can_hold_stack(file)
        if (content := _content(file)) in (_STACK, _UNREADABLE) or (expected and content == _SLICE):
            stacks.append(file)
    if not stacks and _VIVASCOPE_STACK.fullmatch(folder.name):
        return [] if any(path.is_dir() for path in folder.iterdir()) else [folder]
    return stacks

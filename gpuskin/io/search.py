"""Telling a folder's stacks, mosaics and photographs from its other contents."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from gpuskin.errors import InputError
from gpuskin.io.files import (
    FOREIGN_SUFFIXES,
    files_in,
    folders_in,
    is_dicom,
    is_image_name,
    series_files,
)
from gpuskin.io.masks import SAMPLE_SIDE, two_colours
from gpuskin.io.naming import MASK_ENDINGS, key, natural_order, without_ending
from gpuskin.io.notes import pass_over
from gpuskin.io.photos import MAX_PHOTO_PIXELS
from gpuskin.io.raster import open_image, open_raster

_VIVASCOPE_STACK = re.compile(r"viva ?stack ?#? ?\d*", re.IGNORECASE)
_VIVASCOPE_SLICE = re.compile(r"v\d{7}", re.IGNORECASE)
_VIVASCOPE_MOSAIC = re.compile(r"viva ?(block|cube)(?![a-z]).*", re.IGNORECASE)
# Stricter, since a folder such as "VivaBlock trial" may hold anything.
_VIVASCOPE_LEVELS = re.compile(r"viva ?(block|cube)([ _]?\d\d?| ?#.*)?", re.IGNORECASE)
# "Confocal Images #1" and "Macroscopic Images", as the software names them in several languages.
_VIVASCOPE_SNAPSHOTS = re.compile(
    r"(?=.*([ck]onfo[ck]a|ma[ck]ros[ck]))(?=.*(im\S{1,2}ge(ne)?s|immagini|bilder|beelden))"
    r"\S+ \S+?( ?#.*| \d\d?)?",
    re.IGNORECASE,
)
_VIVASCOPE_CUBE = re.compile(r"viva ?cube(?![a-z]).*", re.IGNORECASE)
# Names of tiles and slices. A number alone is not enough, since mosaics are often numbered too.
_PART = re.compile(r"v\d{7}|(.*[^a-z])?(tile|slice)\W?_?\d.*|.*r\d+\W?_?c\d+", re.IGNORECASE)
_NO_MOSAICS = ("cube.ome.tif", "features.ome.tif", "clusters.tif", "true-layers.tif")
Content = Literal["slice", "stack", "mosaic", "unreadable"]


def _can_hold_stack(file: Path) -> bool:
    return file.suffix.lower() in (".tif", ".tiff") or is_dicom(file)


def _content(file: Path) -> Content:
    if not _can_hold_stack(file):
        return "slice"
    try:
        raster = open_raster(file)
    except InputError:
        return "unreadable"
    if raster.tiled:
        return "mosaic"
    return "stack" if raster.frames > 1 and raster.parts == 1 else "slice"


def is_stack_name(name: str) -> bool:
    """Tell whether a VivaScope gives a stack's folder this name."""
    return _VIVASCOPE_STACK.fullmatch(name) is not None


def is_export_name(name: str) -> bool:
    """Tell whether a VivaScope gives this name to a folder of a stack, a mosaic or snapshots."""
    forms = _VIVASCOPE_STACK, _VIVASCOPE_MOSAIC, _VIVASCOPE_SNAPSHOTS
    return any(form.fullmatch(name) for form in forms)


def _other_export(folder: Path) -> str | None:
    """Return what a VivaScope keeps in `folder`, if its numbered images are no stack."""
    parent, name = ("", *folder.absolute().parts)[-2:]
    level_of_cube = _VIVASCOPE_LEVELS.fullmatch(parent) and not is_stack_name(name)
    if _VIVASCOPE_MOSAIC.fullmatch(name) or level_of_cube:
        return "the tiles of a mosaic"
    return "single frames" if _VIVASCOPE_SNAPSHOTS.fullmatch(name) else None


def stacks_in(folder: Path) -> list[Path]:
    """List the stacks directly in `folder`: itself if it holds slices, and files that hold one.

    What looks like a broken stack is listed too, so that it is reported. Other images are noted
    as passed over.
    """
    series = [
        file for file in series_files(folder) if re.search("[0-9]", file.stem) or is_dicom(file)
    ]
    # An export has a great many slices, so only three headers of a series are read.
    sample = {*series[:1], *series[len(series) // 2 :][:1], *series[-1:]}
    contents, in_series = set(map(_content, sample)), set(series)
    of_slices = any(_VIVASCOPE_SLICE.fullmatch(file.stem) for file in series) or (
        len(series) > 1 and not contents & {"stack", "mosaic"}
    )
    stacks = [folder] if of_slices else []
    if of_slices and (kind := _other_export(folder)):
        pass_over(stacks.pop(), f"by its name it holds {kind}, not a stack")
    for file in files_in(folder):
        if (of_slices and file in in_series) or not (is_image_name(file) or is_dicom(file)):
            continue
        # A single image that is numbered like the stacks beside it is probably an aborted scan.
        expected = "stack" in contents and file in in_series and _can_hold_stack(file)
        if (content := _content(file)) in ("stack", "unreadable") or (
            expected and content == "slice"
        ):
            stacks.append(file)
        else:
            pass_over(file, "it is a mosaic" if content == "mosaic" else "it is a single image")
    if not stacks and _VIVASCOPE_STACK.fullmatch(folder.name):
        return [] if any(path.is_dir() for path in folder.iterdir()) else [folder]
    return stacks


def _holds_tiles(folder: Path) -> bool:
    return sum(any(map(str.isdecimal, file.stem)) for file in series_files(folder)) > 1


def cube_levels(folder: Path) -> list[Path]:
    """List a VivaCube's folders of tiles from the top down, or none if `folder` is no cube."""
    if not _VIVASCOPE_CUBE.fullmatch(Path(os.path.abspath(folder)).name):  # noqa: PTH100
        return []
    levels = folders_in(folder) if folder.is_dir() else []
    levels = [one for one in levels if _VIVASCOPE_MOSAIC.fullmatch(one.name) or _is_level(one)]
    return sorted(levels, key=lambda level: natural_order(level.name))


def _is_level(folder: Path) -> bool:
    other = _VIVASCOPE_STACK.match(folder.name) or _VIVASCOPE_SNAPSHOTS.fullmatch(folder.name)
    return not other and any(map(str.isdecimal, folder.name)) and _holds_tiles(folder)


def assembled_in(folder: Path) -> list[Path]:
    """List the assembled mosaics directly in `folder`, and note its other images."""
    files = [file for file in files_in(folder) if is_image_name(file) or is_dicom(file)]
    parts = [file for file in files if _PART.fullmatch(file.stem)]
    if len(parts) > 1 or _VIVASCOPE_SNAPSHOTS.fullmatch(folder.name):
        pass_over(folder, "it holds tiles, slices or single frames")
        return []
    for file in (file for file in files if file.name in _NO_MOSAICS):
        pass_over(file, "it is one of gpuskin's results, not a mosaic")
    return [file for file in files if file.name not in _NO_MOSAICS]


def mosaics_in(folder: Path) -> list[Path]:
    """Return `folder` if it is a cube, or holds numbered images and is no other export."""
    if cube_levels(folder):
        return [folder]
    if not _holds_tiles(folder) or any(path.is_dir() for path in folder.glob("Viva*")):
        return []
    if _VIVASCOPE_STACK.match(folder.name) or _VIVASCOPE_SNAPSHOTS.fullmatch(folder.name):
        pass_over(folder, "by its name it holds no mosaic")
        return []
    return [folder]


def is_mask_name(path: Path) -> bool:
    """Tell whether `path` ends as masks' names do, in any letter case."""
    return without_ending(path.stem, MASK_ENDINGS) != path.stem


def photo_files(folder: Path) -> list[Path]:
    """List the images directly in `folder`, including those whose format will be refused."""
    files = files_in(folder)
    images = [file for file in files if is_image_name(file) or is_dicom(file)]
    stems = {file.stem for file in images}
    for file in (file for file in files if file.suffix.lower() in FOREIGN_SUFFIXES):
        if file.stem in stems:  # As a camera keeps a raw file beside its JPEG.
            pass_over(file, "its format is not read, and a readable image has the same name")
        else:
            images.append(file)
    return images


def _shows_a_photograph(path: Path) -> bool:
    raster = None
    try:
        if (raster := open_image(path)).channels >= 3:
            two_colours(path, raster.read(MAX_PHOTO_PIXELS, SAMPLE_SIDE)[0, ..., :3], lossy=True)
    except InputError:
        return raster is not None
    return False


def without_masks(images: Sequence[Path]) -> list[Path]:
    """Leave out the masks among a tree's `images`, and note them.

    ``arm_lesion.jpg`` is a mask only if there is an ``arm`` somewhere, and it shows no photograph.
    """
    names = {key(name) for image in images for name in (image.stem, image.name)}
    photos = []
    for image in images:
        named = is_mask_name(image) and key(without_ending(image.stem, MASK_ENDINGS)) in names
        certain = image.stem.lower().endswith(("_segmentation", "_superpixels"))
        if certain or (named and not _shows_a_photograph(image)):
            pass_over(image, "it is a mask")
        else:
            photos.append(image)
    return photos

"""Finding the inputs in a tree, and giving each a place of its own in the output."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath

from gpuskin.errors import InputError
from gpuskin.io.files import KNOWN_SUFFIXES, files_in, folders_in, image_files, is_dicom
from gpuskin.io.naming import key
from gpuskin.io.notes import pass_over
from gpuskin.io.search import (
    assembled_in,
    cube_levels,
    is_mask_name,
    mosaics_in,
    photo_files,
    stacks_in,
    without_masks,
)
from gpuskin.io.tables import TOTALS
from gpuskin.study.items import REPORT, RESULTS, SUMMARY
from gpuskin.study.job import Inputs

_EXTENSION = re.compile(r"(?<=[^/])(\.ome)?\.[^./]+$", re.IGNORECASE)


def _without_results(stacks: list[Path]) -> list[Path]:
    derived = "labels.ome.tif", "features.ome.tif", "flattened.ome.tif"
    kept = [stack for stack in stacks if stack.name not in derived]
    # Registered stacks are duplicates of raw ones, so they are inputs only if there are no others.
    kept = [stack for stack in kept if stack.name != "registered.ome.tif"] or kept
    for stack in sorted(set(stacks) - set(kept)):
        pass_over(stack, "it is a result of gpuskin's")
    return kept


def only_masks(files: list[Path]) -> list[Path]:
    """Return the masks among `files`. Where some are named as masks, the rest are photographs."""
    return [path for path in files if is_mask_name(path)] or files


def _outermost(folders: list[Path]) -> list[Path]:
    """Leave out a folder within a mosaic's, which holds its thumbnails or an earlier result."""
    mosaics = set(folders)
    inner = {folder for folder in folders if mosaics.intersection(folder.parents)}
    for folder in sorted(inner.difference(*map(cube_levels, mosaics))):
        pass_over(folder, "it lies within a mosaic's folder")
    return [folder for folder in folders if folder not in inner]


PHOTOS = Inputs(
    noun="photographs",
    forms="JPEG, PNG, TIFF or other images that are not masks",
    in_folder=photo_files,
    sift=without_masks,
    read_ahead=3,
    batch=32,
)
MASKS = Inputs(
    noun="masks",
    forms="PNG, BMP or TIFF masks",
    in_folder=image_files,
    sift=only_masks,
    read_ahead=3,
    batch=64,
)
STACKS = Inputs(
    noun="stacks",
    forms="folders of numbered slices, or multi-page TIFF or DICOM files (a VivaBlock is a mosaic)",
    in_folder=stacks_in,
    sift=_without_results,
    own_folder=True,
    scans=True,
    read_ahead=1,
    batch=6,
)
TILE_FOLDERS = Inputs(
    noun="mosaics", in_folder=mosaics_in, sift=_outermost, own_folder=True, scans=True
)
MOSAIC_IMAGES = Inputs(
    noun="mosaics",
    forms="assembled images, such as `mosaic stitch` makes of tiles",
    in_folder=assembled_in,
    own_folder=True,
)


def _walk(
    inputs: Inputs, folder: Path, closed: frozenset[Path], problems: dict[Path, str]
) -> Iterator[Path]:
    """Yield the inputs below `folder`. Links are followed, but not into a folder in `closed`."""
    closed |= {folder.resolve()}
    try:
        yield from inputs.in_folder(folder)
        for file in files_in(folder):
            if file.suffix.lower() not in KNOWN_SUFFIXES and not is_dicom(file):
                pass_over(file, "its extension is not that of an image")
        subfolders = folders_in(folder)
    except InputError as error:
        problems[folder] = str(error)
        return
    for subfolder in subfolders:
        if subfolder.resolve() not in closed:
            yield from _walk(inputs, subfolder, closed, problems)


def _without_aliases(paths: Sequence[Path]) -> list[Path]:
    """Keep one path to each input that links lead to: the one that passes the fewest links."""

    def links(path: Path) -> int:
        return sum(one.is_symlink() for one in (path, *path.parents))

    aliases: dict[str, list[Path]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        aliases[os.path.realpath(path)].append(path)
    for same in (same for same in aliases.values() if len(same) > 1):
        same.sort(key=links)
        for alias in same[1:]:
            pass_over(alias, f"it is {same[0]} by another name")
    return [same[0] for same in aliases.values()]


def find_inputs(inputs: Inputs, paths: Sequence[Path], out: Path) -> dict[Path, str | None]:
    """Map each input in `paths` to None, and each path that has a problem to its message.

    Raises
    ------
    InputError
        If there is no input at all.
    """
    found: list[Path] = []
    problems: dict[Path, str] = {}
    for path in paths:
        walked = _walk(inputs, path, frozenset([out.resolve()]), problems) if path.is_dir() else []
        if below := inputs.sift(list(walked)):
            found += below
        elif inputs.forms is None or (path.exists() and not path.is_dir()):
            found.append(path)
        elif path.exists():
            problems.setdefault(path, f"{path}: holds no {inputs.noun}; give {inputs.forms}")
        else:
            problems[path] = f"{path}: no such file or folder"
    if not found:
        raise InputError(next(iter(problems.values()), f"no {inputs.noun} were given"))
    return {**dict.fromkeys(_without_aliases(found)), **problems}


def absolute(path: Path) -> Path:
    """Return `path` as an absolute path with no ``..``, without resolving links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def common_folder(paths: Sequence[Path]) -> Path | None:
    """Return the innermost folder that holds all `paths`, or None if they lie on two drives."""
    folders = [absolute(path if path.is_dir() else path.parent) for path in paths]
    try:
        return Path(os.path.commonpath(folders))
    except ValueError:
        return None


def name_below(path: PurePath, root: PurePath | None) -> str:
    """Return the absolute `path` as a name below `root`. With no root, it starts at the drive."""
    if root is None:
        drive = re.sub(r"\W+", " ", path.anchor).strip()
        return PurePosixPath(drive, *path.parts[1:]).as_posix()
    return path.relative_to(root).as_posix() if path != root else path.name


def _shortened(names: Sequence[str], short: Sequence[str]) -> list[str]:
    """Return each name's `short` form, or the whole name if another has the same short form."""
    # The output's file system may ignore letter case where the input's does not.
    claims = Counter(form.casefold() for form in short)
    return [
        form if claims[form.casefold()] == 1 else name
        for name, form in zip(names, short, strict=True)
    ]


def places_for(names: Sequence[str], folders: Container[str]) -> list[str]:
    """Return each name's place in the output: the name, less the extension if it is a file's."""
    short = [name if name in folders else _EXTENSION.sub("", name) for name in names]
    taken, places = {REPORT, RESULTS, SUMMARY}, []
    for place in _shortened(names, short):
        while place.casefold() in taken:
            place += "_"
        taken.add(place.casefold())
        places.append(place)
    return places


def image_names(names: Sequence[str]) -> list[str]:
    """Return what a table's ``image`` column calls each input: its name without its extension."""
    short = [str(PurePosixPath(name).with_suffix("")) for name in names]
    # A row named `mean` would be read back as a spreadsheet's summary, and left out.
    return [
        name if key(image) in TOTALS else image
        for name, image in zip(names, _shortened(names, short), strict=True)
    ]


def meanings_of(typed: Path, folder: Path) -> list[Path]:
    """List the existing paths that a path in the summary in `folder` may stand for.

    The summary does not say where the command was run, so each folder above it is tried, and the
    present working folder.
    """
    places = (absolute(base / typed) for base in (*absolute(folder).parents, Path.cwd()))
    return [path for path in dict.fromkeys(places) if path.exists()]

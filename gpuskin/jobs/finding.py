"""Finding the inputs in a tree, and giving each a place of its own in the output."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from gpuskin.errors import InputError, UsageError
from gpuskin.io.files import image_files, reading
from gpuskin.io.photos import image_stem, is_mask_name
from gpuskin.io.stack_search import stacks_in
from gpuskin.jobs.items import Inputs, Item
from gpuskin.jobs.run import REPORT, RESULTS, SUMMARY

_SYSTEM_FOLDERS = re.compile(r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information")
_NEVER_PHOTOS = ("_segmentation", "_superpixels")


def _without_masks(images: list[Path]) -> list[Path]:
    # `arm_lesion.jpg` is a photograph, unless there is an `arm.jpg` for it to be the mask of.
    stems = {image.stem.casefold() for image in images}
    return [
        image
        for image in images
        if not image.stem.lower().endswith(_NEVER_PHOTOS)
        and not (is_mask_name(image) and image_stem(image).casefold() in stems)
    ]


def _without_results(stacks: list[Path]) -> list[Path]:
    stacks = [stack for stack in stacks if stack.name not in ("labels.ome.tif", "features.ome.tif")]
    # Beside raw stacks, registered ones are copies. By themselves, they are what the user means.
    return [stack for stack in stacks if stack.name != "registered.ome.tif"] or stacks


PHOTOS = Inputs(
    "photographs",
    "JPEG, PNG, BMP or TIFF images that are not masks",
    image_files,
    _without_masks,
    read_ahead=3,
    batch=32,
)
STACKS = Inputs(
    "stacks",
    "folders of numbered slices, or multi-page TIFF or DICOM files (a VivaBlock is a mosaic)",
    stacks_in,
    _without_results,
    read_ahead=1,
    batch=6,
)


def _walk(
    inputs: Inputs, folder: Path, closed: frozenset[Path], problems: dict[Path, str]
) -> Iterator[Path]:
    """Yield the inputs below `folder`. Links are followed, but not into a folder in `closed`."""
    closed |= {folder.resolve()}
    try:
        yield from inputs.in_folder(folder)
        with reading(folder), os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir())
    except InputError as error:
        problems[folder] = str(error)
        return
    for name in names:
        if not _SYSTEM_FOLDERS.fullmatch(name) and (folder / name).resolve() not in closed:
            yield from _walk(inputs, folder / name, closed, problems)


def _absolute(path: Path) -> Path:
    """Return `path` with no ``..``, and with links under the names that the user knows."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _places(names: Sequence[PurePosixPath], folders: Sequence[bool]) -> list[PurePosixPath]:
    """Return each name less its extension, or with it where two would else share an output."""
    short = [
        name if folder else name.with_name(re.sub(r"(?i)(?<=.)\.ome$", "", name.stem))
        for name, folder in zip(names, folders, strict=True)
    ]
    # The output's file system may ignore letter case where the input's does not.
    claims = Counter(str(place).casefold() for place in short)
    taken, places = {REPORT, RESULTS, SUMMARY}, []
    for name, place in zip(names, short, strict=True):
        if claims[str(place).casefold()] > 1:
            place = name
        while str(place).casefold() in taken:
            place = place.with_name(f"{place.name}_")
        taken.add(str(place).casefold())
        places.append(place)
    return places


def find_items(inputs: Inputs, paths: Sequence[Path], out: Path) -> list[Item]:
    """Return an item for each input in `paths`, in the order of their names.

    A path that is missing, unreadable or without inputs gives an item with a ``problem``.

    Raises
    ------
    InputError
        If there is no input at all.
    UsageError
        If results would be written among the inputs.
    """
    found: list[Path] = []
    problems: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            problems[path] = f"{path}: no such file or folder"
        elif not path.is_dir():
            found.append(path)
        elif below := inputs.sift(list(_walk(inputs, path, frozenset([out.resolve()]), problems))):
            found += below
        else:
            problems.setdefault(path, f"{path}: holds no {inputs.noun}; give {inputs.forms}")
    if not found:
        raise InputError(next(iter(problems.values()), f"no {inputs.noun} were given"))

    trees = [path for path in paths if path.is_dir()]
    root = os.path.commonpath([_absolute(p if p in trees else p.parent) for p in paths])
    named = {
        PurePosixPath(*_absolute(path).relative_to(root).parts or [Path(root).name]): path
        for path in (*found, *problems)
    }
    names = sorted(named, key=_natural)
    places = _places(names, [named[name].is_dir() for name in names])
    for tree in trees:
        if (out / _absolute(tree).relative_to(root)).resolve() == tree.resolve():
            raise UsageError(f"{tree}: is an input, and would get the results; choose another -o")
    return [
        Item(named[name], str(name), out / place, problem=problems.get(named[name]))
        for name, place in zip(names, places, strict=True)
    ]


def _natural(name: PurePosixPath) -> tuple[list[str], str]:
    """Order names as people do: 2 before 10, in any letter case."""
    padded = re.sub("[0-9]+", lambda digits: digits[0].zfill(12), str(name).casefold())
    return padded.split("/"), str(name)

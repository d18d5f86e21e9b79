"""Matching each mask, depth map, label and row of a sheet to its input.

An input's name is its path below the inputs' common folder. Two names fit if they have one stem,
and the folders of one lie, in order, among those of the other.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from gpuskin.errors import InputError
from gpuskin.io.files import KNOWN_SUFFIXES, image_files, is_hidden

_JPEG = (".jpg", ".jpeg")
_WHOLE = re.compile(r"([+-]?\d+)[.,]0{1,2}")
# These words of a folder's name say what kind of file it holds, and not whose.
_KINDS = re.compile(
    r"(?<![^\W_])(image|img|photo|photograph|picture|dermoscopic|dermoscopy|original|data|jpe?g|png"
    r"|mask|lesion|segmentation|label|annotation|ground|truth|groundtruth|gt|depth|map)s?(?![^\W_])"
)


def spelling(text: str) -> str:
    """Return `text` with single spaces and one form of each letter, and ``1.0`` as ``1``."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def key(text: str) -> str:
    """Return `text` for comparing: in one letter case, and as `spelling` gives it."""
    return spelling(text).casefold()


def loose_key(text: str) -> str:
    """As `key`, and without a number's leading zeros, which spreadsheets drop."""
    return text.lstrip("0") or "0" if (text := key(text)).isdecimal() else text


def natural_order(name: str) -> tuple[list[str], str]:
    """Order names as people do: 2 before 10, in any letter case."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()).split("/"), name


def _owner(folder: str) -> str:
    """Return whose files a folder holds: ``p1`` for ``P1_masks``, and nothing for ``images``."""
    return loose_key(_KINDS.sub("", key(folder)).strip(" _-."))


class _Name(NamedTuple):
    """A name's parts as they are compared. The parts as `typed` only break ties."""

    stem: str
    folders: tuple[str, ...]
    suffix: str
    typed: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> "_Name":
        *typed, last = (spelling(part) for part in re.split(r"[/\\]", text.rstrip("/\\")))
        front, _, end = last.rpartition(".")
        suffix = f".{end}".lower() if front and f".{end}".lower() in KNOWN_SUFFIXES else ""
        last = re.sub(r"(?i)(?<=.)\.ome$", "", front if suffix else last)
        stem, owners = loose_key(last), (_owner(folder) for folder in typed)
        # A folder named after the image, as in PH2, is ignored. A number may be a patient's.
        silent = ("",) if stem.isdecimal() else ("", stem)
        folders = tuple(owner for owner in owners if owner not in silent)
        return cls(stem, folders, suffix, (*typed, last))

    def closeness(self, other: "_Name") -> tuple[int, ...] | None:
        """Return how much the two names agree in, or None if one contradicts the other."""
        fewer, more = sorted((self.folders, other.folders), key=len)
        remaining = iter(more)
        if not all(folder in remaining for folder in fewer):
            return None
        if self.suffix and other.suffix and self.suffix != other.suffix:
            return None
        ours, its = self.typed[-1], other.typed[-1]
        exact = self.typed[:-1] == other.typed[:-1], ours.casefold() == its.casefold(), ours == its
        return len(fewer), fewer == more, bool(self.suffix and other.suffix), *exact


def _candidates(names: Sequence[_Name], others: Sequence[_Name]) -> Iterator[tuple[int, int]]:
    """Yield the pairs worth comparing: those that share a stem and the name's rarest folder."""
    index: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, other in enumerate(others):
        for folder in {"", *other.folders}:
            index[other.stem, folder].append(position)
    for position, name in enumerate(names):
        entries = [(name.stem, folder) for folder in name.folders or [""]]
        rarest = min((index.get(entry, []) for entry in entries), key=len)
        yield from ((position, other) for other in rarest)


@dataclass
class Match:
    """What belongs to one name, as positions among the other names.

    Attributes
    ----------
    found : list of int
        All that fit it better than they fit any other name.
    closest : list of int
        Those of them that fit best.
    contested : (int, int) or None
        One that fits it and another name equally well, and that name's position.
    """

    found: list[int] = field(default_factory=list)
    closest: list[int] = field(default_factory=list)
    contested: tuple[int, int] | None = None


def match(names: Sequence[str], others: Sequence[str]) -> list[Match]:
    """Give each of `others` to the one of `names` that it fits best, in linear time.

    Letter case, Unicode's forms, leading zeros and the direction of slashes do not count, nor does
    an extension or folder that only one side states.

    Examples
    --------
    >>> [one.found for one in match(["p1/x.jpg", "p2/x.jpg", "p2/y.jpg"], ["y", "P2/X", "p3/x"])]
    [[], [1], [0]]
    """
    copies: dict[_Name, list[int]] = defaultdict(list)
    for position, text in enumerate(others):
        copies[_Name.of(text)].append(position)
    ours, theirs = [_Name.of(text) for text in names], list(copies)
    known = {folder for name in ours for folder in name.folders}
    fits: dict[int, dict[int, tuple[int, ...]]] = defaultdict(dict)
    for name, other in (
        *_candidates(ours, theirs),
        *((i, j) for j, i in _candidates(theirs, ours)),
    ):
        # If the inputs have both x and a folder p2, then p2/x does not mean that x.
        elsewhere = known.intersection(theirs[other].folders[-1:]).difference(ours[name].folders)
        if not elsewhere and (closeness := ours[name].closeness(theirs[other])):
            fits[other][name] = closeness
    matches = [Match() for _ in names]
    best: dict[int, tuple[int, ...]] = {}
    for other, claims in sorted(fits.items()):
        closeness, positions = max(claims.values()), copies[theirs[other]]
        owners = [name for name in sorted(claims) if claims[name] == closeness]
        if len(owners) > 1:
            for name in owners:
                matches[name].contested = positions[0], owners[name == owners[0]]
            continue
        own = matches[owners[0]]
        own.found += positions
        if closeness > best.get(owners[0], ()):
            best[owners[0]], own.closest = closeness, []
        if closeness == best[owners[0]]:
            own.closest += positions
    return matches


class Role(NamedTuple):
    """A kind of file that goes with an input, and how its stem and the input's may end."""

    noun: str
    example: str
    endings: tuple[str, ...]
    input_endings: tuple[str, ...] = ()


MASK_ENDINGS = ("segmentation", "lesion", "mask")
MASKS = Role("mask", "_segmentation.png", MASK_ENDINGS)
DEPTH_MAPS = Role("depth map", "_depth.tif", ("depth",))
TRUE_MASKS = Role("true mask", "_segmentation.png", MASK_ENDINGS, MASK_ENDINGS)
PHOTOGRAPHS = Role("photograph", ".jpg", (), MASK_ENDINGS)


def without_ending(stem: str, endings: tuple[str, ...]) -> str:
    """Return ``x`` for ``x_mask`` or ``x-Mask``, if `endings` has ``mask``; else `stem` itself."""
    return re.sub(rf"(?i)(?<=[^/])[-_]({'|'.join(endings)})$", "", stem) if endings else stem


def images_below(folder: Path) -> list[Path]:
    """List the images in `folder` and its subfolders, but for hidden ones."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is not a folder")
    images, seen = [], set()
    for parent, subfolders, _ in os.walk(folder, followlinks=True):
        fresh = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if fresh and not is_hidden(name))
        images += image_files(Path(parent)) if fresh else []
    return images


def _series(owner: str) -> str:
    """Return ``p#`` for ``p1`` and ``p23``."""
    return re.sub("[0-9]+", "#", owner)


def _levels_outside(root: Path, tree: Path | None) -> list[Path]:
    """Return `root` and the folders above it, up to but without the first that holds `tree`."""
    inside, levels = tree and tree.resolve(), (root, *root.parents)[:-1]
    return list(
        takewhile(lambda one: not (inside and inside.is_relative_to(one.resolve())), levels)
    )


def outer_folders(root: Path, named: Iterable[str], tree: Path | None = None) -> str:
    """Return the end of `root`'s path that a tree or a table also has, such as ``p1/``.

    One patient's inputs, given alone, would otherwise have bare names that fit anyone's files.
    `named` are the folders in the `tree`, or in the table's cells. ``p1`` also counts if they have
    only ``p2``. Only these names decide, and never what else lies on the disk.
    """
    owners = {_owner(part) for part in set(named)} - {""}
    series = set(map(_series, owners)) - {"#"}
    outer = ""
    for level in _levels_outside(root, tree):
        if (owner := _owner(level.name)) in owners or _series(owner) in series:
            outer = f"{root.relative_to(level.parent).as_posix()}/"
    return outer


def foreign_folders(other: str, path: Path) -> tuple[str, ...]:
    """Return the folders in the name `other` that the input at the absolute `path` is not in."""
    own = {_owner(part) for part in (*path.parts, path.stem)}
    return tuple(folder for folder in _Name.of(other).folders if folder not in own)


class Companions:
    """The masks, depth maps or other files in a tree that go with some inputs.

    Parameters
    ----------
    folder : Path
    inputs : mapping of str to Path
        By their names. The tree may hold some of them.
    role : Role

    Attributes
    ----------
    files : list of Path
        All the images in the tree.
    used : set of Path
        Those that go with an input, resolved. They are no inputs themselves.
    """

    def __init__(self, folder: Path, inputs: Mapping[str, Path], role: Role) -> None:
        self.folder, self._inputs, self._role = folder, inputs, role
        self.files = images_below(folder)
        self._outer, may_be_a_patient = "", False
        if inputs:
            name, path = next(iter(inputs.items()))
            root = Path(os.path.abspath(path)).parents[name.count("/")]  # noqa: PTH100
            named = (part for file in self.files for part in file.relative_to(folder).parts[:-1])
            self._outer = outer_folders(root, named, folder)
            may_be_a_patient = any(_owner(level.name) for level in _levels_outside(root, folder))
        self._real = {path: path.resolve() for path in (*self.files, *inputs.values())}
        sides = (list(inputs), self.files) if role.input_endings else self._told_apart()
        self._found, self._contested = self._match(*sides)
        self.used = {self._real[file] for own in self._found.values() for file in own}
        self._all_foreign = may_be_a_patient and self._lie_in_one_foreign_folder()

    def _lie_in_one_foreign_folder(self) -> bool:
        """Tell whether all matches are in one subfolder that the inputs' paths do not name.

        It may be another patient's. Matches in several subfolders show that those are classes or
        batches instead.
        """
        folders = {
            foreign_folders(
                files[0].relative_to(self.folder).as_posix(), self._inputs[name].absolute()
            )[:1]
            for name, files in self._found.items()
            if len(files) == 1
        }
        return len(folders) == 1 and folders != {()}

    def _told_apart(self) -> tuple[list[str], list[Path]]:
        """Return the inputs' names and the tree's files, with each file on one side only."""
        real = self._real
        inputs = {real[path]: name for name, path in self._inputs.items()}
        marked = {f for f in self.files if without_ending(f.stem, self._role.endings) != f.stem}
        # Of x.jpg and x.png in one folder, either could be the mask. We take the JPEG as the photo.
        doubtful = [
            file
            for file in self.files
            if real[file] in inputs and (file in marked or file.suffix.lower() not in _JPEG)
        ]
        serving: set[Path] = set()
        for files in ([file for file in doubtful if file in marked], doubtful):
            aside = serving | {real[file] for file in files}
            found, _ = self._match([inputs[path] for path in inputs if path not in aside], files)
            serving |= {real[file] for own in found.values() for file in own}
        names = [name for name, path in self._inputs.items() if real[path] not in serving]
        return names, [f for f in self.files if real[f] in serving or real[f] not in inputs]

    def _match(
        self, names: list[str], files: list[Path]
    ) -> tuple[dict[str, list[Path]], dict[str, tuple[Path, str]]]:
        """Return each input's files; and for contested inputs, the file and the rival input."""
        found: dict[str, list[Path]] = {}
        contested = {}
        wanted = [self._outer + self._stem(name) for name in names]
        stems = {file: file.relative_to(self.folder).with_suffix("").as_posix() for file in files}
        # x_mask.png is preferred to x.png, so the second pass overwrites the first.
        for endings in dict.fromkeys([(), self._role.endings]):
            # But arm_lesion.png is not the mask of arm.jpg if there is an arm_lesion.jpg.
            taken = {file for own in found.values() for file in own}
            paths, bare = [], []
            for file, stem in stems.items():
                if file not in taken and not (endings and without_ending(stem, endings) == stem):
                    paths.append(file)
                    bare.append(without_ending(stem, endings))
            for name, own in zip(names, match(wanted, bare), strict=True):
                if own.closest:
                    found[name] = [paths[position] for position in own.closest]
                elif own.contested:
                    found.pop(name, None)
                    contested[name] = paths[own.contested[0]], names[own.contested[1]]
        return found, contested

    def _stem(self, name: str) -> str:
        endings = self._role.input_endings
        return without_ending(name.rpartition(".")[0] or name, endings) if endings else name

    def get(self, name: str) -> Path | None:
        """As `of`, but None where nothing fits."""
        return self.of(name) if name in self._found or name in self._contested else None

    def of(self, name: str) -> Path:
        """Return the file of the input `name`.

        Raises
        ------
        InputError
            If it has none or several, or its file fits another input as well.
        """
        path, noun = self._inputs[name], self._role.noun
        files = self._found.get(name, [])
        if len(files) > 1:
            raise InputError(
                f"{path}: both {files[0]} and {files[1]} could be its {noun}; keep one"
            )
        if files and self._all_foreign:
            raise InputError(
                f"{path}: {files[0]} may be another patient's {noun}, as its subfolder is named"
                " unlike the input's; if it is the right one, give that subfolder itself"
            )
        if files:
            return files[0]
        if name in self._contested:
            file, rival = self._contested[name]
            raise InputError(
                f"{path}: {file} could as well belong to {self._inputs[rival]}; give each its own,"
                " with names or subfolders that tell them apart"
            )
        stem = self._stem(name) if self._role.input_endings else name.removesuffix(path.suffix)
        expected = f"{self._outer}{stem}{self._role.example}"
        raise InputError(f"{path}: has no {noun} in {self.folder}, where it would be {expected}")

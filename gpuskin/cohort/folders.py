"""Telling whether the folders that hold some images are patients, or classes and clinics."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from statistics import median

from gpuskin.cohort.identifiers import (
    PATIENTS_IMAGES,
    identity,
    is_date,
    is_only_a_class_or_source,
    kind_of_name,
    names_no_patient,
)
from gpuskin.errors import InputError, listed

# If the folders' names do not tell, their sizes may: patients are many and have few images each.
# Fewer folders are enough if each is pure, which means of one class, as a clinic's would not be.
MANY_FOLDERS, MANY_PURE_FOLDERS = 12, 6
# Clinics are few, and each has several classes and many images.
FEW_FOLDERS, CLINICS_IMAGES = 5, 15
# If most folders hold their images directly, one with this many subfolders is taken for a clinic.
MANY_SUBFOLDERS = 4
# A name of up to this many letters, such as AK, may be a patient's initials.
INITIALS = 3


def folders_of(image: str) -> list[str]:
    """Return the folders of an image's path, the outermost first."""
    return re.split(r"[/\\]", image)[:-1]


def _at(paths: Sequence[list[str]], level: int) -> list[str | None]:
    return [path[level - 1] if len(path) >= level else None for path in paths]


def folders_at(images: Sequence[str], level: int) -> list[str | None]:
    """Return each image's folder at `level`, where 1 is the outermost; None if it has none."""
    return _at(list(map(folders_of, images)), level)


def _most(names: Collection[str], test: Callable[[str], object]) -> bool:
    return sum(bool(test(name)) for name in names) > len(names) / 2


def _below_clinics(paths: list[list[str]], level: int) -> list[list[str]]:
    """Remove from `paths` the clinics' folders that lie at `level` among patients' folders."""
    inside: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        if len(path) >= level:
            inside[path[level - 1]] |= {"/".join(path[level:])} - {""}

    def of_a_patient(name: str) -> bool:
        lesion = kind_of_name(name) == "lesion" or len(name) <= 2
        return lesion or names_no_patient(name) or is_date(name)

    clinics = {
        name
        for name, own in inside.items()
        if len(own) >= MANY_SUBFOLDERS and not kind_of_name(name) and not _most(own, of_a_patient)
    }
    if not clinics or _most(inside, inside.get):
        return paths
    return _below_clinics([[name for name in path if name not in clinics] for path in paths], level)


def _is_class_or_clinic(name: str, others: Collection[str | None]) -> bool:
    """Tell by its name alone whether a folder is a class or a clinic.

    A name with a number, or with only a few letters, could be a patient's.
    """
    in_table = identity(name) in others and not re.search(r"\d", name)
    return in_table or (len(name) > INITIALS and is_only_a_class_or_source(name))


def _are_patients(contents: dict[str, list[str]], others: Collection[str | None]) -> bool | None:
    """Judge one level's folders by the classes of their images. None means that it is unclear."""
    classes = {label for labels in contents.values() for label in labels}
    usual_size = median(map(len, contents.values()))
    pure = [len(set(labels)) == 1 for labels in contents.values()]
    if _most(contents, kind_of_name):
        return True
    if len(contents) == 1 or (all(pure) and len(contents) == len(classes)):
        return False
    small = usual_size <= PATIENTS_IMAGES
    many = len(contents) >= (MANY_PURE_FOLDERS if all(pure) else MANY_FOLDERS)
    # A patient may be numbered within a class or a clinic, as in nevus_017 or site2-031.
    numbers = 1 if all(pure) else 2
    if small and many and _most(contents, lambda name: len(re.findall(r"\d+", name)) >= numbers):
        return True
    if _most(contents, lambda name: names_no_patient(name) or identity(name) in others):
        return False
    if small and (many or usual_size == 1):
        return True
    if len(contents) <= FEW_FOLDERS and usual_size >= CLINICS_IMAGES and not any(pure):
        return False
    return None


def patient_folders(
    images: Sequence[str], classes: Sequence[str], others: Collection[str | None]
) -> list[str | None]:
    """Return the folder of each image's patient or lesion, or None if it lies in none.

    Parameters
    ----------
    images : sequence of str
        Paths below the images' common folder.
    classes : sequence of str
        Each image's label.
    others : collection of str
        The `identity` of each class and clinic that the table names.

    Raises
    ------
    InputError
        If a level's folders could be patients as well as classes or clinics.
    """
    whole = list(map(folders_of, images))
    # Classes and clinics are taken out of the paths, so that all patients lie at the same depth.
    names = {name for path in whole for name in path}
    skipped = {name for name in names if _is_class_or_clinic(name, others)}
    paths = [[name for name in path if name not in skipped] for path in whole]
    levels: list[dict[str, list[str]]] = []
    while any(folders := _at(paths := _below_clinics(paths, len(levels) + 1), len(levels) + 1)):
        levels.append(defaultdict(list))
        for folder, label in zip(folders, classes, strict=True):
            if folder:
                levels[-1][folder].append(label)
    # A name such as P017 counts at any depth.
    named = [
        next((name for name in path if kind_of_name(name) == "patient"), None) for path in whole
    ]

    def or_at(level: int) -> list[str | None]:
        return [own or other for own, other in zip(named, _at(paths, level), strict=True)]

    for level, contents in enumerate(levels, 1):
        if _most(contents, lambda name: kind_of_name(name) == "patient"):
            return or_at(level)
    for level, contents in enumerate(levels, 1):
        if (verdict := _are_patients(contents, others)) is None:
            first = next(iter(contents))
            depth = next(path.index(first) + 1 for path in whole if first in path)
            raise InputError(
                f"the folders {listed(list(contents), 3)} could be patients, or classes or clinics;"
                f" give --group folder{depth if depth > 1 else ''} if each is one patient, or else"
                " --group COLUMN, or --group image if no patient has several images"
            )
        if verdict:
            return or_at(level)
    return named

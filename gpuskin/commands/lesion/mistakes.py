"""The pictures of a cross-validation's worst errors, each with the outline that was measured."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpuskin.cohort.model import LesionModel
from gpuskin.cohort.scoring import class_names
from gpuskin.commands.lesion.labelled import summary_beside
from gpuskin.commands.lesion.segment import DECODED_SIDE
from gpuskin.errors import InputError
from gpuskin.io import naming
from gpuskin.io.notes import noting
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.io.search import without_masks
from gpuskin.io.tables import FeatureTable
from gpuskin.learn.validation import Validation
from gpuskin.lesion import segment_lesion
from gpuskin.lesion.columns import MASK_QUALITY, OWN_MASK
from gpuskin.lesion.quality import CHECK_BELOW
from gpuskin.lesion.screening import column
from gpuskin.report.lesion_figures import Tile, outline_picture
from gpuskin.study.hand_work.store import Store
from gpuskin.study.items import Request

SHOWN = 12


def _photographs(roots: Sequence[Path], images: Sequence[str]) -> dict[str, Path]:
    """Find `images` below those of `roots` that still exist."""
    files = [root for root in roots if root.is_file()]
    files += [file for root in roots if root.is_dir() for file in naming.images_below(root)]
    files = without_masks(files)
    found = zip(images, naming.match(images, [file.as_posix() for file in files]), strict=True)
    return {image: files[own.closest[0]] for image, own in found if len(own.closest) == 1}


def _drawer(
    features: Path, folder: Path | None, images: Sequence[str]
) -> Callable[[str, bool], str]:
    """Return a function that draws an image with gpuskin's own mask, or else with the user's."""
    measured = summary_beside(features)
    settings = measured.get("settings", {})
    photos = _photographs([folder] if folder else [*map(Path, measured.get("inputs", ()))], images)
    # A table of features leaves the suffix out of a name, but masks are found by the whole name.
    names = {image: image.removesuffix(path.suffix) + path.suffix for image, path in photos.items()}
    store = Store(Request(command="lesion features", inputs=[], out=features.parent), None)
    corrections = {one.name: store.copy_of(one.mask) for one in store.corrections}
    drawn_on, masks = settings.get("drawn_on"), None
    if not settings.get("masks"):
        drawn_on = drawn_on or "displayed"
    if (given := settings.get("masks") or settings.get("corrections")) and Path(given).is_dir():
        inputs = {names[image]: path for image, path in photos.items()}
        masks = naming.Companions(Path(given), inputs, naming.MASKS)

    def draw(image: str, own: bool) -> str:
        photo, name = read_photo(photos[image], DECODED_SIDE), names[image]
        mask = np.zeros(photo.pixels.shape[:2], bool)
        if own:
            mask = segment_lesion(photo.pixels, device="cpu").mask
        elif file := (masks and masks.get(name)) or corrections.get(name):
            mask = read_mask(file, photo, drawn_on)
        return outline_picture(photo.pixels, mask)

    return draw


def worst_errors(
    features: Path, folder: Path | None, table: FeatureTable, found: Validation, model: LesionModel
) -> list[Tile]:
    """Return each class's mistakes whose true class got the lowest probability.

    The photographs are looked for in `folder`, or else where the table `features` was measured.
    """
    names, tiles = [*class_names(model.classes, model.target).values()], []
    own, quality = (column(table.values, table.names, name) for name in (OWN_MASK, MASK_QUALITY))
    with noting():  # The readers' warnings were given when the features were measured.
        draw = _drawer(features, folder, table.images)
        for label, name in enumerate(names):
            wrong = np.flatnonzero((found.labels == label) & (found.decisions != label))
            worst = wrong[np.argsort(found.probabilities[wrong, label])]
            for row in worst[: max(SHOWN // len(names), 1)]:
                image, picture = table.images[row], ""
                with suppress(KeyError, InputError):  # The scores do not depend on the picture.
                    picture = draw(image, own[row] == 1)
                probability, called = found.probabilities[row, label], names[found.decisions[row]]
                caption = f"is {name} ({probability:.3f}), called {called}"
                doubtful = bool(quality[row] < CHECK_BELOW)
                if own[row] == 1:
                    caption += f"; mask quality {quality[row]:.2f}{', to check' * doubtful}"
                elif own[row] == 0:
                    caption += "; your mask"
                tiles.append(Tile(image, picture, caption, doubtful))
    return tiles

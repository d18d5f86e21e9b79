"""The pictures of a cross-validation's worst errors, each with the outline that was measured."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpuskin.choices import DrawnOn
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

SHOWN = 12


def _photographs(roots: Sequence[Path], images: Sequence[str]) -> dict[str, Path]:
    """Find `images` below those of `roots` that still exist."""
    files = [root for root in roots if root.is_file()]
    files += [file for root in roots if root.is_dir() for file in naming.images_below(root)]
    files = without_masks(files)
    found = zip(images, naming.match(images, [file.as_posix() for file in files]), strict=True)
    return {image: files[own.closest[0]] for image, own in found if len(own.closest) == 1}


def _picture(path: Path, own: bool, given: Path | None, drawn_on: DrawnOn | None) -> str:
    photo = read_photo(path, DECODED_SIDE)
    mask = np.zeros(photo.pixels.shape[:2], bool)
    if own:
        mask = segment_lesion(photo.pixels, device="cpu").mask
    elif given:
        mask = read_mask(given, photo, drawn_on)
    return outline_picture(photo.pixels, mask)


def worst_errors(
    features: Path, folder: Path | None, table: FeatureTable, found: Validation, model: LesionModel
) -> list[Tile]:
    """Return each class's mistakes whose true class got the lowest probability.

    The photographs are looked for in `folder`, or else where the table `features` was measured.
    """
    measured, names = summary_beside(features), [*class_names(model.classes, model.target).values()]
    own, quality = (column(table.values, table.names, name) for name in (OWN_MASK, MASK_QUALITY))
    settings, tiles, masks = measured.get("settings", {}), [], None
    with noting():  # The readers' warnings were given when the features were measured.
        roots = [folder] if folder else list(map(Path, measured.get("inputs", ())))
        photos = _photographs(roots, table.images)
        inputs = {
            image.removesuffix(path.suffix) + path.suffix: path for image, path in photos.items()
        }
        if (given := settings.get("masks") or settings.get("corrections")) and Path(given).is_dir():
            masks = naming.Companions(Path(given), inputs, naming.MASKS)
        for label, name in enumerate(names):
            wrong = np.flatnonzero((found.labels == label) & (found.decisions != label))
            worst = wrong[np.argsort(found.probabilities[wrong, label])]
            for row in worst[: max(SHOWN // len(names), 1)]:
                image, picture = table.images[row], ""
                with suppress(KeyError, InputError):  # The scores do not depend on the picture.
                    path = photos[image]
                    mask = (
                        masks.get(image.removesuffix(path.suffix) + path.suffix) if masks else None
                    )
                    picture = _picture(path, own[row] == 1, mask, settings.get("drawn_on"))
                probability, called = found.probabilities[row, label], names[found.decisions[row]]
                caption = f"is {name} ({probability:.3f}), called {called}"
                doubtful = bool(quality[row] < CHECK_BELOW)
                if own[row] == 1:
                    caption += f"; mask quality {quality[row]:.2f}{', to check' * doubtful}"
                elif own[row] == 0:
                    caption += "; your mask"
                tiles.append(Tile(image, picture, caption, doubtful))
    return tiles

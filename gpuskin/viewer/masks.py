"""A folder of photographs, and the masks that a user corrects for ``--corrections``."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from gpuskin.commands.lesion import segment
from gpuskin.errors import InputError, OutputError, blaming
from gpuskin.io import naming
from gpuskin.io.photos import read_mask, read_photo, write_mask
from gpuskin.lesion import segment_lesion
from gpuskin.study import Item, Request, finding
from gpuskin.study.folder import ResultFolder
from gpuskin.study.lock import holding

COMMAND = "napari lesion mask"


@dataclass(frozen=True)
class Lesion:
    """An upright ``(y, x, 3)`` photograph and its ``bool (y, x)`` mask.

    `quality` is the segmenter's estimate of how good its mask is. A corrected mask has None.
    `doubts` say why the segmenter's mask may be of something other than the lesion.
    """

    item: Item
    pixels: np.ndarray
    mask: np.ndarray
    quality: float | None
    doubts: tuple[str, ...] = ()


class Corrections:
    """The photographs below `photos`, and the masks in `folder` that replace gpuskin's own."""

    def __init__(self, photos: Path, folder: Path) -> None:
        photos, self.folder = finding.absolute(photos), finding.absolute(folder)
        found = finding.find_inputs(finding.PHOTOS, [photos], self.folder)
        root = finding.common_folder([photos])
        paths = {finding.name_below(path, root): path for path in found if not found[path]}
        names = sorted(paths, key=naming.natural_order)
        places = zip(names, finding.places_for(names, ()), strict=True)
        self.items = [Item(paths[name], name, place) for name, place in places]

    def _correction(self, item: Item) -> Path | None:
        """Return the mask that ``--corrections`` would take for `item`."""
        if not self.folder.is_dir():
            return None
        inputs = {one.name: one.path for one in self.items}
        return naming.Companions(self.folder, inputs, naming.MASKS).get(item.name)

    def open(self, item: Item) -> Lesion:
        """Read a photograph with its corrected mask, or else with the one that gpuskin finds."""
        photo = read_photo(item.path)
        if path := self._correction(item):
            mask = Image.fromarray(read_mask(path, photo))
            fitted = mask.resize(photo.shape[::-1], Image.Resampling.NEAREST)
            return Lesion(item, photo.pixels, np.array(fitted), None)
        with blaming(item.path):
            found = segment_lesion(segment.read(item).pixels, "learned", "auto", photo.shape)
        return Lesion(item, photo.pixels, found.mask, found.quality, found.doubts)

    def save(self, item: Item, mask: np.ndarray, overwrite: bool = False) -> Path:
        """Write a ``bool (y, x)`` mask where ``--corrections`` finds it, and return that path."""
        if not mask.any():
            raise InputError(f"{item.path}: its mask is empty; paint the lesion first")
        path = self._correction(item) or self.folder / (item.place + segment.MASK_ENDING)
        if path.suffix.lower() != ".png":
            raise OutputError(
                f"{path}: is not a PNG, so the photograph would have two masks; move it away"
            )
        request = Request(command=COMMAND, inputs=[item.path], out=self.folder, overwrite=overwrite)
        name = path.relative_to(self.folder).as_posix()
        with holding(request), ResultFolder(request, self.folder, [item.path], name) as folder:
            write_mask(folder.stage(name), mask)
            folder.commit()
        return path

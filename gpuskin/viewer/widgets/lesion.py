"""The widget that steps through photographs, and saves the masks that the user paints."""

from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui.widgets import FileEdit

from gpuskin.viewer.masks import Corrections, Lesion
from gpuskin.viewer.widgets.panel import Panel, button, chosen, form, row, text_label

MASK_COLOURS = {None: "#35e07a", 0: "transparent"}
BRUSHES_ACROSS = 30


class LesionWidget(Panel):
    """Shows each photograph with its mask.

    Attributes
    ----------
    lesion : Lesion or None
    mask : napari.layers.Labels or None
    """

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self._viewer = napari_viewer
        self._corrections: Corrections | None = None
        self._photo: Any = None
        self._saved = np.empty((0, 0), bool)
        self.lesion: Lesion | None = None
        self.mask: Any = None
        self.photos = FileEdit(label="Photographs", mode="d")
        self.folder = FileEdit(label="Corrections", mode="d", tooltip="For --corrections")
        self.figures = text_label()
        controls = [
            form(self.photos, self.folder),
            button("Open", self.open),
            row(button("Previous", partial(self.step, -1)), button("Next", partial(self.step, 1))),
            button("Save the mask", self.save),
        ]
        super().__init__(controls, [self.figures])

    def _painted(self) -> np.ndarray:
        return np.asarray(self.mask.data) > 0

    def _may_leave(self) -> bool:
        unchanged = self.mask is None or np.array_equal(self._painted(), self._saved)
        return not self.busy and (unchanged or self.confirm("Discard the unsaved mask?"))

    def open(self) -> None:
        """Show the first photograph of the chosen folder."""
        photos, folder = chosen(self.photos), chosen(self.folder)
        if photos is None or folder is None:
            self.status.value = "Choose the photographs, and a folder for the corrected masks."
        elif self._may_leave():
            self.start(
                "Finding the photographs…", partial(Corrections, photos, folder), self._begin
            )

    def _begin(self, corrections: Corrections) -> None:
        self._corrections = corrections
        self._go_to(corrections, 0)

    def step(self, step: int) -> None:
        """Show the next (1) or previous (-1) photograph."""
        if self._corrections is None:
            return
        if not 0 <= self._index + step < len(self._corrections.items):
            self.status.value = f"This is the {'last' if step > 0 else 'first'} photograph."
        elif self._may_leave():
            self._go_to(self._corrections, self._index + step)

    def _go_to(self, corrections: Corrections, index: int) -> None:
        # The index moves before the photograph is read, so that Next can get past a damaged one.
        for layer in (self._photo, self.mask):
            if layer is not None and layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
        self.lesion = self.mask = None
        self._index, item = index, corrections.items[index]
        self.figures.value = f"{index + 1} of {len(corrections.items)}: {item.name}"
        self.start("Outlining the lesion…", partial(corrections.open, item), self._show)

    def _show(self, lesion: Lesion) -> None:
        self.lesion, self._saved = lesion, lesion.mask
        self._photo = self._viewer.add_image(lesion.pixels, name=lesion.item.name, rgb=True)
        self.mask = self._viewer.add_labels(
            lesion.mask.astype(np.uint8), name="mask", colormap=MASK_COLOURS, opacity=0.3
        )
        self.mask.brush_size = max(max(lesion.mask.shape) // BRUSHES_ACROSS, 1)
        self.mask.mode = "paint"
        own = lesion.quality is not None
        whose = f"gpuskin's mask, of quality {lesion.quality:.2f}" if own else "a corrected mask"
        self.figures.value += f"\nThis is {whose}."
        if lesion.doubts:
            self.figures.value += f" It may not be of the lesion: {'; '.join(lesion.doubts)}."

    def save(self, overwrite: bool = False) -> None:
        """Write the mask as it is painted now."""
        if self.busy or self._corrections is None or self.lesion is None:
            return
        painted = self._painted()

        def done(path: Path) -> None:
            self._saved, self.status.value = painted, f"Saved as {path}."

        work = partial(self._corrections.save, self.lesion.item, painted, overwrite)
        self.start("Saving…", work, done, partial(self.save, overwrite=True))

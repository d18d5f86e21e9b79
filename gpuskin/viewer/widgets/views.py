"""The controls that choose how a stack is shown: slice or cut, the overlay, and the stretch."""

from functools import partial
from typing import Any

import napari
import numpy as np
from magicgui.widgets import CheckBox, ComboBox, SpinBox

from gpuskin.viewer.layers import (
    CHANGE,
    CONFIDENCE,
    DEPTH,
    JUNCTION,
    LABELS,
    PAPILLAE,
    REGION,
    ROLE,
    SURFACE,
)
from gpuskin.viewer.widgets.panel import button, form, row

# napari shows the last two axes of each order.
ORDERS = {"Slice": (0, 1, 2), "xz cut": (1, 0, 2), "yz cut": (2, 0, 1)}
# A cut is the mean of a band this wide, which reduces the speckle and shows the marks nearby.
CUT_WIDTH_UM = 4.0
# Each overlay's layer, and the caption that says what its colours mean.
OVERLAYS = {
    "Epidermis and dermis": (LABELS, ""),
    "Depth map": (DEPTH, "Depth of the junction, µm below the first slice"),
    "Confidence": (CONFIDENCE, "Probability of an error under 4 µm"),
    "Last mark's change": (CHANGE, "How far the last mark moved the junction down, µm"),
    "None": (None, ""),
}
MAPS = (DEPTH, CONFIDENCE, CHANGE)


class Views:
    """Arranges the layers of all the open stacks.

    Attributes
    ----------
    overlay : ComboBox
    papillae : CheckBox
    stretch : SpinBox
        How many times a cut's depth is magnified.
    controls : list of widgets
    """

    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer = viewer
        self.overlay = ComboBox(label="Overlay", choices=list(OVERLAYS))
        self.papillae = CheckBox(text="Show the papillae")
        self.stretch = SpinBox(label="Depth ×", min=1, max=10, tooltip="Stretch a cut, or 3D")
        self.controls = [
            row(*(button(name, partial(self.turn, name)) for name in ORDERS)),
            form(self.overlay, self.stretch, self.papillae),
        ]
        self.overlay.changed.connect(self._choose_overlay)
        self.papillae.changed.connect(self.arrange)
        self.stretch.changed.connect(self.arrange)
        # napari's own buttons turn the view too.
        viewer.dims.events.order.connect(self.arrange)
        viewer.dims.events.ndisplay.connect(self.arrange)

    def turn(self, view: str) -> None:
        """Show a slice, or a vertical cut."""
        dims, order = self._viewer.dims, ORDERS[view]
        if dims.ndim == len(order) and (dims.ndisplay, dims.order) != (2, order):
            dims.ndisplay, dims.order = 2, order
            dims.thickness = (0, CUT_WIDTH_UM, CUT_WIDTH_UM)
            self._viewer.reset_view()

    def _choose_overlay(self) -> None:
        if OVERLAYS[self.overlay.value][0] in MAPS:
            self.turn("Slice")
        self.arrange()

    def arrange(self) -> None:
        """Show, hide and stretch the layers as the controls and the view's direction ask."""
        dims = self._viewer.dims
        layers = [layer for layer in self._viewer.layers if ROLE in layer.metadata]
        from_above = dims.ndim - 3 not in dims.displayed
        overlay, caption = OVERLAYS[self.overlay.value]
        # In a cut, napari would draw a (y, x) layer face on, across the cut.
        shown = {role: role == overlay and from_above for role in MAPS} | {
            # In 3D, the two volumes of labels would hide the surface.
            LABELS: overlay == LABELS and dims.ndisplay == 2,
            JUNCTION: dims.ndisplay == 2,
            SURFACE: dims.ndisplay == 3,
            PAPILLAE: self.papillae.value and from_above,
            REGION: from_above,
        }
        for layer in layers:
            role = layer.metadata[ROLE]
            # Setting it again would take a layer out of its painting mode.
            if shown.get(role, layer.visible) != layer.visible:
                layer.visible = shown[role]
            if role in MAPS:
                layer.colorbar.visible = shown[role]
        stretch = 1 if from_above else self.stretch.value
        self._stretch([layer for layer in layers if layer.ndim == 3], stretch)
        if not from_above:
            caption = f"Depth is stretched ×{stretch}" if stretch > 1 else ""
        text = self._viewer.canvas.overlays.text
        text.text, text.position, text.visible = caption, "top_left", bool(caption and layers)

    def _stretch(self, layers: list[Any], stretch: int) -> None:
        """Magnify z by an affine transform, which leaves each layer's scale in true µm."""
        if outdated := [layer for layer in layers if layer.affine.scale[0] != stretch]:
            step = self._viewer.dims.current_step
            for layer in outdated:
                layer.affine = np.diag([stretch, 1.0, 1.0, 1.0])
            self._viewer.dims.current_step = step
            self._viewer.reset_view()

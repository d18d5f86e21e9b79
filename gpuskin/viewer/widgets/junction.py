"""The widget that locates the junction, refits it to the user's marks, and saves."""

import math
from functools import partial
from pathlib import Path
from typing import Any, get_args

import napari
import numpy as np
from magicgui.widgets import ComboBox, FileEdit, FloatSpinBox

from gpuskin.choices import Skin
from gpuskin.rcm import DEJResult
from gpuskin.rcm.junction.marks import in_first_frame
from gpuskin.viewer import layers
from gpuskin.viewer.folders import neighbour, study_of
from gpuskin.viewer.layers import MARKS, ROLE, STACK, LayerData
from gpuskin.viewer.stack import OpenStack
from gpuskin.viewer.widgets.panel import Panel, button, chosen, form, row, text_label

# napari shows the last two axes of each order.
VIEWS = {"Slice": (0, 1, 2), "xz cut": (1, 0, 2), "yz cut": (2, 0, 1)}
QUEUES = {"check": ("check",), "check or none": ("check", "none"), "any": ("good", "check", "none")}
SIZE_DECIMALS = 4
# A cut is the mean of a band this wide, which calms the speckle and shows the marks nearby.
CUT_WIDTH_UM = 4.0
FIGURES = {
    "coverage": "Coverage: {:.0%}",
    "dej_mean_um": "Mean depth: {:.1f} µm",
    "epidermal_thickness_um": "Epidermal thickness: {:.1f} µm",
    "relief_um": "Relief: {:.1f} µm",
}


def _size_field(label: str) -> FloatSpinBox:
    field = FloatSpinBox(label=label, min=0, max=100, step=0.1)
    field.native.setDecimals(SIZE_DECIMALS)
    field.native.setSpecialValueText("unknown")
    return field


def _figures(result: DEJResult | None) -> str:
    if result is None:
        return ""
    values = result.measures
    lines = [f"Quality: {result.quality}", f"Marks: {len(result.marks)}"]
    lines += [
        text.format(values[name]) for name, text in FIGURES.items() if values[name] is not None
    ]
    doubts = [result.reason] if result.reason else result.doubts
    return "\n\n".join(["\n".join(lines), *(f"{one[0].upper()}{one[1:]}." for one in doubts)])


class JunctionWidget(Panel):
    """Works on the stack of the layer that was last selected.

    Attributes
    ----------
    opened : OpenStack or None
    """

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self._viewer = napari_viewer
        self.opened: OpenStack | None = None
        self._shifts = np.empty((0, 2))
        self._tried: np.ndarray | None = None
        self.source = FileEdit(label="Slices", mode="d", tooltip="The stack's folder or file")
        self.pixel_size, self.z_step = _size_field("Pixel (µm)"), _size_field("Step (µm)")
        self.skin = ComboBox(label="Skin", choices=get_args(Skin))
        self.folder = FileEdit(label="Save in", mode="d", tooltip="This stack's result folder")
        self.queue = ComboBox(choices=list(QUEUES), tooltip="The quality of the stacks to visit")
        self.figures = text_label()
        self._missing = form(self.source, button("Open them", self.open_source))
        self._stepping = row(
            button("Previous", partial(self.step, -1)),
            self.queue,
            button("Next", partial(self.step, 1)),
        )
        controls = [
            self._missing,
            form(self.pixel_size, self.z_step, self.skin),
            button("Locate the junction", self.locate),
            row(*(button(name, partial(self.turn, name)) for name in VIEWS)),
            button("Add marks", self.begin_marking, "Then click on the junction"),
            form(self.folder),
            button("Save", self.save),
            self._stepping,
        ]
        super().__init__(controls, [self.figures])
        self._adopt(None)
        napari_viewer.layers.selection.events.active.connect(self._follow_selection)
        napari_viewer.layers.events.removed.connect(self._follow_selection)
        self._follow_selection()

    def _layer(self, role: str, opened: OpenStack | None = None) -> Any:
        own = self._layers_of(opened or self.opened)
        return next((layer for layer in own if layer.metadata[ROLE] == role), None)

    def _layers_of(self, opened: OpenStack | None) -> list[Any]:
        return [one for one in self._viewer.layers if opened and one.metadata.get(STACK) is opened]

    def _follow_selection(self) -> None:
        if self.busy:
            return
        active = self._viewer.layers.selection.active
        selected = None if active is None else active.metadata.get(STACK)
        others = [layer.metadata.get(STACK) for layer in reversed(self._viewer.layers)]
        stacks = (one for one in (selected, self.opened, *others) if one)
        opened = next((one for one in stacks if self._layer(MARKS, one) is not None), None)
        if opened is not self.opened:
            self._adopt(opened)

    def _adopt(self, opened: OpenStack | None) -> None:
        self.opened, self._tried = opened, None
        self._missing.native.setVisible(bool(opened and opened.stack is None))
        self._stepping.native.setVisible(bool(opened and opened.folder and study_of(opened.folder)))
        self.figures.value = _figures(opened.result if opened else None)
        self.status.value = "" if opened else "Drop a stack, a result or a study on the window."
        if opened is None:
            return
        if opened.stack is None:
            self.status.value = "The slices of this result were not found. Choose them above."
        self.pixel_size.value, self.z_step.value = (size or 0 for size in opened.spacing)
        self.skin.value = opened.command.skin
        self.folder.line_edit.value = str(opened.folder or "")
        self._shifts = layers.shifts_of(opened)
        self._layer(MARKS).events.data.connect(self._follow_marks)
        self._viewer.canvas.overlays.scale_bar.visible = True
        if opened.result and opened.stack and not opened.prepared:
            # The first mark is then followed as quickly as the later ones.
            self.start("Measuring the features…", opened.prepare, lambda _: self._settle())

    def _settle(self) -> None:
        """Catch up with what the user has done while the last piece of work ran."""
        self._follow_selection()
        self._follow_marks()

    def _marks(self) -> np.ndarray:
        assert self.opened is not None
        return layers.raw_marks(self._layer(MARKS).data, self._shifts, self.opened.shape)

    def _is_ready(self) -> bool:
        return not self.busy and self._layer(MARKS) is not None

    def _follow_marks(self) -> None:
        if not (self._is_ready() and self.opened and self.opened.result and self.opened.stack):
            return
        fitted = self.opened.result.marks if self._tried is None else self._tried
        if not np.array_equal(self._marks(), fitted):
            self._fit("Following the marks…")

    def _take_settings(self, opened: OpenStack) -> None:
        def changed(field: FloatSpinBox, size: float | None) -> float | None:
            same = math.isclose(field.value, size or 0, abs_tol=0.6 * 10**-SIZE_DECIMALS)
            return None if same else field.value or None

        pixel_size, z_step = map(changed, (self.pixel_size, self.z_step), opened.spacing)
        opened.change(pixel_size, z_step, self.skin.value)

    def locate(self) -> None:
        """Locate the junction with the settings and marks that are shown."""
        if self.opened and self._is_ready():
            self._take_settings(self.opened)
            self._fit("Locating the junction…")

    def _fit(self, doing: str) -> None:
        opened, shifts = self.opened, self._shifts
        assert opened is not None
        marks = self._tried = self._marks()
        pixel_size, z_step = opened.spacing
        in_place = opened.result and tuple(self._layer(MARKS).scale[:2]) == (z_step, pixel_size)

        def work() -> list[LayerData]:
            result = opened.locate(marks)
            _figures(result)  # The measures are taken here, off the main thread.
            if in_place and np.array_equal(result.shifts, shifts):
                return layers.result_layers(opened)
            return layers.stack_layers(opened)

        self.start(doing, work, self._show)

    def _show(self, fresh: list[LayerData]) -> None:
        opened, points = self.opened, self._layer(MARKS)
        if opened and points is not None:
            outside = len(points.data) - len(marks := self._marks())
            if fresh[-1].role == MARKS:  # The slices have moved, or have another scale.
                self._shifts = layers.shifts_of(opened)
                moved = fresh[-1]._replace(data=in_first_frame(marks, self._shifts))
                self._exchange([*fresh[:-1], moved])
                self._layer(MARKS).events.data.connect(self._follow_marks)
            else:
                for one in fresh:
                    if (layer := self._layer(one.role)) is not None:
                        layer.data = one.data
            self.figures.value = _figures(opened.result)
            if outside:
                self.status.value = f"Marks beside the stack are not used: {outside}."
        self._settle()

    def _exchange(self, fresh: list[LayerData]) -> None:
        """Put new layers in the place of the open stack's, and stay on the same slice."""
        dims = self._viewer.dims
        order, step = dims.order, dims.current_step
        self.busy = True  # Half a set of layers must not be taken up.
        try:
            for layer in self._layers_of(self.opened):
                self._viewer.layers.remove(layer)
            for one in fresh:
                self._viewer.add_layer(napari.layers.Layer.create(*one))
        finally:
            self.busy = False
        if dims.ndim == len(order):
            dims.order, dims.current_step = order, step
            self._viewer.reset_view()

    def turn(self, view: str) -> None:
        """Show a slice, or a vertical cut."""
        dims, order = self._viewer.dims, VIEWS[view]
        if dims.ndim == len(order):
            dims.ndisplay, dims.order = 2, order
            dims.thickness = (0, CUT_WIDTH_UM, CUT_WIDTH_UM)
            self._viewer.reset_view()

    def begin_marking(self) -> None:
        """Let each click on the picture add a mark."""
        if (points := self._layer(MARKS)) is not None:
            self._viewer.layers.selection.active = points
            points.mode = "add"

    def save(self, overwrite: bool = False) -> None:
        """Write the marks and the result into the chosen folder."""
        if not (self.opened and self._is_ready()):
            return
        if (folder := chosen(self.folder)) is None:
            self.status.value = "Choose a folder to save in."
            return
        if self.opened.result is None:
            self.status.value = "Locate the junction first."
            return

        def done(_: None) -> None:
            self.status.value = f"Saved in {folder.name}."
            self._settle()

        work = partial(self.opened.save, folder, self._marks(), overwrite)
        self.start("Saving…", work, done, partial(self.save, overwrite=True))

    def step(self, step: int) -> None:
        """Open the study's next (1) or previous (-1) stack of the chosen quality."""
        opened = self.opened
        if not (opened and opened.folder and self._is_ready()):
            return
        if (folder := neighbour(opened.folder, QUEUES[self.queue.value], step)) is None:
            self.status.value = f"No {'later' if step > 0 else 'earlier'} stack has that quality."
            return
        saved = opened.saved_marks.round(layers.MARK_DECIMALS)
        if np.array_equal(self._marks(), saved) or self.confirm("Discard the unsaved marks?"):
            self._open(folder)

    def open_source(self) -> None:
        """Open the result again, with the slices that the user has found."""
        if self.opened and self.opened.folder and self._is_ready():
            self._open(self.opened.folder, chosen(self.source))

    def _open(self, folder: Path, source: Path | None = None) -> None:
        def done(fresh: list[LayerData]) -> None:
            self._exchange(fresh)
            self._follow_selection()

        self.start(
            f"Opening {folder}…",
            lambda: layers.stack_layers(OpenStack.from_result(folder, source)),
            done,
        )

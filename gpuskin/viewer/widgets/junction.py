"""The widget that locates the junction, follows the user's marks and region, and saves."""

import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import napari
import numpy as np
from magicgui.widgets import ComboBox, FileEdit, FloatSpinBox
from qtpy.QtCore import QTimer

from gpuskin.choices import Skin
from gpuskin.rcm import DEJResult
from gpuskin.rcm.junction.marks import in_first_frame
from gpuskin.viewer import layers
from gpuskin.viewer.folders import neighbour, study_of
from gpuskin.viewer.layers import LEAVE_OUT, MARKS, MEASURE, REGION, ROLE, STACK, LayerData
from gpuskin.viewer.stack import OpenStack
from gpuskin.viewer.widgets.panel import Panel, button, chosen, form, row, text_label
from gpuskin.viewer.widgets.views import Views

QUEUES = {"check": ("check",), "check or none": ("check", "none"), "any": ("good", "check", "none")}
SIZE_DECIMALS = 4
BRUSHES_ACROSS = 12
FIGURES = {
    "coverage": "Coverage: {:.0%}",
    "dej_mean_um": "Mean depth: {:.1f} µm",
    "epidermal_thickness_um": "Epidermal thickness: {:.1f} µm",
    "relief_um": "Relief: {:.1f} µm",
    "papillae_per_mm2": "Papillae per mm²: {:.0f}",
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
    if not result.region.all():
        lines.append(f"Region: {result.region.mean():.1%} of the field")
    lines += [
        text.format(values[name]) for name, text in FIGURES.items() if values[name] is not None
    ]
    doubts = [result.reason] if result.reason else result.doubts
    return "\n\n".join(["\n".join(lines), *(f"{one[0].upper()}{one[1:]}." for one in doubts)])


def _refill(layer: Any, fresh: LayerData) -> None:
    """Give a layer its new data, and those settings that depend on the data."""
    layer.data = fresh.data
    if "contrast_limits" in fresh.settings:
        layer.contrast_limits_range = layer.contrast_limits = fresh.settings["contrast_limits"]
    if "features" in fresh.settings:
        layer.features, layer.selected_data = fresh.settings["features"], set()


class Edits(NamedTuple):
    """What a user gives by hand: ``(n, 3)`` marks in the raw slices' pixels, and any region."""

    marks: np.ndarray
    region: np.ndarray | None

    @classmethod
    def of(cls, marks: np.ndarray, region: np.ndarray | None) -> "Edits":
        """Return the edits in the form that the layers give them."""
        whole = region is None or region.all()
        return cls(marks.round(layers.MARK_DECIMALS), None if whole else region)

    def differences(self, other: "Edits") -> list[str]:
        """Return the names of the parts that are not as in `other`."""
        pairs = zip(self._fields, self, other, strict=True)
        return [name for name, own, others in pairs if not np.array_equal(own, others)]  # type: ignore[arg-type]


class JunctionWidget(Panel):
    """Works on the stack of the layer that was last selected.

    Attributes
    ----------
    opened : OpenStack or None
    views : Views
    """

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self._viewer = napari_viewer
        self.opened: OpenStack | None = None
        self._shifts = np.empty((0, 2))
        # What the last fit was given, even if it failed, so that a failed fit is not repeated.
        self._tried: Edits | None = None
        # The junction before the last change to the marks.
        self._former: np.ndarray | None = None
        self.views = Views(napari_viewer)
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
            *self.views.controls,
            button("Add marks", self.begin_marking, "Then click on the junction"),
            row(
                button("Paint to measure", partial(self.begin_painting, MEASURE), "Only there"),
                button("Paint to leave out", partial(self.begin_painting, LEAVE_OUT)),
            ),
            button("Measure the whole field", self.clear_region, "Remove all the paint"),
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
        self.opened, self._tried, self._former = opened, None, None
        self._missing.native.setVisible(bool(opened and opened.stack is None))
        self._stepping.native.setVisible(bool(opened and opened.folder and study_of(opened.folder)))
        self.figures.value = _figures(opened.result if opened else None)
        self.status.value = "" if opened else "Drop a stack, a result or a study on the window."
        if opened is None:
            self.views.arrange()
            return
        if opened.stack is None:
            self.status.value = "The slices of this result were not found. Choose them above."
        self.pixel_size.value, self.z_step.value = (size or 0 for size in opened.spacing)
        self.skin.value = opened.command.skin
        self.folder.line_edit.value = str(opened.folder or "")
        self._shifts = layers.shifts_of(opened)
        self._listen()
        self._viewer.canvas.overlays.scale_bar.visible = True
        if opened.result and opened.stack and not opened.prepared:
            # Done now, so that the first mark gets as quick an answer as the later ones.
            self.start("Measuring the features…", opened.prepare, lambda _: self._settle())

    def _listen(self) -> None:
        """Follow the edits in the open stack's layers, which have just been added."""
        self._layer(MARKS).events.data.connect(self._follow_edits)
        if (region := self._layer(REGION)) is not None:
            region.brush_size = max(max(region.data.shape) // BRUSHES_ACROSS, 1)
            # `paint` comes at the end of a stroke. An undo gives only `set_data`.
            for event in (region.events.paint, region.events.data, region.events.set_data):
                event.connect(self._follow_paint)
        self.views.arrange()

    def _follow_paint(self) -> None:
        # napari may announce a change before it has made it.
        QTimer.singleShot(0, self.native, self._follow_edits)

    def _settle(self) -> None:
        """Catch up with what the user did while the last piece of work ran."""
        self._follow_selection()
        self._follow_edits()

    def _edits(self) -> Edits:
        """Return the marks and the region as they are shown."""
        opened, painted = self.opened, self._layer(REGION)
        assert opened is not None
        marks = layers.raw_marks(self._layer(MARKS).data, self._shifts, opened.shape)
        if painted is None:  # Deleting the layer must not delete the saved region.
            return Edits.of(marks, opened.saved_region)
        return Edits.of(marks, layers.painted_region(np.asarray(painted.data)))

    def _is_ready(self) -> bool:
        return not self.busy and self._layer(MARKS) is not None

    def _follow_edits(self) -> None:
        if not (self._is_ready() and self.opened and self.opened.result and self.opened.stack):
            return
        result = self.opened.result
        changed = self._edits().differences(self._tried or Edits.of(result.marks, result.region))
        if changed:
            former = result.dej if "marks" in changed else self._former
            self._fit(f"Following the {' and the '.join(changed)}…", former)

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

    def _fit(self, doing: str, former: np.ndarray | None = None) -> None:
        opened, shifts = self.opened, self._shifts
        assert opened is not None
        edits = self._tried = self._edits()
        pixel_size, z_step = opened.spacing
        in_place = opened.result and tuple(self._layer(MARKS).scale[:2]) == (z_step, pixel_size)

        def work() -> tuple[list[LayerData], str]:
            result = opened.locate(*edits)
            figures = _figures(result)
            if not (in_place and np.array_equal(result.shifts, shifts)):
                return layers.stack_layers(opened), figures
            if former is not None:
                figures = f"{layers.describe_change(former, result.dej)}\n\n{figures}"
            return layers.result_layers(opened, former), figures

        self._former = former
        self.start(doing, work, lambda outcome: self._show(*outcome))

    def _show(self, fresh: list[LayerData], figures: str) -> None:
        opened, points = self.opened, self._layer(MARKS)
        if opened and points is not None:
            outside = len(points.data) - len(marks := self._edits().marks)
            if fresh[-1].role == MARKS:  # The slices have moved, or have another scale.
                self._shifts = layers.shifts_of(opened)
                drawn = {MARKS: in_first_frame(marks, self._shifts)}
                if (region := self._layer(REGION)) is not None:
                    drawn[REGION] = region.data
                self._exchange([one._replace(data=drawn.get(one.role, one.data)) for one in fresh])
                self._listen()
            else:
                for one in fresh:
                    if (layer := self._layer(one.role)) is not None:
                        _refill(layer, one)
            self.figures.value = figures
            if outside:
                self.status.value = f"Marks beside the stack are not used: {outside}."
        self._settle()

    def _exchange(self, fresh: list[LayerData]) -> None:
        """Put new layers in the place of the open stack's, and stay on the same slice."""
        dims = self._viewer.dims
        order, step = dims.order, dims.current_step
        self.busy = True  # Else `_follow_selection` would adopt a stack that has half its layers.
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

    def begin_marking(self) -> None:
        """Let each click on the picture add a mark."""
        if (points := self._layer(MARKS)) is not None:
            self._viewer.layers.selection.active = points
            points.mode = "add"

    def begin_painting(self, label: int) -> None:
        """Let the pointer paint where to `MEASURE`, or what to `LEAVE_OUT`, on a slice."""
        if (region := self._layer(REGION)) is None:
            self.status.value = "Locate the junction first."
            return
        self.views.turn("Slice")
        self._viewer.layers.selection.active = region
        region.selected_label, region.mode = label, "paint"

    def clear_region(self) -> None:
        """Measure the whole field again."""
        if (region := self._layer(REGION)) is not None and region.data.any():
            region.data_setitem(np.nonzero(region.data), 0)  # Unlike new data, this can be undone.

    def save(self, overwrite: bool = False) -> None:
        """Write the marks, the region and the result into the chosen folder."""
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

        marks, region = self._edits()
        work = partial(self.opened.save, folder, marks, overwrite, region)
        self.start("Saving…", work, done, partial(self.save, overwrite=True))

    def step(self, step: int) -> None:
        """Open the study's next (1) or previous (-1) stack of the chosen quality."""
        opened = self.opened
        if not (opened and opened.folder and self._is_ready()):
            return
        if (folder := neighbour(opened.folder, QUEUES[self.queue.value], step)) is None:
            self.status.value = f"No {'later' if step > 0 else 'earlier'} stack has that quality."
            return
        unsaved = self._edits().differences(Edits.of(opened.saved_marks, opened.saved_region))
        if not unsaved or self.confirm(f"Discard the unsaved {' and '.join(unsaved)}?"):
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

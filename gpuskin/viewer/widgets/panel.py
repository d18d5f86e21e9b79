"""What the widgets share: work off the main thread, a status line, and asking before a loss."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import Container, FileEdit, Label, PushButton, Widget
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMessageBox, QSizePolicy
from superqt.utils import create_worker

from gpuskin.errors import GpuskinError, InTheWayError
from gpuskin.io.notes import noting


def button(text: str, action: Callable[[], None], tooltip: str = "") -> PushButton:
    """Return a button that calls `action`."""
    widget = PushButton(text=text, tooltip=tooltip)
    widget.clicked.connect(lambda: action())
    return widget


def row(*widgets: Widget) -> Container:
    """Return `widgets` side by side."""
    container = Container(widgets=widgets, layout="horizontal", labels=False)
    container.margins = (0, 0, 0, 0)
    return container


def form(*widgets: Widget) -> Container:
    """Return `widgets` one below another, each beside its label."""
    container = Container(widgets=widgets)
    container.margins = (0, 0, 0, 0)
    return container


def text_label() -> Label:
    """Return a label that wraps, and in which a file's name is never taken as markup."""
    label = Label()
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def chosen(field: FileEdit) -> Path | None:
    """Return the path in `field`, or None if it is blank."""
    text = field.line_edit.value.strip()
    return Path(text).expanduser() if text else None


class Panel(Container):
    """A dock widget that does one piece of slow work at a time.

    Attributes
    ----------
    busy : bool
    status : Label
    """

    def __init__(self, controls: Sequence[Widget], figures: Sequence[Widget] = ()) -> None:
        self.busy, self.status = False, text_label()
        self._controls = Container(widgets=controls, labels=False)
        self._controls.margins = (0, 0, 0, 0)
        super().__init__(widgets=[self._controls, self.status, *figures], labels=False)
        self.native.layout().addStretch()

    def confirm(self, question: str) -> bool:
        """Ask the user, whose default answer is no."""
        buttons = QMessageBox.StandardButton
        box = QMessageBox(QMessageBox.Icon.Warning, "gpuskin", question, parent=self.native)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setStandardButtons(buttons.Yes | buttons.No)
        box.setDefaultButton(buttons.No)
        return box.exec() == buttons.Yes

    def start(
        self,
        doing: str,
        work: Callable[[], Any],
        done: Callable[[Any], None],
        overwrite: Callable[[], None] | None = None,
    ) -> None:
        """Run `work` on another thread, and give its value to `done` on this one.

        If the guard refuses to replace a file, and the user insists, `overwrite` is called.
        """
        self._set_busy(True, doing)
        signals = {
            "returned": partial(self._returned, done),
            "errored": partial(self._failed, overwrite),
        }
        self._worker = create_worker(_noted, work, _connect=signals)

    def _set_busy(self, busy: bool, text: str) -> None:
        self.busy, self._controls.enabled, self.status.value = busy, not busy, text

    def _returned(self, done: Callable[[Any], None], outcome: tuple[Any, list[str]]) -> None:
        value, warnings = outcome
        self._set_busy(False, "\n".join(warnings))
        done(value)

    def _failed(self, overwrite: Callable[[], None] | None, error: Exception) -> None:
        reason = error.reason if isinstance(error, InTheWayError) else None
        self._set_busy(False, f"Not saved. {reason}." if reason else str(error))
        if not isinstance(error, GpuskinError):
            raise error
        if reason and overwrite and self.confirm(f"{reason}.\n\nReplace it?"):
            overwrite()


def _noted(work: Callable[[], Any]) -> tuple[Any, list[str]]:
    with noting() as notes:
        return work(), notes.warnings

"""These tests drive a real napari window. `make test-viewer` runs them."""

import time

import napari
import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QOpenGLWidget, QPushButton


class Window:
    """A napari window with one of the plug-in's widgets, used through the mouse."""

    def __init__(self, viewer, name):
        self.viewer = viewer
        _, self.widget = viewer.window.add_plugin_dock_widget("gpuskin", name)
        self.questions, self.answer = [], False
        self.widget.confirm = lambda text: self.questions.append(text) or self.answer
        self.wait()

    def wait(self):
        deadline = time.monotonic() + 150
        QApplication.processEvents()
        QApplication.processEvents()  # What the first events have put off.
        while self.widget.busy:
            assert time.monotonic() < deadline
            time.sleep(0.005)
            QApplication.processEvents()

    def drop(self, path):
        self.viewer.open(path, plugin="gpuskin")
        self.wait()

    def press(self, text, wait=True):
        (button,) = (b for b in self.widget.native.findChildren(QPushButton) if b.text() == text)
        assert button.isVisible() and button.isEnabled()
        QTest.mouseClick(button, Qt.MouseButton.LeftButton)
        if wait:
            self.wait()

    def click(self, world):
        """Bring a point of the data into view, and click on it."""
        dims = self.viewer.dims
        for axis in dims.not_displayed:
            dims.set_point(axis, world[axis])
        QApplication.processEvents()
        canvas = max(
            self.widget.native.window().findChildren(QOpenGLWidget), key=QOpenGLWidget.width
        )
        camera = self.viewer.scene.camera
        offset = (np.take(world, dims.displayed) - camera.center[-2:]) * camera.zoom
        y, x = np.rint(offset + np.divide((canvas.height(), canvas.width()), 2)).astype(int)
        QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=QPoint(x, y), delay=1)
        self.wait()


@pytest.fixture
def window(tmp_path, monkeypatch):
    """Open the widget of this name. An error in any of Qt's callbacks fails the test."""
    monkeypatch.setenv("NAPARI_CONFIG", str(tmp_path / "napari.yaml"))
    viewer, errors = napari.Viewer(), []
    monkeypatch.setattr("sys.excepthook", lambda _, error, __: errors.append(error))
    viewer.window.resize(1400, 900)
    yield lambda name: Window(viewer, name)
    viewer.close()
    assert errors == []

"""A real napari viewer with the plugin's dock, on a virtual screen if there is one, for tests and pictures."""

import os
import shutil
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec

#: Qt aborts the process when it lacks a library, so another process tries first.
TRIAL = """
from qtpy.QtGui import QGuiApplication, QOpenGLContext
application = QGuiApplication([])
assert QOpenGLContext().create(), "there is no OpenGL"
"""
LONGEST_JOB_SECONDS = 600


def open_screen() -> str | None:
    """Give this process a screen that napari can draw on, or return the reason why there is none."""
    if find_spec("napari") is None:
        return "napari is not installed"
    is_virtual = shutil.which("Xvfb") is not None
    if is_virtual:
        os.environ["QT_QPA_PLATFORM"] = "xcb"
        server = _start_xvfb()
    elif sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "there is no display, and no Xvfb"
    trial = subprocess.run([sys.executable, "-c", TRIAL], capture_output=True, text=True)
    if is_virtual:
        server.terminate()
        server.wait()
    if trial.returncode:
        return f"Qt does not start: {trial.stderr.strip()[-300:]}"
    if is_virtual:
        _start_xvfb()
    return None


def _start_xvfb() -> subprocess.Popen:
    """A server on a free display, which ends with its last client."""
    command = ["Xvfb", "-displayfd", "1", "-terminate", "-nolisten", "tcp", "-screen", "0", "1600x1000x24"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
    return server


def open_viewer(width: int = 1280, height: int = 800):
    """A viewer that is shown, and the dock that its Plugins menu opens."""
    import napari
    from npe2 import PluginManager

    viewer = napari.Viewer()
    if "streamtrack" not in PluginManager.instance():  # run from a clone that is not installed
        PluginManager.instance().register(str(files("streamtrack.napari_plugin") / "napari.yaml"))
    viewer.window.resize(width, height)
    return viewer, open_dock(viewer)


def open_dock(viewer):
    _, dock = viewer.window.add_plugin_dock_widget("streamtrack")
    settle(dock)
    return dock


def close_dock(viewer, dock) -> None:
    """Close the dock as its cross does, and have Qt delete it."""
    from qtpy.QtCore import QCoreApplication, QEvent

    viewer.window.remove_dock_widget(dock)
    dock.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def settle(dock) -> str:
    """Let the interface run until the dock's job has ended and all is drawn. Returns the dock's message."""
    from qtpy.QtCore import QEventLoop, QTimer
    from qtpy.QtTest import QTest

    if dock.runner.busy:
        loop = QEventLoop()  # as in an application, and unlike qWait, it lets Python's other threads run
        dock.runner.busy_changed.connect(loop.quit)
        QTimer.singleShot(1000 * LONGEST_JOB_SECONDS, loop, loop.quit)
        loop.exec()
        dock.runner.busy_changed.disconnect(loop.quit)
        assert not dock.runner.busy, "the job does not end"
    QTest.qWait(30)
    return dock.runner.message.text()


def press(dock, button) -> str:
    """Click a button of the dock with the mouse, on its tab, and wait for what it starts."""
    from qtpy.QtCore import Qt
    from qtpy.QtTest import QTest

    for index in range(dock.tabs.count()):
        if dock.tabs.widget(index).isAncestorOf(button):
            dock.tabs.setCurrentIndex(index)
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)
    return settle(dock)


def click_on(viewer, layer, voxel) -> None:
    """Go to the slice of a layer's (z, y, x) voxel, and click on it with the mouse."""
    from qtpy.QtCore import QPoint, Qt
    from qtpy.QtTest import QTest

    position = layer.data_to_world(voxel)
    viewer.dims.set_point(-3, position[0])
    viewer.scene.camera.center = position[1:]
    QTest.qWait(30)
    canvas = viewer.window._qt_viewer.canvas.native
    QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=QPoint(canvas.width() // 2, canvas.height() // 2))
    QTest.qWait(30)

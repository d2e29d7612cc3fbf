"""The plugin's one dock widget."""

from typing import Any

import napari
from qtpy.QtWidgets import QTabWidget, QVBoxLayout, QWidget

from streamtrack.napari_plugin.widgets.find_tab import FindTab
from streamtrack.napari_plugin.widgets.follow_tab import FollowTab
from streamtrack.napari_plugin.widgets.objects_tab import ObjectsTab
from streamtrack.napari_plugin.widgets.runner import Runner
from streamtrack.napari_plugin.widgets.workspace import Workspace


class Dock(QWidget):
    """napari gives the viewer to a widget by this parameter's name."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands over a proxy, whose layers are proxies too, and so cannot be told apart or passed to a thread.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        _guard_layer_removal(viewer)
        self.runner = Runner()
        self.workspace = Workspace(viewer, self.runner)
        self.find_tab = FindTab(self.workspace)
        self.follow_tab = FollowTab(self.workspace)
        self.objects_tab = ObjectsTab(self.workspace)
        self.tabs = QTabWidget()
        self.tabs.addTab(self.find_tab, "Find")
        self.tabs.addTab(self.follow_tab, "Follow")
        self.tabs.addTab(self.objects_tab, "Measure")
        layout = QVBoxLayout(self)
        layout.addWidget(self.workspace)
        layout.addWidget(self.tabs, stretch=1)
        layout.addWidget(self.runner)


def _guard_layer_removal(viewer: Any) -> None:
    """Make the canvas's OpenGL context current before a layer is removed, as each new preview removes the last.

    napari 0.10 then runs its waiting OpenGL commands in whichever context is current, and can crash at the next draw.
    """
    canvas = viewer.window._qt_viewer.canvas.native
    viewer.layers.events.removing.connect(lambda: canvas.makeCurrent())

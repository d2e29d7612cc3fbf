"""The tab with a result's table, which is linked to the picture, and its meshes."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QFormLayout, QTableView, QWidget

import streamtrack
from streamtrack.napari_plugin.layers import RESULT, VARIABLE
from streamtrack.napari_plugin.meshes import mesh_of, voxel_indices
from streamtrack.napari_plugin.stack import placement_of, world_matrix
from streamtrack.napari_plugin.widgets.controls import LayerChoice, ask_for_file, row
from streamtrack.napari_plugin.widgets.workspace import Workspace

#: In an overlay's metadata: its table, once it is measured.
TABLE = "streamtrack table"
#: Marks the layer of the meshes, which the next ones replace.
MESH = "streamtrack mesh"
#: The columns that come first, as the dock is narrow.
LEADING_COLUMNS = ("id", "volume", "area")
#: With no row chosen, this many of the largest objects are shown as meshes.
MOST_MESHES = 200
#: A larger image is hidden while meshes are shown.
MOST_VOXELS = 2**27
FILE_KINDS = "Table (*.csv);;Mesh (*.ply *.stl *.obj);;Labels (*.ome.tif *.nii.gz)"


class Rows(QAbstractTableModel):
    """A DataFrame for a table view, which draws only the rows in sight."""

    def __init__(self) -> None:
        super().__init__()
        self.frame = pd.DataFrame({"id": []})

    def show(self, frame: pd.DataFrame) -> None:
        self.beginResetModel()
        self.frame = frame
        self.endResetModel()

    def rowCount(self, parent: object = None) -> int:
        return len(self.frame)

    def columnCount(self, parent: object = None) -> int:
        return len(self.frame.columns)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self.frame.iat[index.row(), index.column()]
        return "" if pd.isna(value) else f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        is_name = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.frame.columns[section] if is_name else None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        rising = order == Qt.SortOrder.AscendingOrder
        self.show(self.frame.sort_values(self.frame.columns[column], ascending=rising, kind="stable"))


class ObjectsTab(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._hidden: list[Layer] = []
        self.results = LayerChoice(workspace.viewer, _has_ids)
        self.rows = Rows()
        self.table = QTableView()
        self.table.setModel(self.rows)
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setSortingEnabled(True)
        self.table.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.table.verticalHeader().hide()
        self.measure = workspace.button("Measure", self._measure)
        self.mesh = workspace.button("Show in 3D", self._mesh, f"The chosen rows, or else the {MOST_MESHES} largest")
        self.save = workspace.button("Save…", self._save, "The chosen rows, or else all, as a table, a mesh or labels")
        form = QFormLayout(self)
        form.addRow("Result", self.results)
        form.addRow(row(self.measure, self.mesh, self.save))
        form.addRow(self.table)
        self.results.currentIndexChanged.connect(self._show_table)
        self.table.clicked.connect(self._go_to)
        self.table.activated.connect(self._go_to)
        workspace.shown.connect(self._choose_among)
        workspace.viewer.dims.events.ndisplay.connect(self._on_display_changed, position="last")
        on_mouse = self._on_mouse
        callbacks = workspace.viewer.mouse_drag_callbacks
        callbacks.append(on_mouse)
        self.destroyed.connect(lambda: callbacks.remove(on_mouse))

    @property
    def _layer(self) -> Labels:
        if self.results.layer is None:
            raise streamtrack.InputError("there are no objects yet; find or follow some, or open a result")
        return self.results.layer

    def _choose_among(self, layers: list[Layer]) -> None:
        for layer in filter(_has_ids, layers):
            self.results.choose(layer)
        self._show_table()

    def _chosen_ids(self) -> list[int] | None:
        rows = [index.row() for index in self.table.selectionModel().selectedRows()]
        return sorted(self.rows.frame["id"].iloc[rows].tolist()) or None

    def _measure(self) -> None:
        layer = self._layer
        result = layer.metadata[RESULT]
        self._workspace.runner.start(
            lambda progress: streamtrack.surface_table(result, progress=progress), partial(self._keep_table, layer)
        )

    def _keep_table(self, layer: Labels, table: pd.DataFrame) -> str:
        layer.metadata[TABLE] = table[[*LEADING_COLUMNS, *table.columns.drop(list(LEADING_COLUMNS))]]
        self._show_table()
        return f"Objects measured: {len(table):,}. Click a row to see its object, or an object to see its row."

    def _show_table(self) -> None:
        metadata = {} if self.results.layer is None else self.results.layer.metadata
        self.rows.show(metadata.get(TABLE, pd.DataFrame({"id": []})))
        self.table.resizeColumnsToContents()

    def _go_to(self, index: QModelIndex) -> None:
        """Bring a row's object to the middle of the view."""
        viewer = self._workspace.viewer
        layer = self._layer
        found = self.rows.frame.iloc[index.row()]
        centroid = np.array([found[f"centroid_{axis}"] for axis in "zyx"], float)
        point = np.array(viewer.dims.point)
        point[-3:] = layer.data_to_world(voxel_indices(layer.metadata[RESULT], centroid).round())
        viewer.dims.point = tuple(point)
        viewer.scene.camera.center = tuple(point[list(viewer.dims.displayed)])
        layer.selected_label = int(found["id"])
        layer.visible = True

    def _on_mouse(self, viewer: Any, event: Any) -> Any:
        """A click on an object, but not a drag, chooses its row."""
        yield
        if event.type == "mouse_move" or not self.isVisible() or not len(self.rows.frame):
            return
        view = {"view_direction": event.view_direction, "dims_displayed": event.dims_displayed}
        value = self._layer.get_value(event.position, world=True, **view)
        label = value[1] if isinstance(value, tuple) else value  # a pyramid gives its level too
        for position in np.flatnonzero(self.rows.frame["id"].to_numpy() == label):
            self.table.selectRow(int(position))

    def _mesh(self) -> None:
        layer = self._layer
        ids = self._chosen_ids()
        criteria = {"largest": MOST_MESHES} if ids is None else {"ids": ids}
        self._workspace.runner.start(
            partial(mesh_of, layer.metadata[RESULT], criteria), partial(self._show_mesh, layer)
        )

    def _show_mesh(self, layer: Labels, mesh: tuple[np.ndarray, np.ndarray, np.ndarray]) -> str:
        viewer = self._workspace.viewer
        vertices, faces, ids = mesh
        for earlier in [each for each in viewer.layers if MESH in each.metadata]:
            viewer.layers.remove(earlier)
        # In 3D napari reads every visible volume whole, and the labels would hide their own meshes.
        for other in viewer.layers:
            is_large = isinstance(other, Image) and other.level_shapes[-1][-3:].prod() > MOST_VOXELS
            if other.visible and (is_large or isinstance(other, Labels)):
                self._hidden.append(other)
                other.visible = False
        viewer.dims.ndisplay = 3
        viewer.add_surface(
            (vertices, faces),
            vertex_colors=layer.colormap.map(ids),
            name=f"{layer.name} mesh",
            shading="smooth",
            metadata={MESH: True},
            **placement_of(world_matrix(layer)),
        )
        return f"Meshes shown: {len(np.unique(ids)):,}. napari's 2D button brings the slices back."

    def _on_display_changed(self) -> None:
        if self._workspace.viewer.dims.ndisplay == 2:
            while self._hidden:
                self._hidden.pop().visible = True

    def _save(self) -> None:
        layer = self._layer
        file = ask_for_file(self, "Save a table, a mesh or labels", f"{layer.name}.csv", FILE_KINDS)
        if file:
            export = partial(streamtrack.export_result, layer.metadata[RESULT], file, ids=self._chosen_ids())
            self._workspace.runner.start(
                lambda progress: export(overwrite=True, progress=progress),  # the dialog has asked
                lambda summary: f"{Path(file).name}: {summary}",
            )


def _has_ids(layer: Layer) -> bool:
    return layer.metadata.get(VARIABLE) in ("region", "surface")

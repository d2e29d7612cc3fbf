"""The Measure tab: the table and the picture lead to each other, and meshes lie on their objects."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from screen import click_on, press

import streamtrack


def click_row(tab, row):
    from qtpy.QtCore import Qt
    from qtpy.QtTest import QTest

    cell = tab.table.visualRect(tab.rows.index(row, 0))
    QTest.mouseClick(tab.table.viewport(), Qt.MouseButton.LeftButton, pos=cell.center())


def test_rows_and_objects_lead_to_each_other_and_chosen_rows_are_saved(viewer, dock, nuclei, save_as):
    from qtpy.QtCore import Qt

    region = streamtrack.segment(nuclei, "out.zarr", diameter=8, crop="2:,5:,9:").region.to_numpy()
    _, layer = viewer.open("out.zarr", plugin="streamtrack")
    tab = dock.objects_tab
    assert f"Objects measured: {region.max()}" in press(dock, tab.measure)
    tab.table.sortByColumn(1, Qt.SortOrder.DescendingOrder)
    largest, second = tab.rows.frame["id"][:2]
    counts = np.bincount(region.ravel())
    assert counts[largest] > 0.95 * counts[1:].max()

    click_row(tab, 0)
    middle = layer.world_to_data((viewer.dims.point[0], *viewer.scene.camera.center[1:]))
    np.testing.assert_allclose(middle, ndimage.center_of_mass(region == largest), atol=0.6)
    assert layer.selected_label == largest

    click_on(viewer, layer, np.rint(ndimage.center_of_mass(region == second)))
    assert [index.row() for index in tab.table.selectionModel().selectedRows()] == [1]
    save_as("chosen.csv")
    press(dock, tab.save)
    assert pd.read_csv("chosen.csv")["id"].tolist() == [second]


@pytest.mark.parametrize("in_scanner", [False, True])
def test_meshes_of_a_preview_lie_on_their_objects(viewer, dock, nuclei, scene, in_scanner, save_as):
    trimesh = pytest.importorskip("trimesh")
    if in_scanner:
        mirrored = np.array([[0, 0.5, 0, 30], [0.5, 0, 0, -8], [0, 0, 0.6, 5], [0, 0, 0, 1]])
        nibabel.save(nibabel.Nifti1Image(scene.image.T, mirrored), "scan.nii")
    viewer.open("scan.nii" if in_scanner else nuclei, plugin="streamtrack")
    dock.find_tab.diameter.setValue(8)
    press(dock, dock.find_tab.preview)
    layer = viewer.layers["preview regions"]
    tab = dock.objects_tab
    press(dock, tab.measure)
    click_row(tab, 2)
    assert "Meshes shown: 1" in press(dock, tab.mesh)
    mesh = viewer.layers[-1]
    vertices = np.array([layer.world_to_data(mesh.data_to_world(vertex)) for vertex in mesh.data[0]])
    voxels = np.argwhere(np.asarray(layer.data) == 3)
    np.testing.assert_allclose(vertices.min(0), voxels.min(0) - 0.5, atol=0.8)
    np.testing.assert_allclose(vertices.max(0), voxels.max(0) + 0.5, atol=0.8)
    assert viewer.dims.ndisplay == 3
    viewer.dims.ndisplay = 2
    assert layer.visible

    save_as("third.stl")
    press(dock, tab.save)
    assert trimesh.load("third.stl").volume == pytest.approx(len(voxels) * 0.6 * 0.5 * 0.5, rel=0.1)

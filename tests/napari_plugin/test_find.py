"""The Find tab: previews, whole runs, the command that it shows, errors and cancelling."""

import shlex
import threading

import numpy as np
import pytest
import tifffile
from screen import press, settle
from segment_scenes import materials, object_f1, walls

import streamtrack


def choose(box, value):
    box.setCurrentIndex(box.findData(value))


def run_shown_command(tab, command, output):
    program, verb, source, _, *options = shlex.split(tab.command.toPlainText())
    assert program == "streamtrack"
    status, _, error = command(verb, source, output, *options)
    assert status == 0, error
    return streamtrack.open_result(output)


def test_a_preview_of_the_view_has_the_contours_of_the_whole_run_and_of_the_command(viewer, dock, nuclei, command):
    (image,) = viewer.open(nuclei, plugin="streamtrack")
    tab = dock.find_tab
    choose(tab.target, "contours")
    viewer.scene.camera.zoom *= 1.8
    viewer.scene.camera.center = image.data_to_world((0, 40, 60))[1:]
    settle(dock)
    assert "Contours at a sigma" in press(dock, tab.preview)
    preview = viewer.layers["preview contours"]
    start = np.rint(image.world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
    assert preview.data.shape[2] < 70
    assert start[2] + preview.data.shape[2] / 2 == pytest.approx(60, abs=1.5)

    assert "Saved as" in press(dock, tab.run)
    assert [layer.name for layer in viewer.layers] == ["my nuclei", "my nuclei-contours contours"]
    whole = streamtrack.open_result("my nuclei-contours.zarr")
    previewed = preview.metadata["streamtrack result"]
    assert previewed.attrs["streamtrack"]["calibration"] == whole.attrs["streamtrack"]["calibration"]
    inner = previewed.contour[:, 8:-8, 8:-8] > 0
    same_place = whole.contour.sel(y=inner.y, x=inner.x, method="nearest").to_numpy() > 0
    assert (inner & same_place).sum() > 0.95 * (inner | same_place).sum() > 0
    np.testing.assert_array_equal(run_shown_command(tab, command, "again.zarr").contour, viewer.layers[-1].data)


def test_previews_of_phases_have_the_whole_runs_thresholds_and_replace_each_other_in_place(viewer, dock):
    image = viewer.add_image(materials(shape=(24, 96, 96), shading=0.3).image, scale=(2, 1, 1))
    tab = dock.find_tab
    choose(tab.target, "phases")
    whole = streamtrack.segment(image.data, spacing=(2, 1, 1))
    viewer.scene.camera.zoom *= 3
    shown = set()
    for centre in (25, 70):
        viewer.scene.camera.center = (centre, centre)
        settle(dock)
        assert "Shares of the volume" in press(dock, tab.preview)
        preview = viewer.layers["preview phases"]
        shown.add(preview)
        assert not preview.editable
        found = preview.metadata["streamtrack result"].attrs["streamtrack"]["segmentation"]
        assert found["thresholds"] == whole.attrs["streamtrack"]["segmentation"]["thresholds"]
        start = np.rint(image.world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
        assert start[2] + preview.data.shape[2] / 2 == pytest.approx(centre, abs=1.5)
        box = tuple(map(slice, start, start + preview.data.shape))
        assert np.mean(np.asarray(preview.data) == whole.phase[box]) > 0.97
    assert len(shown) == 1

    choose(tab.target, "objects")
    tab.diameter.setValue(12)
    press(dock, tab.preview)
    assert [(layer.name, layer.visible) for layer in viewer.layers[1:]] == [("preview regions", True)]


def test_a_file_from_naparis_own_reader_gets_its_spacing_unless_it_was_edited(viewer, dock, nuclei, scene, command):
    (image,) = viewer.open(nuclei, plugin="napari")
    tab = dock.find_tab
    assert [field.value() for field in dock.workspace.spacing] == [0.6, 0.5, 0.5]
    dock.workspace.spacing[0].setValue(0.5)
    tab.diameter.setValue(8)
    press(dock, tab.run)
    regions = viewer.layers[-1]
    assert object_f1(scene.labels, np.asarray(regions.data)) > 0.9
    np.testing.assert_array_equal(regions.scale, image.scale)
    again = run_shown_command(tab, command, "again.zarr")
    np.testing.assert_array_equal(again.region, regions.data)
    assert float(again.z[1]) == 0.5

    image.data = scene.image[:, ::-1]
    press(dock, tab.preview)
    assert object_f1(scene.labels[:, ::-1], np.asarray(viewer.layers["preview regions"].data)) > 0.9


def test_the_channel_and_time_in_view_are_the_ones_that_are_run(viewer, dock, command):
    scene = walls(shape=(24, 64, 64), diameter=22)
    voxels = np.zeros((2, 2, *scene.image.shape), np.uint16)
    voxels[1, 1] = scene.image
    tifffile.imwrite("film.ome.tif", voxels, metadata={"axes": "TCZYX"})
    _, membranes = viewer.open("film.ome.tif", plugin="streamtrack")
    dock.workspace.images.choose(membranes)
    viewer.dims.set_point(0, 1)
    choose(dock.find_tab.target, "cells")
    dock.find_tab.diameter.setValue(22)
    assert "--channel 1 --time 1" in dock.find_tab.command.toPlainText()
    press(dock, dock.find_tab.run)
    assert object_f1(scene.labels, np.asarray(viewer.layers[-1].data)) > 0.7


def test_phases_of_a_turned_array_lie_on_it(viewer, dock):
    scene = materials(shape=(24, 48, 48))
    image = viewer.add_image(scene.image, rotate=30, translate=(0, 5, -7), scale=(2, 2, 2))
    choose(dock.find_tab.target, "phases")
    assert "Shares of the volume" in press(dock, dock.find_tab.run)
    phases = viewer.layers["stack-phases phases"]
    assert np.mean(np.asarray(phases.data) == scene.labels) > 0.9
    np.testing.assert_allclose(phases.data_to_world((3, 20, 40)), image.data_to_world((3, 20, 40)))


def test_errors_and_warnings_are_messages_and_a_result_is_replaced_only_if_asked(viewer, dock, nuclei):
    tab = dock.find_tab
    assert "there is no stack" in press(dock, tab.preview)
    viewer.open(nuclei, plugin="streamtrack")
    assert "give the diameter" in press(dock, tab.preview)
    tab.diameter.setValue(0.1)
    assert "under 3 pixels" in press(dock, tab.preview)
    tab.diameter.setValue(30)
    assert "Warning:" in press(dock, tab.run)
    tab.diameter.setValue(8)
    assert "overwrite" in press(dock, tab.run)
    tab.overwrite.setChecked(True)
    assert "Saved as" in press(dock, tab.run)
    assert len(viewer.layers) == 2


class Gated:
    """An array that only the interface's thread can read until its gate is opened."""

    def __init__(self, values):
        self.values = values
        self.shape = values.shape
        self.dtype = values.dtype
        self.ndim = values.ndim
        self.size = values.size
        self.reached = threading.Event()
        self.gate = threading.Event()

    def __getitem__(self, key):
        if threading.current_thread() is not threading.main_thread():
            self.reached.set()
            assert self.gate.wait(60)
        return self.values[key]


def test_the_viewer_answers_during_a_run_which_can_be_cancelled_and_resumed(viewer, dock, scene):
    voxels = Gated(scene.image)
    viewer.add_image(voxels, contrast_limits=(0, 5000))
    tab = dock.find_tab
    tab.diameter.setValue(16)
    tab.run.click()
    assert voxels.reached.wait(60)
    viewer.dims.set_point(0, 3)
    assert dock.runner.bar.isVisible()
    assert not tab.preview.isEnabled()
    dock.runner.cancel.click()
    voxels.gate.set()
    assert settle(dock) == "Cancelled."
    assert len(viewer.layers) == 1
    assert "Saved as" in press(dock, tab.run)

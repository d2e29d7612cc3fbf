"""The Follow tab: clicks become objects, corrections count, and paint is never lost."""

import shlex

import numpy as np
import pytest
import tifffile
from screen import click_on, press

import streamtrack

CENTRES = ((14, 22, 22), (18, 26, 60))


@pytest.fixture
def truth(viewer, dock):
    """The labels of two balls, whose stack is open."""
    labels = np.zeros((32, 48, 84), np.uint8)
    for label, centre in enumerate(CENTRES, 1):
        labels[np.linalg.norm(np.indices(labels.shape).T - centre, axis=-1).T < 10] = label
    tifffile.imwrite("balls.tif", np.random.default_rng(0).normal(labels > 0, 0.2).astype(np.float32))
    viewer.open("balls.tif", plugin="streamtrack")
    return labels


def followed(viewer):
    return np.asarray(viewer.layers["followed regions"].data)


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def test_clicks_become_objects_which_marks_correct_and_the_command_repeats(viewer, dock, truth, command, save_as):
    tab = dock.follow_tab
    for centre in CENTRES:
        press(dock, tab.new_object)
        click_on(viewer, viewer.layers[0], centre)
    assert "Objects followed: 2" in press(dock, tab.follow)
    for label in (1, 2):
        assert overlap(followed(viewer) == label, truth == label) > 0.85
    assert viewer.layers.selection.active is viewer.layers[-1] is tab.paints.layer

    viewer.dims.set_point(0, 22)
    assert "Object 2 stops before slice 22" in press(dock, tab.end)
    press(dock, tab.background)
    click_on(viewer, viewer.layers[0], (14, 22, 30))
    press(dock, tab.follow)
    assert not (followed(viewer)[22:] == 2).any()
    assert followed(viewer)[14, 22, 30] == 0
    assert followed(viewer)[21, 26, 60] == 2

    corrected = followed(viewer)
    assert command(*shlex.split(tab.command.toPlainText())[1:])[0] == 0
    np.testing.assert_array_equal(streamtrack.open_result("balls-followed.zarr").region, corrected)
    save_as("saved.zarr")
    assert "Saved as" in press(dock, tab.save)
    np.testing.assert_array_equal(streamtrack.open_result("saved.zarr").region, corrected)


def test_a_labels_layer_of_the_users_own_is_followed_along_the_viewed_axis_and_left_alone(viewer, dock, truth):
    seed = np.zeros(truth.shape, np.int32)
    seed[:, 22] = 7 * (truth[:, 22] == 1)
    layer = viewer.add_labels(seed.copy())
    viewer.dims.order = (1, 0, 2)
    press(dock, dock.follow_tab.follow)
    assert overlap(followed(viewer) == 7, truth == 1) > 0.85
    np.testing.assert_array_equal(layer.data, seed)


def test_paint_outlasts_its_layer_an_error_and_a_fresh_start(viewer, dock, truth, tmp_path):
    tab = dock.follow_tab
    assert "nothing is painted" in press(dock, tab.follow)
    press(dock, tab.new_object)
    click_on(viewer, viewer.layers[0], CENTRES[0])
    viewer.dims.set_point(0, 20)
    press(dock, tab.end)
    painted = tab.paints.layer.data[:]
    assert painted[CENTRES[0]] == 1

    viewer.layers.clear()
    viewer.open("balls.tif", plugin="napari")
    press(dock, tab.new_object)
    np.testing.assert_array_equal(tab.paints.layer.data, painted)
    assert tab.paints.layer.selected_label == 2
    assert tab.paints.layer.metadata["ends"] == {"z": [[1, 20]]}

    press(dock, tab.afresh)
    assert not tab.paints.layer.data[:].any()
    earlier, _ = sorted((tmp_path / "user data").glob("paint/*/*.zarr"))
    np.testing.assert_array_equal(streamtrack.open_stack(earlier)[0, 0], painted)


def test_another_stack_of_the_same_shape_gets_paint_of_its_own(viewer, dock, truth):
    tab = dock.follow_tab
    press(dock, tab.new_object)
    click_on(viewer, viewer.layers[0], CENTRES[0])
    dock.workspace.images.choose(viewer.add_image(truth))
    press(dock, tab.new_object)
    assert not tab.paints.layer.data[:].any()

"""Stores that earlier releases wrote open whole. `format-1.zip` holds three, and what their release read from them.

They show one ball: with every field, swept along y, and followed in a stack wide enough for a pyramid.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamtrack

NAMES = ("fields", "along-y", "regions")


@pytest.fixture
def stores(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", NAMES)
def test_every_variable_has_its_values(stores, name):
    result = streamtrack.open_result(stores / f"{name}.zarr")
    with np.load(stores / "values.npz") as saved:
        expected = {key.partition("/")[2]: saved[key] for key in saved if key.startswith(f"{name}/")}
    assert set(result.variables) == set(expected)
    assert result.contour.any() and result.attrs["streamtrack"]["format_version"] == 1
    for variable, values in expected.items():
        np.testing.assert_array_equal(result[variable].values, values, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_objects_are_found_and_measured(stores, name):
    expected = pd.read_csv(stores / f"{name}.csv")
    table = streamtrack.surface_table(stores / f"{name}.zarr")
    exact = ["id", "first_slice", "last_slice", "voxels"]
    assert len(expected) and table[exact].values.tolist() == expected[exact].values.tolist()
    # The release estimated a surface's volume from its points, 5% under the volume of this ball and of its mesh.
    np.testing.assert_allclose(table.volume, expected.volume, rtol=0.06)


@pytest.mark.parametrize("name", NAMES)
def test_commands_take_the_store(stores, name, command):
    store = stores / f"{name}.zarr"
    for words in (
        ["info", store, "--verify"],
        ["export", store, stores / "a.ply"],
        ["report", store, stores / "a.html"],
    ):
        status, _, errors = command(*words)
        assert status == 0, errors


def test_calibration_is_taken_from_the_store(stores, pores):
    result = streamtrack.track(pores((8, 32, 32)), calibration=stores / "fields.zarr")
    assert result.attrs["streamtrack"]["calibration"]["sigma"] == [0.6] * 3

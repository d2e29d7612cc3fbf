"""`streamtrack track` and `streamtrack info`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image

import streamtrack
from streamtrack.cli import VERBS


@pytest.fixture
def source(tmp_path, pores):
    zarr.create_array(tmp_path / "in.zarr", data=pores((24, 40, 48)), chunks=(8, 40, 48))
    return tmp_path / "in.zarr"


def test_track_sums_up_and_is_done_only_once(command, source, tmp_path):
    status, summary, progress = command("track", source, tmp_path / "out.zarr")
    assert status == 0 and "tracking: 2 of 2" in progress
    assert all(word in summary for word in ("sigma", "noise", "taken as 1", "24 x 40 x 48"))
    status, summary, _ = command("track", source, tmp_path / "out.zarr")
    assert status == 0 and "already finished" in summary


def test_options_mean_what_they_do_in_python(command, source, tmp_path):
    mask = np.zeros((20, 48), np.uint8)
    mask[5:15, 10:30] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    words = "--spacing 2 1 1 --sigma 1.5 --fields normal offset --axis y --crop 4:,:,: --no-births --strength 3"
    assert command("track", source, tmp_path / "out.zarr", *words.split(), "--initial", tmp_path / "mask.png")[0] == 0
    options = {"axis": "y", "crop": "4:,:,:", "births": False, "strength": 3, "initial": mask}
    expected = streamtrack.track(source, spacing=(2, 1, 1), sigma=1.5, fields=["normal", "offset"], **options)
    xr.testing.assert_equal(streamtrack.open_result(tmp_path / "out.zarr"), expected)


def test_dry_run_prints_the_plan_and_writes_nothing(command, source, tmp_path):
    status, plan, _ = command("track", source, tmp_path / "out.zarr", "--dry-run", "--block", 8, 20, 48)
    assert status == 0 and all(word in plan for word in ("6 of 8 x 20 x 48", "memory", "overlap", "output"))
    assert not (tmp_path / "out.zarr").exists()


@pytest.mark.parametrize(
    "words",
    [
        "track missing.zarr out.zarr",
        "track in.zarr in.zarr --overwrite",
        "track in.zarr out.zarr --sigma -1",
        "track in.zarr out.zarr --feature ridge",
        "track in.zarr out.zarr --memory 1MB",
        "track in.zarr in.zarr/zarr.json/out.zarr",
        "track in.zarr",
        "info missing.zarr",
        "info in.zarr --verify",
        "",
    ],
)
def test_mistake_gets_one_line(command, source, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    status, _, errors = command(*words.split())
    assert status and len(errors.splitlines()) == 1
    assert list(tmp_path.iterdir()) == [source]


def test_info_describes_inputs_and_verifies_results(command, source, tmp_path):
    assert "24 x 40 x 48" in command("info", source)[1]
    command("track", source, tmp_path / "out.zarr")
    status, description, _ = command("info", tmp_path / "out.zarr", "--verify")
    assert status == 0 and "Verified" in description and "feature step" in description
    chunk = tmp_path / "out.zarr/contour/c/1/0/0"
    chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:])
    status, _, errors = command("info", tmp_path / "out.zarr", "--verify")
    assert status == 1 and "contour/c/1/0/0" in errors


def imported_by(*words):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streamtrack", *words], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


@pytest.mark.parametrize("verb", VERBS)
def test_help_loads_no_numerical_library(verb):
    assert not imported_by(verb, "--help") & {"numpy", "zarr", "dask"}


def test_track_loads_no_compiler_once_its_kernels_are_cached(source, tmp_path):
    imported_by("track", source, tmp_path / "first.zarr")
    assert "numba.np.linalg" not in imported_by("track", source, tmp_path / "out.zarr")


def test_track_loads_no_dataset_library(source, tmp_path):
    assert not imported_by("track", source, tmp_path / "out.zarr") & {"xarray", "pandas", "dask.array", "distributed"}


def test_unit_names_the_unit_of_a_given_spacing(command, source, tmp_path):
    command("track", source, tmp_path / "out.zarr", "--spacing", 2, 1, 1, "--unit", "um")
    assert streamtrack.open_result(tmp_path / "out.zarr").z.attrs == {"units": "micrometer"}
    assert "micrometer" in command("info", source, "--spacing", 2, 1, 1, "--unit", "um")[1]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_buffered_output_arrives_whole_or_is_one_error(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.ones((2, 3, 4), "u1"))
    command = [sys.executable, "-m", "streamtrack", "info", tmp_path / "a.zarr"]
    options = {"env": os.environ | {"PYTHONUNBUFFERED": ""}, "text": True}
    assert "2 x 3 x 4" in subprocess.check_output(command, **options)
    with Path("/dev/full").open("w") as full:
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False, **options)
    assert (ended.returncode, ended.stderr.splitlines()) == (1, ["streamtrack: [Errno 28] No space left on device"])

"""`segment` as a job: one answer from any resources, resuming, budgets, and what it refuses."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from segment_scenes import balls, materials, object_f1, walls

import streamtrack
from streamtrack import InputError
from streamtrack.execute.job import Job
from streamtrack.execute.options import Options
from streamtrack.segmenting import copies, job, segmentation
from streamtrack.segmenting.calibration import calibrate
from streamtrack.segmenting.request import Request
from streamtrack.segmenting.tiles import Tiles
from streamtrack.store.folder import Folder

triples = st.tuples(st.integers(5, 50), st.integers(20, 120), st.integers(20, 120))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, small_tiles):
    small_tiles()
    monkeypatch.setattr(job, "CHUNK", (16, 32, 32))
    monkeypatch.setattr(job, "BLOCK", (16, 64, 64))


def assert_same(result, expected):
    assert set(result.data_vars) == set(expected.data_vars)
    for name in expected.data_vars:
        assert np.array_equal(result[name], expected[name])
    assert result.attrs["streamtrack"]["segmentation"] == expected.attrs["streamtrack"]["segmentation"]


class Cancelled(Exception):
    pass


def cancelling(stage, step):
    def progress(name, done, _total):
        if (name, done) == (stage, step):
            raise Cancelled

    return progress


def test_chunks_blocks_and_workers_change_nothing(scene, tmp_path_factory):
    image = scene.image.astype("f4")
    image[10:14, 30:50, 20:25] = np.nan
    expected = streamtrack.segment(image, **scene.options)

    @settings(max_examples=3)
    @given(triples, triples, st.integers(1, 3))
    def check(chunks, block, workers):
        folder = tmp_path_factory.mktemp("run")
        zarr.create_array(folder / "in.zarr", data=image, chunks=chunks)
        result = streamtrack.segment(
            folder / "in.zarr", folder / "out.zarr", block=block, workers=workers, **scene.options
        )
        assert_same(result, expected)

    check()


def test_a_crop_that_is_calibrated_uncropped_shows_the_whole_run(scene, tmp_path):
    whole = streamtrack.segment(scene.image, **scene.options)
    box = np.s_[4:, 24:, 36:]
    preview = streamtrack.segment(scene.image, crop=box, calibrate_uncropped=True, **scene.options)
    chosen, previewed = (each.attrs["streamtrack"]["segmentation"] for each in (whole, preview))
    for key in {"diameter", "bin", "sigma", "shading", "levels", "thresholds"} & set(chosen):
        assert previewed[key] == chosen[key]
    inner = np.s_[8:, 12:, 12:]
    if "phase" in whole:
        assert chosen["shading"]
        assert np.array_equal(preview.phase[inner], whole.phase[box][inner])
    else:
        assert object_f1(whole.region.to_numpy()[box][inner], preview.region.to_numpy()[inner]) > 0.8
    stored = streamtrack.segment(scene.image, tmp_path / "a.zarr", crop=box, calibrate_uncropped=True, **scene.options)
    assert_same(stored, preview)


def test_a_change_outside_such_a_crop_is_noticed(scenes, tmp_path):
    image = scenes["phases"].image.astype("f4")
    options = {"crop": ":,:30,:30", "calibrate_uncropped": True}
    before = streamtrack.segment(image, tmp_path / "out.zarr", **options).attrs["streamtrack"]["segmentation"]
    image[:, 40:] *= 1.2
    assert streamtrack.segment(image, **options).attrs["streamtrack"]["segmentation"]["levels"] != before["levels"]
    with pytest.raises(streamtrack.StreamtrackError, match="overwrite"):
        streamtrack.segment(image, tmp_path / "out.zarr", **options)


def test_a_cluster_changes_nothing(scene, cluster, tmp_path):
    result = streamtrack.segment(
        scene.image, tmp_path / "out.zarr", scheduler=cluster.scheduler_address, **scene.options
    )
    assert_same(result, streamtrack.segment(scene.image, **scene.options))


@pytest.mark.parametrize(("kind", "copy"), [("phases", "staging"), ("cells", "binning")])
def test_an_input_that_tiles_would_decode_many_times_is_copied(scenes, kind, copy, tmp_path, monkeypatch):
    monkeypatch.setattr(copies, "PIECE", (4, 8, 8))
    monkeypatch.setattr(copies, "WORTH_STAGING", 1.5)
    image, _, options = scenes[kind]
    zarr.create_array(tmp_path / "in.zarr", data=image, chunks=image.shape)
    stages = set()
    result = streamtrack.segment(
        tmp_path / "in.zarr", tmp_path / "out.zarr", progress=lambda name, *_: stages.add(name), **options
    )
    assert copy in stages
    assert_same(result, streamtrack.segment(image, **options))


@pytest.mark.parametrize(("stage", "most_redone"), [("segmenting", 13), ("numbering", 0), ("writing", 0)])
def test_a_cancelled_job_resumes_where_it_was(scene, stage, most_redone, tmp_path, monkeypatch):
    expected = streamtrack.segment(scene.image, **scene.options)
    output = tmp_path / "out.zarr"
    with pytest.raises(Cancelled):
        streamtrack.segment(scene.image, output, workers=1, progress=cancelling(stage, 5), **scene.options)
    with pytest.raises(streamtrack.StreamtrackError):
        streamtrack.open_result(output)
    redone = []
    divide = Tiles._divide
    monkeypatch.setattr(Tiles, "_divide", lambda tiles, index: redone.append(index) or divide(tiles, index))
    assert_same(streamtrack.segment(scene.image, output, block=(32, 32, 96), **scene.options), expected)
    assert len(redone) <= most_redone


def test_files_that_a_crash_left_damaged_are_made_again(scenes, tmp_path):
    scene = scenes["objects"]
    output = tmp_path / "out.zarr"
    with pytest.raises(Cancelled):
        streamtrack.segment(scene.image, output, workers=1, progress=cancelling("writing", 5), **scene.options)
    for pattern in ("region/c/0/0/0", "**/labels/c/0/1/1", "**/faces/0/0/0/11", "**/records/1/0/0"):
        (file,) = output.glob(pattern)
        file.write_bytes(file.read_bytes()[:-3])
    assert_same(
        streamtrack.segment(scene.image, output, **scene.options), streamtrack.segment(scene.image, **scene.options)
    )


KILLED = """
import os, sys, streamtrack
from streamtrack.segmenting import tiles
from streamtrack.store.folder import Folder
tiles.WINDOW_VOXELS = 50_000
put, files = Folder.put, iter(range(int(sys.argv[3])))
Folder.put = lambda *args: put(*args) if next(files, None) is not None else os._exit(9)
streamtrack.segment(*sys.argv[1:3])
"""


def test_a_killed_process_is_resumed(scenes, tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("streamtrack.segmenting.tiles.WINDOW_VOXELS", 50_000)
    paths = [tmp_path / "in.zarr", tmp_path / "out.zarr"]
    zarr.create_array(paths[0], data=scenes["phases"].image, chunks=(8, 32, 32))
    assert subprocess.run([sys.executable, "-c", KILLED, *paths, "40"], check=False).returncode == 9
    assert_same(streamtrack.segment(*paths), streamtrack.segment(paths[0]))


def test_the_store_is_a_dataset_and_an_image_and_is_not_replaced_unasked(scenes, tmp_path):
    output = tmp_path / "out.zarr"
    result = streamtrack.segment(scenes["phases"].image, output, spacing=(2, 1, 1))
    assert np.array_equal(xr.open_zarr(output).phase, result.phase)
    assert zarr.open_group(output).attrs["ome"]["multiscales"][0]["datasets"][0]["path"] == "region"
    with pytest.raises(streamtrack.StreamtrackError, match="overwrite"):
        streamtrack.segment(scenes["phases"].image, output, spacing=(2, 1, 1), phases=2)
    assert "phase" not in streamtrack.segment(scenes["objects"].image, output, diameter=20, overwrite=True)


@pytest.mark.parametrize(
    "scene", [balls(diameter=8, shape=(64, 64, 64)), walls(diameter=10, noise=1), materials(noise=0.1, scale=1.5)]
)
def test_a_crowded_tile_keeps_to_its_stated_memory(scene, tmp_path, monkeypatch):
    monkeypatch.undo()
    opened = Job.open(np.tile(scene.image, (2, 2, 2)), Options.of(**scene.options))
    tiles = segmentation.tiles_of(
        opened.source, calibrate(opened.source, Request.of(opened)), Folder.at(tmp_path / "a")
    )
    streamtrack.segment(scene.image[:16], **scene.options)  # loads the kernels
    tracemalloc.start()
    tiles.divide((0, 0, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tiles.task_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"diameter": 0}, "above 0"),
        ({"diameter": float("nan")}, "above 0"),
        ({"diameter": "big"}, "give numbers"),
        ({"diameter": 1.5}, "under 3 pixels"),
        ({"diameter": 5000}, "only 110 long"),
        ({"diameter": 20, "phases": 2}, "leave one of them out"),
        ({"feature": "dark-line", "phases": 2}, "leave one of them out"),
        ({"feature": "bright-line", "dark": True}, "dark-line"),
        ({"feature": "blob"}, "feature"),
        ({"dark": True}, "needs a diameter"),
        ({"phases": 1}, "give 2 to 16"),
        ({"diamter": 20}, "did you mean 'diameter'"),
        ({"diameter": 20, "memory": "301MB"}, "needs at least"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(scenes, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        streamtrack.segment(scenes["objects"].image, tmp_path / "out.zarr", **options)
    assert not (tmp_path / "out.zarr").exists()


def test_a_result_too_large_for_memory_needs_an_output():
    huge = zarr.create_array({}, shape=(4000, 4000, 4000), chunks=(50, 500, 500), dtype="u1")
    with pytest.raises(InputError, match="give an output"):
        streamtrack.segment(huge, diameter=20)


def test_the_command_says_what_it_chose_and_when_that_is_suspect(scenes, command, tmp_path):
    for kind in ("objects", "phases"):
        tifffile.imwrite(tmp_path / f"{kind}.tif", scenes[kind].image, imagej=True, metadata={"axes": "ZYX"})
    status, out, _ = command("segment", tmp_path / "phases.tif", tmp_path / "a.zarr")
    assert (status, "phase 3" in out, "taken out" in out, "warning" in out) == (0, True, True, False)
    status, out, _ = command("segment", tmp_path / "objects.tif", tmp_path / "b.zarr", "--diameter", 8)
    assert (status, "warning" in out, "check the diameter" in out) == (0, True, True)
    status, _, err = command("segment", tmp_path / "objects.tif", tmp_path / "c.zarr", "--diameter", -1)
    assert (status, len(err.splitlines())) == (2, 1)
    assert command("info", tmp_path / "a.zarr")[0] == 0

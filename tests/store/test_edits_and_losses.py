"""A lost chunk is an error, a repair never undoes an edit, and storage of any kind either works or says why not."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import streamtrack
from streamtrack import InputError, StreamtrackError
from streamtrack.store import life_cycle
from streamtrack.store.results import Result

Z, Y, X = np.ogrid[:40, :32, :560]
BALLS = (Z - 28) ** 2 + (Y - 16) ** 2 + (X % 280 - 16) ** 2 < 9**2
IMAGE = np.random.default_rng(0).normal(100 * BALLS, 10).astype(np.float32)
JOBS = {
    "contour": lambda output, **more: streamtrack.track(IMAGE, output, sigma=1.5, noise=10, **more),
    "region": lambda output, **more: streamtrack.follow(IMAGE, {28: BALLS[28]}, output, sigma=1.5, noise=10, **more),
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=JOBS)
def finished(request, tmp_path):
    """A store, its main variable, the values of that, and a function that runs its job again."""
    store = tmp_path / "out.zarr"
    values = JOBS[request.param](store)[request.param].values
    return store, request.param, values, lambda **more: JOBS[request.param](store, **more)


def test_a_lost_chunk_is_an_error_until_it_is_repaired(finished):
    store, name, values, rerun = finished
    (store / name / "c/1/0/0").unlink()
    with pytest.raises(StreamtrackError, match="c/1/0/0 is missing: it was lost, or erased by hand"):
        streamtrack.open_result(store).load()
    np.testing.assert_array_equal(rerun()[name], values)
    assert not list(Result.open(store).problems())


@pytest.mark.parametrize("edited", [np.s_[30, 1, 3:30], np.s_[2, 1, 3:30], np.s_[30, 1, 550:]])
@pytest.mark.parametrize("loss", ["chunk", "metadata"])
def test_a_rerun_keeps_edits_whatever_else_is_missing(finished, edited, loss):
    store, name, _, rerun = finished
    array = zarr.open_array(store / name)
    if loss == "chunk":
        array[array.chunks[0] :, :, : array.chunks[2]] = 0  # zarr deletes a chunk that becomes all zeros
    else:
        (store / "zarr.json").unlink()
    array[edited] = 2
    before = contents(store)
    with pytest.raises(InputError, match="changed by another program"):
        rerun()
    assert contents(store) == before


def test_a_rerun_keeps_added_attributes(finished):
    store, name, _, rerun = finished
    zarr.open_array(store / name).attrs["checked by"] = "eye"
    (store / name / "c/1/0/0").unlink()
    with pytest.raises(InputError, match="attributes"):
        rerun()


def test_an_edit_of_the_same_size_is_found(finished):
    store, name, _, _ = finished
    chunks = sorted(path for path in (store / name / "c").rglob("*") if path.is_file())
    first, last = chunks[-2].read_bytes(), chunks[-1].read_bytes()
    chunks[-2].write_bytes(last)
    chunks[-1].write_bytes(first)
    assert sum("changed by another program" in text for text in Result.open(store).problems()) == 2


def test_a_lost_chunk_of_format_1_is_an_error(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    (tmp_path / "regions.zarr/region/c/0/0/0").unlink()
    with pytest.raises(StreamtrackError, match="is missing"):
        streamtrack.open_result(tmp_path / "regions.zarr").load()


def test_another_build_does_not_resume(tmp_path, monkeypatch):
    def stop(stage, done, total):
        if (stage, done) == ("tracking", 2):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(life_cycle, "build_id", lambda: "another")
        JOBS["contour"](tmp_path / "out.zarr", progress=stop, workers=1)
    totals = {}
    JOBS["contour"](tmp_path / "out.zarr", workers=1, progress=lambda stage, _, total: totals.update({stage: total}))
    assert totals["tracking"] == 3


def test_xarray_opens_a_store_as_streamtrack_does(tmp_path):
    result = JOBS["contour"](tmp_path / "out.zarr", fields="normal")
    opened = xr.open_zarr(tmp_path / "out.zarr")
    xr.testing.assert_equal(opened, result)
    np.testing.assert_array_equal(opened.normal.sel(component="y"), result.normal[1])


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_works(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    for overwrite in (False, True):
        assert JOBS["contour"](tmp_path / "out.zarr", overwrite=overwrite).contour.any()


def test_a_loop_of_links_gets_one_line(tmp_path, command):
    zarr.create_array(tmp_path / "in.zarr", data=IMAGE[:4])
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    status, _, errors = command("track", tmp_path / "in.zarr", tmp_path / "loop")
    assert status and len(errors.splitlines()) == 1


def test_an_empty_s3_folder_is_used_and_a_refused_delete_loses_nothing(bucket):
    client = pytest.importorskip("botocore.session").get_session().create_client("s3")
    client.put_object(Bucket="stacks", Key="out.zarr/", Body=b"")
    values = JOBS["contour"](f"{bucket}/out.zarr").contour.values
    refusal = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject", "Resource": "arn:aws:s3:::stacks/*"}
    client.put_bucket_policy(Bucket="stacks", Policy=json.dumps({"Version": "2012-10-17", "Statement": [refusal]}))
    with pytest.raises(StreamtrackError, match="cannot delete"):
        JOBS["region"](f"{bucket}/out.zarr", overwrite=True)
    client.delete_bucket_policy(Bucket="stacks")
    np.testing.assert_array_equal(streamtrack.open_result(f"{bucket}/out.zarr").contour, values)

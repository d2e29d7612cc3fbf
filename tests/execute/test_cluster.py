"""The same jobs on a cluster of processes, and on S3."""

import os
import shutil
import signal

import dask.array as da
import nibabel
import numpy as np
import pytest
import xarray as xr
import zarr

import streamtrack
from streamtrack.api import stored_tracking
from streamtrack.execute.cluster import Cluster
from streamtrack.execute.options import Options
from streamtrack.io.volume import Volume
from streamtrack.store.results import Result

distributed = pytest.importorskip("distributed")
BLOCK = (16, 48, 48)


@pytest.fixture(scope="module")
def stack(pores):
    return pores((48, 80, 96))


@pytest.fixture(scope="module")
def expected(stack):
    return streamtrack.track(stack, sigma=1.5).compute(scheduler="threads")


@pytest.fixture
def source(tmp_path, stack):
    zarr.create_array(tmp_path / "in.zarr", data=stack, chunks=(16, 40, 48))
    return tmp_path / "in.zarr"


@pytest.mark.parametrize("kind", ["zarr", "nifti"])
def test_client_of_a_stored_input_reads_no_voxel(
    cluster, source, stack, expected, tmp_path, monkeypatch, command, kind
):
    if kind == "nifti":
        nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), source := tmp_path / "in.nii.gz")
    monkeypatch.setattr(Volume, "read", lambda *_: pytest.fail("the client read voxels"))
    output, address = tmp_path / "out.zarr", cluster.scheduler_address
    status, _, errors = command("track", source, output, "--sigma", 1.5, "--scheduler", address, "--block", *BLOCK)
    assert status == 0, errors
    np.testing.assert_array_equal(streamtrack.open_result(output).contour, expected.contour)


def test_active_client_is_used(cluster, stack, expected, tmp_path):
    with distributed.Client(cluster):
        with distributed.get_task_stream() as tasks:
            stored = streamtrack.track(stack, tmp_path / "out.zarr", sigma=1.5, block=BLOCK)
        assert any("sweep_block" in str(task["key"]) for task in tasks.data)
        xr.testing.assert_equal(stored.compute(), expected)
        xr.testing.assert_equal(streamtrack.track(stack, sigma=1.5).compute(), expected)


def test_dead_worker_costs_nothing(cluster, source, expected, tmp_path):
    with distributed.Client(cluster, set_as_default=False) as client:
        victims = [next(iter(client.run(os.getpid).values()))]

        def kill_one(stage, done, total):
            if stage == "tracking" and done and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        stored_tracking(
            source, tmp_path / "out.zarr", Options.of(sigma=1.5, block=BLOCK, scheduler=client), kill_one
        ).run()
        client.wait_for_workers(2)
    assert not victims
    xr.testing.assert_equal(streamtrack.open_result(tmp_path / "out.zarr"), expected)


def test_s3_job_resumes_and_verifies(bucket, stack, expected):
    source, output = f"{bucket}/in.zarr", f"{bucket}/out.zarr"
    zarr.create_array(source, data=stack, chunks=(24, 80, 96))
    options = Options.of(sigma=1.5, workers=1)

    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stored_tracking(source, output, options, interrupt).run()
    assert [stored_tracking(source, output, options).run().status for _ in range(2)] == ["unfinished", "finished"]
    xr.testing.assert_equal(xr.open_zarr(output), expected)
    assert not list(Result.open(output).problems())
    with pytest.raises(streamtrack.InputError):
        streamtrack.track(source, bucket, overwrite=True)


def test_progress_cancels_a_job_on_a_cluster(cluster, source, tmp_path):
    def cancel(stage, done, total):
        if stage == "tracking" and done:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        streamtrack.track(
            source, tmp_path / "out.zarr", sigma=1.5, block=BLOCK, scheduler=cluster.scheduler_address, progress=cancel
        )
    assert not (tmp_path / "out.zarr/zarr.json").exists()


@pytest.mark.parametrize("output", [None, "out.zarr"])
def test_relative_path_means_the_same_on_every_worker(cluster, source, expected, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    relative = zarr.open_array(zarr.storage.LocalStore("in.zarr"))
    with distributed.Client(cluster):
        xr.testing.assert_equal(streamtrack.track(relative, output, calibration=expected).compute(), expected)


@pytest.mark.parametrize("kind", ["dask", "xarray", "persisted"])
def test_lazy_arrays_are_read_by_the_workers(cluster, source, expected, tmp_path, kind):
    with distributed.Client(cluster):
        array = da.from_zarr(source)
        given = {"dask": lambda: array + 0, "xarray": lambda: xr.DataArray(array), "persisted": array.persist}[kind]()
        result = streamtrack.track(given, tmp_path / "out.zarr", calibration=expected)
        np.testing.assert_array_equal(result.contour, expected.contour)


def test_worker_that_cannot_see_the_data_ends_the_job(cluster, source, expected):
    lazy = streamtrack.track(source, calibration=expected)
    shutil.rmtree(source / "c")
    with distributed.Client(cluster), pytest.raises(streamtrack.StreamtrackError, match="cannot see"):
        lazy.compute()


@pytest.mark.parametrize("joins_late", [False, True])
def test_worker_of_another_build_is_refused(cluster, source, tmp_path, monkeypatch, joins_late):
    monkeypatch.setattr(streamtrack, "__version__", "9.9")
    if joins_late:
        monkeypatch.setattr(Cluster, "_check_builds", lambda _: None)
    with pytest.raises(streamtrack.StreamtrackError, match=r"the client has 9\.9"):
        streamtrack.track(source, tmp_path / "out.zarr", scheduler=cluster.scheduler_address)
    assert not (tmp_path / "out.zarr").exists()


def test_adaptive_cluster_starts_its_first_worker_and_the_wait_is_announced(source, expected, tmp_path, command):
    addresses = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **addresses) as cluster:
        cluster.adapt(maximum=1, interval="100ms", wait_count=50)
        status, _, errors = command(
            "track", source, tmp_path / "out.zarr", "--sigma", 1.5, "--scheduler", cluster.scheduler_address
        )
    assert status == 0 and "waiting for a worker" in errors
    np.testing.assert_array_equal(streamtrack.open_result(tmp_path / "out.zarr").contour, expected.contour)

"""Plans keep their budget, waste little, and cost nothing to make."""

import collections
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
import xarray as xr
import yaozarrs
import zarr

import streamtrack
from streamtrack.api import stored_tracking
from streamtrack.execute import graph, staging
from streamtrack.execute.options import Options
from streamtrack.execute.pool import BASE_BYTES
from streamtrack.io.volume import Volume
from streamtrack.store import pyramid


@pytest.fixture(scope="module")
def calibration(pores):
    return streamtrack.track(pores((24, 64, 64)), sigma=1.5)


@pytest.fixture
def preview(tmp_path, calibration):
    """Plans a stack that has no chunk stored."""

    def plan(shape, chunks, **options):
        zarr.create_array(tmp_path / "in.zarr", shape=shape, chunks=chunks, dtype="u2", overwrite=True)
        options = Options.of(**{"calibration": calibration, "workers": 2} | options)
        planned = stored_tracking(tmp_path / "in.zarr", tmp_path / "out.zarr", options).preview()
        assert not (tmp_path / "out.zarr").exists()
        return planned

    return plan


@pytest.fixture
def reads(monkeypatch):
    """Counts how often each slice of the input is read."""
    counts, read = collections.Counter(), Volume.read

    def counting_read(volume, box):
        counts.update(range(box[0].start, box[0].stop))
        return read(volume, box)

    monkeypatch.setattr(Volume, "read", counting_read)
    return counts


@pytest.mark.parametrize(
    ("shape", "most_swept"),
    [((1024, 1024, 1024), 1.08), ((4096, 512, 512), 1.08), ((256, 256, 256), 1.25), ((32, 8192, 8192), 1.4)],
)
@pytest.mark.parametrize("whole_slices", [False, True])
def test_default_plan_uses_both_workers_and_wastes_little(preview, shape, most_swept, whole_slices):
    plan, pool, _ = preview(shape, (1, *shape[1:]) if whole_slices else (32, 256, 256))
    assert pool.workers == 2 <= plan.block_count
    assert plan.overlap[0] < most_swept and plan.overlap[1] < 2 * most_swept
    assert BASE_BYTES + 2 * plan.task_bytes < 1.5e9


def test_huge_stack_is_planned_in_little_memory(preview):
    tracemalloc.start()
    plan, _, _ = preview((10_000, 20_000, 20_000), (64, 256, 256), workers=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and plan.block_count >= 900


def test_budget_is_kept_or_refused_with_both_numbers(preview):
    plan, pool, _ = preview((512, 4096, 4096), (32, 256, 256), memory="500MB", workers=None)
    assert BASE_BYTES + pool.workers * plan.task_bytes <= 500e6
    with pytest.raises(streamtrack.InputError, match=r"memory is 500 MB, but this job needs at least [\d.]+ [MG]B"):
        preview((32, 16384, 16384), (1, 16384, 16384), memory="500MB")


def test_task_takes_no_more_memory_than_planned(tmp_path, pores, calibration):
    zarr.create_array(tmp_path / "in.zarr", data=np.tile(pores((80, 96, 96)), (1, 4, 4)), chunks=(32, 128, 128))
    options = Options.of(calibration=calibration, workers=1, fields=["normal"], overwrite=True)
    run = stored_tracking(tmp_path / "in.zarr", tmp_path / "out.zarr", options)
    stored_tracking(pores((4, 20, 20)), tmp_path / "warm.zarr", options).run()
    tracemalloc.start()
    run.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < run.preview()[0].task_bytes < 4 * peak


def test_whole_slice_chunks_are_staged_for_small_tiles(tmp_path, pores, calibration, reads):
    stack = np.tile(pores((4, 64, 64)), (1, 24, 24))
    source = zarr.create_array(tmp_path / "in.zarr", data=stack, chunks=(1, *stack.shape[1:]))
    result = streamtrack.track(
        tmp_path / "in.zarr", tmp_path / "out.zarr", calibration=calibration, block=(4, 512, 512)
    )
    assert set(reads.values()) == {1}
    assert not (tmp_path / "out.zarr/_streamtrack/scratch").exists()
    xr.testing.assert_equal(result, streamtrack.track(source, calibration=calibration))


@pytest.mark.parametrize("axis", "zyx")
@pytest.mark.parametrize("output", [None, "out.zarr"])
def test_large_sequential_file_is_read_once(tmp_path, pores, monkeypatch, reads, axis, output):
    monkeypatch.setattr(staging, "LOADED_SHARE", 0)
    monkeypatch.setattr(graph, "LARGEST_READ", 20_000)
    stack = pores((40, 44, 52))
    nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), tmp_path / "in.nii.gz")
    contour = streamtrack.track(
        tmp_path / "in.nii.gz", output and tmp_path / output, axis=axis, sigma=1.5
    ).contour.values
    assert set(reads.values()) == {1}
    np.testing.assert_array_equal(contour, streamtrack.track(stack, axis=axis, sigma=1.5).contour)


def test_lazy_result_reads_each_slice_once_and_only_when_asked(pores, calibration, reads):
    result = streamtrack.track(pores((200, 24, 24)), calibration=calibration, fields=["evidence", "normal"])
    assert not reads
    result.compute()
    assert reads == collections.Counter(range(200))


def test_streaming_a_lazy_result_takes_bounded_memory(pores, calibration, monkeypatch):
    monkeypatch.setattr("streamtrack.execute.source.READ_BYTES", 2**19)
    tile, peaks = pores((32, 96, 96)), []
    for repeats in (1, 10, 60):
        result = streamtrack.track(np.tile(tile, (repeats, 1, 1)), calibration=calibration, fields="evidence")
        tracemalloc.start()
        result.evidence.sum().compute(num_workers=4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2 * peaks[1]


@pytest.mark.parametrize("block", [None, (7, 33, 50)])
def test_large_result_gets_a_valid_pyramid(tmp_path, pores, calibration, monkeypatch, block):
    monkeypatch.setattr(pyramid, "VIEWABLE_SHAPE", (20, 20, 20))
    monkeypatch.setattr(pyramid, "SHORT_AXIS", 8)
    contour = streamtrack.track(
        pores((37, 70, 75)), tmp_path / "out.zarr", calibration=calibration, block=block
    ).contour
    yaozarrs.validate_zarr_store(str(tmp_path / "out.zarr"))
    for level, factor in (("s1", 2), ("s2", 4)):
        coarse = xr.open_zarr(tmp_path / "out.zarr", group=level).contour
        expected = contour.coarsen(z=factor, y=factor, x=factor, boundary="pad").max()
        np.testing.assert_array_equal(coarse, expected)
        np.testing.assert_allclose(coarse.x[:-1], expected.x[:-1])


MEASURED_COMMAND = """
import re, sys
from streamtrack.cli import main
status = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_budget_holds_for_content_that_calibration_never_saw(tmp_path, pores):
    """The calibration is of a sparse stack, and over a fifth of these voxels are on a contour."""
    streamtrack.track(pores((24, 64, 64)), tmp_path / "sparse.zarr", sigma=1.5)
    z, y, x = np.ogrid[:32, :256, :256]
    cubes = np.random.default_rng(0).normal(9000 + 9000 * ((z // 8 + y // 4 + x // 4) % 2), 300).astype(np.uint16)
    zarr.create_array(tmp_path / "in.zarr", data=np.tile(cubes, (1, 4, 4)), chunks=cubes.shape)
    words = "track in.zarr out.zarr --calibration sparse.zarr --sigma 0.8 --contrast 0 --fields surface --overwrite"
    for more in ("--crop :,:300,:300 --block 16 128 128", "--memory 500MB"):  # the first run compiles the kernels
        command = [sys.executable, "-c", MEASURED_COMMAND, *words.split(), *more.split()]
        printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert np.mean(streamtrack.open_result(tmp_path / "out.zarr").contour > 0) > 0.2
    assert int(printed.split()[-1]) * 1024 < 500e6

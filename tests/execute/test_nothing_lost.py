"""Interruptions, damage and rival runs end in the clean result or a clear error, and harm nothing else."""

import errno
import itertools
import json
from pathlib import Path

import kills
import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.implementations.local import LocalFileSystem

import streamtrack
from streamtrack import InputError, StreamtrackError
from streamtrack.api import stored_tracking
from streamtrack.execute.options import Options
from streamtrack.store.folder import Folder
from streamtrack.store.life_cycle import ResultStore
from streamtrack.store.results import Result

SHAPE = (64, 48, 56)


@pytest.fixture
def source(tmp_path, pores):
    zarr.create_array(tmp_path / "in.zarr", data=pores(SHAPE), chunks=(8, 48, 56))
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def run(source, output, progress=None, **options):
    return stored_tracking(source, output, Options.of(**{"sigma": 1.5, "workers": 1} | options), progress).run()


def interrupt(source, output, tiles=3, **options):
    def progress(stage, done, total):
        if done == tiles:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(source, output, progress, **options)


def assert_clean(source, output):
    xr.testing.assert_equal(xr.open_zarr(output), streamtrack.track(source, sigma=1.5))
    assert not list(Result.open(output).problems())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_unfinished_store_opens_for_nobody(source, output):
    interrupt(source, output)
    assert list(output.glob("contour/c/*"))
    with pytest.raises(InputError, match="unfinished"):
        streamtrack.open_result(output)
    for opener, path in ((xr.open_zarr, output), (zarr.open_array, output / "contour")):
        with pytest.raises((OSError, ValueError)):
            opener(str(path), **({"mode": "r"} if opener is zarr.open_array else {}))


def test_resuming_redoes_only_what_is_unfinished(source, output):
    interrupt(source, output)
    tracking = stored_tracking(source, output, Options.of(sigma=1.5, workers=2, block=(8, 16, 16), memory="1GB"))
    assert (tracking.run().status, tracking.work) == ("unfinished", 0.25)
    assert_clean(source, output)


def test_finished_store_is_left_alone(source, output):
    run(source, output)
    before = contents(output)
    assert run(source, output, workers=2).status == "finished"
    assert contents(output) == before


@pytest.mark.parametrize("begin", [run, interrupt])
@pytest.mark.parametrize("change", [{"sigma": 2}, {"fields": ["normal"]}, {"crop": "1:,:,:"}, {"axis": "y"}])
def test_other_settings_are_refused(source, output, begin, change):
    begin(source, output)
    before = contents(output)
    with pytest.raises(InputError, match=f"differs in .*{next(iter(change))}"):
        run(source, output, **change)
    assert contents(output) == before


def test_changed_input_needs_overwrite(source, output, pores):
    run(source, output, fields=["normal"])
    zarr.open_array(source)[40:48] = pores(SHAPE, seed=1)[40:48]
    with pytest.raises(InputError, match="differs in input"):
        run(source, output, fields=["normal"])
    run(source, output, overwrite=True)
    assert_clean(source, output)
    assert not (output / "normal").exists()


def test_input_that_changes_during_the_run_is_refused(source, output):
    def acquire_more(stage, done, total):
        if (stage, done) == ("tracking", 1):
            zarr.open_array(source)[:8] = 0

    with pytest.raises(StreamtrackError, match="changed while"):
        run(source, output, acquire_more)
    assert not (output / "zarr.json").exists()


def test_overwrite_spares_all_that_is_not_a_result(source, output, tmp_path):
    run(source, output, fields=["evidence"])
    streamtrack.open_result(output).to_zarr(tmp_path / "copy.zarr", consolidated=False)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for other in (source, tmp_path, tmp_path / "notes.txt", tmp_path / "copy.zarr", output / "evidence"):
        with pytest.raises(InputError):
            run(source, other, overwrite=True)
    opened = streamtrack.open_result(output)
    lazy = (opened.evidence, opened.evidence * 2, opened.contour.data, xr.open_zarr(output).evidence + 1)
    for inside in (output / "evidence", zarr.open_array(output / "evidence"), *lazy):
        with pytest.raises(InputError, match="holds the input"):
            run(inside, output, overwrite=True)
    with pytest.raises(InputError, match="holds the input"):
        run(source, output, overwrite=True, mask=opened.contour == 0)
    with pytest.raises(InputError, match="needs"):
        run(source, output, overwrite=True, memory="10MB")
    assert contents(tmp_path) == before
    (output / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        run(source, output, overwrite=True)


def test_edits_to_a_result_are_not_repaired_away(source, output):
    run(source, output)
    zarr.open_array(output / "contour")[3] = 1
    with pytest.raises(InputError, match="changed by another program"):
        run(source, output)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize("begin", [run, interrupt])
@pytest.mark.parametrize("harm", [truncate, Path.unlink, lambda path: path.write_bytes(b"")])
def test_damaged_chunk_alone_is_made_again(source, output, begin, harm):
    begin(source, output)
    harm(output / "contour/c/1/0/0")
    if begin is run:
        assert "contour/c/1" in next(Result.open(output).problems())
        with pytest.raises(StreamtrackError, match="contour/c/1/0/0"):
            streamtrack.open_result(output).load()
    tracking = stored_tracking(source, output, Options.of(sigma=1.5, workers=1))
    tracking.run()
    assert tracking.work <= 0.5
    assert_clean(source, output)


def test_damaged_record_is_made_again(source, output):
    interrupt(source, output)
    truncate(output / "_streamtrack/records/tiles/1/0/0")
    run(source, output)
    assert_clean(source, output)


def test_full_disk_at_any_write_stops_clearly_and_resumes(source, tmp_path, monkeypatch):
    write_bytes, clean = Path.write_bytes, streamtrack.track(source, sigma=1.5).load()
    for room in itertools.count(0, 3):
        output, writes = tmp_path / f"{room}.zarr", itertools.count()

        def write_until_full(path, data, room=room, writes=writes):
            if next(writes) >= room:
                write_bytes(path, bytes(data)[:5])
                raise OSError(errno.ENOSPC, "No space left on device")
            return write_bytes(path, data)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", write_until_full)
            try:
                run(source, output, calibration=clean)
                break
            except StreamtrackError as error:
                assert "No space left" in str(error) and not (output / "zarr.json").exists()
        run(source, output, calibration=clean)
        xr.testing.assert_equal(streamtrack.open_result(output), clean)
    assert room > 20


def test_corrupt_input_chunk_is_named(source, output):
    calibration = streamtrack.track(source, sigma=1.5)
    truncate(source / "c/6/0/0")
    with pytest.raises(StreamtrackError, match="c/6/0/0"):
        run(source, output, calibration=calibration)
    assert not (output / "zarr.json").exists()


def test_failed_read_stops_clearly_and_resumes(source, output, monkeypatch):
    calibration = streamtrack.track(source, sigma=1.5)
    read = LocalFileSystem.cat_file

    def failing_read(files, path, *args, **kwargs):
        if path.endswith(f"{source.name}/c/6/0/0"):
            raise OSError(errno.EIO, "Input/output error")
        return read(files, path, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(StreamtrackError, match="Input/output error"):
        patch.setattr(LocalFileSystem, "cat_file", failing_read)
        run(source, output, calibration=calibration, block=(16, 48, 56))
    run(source, output, calibration=calibration)
    assert_clean(source, output)


def test_second_run_is_turned_away(source, output):
    def start_rival(stage, done, total):
        if (stage, done) == ("tracking", 1):
            with pytest.raises(StreamtrackError, match="another run"):
                run(source, output, sigma=3, overwrite=True)

    run(source, output, start_rival)
    assert_clean(source, output)


def test_without_locks_the_later_run_takes_over(tmp_path, source):
    output = f"memory://{tmp_path.name}/out.zarr"

    def start_rival(stage, done, total):
        if (stage, done) == ("tracking", 1):
            run(source, output, overwrite=True)

    with pytest.raises(StreamtrackError, match="taken over"):
        run(source, output, start_rival, sigma=3)
    xr.testing.assert_equal(streamtrack.open_result(output), streamtrack.track(source, sigma=1.5))


def test_task_that_outlives_its_run_cannot_write(output):
    store = ResultStore(output, {})
    with store.claim():
        array = store.declare("contour", (1, 1, 1), (1, 1, 1), np.uint8)
    with pytest.raises(StreamtrackError, match="taken over"):
        array.write((slice(0, 1),) * 3, np.ones((1, 1, 1)))


def test_storage_that_loses_writes_ends_the_run(source, output, monkeypatch):
    put = Folder.put
    monkeypatch.setattr(Folder, "put", lambda folder, key, data: key == "c/0/0/0" or put(folder, key, data))
    with pytest.raises(StreamtrackError, match="does not read back"):
        run(source, output)


def test_store_records_its_provenance(source, output):
    run(source, output, strength=3)
    provenance = json.loads((output / "zarr.json").read_text())["attributes"]["streamtrack"]
    assert provenance["input"]["name"] == str(source) and provenance["input"]["fingerprint"]
    assert provenance["settings"]["strength"] == 3 and provenance["calibration"]["sigma"] == [1.5] * 3
    assert provenance["format_version"] == 2 and provenance["versions"]["streamtrack"] == streamtrack.__version__


def test_kills_lose_nothing(tmp_path):
    assert kills.kill_jobs(tmp_path, 3, shape=(64, 128, 128)) >= 1

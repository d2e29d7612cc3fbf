"""What all jobs share: dask's scheduler, progress and cancelling, logging, options, and the frame of a stored job."""

import inspect
import logging
import threading

import dask
import numpy as np
import pytest
import tifffile
import zarr
from dask.callbacks import Callback

import streamtrack
from streamtrack import StreamtrackError
from streamtrack.execute.keywords import OPTIONS, options_of
from streamtrack.execute.options import Options
from streamtrack.execute.pool import local_pool

Z, Y, X = np.ogrid[:40, :48, :48]
BALL = (Z - 20) ** 2 + (Y - 24) ** 2 + (X - 24) ** 2 < 13**2
IMAGE = np.random.default_rng(0).normal(1000 + 200 * BALL, 20).astype(np.uint16)


def track(source, output=None, **options):
    return streamtrack.track(source, output, sigma=1.5, **options)


def follow(source, output=None, **options):
    return streamtrack.follow(source, {20: BALL[20]}, output, **options)


class Cancelled(Exception):
    pass


def cancel_at(wanted, step=1):
    def progress(stage, done, total):
        if stage == wanted and done >= step:
            raise Cancelled

    return progress


def test_dasks_callbacks_see_a_stored_runs_tasks(tmp_path):
    names = []
    with Callback(pretask=lambda key, *_: names.append(key[0])):
        track(IMAGE, tmp_path / "out.zarr", block=(16, 48, 48))
    assert sum(name.startswith("sweep_block") for name in names) >= 3


def test_dasks_configuration_chooses_the_threads():
    with dask.config.set(num_workers=3):
        assert local_pool().workers == 3
    with dask.config.set(scheduler="synchronous"):
        assert set(local_pool().map(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}


def test_one_worker_takes_its_items_in_order_and_few_ahead():
    started = []
    for item in local_pool(1).map(lambda item: started.append(item) or item, range(50)):
        assert len(started) - item <= 4
    assert started == list(range(50))


@pytest.mark.parametrize(("call", "stage"), [(track, "tracking"), (follow, "following")])
def test_progress_counts_each_stage_up_and_can_cancel(tmp_path, call, stage):
    with pytest.raises(Cancelled):
        call(IMAGE, tmp_path / "cancelled.zarr", progress=cancel_at(stage))
    assert not (tmp_path / "cancelled.zarr/zarr.json").exists()
    calls = []
    call(IMAGE, tmp_path / "out.zarr", progress=lambda *step: calls.append(step))
    steps = [(done, total) for name, done, total in calls if name == stage]
    assert len(steps) > 1 and steps == [(done, len(steps) - 1) for done in range(len(steps))]


def test_tables_and_lazy_calls_can_be_cancelled(tmp_path):
    with pytest.raises(Cancelled):
        track(IMAGE, progress=cancel_at("calibrating"))
    with pytest.raises(Cancelled):
        streamtrack.surface_table(follow(IMAGE, tmp_path / "out.zarr"), progress=cancel_at("measuring"))


@pytest.mark.parametrize("call", [track, follow])
def test_equal_calls_share_a_graph_and_others_do_not(call):
    other = IMAGE.copy()
    other[17, 5, 5] += 1
    results = [call(IMAGE), call(IMAGE.copy()), call(other), call(IMAGE, noise=30), call(IMAGE, crop="1:,:,:")]
    names = [result.contour.data.name for result in results]
    assert names[0] == names[1] and len(set(names)) == 4


@pytest.mark.parametrize(("call", "stage"), [(track, "tracking"), (follow, "following")])
def test_an_input_that_changes_during_a_job_is_refused_and_nothing_of_it_is_kept(tmp_path, call, stage):
    tifffile.imwrite(tmp_path / "in.tif", IMAGE)

    def acquire(name, done, total):
        if (name, done) == (stage, 1):
            tifffile.imwrite(tmp_path / "new.tif", IMAGE[::-1])
            (tmp_path / "new.tif").replace(tmp_path / "in.tif")

    with pytest.raises(StreamtrackError, match="changed while"):
        call(tmp_path / "in.tif", tmp_path / "out.zarr", progress=acquire)
    assert [path.name for path in (tmp_path / "out.zarr").iterdir()] == ["_streamtrack"]


def test_verbose_logs_the_steps_without_credentials(command, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=IMAGE)
    words = ("track", tmp_path / "in.zarr", tmp_path / "out.zarr", "--overwrite")
    assert "blocks of" not in command(*words)[2]
    assert "blocks of" in command(*words, "--verbose")[2]
    assert not logging.getLogger("streamtrack").handlers


@pytest.mark.parametrize("secret", ["HUSH", "a/HUSH", "a@HUSH#b", "a 'HUSH", 'a"?HUSH=1'])
@pytest.mark.parametrize(
    "words",
    [
        "track in.zarr URL",
        "track in.zarr out.zarr URL",
        "track in.zarr out.zarr --calibration URL",
        "track in.zarr out.zarr --axis URL",
        "track in.zarr out.zarr --memory URL",
        "track in.zarr out.zarr --mask=URL",
        "follow in.zarr URL URL out.zarr",
        "info URL",
        "report URL out.html",
        "report in.zarr URL",
        "run URL",
        "demo URL",
        "URL",
    ],
)
def test_no_argument_shows_its_secret(command, tmp_path, monkeypatch, words, secret):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("in.zarr", data=IMAGE[:4])
    status, *printed = command(*(word.replace("URL", f"memory://key:{secret}@bucket/a") for word in words.split()))
    assert status and "HUSH" not in "".join(printed)
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]


@pytest.mark.parametrize("function", [streamtrack.track, streamtrack.track_slices, streamtrack.follow])
def test_every_option_is_a_typed_and_documented_keyword(function):
    parameters = inspect.signature(function).parameters
    keywords = {name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY}
    assert keywords - {"progress"} == set(options_of(function))
    assert all(parameter.annotation is not parameter.empty for parameter in parameters.values())
    assert all(OPTIONS[name].help[1:] in function.__doc__ for name in options_of(function))
    defaults = {name: parameters[name].default for name in options_of(function)}
    assert Options.of(**defaults) == Options.of()

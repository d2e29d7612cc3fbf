"""`track`, `track_slices` and their options, as a user calls them."""

import doctest
import importlib
import itertools

import numpy as np
import pytest
import xarray as xr

import streamtrack
from streamtrack import InputError
from streamtrack.method.calibrate.procedure import CALIBRATION_SLICES
from streamtrack.store.results import Result


@pytest.mark.parametrize("module", ["api", "following", "report"])
def test_examples_run(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"streamtrack.{module}"))
    assert attempted and not failed


def test_stored_and_lazy_results_look_alike(tmp_path, pores):
    stack = xr.DataArray(pores((20, 40, 48)), dims=list("zyx"), coords={"z": 10 + 2.0 * np.arange(20)})
    fields = ["evidence", "probability", "displacement", "normal", "offset"]
    lazy, stored = (streamtrack.track(stack, output, fields=fields) for output in (None, tmp_path / "a [b].zarr"))
    xr.testing.assert_equal(lazy, stored)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a [b].zarr", consolidated=False), lazy)
    assert lazy.contour.dtype == np.uint8 and set(np.unique(lazy.contour)) == {0, 1, 2}
    np.testing.assert_array_equal(lazy.z, stack.z)
    contours, carried = Result.open(tmp_path / "a [b].zarr").counts()
    np.testing.assert_array_equal(contours, (lazy.contour > 0).sum(["y", "x"]))
    assert carried[0] == 0 and (carried[1:] > 0).all() and (carried <= contours).all()


@pytest.mark.parametrize("shape", [(1, 40, 40), (2, 40, 40), (3, 1, 40), (5, 40, 1), (1, 1, 1)])
def test_thin_stacks_work(tmp_path, pores, shape):
    lazy, stored = (streamtrack.track(pores(shape), output) for output in (None, tmp_path / "out.zarr"))
    assert lazy.contour.shape == shape
    xr.testing.assert_equal(lazy, stored)


def test_constant_volume_gives_nothing(tmp_path):
    assert not streamtrack.track(np.full((5, 30, 30), 7), tmp_path / "out.zarr").contour.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigmas": 2}, "did you mean 'sigma'"),
        ({"sigma": (1, 2)}, "sigma"),
        ({"sigma": "wide"}, "sigma"),
        ({"sigma": 1000}, "sigma"),
        ({"spacing": 1}, "spacing"),
        ({"fields": ["normals"]}, "no field 'normals'"),
        ({"axis": 0}, "axis"),
        ({"births": "no"}, "births"),
        ({"workers": 0}, "workers"),
        ({"memory": "plenty"}, "memory"),
        ({"block": 64}, "block"),
        ({"initial": np.ones((3, 3))}, "initial"),
        ({"calibration": 3}, "calibration"),
        ({"calibration": "no-such.zarr"}, "does not exist"),
        ({"calibration": "result.zarr", "noise": 1}, "give one"),
    ],
)
def test_bad_option_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        streamtrack.track(np.zeros((4, 20, 20)), tmp_path / "out.zarr", **options)
    assert not list(tmp_path.iterdir())


def test_surface_needs_an_output():
    with pytest.raises(InputError, match="output"):
        streamtrack.track(np.zeros((4, 20, 20)), fields="surface")


def camera(stack, drawn):
    """Fills one buffer again and again."""
    buffer = np.empty_like(stack[0])
    for plane in stack:
        buffer[...] = plane
        drawn.append(1)
        yield buffer


@pytest.mark.parametrize("dtype", ["u2", ">f4"])
def test_stream_equals_track_after_a_short_delay(pores, dtype):
    stack, drawn, results = pores((30, 40, 48)).astype(dtype), [], []
    whole = streamtrack.track(stack, spacing=(2, 1, 1), sigma=1.5, fields="normal").compute()
    for result in streamtrack.track_slices(camera(stack, drawn), spacing=(2, 1, 1), calibration=whole, fields="normal"):
        results.append(result)
        assert len(drawn) - len(results) <= 6
    assert len(results) == len(stack)
    for z, result in enumerate(results):
        xr.testing.assert_equal(result, whole.isel(z=z))


def test_stream_calibrates_past_a_dark_start(pores):
    stack = pores((CALIBRATION_SLICES, 40, 48))
    endless = itertools.chain(np.zeros((50, 40, 48), stack.dtype), itertools.cycle(stack))
    results = list(itertools.islice(streamtrack.track_slices(endless), 70))
    assert (
        results[0].attrs["streamtrack"]["calibration"] == streamtrack.track(stack).attrs["streamtrack"]["calibration"]
    )
    assert not results[20].contour.any() and results[-1].contour.any()


def test_stream_may_be_empty_or_constant():
    assert not list(streamtrack.track_slices([]))
    assert [int(result.contour.sum()) for result in streamtrack.track_slices(np.ones((3, 9, 9)))] == [0, 0, 0]


def test_stream_names_a_slice_of_another_shape():
    with pytest.raises(InputError, match="slice 1"):
        list(streamtrack.track_slices([np.eye(9), np.eye(8)]))

"""Any chunking, blocks, workers or interruption gives the result of one sequential sweep."""

import itertools
from contextlib import suppress

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streamtrack
from streamtrack.api import stored_tracking
from streamtrack.execute import blocks, plan
from streamtrack.execute.options import Options
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.slices import detect_edges
from streamtrack.method.model import Model
from streamtrack.method.settings import Settings
from streamtrack.method.track.sweep import Carried, sweep

FIELDS = ("evidence", "displacement")


@pytest.fixture(scope="module")
def calibration(pores):
    return Calibration.from_dict(streamtrack.track(pores((24, 64, 64)), sigma=1.3).attrs["streamtrack"]["calibration"])


def sequential(stack, calibration, initial=None, **chosen):
    """The definition of the result: the method alone, on the whole stack."""
    model = Model(Settings(**chosen), calibration)
    carried = None if initial is None else Carried.from_outline(initial)
    rows = list(sweep(detect_edges([stack], model, fields=FIELDS), model, carried=carried, fields=FIELDS))
    return {name: np.stack([row.plane(name) for row in rows], axis=-3) for name in rows[0].fields}


def assert_same(result, expected):
    for name, values in expected.items():
        np.testing.assert_array_equal(result[name].values, values, err_msg=name)


def triples(depth, edge):
    return st.tuples(st.integers(*depth), st.integers(*edge), st.integers(*edge))


class Interrupted(Exception):
    pass


def interrupting_after(steps):
    calls = itertools.count()

    def progress(*_):
        if next(calls) >= steps:
            raise Interrupted

    return progress


@settings(max_examples=12)
@given(
    shape=triples((1, 40), (30, 130)),
    chunks=triples((3, 40), (20, 130)),
    attempts=st.lists(
        st.tuples(triples((3, 30), (32, 130)), st.integers(1, 3), st.integers(1, 20)), min_size=1, max_size=3
    ),
    warm_up=st.sampled_from([1, 24]),
    margin=st.sampled_from([0, 24]),
)
def test_stored_result_is_sequential(tmp_path_factory, pores, calibration, shape, chunks, attempts, warm_up, margin):
    folder, stack = tmp_path_factory.mktemp("job"), pores(shape, seed=sum(shape))
    source = zarr.create_array(folder / "in.zarr", data=stack, chunks=chunks)
    with pytest.MonkeyPatch.context() as patch:
        # Poor guesses make many seams disagree.
        patch.setattr(blocks, "WARM_UP", warm_up)
        patch.setattr(plan, "SIDE_MARGIN", margin)
        for block, workers, steps in attempts:
            options = Options.of(calibration=calibration, fields=FIELDS, block=block, workers=workers)
            with suppress(Interrupted):
                stored_tracking(source, folder / "out.zarr", options, interrupting_after(steps)).run()
        stored_tracking(source, folder / "out.zarr", options).run()
    assert_same(xr.open_zarr(folder / "out.zarr"), sequential(stack, calibration))


@settings(max_examples=10)
@given(shape=triples((1, 100), (8, 60)), chunks=triples((1, 50), (20, 60)), workers=st.integers(1, 4))
def test_lazy_result_is_sequential(pores, calibration, shape, chunks, workers):
    stack = pores(shape)
    result = streamtrack.track(da.from_array(stack, chunks), calibration=calibration, fields=FIELDS)
    assert_same(result.compute(num_workers=workers), sequential(stack, calibration))


def test_calibration_ignores_chunks(pores):
    stack = pores((40, 340, 340))
    found = [streamtrack.track(each, sigma=1.5).attrs for each in (stack, da.from_array(stack, (7, 100, 340)))]
    assert found[0]["streamtrack"]["calibration"] == found[1]["streamtrack"]["calibration"]


def weaving_tube(depth):
    """A tube that swings from one end of the slice to the other, far beyond any tile's margin, and back."""
    z, y, x = np.ogrid[:depth, :40, :288]
    inside = np.hypot(y - 20, x - 144 - 115 * np.cos(2 * np.pi * z / 256)) < 12
    return np.random.default_rng(1).normal(2000 + 1500 * inside, 300).astype(np.uint16), inside[0]


def track_tube(folder, calibration, depth, block, workers=1):
    stack, initial = weaving_tube(depth)
    chosen = {"calibration": calibration, "initial": initial, "births": False, "block": block, "workers": workers}
    tracking = stored_tracking(stack, folder / f"{depth}.zarr", Options.of(**chosen))
    tracking.run()
    expected = sequential(stack, calibration, initial, births=False)["contour"]
    assert expected.any(axis=(1, 2)).all()
    return np.array_equal(streamtrack.open_result(folder / f"{depth}.zarr").contour, expected), tracking.work


@pytest.mark.parametrize(("block", "workers"), [((16, 40, 144), 1), ((7, 20, 96), 3)])
def test_tube_is_followed_across_seams_without_births(tmp_path, calibration, block, workers):
    assert track_tube(tmp_path, calibration, 256, block, workers)[0]


def test_tube_is_lost_without_the_seam_check(tmp_path, calibration, monkeypatch):
    monkeypatch.setattr(blocks, "agree", lambda *_: True)
    assert not track_tube(tmp_path, calibration, 256, (16, 40, 144))[0]


def test_repairs_grow_no_faster_than_the_stack(tmp_path, calibration):
    (_, short), (same, tall) = (track_tube(tmp_path, calibration, depth, (16, 40, 144)) for depth in (256, 1024))
    assert same and tall < 1.3 * short


@pytest.mark.parametrize("axis", ["y", "x"])
@pytest.mark.parametrize("stored", [False, True])
def test_other_axis_is_the_transposed_sweep(tmp_path, pores, axis, stored):
    stack, order = pores((30, 44, 52)), {"y": [1, 0, 2], "x": [2, 0, 1]}[axis]
    spacing, sigma = np.array([1.5, 1, 1.2]), np.array([2, 1.3, 1.6])
    turned = streamtrack.track(stack.transpose(order), spacing=spacing[order], sigma=sigma[order], fields="normal")
    output = tmp_path / "out.zarr" if stored else None
    result = streamtrack.track(
        stack, output, axis=axis, spacing=spacing, sigma=sigma, fields="normal", block=(20, 20, 20)
    )
    assert result.contour.dims == ("z", "y", "x") and result.contour.any()
    np.testing.assert_array_equal(result.contour.values.transpose(order), turned.contour)
    np.testing.assert_array_equal(result.normal.values[order].transpose(0, *np.add(order, 1)), turned.normal)
    np.testing.assert_allclose(result.z, 1.5 * np.arange(30))
    assert result.attrs["streamtrack"]["calibration"]["sigma"] == list(sigma)
    again = streamtrack.track(stack, axis=axis, spacing=spacing, calibration=result)
    np.testing.assert_array_equal(again.contour, result.contour)


@pytest.mark.parametrize("axis", "zyx")
def test_crowded_and_empty_slices_share_a_chunk(tmp_path, axis):
    z, y, x = np.ogrid[:40, :44, :52]
    cubes = ((z // 4 + y // 4 + x // 4) % 2) * (z > 9) * (y > 9) * (x > 9)
    stack = np.random.default_rng(0).normal(200 * cubes, 5).astype(np.float32)
    options = {"axis": axis, "sigma": 0.8, "noise": 5, "contrast": 0}
    stored = streamtrack.track(stack, tmp_path / "out.zarr", block=(24, 24, 24), **options).contour.values
    assert np.count_nonzero(stored) > stored.size / 10
    np.testing.assert_array_equal(stored, streamtrack.track(stack, **options).contour)

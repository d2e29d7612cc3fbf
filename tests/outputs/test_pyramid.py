import numpy as np
import pytest
import xarray as xr
import yaozarrs
import zarr
from hypothesis import given
from hypothesis import strategies as st
from outputs.stacks import noisy_ball

import streamtrack
from streamtrack.store.pyramid import VIEWABLE_SHAPE, downsample, plan_levels


def triples(values):
    return st.tuples(values, values, values)


@given(triples(st.integers(1, 11)), triples(st.sampled_from([1, 2, 4])))
def test_each_coarse_voxel_is_the_largest_of_its_cell(shape, factors):
    labels = np.random.default_rng(0).integers(0, 200, shape, dtype=np.uint8)
    expected = np.zeros(-(-np.array(shape) // factors), np.uint8)
    np.maximum.at(
        expected, tuple(index // factor for index, factor in zip(np.indices(shape), factors, strict=True)), labels
    )
    np.testing.assert_array_equal(downsample(labels, factors), expected)


@given(triples(st.integers(1, 50_000)), triples(st.floats(0.01, 100)))
def test_levels_stop_at_the_first_that_can_be_viewed_whole(shape, spacing):
    levels = plan_levels(shape, spacing)
    assert [np.less_equal(level.shape, VIEWABLE_SHAPE).all() for level in levels] == [False] * (len(levels) - 1) + [
        True
    ]
    for level in levels:
        np.testing.assert_array_equal(level.shape, np.ceil(np.divide(shape, level.factors)))


def test_thick_slices_are_halved_only_once_the_plane_has_caught_up():
    factors = [level.factors for level in plan_levels((1000, 8000, 8000), (4, 1, 1))]
    assert factors == [(1, 1, 1), (1, 2, 2), (1, 4, 4), (2, 8, 8)]


def test_a_small_result_is_valid_ome_zarr_with_one_level(tmp_path):
    streamtrack.track(noisy_ball(), tmp_path / "out.zarr", fields=["normal"])
    yaozarrs.validate_zarr_store(tmp_path / "out.zarr")
    assert len(zarr.open_group(tmp_path / "out.zarr").attrs["ome"]["multiscales"][0]["datasets"]) == 1


@pytest.mark.parametrize("axis", ["z", "y"])
def test_a_large_result_has_aligned_levels_that_keep_every_contour(tmp_path, axis):
    voxels = noisy_ball((9, 41, 2101), radius=15, centre=(4, 20, 2050))
    coords = {
        name: (name, start + step * np.arange(size), {"units": "um"})
        for name, start, step, size in zip("zyx", (5, -3, 100), (1, 0.5, 0.5), voxels.shape, strict=True)
    }
    path = tmp_path / "out.zarr"
    full = streamtrack.track(xr.DataArray(voxels, coords, ["z", "y", "x"]), path, sigma=0.7, axis=axis).contour.load()
    assert full.any()

    yaozarrs.validate_zarr_store(path)
    multiscale = zarr.open_group(path).attrs["ome"]["multiscales"][0]
    assert [entry["unit"] for entry in multiscale["axes"]] == ["micrometer"] * 3
    assert [entry["path"] for entry in multiscale["datasets"]] == ["contour", "s1/contour", "s2/contour"]
    for level, entry in enumerate(multiscale["datasets"][1:], start=1):
        stored = xr.open_zarr(path, group=f"s{level}").contour
        expected = full.coarsen(x=2**level, boundary="pad").max()
        np.testing.assert_array_equal(stored, expected)
        # The last cell is partial, so the mean of its coordinates is not its centre.
        np.testing.assert_allclose(stored.x[:-1], expected.x[:-1])
        scale, translation = entry["coordinateTransformations"]
        np.testing.assert_allclose(translation["translation"], [stored[name][0] for name in "zyx"])
        np.testing.assert_allclose(scale["scale"], [stored[name][1] - stored[name][0] for name in "zyx"])

"""Measurements, events, selection and filling."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import streamtrack
from streamtrack import InputError
from streamtrack.export import table_files, tables


@pytest.fixture
def table_of(tmp_path):
    def read(result, table, **criteria):
        streamtrack.export_result(result, tmp_path / "table.csv", table=table, overwrite=True, **criteria)
        return pd.read_csv(tmp_path / "table.csv")

    return read


@pytest.fixture(scope="module")
def named(mixed_result):
    """The rows of the four solids' surfaces."""
    rows = streamtrack.surface_table(mixed_result, largest=4).sort_values("area").itertuples()
    return dict(zip(["hole", "faint", "tube", "ball"], rows, strict=True))


def test_the_table_has_the_solids_sizes_and_flags(named):
    for name, radius, contrast in (("ball", 14, 1), ("hole", 7, 1), ("faint", 9, 0.5)):
        row = named[name]
        assert (row.closed, row.touches_border) == (True, False)
        assert (row.area, row.volume) == pytest.approx((4 * np.pi * radius**2, 4 / 3 * np.pi * radius**3), rel=0.07)
        assert (row.extent_z, row.extent_y, row.extent_x) == pytest.approx([2 * radius] * 3, abs=2)
        assert row.contrast == pytest.approx(contrast, rel=0.15)
    assert (named["tube"].closed, named["tube"].touches_border) == (False, True)
    assert np.isnan(named["tube"].volume)


@pytest.mark.parametrize(
    "solid",
    [
        lambda z, y, x: (abs(np.sqrt(z**2 + y**2 + x**2) - 14) < 1) & (x < 9),
        lambda z, y, x: (abs(np.sqrt(z**2 + y**2 + x**2) - 14) < 1) * np.clip(0.5 - z / 8, 0, 1),
    ],
    ids=["a hole in the side", "a bowl that fades"],
)
def test_a_membrane_with_an_opening_is_open(drawn, tracked, solid):
    result = tracked(drawn(solid, (40, 40, 40), noise=0.1), feature="bright-line", sigma=1.2)
    (row,) = streamtrack.surface_table(result, largest=1).itertuples()
    assert row.voxels > 500
    assert (row.closed, row.touches_border) == (False, False)


@pytest.mark.parametrize(("direction", "fork"), [(1, "split"), (-1, "merge")])
def test_a_forked_tube_is_one_surface_with_one_fork(drawn, tracked, table_of, direction, fork):
    tube = drawn(lambda z, y, x: np.hypot(abs(x) - 0.6 * np.maximum(z + 8, 0), y) < 7, (48, 28, 64))
    result = tracked(tube[::direction])
    table, events = streamtrack.surface_table(result), table_of(result, "events", largest=1)
    assert table.voxels.max() > 0.99 * table.voxels.sum()
    assert list(events.event) == ["birth", fork, "end"]
    assert list(events.slice) == pytest.approx([0, 28 if direction > 0 else 20, 47], abs=3)
    assert events.branches[1] == 2


def test_slices_have_the_balls_cross_sections(mixed_result, named, table_of):
    slices = table_of(mixed_result, "slices", ids=named["ball"].id)[3:-3]
    radii = np.sqrt(14**2 - (slices.centroid_z - 21.8) ** 2)
    assert np.allclose(slices.area, np.pi * radii**2, rtol=0.07)
    assert np.allclose(slices.perimeter, 2 * np.pi * radii, rtol=0.05)
    assert np.allclose(slices[["centroid_y", "centroid_x"]], (21.8, 20.8), atol=0.5)


def test_contours_are_ordered_closed_and_finer_than_a_pixel(mixed_result, named, table_of):
    contours = table_of(mixed_result, "contours", ids=named["ball"].id)
    assert contours.closed.all()
    assert np.abs(np.linalg.norm(contours[["z", "y", "x"]].values - (21.8, 21.8, 20.8), axis=1) - 14).mean() < 0.1
    for _, line in contours.groupby(["slice", "contour"]):
        assert np.linalg.norm(np.diff(line[["y", "x"]], axis=0), axis=1).max() < 1.5


@pytest.mark.parametrize("table", tables.TABLES)
def test_parquet_written_in_pieces_equals_csv(mixed_result, table_of, tmp_path, monkeypatch, table):
    expected = table_of(mixed_result, table)
    monkeypatch.setattr(table_files, "GROUP_VALUES", 1)
    streamtrack.export_result(mixed_result, tmp_path / "table.parquet", table=table)
    assert len(expected) >= 4
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "table.parquet"), expected, check_dtype=False)


@pytest.mark.parametrize(
    ("criteria", "names"),
    [
        ({"min_area": 1300}, {"ball", "tube"}),
        ({"min_volume": 2000}, {"ball", "faint"}),
        ({"min_contrast": 0.75, "min_area": 100}, {"ball", "hole", "tube"}),
        ({"closed": False, "largest": 1}, {"tube"}),
    ],
)
def test_selection_keeps_only_what_meets_the_criteria(mixed_result, named, criteria, names):
    ids, selected = sorted(named[name].id for name in names), streamtrack.select_surfaces(mixed_result, **criteria)
    assert list(streamtrack.surface_table(selected).id) == ids
    assert np.array_equal(selected.contour, mixed_result.contour.where(mixed_result.surface.isin(ids), 0))
    assert selected.contour.dtype == np.uint8


def test_filling_gives_the_innermost_closed_surface_and_leaves_out_the_open(mixed_result, named):
    filled = streamtrack.fill_surfaces(mixed_result, min_area=100)
    z, y, x = np.indices(filled.shape) - np.array([21.8, 21.8, 44.8])[:, None, None, None]
    truth = np.zeros(filled.shape, np.uint32)
    for name, dz, dx, radius in (("ball", 0, -24, 14), ("hole", 0, -24, 7), ("faint", 5, 6, 9)):
        truth[(z - dz) ** 2 + y**2 + (x - dx) ** 2 < radius**2] = named[name].id
    wrong = filled.values != truth
    assert wrong.sum() < 0.03 * np.count_nonzero(truth)
    assert not ndimage.binary_erosion(wrong).any()
    assert "left out 1 open surface" in filled.attrs["summary"]
    with pytest.raises(InputError, match="is open"):
        streamtrack.fill_surfaces(mixed_result, ids=[named["ball"].id, named["tube"].id])
    with pytest.raises(InputError, match=r"none is closed.*streamtrack segment"):
        streamtrack.fill_surfaces(mixed_result, closed=False)


def test_intensities_are_those_inside_closed_surfaces(mixed, mixed_result, named):
    means = streamtrack.surface_table(mixed_result, intensity=mixed, largest=4).set_index("id").mean_intensity
    found = [means[named[name].id] for name in ("ball", "faint", "hole", "tube")]
    assert found == pytest.approx([1, 0.5, 0, np.nan], abs=0.12, nan_ok=True)


@pytest.mark.parametrize(
    ("criteria", "message"),
    [
        ({"ids": [999]}, "no surface 999"),
        ({"ids": "1"}, "whole number"),
        ({"largest": 0}, "1 or more"),
        ({"min_area": float("nan")}, "0 or more"),
        ({"closed": "yes"}, "True, False"),
        ({"min_size": 3}, "no option 'min_size'"),
    ],
)
def test_bad_criteria_are_refused(mixed_result, criteria, message):
    with pytest.raises(InputError, match=message):
        streamtrack.surface_table(mixed_result, **criteria)


def test_results_without_whole_stored_surfaces_are_refused(mixed, mixed_result, tmp_path):
    for result, message in (
        (streamtrack.track(mixed[:3], sigma=1), "not in a store"),
        (streamtrack.track(mixed[:3], tmp_path / "plain.zarr", sigma=1), "--fields surface"),
        (mixed_result.isel(z=slice(10)), "a cut of a result"),
    ):
        with pytest.raises(InputError, match=message):
            streamtrack.surface_table(result)


def test_a_one_sided_membrane_is_open_and_has_points_but_no_shape(drawn, tracked, table_of, tmp_path):
    def moebius_band(z, y, x):
        radial, half_turn = np.hypot(z, x) - 22, np.arctan2(z, x) / 2
        across = radial * np.cos(half_turn) + y * np.sin(half_turn)
        return (abs(across) < 1) & (np.hypot(radial, y) < 9)

    result = tracked(drawn(moebius_band, (70, 28, 70), noise=0.05), feature="bright-line", sigma=1.2, contrast=0.2)
    assert len(table_of(result, "points", largest=1)) == streamtrack.surface_table(result).voxels.max()
    assert table_of(result, "contours", largest=1).empty
    with pytest.raises(InputError, match="1 left out as branching membranes"):
        streamtrack.export_result(result, tmp_path / "band.ply", largest=1)

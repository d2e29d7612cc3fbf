"""Tables and meshes of followed regions."""

import numpy as np
import pandas as pd
import pytest
import trimesh
from skimage.measure import regionprops

import streamtrack


def followed(solid, drawn, folder, spacing, axis="z"):
    """Regions that are painted on every slice, and so are exactly the solid's values."""
    painted = np.rint(drawn(solid, (54, 54, 76), spacing, noise=0) - 1e-3).astype(np.uint8)
    painted[painted > 0] = np.where(np.indices(painted.shape)[2] < 58, 7, 200)[painted > 0]
    image = np.random.default_rng(0).normal(painted > 0, 0.05)
    return streamtrack.follow(image, painted, folder / "regions.zarr", spacing=spacing, axis=axis)


def ball_and_rod(z, y, x):
    return (z**2 + y**2 + (x + 10) ** 2 < 21**2) | (np.hypot(y, x - 28) < 5)


@pytest.mark.parametrize(("spacing", "axis"), [((1, 1, 1), "y"), ((3, 1, 1), "z")])
def test_regions_are_measured_and_meshed(drawn, tmp_path, spacing, axis):
    result = followed(ball_and_rod, drawn, tmp_path, spacing, axis)
    table, region = streamtrack.surface_table(result), result.region.values
    assert list(table.id) == [7, 200]
    assert list(table.touches_border) == [False, True]
    for row, expected in zip(table.itertuples(), regionprops(region, spacing=spacing), strict=True):
        assert (row.volume, row.centroid_z, row.centroid_y, row.centroid_x) == pytest.approx(
            (expected.area, *expected.centroid)
        )
        assert (row.extent_z, row.extent_y, row.extent_x) == pytest.approx(np.multiply(expected.image.shape, spacing))
    assert np.array_equal(streamtrack.fill_surfaces(result), region)

    streamtrack.export_result(result, tmp_path / "both.ply")
    rod, ball = sorted(trimesh.load(tmp_path / "both.ply", process=False).split(), key=lambda mesh: mesh.volume)
    assert rod.is_volume
    assert ball.is_volume
    area, volume = 4 * np.pi * 21**2, 4 / 3 * np.pi * 21**3
    assert (ball.area, table.area[0], ball.volume) == pytest.approx((area, area, volume), rel=0.02)

    for name in ("slices", "points"):
        streamtrack.export_result(result, tmp_path / f"{name}.csv", table=name, ids=[7])
    slices, points = pd.read_csv(tmp_path / "slices.csv"), pd.read_csv(tmp_path / "points.csv")
    assert slices.voxels.sum() == (region == 7).sum()
    assert slices.perimeter.max() == pytest.approx(2 * np.pi * 21, rel=0.02)
    outward = (points[["z", "y", "x"]].values - (26.8, 26.8, 27.8)) / 21
    assert (outward * points[["normal_z", "normal_y", "normal_x"]].values).sum(axis=1).mean() == pytest.approx(
        1, abs=0.02
    )


def test_a_standing_ring_splits_and_merges(drawn, tmp_path):
    result = followed(lambda z, y, x: (np.hypot(z, x + 10) - 16) ** 2 + y**2 < 36, drawn, tmp_path, (1, 1, 1))
    streamtrack.export_result(result, tmp_path / "events.csv", table="events")
    assert list(pd.read_csv(tmp_path / "events.csv").event) == ["birth", "split", "merge", "end"]

"""Meshes and point clouds, read back by trimesh."""

import nibabel
import numpy as np
import pytest
import trimesh

import streamtrack
from streamtrack.objects import tasks
from streamtrack.objects.surfaces import implicit


def ball(radius):
    return lambda z, y, x: z**2 + y**2 + x**2 < radius**2


def exported(result, path, **options):
    streamtrack.export_result(result, path, **options)
    # Only STL, which has no vertex numbers, may have its vertices merged by the reader.
    return trimesh.load(path, process=path.suffix == ".stl")


def assert_one_solid(mesh, euler_number=2):
    assert mesh.is_volume
    assert (mesh.body_count, mesh.euler_number) == (1, euler_number)


@pytest.mark.parametrize(("spacing", "axis"), [((1, 1, 1), "z"), ((3, 1, 1), "z"), ((3, 1, 1), "x")])
def test_a_noisy_ball_is_one_watertight_mesh_of_the_right_size(drawn, tracked, tmp_path, spacing, axis):
    result = tracked(drawn(ball(22), (60, 56, 56), spacing, noise=0.25), spacing=spacing, axis=axis)
    mesh, row = exported(result, tmp_path / "ball.ply"), streamtrack.surface_table(result, closed=True, largest=1)
    area, volume, centre = 4 * np.pi * 22**2, 4 / 3 * np.pi * 22**3, (27.8, 27.8, 29.8)
    assert_one_solid(mesh)
    assert (mesh.area, mesh.volume) == pytest.approx((area, volume), rel=0.02)
    assert mesh.center_mass == pytest.approx(centre, abs=0.15)
    assert np.linalg.norm(mesh.vertices - centre, axis=1).std() < 0.2 * max(spacing)
    assert (row.area.item(), row.volume.item()) == pytest.approx((mesh.area, mesh.volume), rel=1e-5)
    assert row[["centroid_x", "centroid_y", "centroid_z"]].values[0] == pytest.approx(centre, abs=0.8)


@pytest.mark.parametrize("axis", ["z", "y"])
def test_a_torus_has_euler_number_zero_lying_or_standing(drawn, tracked, tmp_path, axis):
    torus = drawn(lambda z, y, x: (np.hypot(y, x) - 18) ** 2 + z**2 < 64, (28, 64, 64))
    mesh = exported(tracked(torus, axis=axis), tmp_path / "torus.ply")
    assert_one_solid(mesh, euler_number=0)
    assert mesh.volume == pytest.approx(2 * np.pi**2 * 18 * 64, rel=0.03)


def test_flat_caps_are_closed_and_counted(drawn, tracked, tmp_path):
    result = tracked(drawn(lambda z, y, x: (np.hypot(y, x) < 16) & (abs(z) < 10), (34, 44, 44)))
    mesh, area = exported(result, tmp_path / "can.ply"), 2 * np.pi * 16 * (16 + 20)
    assert_one_solid(mesh)
    assert (mesh.area, streamtrack.surface_table(result).area.max()) == pytest.approx((area, area), rel=0.05)


def test_a_closed_membrane_is_given_an_outside(drawn, tracked, tmp_path):
    membrane = drawn(lambda z, y, x: abs(np.sqrt(z**2 + y**2 + x**2) - 15) < 1, (44, 44, 44), noise=0.05)
    mesh = exported(tracked(membrane, feature="bright-line", sigma=1.2), tmp_path / "cell.ply", largest=1)
    assert_one_solid(mesh)
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.05)


@pytest.mark.parametrize("kind", ["ply", "stl", "obj"])
def test_every_format_holds_the_same_solids_however_they_are_cut(mixed_result, tmp_path, monkeypatch, kind):
    whole = exported(mixed_result, tmp_path / "whole.ply", closed=True, min_volume=100)
    monkeypatch.setattr(tasks, "BATCH", (4, 8, 8))
    monkeypatch.setattr(implicit, "TILE", 13)
    monkeypatch.setattr(implicit, "SOLVED_VOXELS", 5000)
    cut = exported(mixed_result, tmp_path / f"cut.{kind}", closed=True, min_volume=100)
    assert cut.is_volume
    assert (cut.body_count, len(cut.faces)) == (3, len(whole.faces))
    assert (cut.area, cut.volume) == pytest.approx((whole.area, whole.volume), rel=1e-5)


def test_an_open_surface_stays_open_and_is_said_to(mixed_result, tmp_path):
    summary = streamtrack.export_result(mixed_result, tmp_path / "tube.ply", closed=False, largest=1)
    tube = trimesh.load(tmp_path / "tube.ply", process=False)
    assert "1 open" in summary
    assert not tube.is_watertight
    assert tube.euler_number == 0
    assert tube.area == pytest.approx(2 * np.pi * 6 * 43, rel=0.04)


def test_an_open_surface_is_one_sheet_through_any_tiles(mixed_result, tmp_path, monkeypatch):
    whole = exported(mixed_result, tmp_path / "whole.ply", closed=False, largest=1)
    monkeypatch.setattr("streamtrack.objects.surfaces.tracked.TILE", (8, 11, 13))
    cut = exported(mixed_result, tmp_path / "cut.ply", closed=False, largest=1)
    assert (len(cut.vertices), len(cut.faces)) == (len(whole.vertices), len(whole.faces))
    assert cut.area == pytest.approx(whole.area, rel=1e-6)


def test_meshes_and_points_lie_where_a_mirrored_scan_puts_the_object(drawn, tracked, tmp_path):
    affine = np.array([[0, 0.5, 0, 10], [0.5, 0, 0, -40], [0, 0, 0.5, 7], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(drawn(ball(12), (36, 40, 44), noise=0.1).T, affine), tmp_path / "ball.nii")
    result, index = tracked(tmp_path / "ball.nii", axis="y"), (21.8, 19.8, 17.8)
    centre = (affine @ [*index, 1])[:3]
    mesh = exported(result, tmp_path / "mesh.ply", ras=True)
    assert_one_solid(mesh)
    assert mesh.center_mass == pytest.approx(centre, abs=0.05)
    cloud = exported(result, tmp_path / "cloud.ply", table="points", largest=1, ras=True)
    stored, outward = cloud.metadata["_ply_raw"]["vertex"]["data"], (cloud.vertices - centre) / 6
    assert np.linalg.norm(outward, axis=1).mean() == pytest.approx(1, abs=0.01)
    assert np.mean(sum(stored[f"n{name}"] * outward[:, at] for at, name in enumerate("xyz"))) > 0.97


def test_an_object_that_is_too_wide_is_refused(mixed_result, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_SIDE", 20)
    with pytest.raises(streamtrack.InputError, match="at most 20 x 20"):
        streamtrack.export_result(mixed_result, tmp_path / "mesh.ply")
    assert not list(tmp_path.iterdir())


def test_scanner_coordinates_need_a_scan(mixed_result, tmp_path):
    with pytest.raises(streamtrack.InputError, match="no scanner coordinates"):
        streamtrack.export_result(mixed_result, tmp_path / "mesh.ply", ras=True)

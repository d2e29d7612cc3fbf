"""Tables and meshes of any label volume, against scikit-image, scipy, trimesh and solids of known size."""

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import trimesh
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import regionprops

import streamtrack
from streamtrack import InputError, export_result, surface_table
from streamtrack.cli import main
from streamtrack.objects.labels import inscribed, tiling, volume, work

SPACING = (2.0, 0.5, 0.75)


def blobs(shape=(24, 50, 60), seed=0):
    """Touching objects of all sizes, some at the faces, with sparse ids; and an image of them."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    labels = ndimage.label(field > 0.02)[0] * 14
    labels[:, :, shape[2] // 2 :] += 7 * (labels[:, :, shape[2] // 2 :] > 0)
    return labels.astype(np.uint32), rng.normal(1e6, 3, shape) + labels


def ball(radius, spacing=(1, 1, 1)):
    axes = np.ix_(*(np.arange(-radius - 2 * step, radius + 2 * step, step) + 0.3 * step for step in spacing))
    return (sum(axis**2 for axis in axes) < radius**2).astype(np.uint8), [-axis.min() for axis in axes]


def mesh_of(labels, path, **options):
    export_result(labels, path, overwrite=True, **options)
    return trimesh.load(path, process=path.suffix == ".stl")


def small_tiles(patch, tile=(7, 16, 20)):
    patch.setattr(tiling, "TILE", tile)
    patch.setattr(tiling, "LEAST_EDGE", 8)
    patch.setattr(work, "MESH_VERTICES", 9000)


def test_the_table_agrees_with_regionprops_and_scipy():
    labels, image = blobs()
    table = surface_table(labels, intensity=image, spacing=SPACING)
    expected = regionprops(labels, image, spacing=SPACING)
    assert list(table.id) == [each.label for each in expected] and len(table) > 5
    for row, each in zip(table.itertuples(), expected, strict=True):
        assert (row.volume, row.centroid_z, row.centroid_y, row.centroid_x) == pytest.approx(
            (each.area, *each.centroid)
        )
        assert (row.first_slice, row.last_slice + 1) == each.bbox[::3]
        assert row.equivalent_diameter == pytest.approx(each.equivalent_diameter_area)
        assert row.touches_border == (0 in each.bbox[:3] or np.equal(each.bbox[3:], labels.shape).any())
        assert (row.mean_intensity, row.min_intensity, row.max_intensity, row.std_intensity) == pytest.approx(
            (each.intensity_mean, each.intensity_min, each.intensity_max, each.intensity_std), rel=1e-9
        )
        distances = ndimage.distance_transform_edt(np.pad(each.image, 1), SPACING)
        assert row.inscribed_diameter == pytest.approx(2 * distances.max(), rel=1e-6)
        if min(each.image.shape) > 2:
            lengths = (each.axis_major_length, each.axis_minor_length)
            assert (row.axis_major_length, row.axis_minor_length) == pytest.approx(lengths)
            direction = np.linalg.eigh(each.inertia_tensor)[1][:, 0]
            assert abs(direction @ (row.axis_major_z, row.axis_major_y, row.axis_major_x)) == pytest.approx(1)


@pytest.mark.parametrize(("spacing", "error"), [((1, 1, 1), 0.01), ((3, 1, 1), 0.015), ((1, 2, 1), 0.015)])
def test_a_ball_has_its_sizes_and_its_mesh_lies_on_it(tmp_path, spacing, error):
    labels, centre = ball(20, spacing)
    (row,) = surface_table(labels, spacing=spacing).itertuples()
    assert (row.area, row.volume, row.sphericity) == pytest.approx((1600 * np.pi, 32000 / 3 * np.pi, 1), rel=error)
    assert (row.axis_major_length, row.axis_minor_length) == pytest.approx((40, 40), rel=0.01)
    assert row.inscribed_diameter == pytest.approx(40, abs=max(spacing) + 0.5)
    distances = np.linalg.norm(mesh_of(labels, tmp_path / "a.ply", spacing=spacing).vertices - centre[::-1], axis=1)
    assert np.sqrt(np.mean((distances - 20) ** 2)) < 0.13 * max(spacing)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 30), (2, 2, 30), (3, 3, 30), (1, 20, 20), (9, 9, 9), None])
@pytest.mark.parametrize("margin", [0, 2])
def test_thin_things_have_one_volume_and_one_area(tmp_path, shape, margin):
    labels = np.pad(np.ones(shape, np.uint8) if shape else np.eye(20, dtype=np.uint8)[None], margin)
    mesh = mesh_of(labels, tmp_path / "a.ply")
    (row,) = surface_table(labels).itertuples()
    assert mesh.is_volume and mesh.body_count == 1
    assert mesh.volume == pytest.approx(labels.sum(), rel=0.03)
    assert mesh.area == pytest.approx(row.area, rel=1e-5)


@pytest.mark.parametrize("kind", ["ply", "stl", "obj"])
def test_any_voxels_give_watertight_meshes_through_any_tiles(tmp_path, monkeypatch, kind):
    labels = np.random.default_rng(0).integers(0, 3, (10, 20, 24), np.uint8)
    whole = mesh_of(labels, tmp_path / "whole.ply", ids=1)
    small_tiles(monkeypatch)
    cut = mesh_of(labels, tmp_path / f"cut.{kind}", ids=1)
    assert cut.is_volume and len(cut.faces) == len(whole.faces)
    assert (cut.area, cut.volume) == pytest.approx((whole.area, whole.volume), rel=1e-6)
    assert cut.volume == pytest.approx((labels == 1).sum(), rel=0.03)


@settings(max_examples=4, deadline=None)
@given(tile=st.tuples(st.integers(8, 20), st.integers(17, 40), st.integers(17, 40)), depth=st.sampled_from([1, 2, 3]))
def test_tiles_change_nothing_but_rounding(tile, depth):
    labels, image = blobs()
    options = {"intensity": image, "spacing": (depth, 1, 1)}
    whole = surface_table(labels, **options)
    with pytest.MonkeyPatch.context() as patch:
        small_tiles(patch, tile)
        patch.setattr(volume, "OUTCOME_SHARE", 0)
        cut = surface_table(labels, **options)
    pd.testing.assert_frame_equal(cut.filter(regex="^(?!axis)"), whole.filter(regex="^(?!axis)"), rtol=1e-9)
    assert cut.area.equals(whole.area)


@pytest.mark.parametrize("name", ["a.parquet", "a.ply"])
def test_chunks_workers_memory_and_a_cluster_give_the_same_bytes(tmp_path, cluster, name):
    labels = np.tile(blobs((6, 50, 60))[0], (1, 5, 4))
    export_result(labels, tmp_path / name, workers=1)
    zarr.create_array(tmp_path / "labels.zarr", data=labels, chunks=(4, 70, 33))
    for options in ({"workers": 2, "memory": "500MB"}, {"scheduler": cluster.scheduler_address}):
        export_result(tmp_path / "labels.zarr", tmp_path / f"other-{name}", overwrite=True, **options)
        assert (tmp_path / f"other-{name}").read_bytes() == (tmp_path / name).read_bytes()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 40)] * 3), st.tuples(*[st.sampled_from([0.3, 1.0, 4.0])] * 3), st.integers(0, 99))
def test_inscribed_balls_are_scipys_in_any_groups(shape, spacing, seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 5))
    labels = ndimage.label(field >= np.quantile(field, rng.random() ** 2))[0]
    labels[:, shape[1] // 2 :] *= 2  # so that objects touch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inscribed, "GROUP_VOXELS", rng.choice([3000, 1e6]))
        table = surface_table(labels, spacing=spacing)
    expected = [ndimage.distance_transform_edt(np.pad(each.image, 1), spacing).max() for each in regionprops(labels)]
    np.testing.assert_allclose(table.inscribed_diameter / 2, expected, rtol=1e-6)


def test_chosen_ids_have_the_rows_of_the_whole_table(monkeypatch):
    labels, image = blobs()
    small_tiles(monkeypatch)
    table = surface_table(labels, intensity=image, spacing=SPACING)
    chosen = surface_table(labels, intensity=image, spacing=SPACING, ids=table.id[::3].tolist())
    pd.testing.assert_frame_equal(chosen, table[::3].reset_index(drop=True), check_exact=True)


def test_an_object_too_large_for_memory_has_the_same_inscribed_ball(monkeypatch):
    labels = np.pad(ball(50)[0], ((0, 0), (0, 9), (0, 0)))
    labels[50, 60, 70] = 2
    expected = surface_table(labels).inscribed_diameter
    monkeypatch.setattr(inscribed, "VOXEL_BYTES", 2000)
    assert surface_table(labels).inscribed_diameter.equals(expected)


def test_slices_contours_and_points_describe_the_same_surface(tmp_path, monkeypatch):
    labels = blobs((10, 40, 44))[0]
    small_tiles(monkeypatch)
    tables = {}
    for name in ("slices", "contours", "points"):
        export_result(labels, tmp_path / f"{name}.csv", table=name)
        tables[name] = pd.read_csv(tmp_path / f"{name}.csv")
    assert tables["contours"].closed.all()
    steps = tables["contours"].groupby(["id", "slice", "contour"])[["y", "x"]].diff()
    lengths = np.hypot(steps.y, steps.x).groupby([tables["contours"].id, tables["contours"].slice]).sum()
    for row in tables["slices"].itertuples():
        assert row.area == (labels[row.slice] == row.id).sum()
        assert row.perimeter == pytest.approx(lengths[row.id, row.slice], rel=1e-5)
    assert len(tables["points"]) == len(mesh_of(labels, tmp_path / "a.ply").vertices)


@pytest.mark.parametrize(("dtype", "ids"), [("u8", [3, 2**40, 2**63 + 1]), ("f4", [1, 5, 70000]), ("i2", [1, 2, 300])])
def test_ids_may_be_sparse_huge_or_floats(dtype, ids):
    labels = np.zeros((4, 9, 9), dtype)
    for at, value in enumerate(ids):
        labels[1, at, : at + 1] = value
    table = surface_table(labels)
    assert (table.id.tolist(), table.voxels.tolist()) == (ids, [1, 2, 3])
    assert surface_table(labels, ids=ids[-1]).voxels.tolist() == [3]


def test_each_channel_has_its_columns_and_missing_values_are_left_out(tmp_path):
    labels = np.zeros((3, 6, 6), np.uint16)
    labels[1, 1:3, 1] = 4
    image = np.stack([labels * 2.0, labels * 3.0])
    image[1, 1, 1, 1] = np.nan
    tifffile.imwrite(tmp_path / "masks.tif", labels, photometric="minisblack")
    metadata = {"axes": "CZYX", "Channel": {"Name": ["DAPI", "GFP, 2"]}}
    tifffile.imwrite(tmp_path / "in.ome.tif", image, photometric="minisblack", metadata=metadata)
    words = ["export", tmp_path / "masks.tif", tmp_path / "a.csv", "--intensity", tmp_path / "in.ome.tif"]
    assert main(list(map(str, words))) == 0
    assert pd.read_csv(tmp_path / "a.csv")[["mean_intensity_DAPI", "min_intensity_GFP, 2"]].values.tolist() == [[8, 12]]
    assert surface_table(labels, intensity=image).max_intensity_1.item() == 12
    assert surface_table(labels, intensity=tmp_path / "in.ome.tif", channel="DAPI").mean_intensity.item() == 8
    assert surface_table(labels, intensity={"a": image[0], "b": image[1]}).std_intensity_b.item() == 0


def test_a_result_is_measured_as_it_is_now_with_the_crop_of_its_input(tmp_path):
    mask = np.pad(ball(8)[0], 4)
    image = np.random.default_rng(0).normal(mask * 100.0, 5)
    result = streamtrack.follow(image, mask, tmp_path / "a.zarr", crop="2:,1:,:")
    zarr.open_array(tmp_path / "a.zarr/region", mode="r+")[0, :2, :3] = 9
    table = surface_table(result, intensity=image)
    assert (table.id.tolist(), table.voxels[1]) == ([1, 9], 6)
    assert table.mean_intensity[0] == pytest.approx(100, rel=0.1)
    assert surface_table(result.assign(region=result.region.where(result.region == 9, 0))).id.tolist() == [9]


def test_phases_have_their_shares_and_only_their_real_interfaces(tmp_path):
    image = np.random.default_rng(0).normal(100, 5, (30, 40, 60))
    image[..., 20:] += 100
    result = streamtrack.segment(image, phases=2, spacing=(0.5, 0.5, 0.5))
    export_result(result, tmp_path / "a.csv", table="phases")
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.volume_share.tolist() == pytest.approx([1 / 3, 2 / 3], abs=0.01)
    assert table.specific_surface.tolist() == pytest.approx([1 / 10, 1 / 20], rel=0.04)
    assert table.surface_density.tolist() == pytest.approx([1 / 30] * 2, rel=0.04)
    assert sorted(surface_table(result, largest=2).phase) == [1, 2]


def test_sizes_on_a_sheared_grid_are_the_true_ones(tmp_path):
    affine = nibabel.affines.from_matvec(np.array([[0.8, 0, 0], [0, 0.9, 0.7], [0, 0, 1.2]]), [-20, -36, -20])
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((50, 56, 34)), 0, -1))
    nibabel.Nifti1Image((np.linalg.norm(world, axis=-1) < 15).astype(np.uint8), affine).to_filename(tmp_path / "a.nii")
    (row,) = surface_table(tmp_path / "a.nii").itertuples()
    assert (row.area, row.volume) == pytest.approx((900 * np.pi, 4500 * np.pi), rel=0.015)
    assert (row.axis_major_length, row.axis_minor_length) == pytest.approx((30, 30), rel=0.01)
    assert mesh_of(tmp_path / "a.nii", tmp_path / "a.ply").area == pytest.approx(row.area, rel=1e-5)


def test_an_empty_volume_has_an_empty_table():
    empty = surface_table(xr.DataArray(np.zeros((3, 5, 5), np.uint8), dims=("z", "y", "x")))
    assert empty.empty and list(empty) == list(surface_table(np.ones((3, 5, 5), np.uint8)))


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (0.5, {}, "no label volume"),
        (-1, {}, "holds the label -1"),
        (1, {"intensity": np.zeros((3, 5, 6))}, "labels' shape"),
        (1, {"min_contrast": 1}, "no contrast"),
        (1, {"ids": [-2]}, "no region -2"),
        (1, {"memory": "301MB"}, "needs at least"),
    ],
)
def test_what_cannot_be_measured_is_refused(value, options, message):
    with pytest.raises(InputError, match=message):
        surface_table(np.full((3, 5, 5), value), **options)

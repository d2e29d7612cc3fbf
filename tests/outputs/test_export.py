import errno
import shutil
from collections import Counter
from functools import partial

import mrcfile
import nibabel
import nrrd
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
import trimesh
import xarray as xr
from outputs.stacks import noisy_ball
from scipy.spatial.transform import Rotation

import streamtrack
from streamtrack import InputError, StreamtrackError, export_result
from streamtrack.cli import main
from streamtrack.core.geometry import Geometry
from streamtrack.execute.pool import local_pool
from streamtrack.export import images, rows
from streamtrack.export.files import new_file
from streamtrack.export.tables import TABLES
from streamtrack.io.volume import open_volume


def affine_of(matrix):
    return nibabel.affines.from_matvec(matrix, [31.5, -20.25, 7])


OBLIQUE = affine_of(Rotation.from_euler("xyz", [16, -9, 30], degrees=True).as_matrix() @ np.diag([0.8, 0.9, 1.5]))
FLIPPED = affine_of(np.diag([-0.8, 0.9, 1.5]))
SAGITTAL = affine_of(np.array([[0, 0, 1.5], [-0.8, 0, 0], [0, 0.9, 0]]))
SHEARED = affine_of(np.array([[0.8, 0, 0], [0, 0.9, 0.4], [0, 0, 1.5]]))


def save_nifti(path, affine, unit="mm"):
    image = nibabel.Nifti1Image(noisy_ball().T, affine)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two balls in nanometres, with an origin, a vector field and ids."""
    voxels = np.concatenate([noisy_ball((28, 40, 36)), noisy_ball((28, 40, 24), radius=6, seed=1)], axis=2)
    coords = {
        name: (name, start + step * np.arange(size), {"units": "nm"})
        for name, start, step, size in zip("zyx", (100, 200, 300), (50, 40, 45), voxels.shape, strict=True)
    }
    path = tmp_path_factory.mktemp("export") / "balls.zarr"
    streamtrack.track(xr.DataArray(voxels, coords, ("z", "y", "x")), path, sigma=55, fields=["normal", "surface"])
    return path


@pytest.mark.parametrize(
    ("affine", "axis", "unit"),
    [(OBLIQUE, "z", "mm"), (OBLIQUE, "x", "micron"), (FLIPPED, "y", "mm"), (SAGITTAL, "z", "unknown")],
)
def test_nifti_of_a_crop_overlays_its_input(tmp_path, affine, axis, unit):
    source = save_nifti(tmp_path / "in.nii", affine, unit)
    result = streamtrack.track(source, tmp_path / "out.zarr", sigma=1.2, axis=axis, crop="1:23,5:38,7:48")
    assert main(["export", str(tmp_path / "out.zarr"), str(tmp_path / "out.NII.GZ")]) == 0
    shutil.move(tmp_path / "out.NII.GZ", tmp_path / "moved.nii.gz")
    exported, expected = nibabel.load(tmp_path / "moved.nii.gz"), nibabel.load(source).slicer[7:48, 5:38, 1:23]
    assert result.contour.any()
    np.testing.assert_array_equal(exported.dataobj, result.contour.T)
    np.testing.assert_allclose(exported.get_sform(coded=True)[0], expected.affine, atol=1e-4)
    assert exported.header.get_xyzt_units()[0] == unit


def test_a_sheared_affine_is_kept_and_no_quaternion_contradicts_it(tmp_path):
    export_result(streamtrack.track(save_nifti(tmp_path / "in.nii", SHEARED), sigma=1.2), tmp_path / "out.nii")
    exported = nibabel.load(tmp_path / "out.nii")
    np.testing.assert_allclose(exported.affine, SHEARED, atol=1e-5)
    assert exported.header["qform_code"] == 0


def test_nifti_without_an_affine_has_the_spacing_and_origin_in_a_unit_that_it_knows(store, tmp_path):
    export_result(store, tmp_path / "normal.nii", variable="normal")
    exported = nibabel.load(tmp_path / "normal.nii")
    np.testing.assert_array_equal(exported.dataobj, streamtrack.open_result(store).normal.T)
    np.testing.assert_allclose(exported.affine[:3], [[-0.045, 0, 0, -0.3], [0, -0.04, 0, -0.2], [0, 0, 0.05, 0.1]])
    assert exported.header.get_xyzt_units()[0] == "micron"


@pytest.mark.parametrize(("variable", "axes"), [("contour", "ZYX"), ("surface", "ZYX"), ("normal", "CZYX")])
def test_ome_tiff_has_the_voxels_and_their_size(store, tmp_path, variable, axes):
    export_result(store, tmp_path / "out.ome.tif", variable=variable)
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        assert file.series[0].axes == axes
        np.testing.assert_array_equal(file.asarray(), streamtrack.open_result(store)[variable])
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [pixels[f"PhysicalSize{name}"] for name in "ZYX"] == [50, 40, 45]
    assert [pixels["Plane"][2][f"Position{name}"] for name in "ZYX"] == [200, 200, 300]
    assert pixels["PhysicalSizeXUnit"] == pixels["Plane"][0]["PositionZUnit"] == "nm"


def test_a_cut_dataset_is_exported_where_it_lies(store, tmp_path):
    cut = streamtrack.open_result(store).isel(z=slice(4, 20), x=slice(10, 50))
    export_result(cut, tmp_path / "cut.ome.tif")
    assert open_volume(tmp_path / "cut.ome.tif").geometry == Geometry((50, 40, 45), (300, 200, 750), "nanometer")
    with pytest.raises(InputError, match="not a run of voxels along y"):
        export_result(cut.isel(y=slice(None, None, 2)), tmp_path / "strided.nii")


@pytest.mark.parametrize("spacing", [None, (3, 2, 1)])
def test_ome_tiff_claims_no_size_or_unit_that_the_input_lacked(tmp_path, spacing):
    export_result(streamtrack.track(noisy_ball(), spacing=spacing, sigma=2), tmp_path / "out.ome.tif")
    geometry = open_volume(tmp_path / "out.ome.tif").geometry
    assert (geometry.spacing, geometry.unit, geometry.spacing_known) == (spacing or (1, 1, 1), None, bool(spacing))


class Chunked:
    """An array that counts how often each of its chunks is decoded."""

    def __init__(self, voxels, chunks):
        self.voxels, self.chunks, self.shape, self.dtype = voxels, chunks, voxels.shape, voxels.dtype
        self.decoded, self.largest_read = Counter(), 0

    def read(self, box):
        self.decoded.update({tuple(at) for at in (np.mgrid[box].reshape(len(box), -1).T // self.chunks).tolist()})
        self.largest_read = max(self.largest_read, self.voxels[box].nbytes)
        return self.voxels[box].copy()


@pytest.mark.parametrize("budget", [1, 3000, 20_000])
def test_slices_stream_in_bounded_reads_that_decode_each_chunk_once(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(rows, "READ_BYTES", budget)
    array = Chunked(np.random.default_rng(0).random((3, 11, 23, 19), np.float32), (1, 4, 5, 8))
    assert b"".join(rows.strips(array, tmp_path, local_pool())) == array.voxels.tobytes()
    assert set(array.decoded.values()) == {1}
    assert array.largest_read <= max(budget, 4 * 5 * 8 * 4)


def test_an_axis_too_long_for_nifti_1_gives_nifti_2(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 3, (1, 2, 40_000), dtype=np.uint8)
    images.write_nifti(Chunked(voxels, (1, 1, 1000)), Geometry(), tmp_path / "long.nii", local_pool())
    np.testing.assert_array_equal(nibabel.load(tmp_path / "long.nii").dataobj, voxels.T)


def test_criteria_choose_the_surfaces_of_images_and_tables(store, tmp_path):
    for name, options in {"filled.nii": ["--variable", "filled"], "contour.nii": [], "table.csv": []}.items():
        assert main(["export", str(store), str(tmp_path / name), "--largest", "1", "--closed", *options]) == 0
    filled, contour = (np.asarray(nibabel.load(tmp_path / f"{name}.nii").dataobj).T for name in ("filled", "contour"))
    assert np.count_nonzero(filled) == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.1)
    assert contour[..., :36].any()
    assert not contour[..., 36:].any()
    assert pd.read_csv(tmp_path / "table.csv").id.tolist() == [filled.max()]


@pytest.mark.parametrize(
    ("name", "table"),
    [(f"a.{kind}", None) for kind in ("nii", "nii.gz", "ome.tif", "parquet", "ply", "stl", "obj")]
    + [("a.ply", "points")]
    + [("a.csv", table) for table in TABLES],
)
def test_any_file_is_replaced_on_request_and_none_without(store, tmp_path, name, table):
    (tmp_path / name).write_bytes(b"the user's own")
    with pytest.raises(InputError, match="--overwrite"):
        export_result(store, tmp_path / name, table=table)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"the user's own"]
    export_result(store, tmp_path / name, table=table, overwrite=True)
    assert (tmp_path / name).read_bytes() != b"the user's own"


def test_neither_the_input_nor_a_folder_is_ever_replaced(tmp_path):
    source = save_nifti(tmp_path / "in.nii", FLIPPED)
    result = streamtrack.track(source, tmp_path / "out.zarr", sigma=1.2)
    (tmp_path / "link.nii").symlink_to(source)
    (tmp_path / "folder.nii").mkdir()
    for name, reason in (("in.nii", "an input"), ("link.nii", "an input"), ("folder.nii", "a folder")):
        with pytest.raises(InputError, match=reason):
            export_result(result, tmp_path / name, overwrite=True)
    np.testing.assert_array_equal(nibabel.load(source).dataobj, noisy_ball().T)


def test_a_file_that_appears_meanwhile_is_kept(store, tmp_path):
    with pytest.raises(InputError, match="--overwrite"):
        export_result(store, tmp_path / "a.nii", progress=lambda *_: (tmp_path / "a.nii").write_text("mine"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_what_a_killed_export_left_is_cleared_and_a_full_disk_names_the_file(store, tmp_path):
    killed = new_file(tmp_path / "a.nii", overwrite=False)
    killed.__enter__().write_bytes(b"half")
    export_result(store, tmp_path / "a.nii")
    assert [path.name for path in tmp_path.iterdir()] == ["a.nii"]
    with pytest.raises(StreamtrackError, match=r"b\.nii: No space"), new_file(tmp_path / "b.nii", overwrite=False):
        raise OSError(errno.ENOSPC, "No space left on device")


def save_with_forms(path, qform_code, sform_code):
    image = nibabel.Nifti1Image(noisy_ball().T, None)
    image.header.set_qform(FLIPPED, qform_code)
    image.header.set_sform(OBLIQUE, sform_code)
    image.to_filename(path)


UNORIENTED = {"space dimension": 3, "space directions": FLIPPED[:3, :3], "space origin": [4, 5, 6]}
SAVERS = {
    **{f"{q}-{s}.nii": partial(save_with_forms, qform_code=q, sform_code=s) for q in (0, 1) for s in (0, 1, 4)},
    "in.mrc": lambda path: mrcfile.write(path, noisy_ball()),
    "in.tif": lambda path: tifffile.imwrite(path, noisy_ball()),
    "in.nrrd": lambda path: nrrd.write(str(path), noisy_ball().T, UNORIENTED),
}


@pytest.mark.parametrize("name", SAVERS)
def test_exports_land_where_itk_and_nibabel_put_the_input(tmp_path, name):
    SAVERS[name](tmp_path / name)
    itk = sitk.ReadImage(tmp_path / name)
    for crop, start in ((None, (0, 0, 0)), ("1:,5:,7:", (7, 5, 1))):
        options = {"sigma": 1.3, "crop": crop, "fields": ["surface"], "overwrite": True}
        result = streamtrack.track(tmp_path / name, tmp_path / "out.zarr", **options)
        export_result(result, tmp_path / "out.nii", overwrite=True)
        exported = sitk.ReadImage(tmp_path / "out.nii").TransformIndexToPhysicalPoint((3, 9, 15))
        expected = itk.TransformIndexToPhysicalPoint(np.add(start, (3, 9, 15)).tolist())
        np.testing.assert_allclose(exported, expected, atol=1e-3)
        if name.endswith("nii") and not crop:
            affines = [nibabel.load(tmp_path / file).affine for file in (name, "out.nii")]
            np.testing.assert_allclose(*affines, atol=1e-4)
    export_result(result, tmp_path / "out.stl", largest=1)
    mesh = trimesh.load(tmp_path / "out.stl")
    assert mesh.volume > 0
    np.testing.assert_allclose(mesh.center_mass, itk.TransformIndexToPhysicalPoint((24, 20, 12)), atol=0.1)


@pytest.mark.parametrize(("ras", "frame", "signs"), [(False, "LPS", [-1, -1, 1]), (True, "RAS", 1)])
def test_meshes_and_tables_of_a_scan_are_in_its_frame_and_say_so(tmp_path, ras, frame, signs):
    source = save_nifti(tmp_path / "in.nii", SAGITTAL)
    result = streamtrack.track(source, tmp_path / "out.zarr", sigma=1.3, axis="y", crop="1:,2:,3:", fields=["surface"])
    centre = nibabel.affines.apply_affine(SAGITTAL, (24, 20, 12)) * signs
    for name, table in (("a.ply", None), ("a.stl", None), ("a.obj", None), ("points.ply", "points")):
        assert frame in export_result(result, tmp_path / name, table=table, ras=ras, largest=1)
        assert f"SPACE={frame}".encode() in (tmp_path / name).read_bytes()[:120]
        np.testing.assert_allclose(trimesh.load(tmp_path / name).bounds.mean(axis=0), centre, atol=0.3)
    for table in ("surfaces", "slices", "contours", "points"):
        export_result(result, tmp_path / f"{table}.csv", table=table, ras=ras, largest=1)
        world = pd.read_csv(tmp_path / f"{table}.csv").filter(regex="^(lps|ras)_")
        assert list(world) == [f"{frame.lower()}_{letter}" for letter in "xyz"]
        np.testing.assert_allclose((world.min() + world.max()) / 2, centre, atol=0.6)


def test_a_tiff_has_the_calibration_that_plain_imagej_reads(tmp_path):
    result = streamtrack.track(noisy_ball(), sigma=1, spacing=(2, 0.5, 0.25), crop="2:,:,8:")
    result.attrs["streamtrack"]["geometry"]["unit"] = "micrometer"
    export_result(result, tmp_path / "out.ome.tif")
    with tifffile.TiffFile(tmp_path / "out.ome.tif") as file:
        assert file.pages.first.description.startswith("<?xml")
        assert file.pages.first.resolution == (4, 2)
        expected = {"images": 22, "slices": 22, "unit": "micron", "spacing": 2, "xorigin": -8, "zorigin": -2}
        assert expected.items() <= file.imagej_metadata.items()
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out.ome.tif")), result.contour)


def test_a_stack_that_was_acquired_downward_is_exported_so(tmp_path):
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 2, "Plane": {"PositionZ": list(range(100, 52, -2))}}
    tifffile.imwrite(tmp_path / "in.ome.tif", noisy_ball(), metadata=metadata)
    export_result(streamtrack.track(tmp_path / "in.ome.tif", sigma=2, crop="3:6,:,:"), tmp_path / "out.ome.tif")
    planes = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "out.ome.tif"))["OME"]["Image"]["Pixels"]["Plane"]
    assert [plane["PositionZ"] for plane in planes] == [94, 92, 90]


def test_a_failed_export_leaves_the_earlier_file_and_nothing_else(store, tmp_path):
    damaged, file = shutil.copytree(store, tmp_path / "damaged.zarr"), tmp_path / "exports" / "a.nii"
    export_result(damaged, file)
    before = file.read_bytes()
    (damaged / "contour/c/0/0/0").write_bytes(b"garbage")
    with pytest.raises(StreamtrackError, match="contour/c/0/0/0"):
        export_result(damaged, file, overwrite=True)
    assert [path.read_bytes() for path in file.parent.iterdir()] == [before]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.png"], "end it in .nii"),
        (["a.nii", "--variable", "evidence"], "choose one of contour"),
        (["a.nii", "--table", "slices"], "table does not apply"),
        (["a.csv", "--ras"], "no scanner coordinates"),
        (["a.nii", "--ras"], "ras does not apply"),
        (["a.ply", "--table", "slices"], "holds only points"),
        (["a.stl", "--largest", "0"], "largest is 0"),
    ],
)
def test_bad_requests_get_one_line_and_write_nothing(store, tmp_path, capsys, words, message):
    assert main(["export", str(store), str(tmp_path / words[0]), *words[1:]]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())

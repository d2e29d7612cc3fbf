"""Labels as OME-Zarr, NRRD, MRC and HDF5, read back by those formats' own libraries."""

import io

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import xarray as xr
import yaozarrs
import zarr
from outputs.stacks import noisy_ball

import streamtrack
from streamtrack import InputError, export_result
from streamtrack.io.volume import open_volume

VALUES = np.random.default_rng(0).integers(0, 4, (5, 12, 14)).astype(np.uint32) * 30_000
LABELS = xr.DataArray(
    VALUES,
    {
        name: (name, first + step * np.arange(size), {"units": "um"})
        for name, first, step, size in zip("zyx", (8, 4, 2), (2, 0.5, 0.25), VALUES.shape, strict=True)
    },
    ("z", "y", "x"),
)


def read_mrc(path):
    assert mrcfile.validate(path, print_file=io.StringIO())
    return mrcfile.read(path)


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["region"][:]


def read_zarr(path):
    yaozarrs.validate_zarr_store(path)
    return zarr.open_array(path / "0")[:]


READERS = {"mrc": read_mrc, "h5": read_hdf5, "ome.zarr": read_zarr}
READERS["nrrd"] = lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.mark.parametrize("kind", READERS)
def test_each_format_holds_the_chosen_labels_and_their_place(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    export_result(LABELS, path)
    np.testing.assert_array_equal(READERS[kind](path), VALUES)
    geometry = open_volume(path).geometry
    scale = 1e4 if kind == "mrc" else 1
    np.testing.assert_allclose([geometry.spacing, geometry.origin], np.multiply([(2, 0.5, 0.25), (8, 4, 2)], scale))
    with pytest.raises(InputError, match="--overwrite"):
        export_result(LABELS, path)
    with pytest.raises(InputError, match="an input"):
        export_result(path, path, overwrite=True)
    export_result(LABELS, path, ids=30_000, overwrite=True)
    np.testing.assert_array_equal(READERS[kind](path), VALUES * (VALUES == 30_000))
    assert list(tmp_path.iterdir()) == [path]


def test_nrrd_lies_on_its_scan(tmp_path):
    affine = nibabel.affines.from_matvec(np.array([[0, 0, 1.5], [-0.8, 0, 0], [0, 0.9, 0]]), [3, -4, 5])
    nibabel.Nifti1Image(VALUES.T, affine).to_filename(tmp_path / "a.nii")
    export_result(tmp_path / "a.nii", tmp_path / "a.nrrd")
    places = [sitk.ReadImage(tmp_path / name).TransformIndexToPhysicalPoint((1, 2, 3)) for name in ("a.nii", "a.nrrd")]
    np.testing.assert_allclose(*places, atol=1e-5)


@pytest.mark.parametrize(("zarr_format", "level"), [(2, 0), (3, 1)])
def test_labels_go_into_their_image_at_their_crop_level_and_time(tmp_path, zarr_format, level):
    fine = np.tile(noisy_ball().repeat(2, axis=1).repeat(2, axis=2), (2, 2, 1, 1, 1))
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space"} for name in "zyx"]
    scales = [[{"type": "scale", "scale": [1, 1, 2, step, step]}] for step in (1, 2)]
    multiscale = {
        "axes": axes,
        "datasets": [{"path": f"s{at}", "coordinateTransformations": scales[at]} for at in (0, 1)],
    }
    attributes = {"multiscales": [multiscale | {"version": "0.4"}]}
    if zarr_format == 3:
        attributes = {"ome": {"version": "0.5", "multiscales": [multiscale]}}
    image = zarr.create_group(tmp_path / "in.zarr", zarr_format=zarr_format, attributes=attributes)
    for name, data in (("s0", fine), ("s1", fine[..., ::2, ::2])):
        image.create_array(name, data=data, dimension_names=list("tczyx") if zarr_format == 3 else None)
    result = streamtrack.segment(tmp_path / "in.zarr", phases=2, time=1, channel=0, level=level, crop="2:,4:,6:")
    for name in ("nuclei", "more"):
        export_result(result, tmp_path / "in.zarr/labels" / name)
    yaozarrs.validate_zarr_store(tmp_path / "in.zarr")
    labels = zarr.open_group(tmp_path / "in.zarr/labels")
    assert labels.attrs.get("ome", labels.attrs)["labels"] == ["nuclei", "more"]
    own, other = labels[f"nuclei/{level}"][:], labels[f"nuclei/{1 - level}"][:]
    assert own.shape[:2] == (2, 1) and not own[0].any() and own.max() > 1
    np.testing.assert_array_equal(own[1, 0, 2:, 4:, 6:], result.region)
    np.testing.assert_array_equal(*((own[..., 1::2, 1::2], other) if level == 0 else (own, other[..., ::2, ::2])))
    with pytest.raises(InputError, match="name the image that they are of"):
        export_result(VALUES, tmp_path / "in.zarr/labels/wrong", time=0)


def test_a_folder_of_the_users_own_is_never_replaced(tmp_path):
    zarr.create_group(tmp_path / "mine.zarr")
    with pytest.raises(InputError, match="no label image that streamtrack wrote"):
        export_result(LABELS, tmp_path / "mine.zarr", overwrite=True)

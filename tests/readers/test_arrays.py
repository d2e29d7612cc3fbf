"""Arrays in memory, and the choices that apply to every input."""

import itertools
import json
import sys
import threading

import dask.array as da
import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from distributed import Client
from numpy.testing import assert_array_equal
from PIL import Image

import streamtrack
from streamtrack.core.boxes import whole
from streamtrack.core.geometry import Geometry
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.io.volume import Selection, read_image


def labelled(stack):
    coords = {
        "z": ("z", 2 + 0.004 * np.arange(12), {"units": "mm"}),
        "y": ("y", 500.0 * np.arange(34), {"units": "nm"}),
        "x": ("x", 7 + 0.3 * np.arange(45, dtype="f4"), {"units": "µm"}),
    }
    return xr.DataArray(stack, dims=tuple("zyx"), coords=coords)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", ">i4", "u8", "f2", ">f4", "f8", np.longdouble])
def test_any_real_dtype(stack, read, dtype):
    values = (stack % 100).astype(dtype)
    assert_array_equal(read(np.asfortranarray(values)), values)


@pytest.mark.parametrize("order", list(itertools.permutations("zyx")))
def test_named_dimensions_in_any_order_and_unit(stack, read, opened, order):
    array = labelled(stack).transpose(*order)
    assert_array_equal(read(array.chunk(7)), stack)
    volume = opened(array)
    assert volume.geometry.spacing == pytest.approx((4, 0.5, 0.3))
    assert (volume.geometry.origin, volume.geometry.unit) == ((2000, 0, 7), "micrometer")
    assert volume.stored_order == tuple("zyx".index(name) for name in order)
    assert_array_equal(read(array.values, dims="".join(order)), stack)


def test_channels_times_and_variables_are_chosen(stack, read, refusal):
    both = xr.concat([labelled(stack * 0), labelled(stack)], xr.DataArray(["DAPI", "GFP"], dims="channel"))
    assert "0 (DAPI), 1 (GFP)" in refusal(both)
    for channel in ("GFP", "1", 1):
        assert_array_equal(read(both.expand_dims("time"), channel=channel), stack)
    dataset = xr.Dataset({"raw": labelled(stack), "other": labelled(stack * 0)})
    assert "raw, other" in refusal(dataset)
    assert_array_equal(read(dataset, dataset="raw"), stack)


def test_irregular_coordinates_are_refused_unless_spacing_is_given(stack, opened, refusal):
    uneven = labelled(stack).drop_isel(z=5)
    assert "z coordinates advance by 0.004 to 0.008" in refusal(uneven)
    assert "sortby('y')" in refusal(labelled(stack)[:, ::-1])
    assert opened(uneven, spacing=(2, 1, 1)).geometry.spacing == (2, 1, 1)


@pytest.mark.parametrize(
    ("source", "choices", "words"),
    [
        (np.zeros((4, 5)), {}, "give a 3D volume"),
        (np.zeros((2, 3, 4, 5)), {}, "--dims czyx"),
        (np.zeros((3, 4, 5)), {"dims": "czyx"}, "a letter a dimension"),
        (np.zeros((3, 4, 5)), {"dims": "zzx"}, "dims is 'zzx'"),
        (xr.DataArray(np.zeros((3, 4, 5)), dims=("time", "y", "x")), {}, "--dims zyx"),
        (xr.DataArray(np.zeros((3, 4, 5)), dims=("x", "a", "b")), {}, "leaves z, y and x open"),
        (np.zeros((0, 4, 5)), {}, "shape (0, 4, 5)"),
        (np.zeros((3, 4, 5), complex), {}, "complex128"),
        ([[[1]]], {}, "is a list"),
        (np.zeros((3, 4, 5)), {"crop": "0:9,:,:"}, "within 0:3"),
        (np.zeros((3, 4, 5)), {"crop": ":,2:2,:"}, "along y"),
        (np.zeros((3, 4, 5)), {"crop": np.s_[::2, :, :]}, "three ranges"),
        (np.zeros((3, 4, 5)), {"spacing": (1, 0, 1)}, "three positive numbers"),
        (np.zeros((3, 4, 5)), {"mask": np.ones((3, 5, 4))}, "shape (3, 5, 4)"),
    ],
)
def test_refusals(refusal, source, choices, words):
    assert words in refusal(source, **choices)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_thin_stacks(stack, read, depth):
    assert_array_equal(read(labelled(stack)[:depth]), stack[:depth])


def test_a_crop_moves_the_origin_and_the_chunk_grid(stack, opened):
    volume = opened(da.from_array(stack, chunks=(4, 10, 45)), spacing=(2, 1, 1), crop="5:,-4:,:9")
    assert (volume.shape, volume.chunks, volume.chunk_offset) == ((7, 4, 9), (4, 10, 45), (1, 0, 0))
    assert volume.geometry.origin == (10, 30, 0)
    assert Geometry.from_dict(json.loads(json.dumps(volume.geometry.to_dict()))) == volume.geometry


def test_missing_data_is_nan_and_the_input_is_left_alone(stack, read):
    data, keep = stack.astype("f4"), stack % 3 > 0
    data[0, :9] = -9999.9
    before = data.copy()
    expected = np.where(keep & (data > -1), data, np.nan)
    assert_array_equal(read(data, mask=keep, nodata=-9999.9, crop="0:7,3:,:20"), expected[:7, 3:, :20])
    assert_array_equal(data, before)
    assert_array_equal(read(np.ma.array(stack, mask=~keep)), np.where(keep, stack, np.nan))


@pytest.mark.parametrize("choice", ["nodata", "mask"])
def test_a_noiseless_ball_is_outlined_and_the_edge_of_missing_data_is_not(choice):
    radius = np.linalg.norm(np.indices((32, 32, 48)) - 15.5, axis=0)
    volume = (radius < 10).astype("u1")
    volume[:, :, 38:] = 9
    contour = streamtrack.track(volume, **{choice: 9 if choice == "nodata" else volume < 9})["contour"].values > 0
    assert contour[8:24].sum(axis=(1, 2)).min() > 30
    assert np.abs(radius[contour] - 10).max() < 1.5


def test_one_image_masks_every_slice(stack, read, tmp_path):
    keep = stack[0] > 1000
    Image.fromarray(keep).convert("RGB").save(tmp_path / "mask.png")
    assert_array_equal(read(stack, mask=tmp_path / "mask.png", crop="2:,3:,:"), np.where(keep, stack, np.nan)[2:, 3:])


def test_a_flipped_mask_is_refused(stack, refusal, tmp_path):
    for name, sign in (("image", 1), ("mask", -1)):
        affine = nibabel.affines.from_matvec(np.diag([sign, 1, 1]), (5, 5, 5))
        nibabel.save(nibabel.Nifti1Image(stack.T, affine), tmp_path / f"{name}.nii")
    assert "flipped or rotated" in refusal(tmp_path / "image.nii", mask=tmp_path / "mask.nii")


def test_single_images(stack, tmp_path):
    labels = (stack[0] % 4).astype("u1")
    indexed = Image.fromarray(labels)
    indexed.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    indexed.save(tmp_path / "indexed.png")
    indexed.convert("RGB").save(tmp_path / "colour.png")
    Image.fromarray(labels).convert("RGBA").save(tmp_path / "grey.png")
    tifffile.imwrite(tmp_path / "flat.tif", labels)
    nibabel.save(nibabel.Nifti1Image(labels.T[..., None], np.eye(4)), tmp_path / "slice.nii.gz")
    for source in (
        labels,
        labels[None],
        *(tmp_path / name for name in ("indexed.png", "grey.png", "flat.tif", "slice.nii.gz")),
    ):
        assert_array_equal(read_image(source), labels)
    with pytest.raises(InputError, match="in colour"):
        read_image(tmp_path / "colour.png")
    with pytest.raises(InputError, match="12 slices"):
        read_image(stack)


@pytest.mark.parametrize("wrap", [np.asarray, lambda array: da.from_array(array, chunks=5)])
def test_one_voxel_changes_the_fingerprint(stack, opened, wrap):
    changed = stack.copy()
    changed[7, 3, 1] += 1
    fingerprints = [opened(wrap(array)).fingerprint() for array in (stack, stack.copy(), changed)]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert opened(stack, mask=stack > 5).fingerprint() != opened(stack, mask=stack > 50).fingerprint()


def test_any_voxel_of_a_zarr_array_in_memory_changes_the_fingerprint(opened):
    array = zarr.create_array({}, data=np.zeros((3, 400, 400), np.uint8), chunks=(2, 100, 100))
    before = opened(array).fingerprint()
    array[1, 150, 399] = 1
    assert opened(array).fingerprint() != before


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_transposed_array_is_read_in_its_own_order(opened, order):
    array = np.random.default_rng(0).integers(0, 999, (70, 81, 150), np.uint16).transpose(order)
    values = opened(array).read(whole(array.shape))
    assert values.flags.c_contiguous
    assert_array_equal(values, array)


def test_a_dask_array_is_computed_late_and_in_the_reading_thread(stack, opened):
    threads = []

    def note(block):
        threads.append(threading.get_ident())
        return block

    volume = opened(da.from_array(stack, chunks=(4, -1, -1)).map_blocks(note, meta=stack[:0, :0, :0]))
    assert not threads
    assert_array_equal(volume.read(np.s_[3:5, 0:9, 0:9]), stack[3:5, :9, :9])
    assert threads == [threading.get_ident()] * 2


def test_a_lone_worker_thread_reads_lazy_and_persisted_dask_arrays(stack, opened):
    array = da.from_array(stack, chunks=(4, -1, -1)) + 1
    with Client(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as client:
        for source in (array, array.persist()):
            task = client.submit(opened(source).read, whole(stack.shape), pure=False)
            assert_array_equal(task.result(timeout=60), stack + 1)


def test_a_selection_is_json_without_credentials():
    selection = Selection(channel=np.int64(1), crop=np.s_[1:, :, :5], mask="https://me:se/cret@host/m.tif?key=secret")
    values = json.loads(json.dumps(selection.to_dict()))
    assert values["mask"] == "https://host/m.tif"
    assert Selection.from_dict(values) == Selection(channel=1, crop="1:,:,:5", mask="https://host/m.tif")


def test_a_missing_extra_gives_the_install_command(tmp_path, opened, monkeypatch):
    (tmp_path / "in.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(StreamtrackError, match=r'pip install "\.\[hdf5\]"'):
        opened(tmp_path / "in.h5")

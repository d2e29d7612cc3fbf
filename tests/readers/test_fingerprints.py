"""A fingerprint tells inputs apart, and follows every edit, however the input is given."""

import os
import pickle
import shutil
import threading

import dask
import dask.array as da
import formats
import h5py
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

from streamtrack.core.boxes import whole
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io import fingerprints


@pytest.fixture
def small_samples(monkeypatch):
    """Makes the test's stack a large one, of which only parts are sampled."""
    monkeypatch.setattr(fingerprints, "SAMPLE_BYTES", 2048)
    monkeypatch.setattr("streamtrack.io.readers.arrays._SAMPLE_EDGE", 1)


@pytest.mark.parametrize("name", ["tiff", "tiff-slices", "hdf5", "nifti", "mrc", "nrrd", "dicom"])
def test_another_stack_of_the_same_size_and_time(tmp_path, stack, opened, small_samples, name):
    found = set()
    for voxels in (stack, stack + 1):
        folder = tmp_path / str(len(found))
        folder.mkdir()
        path = formats.write(name, folder, voxels)
        for file in folder.rglob("*"):
            os.utime(file, (1.7e9, 1.7e9))
        found.add(opened(path).fingerprint())
    assert len(found) == 2


@pytest.mark.parametrize("change", [{"fill_value": 7}, {"attributes": {"scale_factor": 2}}, {"dimension_names": "xyz"}])
def test_metadata_counts(tmp_path, opened, change):
    zarr.create_array(tmp_path, shape=(4, 4, 4), dtype="u1")
    before = opened(tmp_path).fingerprint()
    zarr.create_array(tmp_path, shape=(4, 4, 4), dtype="u1", overwrite=True, **change)
    assert opened(tmp_path).fingerprint() != before


@pytest.mark.parametrize("lookups", [1, 1000])
def test_each_chunk_counts_whether_it_is_listed_or_looked_up(tmp_path, stack, opened, monkeypatch, lookups):
    monkeypatch.setattr(fingerprints, "_LOCAL_LOOKUPS", lookups)
    array = zarr.create_array(tmp_path, data=stack, chunks=(4, 16, 16))
    volume, corner = opened(tmp_path), opened(tmp_path, crop=":4,:16,:16")
    before = volume.fingerprint(), corner.fingerprint()
    array.attrs["note"] = "a remark changes nothing"
    assert volume.fingerprint() == before[0]
    array[5, 20, 20] = 1
    assert volume.fingerprint() != before[0]
    assert corner.fingerprint() == before[1]


def lazy_tiff(path, stack):
    """The path is in a closure, beside something that does not pickle."""
    file, lock = path / "in.tif", threading.Lock()
    tifffile.imwrite(file, stack)

    def load():
        with lock:
            return tifffile.imread(file)

    return da.from_delayed(dask.delayed(load)(), stack.shape, stack.dtype), tifffile.memmap(file)


def lazy_slices(path, stack):
    """The paths are in an array, as dask-image keeps them."""
    files = np.array([str(path / f"{z}.tif") for z in range(len(stack))])
    for file, plane in zip(files, stack, strict=True):
        tifffile.imwrite(file, plane)
    names = da.from_array(files[:, None, None], 1)
    lazy = names.map_blocks(lambda name: tifffile.imread(name.item())[None], chunks=(1, 34, 45), meta=stack[:0])
    return lazy, tifffile.memmap(files[5])


def lazy_zarr(path, stack):
    return zarr.create_array(path / "in.zarr", data=stack, chunks=(4, 16, 16))


def lazy_xarray(path, stack, chunks):
    xr.Dataset({"v": (tuple("zyx"), stack)}).to_zarr(path / "in.zarr", consolidated=False)
    return xr.open_zarr(path / "in.zarr", chunks=chunks, consolidated=False).v, zarr.open(path / "in.zarr/v")


def lazy_hdf5(path, stack):
    with h5py.File(path / "in.h5", "w") as file:
        offset = file.create_dataset("raw", data=stack).id.get_offset()
    return h5py.File(path / "in.h5")["raw"], np.memmap(path / "in.h5", stack.dtype, "r+", offset, stack.shape)


#: Each makes a lazy array, and gives it with an array through which its file can be edited.
LAZY = {
    "delayed": lazy_tiff,
    "slices": lazy_slices,
    "dask": lambda path, stack: (da.from_zarr(array := lazy_zarr(path, stack)) + 1, array),
    "xarray": lambda path, stack: lazy_xarray(path, stack, None),
    "xarray-dask": lambda path, stack: lazy_xarray(path, stack, {}),
    "hdf5": lazy_hdf5,
}


@pytest.mark.parametrize("kind", LAZY)
def test_an_edit_behind_a_lazy_array(tmp_path, stack, opened, small_samples, kind):
    lazy, editable = LAZY[kind](tmp_path, stack)
    for file in tmp_path.rglob("*"):
        os.utime(file, (1.7e9, 1.7e9))
    volume = opened(lazy)
    before = volume.fingerprint()
    assert volume.locations and all(map(Location.of(tmp_path).contains, volume.locations))
    editable[(5, 20, 20)[-editable.ndim :]] = 1
    getattr(editable, "flush", int)()
    assert volume.fingerprint() != before


@pytest.mark.parametrize("wrap", [str, zarr.open, da.from_zarr])
def test_a_store_that_cannot_be_seen_is_not_read_as_empty(tmp_path, stack, opened, wrap):
    lazy_zarr(tmp_path, stack)
    sent = pickle.dumps(opened(wrap(str(tmp_path / "in.zarr"))))
    shutil.rmtree(tmp_path / "in.zarr")
    with pytest.raises(InputError, match="cannot see it"):
        pickle.loads(sent).read(whole(stack.shape))


def test_a_relative_store_is_not_read_as_empty_from_another_folder(tmp_path, stack, opened, monkeypatch):
    lazy_zarr(tmp_path, stack)
    monkeypatch.chdir(tmp_path)
    direct, lazy = opened(zarr.open("in.zarr")), opened(da.from_zarr(zarr.open("in.zarr")))
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(direct.read(whole(stack.shape)), stack)
    with pytest.raises(InputError, match="cannot see it"):
        lazy.read(whole(stack.shape))


def test_a_listed_store_that_is_gone_has_another_fingerprint(tmp_path, stack, opened, monkeypatch):
    monkeypatch.setattr(fingerprints, "_LOCAL_LOOKUPS", 0)
    zarr.create_array(tmp_path / "a.zarr", data=stack, chunks=(1, *stack.shape[1:]))
    volume = opened(tmp_path / "a.zarr")
    before = volume.fingerprint()
    (tmp_path / "a.zarr").rename(tmp_path / "b.zarr")
    assert volume.fingerprint() != before

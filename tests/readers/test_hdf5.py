"""HDF5 files whose voxels lie in other files, and netCDF's conventions."""

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from streamtrack.core.boxes import whole
from streamtrack.errors import InputError

KINDS = ["virtual", "linked", "soft"]


@pytest.fixture
def scan(tmp_path, stack):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = stack
    layout = h5py.VirtualLayout(stack.shape, stack.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "data", stack.shape)
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink("part.h5", "data")
        file["soft"] = h5py.SoftLink("/linked")
        file["entry/flats"] = stack[:3]
        file["entry/loop"] = h5py.SoftLink("/entry")
    return tmp_path / "scan.nxs"


def test_linked_volumes_are_offered_even_if_their_file_is_gone(scan, refusal):
    assert "one of: entry/flats, linked, virtual" in refusal(scan)
    scan.with_name("part.h5").unlink()
    assert "entry/flats, linked" in refusal(scan)


@pytest.mark.parametrize("name", KINDS)
def test_the_file_behind_a_dataset_is_read_watched_and_required(scan, stack, opened, refusal, name):
    volume = opened(scan, dataset=name)
    before = volume.fingerprint()
    assert_array_equal(volume.read(whole(stack.shape)), stack)
    assert {location.filename for location in volume.locations} == {"scan.nxs", "part.h5"}
    with h5py.File(scan.with_name("part.h5"), "r+") as file:
        file["data"][3, 4, 5] += 1
    assert volume.fingerprint() != before
    scan.with_name("part.h5").unlink()
    with pytest.raises(InputError, match=r"part\.h5|links to"):
        volume.read(whole(stack.shape))
    assert "scan.nxs" in refusal(scan, dataset=name)


@pytest.mark.parametrize("name", KINDS)
def test_other_files_are_refused_behind_a_url(scan, stack, read, refusal, name):
    url = f"memory://{scan.parent.name}"
    fsspec.filesystem("memory").put(f"{scan.parent}/", f"{url}/", recursive=True)
    assert "download them all" in refusal(f"{url}/scan.nxs", dataset=name)
    assert_array_equal(read(f"{url}/scan.nxs", dataset="entry/flats"), stack[:3])


def test_an_unknown_filter_is_named(tmp_path, refusal):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("raw", (4, 4, 4), "u1", compression=40_000, allow_unknown_filter=True)
    assert "HDF5 filter 40000" in refusal(tmp_path / "in.h5")


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize(
    "attrs",
    [
        {"_FillValue": np.int8(-9), "missing_value": np.int8(-1)},
        {"missing_value": np.int8([-9, 5]), "scale_factor": 0.5},
        {"_Unsigned": "true"},
        {"_Unsigned": "true", "_FillValue": np.int8(-1), "add_offset": 3.0},
    ],
)
def test_cf_attributes_mean_what_they_do_to_xarray(tmp_path, read, attrs):
    stored = np.resize(np.int8([-9, -1, 5, 100, 0]), (2, 3, 4))
    with h5py.File(tmp_path / "in.nc", "w") as file:
        fixed_length = {name: np.bytes_(value) for name, value in attrs.items() if isinstance(value, str)}
        file.create_dataset("v", data=stored).attrs.update(attrs | fixed_length)
    assert_array_equal(read(tmp_path / "in.nc"), xr.decode_cf(xr.Dataset({"v": (tuple("zyx"), stored, attrs)})).v)


def test_netcdf_units_are_bytes(tmp_path, stack, opened):
    with h5py.File(tmp_path / "in.nc", "w") as file:
        file["v"] = stack
        for dim, name, unit, size in zip(file["v"].dims, "zyx", ("µm", "nm", "nm"), stack.shape, strict=True):
            file[name] = 2.0 * np.arange(size)
            file[name].attrs["units"] = np.bytes_(unit.encode())
            file[name].make_scale()
            dim.attach_scale(file[name])
    geometry = opened(tmp_path / "in.nc").geometry
    assert (geometry.spacing, geometry.unit) == ((2000, 2, 2), "nanometer")

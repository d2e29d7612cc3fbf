"""NIfTI, MRC, NRRD and HDF5, as their own libraries write them."""

import gzip
import json
import struct

import h5py
import mrcfile
import nibabel
import nrrd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from streamtrack.core.boxes import whole
from streamtrack.errors import InputError
from streamtrack.io.readers import raw
from streamtrack.io.volume import open_volume

#: From an (x, y, z) index to RAS: oblique and flipped.
AFFINE = nibabel.affines.from_matvec(Rotation.from_rotvec([0.3, 0.1, 0]).as_matrix() * [-0.8, 0.9, 2.4], (10, -20, 30))
ZYX = [2, 1, 0, 3]


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("filename", ["in.nii", "in.nii.gz"])
def test_nifti_scaled_oblique_and_big_endian(tmp_path, stack, read, opened, kind, filename):
    image = kind(np.stack([stack.T * 0.0, stack.T / 7 - 3], -1), AFFINE, kind.header_class(endianness=">"), dtype="i2")
    image.header.set_xyzt_units("mm")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the voxels along" * 30))
    nibabel.save(image, tmp_path / filename)
    assert_allclose(read(tmp_path / filename, time=1), nibabel.load(tmp_path / filename).dataobj[..., 1].T, atol=1e-4)
    geometry = opened(tmp_path / filename, time=1, crop="2:,3:,4:").geometry
    assert (geometry.spacing, geometry.unit) == ((2.4, 0.9, 0.8), "millimeter")
    assert_allclose(geometry.affine, image.slicer[4:, 3:, 2:].affine[:, ZYX], atol=1e-5)


def test_nifti_in_microns_has_its_affine_in_millimetres(tmp_path, stack, opened):
    image = nibabel.Nifti1Image(stack.T, AFFINE)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "in.nii")
    geometry = opened(tmp_path / "in.nii").geometry
    assert (geometry.spacing, geometry.unit) == ((2.4, 0.9, 0.8), "micrometer")
    assert_allclose(geometry.affine[:3] * 1000, AFFINE[:3, ZYX], atol=1e-5)


@pytest.mark.parametrize("filename", ["in.nii", "in.nii.gz"])
def test_an_absurd_nifti_header(tmp_path, stack, refusal, filename):
    data = bytearray(nibabel.Nifti1Image(stack.T, AFFINE).to_bytes())
    struct.pack_into("3h", data, 42, 30_000, 30_000, 30_000)
    (tmp_path / filename).write_bytes(gzip.compress(data) if filename.endswith("gz") else data)
    assert "needs 54,000,000,000,352 bytes" in refusal(tmp_path / filename)


def test_gzip_members_and_checksum(tmp_path, stack, read):
    data, path = nibabel.Nifti1Image(stack.T, AFFINE).to_bytes(), tmp_path / "in.nii.gz"
    path.write_bytes(gzip.compress(data[:5000]) + gzip.compress(data[5000:]))
    assert_array_equal(read(path), stack)
    flipped = bytearray(gzip.compress(data, compresslevel=0))
    flipped[9000] ^= 1
    path.write_bytes(flipped)
    with pytest.raises(InputError, match="CRC"):
        read(path)


def test_reading_forward_opens_a_gzip_stream_once(tmp_path, stack, opened, monkeypatch):
    nibabel.save(nibabel.Nifti1Image(stack.T, AFFINE), tmp_path / "in.nii.gz")
    volume, opens = opened(tmp_path / "in.nii.gz"), []
    monkeypatch.setitem(raw._COMPRESSIONS, "gz", (lambda file: opens.append(file) or gzip.open(file), 1))  # noqa: SIM115
    slabs = [volume.read((slice(z, z + 3), *whole(stack.shape[1:]))) for z in range(0, 12, 3)]
    assert_array_equal(np.concatenate(slabs), stack)
    assert volume.sequential and len(opens) == 1


@pytest.mark.parametrize("span", [16, 500, 7000])
def test_a_window_maps_a_bounded_span_at_a_time(stack, monkeypatch, span):
    monkeypatch.setattr(raw, "_SPAN", span)
    box, out, fetched = np.s_[1:9, 3:30, 5:41], np.empty((8, 27, 36), "u2"), []

    def fetch(offset, size):
        fetched.append((offset, offset + size))
        return stack.data.cast("B")[offset : offset + size]

    raw.copy_window(fetch, 0, stack.shape, stack.dtype, box, out)
    assert_array_equal(out, stack[box])
    assert np.diff(fetched).max() <= span and (np.diff(np.ravel(fetched)) >= 0).all()


@pytest.mark.parametrize(("filename", "dtype"), [("in.mrc", "<i2"), ("in.map.gz", ">f4")])
def test_mrc_with_permuted_axes(tmp_path, stack, read, opened, filename, dtype):
    with mrcfile.new(tmp_path / filename, compression="gzip" if filename.endswith("gz") else None) as file:
        file.set_data(stack.transpose(2, 0, 1).astype(dtype))
        file.set_extended_header(np.zeros(80, "V1"))
        header = file.header
        header.maps, header.mapr, header.mapc, header.mx, header.my, header.mz = 1, 3, 2, 45, 34, 12
        header.nzstart, header.nystart, header.nxstart = 1, 2, 3
        file.voxel_size = (1.1, 2.2, 3.3)
    assert_array_equal(read(tmp_path / filename), stack)
    geometry = opened(tmp_path / filename).geometry
    assert (geometry.spacing, geometry.origin, geometry.unit) == ((3.3, 2.2, 1.1), (6.6, 6.6, 1.1), "angstrom")


def test_old_mrc_bytes_are_unsigned_and_have_no_spacing(tmp_path, stack, read, opened):
    with mrcfile.new(tmp_path / "in.rec", stack.astype("i1")) as file:
        file.header.dmin, file.header.dmax = 0, 255
    assert_array_equal(read(tmp_path / "in.rec"), stack.astype("u1"))
    assert not opened(tmp_path / "in.rec").geometry.spacing_known


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2"])
@pytest.mark.parametrize("filename", ["in.nrrd", "in.nhdr"])
def test_nrrd_in_lps_with_channels(tmp_path, stack, read, opened, encoding, filename):
    lps = np.diag([-1, -1, 1]) @ AFFINE[:3]
    header = {
        "encoding": encoding,
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, lps[:, :3].T]),
        "space origin": lps[:, 3],
        "space units": ["mm"] * 3,
    }
    nrrd.write(str(tmp_path / filename), np.stack([stack.T * 0, stack.T]).astype(">u2"), header)
    assert_array_equal(read(tmp_path / filename, channel=1), stack)
    geometry = opened(tmp_path / filename, channel=1).geometry
    assert (geometry.spacing, geometry.unit) == ((2.4, 0.9, 0.8), "millimeter")
    assert_allclose(geometry.affine, AFFINE[:, ZYX])


def test_nrrd_with_plain_spacings_or_text(tmp_path, stack, opened, refusal):
    nrrd.write(str(tmp_path / "in.nrrd"), stack.T, {"spacings": [1, 2, 0.003], "units": ["microns", "um", "mm"]})
    nrrd.write(str(tmp_path / "text.nrrd"), stack.T[:2], {"encoding": "ascii"})
    assert opened(tmp_path / "in.nrrd").geometry.spacing == (3, 2, 1)
    assert "holds text" in refusal(tmp_path / "text.nrrd")


def test_hdf5_datasets_and_axis_tags(tmp_path, stack, read, opened, refusal):
    path = tmp_path / "in.h5"
    with h5py.File(path, "w") as file:
        file["table"] = np.zeros((5, 2))
        file.create_dataset("t0/raw", data=stack, chunks=(4, 8, 8)).attrs["element_size_um"] = [0.235, 0.15, 0.1]
        file["export"] = stack.T[..., None].astype(">f4")
        file["export"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "xyzc"]})
    assert "one of: export, t0/raw" in refusal(path)
    assert_array_equal(read(path, dataset="export"), stack)
    assert_array_equal(read(path / "export", mask=path / "t0/raw"), np.where(stack, stack, np.nan))
    volume = opened(path, dataset="/t0/raw")
    assert (volume.chunks, volume.geometry.spacing, volume.geometry.unit) == (
        (4, 8, 8),
        (0.235, 0.15, 0.1),
        "micrometer",
    )


def test_a_sheared_grid_has_the_volume_of_its_voxels(tmp_path, stack, opened):
    affine = nibabel.affines.from_matvec([[0.5, 0, 0], [0, 0.8, 0.9], [0, 0, 2]], (1, 2, 3))
    nibabel.save(nibabel.Nifti1Image(stack.T, affine), tmp_path / "in.nii")
    nrrd.write(str(tmp_path / "in.nrrd"), stack.T, {"space": "RAS", "space directions": affine[:3, :3].T})
    for name in ("in.nii", "in.nrrd"):
        assert opened(tmp_path / name).geometry.spacing == (2, 0.8, 0.5)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_nrrd_micrometres_are_not_metres(tmp_path, opened, encoding):
    fields = 'space: LPS\nspace directions: (1,0,0) (0,1,0) (0,0,2)\nspace units: "µm" "µm" "mm"'
    header = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n{fields}\n\n"
    (tmp_path / "in.nrrd").write_bytes(header.encode(encoding) + bytes(8))
    geometry = opened(tmp_path / "in.nrrd").geometry
    assert (geometry.spacing, geometry.unit) == ((2000, 1, 1), "micrometer")


@pytest.mark.parametrize("is_signed", [False, True])
def test_imod_says_whether_its_bytes_are_signed(tmp_path, stack, read, is_signed):
    shown = np.where(stack > 1000, 200, 0)
    stored = (shown - 128).astype("i1") if is_signed else shown.astype("u1")
    mrcfile.write(tmp_path / "in.st", stored.view("i1"))
    with (tmp_path / "in.st").open("r+b") as file:
        file.seek(152)
        file.write(struct.pack("<ii", 1146047817, is_signed))
    assert_array_equal(read(tmp_path / "in.st"), stored, strict=True)
    assert_array_equal(read(stack, mask=tmp_path / "in.st"), np.where(shown, stack, np.nan))


def test_a_skewed_crystal_cell_is_refused(tmp_path, stack, refusal):
    with mrcfile.new(tmp_path / "in.ccp4", stack) as file:
        file.header.cellb = (90, 90, 120)
    assert "angles are 90, 90, 120" in refusal(tmp_path / "in.ccp4")


def test_a_unit_names_a_given_spacing_or_one_that_has_none(tmp_path, stack):
    image = nibabel.Nifti1Image(stack.T, nibabel.affines.from_matvec(np.eye(3), (1, 2, 3)))
    nibabel.save(image, tmp_path / "bare.nii")
    image.header.set_xyzt_units("mm")
    nibabel.save(image, tmp_path / "mm.nii")
    assert open_volume(stack, spacing=(2, 1, 1), unit="µm").geometry.unit == "micrometer"
    assert open_volume(tmp_path / "bare.nii", unit="nm").geometry.unit == "nanometer"
    assert open_volume(tmp_path / "mm.nii", spacing=(2, 1, 1), unit="um").geometry.origin == (3000, 2000, 1000)
    for source, unit, words in (
        (stack, "um", "give --spacing"),
        (stack, "feet", "give nm"),
        (tmp_path / "mm.nii", "um", "in millimeters"),
    ):
        with pytest.raises(InputError, match=words):
            open_volume(source, unit=unit)

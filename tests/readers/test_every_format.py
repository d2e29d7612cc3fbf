"""What must hold of one volume, whichever format it is saved in."""

import gzip
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import formats
import numpy as np
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import streamtrack
from streamtrack.core.boxes import whole
from streamtrack.errors import InputError
from streamtrack.io.volume import Selection, open_volume

VOLUME = formats.Gyroid((12, 40, 52), period=30)[:]
each_format = pytest.mark.parametrize("name", formats.FORMATS)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données [1] brutes")
    return {name: formats.write(name, folder, VOLUME) for name in formats.FORMATS}


@pytest.fixture(scope="module")
def expected():
    contour = streamtrack.track(VOLUME, spacing=formats.SPACING)["contour"].values
    assert contour.any(axis=(1, 2)).all()
    return contour


def boxes(shape):
    ends = (st.lists(st.integers(0, size), min_size=2, max_size=2, unique=True).map(sorted) for size in shape)
    return st.tuples(*(pair.map(lambda pair: slice(*pair)) for pair in ends))


def largest_file(path):
    return max(sorted(path.rglob("*")), key=lambda file: file.is_file() and file.stat().st_size, default=path)


@each_format
@settings(derandomize=True, deadline=None, max_examples=8)
@given(data=st.data())
def test_any_window_of_any_crop(paths, name, data):
    crop = data.draw(boxes(VOLUME.shape))
    volume = pickle.loads(pickle.dumps(open_volume(paths[name], Selection(crop=crop))))
    box = data.draw(boxes(volume.shape))
    assert_array_equal(volume.read(box), VOLUME[crop][box], strict=True)


@each_format
def test_threads_share_a_volume_that_pickles_small(paths, name):
    volume = open_volume(paths[name])
    with ThreadPoolExecutor(4) as pool:
        slices = list(pool.map(lambda z: volume.read((slice(z, z + 1), *whole(volume.shape[1:]))), range(12)))
    assert_array_equal(np.concatenate(slices), VOLUME)
    assert len(pickle.dumps(volume)) < VOLUME.nbytes / 10


@each_format
def test_identical_contours_at_identical_positions(paths, expected, name):
    has_geometry = name != "png-slices"
    result = streamtrack.track(paths[name], spacing=None if has_geometry else formats.SPACING)
    assert_array_equal(result["contour"], expected)
    for axis, step, first, size in zip("zyx", formats.SPACING, formats.ORIGIN, VOLUME.shape, strict=True):
        assert_array_equal(result[axis], first * has_geometry + step * np.arange(size))


def test_every_format_on_a_cluster_of_processes(paths, expected, cluster, tmp_path):
    with Client(cluster) as client:
        for name, path in paths.items():
            result = streamtrack.track(path, tmp_path / f"{name}.zarr", spacing=formats.SPACING)
            assert_array_equal(result["contour"].compute(scheduler="synchronous"), expected, err_msg=name)
            volume = open_volume(path)
            assert_array_equal(client.submit(volume.read, whole(volume.shape)).result(), VOLUME, err_msg=name)


@pytest.mark.parametrize("axis", "zyx")
def test_a_gzip_file_is_decompressed_once_along_any_axis(paths, tmp_path, monkeypatch, axis):
    sizes, read = [], gzip.GzipFile.read
    monkeypatch.setattr(gzip.GzipFile, "read", lambda file, size: sizes.append(size) or read(file, size))
    streamtrack.track(paths["nifti-gzip"], tmp_path / "out.zarr", axis=axis, block=(8, 32, 32))
    assert VOLUME.nbytes <= sum(sizes) < 1.1 * VOLUME.nbytes


@each_format
def test_fingerprint_follows_a_rewrite_but_not_a_move(tmp_path, name):
    (tmp_path / "before").mkdir()
    path = formats.write(name, tmp_path / "before", VOLUME)
    fingerprint = open_volume(path).fingerprint()
    path = shutil.move(path, tmp_path)
    assert open_volume(path).fingerprint() == fingerprint
    file = largest_file(tmp_path / formats.FORMATS[name][0])
    os.utime(file, (0, file.stat().st_mtime + 1))
    assert open_volume(path).fingerprint() != fingerprint


@each_format
@pytest.mark.parametrize("kept", [0, 0.02, 0.6, 0.9])
def test_a_truncated_file_is_named(tmp_path, name, kept, capfd):
    path = formats.write(name, tmp_path, VOLUME)
    file = largest_file(path)
    os.truncate(file, int(file.stat().st_size * kept))
    with pytest.raises(InputError, match=path.name):
        volume = open_volume(path)
        assert name in ("zarr", "png-slices"), "the headers show it"
        volume.read(whole(volume.shape))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["tiff", "hdf5", "nifti-gzip", "mrc", "nrrd"])
def test_upper_case_extensions(paths, tmp_path, read, name):
    assert_array_equal(read(shutil.copy(paths[name], tmp_path / paths[name].name.upper())), VOLUME)


@each_format
@pytest.mark.parametrize("option", ["channel", "time", "level", "dataset"])
def test_a_choice_that_the_file_lacks_is_refused(paths, refusal, name, option):
    assert f"no {option} '3'" in refusal(paths[name], **{option: 3})


def test_missing_and_unknown_files(tmp_path, refusal):
    (tmp_path / "stack.vsi").write_bytes(bytes(500))
    assert "does not exist" in refusal(tmp_path / "absent.tif")
    assert "no file matches" in refusal(tmp_path / "*.tif")
    assert "no known format" in refusal(tmp_path / "stack.vsi")
    assert "holds no TIFF, PNG or DICOM slices" in refusal(tmp_path)

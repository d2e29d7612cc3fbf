"""Plain zarr, OME-Zarr and stores written by xarray."""

import asyncio
import os
import pickle
import shutil
import threading

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec

from streamtrack.core.geometry import Geometry
from streamtrack.errors import InputError
from streamtrack.io.volume import open_volume

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

LAYOUTS = {
    "zstd": {},
    "plain": {"compressors": None},
    "gzip": {"compressors": GzipCodec(), "filters": TransposeCodec(order=(2, 0, 1))},
    "blosc": {"compressors": BloscCodec(cname="lz4")},
    "sharded": {"shards": (10, 32, 32)},
    "index-first": {"shards": {"shape": (10, 32, 32), "index_location": "start"}, "compressors": BloscCodec()},
    "2-blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc(clevel=0)},
    "checked": {"compressors": (ZstdCodec(), Crc32cCodec()), "serializer": BytesCodec(endian="big")},
    "2-delta": {"zarr_format": 2, "filters": numcodecs.Delta(">u2"), "fill_value": None},
    "2-fortran": {"zarr_format": 2, "order": "F"},
}


def save(path, stack, layout):
    return zarr.create_array(path, data=stack.astype(">u2"), chunks=(5, 16, 16), **LAYOUTS[layout])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, stack, read, layout):
    stack[:5] = 0  # these chunks are never stored
    array = save(tmp_path / "in", stack, layout)
    for source in (tmp_path / "in", array, save({}, stack, layout)):
        assert_array_equal(read(source, crop="3:11,9:,:40"), stack[3:11, 9:, :40], strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kept", [0, 0.5, 0.98])
def test_a_cut_chunk_is_named(tmp_path, stack, read, layout, kept):
    key = save(tmp_path, stack, layout).metadata.encode_chunk_key((1, 0, 1))
    os.truncate(tmp_path / key, int((tmp_path / key).stat().st_size * kept))
    with pytest.raises(InputError, match=f"chunk {key} of {tmp_path}"):
        read(tmp_path)


def test_chunks_are_decoded_once_in_the_reading_thread(tmp_path, stack, read, monkeypatch):
    save(tmp_path, stack, "zstd")
    threads, decode = [], numcodecs.Zstd.decode

    def noted(*args, **keywords):
        threads.append(threading.get_ident())
        return decode(*args, **keywords)

    monkeypatch.setattr(numcodecs.Zstd, "decode", noted)
    read(tmp_path, crop="0:10,0:16,0:32")
    assert threads == [threading.get_ident()] * 4


def test_an_absent_chunk_has_the_fill_value(tmp_path, read):
    zarr.create_array(tmp_path, shape=(4, 4, 4), chunks=(2, 4, 4), dtype="f4", fill_value=np.nan)[:2] = 1
    assert_array_equal(read(tmp_path)[:, 0, 0], [1, 1, np.nan, np.nan])


def test_reading_under_a_notebooks_event_loop(tmp_path, stack, read):
    async def cell():
        return read(tmp_path)

    save(tmp_path, stack, "zstd")
    assert_array_equal(asyncio.run(cell()), stack)


def test_any_rewritten_chunk_changes_the_fingerprint(tmp_path, stack, opened):
    array = save(tmp_path / "in", stack, "zstd")
    before = opened(array).fingerprint()
    save(tmp_path / "beside", stack, "zstd")
    assert opened(tmp_path / "in").fingerprint() == before
    array[5:10, 16:32, 16:32] = 1
    assert opened(tmp_path / "in").fingerprint() != before


def test_huge_shapes_open_lazily_and_absurd_ones_are_refused(tmp_path, opened, refusal):
    zarr.create_array(tmp_path / "huge", shape=(10_000, 20_000, 20_000), chunks=(64, 64, 64), dtype="u2")
    zarr.create_array(tmp_path / "absurd", shape=(10**9,) * 3, chunks=(64, 64, 64), dtype="u2")
    assert opened(tmp_path / "huge").fingerprint()
    assert "a volume has 1 to" in refusal(tmp_path / "absurd")


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr(tmp_path, stack, read, opened, refusal, version):
    units = {"x": "nanometer", "y": "micrometer", "z": "millimeter"}
    multiscale = {
        "axes": [
            {"name": "stain", "type": "channel"},
            *({"name": n, "type": "space", "unit": u} for n, u in units.items()),
        ],
        "datasets": [
            {
                "path": f"s{level}",
                "coordinateTransformations": [
                    {"type": "scale", "scale": [1, 100 * 2**level, 0.2 * 2**level, 0.001]},
                    {"type": "translation", "translation": [0, 50 * level, 0, 0]},
                ],
            }
            for level in (0, 1)
        ],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 2, 2]}],
    }
    ome = {"multiscales": [multiscale], "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}}
    plate = zarr.create_group(tmp_path, zarr_format=2 if version == "0.4" else 3)
    for well in ("A/1", "B/1"):
        image = plate.create_group(well, attributes=ome if version == "0.4" else {"ome": ome})
        image.create_array("s0", data=np.stack([stack.T * 0, stack.T]))
        image.create_array("s1", data=np.stack([stack.T * 0, stack.T])[:, ::2, ::2])
    assert "one of: A/1, B/1" in refusal(tmp_path)
    assert "0 (DAPI), 1 (GFP)" in refusal(tmp_path / "B/1")
    assert_array_equal(read(tmp_path, dataset="B/1", channel="GFP"), stack)
    for source, choices in (
        (tmp_path / "B/1", {"level": 1}),
        (tmp_path / "B/1/s1", {}),
        (plate, {"dataset": "B/1/s1"}),
    ):
        assert_array_equal(read(source, channel=1, **choices), stack[:, ::2, ::2])
        geometry = opened(source, channel=1, **choices).geometry
        assert (geometry.spacing, geometry.origin, geometry.unit) == ((2000, 800, 400), (0, 0, 100), "nanometer")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stores_that_xarray_wrote(tmp_path, stack, read, opened, refusal, zarr_format):
    stack[0] = 0
    holed = np.where(stack % 7 == 1, np.nan, stack / 2 + 10)
    dims = ("x", "y", "z")
    dataset = xr.Dataset(
        {"raw": (dims, stack.T), "packed": (dims, holed.T), "filled": (dims, holed.T)},
        {"z": 4 + 2.5 * np.arange(12), "y": np.arange(34) * 0.1, "x": np.arange(45)},
    )
    encoding = {
        "raw": {"_FillValue": 0},
        "packed": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -1},
        "filled": {"_FillValue": -9999.0},
    }
    dataset.to_zarr(tmp_path, zarr_format=zarr_format, encoding=encoding)
    assert "filled, packed, raw" in refusal(tmp_path)
    assert_array_equal(read(tmp_path, dataset="raw"), stack, strict=True)
    for name in ("packed", "filled"):
        assert_array_equal(read(tmp_path, dataset=name), holed)
    assert_array_equal(read(xr.open_zarr(tmp_path, chunks=None)["packed"]), holed)
    geometry = opened(tmp_path / "raw").geometry
    assert (geometry.spacing, geometry.origin) == ((2.5, 0.1, 1), (4, 0, 0))


def test_a_huge_array_in_memory_with_no_chunks_has_a_fingerprint():
    assert open_volume(
        zarr.create_array({}, shape=(10_000, 20_000, 20_000), chunks=(64,) * 3, dtype="u2")
    ).fingerprint()


def test_large_reads_share_no_memory_while_any_view_of_them_lives():
    stack = zarr.create_array({}, shape=(3, 4096, 4096), chunks=(1, 4096, 4096), dtype="u2")
    stack[:] = np.arange(3)[:, None, None]
    volume = open_volume(stack)
    corners = [volume.read((slice(z, z + 1), slice(0, 4096), slice(0, 4096)))[0, :2] for z in range(3)]
    assert [corner.max() for corner in corners] == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:Combining a")
def test_a_layout_that_only_zarr_can_decode(tmp_path, stack, read):
    options = {"filters": TransposeCodec(order=(2, 0, 1)), "serializer": ShardingCodec(chunk_shape=(4, 4, 4))}
    zarr.create_array(tmp_path, data=stack, chunks=(8, 16, 16), compressors=None, **options)
    assert_array_equal(read(tmp_path, crop="3:,9:,:40"), stack[3:, 9:, :40])


@pytest.mark.parametrize("base_dir", [".", "in.zarr"])
@pytest.mark.parametrize("layout", ["zstd", "sharded"])
def test_a_zipped_store(tmp_path, stack, read, base_dir, layout):
    save(tmp_path / "folder" / base_dir, stack, layout)
    path = shutil.make_archive(tmp_path / "in.zarr", "zip", tmp_path / "folder")
    volume = pickle.loads(pickle.dumps(open_volume(path)))
    assert_array_equal(volume.read(np.s_[0:12, 0:34, 0:45]), stack)
    assert volume.fingerprint() == open_volume(path).fingerprint()


def test_ome_zarr_with_coordinate_systems(tmp_path, stack, opened, refusal):
    def describe(*steps):
        sequence = {"type": "sequence", "output": {"name": "own"}, "transformations": steps}
        systems = [
            {"name": name, "axes": [{"name": axis} for axis in axes]} for name, axes in (("a", "xyz"), ("own", "zyx"))
        ]
        level = {"path": "0", "coordinateTransformations": [sequence]}
        group.attrs["ome"] = {"version": "0.6", "multiscales": [{"coordinateSystems": systems, "datasets": [level]}]}

    group = zarr.create_group(tmp_path)
    group.create_array("0", data=stack)
    describe({"type": "scale", "scale": [2, 0.5, 0.25]}, {"type": "translation", "translation": [1, 2, 3]})
    assert opened(tmp_path).geometry == Geometry((2, 0.5, 0.25), (1, 2, 3))
    describe({"type": "rotation", "rotation": np.eye(3).tolist()})
    assert "rotation" in refusal(tmp_path)

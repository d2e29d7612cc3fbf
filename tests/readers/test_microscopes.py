"""Nikon, Leica, Zeiss, Imaris and BigDataViewer files."""

import os
import pickle

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pylibCZIrw import czi
from readers.vendor_files import write_lif, write_nd2

from streamtrack.core.boxes import whole
from streamtrack.errors import InputError

SPACING = (2.0, 0.25, 0.25)
#: Along time, scene, z, channel, y and x.
VOXELS = np.random.default_rng(0).integers(0, 65536, (3, 2, 5, 2, 18, 24), np.uint16)


def write_czi(path, compression="uncompressed:", voxels=VOXELS):
    with czi.create_czi(str(path), compression_options=compression) as file:
        for time, scene, z, channel in np.ndindex(voxels.shape[:4]):
            plane = {"T": time, "Z": z, "C": channel}
            file.write(voxels[time, scene, z, channel, ..., None], (100 * scene, -7), plane, scene=scene)
        file.write_metadata(channel_names={0: "Blue", 1: "Green"}, scale_z=2e-6, scale_y=25e-8, scale_x=25e-8)


def write_imaris(path, **filters):
    def describe(group, **values):
        group.attrs.update({name: np.array(list(str(value)), "S1") for name, value in values.items()})

    with h5py.File(path, "w") as file:
        for time, scene, channel, level in np.ndindex(3, 2, 2, 2):
            group = file.create_group(
                f"DataSet{scene or ''}/ResolutionLevel {level}/TimePoint {time}/Channel {channel}"
            )
            voxels = VOXELS[time, scene, :, channel, :: 2**level, :: 2**level]
            group.create_dataset("Data", data=np.pad(voxels, (0, 3)), chunks=(4, 8, 8), **filters)
            describe(group, **{f"ImageSize{name}": size for name, size in zip("ZYX", voxels.shape, strict=True)})
        for info in ("DataSetInfo", "DataSetInfo1"):
            extents = {"ExtMin0": 10, "ExtMax0": 16, "ExtMin1": 0, "ExtMax1": 4.5, "ExtMin2": -1, "ExtMax2": 9}
            describe(file.create_group(f"{info}/Image"), Unit="um", **extents)
            for channel, name in enumerate(("Blue", "Green")):
                describe(file.create_group(f"{info}/Channel {channel}"), Name=name)


def write_bigdataviewer(path):
    """The voxels lie in a partition file, as they do in large acquisitions."""
    setups = ""
    with h5py.File(path.with_suffix(".h5"), "w") as file, h5py.File(path.with_name("part.h5"), "w") as part:
        for setup, (scene, channel) in enumerate(np.ndindex(2, 2)):
            file[f"s{setup:02}/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
            for time, level in np.ndindex(3, 2):
                name = f"t{time:05}/s{setup:02}/{level}/cells"
                part[name] = VOXELS[time, scene, :, channel, :: 2**level, :: 2**level].astype("i2")
                file[name] = h5py.ExternalLink("part.h5", name)
            setups += (
                f"<ViewSetup><id>{setup}</id><voxelSize><unit>µm</unit><size>0.25 0.25 2</size></voxelSize>"
                f"<attributes><channel>{channel}</channel><tile>{scene}</tile></attributes></ViewSetup>"
            )
    names = "<Channel><id>0</id><name>Blue</name></Channel><Channel><id>1</id><name>Green</name></Channel>"
    loader = f'<ImageLoader format="bdv.hdf5"><hdf5 type="relative">{path.stem}.h5</hdf5></ImageLoader>'
    described = f'{loader}<ViewSetups>{setups}<Attributes name="channel">{names}</Attributes></ViewSetups>'
    xml = f"<SpimData><BasePath>.</BasePath><SequenceDescription>{described}</SequenceDescription></SpimData>"
    path.with_suffix(".xml").write_text(xml, encoding="utf-8")


WRITERS = {
    "plain.nd2": lambda path: write_nd2(path, VOXELS, SPACING, ["A1", "B1"], ["Blue", "Green"]),
    "zlib.nd2": lambda path: write_nd2(path, VOXELS, SPACING, ["A1", "B1"], ["Blue", "Green"], is_compressed=True),
    "tiles.lif": lambda path: write_lif(path, {"scan": VOXELS}, SPACING, ["Blue", "Green"]),
    "images.lif": lambda path: write_lif(
        path, {"a": VOXELS[:, :1].copy(), "b": VOXELS[:, 1:].copy()}, SPACING, ["Blue", "Green"]
    ),
    "plain.czi": write_czi,
    "zstd0.czi": lambda path: write_czi(path, "zstd0:ExplicitLevel=1"),
    "zstd1.czi": lambda path: write_czi(path, "zstd1:ExplicitLevel=1;PreProcess=HiLoByteUnpack"),
    "plain.ims": write_imaris,
    "lz4.ims": lambda path: write_imaris(path, **hdf5plugin.LZ4()),
    "views.h5": write_bigdataviewer,
    "views.xml": write_bigdataviewer,
}


@pytest.mark.parametrize("name", WRITERS)
def test_scenes_channels_times_and_spacing(tmp_path, opened, refusal, name):
    WRITERS[name](tmp_path / name)
    assert "more than one dataset" in refusal(tmp_path / name)
    assert "0 (Blue), 1 (Green)" in refusal(tmp_path / name, dataset=0)
    for time, scene, channel in ((2, 1, 1), (1, 0, 0)):
        volume = opened(tmp_path / name, dataset=scene, time=time, channel=("Blue", "Green")[channel], crop="1:,3:,:20")
        values = pickle.loads(pickle.dumps(volume)).read(whole(volume.shape))
        assert_array_equal(values, VOXELS[time, scene, 1:, channel, 3:, :20], strict=True)
    assert (volume.geometry.spacing, volume.geometry.unit) == (SPACING, "micrometer")
    assert (volume.full_shape, volume.channels, volume.time_count) == ((5, 18, 24), ("Blue", "Green"), 3)
    assert len({opened(tmp_path / name, dataset=scene, time=0, channel=0).fingerprint() for scene in (0, 1)}) == 2


@pytest.mark.parametrize("name", ["plain.nd2", "tiles.lif", "plain.czi", "plain.ims"])
def test_a_cut_file_is_refused(tmp_path, refusal, name):
    WRITERS[name](tmp_path / name)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 3 // 4)
    assert name in refusal(tmp_path / name, dataset=0, time=0, channel=0)


@pytest.mark.parametrize(("name", "origin"), [("plain.ims", (0, 0.25, 10.25)), ("views.xml", (0, 0.125, 0.125))])
def test_levels(tmp_path, opened, read, name, origin):
    WRITERS[name](tmp_path / name)
    choices = {"dataset": 1, "time": 2, "channel": 0, "level": 1}
    assert_array_equal(read(tmp_path / name, **choices), VOXELS[2, 1, :, 0, ::2, ::2])
    geometry = opened(tmp_path / name, **choices).geometry
    assert (geometry.spacing, geometry.origin) == ((2, 0.5, 0.5), origin)


@pytest.mark.parametrize(
    ("name", "path"),
    [("plain.ims", "DataSet/ResolutionLevel 0/TimePoint 2/Channel 1/Data"), ("views.h5", "t00002/s01/0/cells")],
)
def test_a_stack_named_by_its_path_means_the_same(tmp_path, read, name, path):
    WRITERS[name](tmp_path / name)
    assert_array_equal(read(tmp_path / name, dataset=path), VOXELS[2, 0, :, 1], strict=True)


def test_frames_that_were_never_acquired_are_not_zeros(tmp_path, read):
    write_nd2(tmp_path / "in.nd2", VOXELS, SPACING, ["A1", "B1"], ["Blue", "Green"], frame_count=27)
    assert_array_equal(read(tmp_path / "in.nd2", dataset="A1", time=2, channel=0), VOXELS[2, 0, :, 0])
    with pytest.raises(InputError, match="stopped after 27 frames"):
        read(tmp_path / "in.nd2", dataset="B1", time=2, channel=0)


def test_a_mosaic_is_put_together_and_its_gaps_are_missing(tmp_path, read):
    expected = np.full((5, 28, 44), np.nan, np.float32)
    with czi.create_czi(str(tmp_path / "in.czi")) as file:
        for tile, (y, x) in enumerate([(0, 0), (10, 20)]):
            expected[:, y : y + 18, x : x + 24] = VOXELS[0, tile, :, 0]
            for z in (0, 1, 2, 4):
                file.write(VOXELS[0, tile, z, 0, ..., None], (x, y), {"Z": z})
    assert_array_equal(read(tmp_path / "in.czi", crop=":3,2:,5:"), expected[:3, 2:, 5:])
    with pytest.raises(InputError, match=r"slice 3 .* was not acquired"):
        read(tmp_path / "in.czi")

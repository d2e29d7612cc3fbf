"""TIFF stacks, and folders of slices."""

import logging
import os
import struct

import fsspec
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from streamtrack.io.volume import read_image


@pytest.mark.parametrize(
    "options",
    [
        {"byteorder": ">"},
        {"metadata": None, "rowsperstrip": 5},
        {"bigtiff": True, "tile": (16, 32)},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 5, "byteorder": ">"},
        {"compression": "zstd", "tile": (16, 16), "ome": True, "metadata": {"axes": "ZYX"}},
        {"compression": "zlib", "tile": (4, 16, 16), "volumetric": True},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    ],
)
def test_layouts(tmp_path, stack, read, options):
    tifffile.imwrite(tmp_path / "in.tif", stack, **options)
    assert_array_equal(read(tmp_path / "in.tif"), stack)
    assert_array_equal(read(tmp_path / "in.tif", crop="3:9,7:33,17:40"), stack[3:9, 7:33, 17:40])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_thin_stacks_are_not_colour(tmp_path, stack, read, depth, compression):
    tifffile.imwrite(tmp_path / "in.tif", stack[:depth], compression=compression)
    assert_array_equal(read(tmp_path / "in.tif"), stack[:depth])


def test_slices_appended_one_at_a_time(tmp_path, stack, read):
    for plane in stack:
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
    first, *others = (Image.fromarray(plane > 1500) for plane in stack)
    first.save(tmp_path / "bits.tif", save_all=True, append_images=others)
    assert_array_equal(read(tmp_path / "appended.tif"), stack)
    assert_array_equal(read(tmp_path / "bits.tif"), stack > 1500)


def test_a_window_decodes_only_its_tiles(tmp_path, stack, read, opened):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, stack, tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[2].dataoffsets[0])
        file.write(bytes(20))
    assert opened(path).chunks == (1, 16, 16)
    assert_array_equal(read(path, crop=":,16:,:"), stack[:, 16:])
    with pytest.raises(ValueError, match=r"cannot read .*in\.tif"):
        read(path)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagej_hyperstack(tmp_path, stack, read, opened, refusal, compression):
    path, hyper = tmp_path / "in.tif", np.zeros((2, 12, 3, 34, 45), "u2")
    hyper[1, :, 2] = stack
    metadata = {"axes": "TZCYX", "unit": "\\u00B5m", "spacing": 400, "zunit": "nm"}
    tifffile.imwrite(path, hyper, imagej=True, resolution=(10, 5), metadata=metadata, compression=compression)
    assert "--channel as one of: 0, 1, 2" in refusal(path)
    assert "--time as one of: 0, 1" in refusal(path, channel=0)
    assert_array_equal(read(path, channel=2, time=1), stack)
    geometry = opened(path, channel=2, time=1).geometry
    assert (geometry.spacing, geometry.unit) == ((0.4, 0.2, 0.1), "micrometer")


def test_slices_saved_as_frames_need_dims(tmp_path, stack, opened, refusal):
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, metadata={"axes": "TYX", "unit": "um", "spacing": 3})
    assert "--dims zyx" in refusal(tmp_path / "in.tif")
    assert opened(tmp_path / "in.tif", dims="zyx").geometry.spacing == (3, 1, 1)


def test_print_resolution_is_not_a_spacing(tmp_path, stack, opened):
    tifffile.imwrite(tmp_path / "in.tif", stack, resolution=(72, 72))
    geometry = opened(tmp_path / "in.tif").geometry
    assert (geometry.spacing, geometry.unit, geometry.spacing_known) == ((1, 1, 1), None, False)


def test_ome_images_and_levels(tmp_path, stack, read, opened, refusal):
    path, sizes = tmp_path / "in.ome.tif", {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(stack[:5], metadata={"axes": "ZYX", "Name": "overview"})
        tiff.write(stack, subifds=1, metadata={"axes": "ZYX", "Name": "detail", "PhysicalSizeZ": 2, **sizes})
        tiff.write(stack[:, ::2, ::2], subfiletype=1)
    assert "0 (overview), 1 (detail)" in refusal(path)
    assert_array_equal(read(path, dataset="detail", level=1), stack[:, ::2, ::2])
    geometry = opened(path, dataset=1, level=1).geometry
    assert (geometry.spacing, geometry.origin) == ((2000, 1000, 500), (0, 250, 125))


def test_ome_set_of_files(tmp_path, stack, read, refusal):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    pixels = 'DimensionOrder="XYZCT" Type="uint16" SizeX="45" SizeY="34" SizeZ="3" SizeC="1" SizeT="1"'
    for z in range(3):
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels {pixels}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", stack[z], description=xml, metadata=None)
    for source in (tmp_path / "1.ome.tif", tmp_path):
        assert_array_equal(read(source), stack[:3])
    (tmp_path / "2.ome.tif").unlink()
    assert "truncated" in refusal(tmp_path / "0.ome.tif")


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True, "metadata": {"axes": "ZYX"}}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_cut_stack_is_not_read_as_a_shorter_one(tmp_path, stack, refusal, options, compression):
    tifffile.imwrite(tmp_path / "in.tif", stack, compression=compression, **options)
    data = (tmp_path / "in.tif").read_bytes()
    (tmp_path / "in.tif").write_bytes(data[: len(data) // 2])
    assert "truncated" in refusal(tmp_path / "in.tif")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_absurd_width_is_refused(tmp_path, stack, refusal, compression):
    path = tmp_path / "in.tif"
    tifffile.imwrite(path, stack, compression=compression, metadata=None)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        for page in list(tiff.pages):
            file.seek(page.tags["ImageWidth"].valueoffset)
            file.write(struct.pack("<I", 10_000_000))
    assert "strip" in refusal(path)


def save_slices(folder, stack, pattern="s{}.tif"):
    for number, plane in enumerate(stack, 1):
        Image.fromarray(plane).save(folder / pattern.format(number))


@pytest.mark.parametrize("pattern", ["s{}.tif", "scan 2_{:04}_v3.PNG", "{}0.TIFF"])
def test_numeric_order_without_strays(tmp_path, stack, read, pattern):
    save_slices(tmp_path, stack, pattern)
    for stray in ("._" + pattern.format(1), "._" + pattern.format(2), "Thumbs.db", "notes.txt", "preview_10x.png"):
        (tmp_path / stray).write_bytes(b"stray")
    (tmp_path / "result.zarr").mkdir()
    for source in (tmp_path, tmp_path / "*", tmp_path.parent / (tmp_path.name + "*") / "*"):
        assert_array_equal(read(source), stack)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_gap_or_an_odd_slice_is_named(tmp_path, stack, refusal, suffix):
    save_slices(tmp_path, stack, "s{}." + suffix)
    Image.fromarray(stack[0, 1:]).save(tmp_path / f"s7.{suffix}")
    assert f"s7.{suffix} is uint16 of shape (33, 45)" in refusal(tmp_path)
    (tmp_path / f"s7.{suffix}").unlink()
    assert f"lacks slice 7, between s6.{suffix} and s8.{suffix}" in refusal(tmp_path)


def test_two_stacks_in_a_folder(tmp_path, stack, read, refusal):
    save_slices(tmp_path, stack, "z{}_c1.tif")
    save_slices(tmp_path, stack * 0, "mask{}.png")
    assert "0 (mask#.png), 1 (z#_c#.tif)" in refusal(tmp_path)
    assert_array_equal(read(tmp_path, dataset=1), stack)
    save_slices(tmp_path, stack * 0, "z{}_c2.tif")
    assert "give a glob" in refusal(tmp_path, dataset=1)
    assert_array_equal(read(tmp_path / "*_c1.tif"), stack)


def test_a_folder_of_stacks_and_a_lone_picture_are_refused(tmp_path, stack, refusal):
    for name in ("t1.tif", "t2.tif"):
        tifffile.imwrite(tmp_path / name, stack)
    Image.fromarray(stack[0]).save(tmp_path / "one.png")
    assert "t1.tif is itself a stack" in refusal(tmp_path)
    assert "a folder of 2D slices" in refusal(tmp_path / "one.png")


def test_a_shuffled_grey_palette_gives_its_greys(tmp_path, stack, read):
    greys = np.random.default_rng(0).permutation(256).astype("u1")
    for z in range(2):
        image = Image.fromarray(stack[z].astype("u1"))
        image.putpalette(np.repeat(greys, 3).tobytes())
        image.save(tmp_path / f"{z}.png")
    assert_array_equal(read(tmp_path), greys[stack[:2].astype("u1")])


def test_damage_is_found_though_tifffile_may_not_log(tmp_path, stack, refusal, caplog):
    caplog.set_level(logging.CRITICAL, "tifffile")
    tifffile.imwrite(tmp_path / "in.tif", stack, metadata=None, compression="zlib")
    with tifffile.TiffFile(tmp_path / "in.tif") as tiff:
        end = tiff.pages[7].offset
    os.truncate(tmp_path / "in.tif", end)
    assert "break off after number 7" in refusal(tmp_path / "in.tif")


def test_imagej_defaults_escapes_and_signed_numbers(tmp_path, stack, read, opened):
    description = "ImageJ=1.54f\nimages=12\nslices=12\nunit=\\u00C5\ncf=0\nc0=-32768.0\nc1=1.0\n"
    tifffile.imwrite(tmp_path / "in.tif", stack, description=description, metadata=None, resolution=(2, 2))
    geometry = opened(tmp_path / "in.tif").geometry
    assert (geometry.spacing, geometry.unit, geometry.spacing_known) == ((1, 0.5, 0.5), "angstrom", True)
    assert_array_equal(read(tmp_path / "in.tif"), stack - 32768.0)


def test_an_ome_tiff_that_is_described_in_a_companion(tmp_path, stack, read, opened, refusal):
    pixels = (
        'DimensionOrder="XYCZT" Type="uint16" SizeX="45" SizeY="34" SizeZ="6" SizeC="2" SizeT="1" PhysicalSizeZ="3"'
    )
    planes = '<TiffData PlaneCount="12"><UUID FileName="in.ome.tif">urn:uuid:1</UUID></TiffData>'
    pointer = '<?xml version="1.0"?><OME UUID="urn:uuid:1"><BinaryOnly MetadataFile="in.companion.ome"/></OME>'
    tifffile.imwrite(tmp_path / "in.ome.tif", stack, description=pointer, metadata=None)
    assert "in.companion.ome, which is missing" in refusal(tmp_path / "in.ome.tif")
    companion = f'<?xml version="1.0"?><OME UUID="urn:uuid:2"><Image><Pixels {pixels}>{planes}</Pixels></Image></OME>'
    (tmp_path / "in.companion.ome").write_text(companion)
    assert_array_equal(read(tmp_path / "in.ome.tif", channel=1), stack[1::2])
    assert opened(tmp_path / "in.ome.tif", channel=1).geometry.spacing[0] == 3
    fsspec.filesystem("memory").put(str(tmp_path / "in.ome.tif"), "memory://set/in.ome.tif")
    assert "download the set" in refusal("memory://set/in.ome.tif")


def test_imagejs_inverting_palette_only_displays(tmp_path, stack):
    image = Image.fromarray(stack[0].astype("u1"))
    image.putpalette(np.repeat(np.arange(256, dtype="u1")[::-1], 3).tobytes())
    image.save(tmp_path / "mask.png")
    assert_array_equal(read_image(tmp_path / "mask.png"), stack[0].astype("u1"))

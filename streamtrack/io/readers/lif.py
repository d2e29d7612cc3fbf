"""Leica LIF files. Each image, or each tile of a tile scan, is a dataset. Its voxels lie in the file as they are."""

from typing import Any

import liffile

from streamtrack.core.geometry import Axis, convert
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Reader, SceneReader, axis_letter
from streamtrack.io.readers.raw import RawReader
from streamtrack.io.selection import Selection, choose


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "level")
    with location.open() as file, liffile.LifFile(file) as lif:
        images = [image for image in lif.images if not image.is_flim]
        if not images:
            raise InputError(f"{location.name} holds no image of intensities")
        scenes = [(image, tile) for image in images for tile in range(image.sizes.get("M", 1))]
        names = [f"{image.path} tile {tile}" if "M" in image.sizes else image.path for image, tile in scenes]
        number = choose("dataset", selection.dataset, names, location.name)
        image, tile = scenes[number]
        if "S" in image.sizes:
            raise InputError(f"{names[number]} of {location.name} is from a colour camera; export it as TIFF")
        if image.memory_block.size != image.nbytes:
            raise InputError(f"{names[number]} of {location.name} is incomplete: its acquisition was cut short")
        axes = [_axis(image, name) for name in image.dims]
        reader = RawReader(location, image.shape, image.dtype, axes, image.memory_block.offset)
        return SceneReader(reader, image.dims.index("M"), tile) if "M" in image.dims else reader


def _axis(image: Any, name: str) -> Axis:
    if name == "C":
        channels = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
        channels.sort(key=lambda channel: int(channel.get("BytesInc")))
        return Axis("c", labels=tuple(channel.get("LUTName", "") for channel in channels))
    metres = image.coords.get(name)
    if name not in ("Z", "Y", "X") or metres is None:
        return Axis(axis_letter(name))
    first, last = (convert(float(end), "meter", "micrometer") for end in metres[[0, -1]])
    return Axis(name.lower(), (last - first) / (len(metres) - 1), first, "micrometer")

"""Imaris 5.5 files: HDF5 with a dataset for each level, time and channel, padded to whole chunks."""

import re

import h5py

from streamtrack.core.geometry import Axis, length_unit
from streamtrack.core.locations import Location
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.hdf5_files import Hdf5Reader, dataset_at
from streamtrack.io.readers.labelled import text_of
from streamtrack.io.selection import Selection, choose

#: The path of one stack, which --dataset may name.
_STACK = re.compile(r"/?(DataSet\d*)/(ResolutionLevel \d+)/(TimePoint \d+)/(Channel \d+)/Data")


def holds(file: h5py.File, selection: Selection) -> bool:
    """Whether the selection is of an Imaris image, and not of some other array in the file."""
    is_other = "/" in str(selection.dataset) and not _STACK.fullmatch(str(selection.dataset))
    return isinstance(file.get("DataSet"), h5py.Group) and "ResolutionLevel 0" in file["DataSet"] and not is_other


def open_image(location: Location, file: h5py.File, selection: Selection) -> Reader:
    if named := _STACK.fullmatch(str(selection.dataset)):
        selection.expect_one(location.name, "level")
        image, level, time, channel = named.groups()
        times = [time]
        channels = [channel]
    else:
        images = _numbered(file, "DataSet")
        image = images[choose("dataset", selection.dataset, images, location.name)]
        levels = _numbered(file[image], "ResolutionLevel ")
        level = levels[choose("level", selection.level or 0, [""] * len(levels), location.name)]
        times = _numbered(file[image][level], "TimePoint ")
        channels = _numbered(file[image][level][times[0]], "Channel ")
    first = f"{image}/{level}/{times[0]}/{channels[0]}"
    dataset_at(file, f"{first}/Data", location)
    shape = [int(text_of(file[first].attrs[f"ImageSize{letter}"])) for letter in "ZYX"]
    info = image.replace("DataSet", "DataSetInfo")
    names = tuple(_attributes(file, f"{info}/{channel}").get("Name", "") for channel in channels)
    extents = _attributes(file, f"{info}/Image")
    spatial = [_spatial_axis(letter, size, extents) for letter, size in zip("zyx", shape, strict=True)]
    axes = [Axis("t"), Axis("c", labels=names), *spatial]
    return Hdf5Reader(location, file, [image, level, times, channels, "Data"], axes, shape)


def _numbered(group: h5py.Group, prefix: str) -> list[str]:
    """The names that are a prefix and a number, in the order of the numbers."""
    names = [name for name in group if re.fullmatch(rf"{prefix}\d*", name)]
    return sorted(names, key=lambda name: int(name.removeprefix(prefix) or 0))


def _attributes(file: h5py.File, path: str) -> dict[str, str]:
    return {name: text_of(value) for name, value in file[path].attrs.items()} if path in file else {}


def _spatial_axis(letter: str, size: int, extents: dict[str, str]) -> Axis:
    """The extents are the outer faces of the image, at every level."""
    number = "xyz".index(letter)
    if f"ExtMax{number}" not in extents:
        return Axis(letter)
    low = float(extents.get(f"ExtMin{number}", 0))
    step = (float(extents[f"ExtMax{number}"]) - low) / size
    return Axis(letter, step, low + step / 2, length_unit(extents.get("Unit") or "um"))

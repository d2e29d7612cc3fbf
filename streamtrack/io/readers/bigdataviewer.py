"""BigDataViewer and BigStitcher files: HDF5 with a dataset for each time, setup and level, and an XML file beside it.

A setup is one channel of one view. Setups that differ only in their channel make one image, which --dataset chooses.
"""

import posixpath
import re
from collections import defaultdict
from typing import NamedTuple
from xml.etree import ElementTree

import h5py
import numpy as np

from streamtrack.core.geometry import Axis, length_unit
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Coding, Reader
from streamtrack.io.readers.hdf5_files import Hdf5Reader, dataset_at, open_file
from streamtrack.io.readers.labelled import text_of
from streamtrack.io.selection import Selection, choose

#: The path of one stack, which --dataset may name.
_STACK = re.compile(r"/?(t\d+)/(s\d+)/(\d+)/cells")

_VIEW_ATTRIBUTES = ("tile", "angle", "illumination")


class _View(NamedTuple):
    """What the channels of one image share. `name` gives its tile, angle and so on; `voxel_size` is x, y, z."""

    name: str
    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    unit: str | None


def open_reader(location: Location, selection: Selection) -> Reader:
    """The reader for an XML file."""
    description = _read_xml(location)
    filename = description.findtext("SequenceDescription/ImageLoader/hdf5")
    if filename is None:
        raise InputError(f"{location.name} describes no BigDataViewer HDF5 file; give the image's own path")
    base = description.findtext("BasePath", ".").strip()
    data = location.parent / posixpath.normpath(posixpath.join(base, filename.strip()))
    with open_file(data) as file:
        reader = _open_described(data, file, selection, description)
    reader.name = location.name
    reader.locations = (location, *reader.locations)
    return reader


def holds(file: h5py.File, selection: Selection) -> bool:
    """Whether the selection is of a BigDataViewer image, and not of some other array in the file."""
    is_other = "/" in str(selection.dataset) and not _STACK.fullmatch(str(selection.dataset))
    setups = _numbered(file, "s")
    return bool(setups) and f"{setups[0]}/resolutions" in file and not is_other


def open_image(location: Location, file: h5py.File, selection: Selection) -> Reader:
    """The reader for an HDF5 file, described by the XML file of the same name if there is one."""
    beside = location.parent / f"{posixpath.splitext(location.filename)[0]}.xml"
    description = _read_xml(beside) if beside.is_file() else ElementTree.Element("SpimData")
    return _open_described(location, file, selection, description)


def _open_described(
    location: Location, file: h5py.File, selection: Selection, description: ElementTree.Element
) -> Reader:
    times = _numbered(file, "t")
    setups = _numbered(file, "s")
    level = selection.level or 0
    wanted = selection.dataset
    if named := _STACK.fullmatch(str(wanted)):
        selection.expect_one(location.name, "level")
        times = [named[1]]
        setups = [named[2]]
        level = named[3]
        wanted = None
    elements = {int(setup.findtext("id", "")): setup for setup in description.iter("ViewSetup")}
    views: dict[_View, dict[str, str]] = defaultdict(dict)
    for setup in setups:
        time = next((time for time in times if setup in file[time]), None)
        if time is not None:
            element = elements.get(int(setup[1:]), ElementTree.Element("ViewSetup"))
            shape = dataset_at(file, f"{time}/{setup}/0/cells", location).shape
            views[_view_of(element, shape)][setup] = _channel_name(element, description)
    if not views:
        raise InputError(f"{location.name} holds no image: its writing never finished")
    view = list(views)[choose("dataset", wanted, [view.name for view in views], location.name)]
    setups = list(views[view])
    times = [time for time in times if setups[0] in file[time]]
    resolutions = file[setups[0]]["resolutions"][:]
    level = choose("level", level, [""] * len(resolutions), location.name)
    axes = [Axis("t"), Axis("c", labels=tuple(views[view].values())), *_spatial_axes(view, resolutions[level])]
    reader = Hdf5Reader(location, file, [times, setups, str(level), "cells"], axes)
    # Java has no unsigned numbers, so unless a type is named, 16-bit voxels are unsigned ones stored as signed.
    is_signed = text_of(file[setups[0]].attrs.get("dataType", "uint16")).startswith("int")
    reader.coding = Coding(unsigned=reader.dtype.itemsize == 2 and not is_signed)
    return reader


def _read_xml(location: Location) -> ElementTree.Element:
    with location.open() as file:
        return ElementTree.parse(file).getroot()


def _numbered(file: h5py.File, letter: str) -> list[str]:
    return sorted((name for name in file if re.fullmatch(rf"{letter}\d+", name)), key=lambda name: int(name[1:]))


def _view_of(setup: ElementTree.Element, shape: tuple[int, ...]) -> _View:
    others = [f"{entry.tag} {entry.text}" for entry in setup.findall("attributes/*") if entry.tag in _VIEW_ATTRIBUTES]
    voxel_size = tuple(map(float, setup.findtext("voxelSize/size", "").split()))
    unit = length_unit(setup.findtext("voxelSize/unit"))
    if unit is None and set(voxel_size) == {1}:  # what is written for an uncalibrated image
        voxel_size = ()
    return _View(" ".join(others), shape, voxel_size, unit)


def _channel_name(setup: ElementTree.Element, description: ElementTree.Element) -> str:
    number = setup.findtext("attributes/channel")
    names = {channel.findtext("id"): channel.findtext("name") for channel in description.iter("Channel")}
    return names.get(number) or setup.findtext("name") or ""


def _spatial_axes(view: _View, factors: np.ndarray) -> list[Axis]:
    """The z, y, x axes of a level, whose voxels are centred on the blocks of finest voxels that they replace."""
    if not view.voxel_size:
        return [Axis(letter) for letter in "zyx"]
    steps = zip("xyz", view.voxel_size, factors.tolist(), strict=True)
    return [Axis(letter, size * factor, size * (factor - 1) / 2, view.unit) for letter, size, factor in steps][::-1]

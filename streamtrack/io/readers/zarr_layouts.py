"""Finding the image in a zarr store: a bare array, an OME-Zarr pyramid, or a variable that xarray wrote."""

import base64
import itertools
import posixpath
import struct
from collections.abc import Iterator
from typing import Any, cast

import fsspec
import numpy as np
import zarr
from fsspec.core import OpenFile
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.errors import NodeNotFoundError
from zarr.storage import FsspecStore, LocalStore

from streamtrack.core.geometry import Axis, length_unit
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Reader, axis_letter
from streamtrack.io.readers.formats import format_of, is_zarr
from streamtrack.io.readers.labelled import labelled_axis, packed_coding
from streamtrack.io.readers.zarr_chunks import location_of, open_array
from streamtrack.io.selection import Selection, choose

Node = zarr.Array | zarr.Group


def open_reader(location: Location, selection: Selection) -> Reader:
    is_zipped = format_of(location.filename) == "zarr_layouts" and location.is_file()
    root = _inside_zip(location) if is_zipped else location
    node = _open_node(root)
    if node is None:
        raise InputError(f"{location.name} has no zarr metadata: it is not a zarr store, or its writing never finished")
    reader = open_node(node, selection, root)
    if is_zipped:
        reader.locations = (location,)
    return reader


def open_node(node: Node, selection: Selection, location: Location | None = None) -> Reader:
    """The reader for an open array or group."""
    location = location or location_of(node)
    name = location.name if location else "array"
    if isinstance(node, zarr.Array):
        selection.expect_one(name, "dataset")
        array = node
        group = _open_parent(location) if location else None
    else:
        path, group = _choose_array(node, selection, name)
        location = location and location / path
        # Not through the group, whose consolidated copy of the array's metadata may be out of date.
        array = zarr.open_array(node.store_path / path, mode="r", zarr_format=node.metadata.zarr_format)
    if array is node or group is None or not _multiscale(group):
        selection.expect_one(name, "level")
    reader = open_array(array, location)
    reader.name = name
    reader.axes = _ome_axes(array, group, location) or _named_axes(array, group)
    reader.coding = packed_coding(array.attrs, _declared_fill(array))
    return reader


def array_at(location: Location) -> list[Reader]:
    """A reader for the array at a location; none if a group is there."""
    node = _open_node(location)
    return [open_array(node, location)] if isinstance(node, zarr.Array) else []


def _inside_zip(location: Location) -> Location:
    """The store in a zip file: its root, or its one folder."""
    archive = fsspec.filesystem("zip", fo=OpenFile(location.fs, location.path))
    root = Location(archive, "", location.name)
    names = [name.rstrip("/") for name in archive.ls("", detail=False) if not name.startswith("__MACOSX")]
    return root / names[0] if len(names) == 1 and not is_zarr(root) else root


def _open_node(location: Location) -> Node | None:
    store = LocalStore(location.path, read_only=True) if location.is_local else _remote_store(location)
    try:
        return zarr.open(store, mode="r")
    except (NodeNotFoundError, FileNotFoundError):
        return None


def _remote_store(location: Location) -> FsspecStore:
    # The wrapper calls the location's own file system, where zarr would make a copy of it.
    return FsspecStore(AsyncFileSystemWrapper(location.fs, asynchronous=True), read_only=True, path=location.path)


def _open_parent(location: Location) -> zarr.Group | None:
    """The group around an array that was named directly, which holds its coordinates or its scale."""
    parent = _open_node(location.parent) if is_zarr(location.parent) else None
    return parent if isinstance(parent, zarr.Group) else None


def _choose_array(root: zarr.Group, selection: Selection, where: str) -> tuple[str, zarr.Group]:
    """The path of the selected array below a group, and the group that describes it."""
    path = "" if selection.dataset is None and _multiscale(root) else _choose_member(root, selection.dataset, where)
    node = root[path] if path else root
    if isinstance(node, zarr.Array):
        return path, cast(zarr.Group, root[posixpath.dirname(path)] if "/" in path else root)
    levels = _multiscale(node)["datasets"]
    level = levels[choose("level", selection.level or 0, [""] * len(levels), where)]
    return posixpath.join(path, level["path"]), node


def _choose_member(group: zarr.Group, wanted: object, where: str) -> str:
    path = str(wanted).strip("/")
    member = group.get(path) if wanted is not None else None
    if isinstance(member, zarr.Array) or (member is not None and _multiscale(member)):
        return path
    paths = sorted(_images(group))
    if not paths:
        raise InputError(f"{where} holds no array of three or more dimensions; name a volume with --dataset")
    return paths[choose("dataset", wanted, paths, where, numbered=False)]


def _images(group: zarr.Group, prefix: str = "") -> Iterator[str]:
    """The paths of the volumes and pyramids below a group."""
    for name, member in _members(group):
        if member.ndim >= 3 if isinstance(member, zarr.Array) else _multiscale(member):
            yield prefix + name
        elif isinstance(member, zarr.Group):
            yield from _images(member, f"{prefix}{name}/")


def _members(group: zarr.Group) -> list[tuple[str, Node]]:
    """What a group holds. Where OME metadata names that, no listing is needed, which a web server may not give."""
    ome = _ome(group)
    if named := ome.get("plate", {}).get("wells") or ome.get("well", {}).get("images"):
        return [(entry["path"], group[entry["path"]]) for entry in named]
    if "bioformats2raw.layout" in ome:
        numbered = ((str(number), group.get(str(number))) for number in itertools.count())
        return cast(list[tuple[str, Node]], list(itertools.takewhile(lambda pair: pair[1] is not None, numbered)))
    return list(group.members())


def _ome(group: zarr.Group) -> Any:
    """OME-Zarr 0.5 keeps its attributes under one key, and 0.4 at the top."""
    return group.attrs.get("ome", group.attrs)


def _multiscale(group: zarr.Group) -> Any:
    return (_ome(group).get("multiscales") or [{}])[0]


def _ome_axes(array: zarr.Array, group: zarr.Group | None, location: Location | None) -> list[Axis]:
    """The axes of a pyramid's level; none if the array is not one."""
    if group is None:
        return []
    multiscale = _multiscale(group)
    path = array.path.removeprefix(group.path).strip("/") or (location and location.filename)
    level = next((level for level in multiscale.get("datasets", []) if level["path"] == path), None)
    if level is None:
        return []
    transforms = level.get("coordinateTransformations", [])
    if "coordinateSystems" in multiscale:
        described = _intrinsic_axes(multiscale["coordinateSystems"], transforms)
    else:
        transforms = [*transforms, *multiscale.get("coordinateTransformations", [])]
        # Before 0.4 an axis was a bare name, and before 0.3 there were always these five.
        described = multiscale.get("axes", "tczyx")
    scale = np.ones(array.ndim)
    origin = np.zeros(array.ndim)
    for transform in (step for given in transforms for step in given.get("transformations", [given])):
        if transform["type"] != "identity" and not transform.keys() & {"scale", "translation"}:
            raise ValueError(f"its OME-Zarr {transform['type']} transformation is not a listed scale or translation")
        scale = scale * transform.get("scale", 1)
        origin = origin * transform.get("scale", 1) + transform.get("translation", 0)
    channels = tuple(str(channel.get("label", "")) for channel in _ome(group).get("omero", {}).get("channels", []))
    axes = []
    for axis, step, first in zip(described, scale.tolist(), origin.tolist(), strict=True):
        fields = {"name": axis} if isinstance(axis, str) else axis
        letter = {"channel": "c", "time": "t"}.get(fields.get("type", "")) or axis_letter(fields["name"])
        labels = channels if letter == "c" else ()
        axes.append(Axis(letter, step if transforms else None, first, length_unit(fields.get("unit")), labels=labels))
    return axes


def _intrinsic_axes(systems: list[Any], transforms: list[Any]) -> list[Any]:
    """OME-Zarr 0.6 has axes for each of several coordinate systems. A level's transformation names its own."""
    output = transforms[0].get("output") if transforms else None
    name = output.get("name") if isinstance(output, dict) else output
    return next((system for system in systems if system["name"] == name), systems[0])["axes"]


def _named_axes(array: zarr.Array, group: zarr.Group | None) -> list[Axis]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    axes = []
    for name, size in zip(names or [None] * array.ndim, array.shape, strict=True):
        coordinate = group.get(name) if group is not None and name else None
        if isinstance(coordinate, zarr.Array) and coordinate.shape == (size,):
            axes.append(labelled_axis(name, np.asarray(coordinate[:]), coordinate.attrs))
        else:
            axes.append(labelled_axis(name, None, {}))
    return axes


def _declared_fill(array: zarr.Array) -> Any:
    """The value by which xarray marks missing data: an attribute in zarr 3, and the fill value in zarr 2."""
    fill = array.fill_value if "_ARRAY_DIMENSIONS" in array.attrs else array.attrs.get("_FillValue")
    return struct.unpack("<d", base64.b64decode(fill))[0] if isinstance(fill, str) else fill

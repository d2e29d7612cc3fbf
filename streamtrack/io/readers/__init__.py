"""One thin reader a format, behind the interface in `base`."""

import os
from dataclasses import replace
from typing import Any

from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError
from streamtrack.io.readers import arrays
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.folders import open_folder, open_glob
from streamtrack.io.readers.formats import SUFFIXES, format_of, is_dicom, is_zarr, load
from streamtrack.io.readers.sources import is_a
from streamtrack.io.selection import Selection


def open_reader(source: Any, selection: Selection) -> Reader:
    """The reader for a path, a URL or an array. It has read headers only."""
    if isinstance(source, str | os.PathLike | Location):
        location = Location.of(source)
        with reading(location.name):
            return _open_location(location, selection)
    with reading("the array"):
        if is_a(source, "zarr", "Array") or is_a(source, "zarr", "Group"):
            return load("zarr_layouts").open_node(source, selection)
        return arrays.open_reader(source, selection)


def _open_location(location: Location, selection: Selection) -> Reader:
    kind = format_of(location.filename)
    if kind and location.is_file():
        return load(kind).open_reader(location, selection)
    if is_zarr(location):
        return load("zarr_layouts").open_reader(location, selection)
    if location.fs.isdir(location.path):
        return open_folder(location, selection)
    if is_dicom(location):
        return load("dicom").open_reader(location, selection)
    if location.info():
        known = ", ".join(suffixes[0] for suffixes in SUFFIXES.values())
        raise InputError(f"{location.name} is of no known format; give zarr, a folder of slices, or one of {known}")
    if any(mark in location.name for mark in "*?["):
        return open_glob(location, selection)
    for suffix in SUFFIXES["hdf5"]:
        # A mask or seed has no --dataset of its own, so its path may go on into the file.
        inside = location.name.partition(f"{suffix}/")[2]
        file = Location(location.fs, *(text.removesuffix(f"/{inside}") for text in (location.path, location.name)))
        if inside and selection.dataset is None and file.is_file():
            reader = load("hdf5").open_reader(file, replace(selection, dataset=inside))
            reader.name = location.name
            return reader
    raise InputError(f"{location.name} does not exist")

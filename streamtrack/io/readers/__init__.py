"""One reader a format. Each module is imported only when a file needs it, as its library is."""

import importlib
import os
from typing import Any

from streamtrack.errors import InputError
from streamtrack.io.readers import arrays
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.location import Location, reading
from streamtrack.io.selection import Selection

_SUFFIXES = {
    "nifti": (".nii", ".nii.gz"),
    "zarr_layouts": (".zarr",),
}


def open_reader(source: Any, selection: Selection) -> Reader:
    """The reader for a path, a URL or an array. It has read headers only."""
    if isinstance(source, str | os.PathLike):
        location = Location.of(source)
        with reading(location.name):
            return _module(_format_of(location)).open_reader(location, selection)
    with reading("the array"):
        if arrays.is_a(source, "zarr", "Array") or arrays.is_a(source, "zarr", "Group"):
            return _module("zarr_layouts").open_node(source, selection)
        return arrays.open_reader(source, selection)


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def _format_of(location: Location) -> str:
    if not location.fs.exists(location.path):
        raise InputError(f"{location.name} does not exist")
    return next((name for name, ends in _SUFFIXES.items() if location.filename.lower().endswith(ends)), "zarr_layouts")

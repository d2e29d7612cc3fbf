"""A folder or glob of slices: TIFF, PNG and the like, or DICOM."""

import posixpath
from collections.abc import Iterable

from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.formats import format_of, is_dicom, load
from streamtrack.io.readers.numbering import name_pattern, numbered_slices
from streamtrack.io.selection import Selection, listing


def open_folder(location: Location, selection: Selection) -> Reader:
    paths = [entry["name"] for entry in location.fs.ls(location.path, detail=True) if entry["type"] != "directory"]
    return _open_files(location.name, location, map(posixpath.basename, paths), selection)


def open_glob(location: Location, selection: Selection) -> Reader:
    found = location.fs.glob(location.path, detail=True)
    paths = [path for path, entry in found.items() if entry["type"] != "directory"]
    if not paths:
        raise InputError(f"no file matches {location.name}")
    folder = location.parent
    while not all(path.startswith(folder.path) for path in paths):
        folder = folder.parent
    return _open_files(location.name, folder, (path[len(folder.path) :].lstrip("/") for path in paths), selection)


def _open_files(name: str, folder: Location, filenames: Iterable[str], selection: Selection) -> Reader:
    selection.expect_one(name, "level")
    formats = {file: format_of(file) for file in sorted(filenames) if not posixpath.basename(file).startswith(".")}
    images = [file for file, kind in formats.items() if kind in ("tiff", "pictures")]
    dicom = [file for file, kind in formats.items() if kind == "dicom" or (not kind and is_dicom(folder / file))]
    if dicom and len(dicom) >= len(images):
        # A file that is named like the others but is not DICOM is a damaged slice, not a stray.
        patterns = {name_pattern(file) for file in dicom}
        series = [file for file in formats if name_pattern(file) in patterns]
        return load("dicom").open_series(name, folder, series, selection)
    if images:
        slices = numbered_slices(images, selection.dataset, name)
        return load(str(formats[slices[0]])).open_slices(name, folder, slices)
    if volumes := [file for file, kind in formats.items() if kind not in (None, "bigdataviewer")]:
        raise InputError(f"{name} holds volumes, not slices; give one of them: {listing(volumes)}")
    raise InputError(f"{name} holds no TIFF, PNG or DICOM slices, and is not a finished zarr store")

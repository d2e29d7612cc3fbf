"""Finding the image in an HDF5 file, with the conventions of Fiji, ilastik, NeXus and netCDF-4."""

import json
from collections.abc import Iterator
from dataclasses import replace

import h5py

from streamtrack.core.geometry import Axis, decimal
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers import bigdataviewer, imaris
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.hdf5_files import Hdf5Reader, dataset_at, leaves_file, open_file
from streamtrack.io.readers.labelled import labelled_axis, packed_coding
from streamtrack.io.selection import Selection, choose


def open_reader(location: Location, selection: Selection) -> Reader:
    with open_file(location) as file:
        for layout in (imaris, bigdataviewer):
            if layout.holds(file, selection):
                return layout.open_image(location, file, selection)
        selection.expect_one(location.name, "level")
        path = _choose_dataset(file, location, selection.dataset)
        dataset = dataset_at(file, path, location)
        axes = _with_element_size(_named_axes(dataset), dataset, selection.dims)
        reader = Hdf5Reader(location, file, [path.strip("/")], axes)
        reader.coding = packed_coding(dataset.attrs, dataset.attrs.get("_FillValue"))
        return reader


def _choose_dataset(file: h5py.File, location: Location, wanted: object) -> str:
    """The path of the wanted dataset, or of the file's one volume or, if it has none, its one 2D image."""
    path = str(wanted)
    if wanted is not None and (leaves_file(file, path) or isinstance(file.get(path), h5py.Dataset)):
        return path
    ranks = dict(_ranks(file, file, "", location.is_local, set()))
    paths = [path for path, rank in ranks.items() if rank is None or rank >= 3]
    paths = paths or [path for path, rank in ranks.items() if rank == 2]
    if not paths:
        raise InputError(f"{location.name} holds no image; give a file with a z, y, x dataset")
    return paths[choose("dataset", wanted, paths, location.name, numbered=False)]


def _ranks(
    file: h5py.File, group: h5py.Group, prefix: str, is_local: bool, seen: set[object]
) -> Iterator[tuple[str, int | None]]:
    """The path and rank of each dataset below a group, once, also behind links, which h5py's `visit` passes over.

    The rank is None where a link to another file cannot be followed: what it leads to may well be the image.
    """
    for name in group:
        path = prefix + name
        item = group.get(name) if is_local or not leaves_file(file, path) else None
        if item is None:
            if leaves_file(file, path):
                yield path, None
        elif item not in seen:
            seen.add(item)
            if isinstance(item, h5py.Group):
                yield from _ranks(file, item, f"{path}/", is_local, seen)
            elif isinstance(item, h5py.Dataset):
                yield path, item.ndim


def _named_axes(dataset: h5py.Dataset) -> list[Axis]:
    if "axistags" in dataset.attrs:
        return [labelled_axis(tag["key"], None, {}) for tag in json.loads(dataset.attrs["axistags"])["axes"]]
    axes = []
    for dim in dataset.dims:
        scale = dim[0] if len(dim) else None
        name = dim.label or (scale is not None and scale.name.rpartition("/")[2])
        # netCDF gives a dimension without coordinates a scale that holds no data.
        if scale is not None and scale.id.get_storage_size():
            axes.append(labelled_axis(name, scale[:], scale.attrs))
        else:
            axes.append(labelled_axis(name, None, {}))
    return axes


def _with_element_size(axes: list[Axis], dataset: h5py.Dataset, dims: str | None) -> list[Axis]:
    """Apply `element_size_um`, which has a size for each spatial dimension."""
    sizes = dataset.attrs.get("element_size_um", ())
    letters = dims or [axis.name for axis in axes]
    spatial = [dim for dim, letter in enumerate(letters[: len(axes)]) if letter not in "ct"]
    if len(spatial) > len(sizes):
        spatial = [dim for dim in spatial if dataset.shape[dim] > 1]
    steps = dict(zip(spatial, sizes, strict=True)) if len(spatial) == len(sizes) else {}
    return [
        replace(axis, step=decimal(steps[dim]), unit="micrometer") if dim in steps else axis
        for dim, axis in enumerate(axes)
    ]

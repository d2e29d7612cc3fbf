"""HDF5 datasets, with the conventions of Fiji, ilastik and netCDF-4."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import h5py
import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.geometry import Axis, decimal
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.labelled import labelled_axis, packed_coding
from streamtrack.io.selection import Selection, choose


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "level")
    with _open(location) as file:
        path = str(selection.dataset)
        if selection.dataset is None or not isinstance(file.get(path), h5py.Dataset):
            paths = _images(file)
            if not paths:
                raise InputError(f"{location.name} holds no image; give a file with a z, y, x dataset")
            path = paths[choose("dataset", selection.dataset, paths, location.name, numbered=False)]
        return Hdf5Reader(location, file[path], path, selection.dims)


class Hdf5Reader(Reader):
    """One dataset. The file is open only during a read, so it is neither locked nor cached between reads."""

    def __init__(self, location: Location, dataset: h5py.Dataset, path: str, dims: str | None) -> None:
        self.name, self.shape, self.dtype = location.name, dataset.shape, dataset.dtype
        self.chunks = dataset.chunks or (1,) * dataset.ndim
        self.axes = _with_element_size(_named_axes(dataset), dataset, dims)
        self.coding = packed_coding(dataset.attrs, dataset.attrs.get("_FillValue"))
        self._location, self._path = location, path

    def read(self, box: Box) -> np.ndarray:
        window = ", ".join(f"{side.start}:{side.stop}" for side in box)
        with reading(f"{self._path}[{window}] of {self._location}"), _open(self._location) as file:
            return file[self._path][box]

    def stamps(self) -> object:
        return fingerprints.stamp(self._location)


@contextmanager
def _open(location: Location) -> Iterator[h5py.File]:
    with ExitStack() as stack:
        source = location.path if location.is_local else stack.enter_context(location.open())
        yield stack.enter_context(h5py.File(source, "r"))


def _images(file: h5py.File) -> list[str]:
    """The paths of the volumes in a file or, if it has none, of its 2D images."""
    ranks: dict[str, int] = {}
    file.visititems(lambda path, item: ranks.update({path: getattr(item, "ndim", 0)}))
    return [path for path, rank in ranks.items() if rank >= 3] or [path for path, rank in ranks.items() if rank == 2]


def _named_axes(dataset: h5py.Dataset) -> list[Axis]:
    if "axistags" in dataset.attrs:
        return [labelled_axis(tag["key"], None, {}) for tag in json.loads(dataset.attrs["axistags"])["axes"]]
    axes = []
    for dim in dataset.dims:
        scale = dim[0] if len(dim) else None
        name = dim.label or (scale is not None and scale.name.rpartition("/")[2])
        # netCDF gives a dimension without coordinates a scale that holds no data.
        has_values = scale is not None and scale.id.get_storage_size()
        axes.append(
            labelled_axis(name, scale[:], scale.attrs) if scale and has_values else labelled_axis(name, None, {})
        )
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

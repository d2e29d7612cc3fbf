"""Arrays that the caller holds: numpy, dask, xarray, and anything else that slices like them."""

import math
import sys
from typing import Any

import google_crc32c
import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, start_of, whole
from streamtrack.core.geometry import Axis
from streamtrack.core.grid import Grid
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader, spread
from streamtrack.io.readers.labelled import labelled_axis, packed_coding
from streamtrack.io.readers.sources import find_sources, is_a
from streamtrack.io.selection import Selection, choose

#: How many boxes of a large lazy array its fingerprint reads, and their edge.
_SAMPLES = 9
_SAMPLE_EDGE = 64


def open_reader(source: Any, selection: Selection) -> Reader:
    if is_a(source, "xarray", "Dataset"):
        names = [name for name, variable in source.data_vars.items() if variable.ndim >= 3]
        if not names:
            raise InputError("the Dataset has no variable of three or more dimensions; give a z, y, x volume")
        source = source[names[choose("dataset", selection.dataset, [*map(str, names)], "the Dataset", numbered=False)]]
    else:
        selection.expect_one("the array", "dataset")
    selection.expect_one("the array", "level")
    if is_a(source, "xarray", "DataArray"):
        return _open_labelled(source)
    if not (hasattr(source, "shape") and isinstance(getattr(source, "dtype", None), np.dtype)):
        kind = type(source).__name__
        raise InputError(f"the input is a {kind}; give a path, a URL, or a numpy, zarr, dask or xarray array")
    return _open_bare(source)


def _open_bare(array: Any) -> Reader:
    if isinstance(array, np.ndarray):
        return ArrayReader(array)
    return DaskReader(array) if is_a(array, "dask.array", "Array") else LazyReader(array)


def _open_labelled(array: Any) -> Reader:
    # `.data` would load all of a file that xarray opened without dask, while its Variable reads only what is sliced.
    reader = _open_bare(array.data if array.chunks or array.variable._in_memory else array.variable)
    reader.axes = [
        labelled_axis(dim, array[dim].values if dim in array.coords else None, array[dim].attrs) for dim in array.dims
    ]
    reader.coding = packed_coding(array.attrs, array.attrs.get("_FillValue"))
    return reader


class ArrayReader(Reader):
    """Any object that gives an array when it is sliced."""

    def __init__(self, array: Any) -> None:
        if np.isnan(array.shape).any():
            raise InputError(f"the array's shape is {array.shape}; call its compute_chunk_sizes() first")
        self.name = "array"
        self.shape = tuple(array.shape)
        self.dtype = array.dtype
        self.chunks = tuple(
            getattr(array, "chunksize", None) or getattr(array, "chunks", None) or [1] * len(self.shape)
        )
        self.axes = [Axis("?")] * len(self.shape)
        if np.ma.isMaskedArray(getattr(array, "_meta", array)):
            self.dtype = np.result_type(self.dtype, np.float32)
        self.in_memory = isinstance(array, np.ndarray)
        if isinstance(array, np.memmap) and array.filename:
            self.locations = (Location.of(array.filename),)
        self._array = array

    def read(self, box: Box) -> np.ndarray:
        values = self._slice(box)
        return np.ma.filled(values.astype(self.dtype), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)

    def _slice(self, box: Box) -> Any:
        return self._array[box]

    def stamps(self, box: Box) -> object:
        """Checksums of every voxel if they are in memory or few, and else of some small boxes."""
        size = math.prod(shape_of(box)) * self.dtype.itemsize
        if size <= fingerprints.SAMPLE_BYTES:
            parts = [box]
        elif self.in_memory:
            depths = [max(length * fingerprints.SAMPLE_BYTES // size, 1) for length in shape_of(box)]
            first = next(dim for dim, length in enumerate(shape_of(box)) if length > 1)
            slabs = Grid.regular(self.shape, (*self.shape[:first], depths[first], *self.shape[first + 1 :]))
            parts = [slabs.box(index) for index in slabs.overlapping(box)]
        else:
            corners = np.add(spread(shape_of(box), _SAMPLES), start_of(box)).tolist()
            parts = [tuple(slice(at, at + _SAMPLE_EDGE) for at in corner) for corner in corners]
        return [google_crc32c.value(np.ascontiguousarray(self.read(overlap(part, box)))) for part in parts]


class LazyReader(ArrayReader):
    """An array that reads from elsewhere when it is sliced."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self._files, self._stores = find_sources(array)
        self.locations = (*self._files, *(location for store in self._stores for location in store.locations))

    def read(self, box: Box) -> np.ndarray:
        values = super().read(box)
        for store in self._stores:
            store.check_present()
        return values

    def stamps(self, box: Box) -> object:
        stores = [store.stamps(whole(store.shape)) for store in self._stores]
        return fingerprints.of_files(self._files), stores, super().stamps(box)


class DaskReader(LazyReader):
    """A dask array, computed in the thread that reads it: that thread is itself one of a pool's workers."""

    def _slice(self, box: Box) -> Any:
        part = self._array[box]
        # What was persisted on a cluster only its client can fetch. A worker that asks gives up its thread meanwhile.
        is_persisted = "distributed" in sys.modules and sys.modules["distributed"].futures_of(part)
        return part.compute(scheduler=sys.modules["distributed"].get_client() if is_persisted else "synchronous")

    def stamps(self, box: Box) -> object:
        # The name follows the graph, but not the contents of the files that the graph reads.
        return self._array.name, super().stamps(box)

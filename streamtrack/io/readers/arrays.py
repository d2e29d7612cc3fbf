"""Arrays that the caller holds: numpy, dask, xarray, and anything else that slices like them."""

import sys
import zlib
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box, whole
from streamtrack.core.geometry import Axis
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Reader, cells, spread
from streamtrack.io.readers.labelled import labelled_axis, packed_coding
from streamtrack.io.selection import Selection, choose

#: How many chunks of a lazy array its fingerprint reads, and the edge of the piece taken from each.
_SAMPLES, _SAMPLE_EDGE = 9, 64


def is_a(source: object, module: str, kind: str) -> bool:
    """`isinstance` without the import: nobody holds an object of a library that is not loaded."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind, ()))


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
    return DaskReader(array) if is_a(array, "dask.array", "Array") else ArrayReader(array)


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
        self.name, self.shape, self.dtype = "array", tuple(array.shape), array.dtype
        self.chunks = tuple(
            getattr(array, "chunksize", None) or getattr(array, "chunks", None) or [1] * len(self.shape)
        )
        self.axes = [Axis("?")] * len(self.shape)
        if np.ma.isMaskedArray(getattr(array, "_meta", array)):
            self.dtype = np.result_type(self.dtype, np.float32)
        self.in_memory = isinstance(array, np.ndarray)
        self._array = array

    def read(self, box: Box) -> np.ndarray:
        values = self._slice(box)
        return np.ma.filled(values.astype(self.dtype), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)

    def _slice(self, box: Box) -> Any:
        return self._array[box]

    def stamps(self) -> object:
        if isinstance(self._array, np.ndarray):  # memory bounds the size, so every voxel can count
            return [self._checksum(slab) for slab in cells(whole(self.shape), (self.chunks[0], *self.shape[1:]))]
        corners = spread(self.shape, _SAMPLES)
        return [self._checksum(tuple(slice(at, at + _SAMPLE_EDGE) for at in corner)) for corner in corners]

    def _checksum(self, box: Box) -> int:
        return zlib.crc32(np.ascontiguousarray(self.read(box)).data)


class DaskReader(ArrayReader):
    """A dask array, computed in the thread that reads it: that thread is itself one of a pool's workers."""

    def _slice(self, box: Box) -> Any:
        part = self._array[box]
        # What was persisted on a cluster only its client can fetch. A worker that asks gives up its thread meanwhile.
        is_persisted = "distributed" in sys.modules and sys.modules["distributed"].futures_of(part)
        return part.compute(scheduler=sys.modules["distributed"].get_client() if is_persisted else "synchronous")

    def stamps(self) -> object:
        # The name follows the graph, but not the contents of the files that the graph reads.
        return self._array.name, super().stamps()

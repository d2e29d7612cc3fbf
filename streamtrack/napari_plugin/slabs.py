"""Lazy arrays that are quick to step through."""

import math
from typing import Any

import dask.array as da
import numpy as np
from dask.array.slicing import normalize_index

#: The most that one array keeps.
MOST_BYTES = 2**29


class SlabCache:
    """An array for a layer. It keeps the chunks of the last read, which also hold the slices next to it.

    napari's own cache is not used: it is a callback of all dask's threads, and upsets a job that runs meanwhile.
    """

    def __init__(self, array: da.Array | np.ndarray) -> None:
        self.array = array
        self.shape = array.shape
        self.ndim = array.ndim
        self.size = array.size
        self.dtype = array.dtype
        chunks = array.chunks if isinstance(array, da.Array) else [(size,) for size in array.shape]
        self._cuts = [np.cumsum([0, *sizes]) for sizes in chunks]
        self._kept = (np.zeros(array.ndim, int), np.empty((0,) * array.ndim, array.dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        key = normalize_index(key, self.shape)
        if not all(isinstance(part, int | np.integer) or (isinstance(part, slice) and not part.step) for part in key):
            return np.asarray(self.array[key])
        parts = [part if isinstance(part, slice) else slice(part, part + 1) for part in key]
        start, stop, _ = np.transpose([part.indices(size) for part, size in zip(parts, self.shape, strict=True)])
        corner, slab = self._kept
        if (start < corner).any() or (stop > corner + slab.shape).any():
            corner, end = self._whole_chunks(start, stop)
            if math.prod(end - corner) * self.dtype.itemsize > MOST_BYTES:
                return np.asarray(self.array[key])
            slab = np.asarray(self.array[tuple(map(slice, corner, end))])
            self._kept = (corner, slab)
        values = slab[tuple(map(slice, start - corner, stop - corner))]
        return values[tuple(slice(None) if isinstance(part, slice) else 0 for part in key)].copy()

    def _whole_chunks(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        corner = [cuts[cuts <= first][-1] for cuts, first in zip(self._cuts, start, strict=True)]
        end = [cuts[cuts >= last][0] for cuts, last in zip(self._cuts, stop, strict=True)]
        return np.array(corner), np.array(end)

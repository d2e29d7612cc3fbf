"""Windows of a label volume, with their objects numbered from 1. Triples have the swept axis first."""

from dataclasses import dataclass

import numpy as np

from streamtrack._simd.jit import lean_kernel
from streamtrack.core.boxes import Box, overlap, shape_of, start_of, whole, within
from streamtrack.errors import InputError
from streamtrack.execute.source import Source
from streamtrack.objects.arrays import padded
from streamtrack.objects.meshes.marching import BEYOND


@dataclass(frozen=True)
class LabelReader:
    """A label volume that tasks can be sent. With `zero_is_missing`, 0 is no background, but the end of the data."""

    source: Source
    name: str
    zero_is_missing: bool = False

    def read(self, box: Box) -> "Held":
        """The part of a box that lies in the volume."""
        box = overlap(box, whole(self.source.shape))
        return Held(as_ids(self.source.read(box), self.name), box, BEYOND if self.zero_is_missing else 0)


@dataclass(frozen=True)
class Held:
    """The unsigned `values` of a `box`, and the number that 0 gets."""

    values: np.ndarray
    box: Box
    background: int

    def ids_in(self, box: Box) -> np.ndarray:
        """The ids in a box, sorted, as uint64."""
        values = self.values[within(overlap(box, self.box), self.box)]
        # Every object has a voxel that differs from those before it, and such voxels are few.
        is_first = values != 0
        is_first[1:] &= values[1:] != values[:-1]
        is_first[:, 1:] &= values[:, 1:] != values[:, :-1]
        is_first[:, :, 1:] &= values[:, :, 1:] != values[:, :, :-1]
        return np.unique(values[is_first]).astype(np.uint64)

    def numbered(self, window: Box, ids: np.ndarray) -> np.ndarray:
        """int32: ``n`` for the object ``ids[n - 1]``, 0 for all others, and BEYOND where nothing is held."""
        shared = overlap(window, self.box)
        labels = np.empty(shape_of(window), np.int32)
        if shared != window:
            labels.fill(BEYOND)
        start, out_start = (start_of(within(shared, outer)) for outer in (self.box, window))
        ids = np.ascontiguousarray(ids, np.uint64)
        _number(self.values, start, out_start, shape_of(shared), ids, self.background, labels)
        return labels


def window_around(box: Box, halo: int, shape: tuple[int, ...]) -> Box:
    """A box with its halo, as far as one voxel beyond the volume."""
    return overlap(padded(box, halo), padded(whole(shape), 1))


def as_ids(values: np.ndarray, name: str) -> np.ndarray:
    """Labels as C-contiguous unsigned integers. Fiji and NIfTI often keep them as floats, and NaN is then 0."""
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
        if (is_wrong := (values != np.rint(values)) | (values >= 2.0**64)).any():
            raise InputError(
                f"{name} holds {values[is_wrong][0]:g}, so it is no label volume; give one with a whole number for "
                "each object, such as `streamtrack segment` makes of an image"
            )
    if values.dtype.kind != "u" and values.min(initial=0) < 0:
        raise InputError(f"{name} holds the label {values.min():g}; give objects numbers from 1, on a background of 0")
    if values.dtype.kind == "f":
        values = values.astype(np.uint32 if values.max(initial=0) < 2.0**32 else np.uint64)
    values = np.ascontiguousarray(values).view(f"u{values.itemsize}")
    values.flags.writeable = False  # as some readers' arrays are, so that one compiled kernel serves all
    return values


@lean_kernel
def _number(
    values: np.ndarray,
    start: tuple[int, ...],
    out_start: tuple[int, ...],
    shape: tuple[int, ...],
    ids: np.ndarray,
    background: int,
    out: np.ndarray,
) -> None:
    """Number a box of `shape`, which starts at `start` in `values` and at `out_start` in `out`."""
    latest = np.uint64(0)
    number = 0
    for z in range(shape[0]):
        for y in range(shape[1]):
            row = values[start[0] + z, start[1] + y, start[2] :]
            out_row = out[out_start[0] + z, out_start[1] + y, out_start[2] :]
            for x in range(shape[2]):
                value = np.uint64(row[x])
                if value and value != latest:
                    latest = value
                    low = 0
                    high = len(ids)
                    while low < high:
                        middle = (low + high) >> 1
                        if ids[middle] < value:
                            low = middle + 1
                        else:
                            high = middle
                    number = low + 1 if low < len(ids) and ids[low] == value else 0
                out_row[x] = number if value else background

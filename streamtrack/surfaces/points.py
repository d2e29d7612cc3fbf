"""Contour pixels as sparse oriented points, kept chunk by chunk in a result. Triples have the swept axis first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from streamtrack.boxes import Box, start_of, within
from streamtrack.io.folder import COMPRESSOR, COPIER, DamagedError, Folder, key_of
from streamtrack.io.grid import Grid, Index
from streamtrack.method.fields import HEIGHT, NORMAL, OFFSET
from streamtrack.method.jit import lean_kernel
from streamtrack.method.sparse import Sparse
from streamtrack.records import joined

#: A contour pixel. The normal is physical; `label` is whatever number its reader attached, such as a surface's id.
#: `length` is its share of the contour's physical length, which linking works out.
POINT = np.dtype(
    [(name, "i4") for name in ("z", "y", "x", "label")]
    + [(name, "f4") for name in ("nz", "ny", "nx", "offset", "contrast", "length")]
)
#: The same on disk: positions count from the chunk's corner, and the normal is in fixed point.
PACKED = np.dtype(
    [(name, "<u2") for name in ("z", "y", "x")]
    + [(name, "<i2") for name in ("nz", "ny", "nx")]
    + [(name, "<f4") for name in ("offset", "contrast")]
)
NORMAL_SCALE = 32767
#: The key of the surface table, beside the points.
TABLE = "surfaces"


@dataclass(frozen=True)
class PointStore:
    """The points of a result, in raster order within each chunk, and beside them their ids and lengths."""

    folder: Folder
    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.shape, self.chunks)

    def write(self, box: Box, window: Box, slices: Sequence[Sparse]) -> list[int]:
        """Save a box of whole chunks from the sweep's points in a window of each slice. Returns their checksums."""
        checksums, room = [], np.empty(sum(len(found.y) for found in slices), PACKED)
        for index in self.grid.overlapping(box):
            depths, *plane = self.grid.box(index)
            (rows, columns), count = within(tuple(plane), window), 0
            for z, found in enumerate(slices[depths.start - box[0].start : depths.stop - box[0].start]):
                count = _pack(*found, z, rows.start, rows.stop, columns.start, columns.stop, room, count)
            checksums.append(save_array(self.folder, key_of("points", *index), room[:count]))
        return checksums

    def checksums(self, box: Box) -> Iterator[int | None]:
        """The checksum of each chunk of the box, with None for one that is missing or damaged."""
        return (self.folder.checksum(key_of("points", *index)) for index in self.grid.overlapping(box))

    def most_in_a_chunk(self) -> int:
        return max((self.folder / "points").sizes().values()) // PACKED.itemsize

    def read_unlinked(self, chunks: Sequence[Index], box: Box, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The points of some chunks within a box, labelled by their place in their chunk from 1, and their counts.

        No chunk has over `most` points.
        """
        # Room for all: memory that the points outside the box never fill is never taken from the system.
        points, ends = np.empty(len(chunks) * most, POINT), [0]
        for index in chunks:
            packed, corner = load_array(self.folder, key_of("points", *index), PACKED), start_of(self.grid.box(index))
            places, no_lengths = (
                np.arange(1, len(packed) + 1, dtype=np.int32),
                np.frombuffer(bytes(4 * len(packed)), np.float32),
            )
            ends.append(_unpack(packed, places, no_lengths, corner, _bounds(box), points, ends[-1]))
        return points[: ends[-1]], np.diff(ends)

    def read(self, index: Index, labels: np.ndarray, box: Box) -> np.ndarray:
        """The points of a chunk within a box, with `labels`: 0 drops a point, and a negative one turns it round."""
        packed = load_array(self.folder, key_of("points", *index), PACKED)
        lengths, points = load_array(self.folder, key_of("lengths", *index), np.float32), np.empty(len(packed), POINT)
        return points[: _unpack(packed, labels, lengths, start_of(self.grid.box(index)), _bounds(box), points, 0)]

    def read_surfaces(self, box: Box, ids: np.ndarray) -> np.ndarray:
        """The points of some surfaces within a box, labelled by id, in order of id and then in raster order."""
        found = [np.empty(0, POINT)]
        for index in self.grid.overlapping(box):
            labels = load_array(self.folder, key_of("ids", *index), np.int32)
            if (wanted := np.isin(np.abs(labels), ids)).any():
                found.append(self.read(index, labels * wanted, box).copy())
        points = joined(found)
        position = np.ravel_multi_index((points["z"], points["y"], points["x"]), self.shape)
        return points.take(np.lexsort((position, points["label"])))


def save_array(folder: Folder, key: str, array: np.ndarray, compress: bool = False) -> int:
    # The compressor cannot decode an empty buffer, so one byte, too short for any item, stands for an empty array.
    return folder.save(key, array.view(np.uint8) if len(array) else b"\0", COMPRESSOR if compress else COPIER)


def load_array(folder: Folder, key: str, dtype: DTypeLike) -> np.ndarray:
    content = folder.load(key)
    if content is None:
        raise DamagedError(f"{folder.name}/{key} is missing; run the job again to repair it")
    return np.frombuffer(content, dtype, len(content) // np.dtype(dtype).itemsize)


def _bounds(box: Box) -> np.ndarray:
    return np.array([(part.start, part.stop) for part in box])


@lean_kernel
def _pack(
    y: np.ndarray,
    x: np.ndarray,
    found: np.ndarray,
    z: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    out: np.ndarray,
    count: int,
) -> int:
    for at in range(np.searchsorted(y, top), np.searchsorted(y, bottom)):
        if left <= x[at] < right:
            packed = out[count]
            packed.z, packed.y, packed.x = z, y[at] - top, x[at] - left
            packed.nz = found[NORMAL, at] * NORMAL_SCALE
            packed.ny = found[NORMAL + 1, at] * NORMAL_SCALE
            packed.nx = found[NORMAL + 2, at] * NORMAL_SCALE
            packed.offset, packed.contrast = found[OFFSET, at], found[HEIGHT, at]
            count += 1
    return count


@lean_kernel
def _unpack(
    stored: np.ndarray,
    labels: np.ndarray,
    lengths: np.ndarray,
    corner: Index,
    bounds: np.ndarray,
    out: np.ndarray,
    count: int,
) -> int:
    for at in range(len(stored)):
        packed, label = stored[at], labels[at]
        z, y, x = packed.z + corner[0], packed.y + corner[1], packed.x + corner[2]
        inside = (
            bounds[0, 0] <= z < bounds[0, 1] and bounds[1, 0] <= y < bounds[1, 1] and bounds[2, 0] <= x < bounds[2, 1]
        )
        if label and inside:
            point, sign = out[count], 1 if label > 0 else -1
            scale = sign / NORMAL_SCALE
            point.z, point.y, point.x, point.label = z, y, x, abs(label)
            point.nz, point.ny, point.nx = packed.nz * scale, packed.ny * scale, packed.nx * scale
            point.offset, point.contrast, point.length = packed.offset * sign, packed.contrast, lengths[at]
            count += 1
    return count

"""The working grid in tiles, each of which is divided into regions by itself, with a margin of context around it.

Tiles depend on the shape of the volume and on the calibration, and never on resources. So neither does the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from streamtrack._simd.jit import lean_kernel
from streamtrack._simd.lanes import end_of_run
from streamtrack.core.boxes import Box, grown, overlap, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.segmenting.cells import Cells
from streamtrack.segmenting.components import connected_pieces, relabel, sizes_of
from streamtrack.segmenting.objects import Objects
from streamtrack.segmenting.phases import Phases
from streamtrack.segmenting.stitching import Links, Overlaps, matching_regions, overlaps, touching_pieces
from streamtrack.segmenting.working import WorkingVolume
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder, key_of

#: The most voxels in a tile with its margin, and the most memory that each takes.
WINDOW_VOXELS = 5_000_000
BYTES_PER_VOXEL = 36
#: A tile's sides are in proportion to its margins plus these, since most stores' chunks are wider than deep.
SIDE_WEIGHTS = (16, 48, 48)
#: Slices in a chunk of the scratch arrays. Tiles are a multiple of it deep.
CHUNK_DEPTH = 8
#: A branch that only one of two tiles knows to be joined is at least this share of a diameter wide.
NARROWEST_BRANCH = 0.25


class TileRecord(TypedDict):
    regions: int
    has_missing: bool
    phase_voxels: list[int]
    checksums: list[int]


def tile_shape(shape: Sequence[int], margin: Sequence[int]) -> tuple[int, ...]:
    """The shape of the fewest equal tiles that have at most WINDOW_VOXELS with their margins."""
    counts = np.ones(3, int)
    steps = np.array([CHUNK_DEPTH, 1, 1])
    while True:
        sides = np.minimum(-(-np.array(shape) // (counts * steps)) * steps, shape)
        can_shrink = sides > steps
        if np.minimum(sides + np.multiply(2, margin), shape).prod(dtype=float) <= WINDOW_VOXELS or not can_shrink.any():
            return tuple(sides.tolist())
        axis = (can_shrink * sides / np.add(margin, SIDE_WEIGHTS)).argmax()
        counts[axis] += max(counts[axis] // 16, 1)


@dataclass(frozen=True)
class Tiles:
    """The tiles of a job, and the folder in which their regions wait to be numbered and drawn."""

    working: WorkingVolume
    method: Objects | Cells | Phases
    shape: tuple[int, ...]
    folder: Folder

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.working.shape, self.shape)

    @property
    def window_shape(self) -> tuple[int, ...]:
        axes = zip(self.shape, self.method.margin, self.working.shape, strict=True)
        return tuple(min(side + 2 * margin, size) for side, margin, size in axes)

    @property
    def task_bytes(self) -> float:
        voxels = math.prod(self.window_shape)
        return max(BYTES_PER_VOXEL * voxels, 12 * voxels + self.working.reading_bytes(self.window_shape))

    @property
    def labels(self) -> StoredArray:
        """In each tile, from 1 in the raster order of the regions' first voxels."""
        return self._array("labels", np.int32)

    @property
    def marks(self) -> StoredArray:
        """Each voxel's phase, or for other methods its firmness."""
        return self._array("marks", np.uint8)

    def divide(self, index: Index) -> TileRecord:
        """Find and save the regions of a tile, unless an earlier attempt did and its files are whole."""
        record: TileRecord | None = self.folder.load_record(key_of("records", *index))
        if record is None or record["checksums"] != self._checksums(index):
            record = self._divide(index)
            self.folder.save_record(key_of("records", *index), record)
        return record

    def sizes(self, index: Index) -> np.ndarray:
        """The voxels of each label of a tile, from 1."""
        return np.frombuffer(self.folder.load(key_of("sizes", *index), required=True), np.int32)[1:]

    def links(self, index: Index) -> list[tuple[Index, Links]]:
        """Each neighbour that comes after a tile, with the links to it."""
        found = []
        for axis in self._cut_axes(index, side=1):
            neighbour = tuple(at + (each == axis) for each, at in enumerate(index))
            lower = self._face(index, axis, side=1)
            upper = self._face(neighbour, axis, side=0)
            if isinstance(self.method, Phases):
                found.append((neighbour, touching_pieces(lower, upper)))
            else:
                area = math.prod(max(NARROWEST_BRANCH / size, 1) for size in np.delete(self.method.voxel, axis))
                found.append((neighbour, matching_regions(lower, upper, area)))
        return found

    def overlaps_along_z(self, index: Index) -> list[Overlaps]:
        """For each slice of a tile: the overlaps of its ids with those of the next slice. Both count from 0."""
        slices, *in_plane = self.grid.box(index)
        ids = self.ids((slice(slices.start, min(slices.stop + 1, self.working.shape[0])), *in_plane)).view(np.int32) - 1
        return [overlaps(*pair[:, (pair >= 0).all(axis=0)]) for pair in (ids[z : z + 2] for z in range(len(ids) - 1))]

    def save_ids(self, index: Index, ids: np.ndarray) -> None:
        """Keep the id that each label of a tile, from 1, has in the whole volume."""
        self.folder.save(key_of("ids", *index), np.r_[0, ids].astype(np.uint32))

    def ids(self, box: Box) -> np.ndarray:
        """The uint32 ids in a box of the working grid."""
        labels = self.labels.read(box).view(np.uint32)
        for index in self.grid.overlapping(box):
            table = np.frombuffer(self.folder.load(key_of("ids", *index), required=True), np.uint32)
            relabel(labels, table, within(overlap(self.grid.box(index), box), box))
        return labels

    def _array(self, name: str, dtype: type) -> StoredArray:
        chunks = (min(CHUNK_DEPTH, self.shape[0]), *self.shape[1:])
        return StoredArray(self.folder / name, self.working.shape, chunks, np.dtype(dtype))

    def _cut_axes(self, index: Index, side: int) -> list[int]:
        """The axes along which regions go on into another tile, at the start (0) or the end (1) of this one."""
        ends = [count - 1 if side else 0 for count in self.grid.counts]
        return [axis for axis in range(3) if index[axis] != ends[axis] and self.method.margin[axis]]

    def _face_keys(self, index: Index) -> dict[tuple[int, int], str]:
        return {
            (axis, side): key_of("faces", *index, f"{axis}{side}")
            for side in (0, 1)
            for axis in self._cut_axes(index, side)
        }

    def _face(self, index: Index, axis: int, side: int) -> np.ndarray:
        content = self.folder.load(self._face_keys(index)[axis, side], required=True)
        return np.frombuffer(content, np.int32).reshape(2, -1)

    def _checksums(self, index: Index) -> list[int | None]:
        core = self.grid.box(index)
        files = map(self.folder.checksum, [key_of("sizes", *index), *self._face_keys(index).values()])
        return [*self.labels.checksums(core), *self.marks.checksums(core), *files]

    def _divide(self, index: Index) -> TileRecord:
        core = self.grid.box(index)
        window = grown(core, self.method.margin, self.working.shape)
        inner = within(core, window)
        image, has_missing = self.working.read(window)
        keys = self._face_keys(index)
        phase_voxels = []
        if isinstance(self.method, Phases):
            marks = np.ascontiguousarray(self.method.classified(image, window)[inner])
            labels, count = connected_pieces(marks)
            sizes = sizes_of(labels, count)
            faces = [np.stack([each.take(-side, axis) for each in (labels, marks)]) for axis, side in keys]
            phase_voxels = sizes_of(marks, len(self.method.levels)).tolist()
        else:
            labels, marks = self.method.partition(image)
            sizes = _renumber(labels, inner)
            faces = [_across_cut(labels, inner, axis, side) for axis, side in keys]
            labels = labels[inner]
            marks = marks[inner]
        checksums = self.labels.write(core, labels) + self.marks.write(core, marks)
        for key, values in zip([key_of("sizes", *index), *keys.values()], [sizes, *faces], strict=True):
            checksums.append(self.folder.save(key, np.ascontiguousarray(values, np.int32)))
        return TileRecord(
            regions=len(sizes) - 1, has_missing=has_missing, phase_voxels=phase_voxels, checksums=checksums
        )


def _across_cut(labels: np.ndarray, inner: Box, axis: int, side: int) -> np.ndarray:
    """The two layers beside one face of the box `inner`."""
    cut = inner[axis].stop if side else inner[axis].start
    return np.moveaxis(labels[(*inner[:axis], slice(cut - 1, cut + 1), *inner[axis + 1 :])], axis, 0)


def _renumber(labels: np.ndarray, inner: Box) -> np.ndarray:
    """Number the labels that occur in a box by their first voxels there, and clear the rest. Returns their sizes."""
    numbers = np.zeros(labels.max() + 1, np.int32)
    sizes = np.zeros(len(numbers), np.int32)
    count = _number_by_first_voxel(labels, tuple(part.start for part in inner), shape_of(inner), numbers, sizes)
    relabel(labels, numbers)
    return sizes[: count + 1]


@lean_kernel
def _number_by_first_voxel(
    labels: np.ndarray, start: tuple[int, ...], shape: tuple[int, ...], numbers: np.ndarray, sizes: np.ndarray
) -> int:
    count = 0
    for z in range(start[0], start[0] + shape[0]):
        for y in range(start[1], start[1] + shape[1]):
            row = labels[z, y][: start[2] + shape[2]]
            first = start[2]
            while first < len(row):
                stop = end_of_run(row, first)
                label = row[first]
                if label != 0 and numbers[label] == 0:
                    count += 1
                    numbers[label] = count
                sizes[numbers[label]] += stop - first
                first = stop
    return count

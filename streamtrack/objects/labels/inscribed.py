"""The largest ball in each object, from an exact Euclidean distance transform of all labels at once.

The transform is Felzenszwalb and Huttenlocher's, which works along one axis at a time; here each run of a label is
transformed by itself. scipy's takes one object at a time, and needs all of it in memory.
"""

import math
import tempfile
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel, unsigned
from streamtrack.core.boxes import Box, shape_of, start_of
from streamtrack.core.grid import Grid
from streamtrack.execute.pool import Pool
from streamtrack.execute.staging import Staged
from streamtrack.objects.arrays import box_around
from streamtrack.objects.labels.windows import LabelReader
from streamtrack.objects.tasks import by_corner, streamed
from streamtrack.store.folder import Folder

#: Memory for each voxel of a box that is transformed, beside the labels as they are read.
VOXEL_BYTES = 10
#: The edges that the scratch copy's cubic pieces may have.
BRICKS = (64, 32, 16)
STAGE = "inscribing"


def inscribed_diameters(reader: LabelReader, rows: np.ndarray, spacing: tuple[float, ...], pool: Pool) -> np.ndarray:
    """Twice the greatest distance from a voxel of each object to the nearest voxel that is not the object's."""
    voxel_bytes = VOXEL_BYTES + reader.source.dtype.itemsize * (3 if reader.source.dtype.kind == "f" else 1)
    voxels = max(pool.task_bytes - reader.source.decoding_bytes, 1e6) / voxel_bytes
    # Objects that are no larger than this, and whose corners lie in one cube of it, fit in memory together.
    edge = int(voxels ** (1 / 3) / 2)
    is_small = (rows["high"] - rows["low"] <= edge).all(axis=1)
    small = np.flatnonzero(is_small)
    large = np.flatnonzero(~is_small)
    groups = [small[group] for group in by_corner(rows["low"][small], (edge,) * 3)]
    squares = np.zeros(len(rows), np.float32)
    if len(large):
        hull = _hull(rows, large)
        if math.prod(shape_of(hull)) <= voxels:
            groups.insert(0, large)
        else:
            squares[large] = _through_scratch(reader, rows["id"][large], hull, spacing, pool.on_this_machine())
    tasks = ((rows["id"][group], _hull(rows, group)) for group in groups)
    for group, found in zip(
        groups, streamed(pool, partial(_in_memory, reader, spacing), tasks, STAGE, len(groups)), strict=True
    ):
        squares[group] = found
    return 2 * np.sqrt(squares.astype(float))


def _hull(rows: np.ndarray, places: np.ndarray) -> Box:
    return box_around({name: rows[name][places] for name in ("low", "high")})


def _in_memory(reader: LabelReader, spacing: tuple[float, ...], task: tuple[np.ndarray, Box]) -> np.ndarray:
    ids, box = task
    labels = reader.read(box).numbered(box, ids)
    squares = np.zeros(labels.shape, np.float32)
    for axis in (2, 1, 0):
        _transform(labels, squares, axis, spacing)
    return _greatest(labels, squares, len(ids))


def _through_scratch(
    reader: LabelReader, ids: np.ndarray, hull: Box, spacing: tuple[float, ...], pool: Pool
) -> np.ndarray:
    """The same for a box that memory cannot hold: along each axis in turn, in beams that span the box."""
    shape = shape_of(hull)
    brick = next((edge for edge in BRICKS if edge**2 * max(shape) * VOXEL_BYTES <= pool.task_bytes), BRICKS[-1])
    pool = pool.fitted(brick**2 * max(shape) * VOXEL_BYTES)
    width = math.sqrt(max(pool.task_bytes - reader.source.decoding_bytes, 0) / brick / (4 * VOXEL_BYTES))
    reads = Grid.regular(shape, (brick, *[brick * max(int(width) // brick, 1)] * 2))
    with tempfile.TemporaryDirectory(prefix="streamtrack-") as folder:
        bricks = Grid.regular(shape, (brick,) * 3)
        labels = Staged(Folder.at(folder) / "labels", bricks, np.dtype(np.int32))
        scratch = _Scratch(
            labels, Staged(Folder.at(folder) / "squares", bricks, np.dtype(np.float32)), spacing, len(ids)
        )
        pool.run(partial(scratch.copy, reader, ids, start_of(hull)), map(reads.box, reads), STAGE)
        greatest = np.zeros(len(ids), np.float32)
        for axis in (2, 1, 0):
            beams = Grid.regular(shape, [size if at == axis else brick for at, size in enumerate(shape)])
            for found in streamed(pool, partial(scratch.transform, axis), map(beams.box, beams), STAGE, len(beams)):
                greatest = np.maximum(greatest, found)
    return greatest


@dataclass(frozen=True)
class _Scratch:
    labels: Staged
    squares: Staged
    spacing: tuple[float, ...]
    count: int

    def copy(self, reader: LabelReader, ids: np.ndarray, corner: tuple[int, ...], box: Box) -> None:
        stored = tuple(slice(at + part.start, at + part.stop) for at, part in zip(corner, box, strict=True))
        self.labels.write(box, reader.read(stored).numbered(stored, ids))

    def transform(self, axis: int, beam: Box) -> np.ndarray | int:
        """After the last axis, returns each object's greatest square in the beam."""
        labels = self.labels.read(beam)
        squares = np.zeros(labels.shape, np.float32) if axis == 2 else self.squares.read(beam)
        _transform(labels, squares, axis, self.spacing)
        if axis == 0:
            return _greatest(labels, squares, self.count)
        self.squares.write(beam, squares)
        return 0


def _transform(labels: np.ndarray, squares: np.ndarray, axis: int, spacing: tuple[float, ...]) -> None:
    """Take one more axis into the squared distances. The last axis must be the first to be taken."""
    if axis == 2:
        _along_rows(labels.reshape(-1, labels.shape[2]), spacing[2], squares.reshape(-1, labels.shape[2]))
    else:
        room = np.empty((3, labels.shape[axis] + 3))
        _along_lines(np.moveaxis(labels, axis, 2), spacing[axis], room, np.moveaxis(squares, axis, 2))


def _greatest(labels: np.ndarray, squares: np.ndarray, count: int) -> np.ndarray:
    greatest = np.zeros(count, np.float32)
    _raise_to_greatest(labels.ravel(), squares.ravel(), greatest)
    return greatest


@lean_kernel
def _raise_to_greatest(labels: np.ndarray, squares: np.ndarray, greatest: np.ndarray) -> None:
    for voxel, label in enumerate(labels):
        if label > 0 and squares[voxel] > greatest[unsigned(label - 1)]:
            greatest[unsigned(label - 1)] = squares[voxel]


@lean_kernel
def _along_rows(labels: np.ndarray, step: float, squares: np.ndarray) -> None:
    for row in range(len(labels)):
        start = 0
        while start < labels.shape[1]:
            stop = _end_of_run(labels[row], start)
            if labels[row, start] > 0:
                for at in range(start, stop):
                    squares[row, unsigned(at)] = (min(at - start + 1, stop - at) * step) ** 2
            start = stop


@lean_kernel
def _along_lines(labels: np.ndarray, step: float, room: np.ndarray, squares: np.ndarray) -> None:
    for plane in range(labels.shape[0]):
        for line in range(labels.shape[1]):
            start = 0
            while start < labels.shape[2]:
                stop = _end_of_run(labels[plane, line], start)
                if labels[plane, line, start] > 0:
                    _lower_envelope(squares[plane, line, start:stop], step, room)
                start = stop


@inline
def _end_of_run(line: np.ndarray, start: int) -> int:
    stop = start + 1
    while stop < len(line) and line[unsigned(stop)] == line[unsigned(start)]:
        stop += 1
    return stop


@inline
def _lower_envelope(squares: np.ndarray, step: float, room: np.ndarray) -> None:
    """Lower a run's squares to the envelope of their parabolas, and of one at 0 beyond each end."""
    apexes = room[0]
    heights = room[1]
    begins = room[2]  # of the envelope's parabolas
    apexes[0] = -step
    heights[0] = 0
    begins[0] = -np.inf
    top = 0
    for at in range(len(squares) + 1):
        apex = at * step
        height = squares[at] if at < len(squares) else 0.0
        while True:
            last = unsigned(top)
            crossing = ((height - heights[last]) / (apex - apexes[last]) + apex + apexes[last]) / 2
            if crossing > begins[last]:
                break
            top -= 1
        top += 1
        apexes[unsigned(top)] = apex
        heights[unsigned(top)] = height
        begins[unsigned(top)] = crossing
    begins[top + 1] = np.inf
    current = 0
    for at in range(len(squares)):
        while begins[unsigned(current + 1)] < at * step:
            current += 1
        squares[at] = heights[unsigned(current)] + (at * step - apexes[unsigned(current)]) ** 2

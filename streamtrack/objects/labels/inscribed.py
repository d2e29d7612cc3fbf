"""The largest ball in each object. Objects are taken in groups that fit in memory, or else through scratch files."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamtrack.core.boxes import Box, shape_of, start_of, within
from streamtrack.core.grid import Grid
from streamtrack.execute.pool import Pool
from streamtrack.execute.staging import Staged
from streamtrack.objects.arrays import box_around, padded
from streamtrack.objects.labels.distances import BORDER, along_y, along_z, greatest_along_x
from streamtrack.objects.labels.windows import LabelReader
from streamtrack.objects.tasks import streamed
from streamtrack.store.folder import Folder

#: Memory for each voxel of a box that is transformed, beside the labels as they are read.
VOXEL_BYTES = 10
#: Small objects are taken together in boxes of up to this many voxels. Smaller ones would decode each chunk more often.
GROUP_VOXELS = 30e6
#: The edges that the scratch copy's cubic pieces may have.
BRICKS = (64, 32, 16)
STAGE = "inscribing"


def inscribed_diameters(reader: LabelReader, rows: np.ndarray, spacing: tuple[float, ...], pool: Pool) -> np.ndarray:
    """Twice the greatest distance from a voxel of each object to the nearest voxel that is not the object's."""
    voxel_bytes = VOXEL_BYTES + reader.source.dtype.itemsize * (3 if reader.source.dtype.kind == "f" else 1)
    voxels = max(pool.task_bytes - reader.source.decoding_bytes, 1e6) / voxel_bytes
    is_small = (rows["high"] - rows["low"] <= voxels ** (1 / 3) / 2).all(axis=1)
    large = np.flatnonzero(~is_small)
    groups = list(_groups(rows, np.flatnonzero(is_small), min(voxels, GROUP_VOXELS)))
    squares = np.zeros(len(rows), np.float32)
    if len(large):
        hull = _hull(rows, large)
        if _bordered_size(hull) <= voxels:
            groups.insert(0, large)
        else:
            squares[large] = _through_scratch(reader, rows["id"][large], hull, spacing, pool.on_this_machine())
    tasks = ((rows["id"][group], _hull(rows, group)) for group in groups)
    for group, found in zip(
        groups, streamed(pool, partial(_in_memory, reader, spacing), tasks, STAGE, len(groups)), strict=True
    ):
        squares[group] = found
    return 2 * np.sqrt(squares.astype(float))


def _groups(rows: np.ndarray, places: np.ndarray, most_voxels: float) -> Iterator[np.ndarray]:
    """Some objects, split by their corners until each group's box is small enough, or they share one corner."""
    if not len(places):
        return
    corners = rows["low"][places]
    spread = np.ptp(corners, axis=0)
    if _bordered_size(_hull(rows, places)) <= most_voxels or not spread.any():
        yield places
        return
    along = corners[:, spread.argmax()]
    # The highest bit in which they differ parts them at a round number, where chunks end too.
    is_later = (along >> (int(along.min() ^ along.max()).bit_length() - 1)) & 1
    for half in (0, 1):
        yield from _groups(rows, places[is_later == half], most_voxels)


def _bordered_size(box: Box) -> int:
    return math.prod(shape_of(padded(box, BORDER)))


def _hull(rows: np.ndarray, places: np.ndarray) -> Box:
    return box_around({name: rows[name][places] for name in ("low", "high")})


def _in_memory(reader: LabelReader, spacing: tuple[float, ...], task: tuple[np.ndarray, Box]) -> np.ndarray:
    ids, box = task
    labels = reader.read(box).numbered(padded(box, BORDER), ids)
    squares = along_y(labels, along_z(labels, spacing[0]), spacing[1])
    return greatest_along_x(labels, squares, spacing[2], len(ids))


def _through_scratch(
    reader: LabelReader, ids: np.ndarray, hull: Box, spacing: tuple[float, ...], pool: Pool
) -> np.ndarray:
    """The same for a box that memory cannot hold: along each axis in turn, in beams that span the box."""
    shape = shape_of(hull)
    brick = next((edge for edge in BRICKS if _beam_bytes(edge, shape) <= pool.task_bytes), BRICKS[-1])
    pool = pool.fitted(_beam_bytes(brick, shape))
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
        for axis in range(3):
            beams = Grid.regular(shape, [size if at == axis else brick for at, size in enumerate(shape)])
            for found in streamed(pool, partial(scratch.transform, axis), map(beams.box, beams), STAGE, len(beams)):
                greatest = np.maximum(greatest, found)
    return greatest


def _beam_bytes(brick: int, shape: tuple[int, ...]) -> int:
    """With the copies that add and remove the border."""
    return (brick + 2 * max(BORDER)) ** 2 * max(shape) * 2 * VOXEL_BYTES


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
        border = [(width, width) for width in BORDER]
        labels = np.pad(self.labels.read(beam), border)
        step = self.spacing[axis]
        if axis == 0:
            squares = along_z(labels, step)
        elif axis == 1:
            squares = along_y(labels, np.pad(self.squares.read(beam), border), step)
        else:
            return greatest_along_x(labels, np.pad(self.squares.read(beam), border), step, self.count)
        self.squares.write(beam, squares[within(beam, padded(beam, BORDER))])
        return 0

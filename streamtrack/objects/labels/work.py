"""What workers do with a block of labels. Triples have the swept axis first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box, hull, overlap, start_of, whole, within
from streamtrack.execute.heap import keep_freed_memory
from streamtrack.execute.source import Source
from streamtrack.objects.arrays import box_around, padded
from streamtrack.objects.events import EVENT, FORK_CONTEXT, forks_of
from streamtrack.objects.labels.sums import rows_of
from streamtrack.objects.labels.tiling import halved
from streamtrack.objects.labels.windows import Held, LabelReader, window_around
from streamtrack.objects.meshes.patches import AREA, CAP_AREA, Frame, Patch
from streamtrack.objects.meshes.smoothing import Smoothing
from streamtrack.objects.tasks import Batch

Outcome = TypeVar("Outcome")

#: Meshes are made in boxes whose windows have at most this many vertices. It is fixed, as it decides their order.
MESH_VERTICES = 250_000
#: The sums of an object's cut by a slice: its voxels, their y and their x, and the length of its outline.
SECTION = np.dtype([("id", "u8"), ("slice", "i4"), ("sums", "f8", 4)])
VOXELS, Y, X, PERIMETER = range(4)


class Measured(NamedTuple):
    """The rows of some tiles; the boxes in which to mesh them, with their vertices; and the tiles that are left."""

    rows: list[np.ndarray]
    boxes: list[tuple[Box, int]]
    left: list[Box]


@dataclass(frozen=True)
class LabelWork:
    """The tasks on a label volume. `steps` is the matrix from a step in voxels to a physical one."""

    reader: LabelReader
    smoothing: Smoothing
    steps: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.reader.source.shape

    def measure(
        self, images: list[Source], most_vertices: float | None, most_bytes: float, tiles: list[Box]
    ) -> Measured:
        """Measure tiles until their rows take `most_bytes`. Areas are left out without `most_vertices` at a time."""
        held = self._read(tiles)
        block = overlap(hull(tiles), whole(self.shape))
        values = [image.read(block) for image in images]
        found = Measured([], [], list(tiles))
        while found.left and sum(rows.nbytes for rows in found.rows) <= most_bytes:
            tile = found.left.pop(0)
            ids = held.ids_in(_corners_of(tile))
            if not len(ids):
                continue
            window = window_around(tile, self.smoothing.halo, self.shape)
            labels = held.numbered(window, ids)
            own = overlap(tile, block)
            rows = rows_of(
                ids, labels[within(own, window)], start_of(own), [part[within(own, block)] for part in values]
            )
            boxes = list(halved(labels, window, tile, self.smoothing.halo, self.shape, MESH_VERTICES))
            if most_vertices and boxes:
                parts = [tile]
                if sum(count for _, count in boxes) > most_vertices:
                    parts = [
                        box for box, _ in halved(labels, window, tile, self.smoothing.halo, self.shape, most_vertices)
                    ]
                for frame in map(self._frame, parts):
                    patch = Patch.of_labels(ids, frame, labels[within(frame.window, window)], self.smoothing)
                    sizes = patch.sizes(self.steps)
                    rows["area"] += sizes[:, AREA]
                    rows["cap_area"] += sizes[:, CAP_AREA]
                    del patch  # before the next is made
            found.rows.append(rows)
            found.boxes.extend(boxes)
        return found

    def of_patches(self, outcome_of: Callable[[Patch], Outcome], task: tuple[np.ndarray, list[Box]]) -> list[Outcome]:
        """`outcome_of` the patch that some objects have in each of some boxes."""
        wanted, boxes = task
        held = self._read(boxes)
        outcomes = []
        for box in boxes:
            ids = np.intersect1d(held.ids_in(_corners_of(box)), wanted, assume_unique=True)
            if len(ids):
                frame = self._frame(box)
                outcomes.append(
                    outcome_of(Patch.of_labels(ids, frame, held.numbered(frame.window, ids), self.smoothing))
                )
        return outcomes

    def sizes(self, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        return patch.ids, patch.sizes(self.steps)

    def perimeters(self, patch: Patch) -> np.ndarray:
        """A SECTION with the length of each object's outlines in each slice."""
        sides = patch.sides()
        lengths = np.linalg.norm((sides["ends"][:, 1] - sides["ends"][:, 0]) @ self.steps[:, 1:].T, axis=1)
        keys = np.searchsorted(patch.ids, sides["id"]) * self.shape[0] + sides["slice"]
        _, first, section = np.unique(keys, return_index=True, return_inverse=True)
        sections = np.zeros(len(first), SECTION)
        sections["id"] = sides["id"][first]
        sections["slice"] = sides["slice"][first]
        sections["sums"][:, PERIMETER] = np.bincount(section, lengths)
        return sections

    def cuts(self, task: tuple[np.ndarray, list[Box]]) -> list[np.ndarray]:
        """SECTIONs with the voxels of some objects in some tiles."""
        wanted, tiles = task
        held = self.reader.read(hull(tiles))
        found = [np.empty(0, SECTION)]
        for tile in tiles:
            ids = np.intersect1d(held.ids_in(tile), wanted, assume_unique=True)
            slices, *plane = overlap(tile, held.box)
            for z in range(slices.start, slices.stop) if len(ids) else ():
                cut = (slice(z, z + 1), *plane)
                rows = rows_of(ids, held.numbered(cut, ids), start_of(cut), [])
                rows = rows[rows["voxels"] > 0]
                sections = np.zeros(len(rows), SECTION)
                sections["id"] = rows["id"]
                sections["slice"] = z
                sections["sums"][:, VOXELS] = rows["voxels"]
                sections["sums"][:, [Y, X]] = rows["positions"][:, 1:]
                found.append(sections)
        return [np.concatenate(found)]

    def forks(self, batch: Batch) -> np.ndarray:
        held = self.reader.read(padded(batch.box, (FORK_CONTEXT, 0, 0)))
        events = []
        for row in batch.rows:
            box = overlap(box_around(row), held.box)
            slices, links = _rings(held.values[within(box, held.box)] == row["id"])
            events += forks_of(row, batch.box[0], box[0].start + slices, links)
        return np.array(events, EVENT)

    def _read(self, boxes: list[Box]) -> Held:
        keep_freed_memory()
        return self.reader.read(padded(hull(boxes), self.smoothing.halo))

    def _frame(self, box: Box) -> Frame:
        return Frame(box, window_around(box, self.smoothing.halo, self.shape), self.shape)


def runs_of_boxes(boxes: list[tuple[Box, int]], most_vertices: float) -> Iterator[list[Box]]:
    """Boxes, given with their vertices, in runs that have at most so many, or else one box."""
    run: list[Box] = []
    total = 0
    for box, count in boxes:
        if run and total + count > most_vertices:
            yield run
            run = []
            total = 0
        run.append(box)
        total += count
    if run:
        yield run


def _corners_of(box: Box) -> Box:
    """The voxels at the corners of a box's cubes."""
    return tuple(slice(part.start - 1, part.stop) for part in box)


def _rings(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slice of each piece that a mask has within slices, and the pairs of those that overlap."""
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = True
    pieces, count = ndimage.label(mask, in_plane)
    last_of_slice = np.maximum.accumulate(pieces.max(axis=(1, 2)))
    stacked = mask[1:] & mask[:-1]
    stacked[..., 1:] &= ~stacked[..., :-1]  # a run along x gives one pair
    return np.searchsorted(last_of_slice, np.arange(1, count + 1)), np.column_stack(
        [pieces[1:][stacked], pieces[:-1][stacked]]
    ) - 1

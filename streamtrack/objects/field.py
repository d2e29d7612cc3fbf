"""The `surface` field and the surface table, made from the points that tracking saved."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import lean_kernel, unsigned
from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.grid import Index
from streamtrack.core.orientation import Orientation
from streamtrack.execute.pool import Pool
from streamtrack.method.model import Model
from streamtrack.method.track.sparse import Sparse
from streamtrack.objects.linking import REACH
from streamtrack.objects.measuring import SUMS, SURFACE, as_matrix, runs, starts_of, summarise, turned
from streamtrack.objects.pieces import Pieces, both_ways, join_pieces
from streamtrack.objects.points import TABLE, PointStore, place_in, save_array
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import key_of
from streamtrack.store.life_cycle import ResultStore

#: The tiles in which points are linked, if memory allows. Small ones cost more: each reads the chunks that touch it.
TILE = (64, 1024, 1024)
#: What linking holds for each point of a tile.
POINT_BYTES = 120
#: The largest share of voxels that are points: a contour is a maximum, so the next voxel across it is none.
MOST_POINTS = 0.5


class Task(NamedTuple):
    """A tile, the signed id of each of its pieces, and for the surfaces in it, whether other tiles share them."""

    tile: Index
    signed: np.ndarray
    extents: np.ndarray
    shared: np.ndarray


class SurfaceField:
    """Saves each block's points while a job runs, and gives them their ids when all blocks are verified."""

    field = "points"

    def __init__(self, store: ResultStore, contour: StoredArray, orientation: Orientation, model: Model) -> None:
        self.contour, self.orientation = contour, orientation
        self.spacing = tuple(map(float, model.settings.spacing))
        shape, chunks = orientation.swept(contour.shape), orientation.swept(contour.chunks)
        self.points = PointStore(store.attachments, shape, chunks, self.spacing)
        self.signed = model.settings.feature == "step"

    @staticmethod
    def most_bytes(chunk: Sequence[int], shape: Sequence[int]) -> float:
        window = np.minimum(np.add(chunk, np.multiply(2, REACH)), shape)
        return float(window.prod() * MOST_POINTS * POINT_BYTES)

    def write(self, box: Box, window: Box, rows: Sequence[Sparse]) -> list[int]:
        return self.points.write(box, window, rows)

    def checksums(self, box: Box) -> Iterator[int | None]:
        return self.points.checksums(box)

    def finish(self, store: ResultStore, pool: Pool) -> int:
        """Write `surface` and the table. Returns the number of surfaces."""
        most = self.points.most_in_a_chunk()
        tile = _tile(self.points, pool.task_bytes / POINT_BYTES / max(most, 1))
        pieces = Pieces(self.points, tile, self.signed, store.scratch)
        found = list(pool.map(pieces.find, pieces.tiles))
        extents, ids = join_pieces(found, list(pool.map(pieces.seams, pieces.tiles)))
        del found
        # Writing mostly zeros is a large share of this stage's work, and the narrower type halves it.
        dtype = np.uint16 if len(extents) <= np.iinfo(np.uint16).max else np.uint32
        surface = store.declare("surface", self.contour.shape, self.contour.chunks, dtype)

        # A tile measures the surfaces that it holds whole. The sections of the others are added up here.
        table, low = np.empty(len(extents), SURFACE), extents["low"][:, 0]
        shared = (extents["low"] // tile != (extents["high"] - 1) // tile).any(axis=1)
        depths = (extents["high"][:, 0] - low) * shared
        sums, bases = np.zeros(depths.sum(), SUMS), starts_of(depths) - low
        present = (np.unique(np.abs(signed)) - 1 for signed in ids)
        tasks = (
            Task(index, signed, extents[rows], shared[rows])
            for index, signed, rows in zip(pieces.tiles, ids, present, strict=True)
        )
        for rows, (section_ids, slices, sections) in pool.map(partial(self._label, pieces, surface), tasks):
            table[rows["id"] - 1] = rows
            as_matrix(sums)[bases[section_ids - 1] + slices] += as_matrix(sections)
        table[shared] = self._summarise(np.flatnonzero(shared) + 1, extents[shared], sums)
        save_array(self.points.folder, TABLE, table, compress=True)
        return len(table)

    def _label(self, pieces: Pieces, surface: StoredArray, task: Task) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Write a tile's ids. Returns the rows of its own surfaces, and the ids, slices and sections of shared ones."""
        tile, signed, extents, shared = task
        box, (ids, place) = pieces.tiles.box(tile), np.unique(np.abs(signed), return_inverse=True)
        twisted, numbered = extents["twisted"][place], ids[place]
        # A twisted surface has no sides, so its normals stay as they were.
        id_of = both_ways(np.where(twisted, numbered, signed), np.where(twisted, numbered, -signed))
        for index in self.points.grid.overlapping(box):
            signed_ids, chunk = id_of.take(pieces.of_chunk(index)), self.points.grid.box(index)
            save_array(self.points.folder, key_of("ids", *index), signed_ids, compress=True)
            drawn = np.zeros(self.orientation.zyx(shape_of(chunk)), surface.dtype)
            _draw(self.points.words(index), signed_ids, drawn.transpose(self.orientation.order))
            surface.write(self.orientation.zyx(chunk), drawn)
        low = np.maximum(extents["low"][:, 0], box[0].start)
        depths, found = np.minimum(extents["high"][:, 0], box[0].stop) - low, pieces.sections(tile)
        sums, rows = np.zeros(depths.sum(), SUMS), (starts_of(depths) - low)[place[found["label"]]] + found["z"]
        np.add.at(as_matrix(sums), rows, as_matrix(turned(found["sums"], np.sign(signed)[found["label"]])))
        elsewhere = np.repeat(shared, depths)
        sections = np.repeat(ids, depths)[elsewhere], runs(low, depths)[elsewhere], sums[elsewhere]
        return self._summarise(ids[~shared], extents[~shared], sums[~elsewhere]), sections

    def _summarise(self, ids: np.ndarray, extents: np.ndarray, sums: np.ndarray) -> np.ndarray:
        return summarise(ids, extents, sums, self.points.shape, self.spacing)


def _tile(points: PointStore, most_chunks: float) -> tuple[int, ...]:
    counts = np.minimum(np.ceil(np.divide(TILE, points.chunks)), points.grid.counts).astype(int)
    while counts.prod() > max(most_chunks, 1):
        counts[counts.argmax()] -= 1
    return tuple((counts * points.chunks).tolist())


@lean_kernel
def _draw(words: np.ndarray, ids: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(ids)):
        z, y, x = place_in(words[0, at])
        out[unsigned(z), unsigned(y), unsigned(x)] = abs(ids[at])

"""The `surface` field and the surface table, made from the points that tracking saved."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.orientation import Orientation
from streamtrack.execute.heap import release_freed_memory
from streamtrack.execute.pool import Pool
from streamtrack.method.model import Model
from streamtrack.method.track.sparse import Sparse
from streamtrack.objects.arrays import runs, starts_of
from streamtrack.objects.surfaces.linking import REACH
from streamtrack.objects.surfaces.measuring import SUMS, SURFACE, as_matrix, summarise, turned
from streamtrack.objects.surfaces.numbering import ADVICE, Crossing, Numbering, numbered_pieces
from streamtrack.objects.surfaces.pieces import Pieces, both_ways
from streamtrack.objects.surfaces.points import TABLE, PointStore, draw_ids, load_array, save_array
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder, key_of
from streamtrack.store.life_cycle import ResultStore

#: The tiles in which points are linked, if memory allows. Small ones cost more: each reads the chunks that touch it.
TILE = (64, 1024, 1024)
#: The most that linking holds for each point in and around a tile, and beside that for each of the tile's own, any of
#: which may be a section by itself.
POINT_BYTES = 100
OWN_POINT_BYTES = 130
#: What labelling holds for each section of a tile, and for each voxel of the chunk that it draws and encodes.
SECTION_BYTES = 350
DRAWN_BYTES = 20
#: The largest share of voxels that are points: a contour is a maximum, so the next voxel across it is none.
MOST_POINTS = 0.5
#: Sections that are summarised at once, which takes some hundred bytes for each.
SUMMARISED_SECTIONS = 2**16
#: One tile's share of a section of a surface that goes on in other tiles.
SHARED_SECTION = np.dtype([("id", "i4"), ("z", "i4"), ("sums", SUMS)])


class SurfaceField:
    """Saves each block's points while a job runs, and gives them their ids when all blocks are verified."""

    field = "points"

    def __init__(self, store: ResultStore, contour: StoredArray, orientation: Orientation, model: Model) -> None:
        self.contour = contour
        self.orientation = orientation
        self.spacing = tuple(map(float, model.settings.spacing))
        shape = orientation.swept(contour.shape)
        self.points = PointStore(store.attachments, shape, orientation.swept(contour.chunks), self.spacing)
        self.signed = model.settings.feature == "step"

    @staticmethod
    def most_bytes(chunk: Sequence[int], shape: Sequence[int]) -> float:
        return _task_bytes(chunk, shape, MOST_POINTS)

    def write(self, box: Box, window: Box, slices: Sequence[Sparse]) -> list[int]:
        return self.points.write(box, window, slices)

    def checksums(self, box: Box) -> Iterator[int | None]:
        return self.points.checksums(box)

    def finish(self, store: ResultStore, pool: Pool) -> int:
        """Write `surface` and the table. Returns the number of surfaces."""
        release_freed_memory()
        density = self.points.greatest_density()
        tile = _largest_tile(self.points, density, pool.task_bytes)
        task_bytes = _task_bytes(tile, self.points.shape, density)
        # An earlier attempt may have had other tiles.
        store.scratch.remove("surfaces")
        self.points.folder.remove(TABLE)
        pieces = Pieces(self.points, tile, self.signed, store.scratch / "surfaces")
        pool.fitted(task_bytes).run(pieces.find, pieces.tiles, "linking")
        release_freed_memory()
        numbering = Numbering.of(pieces, pool.fitted(task_bytes))
        release_freed_memory()
        # Writing mostly zeros is a large share of this stage's work, and the narrower type halves it.
        dtype = np.uint16 if numbering.count <= np.iinfo(np.uint16).max else np.uint32
        surface = store.declare("surface", self.contour.shape, self.contour.chunks, dtype)

        # A tile measures the surfaces that it holds whole. The sections of the others are added up in batches of ids.
        batches = [(numbering.ids[part], numbering.extents[part]) for part in _batches(numbering.extents)]
        first_ids = np.array([ids[0] for ids, _ in batches], int)
        shared = pieces.scratch / "shared"
        label_bytes = SECTION_BYTES * pieces.most_sections() + DRAWN_BYTES * math.prod(self.points.chunks)
        pool = pool.holding(numbering.nbytes).fitted(label_bytes, ADVICE)
        label = partial(self._label, pieces, surface, shared, first_ids)
        pool.run(label, map(numbering.crossing_of, pieces.tiles), "numbering")
        pool.run(partial(self._add_up, shared), batches)
        return numbering.count

    def _label(
        self, pieces: Pieces, surface: StoredArray, shared: Folder, first_ids: np.ndarray, crossing: Crossing
    ) -> None:
        """Write a tile's ids and the table's rows for its own surfaces, and file its other sections by batch."""
        box = pieces.tiles.box(crossing.tile)
        signed_ids, extents, is_shared = numbered_pieces(pieces, crossing)
        # A twisted surface has no sides, so its normals stay as they were.
        forward = np.where(extents["twisted"], np.abs(signed_ids), signed_ids)
        backward = np.where(extents["twisted"], np.abs(signed_ids), -signed_ids)
        self._write_ids(pieces, surface, box, both_ways(forward, backward))

        ids, first_piece, surface_of = np.unique(np.abs(signed_ids), return_index=True, return_inverse=True)
        extents = extents[first_piece]
        is_shared = is_shared[first_piece]
        low = np.maximum(extents["low"][:, 0], box[0].start)
        depths = np.minimum(extents["high"][:, 0], box[0].stop) - low
        found = pieces.sections(crossing.tile)
        rows = (starts_of(depths) - low)[surface_of[found["label"]]] + found["z"]
        sums = np.zeros(depths.sum(), SUMS)
        np.add.at(as_matrix(sums), rows, as_matrix(turned(found["sums"], np.sign(signed_ids)[found["label"]])))
        del found
        elsewhere = np.repeat(is_shared, depths)
        name = str(np.ravel_multi_index(crossing.tile, pieces.tiles.counts))
        self._save_rows(f"tile-{name}", ids[~is_shared], extents[~is_shared], sums[~elsewhere])

        sections = np.empty(np.count_nonzero(elsewhere), SHARED_SECTION)
        sections["id"] = np.repeat(ids, depths)[elsewhere]
        sections["z"] = runs(low, depths)[elsewhere]
        sections["sums"] = sums[elsewhere]
        bounds = [*np.searchsorted(sections["id"], first_ids), len(sections)]
        for first_id, (start, stop) in zip(first_ids, pairwise(bounds), strict=True):
            if start < stop:
                save_array(shared, key_of(first_id, name), sections[start:stop])

    def _add_up(self, shared: Folder, batch: tuple[np.ndarray, np.ndarray]) -> None:
        """Write the table's rows for a batch of the surfaces that tiles share, given their ids and extents."""
        ids, extents = batch
        low = extents["low"][:, 0]
        depths = extents["high"][:, 0] - low
        bases = starts_of(depths) - low
        sums = np.zeros(depths.sum(), SUMS)
        folder = shared / str(ids[0])
        for name in sorted(folder.entries(), key=int):
            sections = load_array(folder, name, SHARED_SECTION)
            rows = bases[np.searchsorted(ids, sections["id"])] + sections["z"]
            as_matrix(sums)[rows] += as_matrix(sections["sums"].copy())
        self._save_rows(f"shared-{ids[0]}", ids, extents, sums)

    def _write_ids(self, pieces: Pieces, surface: StoredArray, box: Box, id_of_piece: np.ndarray) -> None:
        for index in self.points.grid.overlapping(box):
            signed_ids = id_of_piece.take(pieces.of_chunk(index))
            save_array(self.points.folder, key_of("ids", *index), signed_ids, compress=True)
            chunk = self.orientation.zyx(self.points.grid.box(index))
            drawn = np.zeros(shape_of(chunk), surface.dtype)
            draw_ids(self.points.words(index), signed_ids, drawn.transpose(self.orientation.order))
            surface.write(chunk, drawn)

    def _save_rows(self, name: str, ids: np.ndarray, extents: np.ndarray, sums: np.ndarray) -> None:
        """Save a part of the table, for some surfaces, whose sections follow each other in `sums`."""
        starts = np.append(starts_of(extents["high"][:, 0] - extents["low"][:, 0]), len(sums))
        rows = np.empty(len(ids), SURFACE)
        for part in _batches(extents):
            sections = sums[starts[part.start] : starts[part.stop]]
            rows[part] = summarise(ids[part], extents[part], sections, self.points.shape, self.spacing)
        save_array(self.points.folder, key_of(TABLE, name), rows, compress=True)


def _batches(extents: np.ndarray) -> list[slice]:
    """Runs of surfaces that have about SUMMARISED_SECTIONS sections in all."""
    first_sections = starts_of(extents["high"][:, 0] - extents["low"][:, 0])
    firsts = np.flatnonzero(np.diff(first_sections // SUMMARISED_SECTIONS, prepend=-1))
    return [slice(start, stop) for start, stop in pairwise([*firsts, len(extents)])]


def _task_bytes(tile: Sequence[int], shape: Sequence[int], density: float) -> float:
    """The memory for linking a tile, if that share of the voxels in and around it are points."""
    window = np.minimum(np.add(tile, np.multiply(2, REACH)), shape)
    own = np.minimum(tile, shape)
    return float(density * (window.prod() * POINT_BYTES + own.prod() * OWN_POINT_BYTES))


def _largest_tile(points: PointStore, density: float, budget: float) -> tuple[int, ...]:
    """A tile of whole chunks that can be linked within the budget, or else one chunk."""
    counts = np.minimum(np.ceil(np.divide(TILE, points.chunks)), points.grid.counts).astype(int)
    while counts.prod() > 1 and _task_bytes((counts * points.chunks).tolist(), points.shape, density) > budget:
        counts[counts.argmax()] -= 1
    return tuple((counts * points.chunks).tolist())

"""Surfaces within one tile, and how such pieces join across tiles. Triples have the swept axis first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtrack.boxes import grown
from streamtrack.io.folder import Folder, key_of
from streamtrack.io.grid import Grid, Index
from streamtrack.method.jit import lean_kernel
from streamtrack.surfaces.components import connect
from streamtrack.surfaces.linking import REACH, link_points
from streamtrack.surfaces.measuring import EXTENT, starts_of
from streamtrack.surfaces.points import PointStore, load_array, save_array

#: `first` is the raster position of a piece's first point, and `sign` that point's way of facing within the piece.
PIECE = np.dtype([*EXTENT.descr, ("first", "i8"), ("sign", "i1")])
#: A point of another tile that a piece is linked to: its chunk, and its place there.
SEAM = np.dtype([("piece", "i4"), ("chunk", "i8"), ("place", "i4")])


@dataclass(frozen=True)
class Pieces:
    """The tasks that find pieces. Each tile, made of whole chunks, numbers its own from 1.

    No chunk has over `most` points. Piece numbers are signed: a negative one is the piece turned round.
    """

    points: PointStore
    tile: tuple[int, ...]
    most: int
    spacing: tuple[float, ...]
    signed: bool
    scratch: Folder

    @cached_property
    def tiles(self) -> Grid:
        return Grid.regular(self.points.shape, self.tile)

    def find(self, tile: Index) -> np.ndarray:
        """Save the piece and length of each of a tile's points, and its links to other tiles. Returns its pieces."""
        grid, box = self.points.grid, self.tiles.box(tile)
        window = grown(box, REACH, self.points.shape)
        own = list(grid.overlapping(box))
        chunks = own + sorted(set(grid.overlapping(window)) - set(own))
        points, counts = self.points.read_unlinked(chunks, window, self.most)
        owned = counts[: len(own)].sum()
        links, loose = link_points(points, owned, window, self.spacing, self.signed)
        labels, twisted = connect(len(points), links)
        for index, start, count in zip(own, starts_of(counts), counts, strict=False):
            save_array(self.scratch, key_of("pieces", *index), labels[start : start + count])
            save_array(self.points.folder, key_of("lengths", *index), points["length"][start : start + count].copy())

        pieces = _empty(np.abs(labels[:owned]).max(initial=0))
        pieces["twisted"] = twisted[: len(pieces)]
        _describe(points, labels, loose, self.points.shape, pieces)
        linked = owned + np.flatnonzero(np.abs(labels[owned:]) <= len(pieces))
        seams = np.empty(len(linked), SEAM)
        seams["piece"], seams["place"] = labels[linked], points["label"][linked] - 1
        seams["chunk"] = np.ravel_multi_index(np.transpose(chunks), grid.counts)[
            np.searchsorted(counts.cumsum(), linked, "right")
        ]
        save_array(self.scratch, key_of("seams", *tile), seams)
        return pieces

    def of_chunk(self, index: Index) -> np.ndarray:
        """The piece of each of a chunk's points."""
        return load_array(self.scratch, key_of("pieces", *index), np.int32)

    def seams(self, tile: Index) -> np.ndarray:
        """Rows of a piece of this tile, another tile's place in the grid, and the piece there that is the same."""
        seams, rows = load_array(self.scratch, key_of("seams", *tile), SEAM), [np.empty((0, 3), np.int64)]
        for chunk in np.unique(seams["chunk"]):
            index = tuple(map(int, np.unravel_index(chunk, self.points.grid.counts)))
            crossing = seams[seams["chunk"] == chunk]
            (other,) = self.tiles.overlapping(self.points.grid.box(index))
            pairs = np.column_stack([crossing["piece"], self.of_chunk(index)[crossing["place"]]])
            pairs = np.unique(pairs.view(np.int64)).view(np.int32).reshape(-1, 2)
            rows.append(np.insert(pairs.astype(np.int64), 1, np.ravel_multi_index(other, self.tiles.counts), axis=1))
        return np.concatenate(rows)


def join_pieces(found: list[np.ndarray], seams: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The extent of each surface in order of id, and for each tile the signed id of each of its pieces.

    Ids follow the raster order of the surfaces' first points, whose normals keep their sign. So no tiling shows.
    """
    counts, pieces = np.array([len(part) for part in found]), np.concatenate(found)
    before = starts_of(counts) - 1
    links = [
        np.column_stack([before[tile] + np.abs(own), before[other_tile] + np.abs(other), (own < 0) != (other < 0)])
        for tile, (own, other_tile, other) in enumerate(rows.T for rows in seams)
    ]
    labels, twisted = connect(len(pieces), np.concatenate(links).astype(np.int32))
    group, order = np.abs(labels) - 1, np.argsort(pieces["first"])
    leaders = order[np.sort(np.unique(group[order], return_index=True)[1])]
    ids = np.empty(len(leaders), np.int32)
    ids[group[leaders]] = np.arange(1, len(leaders) + 1) * np.sign(labels[leaders]) * pieces["sign"][leaders]
    signed = ids[group] * np.sign(labels)

    surfaces, at = _empty(len(leaders)), np.abs(signed) - 1
    for name, combine in (
        ("low", np.minimum),
        ("high", np.maximum),
        ("loose_ends", np.add),
        ("twisted", np.logical_or),
    ):
        combine.at(surfaces[name], at, pieces[name])
    surfaces["twisted"] |= twisted[group[leaders]]
    return surfaces, np.split(signed, counts.cumsum()[:-1])


def _empty(count: int) -> np.ndarray:
    pieces = np.zeros(count, PIECE)
    pieces["low"], pieces["first"] = np.iinfo(np.int32).max, np.iinfo(np.int64).max
    return pieces


@lean_kernel
def _describe(points: np.ndarray, labels: np.ndarray, loose: np.ndarray, shape: Index, pieces: np.ndarray) -> None:
    for at in range(len(loose)):
        point, piece = points[at], pieces[abs(labels[at]) - 1]
        for axis, index in enumerate((point.z, point.y, point.x)):
            piece.low[axis], piece.high[axis] = min(piece.low[axis], index), max(piece.high[axis], index + 1)
        piece.loose_ends += loose[at]
        position = (point.z * shape[1] + point.y) * shape[2] + point.x
        if position < piece.first:
            piece.first, piece.sign = position, np.sign(labels[at])

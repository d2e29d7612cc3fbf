"""Surfaces within one tile, and which of these pieces meet across tiles. Triples have the swept axis first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtrack.core.boxes import grown, start_of
from streamtrack.core.grid import Grid, Index
from streamtrack.core.records import joined
from streamtrack.execute.heap import keep_freed_memory
from streamtrack.objects.surfaces.cloud import Cloud
from streamtrack.objects.surfaces.components import connect
from streamtrack.objects.surfaces.linking import REACH, link_points
from streamtrack.objects.surfaces.measuring import EXTENT, SECTION_SUMS, sections_of
from streamtrack.objects.surfaces.neighbours import neighbourhoods
from streamtrack.objects.surfaces.points import PointStore, load_array, save_array
from streamtrack.store.folder import Folder, key_of

#: `first` is the raster position of a piece's first point, and `sign` that point's way of facing within the piece.
PIECE = np.dtype([*EXTENT.descr, ("first", "i8"), ("sign", "i1")])
#: A point of another tile that a piece is linked to: its chunk, and its place there.
SEAM = np.dtype([("piece", "i4"), ("chunk", "i8"), ("place", "i4")])


@dataclass(frozen=True)
class Pieces:
    """The tasks that find pieces. Each tile, made of whole chunks, numbers its own from 1.

    Piece numbers are signed: a negative one is the piece turned round.
    """

    points: PointStore
    tile: tuple[int, ...]
    signed: bool
    scratch: Folder

    @cached_property
    def tiles(self) -> Grid:
        return Grid.regular(self.points.shape, self.tile)

    def find(self, tile: Index) -> None:
        """Save a tile's pieces, sections and seams, and each point's piece and length."""
        keep_freed_memory()
        grid = self.points.grid
        box = self.tiles.box(tile)
        window = grown(box, REACH, self.points.shape)
        chunks = list(grid.overlapping(window))
        own = set(grid.overlapping(box))
        stored = []
        places = {}
        for index in chunks:
            if index in own:
                words = self.points.words(index)
            else:  # of a neighbour, only the few points beside the tile are held
                words, places[index] = self.points.words_within(index, window)
                words.flags.writeable = False  # as loaded words are, so that one compiled kernel serves both
            stored.append((words, start_of(grid.box(index))))
        cloud, numbers = Cloud.of_chunks(stored, window, self.points.spacing, self.signed)
        del stored, words
        known = neighbourhoods(cloud)
        links, loose = link_points(cloud, known, box)
        labels, twisted = connect(len(cloud.y), links)
        del links
        sections = sections_of(cloud, known.lengths, labels, loose, box)

        # Points around the tile that none of its own link to are components too, but no pieces.
        components, piece = np.unique(np.abs(sections["label"]), return_inverse=True)
        piece_of = np.zeros(len(twisted) + 1, np.int32)
        piece_of[components] = np.arange(1, len(components) + 1)
        signed_piece_of = both_ways(piece_of[1:])
        seams = [np.empty(0, SEAM)]
        for index, members in zip(chunks, numbers, strict=True):
            if index in own:
                self.points.save_lengths(index, known.lengths.take(members))
                save_array(
                    self.scratch, key_of("pieces", *index), signed_piece_of.take(labels.take(members)), compress=True
                )
            else:
                linked = signed_piece_of.take(labels.take(members))
                seam = np.empty(np.count_nonzero(linked), SEAM)
                seam["piece"] = linked[linked != 0]
                seam["place"] = places[index][linked != 0]
                seam["chunk"] = np.ravel_multi_index(index, grid.counts)
                seams.append(seam)
        save_array(self.scratch, key_of("seams", *tile), joined(seams))
        pieces = _described(sections, piece, self.points.shape)
        pieces["twisted"] = twisted[components - 1]
        sections["label"] = piece
        save_array(self.scratch, key_of("sections", *tile), sections)
        save_array(self.scratch, key_of("extents", *tile), pieces)

    def of_tile(self, tile: Index) -> np.ndarray:
        """A PIECE record for each of a tile's pieces."""
        return load_array(self.scratch, key_of("extents", *tile), PIECE)

    def sections(self, tile: Index) -> np.ndarray:
        """Those of a tile's pieces, labelled from 0."""
        return load_array(self.scratch, key_of("sections", *tile), SECTION_SUMS)

    def most_sections(self) -> int:
        """The number of sections in the tile that has the most."""
        return max((self.scratch / "sections").sizes().values()) // SECTION_SUMS.itemsize

    def of_chunk(self, index: Index) -> np.ndarray:
        """The piece of each of a chunk's points."""
        return load_array(self.scratch, key_of("pieces", *index), np.int32)

    def seams(self, tile: Index) -> np.ndarray:
        """Rows of a piece of this tile, another tile's place in the grid, and the piece there that is the same."""
        seams = load_array(self.scratch, key_of("seams", *tile), SEAM)
        rows = [np.empty((0, 3), np.int64)]
        for chunk in np.unique(seams["chunk"]):
            index = tuple(map(int, np.unravel_index(chunk, self.points.grid.counts)))
            crossing = seams[seams["chunk"] == chunk]
            (other,) = self.tiles.overlapping(self.points.grid.box(index))
            pairs = np.column_stack([crossing["piece"], self.of_chunk(index)[crossing["place"]]])
            pairs = np.unique(pairs.view(np.int64)).view(np.int32).reshape(-1, 2)
            rows.append(np.insert(pairs.astype(np.int64), 1, np.ravel_multi_index(other, self.tiles.counts), axis=1))
        return np.concatenate(rows)


def empty_pieces(count: int) -> np.ndarray:
    pieces = np.zeros(count, PIECE)
    pieces["low"] = np.iinfo(np.int32).max
    pieces["first"] = np.iinfo(np.int64).max
    return pieces


def _described(sections: np.ndarray, piece: np.ndarray, shape: Index) -> np.ndarray:
    """The pieces that some sections in raster order belong to."""
    first = sections[np.unique(piece, return_index=True)[1]]
    pieces = empty_pieces(len(first))
    pieces["first"] = np.ravel_multi_index((first["z"], first["top"], first["first_x"]), shape)
    pieces["sign"] = np.sign(first["label"])
    np.minimum.at(pieces["low"], piece, np.column_stack([sections["z"], sections["top"], sections["left"]]))
    np.maximum.at(pieces["high"], piece, np.column_stack([sections["z"] + 1, sections["bottom"], sections["right"]]))
    pieces["loose_ends"] = np.bincount(piece, sections["loose_ends"], len(pieces))
    return pieces


def both_ways(values: np.ndarray, turned: np.ndarray | None = None) -> np.ndarray:
    """A table to look signed numbers up in: k gives the kth value, and -k its negative, or else the kth of `turned`."""
    return np.concatenate([[0], values, (-values if turned is None else turned)[::-1]]).astype(np.int32)

"""Gives the pieces of all tiles their surfaces' ids. Triples have the swept axis first.

Ids follow the raster order of the surfaces' first points, whose normals keep their sign, so no tiling shows. The piece
that holds a surface's first point is its *leader*. Only pieces that cross a seam come to the client: all others are
whole surfaces, and are ranked where they lie.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from streamtrack.core.grid import Index
from streamtrack.execute.pool import Pool
from streamtrack.objects.surfaces.components import connect
from streamtrack.objects.surfaces.pieces import Pieces, empty_pieces
from streamtrack.objects.surfaces.points import load_array, save_array
from streamtrack.store.folder import key_of

#: What the client holds for each link across a seam while it joins the pieces.
LINK_BYTES = 280
#: The swept tiles are saved, so a job that is refused at this stage loses little.
ADVICE = ", to join its surfaces; the same command then resumes"


class Crossing(NamedTuple):
    """The pieces of one tile that go on in others: their places among its pieces, signed ids, and surfaces' extents."""

    tile: Index
    places: np.ndarray
    signed_ids: np.ndarray
    extents: np.ndarray


@dataclass(frozen=True)
class Numbering:
    """The ids of the surfaces that several tiles share. Those of the others are saved beside their pieces.

    Attributes
    ----------
    count
        Of all surfaces.
    ids, extents
        Of the shared surfaces, in order of id.
    crossing
        For each tile, the places of the pieces that belong to them, and their signed ids.
    """

    count: int
    ids: np.ndarray
    extents: np.ndarray
    crossing: dict[Index, tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, pieces: Pieces, pool: Pool) -> Self:
        tiles = list(pieces.tiles)
        keys, links = _seam_graph(pieces, pool)
        bounds = np.searchsorted(keys >> 32, np.arange(len(tiles) + 1))
        parts = [slice(start, stop) for start, stop in pairwise(bounds)]
        places = [(keys[part] & 0xFFFFFFFF).astype(np.int32) for part in parts]
        found = np.concatenate(pool.gather(partial(_pieces_at, pieces), zip(tiles, places, strict=True)))

        labels, twisted = connect(len(found), links)
        by_position = np.argsort(found["first"])
        group = np.abs(labels) - 1
        leaders = by_position[np.unique(group[by_position], return_index=True)[1]]  # of each group
        is_follower = np.ones(len(found), bool)
        is_follower[leaders] = False

        followers = [own[is_follower[part]] for own, part in zip(places, parts, strict=True)]
        counts = pool.gather(partial(_save_leaders, pieces), zip(tiles, followers, strict=True))
        tasks = zip(tiles, followers, places, _offsets(pieces, counts), strict=True)
        group_ids = np.concatenate(pool.gather(partial(_rank, pieces), tasks))[leaders]
        facing = np.sign(labels[leaders]) * found["sign"][leaders]
        signed_ids = (group_ids * facing)[group] * np.sign(labels)

        extents = _merged(found, group, len(leaders))
        extents["twisted"] |= twisted
        by_id = np.argsort(group_ids)
        crossing = {tile: (own, signed_ids[part]) for tile, own, part in zip(tiles, places, parts, strict=True)}
        return cls(int(sum(map(np.sum, counts))), group_ids[by_id], extents[by_id], crossing)

    @property
    def nbytes(self) -> int:
        """The memory of these arrays, and of a `Crossing` for every tile."""
        crossing_pieces = sum(len(places) for places, _ in self.crossing.values())
        return (len(self.ids) + crossing_pieces) * (self.extents.itemsize + 8)

    def crossing_of(self, tile: Index) -> Crossing:
        places, signed_ids = self.crossing[tile]
        return Crossing(tile, places, signed_ids, self.extents[np.searchsorted(self.ids, np.abs(signed_ids))])


def numbered_pieces(pieces: Pieces, crossing: Crossing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each piece of a tile: its signed id, its surface's extent, and whether other tiles share that surface."""
    extents = pieces.of_tile(crossing.tile).copy()
    signed_ids = load_array(pieces.scratch, key_of("ranks", *crossing.tile), np.int32) * extents["sign"]
    is_shared = np.zeros(len(extents), bool)
    signed_ids[crossing.places] = crossing.signed_ids
    extents[crossing.places] = crossing.extents
    is_shared[crossing.places] = True
    return signed_ids, extents, is_shared


def _seam_graph(pieces: Pieces, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """The pieces at seams, as sorted keys of their tile's number and their place in it; and their links by index."""
    ends = []
    opposite = []
    held = 0
    for tile, seams in enumerate(pool.map(pieces.seams, pieces.tiles)):
        held += LINK_BYTES * len(seams)
        pool.holding(held).fitted(0, ADVICE)
        own, other_tile, other = seams.T
        ends.append(np.column_stack([(tile << 32) | (np.abs(own) - 1), (other_tile << 32) | (np.abs(other) - 1)]))
        opposite.append((own < 0) != (other < 0))
    keys, nodes = np.unique(np.concatenate(ends), return_inverse=True)
    return keys, np.column_stack([nodes.reshape(-1, 2), np.concatenate(opposite)])


def _pieces_at(pieces: Pieces, task: tuple[Index, np.ndarray]) -> np.ndarray:
    tile, places = task
    return pieces.of_tile(tile)[places]


def _save_leaders(pieces: Pieces, task: tuple[Index, np.ndarray]) -> np.ndarray:
    """Save the sorted raster positions of a tile's leaders. Returns how many there are in each of its slices."""
    tile, followers = task
    leaders = np.delete(pieces.of_tile(tile), followers)
    save_array(pieces.scratch, key_of("leaders", *tile), np.sort(leaders["first"]))
    slices = pieces.tiles.box(tile)[0]
    return np.bincount(leaders["low"][:, 0] - slices.start, minlength=slices.stop - slices.start)


def _offsets(pieces: Pieces, counts: list[np.ndarray]) -> list[np.ndarray]:
    """For each slice of each tile: the leaders that come before, and lie outside the tile's *band*.

    A band is the tiles that share their slices and rows.
    """
    grid = pieces.tiles
    in_band = np.zeros((grid.shape[0], grid.counts[1]), np.int64)  # by slice and band
    for tile, count in zip(grid, counts, strict=True):
        in_band[grid.box(tile)[0], tile[1]] += count
    before = in_band.cumsum().reshape(in_band.shape) - in_band
    offsets = []
    for tile in grid:
        band = (grid.box(tile)[0], tile[1])
        offsets.append(before[band] - (in_band[band].cumsum() - in_band[band]))
    return offsets


def _rank(pieces: Pieces, task: tuple[Index, np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
    """Save the id of each of a tile's leaders, and 0 for its other pieces. Returns those at the wanted places."""
    tile, followers, wanted, offsets = task
    own = pieces.of_tile(tile)
    ids = 1 + offsets[own["low"][:, 0] - pieces.tiles.box(tile)[0].start]
    for column in range(pieces.tiles.counts[2]):
        ids += np.searchsorted(load_array(pieces.scratch, key_of("leaders", *tile[:2], column), np.int64), own["first"])
    ids[followers] = 0
    save_array(pieces.scratch, key_of("ranks", *tile), ids.astype(np.int32))
    return ids[wanted]


def _merged(found: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """The extent of each group of pieces."""
    extents = empty_pieces(count)
    np.minimum.at(extents["low"], group, found["low"])
    np.maximum.at(extents["high"], group, found["high"])
    np.add.at(extents["loose_ends"], group, found["loose_ends"])
    np.logical_or.at(extents["twisted"], group, found["twisted"])
    return extents

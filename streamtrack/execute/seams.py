"""What tiles assume of each other, and what they produce for each other.

A tile's result depends on the rest of the volume only through the hard labels within `reach` of it, on the slice
before each of its own. Where those lie in another tile, the two share a *seam*. Once every seam was assumed as its
owner produced it, the result is that of one sequential sweep, by induction over the slices.
"""

import hashlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from streamtrack.core.boxes import Box, grown, overlap, shape_of, whole, within
from streamtrack.core.grid import Grid, Index
from streamtrack.store.folder import COMPRESSOR, DamagedError, Folder, key_of


class Record(TypedDict):
    """What a swept tile leaves in the store. Seams are listed by the key of the tile on their other side."""

    assumed: dict[str, str]  # digests
    produced: dict[str, str]  # digests
    labels: dict[str, str]  # the produced seams themselves, packed
    checksums: list[int]  # of the tile's output
    counts: list[list[int]]  # for each slice: contour pixels, and those of them that were carried


@dataclass(frozen=True)
class Seams:
    """The seams of a grid of tiles, and the folder of the tiles' records."""

    tiles: Grid
    reach: int
    records: Folder

    def incoming(self, tile: Index) -> dict[Index, Box]:
        """The labels that a tile needs, by the tile that produces them."""
        needed = self._shifted(tile, -1)
        return self._seams_in(needed, tile, lambda other: overlap(self.tiles.box(other), needed))

    def outgoing(self, tile: Index) -> dict[Index, Box]:
        """The labels that a tile produces, by the tile that needs them."""
        own = self.tiles.box(tile)
        return self._seams_in(self._shifted(tile, 1), tile, lambda other: overlap(self._shifted(other, -1), own))

    def load(self, tile: Index) -> Record | None:
        return self.records.load_record(key_of(*tile))

    def load_verified(self, tile: Index) -> Record:
        if (record := self.load(tile)) is None:
            raise DamagedError(f"{self.records.name}/{key_of(*tile)} was lost; run the job again to repair it")
        return record

    def save(self, tile: Index, record: Record) -> None:
        self.records.save_record(key_of(*tile), record)

    def _shifted(self, tile: Index, step: int) -> Box:
        """A tile's box moved by one slice, and widened by the reach."""
        shape = self.tiles.shape
        slices, *column = grown(self.tiles.box(tile), (0, self.reach, self.reach), shape)
        return overlap((slice(slices.start + step, slices.stop + step), *column), whole(shape))

    def _seams_in(self, box: Box, tile: Index, seam_with: Callable[[Index], Box]) -> dict[Index, Box]:
        others = self.tiles.overlapping(box) if all(shape_of(box)) else ()
        return {other: seam_with(other) for other in others if other != tile}


class BoundaryLog:
    """One tile's seams while it is swept, in a window of the slice."""

    def __init__(self, seams: Seams, tile: Index, window: Box) -> None:
        self._tile = tile
        self._window = window
        self._incoming = seams.incoming(tile)
        self._outgoing = seams.outgoing(tile)
        self._known = {
            other: _unpacked(record["labels"][key_of(*tile)], box)
            for other, box in self._incoming.items()
            if (record := seams.load(other))
        }
        self._assumed: dict[Index, list[np.ndarray]] = defaultdict(list)
        self._produced: dict[Index, list[np.ndarray]] = defaultdict(list)

    def warm_start(self) -> np.ndarray | None:
        """The labels on the slice before the tile, as far as they are known, if its own column's are."""
        before = [other for other in self._known if other[0] < self._tile[0]]
        if (self._tile[0] - 1, *self._tile[1:]) not in before:
            return None
        labels = np.zeros(shape_of(self._window), np.uint8)
        for other in before:
            labels[within(self._incoming[other][1:], self._window)] = self._known[other][0]
        return labels

    def assume(self, z: int, labels: np.ndarray) -> None:
        """Put in the labels that other columns are known to have produced on slice z, and note what is then assumed."""
        for other, box in self._incoming.items():
            if box[0].start <= z < box[0].stop:
                part = labels[within(box[1:], self._window)]
                if other in self._known and other[1:] != self._tile[1:]:
                    part[...] = self._known[other][z - box[0].start]
                self._assumed[other].append(part.copy())

    def produce(self, z: int, labels: np.ndarray) -> None:
        for other, box in self._outgoing.items():
            if box[0].start <= z < box[0].stop:
                self._produced[other].append(labels[within(box[1:], self._window)].copy())

    def record(self, checksums: list[int], counts: list[list[int]]) -> Record:
        assumed = {key_of(*other): np.stack(parts) for other, parts in self._assumed.items()}
        produced = {key_of(*other): np.stack(parts) for other, parts in self._produced.items()}
        return Record(
            assumed={key: _digest(labels) for key, labels in assumed.items()},
            produced={key: _digest(labels) for key, labels in produced.items()},
            labels={key: b64encode(COMPRESSOR.encode(labels)).decode() for key, labels in produced.items()},
            checksums=checksums,
            counts=counts,
        )


def agree(tile: Index, record: Record, other: Index, others_record: Record) -> bool:
    """Whether a tile assumed the labels that the other produced."""
    return record["assumed"][key_of(*other)] == others_record["produced"][key_of(*tile)]


def _digest(labels: np.ndarray) -> str:
    return hashlib.sha256(labels.data).hexdigest()[:32]


def _unpacked(packed: str, box: Box) -> np.ndarray:
    return np.frombuffer(COMPRESSOR.decode(b64decode(packed)), np.uint8).reshape(shape_of(box))

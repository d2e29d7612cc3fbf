"""What cells assume of each other, and what they produce for each other.

A cell's labels depend on the rest of the volume only through the seeds within `reach` of its tile, on the slice
before each of its own. Where those lie in another cell, the two share a *seam*. Once every seam was assumed as its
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
    """What a swept cell leaves in the store. Seams are listed by the key of the cell on their other side."""

    assumed: dict[str, str]  # digests
    produced: dict[str, str]  # digests
    seeds: dict[str, str]  # the produced seams themselves, packed
    checksums: list[int]  # of the cell's output
    counts: list[list[int]]  # for each slice: contour pixels, and those of them that were carried


@dataclass(frozen=True)
class Seams:
    """The seams of a grid of cells, and the folder of the cells' records."""

    cells: Grid
    reach: int
    records: Folder

    def incoming(self, cell: Index) -> dict[Index, Box]:
        """The seeds that a cell needs, by the cell that produces them."""
        needed = self._shifted(cell, -1)
        return self._shares(needed, cell, lambda other: overlap(self.cells.box(other), needed))

    def outgoing(self, cell: Index) -> dict[Index, Box]:
        """The seeds that a cell produces, by the cell that needs them."""
        own = self.cells.box(cell)
        return self._shares(self._shifted(cell, 1), cell, lambda other: overlap(self._shifted(other, -1), own))

    def load(self, cell: Index) -> Record | None:
        return self.records.load_record(key_of(*cell))

    def load_verified(self, cell: Index) -> Record:
        if (record := self.load(cell)) is None:
            raise DamagedError(f"{self.records.name}/{key_of(*cell)} was lost; run the job again to repair it")
        return record

    def save(self, cell: Index, record: Record) -> None:
        self.records.save_record(key_of(*cell), record)

    def _shifted(self, cell: Index, step: int) -> Box:
        """A cell's box moved by one slice, and widened by the reach."""
        shape = [cuts[-1] for cuts in self.cells.cuts]
        slices, *tile = grown(self.cells.box(cell), (0, self.reach, self.reach), shape)
        return overlap((slice(slices.start + step, slices.stop + step), *tile), whole(shape))

    def _shares(self, box: Box, cell: Index, seam_with: Callable[[Index], Box]) -> dict[Index, Box]:
        others = self.cells.overlapping(box) if all(shape_of(box)) else ()
        return {other: seam_with(other) for other in others if other != cell}


class Ledger:
    """One cell's seams while it is swept, in a window of the slice."""

    def __init__(self, seams: Seams, cell: Index, window: Box) -> None:
        self._cell, self._window = cell, window
        self._incoming, self._outgoing = seams.incoming(cell), seams.outgoing(cell)
        self._known = {
            other: _unpacked(record["seeds"][key_of(*cell)], box)
            for other, box in self._incoming.items()
            if (record := seams.load(other))
        }
        self._assumed: dict[Index, list[np.ndarray]] = defaultdict(list)
        self._produced: dict[Index, list[np.ndarray]] = defaultdict(list)

    def warm_start(self) -> np.ndarray | None:
        """The seeds on the slice before the cell, as far as they are known, if its own tile's are."""
        before = [other for other in self._known if other[0] < self._cell[0]]
        if (self._cell[0] - 1, *self._cell[1:]) not in before:
            return None
        seeds = np.zeros(shape_of(self._window), np.uint8)
        for other in before:
            seeds[within(self._incoming[other][1:], self._window)] = self._known[other][0]
        return seeds

    def assume(self, z: int, seeds: np.ndarray) -> None:
        """Put in the seeds that other tiles are known to have produced on slice z, and note what is then assumed."""
        for other, box in self._incoming.items():
            if box[0].start <= z < box[0].stop:
                part = seeds[within(box[1:], self._window)]
                if other in self._known and other[1:] != self._cell[1:]:
                    part[...] = self._known[other][z - box[0].start]
                self._assumed[other].append(part.copy())

    def produce(self, z: int, seeds: np.ndarray) -> None:
        for other, box in self._outgoing.items():
            if box[0].start <= z < box[0].stop:
                self._produced[other].append(seeds[within(box[1:], self._window)].copy())

    def record(self, checksums: list[int], counts: list[list[int]]) -> Record:
        assumed, produced = (
            {key_of(*other): np.stack(parts) for other, parts in noted.items()}
            for noted in (self._assumed, self._produced)
        )
        return Record(
            assumed={key: _digest(seeds) for key, seeds in assumed.items()},
            produced={key: _digest(seeds) for key, seeds in produced.items()},
            seeds={key: b64encode(COMPRESSOR.encode(seeds)).decode() for key, seeds in produced.items()},
            checksums=checksums,
            counts=counts,
        )


def agree(cell: Index, record: Record, other: Index, others_record: Record) -> bool:
    """Whether a cell assumed the seeds that the other produced."""
    return record["assumed"][key_of(*other)] == others_record["produced"][key_of(*cell)]


def _digest(seeds: np.ndarray) -> str:
    return hashlib.sha256(seeds.data).hexdigest()[:32]


def _unpacked(packed: str, box: Box) -> np.ndarray:
    return np.frombuffer(COMPRESSOR.decode(b64decode(packed)), np.uint8).reshape(shape_of(box))

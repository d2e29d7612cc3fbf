"""Where the slices of a sweep go."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamtrack.core.boxes import Box, within
from streamtrack.core.orientation import Orientation
from streamtrack.method.settings import FIELDS
from streamtrack.method.track.sparse import Sparse, drawn
from streamtrack.store.arrays import StoredArray
from streamtrack.store.life_cycle import ResultStore
from streamtrack.store.pyramid import Level

VECTOR_DIMS = ("component", "z", "y", "x")


class Sink(Protocol):
    """Stores one field of the sweep, a cell at a time. Boxes have the swept axis first."""

    @property
    def field(self) -> str: ...

    def write(self, box: Box, window: Box, rows: list[Sparse]) -> list[int]:
        """Store a box, given the field on each of its slices over a wider window. Returns the files' checksums."""

    def checksums(self, box: Box) -> Iterable[int | None]:
        """The same checksums, read back."""


@dataclass(frozen=True)
class ArraySink:
    """A field that is stored as it is."""

    field: str
    array: StoredArray
    orientation: Orientation

    @classmethod
    def declare(
        cls, store: ResultStore, field: str, chunks: Sequence[int], orientation: Orientation, levels: Sequence[Level]
    ) -> "ArraySink":
        shape, chunks = levels[0].shape, orientation.zyx(chunks)
        if field == "contour":
            array = store.declare(field, shape, chunks, np.uint8, levels=levels)
        elif FIELDS[field]:
            array = store.declare(field, (FIELDS[field], *shape), (1, *chunks), np.float32, VECTOR_DIMS)
        else:
            array = store.declare(field, shape, chunks, np.float32)
        return cls(field, array, orientation)

    def write(self, box: Box, window: Box, rows: list[Sparse]) -> list[int]:
        checksums = []
        for chunk in self._chunks(box):
            tile = within(self.orientation.swept(chunk[-3:])[1:], window)
            checksums += self.array.write(chunk, drawn(rows, tile, self.orientation.inverse, self.array.chunks[-3:]))
        return checksums

    def checksums(self, box: Box) -> Iterator[int | None]:
        return (checksum for chunk in self._chunks(box) for checksum in self.array.checksums(chunk))

    def _chunks(self, box: Box) -> Iterator[Box]:
        """The chunks in a box, in stored order, each with all its components."""
        components = [slice(0, size) for size in self.array.shape[:-3]]
        for index in self.array.grid.overlapping((*[slice(0, 1)] * len(components), *self.orientation.zyx(box))):
            yield (*components, *self.array.grid.box(index)[-3:])

"""Where the slices of a sweep go."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamtrack.core.boxes import Box, within
from streamtrack.core.orientation import Orientation
from streamtrack.execute.pool import Pool
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS
from streamtrack.method.track.sparse import Sparse, drawn
from streamtrack.store.arrays import VECTOR_DIMS, StoredArray
from streamtrack.store.life_cycle import ResultStore
from streamtrack.store.pyramid import Level


class Sink(Protocol):
    """Stores one field of the sweep, a tile at a time. Boxes have the swept axis first."""

    @property
    def field(self) -> str: ...

    def write(self, box: Box, window: Box, slices: list[Sparse]) -> list[int]:
        """Store a box, given the field on each of its slices over a wider window. Returns the files' checksums."""

    def checksums(self, box: Box) -> Iterable[int | None]:
        """The same checksums, read back."""


class SurfaceSink(Sink, Protocol):
    """The sink of the `surface` field, which needs all the tiles before it can give ids."""

    def __init__(self, store: ResultStore, contour: StoredArray, orientation: Orientation, model: Model) -> None: ...

    @staticmethod
    def most_bytes(chunk: Sequence[int], shape: Sequence[int]) -> float:
        """The memory that `finish` needs for a task with chunks of that size, whatever they hold."""

    def finish(self, store: ResultStore, pool: Pool) -> int:
        """Make the `surface` variable from the verified tiles. Returns the number of surfaces."""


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
        shape = levels[0].shape
        chunks = orientation.zyx(chunks)
        if field == "contour":
            array = store.declare(field, shape, chunks, np.uint8, levels=levels)
        elif FIELDS[field]:
            array = store.declare(field, (FIELDS[field], *shape), (1, *chunks), np.float32, VECTOR_DIMS)
        else:
            array = store.declare(field, shape, chunks, np.float32)
        return cls(field, array, orientation)

    def write(self, box: Box, window: Box, slices: list[Sparse]) -> list[int]:
        checksums = []
        for chunk in self._chunks(box):
            tile = within(self.orientation.swept(chunk[-3:])[1:], window)
            checksums += self.array.write(chunk, drawn(slices, tile, self.orientation.inverse, self.array.chunks[-3:]))
        return checksums

    def checksums(self, box: Box) -> Iterator[int | None]:
        return (checksum for chunk in self._chunks(box) for checksum in self.array.checksums(chunk))

    def _chunks(self, box: Box) -> Iterator[Box]:
        """The chunks in a box, in stored order, each with all its components."""
        components = [slice(0, size) for size in self.array.shape[:-3]]
        first_component = [slice(0, 1)] * len(components)
        for index in self.array.grid.overlapping((*first_component, *self.orientation.zyx(box))):
            yield (*components, *self.array.grid.box(index)[-3:])

"""Where the slices of a sweep go."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamtrack.core.boxes import Box, shape_of, whole, within
from streamtrack.core.orientation import Orientation
from streamtrack.execute.pool import Pool
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS
from streamtrack.method.track.sparse import Sparse, drawn
from streamtrack.store.arrays import VECTOR_DIMS, StoredArray
from streamtrack.store.life_cycle import ResultStore
from streamtrack.store.pyramid import Level

NO_CONTOUR = Sparse(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.uint8))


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

    def write(self, box: Box, window: Box, slices: Sequence[Sparse | np.ndarray]) -> list[int]:
        """As `Sink.write`. A crowded slice of the contour may be given as a drawn plane."""
        checksums = []
        for chunk in self._chunks(box):
            tile = within(self.orientation.swept(chunk[-3:])[1:], window)
            checksums += self.array.write(chunk, self._drawn(slices, tile))
        return checksums

    def checksums(self, box: Box) -> Iterator[int | None]:
        return (checksum for chunk in self._chunks(box) for checksum in self.array.checksums(chunk))

    def _drawn(self, slices: Sequence[Sparse | np.ndarray], tile: Box) -> np.ndarray:
        """One chunk, in stored order and at its full size."""
        sparse = [each if isinstance(each, Sparse) else NO_CONTOUR for each in slices]
        chunk = drawn(sparse, tile, self.orientation.inverse, self.array.chunks[-3:])
        for z, each in enumerate(slices):
            if not isinstance(each, Sparse):
                chunk.transpose(self.orientation.order)[z][whole(shape_of(tile))] = each[tile]
        return chunk

    def _chunks(self, box: Box) -> Iterator[Box]:
        """The chunks in a box, in stored order, each with all its components."""
        components = [slice(0, size) for size in self.array.shape[:-3]]
        first_component = [slice(0, 1)] * len(components)
        for index in self.array.grid.overlapping((*first_component, *self.orientation.zyx(box))):
            yield (*components, *self.array.grid.box(index)[-3:])

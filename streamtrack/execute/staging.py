"""A scratch copy of an input whose own layout would have it decoded many times over."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamtrack.core.boxes import Box, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.core.layout import contiguous
from streamtrack.execute.pool import Pool
from streamtrack.execute.progress import Progress
from streamtrack.execute.source import Source
from streamtrack.store.folder import Folder, key_of

#: The copy's largest pieces, swept axis first.
PIECE = (16, 256, 256)
#: Bytes read at once. More gives larger pieces where the sweep crosses the stored order.
STAGING_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Staged:
    """The copy. Each of its pieces lies within one of the reads that make it, so no two tasks share a file."""

    folder: Folder
    pieces: Grid
    dtype: np.dtype

    @classmethod
    def of(cls, source: Source, folder: Folder) -> "Staged":
        axes = zip(source.reads(STAGING_BYTES).cuts, Grid.regular(source.shape, PIECE).cuts, strict=True)
        return cls(folder, Grid(tuple(tuple(sorted({*reads, *regular})) for reads, regular in axes)), source.dtype)

    def as_source(self) -> Source:
        chunks = tuple(int(np.diff(cuts).max()) for cuts in self.pieces.cuts)
        return Source(self.read, tuple(cuts[-1] for cuts in self.pieces.cuts), self.dtype, chunks)

    def read(self, box: Box) -> np.ndarray:
        return self.pieces.assembled(box, self.dtype, self._load)

    def _load(self, index: Index) -> np.ndarray:
        content = self.folder.load(key_of(*index), required=True)
        return np.frombuffer(content, self.dtype).reshape(shape_of(self.pieces.box(index)))

    def write(self, box: Box, data: np.ndarray) -> None:
        for index in self.pieces.overlapping(box):
            self.folder.save(key_of(*index), contiguous(data[within(self.pieces.box(index), box)]))

    def holds(self, box: Box) -> bool:
        return all(self.folder.checksum(key_of(*index)) is not None for index in self.pieces.overlapping(box))


def stage(source: Source, folder: Folder, pool: Pool, progress: Progress) -> Source:
    """Copy a source, decoding it once. What an interrupted run copied is kept."""
    staged, reads = Staged.of(source, folder), source.reads(STAGING_BYTES)
    boxes, pool = list(map(reads.box, reads)), pool.fitted(source.reading_bytes(STAGING_BYTES))
    with pool.counter(progress, "staging", len(boxes)) as advance:
        pool.run(partial(_copy, source, staged, advance), [boxes] if source.sequential else [[box] for box in boxes])
    return staged.as_source()


def _copy(source: Source, staged: Staged, advance: Callable[[], None], boxes: list[Box]) -> None:
    for box in boxes:
        if not staged.holds(box):
            staged.write(box, source.read(box))
        advance()

"""The one policy for an input that tasks cannot read as it is: load it if it is small, else stage it.

To *stage* is to make a scratch copy, in pieces that any worker can read cheaply.
"""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamtrack.core.boxes import Box, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.core.layout import contiguous
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.store.folder import Folder, key_of

logger = logging.getLogger(__name__)

#: The share of a task's memory up to which a sequential input is held in memory, and not staged.
LOADED_SHARE = 0.4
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
        return Source(self.read, self.pieces.shape, self.dtype, tuple(map(max, self.pieces.sizes)))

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


def loaded_if_small(source: Source, pool: Pool) -> tuple[Source, Pool]:
    """A small sequential source as a copy in memory, with the pool that is left. Any other stays as it is."""
    if source.sequential and pool.is_local and (source.nbytes <= LOADED_SHARE * pool.task_bytes):
        return source.loaded(), pool.holding(source.nbytes)
    return source, pool


def must_stage(source: Source, pool: Pool) -> bool:
    """Whether tasks cannot read the source at all: it has to be read in order, or only the client holds it."""
    return source.sequential or (source.in_memory and not pool.is_local)


def stage(source: Source, folder: Folder, pool: Pool) -> Source:
    """Copy a source, decoding it once. What an interrupted run copied is kept."""
    logger.info("copying the input to %s", folder.name)
    if source.in_memory:
        pool = pool.on_this_machine()
    pool = pool.fitted(source.reading_bytes(STAGING_BYTES))
    staged = Staged.of(source, folder)
    reads = source.reads(STAGING_BYTES)
    boxes = [reads.box(index) for index in reads]
    tasks = [boxes] if source.sequential else [[box] for box in boxes]
    with pool.counter("staging", len(boxes)) as advance:
        pool.run(partial(_copy, source, staged, advance), tasks)
    return staged.as_source()


def readable_without_store(source: Source, pool: Pool) -> tuple[Source, Pool]:
    """A source that gives any box cheaply, and workers that can reach it, for a job that has no output.

    A staged copy lies in a temporary folder of this machine, which lasts as long as the source does.
    """
    if must_stage(source, pool):
        pool = pool.on_this_machine()
    source, pool = loaded_if_small(source, pool)
    if must_stage(source, pool):
        folder = Folder.at(tempfile.mkdtemp(prefix="streamtrack-"))
        weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
        source = stage(source, folder, pool)
    return source, pool


def _copy(source: Source, staged: Staged, advance: Callable[[], None], boxes: list[Box]) -> None:
    for box in boxes:
        if not staged.holds(box):
            staged.write(box, source.read(box))
        advance()

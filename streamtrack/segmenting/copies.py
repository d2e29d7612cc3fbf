"""Scratch copies of an input that overlapping tiles would otherwise decode many times. They change no value."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamtrack.core.boxes import Box, start_of
from streamtrack.core.grid import Grid
from streamtrack.execute.pool import Pool
from streamtrack.execute.staging import PIECE, stage
from streamtrack.segmenting.tiles import Tiles
from streamtrack.segmenting.working import WorkingVolume
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder, key_of

#: The input is staged if tiles would decode it this many times as often as they would a staged copy.
WORTH_STAGING = 3
#: The working grid is written out if tiles would decode the input this many times, and a bin has this many voxels.
WORTH_BINNING = 2.5
LEAST_BIN = 4
#: Its chunks, and the blocks that it is made in. At any factor, these cover whole chunks of most inputs.
CHUNK = (16, 64, 64)
BLOCK = (32, 256, 256)


def with_cheap_reads(tiles: Tiles, folder: Folder, pool: Pool) -> Tiles:
    """The tiles over whichever copies pay for themselves. What an interrupted run copied is kept."""
    working = tiles.working
    if working.source.in_memory:
        return tiles
    if _decodings(tiles, working.source.chunks) >= WORTH_STAGING * _decodings(tiles, PIECE):
        working = replace(working, source=stage(working.source, folder, pool))
    if math.prod(working.factors) >= LEAST_BIN and _decodings(tiles, working.source.chunks) >= WORTH_BINNING:
        array = StoredArray(
            tiles.folder / "binned", working.shape, tuple(map(min, CHUNK, working.shape)), np.dtype("f4")
        )
        blocks = Grid.regular(working.shape, BLOCK)
        block = tuple(map(min, BLOCK, working.shape))
        size = 12 * math.prod(block) + working.reading_bytes(block)
        missing = pool.fitted(size).gather(partial(_bin, working, array), map(blocks.box, blocks), "binning")
        working = replace(working, copy=(array, any(missing)))
    return replace(tiles, working=working)


def _decodings(tiles: Tiles, chunks: Sequence[int]) -> float:
    """How many times the tiles would decode the input, were it stored in such chunks."""
    axes = zip(tiles.window_shape, tiles.working.factors, chunks, tiles.working.source.shape, strict=True)
    return len(tiles.grid) * math.prod(min((side * factor + chunk - 1) / size, 1) for side, factor, chunk, size in axes)


def _bin(working: WorkingVolume, array: StoredArray, box: Box) -> bool:
    """Write a block, unless it is there and whole. Returns whether the input lacks any of its voxels."""
    key = key_of("records", *start_of(box))
    record = array.folder.load_record(key)
    if record is None or record["checksums"] != list(array.checksums(box)):
        image, has_missing = working.read(box)
        record = {"has_missing": has_missing, "checksums": array.write(box, image)}
        array.folder.save_record(key, record)
    return record["has_missing"]

"""How a stored job is cut up. A plan is data: it can be costed and printed without reading a voxel.

The volume is a grid of *tiles*, each a part of the slice and one output chunk deep. A tile is the unit that is written,
verified and resumed. The tiles at one place in the slice are a *column*, and a *block* is the part of a column that one
task sweeps. The swept axis comes first.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from streamtrack.core.boxes import Box, grown
from streamtrack.core.grid import Grid, Index
from streamtrack.execute.source import Source
from streamtrack.method.detect.despike import is_narrow
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS

Spans = tuple[int, ...]

#: The largest output chunk.
CHUNK = (16, 512, 512)
#: Slices that a cold sweep usually needs to forget its start, and pixels that a cut at the side usually disturbs.
#: They only save repairs: the seam check is what makes the result exact.
WARM_UP = 16
SIDE_MARGIN = 32
#: The most slices in a block. It bounds the work that a dead worker loses.
TALLEST_BLOCK = 2048
#: The cost of decoding a voxel, as a share of the cost of filtering and sweeping it.
DECODING_COST = 0.4


@dataclass(frozen=True)
class Plan:
    """The shape of a job's tiles, the depth of its blocks in tiles, and the largest chunk that it may write."""

    source: Source
    model: Model
    fields: tuple[str, ...]
    tile: tuple[int, ...]
    block_tiles: int = 1
    largest_chunk: tuple[int, ...] = CHUNK

    @cached_property
    def tiles(self) -> Grid:
        return Grid.regular(self.source.shape, self.tile)

    @property
    def block(self) -> tuple[int, ...]:
        return min(self.block_tiles * self.tile[0], self.source.shape[0]), *self.tile[1:]

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(map(min, self.tile, self.largest_chunk))

    @property
    def margin(self) -> tuple[int, ...]:
        """Pixels that a block sweeps beyond each side of its column."""
        return tuple(self.model.reach + max(halo, SIDE_MARGIN) for halo in self.model.halo[1:])

    def window(self, tile: Index) -> Box:
        """The part of each slice that is swept for a tile."""
        return grown(self.tiles.box(tile)[1:], self.margin, self.source.shape[1:])

    def blocks(self, tiles: Collection[Index]) -> Iterator[tuple[Index, int]]:
        """Join tiles into blocks, each given as its first tile and its number of tiles."""
        taken: set[Index] = set()
        for first in sorted(tiles):
            if first not in taken:
                column = itertools.islice(column_from(first), self.block_tiles)
                block = list(itertools.takewhile(tiles.__contains__, column))
                taken.update(block)
                yield first, len(block)

    @property
    def columns(self) -> int:
        return math.prod(self.tiles.counts[1:])

    @property
    def block_count(self) -> int:
        return self.columns * math.ceil(self.tiles.counts[0] / self.block_tiles)

    @property
    def task_bytes(self) -> int:
        """The most memory that one task takes, whatever the content."""
        widths = map(_lengths, self.source.shape[1:], self.tile[1:], self.margin, self.margin)
        pixels = math.prod(map(max, widths))
        reading = self.source.slab_bytes(pixels)
        # A tile's slices, and one chunk as it is drawn, padded and encoded. Contours alone take a byte a pixel at most.
        writing = self.tile[0] * (self.model.result_bytes(pixels, self.fields) if self.fields else pixels)
        writing += 3 * math.prod(self.chunks) * max(output_bytes([name]) for name in ("contour", *self.fields))
        return reading + self.model.working_bytes(pixels, self.fields, is_narrow(self.source.dtype)) + writing

    @property
    def overlap(self) -> tuple[float, float]:
        """The voxels swept and the voxels decoded, for each voxel of the volume, if no tile needs repair."""
        swept, decoded = (math.prod(map(sum, spans)) / math.prod(self.source.shape) for spans in self._spans)
        return swept, decoded

    def duration(self, workers: int) -> float:
        """The time that the job takes, in units of one plain sweep of the volume by one worker."""
        share_of_blocks = math.ceil(self.block_count / workers) / self.block_count

        def busiest_worker(spans: list[Spans]) -> float:
            largest_block = math.prod(map(max, spans))
            return max(largest_block, math.prod(map(sum, spans)) * share_of_blocks)

        swept, decoded = map(busiest_worker, self._spans)
        return (swept + DECODING_COST * decoded) / (1 + DECODING_COST) / math.prod(self.source.shape)

    @property
    def _spans(self) -> tuple[list[Spans], list[Spans]]:
        """Along each axis, the lengths that the blocks sweep, and those that they decode."""
        source = self.source
        before = (WARM_UP + self.model.halo[0], *self.margin)
        after = (self.model.halo[0], *self.margin)
        swept = map(_lengths, source.shape, self.block, before, after)
        decoded = map(_lengths, source.shape, self.block, before, after, source.chunks, source.offset)
        return list(swept), list(decoded)

    def spread_over(self, workers: int, slices: int | None = None) -> "Plan":
        """The plan with blocks of about that many slices, or else of the depth that ends soonest."""
        layers = self.tiles.counts[0]
        columns = self.columns
        if not self.model.settings.births:  # a cold start would find nothing
            return replace(self, block_tiles=layers)
        if slices:
            return replace(self, block_tiles=max(slices // self.tile[0], 1))
        fewest = math.ceil(self.source.shape[0] / TALLEST_BLOCK)
        rounds = math.ceil(fewest * columns / workers)
        splits = {fewest, fewest + 1, *(max(more * workers // columns, fewest) for more in range(rounds, rounds + 3))}
        # The first block has no warm-up, so it may be the deeper.
        depths = {math.ceil(layers / split) + more for split in splits for more in (0, 1)}
        plans = [replace(self, block_tiles=depth) for depth in sorted(depths, reverse=True)]
        return min(plans, key=lambda plan: plan.duration(workers))


def column_from(tile: Index) -> Iterator[Index]:
    """A tile, and those after it in its column."""
    return ((layer, *tile[1:]) for layer in itertools.count(tile[0]))


def output_bytes(fields: Collection[str]) -> int:
    """Bytes a voxel of the variables, before compression."""
    return 1 + sum(4 * max(FIELDS.get(name, 0), 1) for name in fields)


@lru_cache(1024)
def _lengths(size: int, step: int, before: int, after: int, unit: int = 1, offset: int = 0) -> Spans:
    """The lengths of an axis's steps, each grown by margins and then to whole units."""
    lengths = []
    for start in range(0, size, step):
        first = max(start - before, 0) + offset
        stop = min(start + step + after, size) + offset
        first = max((first // unit) * unit, offset)
        stop = min(math.ceil(stop / unit) * unit, size + offset)
        lengths.append(stop - first)
    return tuple(lengths)

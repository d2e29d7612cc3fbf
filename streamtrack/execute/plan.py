"""How a stored job is cut up. A plan is data: it can be costed and printed without reading a voxel.

The volume is a grid of *cells*: tiles of the slice, each one output chunk deep. A cell is the unit that is written,
verified and resumed. A *block* is the run of cells in one tile that one task sweeps. The swept axis comes first.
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
LEAD_IN, SIDE_MARGIN = 16, 32
#: The most slices in a block. It bounds the work that a dead worker loses.
TALLEST_BLOCK = 2048
#: The cost of decoding a voxel, as a share of the cost of filtering and sweeping it.
DECODING_COST = 0.4


@dataclass(frozen=True)
class Plan:
    """The cells of a job, and the depth of its blocks, in cells."""

    source: Source
    model: Model
    fields: tuple[str, ...]
    cell: tuple[int, ...]
    block_cells: int = 1

    @cached_property
    def cells(self) -> Grid:
        return Grid.regular(self.source.shape, self.cell)

    @property
    def block(self) -> tuple[int, ...]:
        return min(self.block_cells * self.cell[0], self.source.shape[0]), *self.cell[1:]

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(map(min, self.cell, CHUNK))

    @property
    def margin(self) -> tuple[int, ...]:
        """Pixels that a block sweeps beyond each side of its tile."""
        return tuple(self.model.reach + max(halo, SIDE_MARGIN) for halo in self.model.halo[1:])

    def window(self, cell: Index) -> Box:
        """The part of each slice that is swept for a cell."""
        return grown(self.cells.box(cell)[1:], self.margin, self.source.shape[1:])

    def blocks(self, cells: Collection[Index]) -> Iterator[tuple[Index, int]]:
        """Join cells into blocks, each given as its first cell and its number of cells."""
        taken: set[Index] = set()
        for first in sorted(cells):
            if first not in taken:
                column = itertools.islice(column_from(first), self.block_cells)
                block = list(itertools.takewhile(cells.__contains__, column))
                taken.update(block)
                yield first, len(block)

    @property
    def tiles(self) -> int:
        return math.prod(self.cells.counts[1:])

    @property
    def block_count(self) -> int:
        return self.tiles * math.ceil(self.cells.counts[0] / self.block_cells)

    @property
    def task_bytes(self) -> int:
        """The most memory that one task takes."""
        axes = zip(self.cell[1:], self.margin, self.source.shape[1:], strict=True)
        height, width = (min(edge + 2 * margin, size) for edge, margin, size in axes)
        reading = self.source.slab_bytes(height * width)
        # A cell's slices, and one chunk as it is drawn, padded and encoded.
        writing = self.cell[0] * self.model.result_bytes(height * width, self.fields)
        writing += 3 * math.prod(self.chunks) * max(output_bytes([name]) for name in ("contour", *self.fields))
        return reading + self.model.working_bytes(height * width, self.fields, is_narrow(self.source.dtype)) + writing

    @property
    def overlap(self) -> tuple[float, float]:
        """The voxels swept and the voxels decoded, for each voxel of the volume, if no cell needs repair."""
        swept, decoded = (math.prod(map(sum, spans)) / math.prod(self.source.shape) for spans in self._spans)
        return swept, decoded

    def duration(self, workers: int) -> float:
        """The time that the job takes, in units of one plain sweep of the volume by one worker."""
        swept, decoded = (
            max(
                math.prod(map(max, spans)),
                math.prod(map(sum, spans)) * math.ceil(self.block_count / workers) / self.block_count,
            )
            for spans in self._spans
        )
        return (swept + DECODING_COST * decoded) / (1 + DECODING_COST) / math.prod(self.source.shape)

    @property
    def _spans(self) -> tuple[list[Spans], list[Spans]]:
        """Along each axis, the lengths that the blocks sweep, and those that they decode."""
        source, halo = self.source, self.model.halo[0]
        axes = source.shape, self.block, (LEAD_IN + halo, *self.margin), (halo, *self.margin)
        return list(map(_lengths, *axes)), list(map(_lengths, *axes, source.chunks, source.offset))

    def spread_over(self, workers: int, slices: int | None = None) -> "Plan":
        """The plan with blocks of about that many slices, or else of the depth that ends soonest."""
        layers, tiles = self.cells.counts[0], self.tiles
        if not self.model.settings.births:  # a cold start would find nothing
            return replace(self, block_cells=layers)
        if slices:
            return replace(self, block_cells=max(slices // self.cell[0], 1))
        fewest = math.ceil(self.source.shape[0] / TALLEST_BLOCK)
        rounds = math.ceil(fewest * tiles / workers)
        splits = {fewest, fewest + 1, *(max(more * workers // tiles, fewest) for more in range(rounds, rounds + 3))}
        # The first block has no lead-in, so it may be the deeper.
        depths = {math.ceil(layers / split) + more for split in splits for more in (0, 1)}
        plans = [replace(self, block_cells=depth) for depth in sorted(depths, reverse=True)]
        return min(plans, key=lambda plan: plan.duration(workers))


def column_from(cell: Index) -> Iterator[Index]:
    """A cell, and those after it in its tile."""
    return ((layer, *cell[1:]) for layer in itertools.count(cell[0]))


def output_bytes(fields: Collection[str]) -> int:
    """Bytes a voxel of the variables, before compression."""
    return 1 + sum(4 * max(FIELDS.get(name, 0), 1) for name in fields)


@lru_cache(1024)
def _lengths(size: int, step: int, before: int, after: int, unit: int = 1, offset: int = 0) -> Spans:
    """The lengths of an axis's steps, each grown by margins and then to whole units."""
    bounds = ((max(at - before, 0) + offset, min(at + step + after, size) + offset) for at in range(0, size, step))
    return tuple(
        min(-(-last // unit) * unit, size + offset) - max(first // unit * unit, offset) for first, last in bounds
    )

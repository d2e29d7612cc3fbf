"""How a stored job is cut up. A plan is data: it can be costed and printed without reading a voxel.

The volume is a grid of *cells*: tiles of the slice, each one output chunk deep. A cell is the unit that is written,
verified and resumed. A *block* is the run of cells in one tile that one task sweeps. The swept axis comes first.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from streamtrack.boxes import Box, grown
from streamtrack.io.grid import Grid, Index
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS
from streamtrack.run.source import Source

#: The largest output chunk.
CHUNK = (16, 512, 512)
#: Slices that a cold sweep usually needs to forget its start, and pixels that a cut at the side usually disturbs.
#: They only save repairs: the seam check is what makes the result exact.
LEAD_IN, SIDE_MARGIN = 24, 24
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
    def chunks(self) -> tuple[int, ...]:
        return tuple(map(min, self.cell, CHUNK))

    @property
    def margin(self) -> tuple[int, ...]:
        """Pixels that a block sweeps beyond each side of its tile."""
        return tuple(halo + self.model.reach + SIDE_MARGIN for halo in self.model.halo[1:])

    def window(self, cell: Index) -> Box:
        """The part of each slice that is swept for a cell."""
        return grown(self.cells.box(cell)[1:], self.margin, self.source.shape[1:])

    def blocks(self, cells: Collection[Index]) -> Iterator[tuple[Index, int]]:
        """Join cells into blocks, each given as its first cell and its number of cells."""
        taken: set[Index] = set()
        for first in sorted(cells):
            if first not in taken:
                # A block at the top has no lead-in, and so has time for one more cell.
                most = self.block_cells + (first[0] == 0 and self.block_cells * self.cell[0] > 4 * LEAD_IN)
                block = list(itertools.takewhile(cells.__contains__, itertools.islice(column_from(first), most)))
                taken.update(block)
                yield first, len(block)

    @property
    def block_count(self) -> int:
        layers, *tiles = self.cells.counts
        return math.prod(tiles) * sum(1 for _ in self.blocks({(layer, 0, 0) for layer in range(layers)}))

    @property
    def task_bytes(self) -> int:
        """The most memory that one task takes."""
        source, halo = self.source, self.model.halo[0]
        axes = zip(self.cell[1:], self.margin, source.shape[1:], strict=True)
        height, width = (min(edge + 2 * margin, size) for edge, margin, size in axes)
        slab = min(source.slab_depth(height * width), source.shape[0]) * (1 if source.stored_order[0] == 0 else 2)
        held = min(2 * halo + 2 + (slab if slab <= 4 * halo + 4 else 0), source.shape[0])
        pixel_bytes = (slab + held) * source.dtype.itemsize + self.cell[0] * (1 + output_bytes(self.fields))
        buffers = source.decoding_bytes + 3 * math.prod(self.chunks) * output_bytes(self.fields)
        return height * width * pixel_bytes + self.model.working_bytes(height, width, self.fields) + buffers

    @property
    def overlap(self) -> tuple[float, float]:
        """The voxels swept and the voxels decoded, for each voxel of the volume, if no cell needs repair."""
        source, halo = self.source, self.model.halo[0]
        depth = self.block_cells * self.cell[0]
        spans = [
            (depth, LEAD_IN + halo, halo),
            *((edge, m, m) for edge, m in zip(self.cell[1:], self.margin, strict=True)),
        ]
        axes = list(zip(source.shape, spans, source.chunks, source.offset, strict=True))
        swept = math.prod(_coverage(size, *span, 1, 0) for size, span, _, _ in axes)
        return swept, math.prod(_coverage(size, *span, chunk, offset) for size, span, chunk, offset in axes)

    def duration(self, workers: int) -> float:
        """The time that the job takes, in units of one plain sweep of the volume by one worker."""
        swept, decoded = self.overlap
        depth = self.block_cells * self.cell[0]
        tasks = math.prod(self.cells.counts[1:]) * math.ceil(self.source.shape[0] / depth)
        largest = math.prod(
            min(edge / size, 1) for edge, size in zip((depth, *self.cell[1:]), self.source.shape, strict=True)
        )
        share = max(math.ceil(tasks / workers) / tasks, largest)
        return share * (swept + DECODING_COST * decoded) / (1 + DECODING_COST)

    def spread_over(self, workers: int) -> "Plan":
        """The plan with the depth of block that ends soonest."""
        layers, tiles = self.cells.counts[0], math.prod(self.cells.counts[1:])
        if not self.model.settings.births:  # a cold start would find nothing
            return replace(self, block_cells=layers)
        fewest = math.ceil(self.source.shape[0] / TALLEST_BLOCK)
        rounds = math.ceil(fewest * tiles / workers)
        splits = {fewest, fewest + 1, *(max(more * workers // tiles, fewest) for more in range(rounds, rounds + 3))}
        plans = [replace(self, block_cells=math.ceil(layers / split)) for split in sorted(splits)]
        return min(plans, key=lambda plan: plan.duration(workers))


def column_from(cell: Index) -> Iterator[Index]:
    """A cell, and those after it in its tile."""
    return ((layer, *cell[1:]) for layer in itertools.count(cell[0]))


def output_bytes(fields: Collection[str]) -> int:
    """Bytes a voxel of the variables, before compression."""
    return 1 + sum(4 * max(FIELDS.get(name, 0), 1) for name in fields)


@lru_cache(1024)
def _coverage(size: int, step: int, before: int, after: int, unit: int, offset: int) -> float:
    """How many times over an axis is covered by its steps, each grown by margins and then to whole units."""
    total = 0
    for start in range(0, size, step):
        first, last = max(start - before, 0) + offset, min(start + step + after, size) + offset
        total += min(-(-last // unit) * unit, size + offset) - max(first // unit * unit, offset)
    return total / size

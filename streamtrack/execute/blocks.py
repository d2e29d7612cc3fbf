"""The tasks of a stored job: sweep a block, and inspect what was swept."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, grown, shape_of, start_of, within
from streamtrack.core.grid import Index
from streamtrack.execute.plan import LEAD_IN, Plan, column_from
from streamtrack.execute.seams import Ledger, Record, Seams, agree
from streamtrack.execute.sinks import Sink
from streamtrack.method.detect.strips import measure
from streamtrack.method.track.sweep import Carried, Tracked, sweep
from streamtrack.store.arrays import StoredArray

#: Records that an inspection keeps: those of two layers of neighbours, with room to spare.
RECENT_RECORDS = 32


class Block(NamedTuple):
    """Cells of one tile: `least` must be swept, and up to `most` may be, until the sweep rejoins its record."""

    first: Index
    least: int
    most: int

    def cells(self, count: int) -> list[Index]:
        return list(itertools.islice(column_from(self.first), count))


class Swept(NamedTuple):
    cells: list[Index]
    voxels: int  # with the lead-in and the margins


@dataclass(frozen=True)
class Sweeper:
    """All that a task needs. It reads its own input and writes its own chunks, so it can run anywhere, or twice."""

    plan: Plan
    seams: Seams
    sinks: Sequence[Sink]
    initial: StoredArray | None = None

    def sweep_block(self, advance: Callable[[], None], block: Block) -> Swept:
        """Sweep from the seeds that earlier cells produced, or else from a cold start some slices before."""
        cells, window = block.cells(block.most), self.plan.window(block.first)
        top, bottom = self.plan.cells.box(cells[0])[0].start, self.plan.cells.box(cells[-1])[0].stop
        ledger_of = lru_cache(2)(lambda cell: Ledger(self.seams, cell, window))

        def amend(z: int, seeds: np.ndarray) -> None:
            if top <= z:
                ledger_of(cells[(z - top) // self.plan.cell[0]]).produce(z, seeds)
            if top <= z + 1 < bottom:
                ledger_of(cells[(z + 1 - top) // self.plan.cell[0]]).assume(z, seeds)

        carried: Carried | None
        if (seeds := ledger_of(cells[0]).warm_start()) is not None:
            amend(top - 1, seeds)
            start, carried = top, Carried(seeds)
        else:
            start = max(top - LEAD_IN, 0)
            carried = Carried.from_outline(self.initial.read(window)) if self.initial and start == 0 else None
        tracked = itertools.islice(self._sweep((slice(start, bottom), *window), carried, amend), top - start, None)
        for count, cell in enumerate(cells, 1):
            record = self._write_cell(cell, window, tracked, ledger_of(cell))
            advance()
            if block.least <= count < block.most and self._rejoins(cell, record, cells[count]):
                break
        return Swept(cells[:count], (self.plan.cells.box(cell)[0].stop - start) * math.prod(shape_of(window)))

    def inspect(self, block: Block) -> set[Index]:
        """The cells that must be swept: any that is missing or damaged, or that assumed seeds wrongly."""
        load, faults = lru_cache(RECENT_RECORDS)(self.seams.load), set()
        for cell in block.cells(block.least):
            record, box = load(cell), self.plan.cells.box(cell)
            if record is None or record["checksums"] != [each for sink in self.sinks for each in sink.checksums(box)]:
                faults.add(cell)
                continue
            for other in self.seams.incoming(cell):
                if (others_record := load(other)) is None:
                    faults.add(other)
                elif not agree(cell, record, other, others_record):
                    faults.add(cell)
        return faults

    def count_layer(self, layer: int) -> np.ndarray:
        """For each slice of a verified layer of cells: its contour pixels, and those of them that were carried."""
        tiles = np.ndindex(self.plan.cells.counts[1:])
        return np.sum([self.seams.load_verified((layer, *tile))["counts"] for tile in tiles], axis=0)

    def _sweep(self, box: Box, carried: Carried | None, amend: Callable[[int, np.ndarray], None]) -> Iterator[Tracked]:
        model, source = self.plan.model, self.plan.source
        read = grown(box, (model.halo[0], 0, 0), source.shape)
        fields = [sink.field for sink in self.sinks if sink.field != "contour"]
        keep = range(box[0].start, box[0].stop)
        crests = measure(source.slabs(read), model, origin=start_of(read), keep=keep, fields=fields)
        return sweep(crests, model, carried=carried, fields=fields, amend=amend)

    def _write_cell(self, cell: Index, window: Box, tracked: Iterator[Tracked], ledger: Ledger) -> Record:
        box, rows, counts = self.plan.cells.box(cell), [], []
        tile = within(box[1:], window)
        for each in itertools.islice(tracked, shape_of(box)[0]):
            continued = each.continued.values_in(tile) if self.plan.tiles > 1 else each.continued.values
            counts.append([len(continued), int(np.count_nonzero(continued))])
            rows.append(each.fields)
        checksums = [each for sink in self.sinks for each in sink.write(box, window, [row[sink.field] for row in rows])]
        record = ledger.record(checksums, counts)
        self.seams.save(cell, record)
        return record

    def _rejoins(self, cell: Index, record: Record, following: Index) -> bool:
        old = self.seams.load(following)
        return old is None or agree(following, old, cell, record)

"""The tasks of stored tracking: sweep a block, and inspect what was swept."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, grown, shape_of, start_of, within
from streamtrack.core.grid import Index
from streamtrack.execute.plan import WARM_UP, Plan, column_from
from streamtrack.execute.seams import BoundaryLog, Record, Seams, agree
from streamtrack.execute.sinks import Sink
from streamtrack.method.detect.slices import detect_edges
from streamtrack.method.track.sweep import Carried, Tracked, sweep
from streamtrack.store.arrays import StoredArray

#: Records that an inspection keeps: those of two layers of neighbours, with room to spare.
RECENT_RECORDS = 32


class Block(NamedTuple):
    """Tiles of one column: `least` must be swept, and up to `most` may be, until the sweep rejoins its record."""

    first: Index
    least: int
    most: int

    def tiles(self, count: int) -> list[Index]:
        return list(itertools.islice(column_from(self.first), count))


class Swept(NamedTuple):
    tiles: list[Index]
    voxels: int  # with the warm-up and the margins


@dataclass(frozen=True)
class Sweeper:
    """All that a task needs. It reads its own input and writes its own chunks, so it can run anywhere, or twice."""

    plan: Plan
    seams: Seams
    sinks: Sequence[Sink]
    initial: StoredArray | None = None

    def sweep_block(self, advance: Callable[[], None], block: Block) -> Swept:
        """Sweep from the labels that earlier tiles produced, or else from a cold start some slices before."""
        grid = self.plan.tiles
        tiles = block.tiles(block.most)
        window = self.plan.window(block.first)
        top = grid.box(tiles[0])[0].start
        bottom = grid.box(tiles[-1])[0].stop

        @lru_cache(2)
        def log_of(tile: Index) -> BoundaryLog:
            return BoundaryLog(self.seams, tile, window)

        def tile_at(z: int) -> Index:
            return tiles[(z - top) // self.plan.tile[0]]

        def amend(z: int, labels: np.ndarray) -> None:
            if top <= z:
                log_of(tile_at(z)).produce(z, labels)
            if top <= z + 1 < bottom:
                log_of(tile_at(z + 1)).assume(z, labels)

        carried: Carried | None
        if (labels := log_of(tiles[0]).warm_start()) is not None:
            amend(top - 1, labels)
            start = top
            carried = Carried(labels)
        else:
            start = max(top - WARM_UP, 0)
            carried = Carried.from_outline(self.initial.read(window)) if (self.initial and start == 0) else None
        tracked = self._sweep((slice(start, bottom), *window), carried, amend)
        tracked = itertools.islice(tracked, top - start, None)
        for count, tile in enumerate(tiles, 1):
            record = self._write_tile(tile, window, tracked, log_of(tile))
            advance()
            if (block.least <= count < block.most) and self._rejoins(tile, record, tiles[count]):
                break
        depth = grid.box(tile)[0].stop - start
        return Swept(tiles[:count], depth * math.prod(shape_of(window)))

    def inspect(self, block: Block) -> set[Index]:
        """The tiles that must be swept: any that is missing or damaged, or that assumed wrong labels."""
        load = lru_cache(RECENT_RECORDS)(self.seams.load)
        faults = set()
        for tile in block.tiles(block.least):
            record = load(tile)
            if record is None or record["checksums"] != self._checksums(tile):
                faults.add(tile)
                continue
            for other in self.seams.incoming(tile):
                if (others_record := load(other)) is None:
                    faults.add(other)
                elif not agree(tile, record, other, others_record):
                    faults.add(tile)
        return faults

    def count_layer(self, layer: int) -> np.ndarray:
        """For each slice of a verified layer: its contour pixels, the carried ones, and the tiles that vary."""
        columns = np.ndindex(self.plan.tiles.counts[1:])
        return np.sum([self.seams.load_verified((layer, *column))["counts"] for column in columns], axis=0)

    def _checksums(self, tile: Index) -> list[int | None]:
        box = self.plan.tiles.box(tile)
        return [checksum for sink in self.sinks for checksum in sink.checksums(box)]

    def _sweep(self, box: Box, carried: Carried | None, amend: Callable[[int, np.ndarray], None]) -> Iterator[Tracked]:
        model = self.plan.model
        source = self.plan.source
        read = grown(box, (model.halo[0], 0, 0), source.shape)
        fields = [sink.field for sink in self.sinks if sink.field != "contour"]
        keep = range(box[0].start, box[0].stop)
        candidates = detect_edges(source.slabs(read), model, origin=start_of(read), keep=keep, fields=fields)
        return sweep(candidates, model, carried=carried, fields=fields, amend=amend)

    def _write_tile(self, tile: Index, window: Box, tracked: Iterator[Tracked], log: BoundaryLog) -> Record:
        box = self.plan.tiles.box(tile)
        own = within(box[1:], window)
        slices = []
        counts = []
        for each in itertools.islice(tracked, shape_of(box)[0]):
            continued = each.continued.values_in(own) if self.plan.columns > 1 else each.continued.values
            counts.append([len(continued), int(np.count_nonzero(continued)), int(not each.blank)])
            slices.append(_compacted(each, window))
        checksums = []
        for sink in self.sinks:
            checksums += sink.write(box, window, [fields[sink.field] for fields in slices])
        record = log.record(checksums, counts)
        self.seams.save(tile, record)
        return record

    def _rejoins(self, tile: Index, record: Record, following: Index) -> bool:
        old = self.seams.load(following)
        return old is None or agree(following, old, tile, record)


def _compacted(tracked: Tracked, window: Box) -> Mapping[str, Any]:
    """A slice's fields, in little memory while they wait for the rest of their tile."""
    fields = tracked.fields
    contour = fields["contour"]
    if len(fields) == 1 and sum(part.nbytes for part in contour) > math.prod(shape_of(window)):
        return {"contour": tracked.plane("contour")}
    # The contour's pixels are views, which would keep a far larger table alive.
    copied = {"y": contour.y.copy(), "x": contour.x.copy()}
    return {name: field._replace(**copied) if field.y is contour.y else field for name, field in fields.items()}

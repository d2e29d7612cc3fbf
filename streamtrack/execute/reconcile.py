"""Sweep tiles, in rounds, until every seam agrees. The client handles indices only, never voxels."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from streamtrack.core.grid import Index
from streamtrack.errors import StreamtrackError
from streamtrack.execute.blocks import Block, Sweeper
from streamtrack.execute.plan import CHUNK, column_from
from streamtrack.execute.pool import Pool

#: Sweeps of a tile while earlier tiles are still wrong. After them it waits its turn, which keeps the work linear
#: even where the sweep never forgets its past.
GUESSES = 3
#: In its turn a tile gains at least one right slice a round, so more sweeps than this mean that writes are lost.
MOST_SWEEPS = GUESSES + 2 * CHUNK[0]


def reconcile(sweeper: Sweeper, pool: Pool, is_resumed: bool) -> int:
    """Bring every tile to the sequential sweep's result. Returns the number of voxels that were swept."""
    plan = sweeper.plan
    voxels = 0
    sweeps: Counter[Index] = Counter()
    faults = _inspect(sweeper, pool, set(plan.tiles)) if is_resumed else set(plan.tiles)
    while faults:
        front = min(faults)[0]
        due = {tile for tile in faults if tile[0] == front or sweeps[tile] < GUESSES}
        worst = max(due, key=sweeps.__getitem__)
        if sweeps[worst] > MOST_SWEEPS:
            raise StreamtrackError(f"tile {worst} does not read back as it was written; check the output's storage")
        changed: set[Index] = set()
        with pool.counter("repairing" if sweeps else "tracking", len(due)) as advance:
            for swept in pool.gather(partial(sweeper.sweep_block, advance), _blocks(sweeper, due, sweeps)):
                changed.update(swept.tiles)
                voxels += swept.voxels
        sweeps.update(changed)
        suspects = set(changed)
        if len(changed) < len(plan.tiles):
            suspects.update(other for tile in changed for other in sweeper.seams.outgoing(tile))
        faults = (faults - suspects) | _inspect(sweeper, pool, suspects)
    return voxels


def _blocks(sweeper: Sweeper, due: set[Index], sweeps: Counter[Index]) -> Iterator[Block]:
    """The blocks of a round. Each may run on into tiles that no other block has."""
    plan = sweeper.plan

    def is_free(tile: Index) -> bool:
        return tile[0] < plan.tiles.counts[0] and tile not in due and sweeps[tile] < GUESSES

    for first, least in plan.blocks(due):
        beyond: Iterable[Index] = itertools.islice(column_from(first), least, None)
        yield Block(first, least, least + sum(1 for _ in itertools.takewhile(is_free, beyond)))


def _inspect(sweeper: Sweeper, pool: Pool, tiles: set[Index]) -> set[Index]:
    blocks = (Block(first, count, count) for first, count in sweeper.plan.blocks(tiles))
    return set().union(*pool.gather(sweeper.inspect, blocks))

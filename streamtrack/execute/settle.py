"""Sweep cells, in rounds, until every seam agrees. The client handles indices only, never voxels."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from streamtrack.core.grid import Index
from streamtrack.errors import StreamtrackError
from streamtrack.execute.blocks import Block, Sweeper
from streamtrack.execute.plan import CHUNK, column_from
from streamtrack.execute.pool import Pool
from streamtrack.execute.progress import Progress

#: Sweeps of a cell while earlier cells are still wrong. After them it waits its turn, which keeps the work linear
#: even where the sweep never forgets its past.
GUESSES = 3
#: In its turn a cell gains at least one right slice a round, so more sweeps than this mean that writes are lost.
MOST_SWEEPS = GUESSES + 2 * CHUNK[0]


def settle(sweeper: Sweeper, pool: Pool, progress: Progress, resuming: bool) -> int:
    """Bring every cell to the sequential sweep's result. Returns the number of voxels that were swept."""
    plan, voxels = sweeper.plan, 0
    sweeps: Counter[Index] = Counter()
    faults = _inspect(sweeper, pool, set(plan.cells)) if resuming else set(plan.cells)
    while faults:
        front = min(faults)[0]
        due = {cell for cell in faults if cell[0] == front or sweeps[cell] < GUESSES}
        if sweeps[worst := max(due, key=sweeps.__getitem__)] > MOST_SWEEPS:
            raise StreamtrackError(f"cell {worst} does not read back as it was written; check the output's storage")
        changed: set[Index] = set()
        with pool.counter(progress, "repairing" if sweeps else "tracking", len(due)) as advance:
            for swept in pool.map(partial(sweeper.sweep_block, advance), list(_blocks(sweeper, due, sweeps))):
                changed.update(swept.cells)
                voxels += swept.voxels
        sweeps.update(changed)
        suspects = set(changed)
        if len(changed) < len(plan.cells):
            suspects.update(other for cell in changed for other in sweeper.seams.outgoing(cell))
        faults = (faults - suspects) | _inspect(sweeper, pool, suspects)
    return voxels


def _blocks(sweeper: Sweeper, due: set[Index], sweeps: Counter[Index]) -> Iterator[Block]:
    """The blocks of a round. Each may run on into cells that no other block has."""
    plan = sweeper.plan

    def is_free(cell: Index) -> bool:
        return cell[0] < plan.cells.counts[0] and cell not in due and sweeps[cell] < GUESSES

    for first, least in plan.blocks(due):
        beyond: Iterable[Index] = itertools.islice(column_from(first), least, None)
        yield Block(first, least, least + sum(1 for _ in itertools.takewhile(is_free, beyond)))


def _inspect(sweeper: Sweeper, pool: Pool, cells: set[Index]) -> set[Index]:
    blocks = (Block(first, count, count) for first, count in sweeper.plan.blocks(cells))
    return set().union(*pool.map(sweeper.inspect, blocks))

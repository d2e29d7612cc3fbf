"""Choose the plan that ends soonest within the memory budget."""

from collections.abc import Sequence

from streamtrack.execute.plan import CHUNK, Plan
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.method.model import Model

#: Tile edges to choose from, beside the whole slice's: whole numbers of output chunks. Less would be mostly margin.
TILE_EDGES = (256, 512, 1024, 1536, 2048, 2560, 3072, 4096)
#: The least edge that a user's block is given.
SMALLEST_TILE_EDGE = 16
#: The cost of staging the volume, in plain sweeps of it.
STAGING_COST = 0.6


def choose_plan(
    source: Source,
    staged: Source,
    model: Model,
    fields: tuple[str, ...],
    pool: Pool,
    block: Sequence[int] | None = None,
    tile: Sequence[int] | None = None,
    chunk: tuple[int, ...] = CHUNK,
) -> Plan:
    """The best plan on the source or on its staged copy. The user may have named a block, and an earlier run a tile."""
    if tile:
        tiles = [tuple(tile)]
    elif block:
        tiles = [tile_of(block, source.shape, chunk)]
    else:
        tiles = tile_choices(source.shape)
    slices = block[0] if block else None
    plans = (
        Plan(each, model, fields, shape, largest_chunk=chunk).spread_over(pool.workers, slices)
        for each in (source, staged)
        for shape in tiles
    )

    def cost(plan: Plan) -> tuple[float, float]:
        staging = 0 if plan.source is source else STAGING_COST / pool.workers
        return max(plan.task_bytes - pool.task_bytes, 0), plan.duration(pool.workers) + staging

    return min(plans, key=cost)


def tile_of(block: Sequence[int], shape: Sequence[int], chunk: Sequence[int]) -> tuple[int, ...]:
    """The tile for a block that the user names: within it, and a whole number of output chunks."""
    tile = [min(block[0], chunk[0], shape[0])]
    for edge, size, chunk_edge in zip(block[1:], shape[1:], chunk[1:], strict=True):
        if chunk_edge < edge < size:
            edge -= edge % chunk_edge
        tile.append(min(max(edge, SMALLEST_TILE_EDGE), size))
    return tuple(tile)


def tile_choices(shape: Sequence[int]) -> list[tuple[int, ...]]:
    heights, widths = ([size, *(edge for edge in TILE_EDGES if edge < size)] for size in shape[1:])
    return [(min(CHUNK[0], shape[0]), height, width) for height in heights for width in widths]

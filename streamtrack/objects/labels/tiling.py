"""How a label volume is cut up. Triples have the swept axis first.

It is worked on in *tiles*, whose grid and order are fixed, so that sums and files have the same bits whatever the
resources. It is read in *blocks*, which are runs of tiles, as long as memory allows.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamtrack.core.boxes import Box, shape_of, within
from streamtrack.core.grid import Grid
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.objects.labels.windows import window_around
from streamtrack.objects.meshes.marching import count_vertices
from streamtrack.objects.tasks import LAYER

TILE = (LAYER, 128, 128)
#: The first tiles lack this much, so that a block with its halo reaches into two chunks along an axis, and not three.
OFFSET = (0, 32, 32)
#: Tiles along a block's side, at most: a power of two.
WIDEST_BLOCK = 8
#: The share of a task's memory that its block may take.
BLOCK_SHARE = 0.35
#: A box is not halved below this, where its halo would be nearly all of its window.
LEAST_EDGE = 16


def blocks_of(shape: Sequence[int], side: int) -> list[list[Box]]:
    """Squares of `side` tiles, layer by layer. Tiles are in Morton order, which runs through a square of any side.

    The last tiles reach one voxel beyond the volume, for the cubes that cap it.
    """
    grid = Grid(tuple((*cuts[:-1], cuts[-1] + 1) for cuts in Grid.regular(shape, TILE, OFFSET).cuts))
    plane = sorted(itertools.product(*map(range, grid.counts[1:])), key=_morton_key)
    squares = [list(square) for _, square in itertools.groupby(plane, lambda at: (at[0] // side, at[1] // side))]
    return [[grid.box((layer, *at)) for at in square] for layer in range(grid.counts[0]) for square in squares]


def _morton_key(index: tuple[int, ...]) -> int:
    """The bits of y and x, interleaved."""
    y, x = (int(f"{part:b}", 4) for part in index)
    return 2 * y + x


def block_bytes(sources: Sequence[Source], side: int, halo: int) -> int:
    """The memory for reading a block of each source. Labels that are floats are checked and converted."""
    window = np.minimum(np.multiply(TILE, (1, side, side)) + 2 * halo, sources[0].shape)
    copies = 4 if sources[0].dtype.kind == "f" else sources[0].copies
    voxel_bytes = copies * sources[0].dtype.itemsize + sum(source.dtype.itemsize for source in sources[1:])
    return int(window.prod()) * voxel_bytes + max(source.decoding_bytes for source in sources)


def block_side(sources: Sequence[Source], halo: int, pool: Pool) -> int:
    """The widest blocks that fit in memory, and leave work for every worker."""
    counts = Grid.regular(sources[0].shape, TILE, OFFSET).counts
    side = WIDEST_BLOCK
    while side > 1 and (
        block_bytes(sources, side, halo) > BLOCK_SHARE * pool.task_bytes
        or counts[0] * math.ceil(counts[1] / side) * math.ceil(counts[2] / side) < 2 * pool.workers - 1
    ):
        side //= 2
    return side


def halved(
    labels: np.ndarray, window: Box, box: Box, halo: int, shape: tuple[int, ...], most: float
) -> Iterator[tuple[Box, int]]:
    """A box, halved until no part has over `most` vertices with its halo. Gives the parts that have any, and how many.

    `labels` covers the box's `window`.
    """
    own_window = window_around(box, halo, shape)
    labels = np.ascontiguousarray(labels[within(own_window, window)])
    count = count_vertices(labels)
    axis = int(np.argmax(shape_of(box)))
    if count > most and shape_of(box)[axis] >= 2 * LEAST_EDGE:
        middle = (box[axis].start + box[axis].stop) // 2
        for half in (slice(box[axis].start, middle), slice(middle, box[axis].stop)):
            yield from halved(labels, own_window, (*box[:axis], half, *box[axis + 1 :]), halo, shape, most)
    elif count:
        yield box, count

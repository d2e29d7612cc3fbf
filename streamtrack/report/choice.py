"""Which voxels a report shows, so that its cost is bounded for any shape and chunking. The swept axis is first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtrack.core.boxes import Box, hull, shape_of
from streamtrack.core.grid import Grid

#: Slices up to this many pixels a side are shown whole. Of larger ones, a window is shown at full resolution.
LARGEST_WHOLE = 1024
WINDOW = 640
#: Pixels of slices on the page, at about 0.7 bytes each, and limits on their number.
PAGE_PIXELS = 2**24
MOST_SLICES = 256
FEWEST_SLICES = 8
#: Pixels of the close-ups of objects that no slice shows.
CLOSE_UP_PIXELS = 2**22
#: Input voxels to decode for the slices, and for each orthogonal view and for the close-ups: a few seconds' work.
SLICES_BUDGET = 2**30
VIEW_BUDGET = 2**29
#: Voxels to hold in memory at once.
HELD_VOXELS = 2**25
#: No budget shrinks a view below this.
SMALLEST_VIEW = (FEWEST_SLICES, 64, 64)


@dataclass(frozen=True)
class Layout:
    """How an input is stored: a read decodes every chunk that it touches."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.shape, self.chunks)

    def chunks_touched(self, box: Box) -> list[int]:
        return [len(span) for span in self.grid.spans(box)]

    def cost(self, box: Box) -> int:
        return math.prod(self.chunks_touched(box)) * math.prod(self.chunks)

    def halved(self, box: Box, centre: Sequence[int]) -> Box | None:
        """The box cut to half along the axis that crosses most chunks, or None if no cut would save work."""
        lengths = list(shape_of(box))
        savings = np.where(np.greater(lengths, SMALLEST_VIEW), self.chunks_touched(box), 0)
        axis = int(savings.argmax())
        lengths[axis] = max(lengths[axis] // 2, SMALLEST_VIEW[axis])
        return around(centre, lengths, box) if savings[axis] > 1 else None


@dataclass(frozen=True)
class Batch:
    """Slices to show, which are read together because they share chunks."""

    indices: tuple[int, ...]
    box: Box


def middle_of(box: Box) -> list[int]:
    return [(part.start + part.stop) // 2 for part in box]


def around(centre: Sequence[int], lengths: Sequence[int], bounds: Box) -> Box:
    """A box of these lengths, or less, as near to being centred on a voxel as the bounds allow."""
    box = []
    for middle, length, bound in zip(centre, lengths, bounds, strict=True):
        start = max(min(middle - length // 2, bound.stop - length), bound.start)
        box.append(slice(start, min(start + length, bound.stop)))
    return tuple(box)


def choose_slices(layout: Layout, bounds: Box, centre: Sequence[int], wanted: Sequence[int]) -> tuple[Box, list[Batch]]:
    """The part of `bounds` to show, and its slices: the `wanted` ones, as far as they fit, and others evenly spread."""
    depth, *sides = shape_of(bounds)
    scope = bounds if max(sides) <= LARGEST_WHOLE else around(centre, (depth, WINDOW, WINDOW), bounds)
    count = min(PAGE_PIXELS // math.prod(shape_of(scope)[1:]), MOST_SLICES)
    while True:
        batches = _batches(layout, scope, _spread(scope[0], count, wanted))
        if sum(layout.cost(batch.box) for batch in batches) <= SLICES_BUDGET:
            return scope, batches
        if count > FEWEST_SLICES:
            count = max(count * 3 // 4, FEWEST_SLICES)
        elif smaller := layout.halved(scope, centre):
            scope = smaller
        else:
            return scope, batches


def choose_view(layout: Layout, bounds: Box, centre: Sequence[int], normal: int) -> Box:
    """A plane through the centre, one voxel thick along the axis `normal`."""
    view = around(centre, [1 if axis == normal else LARGEST_WHOLE for axis in range(3)], bounds)
    while layout.cost(view) > VIEW_BUDGET and (smaller := layout.halved(view, centre)):
        view = smaller
    return view


def choose_close_ups(layout: Layout, boxes: Sequence[Box]) -> list[Box]:
    """As many of the boxes, from the first on, as the budgets allow, in the order of their slices."""
    costs = np.cumsum([layout.cost(box) for box in boxes])
    pixels = np.cumsum([math.prod(shape_of(box)) for box in boxes])
    count = int(np.count_nonzero((costs <= VIEW_BUDGET) & (pixels <= CLOSE_UP_PIXELS)))
    return sorted(boxes[:count], key=lambda box: box[0].start)


def _spread(depth: slice, count: int, wanted: Sequence[int]) -> list[int]:
    if depth.stop - depth.start <= count:
        return list(range(depth.start, depth.stop))
    taken = [index for index in dict.fromkeys(wanted) if depth.start <= index < depth.stop][: 3 * count // 4]
    evenly = np.linspace(depth.start, depth.stop - 1, count - len(taken)).round().astype(int)
    return sorted({*taken, *evenly.tolist()})


def _batches(layout: Layout, scope: Box, indices: Sequence[int]) -> list[Batch]:
    batches: list[Batch] = []
    for index in indices:
        box = (slice(index, index + 1), *scope[1:])
        if batches:
            last = batches[-1]
            joined = hull([last.box, box])
            saves_work = layout.cost(joined) <= layout.cost(last.box) + layout.cost(box)
            if saves_work and math.prod(shape_of(joined)) <= max(HELD_VOXELS, 2 * math.prod(shape_of(box))):
                batches[-1] = Batch((*last.indices, index), joined)
                continue
        batches.append(Batch((index,), box))
    return batches

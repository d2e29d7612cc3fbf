"""From the masks of all objects to the volumes `region` and `contour`, of which any box can be drawn alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamtrack.core.boxes import Box, grown, hull, overlap, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.following.masks import Patch, SparseMask, block_box, blocks_in, union
from streamtrack.following.shapes import outlines_of, signed_depth

#: Depth in a contested object is measured up to this many voxels.
DEEPEST = 4
#: Between cells, a gap of up to this many voxels is the wall that they share, and goes to the nearer.
WIDEST_GAP = 3


class Claimant(NamedTuple):
    """An object that may overlap others: its value, mask and size, its paint, and the slices of its full outlines."""

    value: int
    mask: SparseMask
    size: int
    paint: Sequence[Patch]
    outlined: Sequence[int]


@dataclass(frozen=True)
class Regions:
    """The values and patches that each block of a volume holds. They share no voxel. The swept axis is first."""

    blocks: Mapping[Index, Sequence[tuple[int, Patch]]]
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def parted(
        cls,
        claimants: Sequence[Claimant],
        background: Sequence[Patch],
        shape: tuple[int, ...],
        dtype: np.dtype,
        has_walls: bool,
    ) -> Self:
        """Give each voxel that several objects have to one of them; with walls, close the gaps between them too."""
        backdrop = BoxIndex((patch.box, number) for number, patch in enumerate(background))
        nearby = BoxIndex((patch.box, each.value) for each in claimants for patch in each.mask.blocks.values())
        by_value = {each.value: each for each in claimants}
        reach = [WIDEST_GAP * has_walls] * 3
        blocks = defaultdict(list)
        for claimant in claimants:
            for index, patch in claimant.mask.blocks.items():
                box = overlap(grown(patch.box, reach, shape), block_box(index))
                rivals = [by_value[value] for value in nearby.meeting(grown(box, reach, shape)) - {claimant.value}]
                marks = [background[number] for number in backdrop.meeting(box)]
                if not rivals and not marks:
                    blocks[index].append((claimant.value, patch))
                elif (kept := _kept(claimant, rivals, box, shape, has_walls) & ~union(marks, box)).any():
                    blocks[index].append((claimant.value, Patch.of(kept, box)))
        return cls(dict(blocks), shape, dtype)

    def region(self, box: Box) -> np.ndarray:
        region = np.zeros(shape_of(box), self.dtype)
        for index in blocks_in(box):
            for value, patch in self.blocks.get(index, ()):
                if patch.meets(box):
                    shared = overlap(patch.box, box)
                    np.copyto(region[within(shared, box)], value, where=patch.unpacked(shared))
        return region

    def contour(self, box: Box) -> np.ndarray:
        """The outermost pixels of each object: 1 where they run along a row, and 2 along a column."""
        around = grown(box, (0, 1, 1), self.shape)
        contour = np.zeros(shape_of(box), np.uint8)
        for plane, objects in zip(contour, self.region(around), strict=True):
            if objects.any():
                plane[:] = outlines_of(objects)[within(box[1:], around[1:])]
        return contour

    def boxes(self) -> dict[int, Box]:
        """The box that holds each object."""
        parts = defaultdict(list)
        for patches in self.blocks.values():
            for value, patch in patches:
                parts[value].append(patch.box)
        return {value: hull(parts[value]) for value in sorted(parts)}

    def by_chunk(self, grid: Grid) -> Iterator[tuple[Box, Self]]:
        """Each box of a grid that an object may reach, with only the blocks that drawing it needs."""
        reached = {
            index for patches in self.blocks.values() for _, patch in patches for index in grid.overlapping(patch.box)
        }
        for box in map(grid.box, sorted(reached)):
            needed = (index for index in blocks_in(grown(box, (0, 1, 1), self.shape)) if index in self.blocks)
            yield box, replace(self, blocks={index: self.blocks[index] for index in needed})


class BoxIndex:
    """Numbered boxes, among which those that meet another are found without looking at them all."""

    def __init__(self, boxes: Iterable[tuple[Box, int]]) -> None:
        rows = defaultdict(list)
        for box, number in boxes:
            for index in blocks_in(box):
                rows[index].append([*(part.start for part in box), *(part.stop for part in box), number])
        self._rows = {index: np.array(found) for index, found in rows.items()}

    def meeting(self, box: Box) -> set[int]:
        starts = [part.start for part in box]
        stops = [part.stop for part in box]
        numbers: set[int] = set()
        for index in blocks_in(box):
            if (rows := self._rows.get(index)) is not None:
                numbers.update(rows[((rows[:, :3] < stops) & (rows[:, 3:6] > starts)).all(axis=1), 6].tolist())
        return numbers


def _kept(
    claimant: Claimant, rivals: Sequence[Claimant], box: Box, shape: Sequence[int], has_walls: bool
) -> np.ndarray:
    """The voxels of a box to which an object has a better claim than its rivals. A tie goes to the lower value."""
    window = grown(box, [DEEPEST + 1] * 3, shape)
    mask = claimant.mask.on(window)
    if not has_walls:
        rivals = [rival for rival in rivals if (rival.mask.on(window) & mask).any()]
        if not rivals:
            return mask[within(box, window)]
    own = _claim(claimant, window)
    is_best = np.ones_like(mask)
    is_in_gap = np.zeros_like(mask)
    for rival in rivals:
        theirs = _claim(rival, window)
        is_best &= (own >= theirs) if claimant.value < rival.value else (own > theirs)
        is_in_gap |= (theirs < 0) & (own + theirs >= -WIDEST_GAP)
    return (is_best & (mask | (is_in_gap & has_walls)))[within(box, window)]


def _claim(claimant: Claimant, window: Box) -> np.ndarray:
    """Paint comes first, then depth over size, so that an object within another is kept, and then nearness."""
    depth = signed_depth(claimant.mask.on(window), np.ones(3), DEEPEST)
    claim = np.where(depth > 0, depth / claimant.size ** (2 / 3), depth)
    for z in set(claimant.outlined).intersection(range(window[0].start, window[0].stop)):
        plane = claim[z - window[0].start]
        plane[plane < 0] = -DEEPEST
    claim[union(claimant.paint, window)] = DEEPEST + 1 / claimant.size
    return claim

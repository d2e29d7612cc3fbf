"""A volume cut into boxes by planes along each axis."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streamtrack.boxes import Box

Index = tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    """Boxes between cuts. The cuts of each axis rise from 0 to its length."""

    cuts: tuple[tuple[int, ...], ...]

    @classmethod
    def regular(cls, shape: Sequence[int], step: Sequence[int], offset: Sequence[int] | None = None) -> "Grid":
        """Boxes of size `step`, of which the first lacks `offset` voxels."""
        axes = zip(shape, step, offset or [0] * len(shape), strict=True)
        return cls(tuple((0, *range(size - lack % size, length, size), length) for length, size, lack in axes))

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(len(cuts) - 1 for cuts in self.cuts)

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Index]:
        return itertools.product(*map(range, self.counts))

    def box(self, index: Index) -> Box:
        return tuple(slice(cuts[at], cuts[at + 1]) for cuts, at in zip(self.cuts, index, strict=True))

    def overlapping(self, box: Box) -> Iterator[Index]:
        """The boxes that share a voxel with `box`, which must lie inside the volume and not be empty."""
        axes = zip(self.cuts, box, strict=True)
        return itertools.product(
            *(range(bisect_right(c, part.start) - 1, bisect_left(c, part.stop)) for c, part in axes)
        )


def overlap(first: Box, second: Box) -> Box:
    """The voxels in both boxes. Where there are none, an axis has length 0."""
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    return tuple(slice(at, max(at, min(a.stop, b.stop))) for at, a, b in zip(starts, first, second, strict=True))


def hull(boxes: Sequence[Box]) -> Box:
    """The smallest box that holds them all."""
    return tuple(slice(min(p.start for p in parts), max(p.stop for p in parts)) for parts in zip(*boxes, strict=True))

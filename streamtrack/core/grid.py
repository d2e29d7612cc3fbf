"""A volume cut into boxes by planes along each axis."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, within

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
        """The number of boxes along each axis."""
        return tuple(len(cuts) - 1 for cuts in self.cuts)

    @property
    def shape(self) -> tuple[int, ...]:
        """The volume's."""
        return tuple(cuts[-1] for cuts in self.cuts)

    @property
    def sizes(self) -> tuple[tuple[int, ...], ...]:
        """Along each axis, the length of each box, as dask gives its chunks."""
        return tuple(tuple(stop - start for start, stop in itertools.pairwise(cuts)) for cuts in self.cuts)

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Index]:
        return itertools.product(*map(range, self.counts))

    def box(self, index: Index) -> Box:
        return tuple(slice(cuts[at], cuts[at + 1]) for cuts, at in zip(self.cuts, index, strict=True))

    def overlapping(self, box: Box) -> Iterator[Index]:
        """The boxes that share a voxel with `box`, which must lie inside the volume and not be empty."""
        return itertools.product(*self.spans(box))

    def spans(self, box: Box) -> list[range]:
        """Along each axis, the indices of the boxes that `box` reaches into."""
        return [
            range(bisect_right(cuts, part.start) - 1, bisect_left(cuts, part.stop))
            for cuts, part in zip(self.cuts, box, strict=True)
        ]

    def assembled(self, box: Box, dtype: np.dtype, load: Callable[[Index], np.ndarray | None]) -> np.ndarray:
        """The voxels of a box, given those of each box of the grid, or None where they are all 0."""
        data = np.zeros(shape_of(box), dtype)
        if not data.size:
            return data
        for index in self.overlapping(box):
            if (content := load(index)) is not None:
                shared = overlap(self.box(index), box)
                data[within(shared, box)] = content[within(shared, self.box(index))]
        return data

"""Axis-aligned boxes of voxels, as tuples of slices with explicit bounds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

Box = tuple[slice, ...]


def whole(shape: Sequence[int]) -> Box:
    """The box that covers an array."""
    return tuple(slice(0, size) for size in shape)


def start_of(box: Box) -> tuple[int, ...]:
    return tuple(part.start for part in box)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def grown(box: Box, margin: Sequence[int], shape: Sequence[int]) -> Box:
    """The box with a margin on both sides of each axis, cut to an array's shape."""
    return tuple(
        slice(max(part.start - extra, 0), min(part.stop + extra, size))
        for part, extra, size in zip(box, margin, shape, strict=True)
    )


def within(box: Box, outer: Box) -> Box:
    """The box as an index into an array that holds only `outer`."""
    return tuple(slice(part.start - at.start, part.stop - at.start) for part, at in zip(box, outer, strict=True))


def overlap(first: Box, second: Box) -> Box:
    """The voxels in both boxes. Where there are none, an axis has length 0."""
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    return tuple(slice(at, max(at, min(a.stop, b.stop))) for at, a, b in zip(starts, first, second, strict=True))


def hull(boxes: Sequence[Box]) -> Box:
    """The smallest box that holds them all."""
    return tuple(slice(min(p.start for p in parts), max(p.stop for p in parts)) for parts in zip(*boxes, strict=True))


class BoxReader(Protocol):
    """An array that is read a box at a time: an input, or a variable of a result. `chunks` is its unit of decoding."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def chunks(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> "np.dtype": ...

    def read(self, box: Box) -> "np.ndarray": ...

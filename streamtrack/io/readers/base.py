"""The interface that every format implements."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.geometry import Axis

_ALIASES = {"channel": "c", "channels": "c", "ch": "c", "s": "c", "time": "t", "row": "y", "col": "x", "column": "x"}


@dataclass(frozen=True)
class Coding:
    """How stored numbers stand for intensities: ``stored * slope + intercept``, missing within `padding`."""

    slope: float = 1.0
    intercept: float = 0.0
    padding: tuple[float, float] | None = None

    def dtype(self, stored: np.dtype) -> np.dtype:
        """The smallest type that holds the intensities."""
        if self == Coding():
            return stored
        # Single precision would lose the lowest bits of the data under a far larger intercept.
        return np.result_type(stored, np.float64 if abs(self.intercept) > abs(self.slope) * 2**17 else np.float32)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        if self == Coding():
            return stored
        values = np.multiply(stored, self.slope, dtype=self.dtype(stored.dtype))
        values += self.intercept
        if self.padding:
            values[(stored >= self.padding[0]) & (stored <= self.padding[1])] = np.nan
        return values


class Reader(ABC):
    """An array of any rank, in its stored order. It pickles as a description, and opens its file when it reads.

    Attributes
    ----------
    name
        The path or URL, without credentials.
    chunks
        The unit of decoding: all ones where any voxel can be read by itself.
    axes
        What the file says of each dimension.
    position
        The first voxel in RAS millimetres, for formats whose axes have a direction.
    sequential
        Whether reading is cheap only forward.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    axes: Sequence[Axis]
    position: Sequence[float] | None = None
    coding = Coding()
    sequential = False
    in_memory = False

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """The stored numbers in a box, which the caller must not modify. Safe to call from several threads."""

    @abstractmethod
    def stamps(self) -> object:
        """Plain values whose text changes when the data does, found at a bounded cost."""


def axis_letter(name: object) -> str:
    """The letter for a dimension's name, or ? if the name does not settle it."""
    word = str(name).lower()
    return word if word in ("z", "y", "x", "c", "t") else _ALIASES.get(word, "?")


def cells(box: Box, grid: Sequence[int]) -> Iterator[Box]:
    """The parts into which a regular grid cuts a box, in storage order."""
    return itertools.product(
        *(
            [
                slice(max(at, part.start), min(at + size, part.stop))
                for at in range(part.start // size * size, part.stop, size)
            ]
            for part, size in zip(box, grid, strict=True)
        )
    )


def cell_index(part: Box, grid: Sequence[int]) -> tuple[int, ...]:
    """The cell of a regular grid in which a box starts."""
    return tuple(side.start // size for side, size in zip(part, grid, strict=True))


def in_cell(part: Box, grid: Sequence[int]) -> Box:
    """A box that lies in one cell of a regular grid, as an index into that cell."""
    return tuple(slice(side.start % size, (side.stop - 1) % size + 1) for side, size in zip(part, grid, strict=True))


def grid_shape(shape: Sequence[int], grid: Sequence[int]) -> tuple[int, ...]:
    """How many cells of a regular grid an array spans along each axis."""
    return tuple(-(-size // edge) for size, edge in zip(shape, grid, strict=True))


def spread(shape: Sequence[int], limit: int) -> list[tuple[int, ...]]:
    """Every index of a grid, or `limit` of them spread evenly from its first to its last."""
    total = math.prod(shape)
    count = min(total, limit)
    flat = [i * (total - 1) // max(count - 1, 1) for i in range(count)]
    return list(zip(*(part.tolist() for part in np.unravel_index(flat, shape)), strict=True))

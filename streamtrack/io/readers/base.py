"""The interface that every format implements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box, overlap, within
from streamtrack.core.geometry import Axis, NiftiForms
from streamtrack.core.grid import Grid, Index
from streamtrack.core.locations import Location

_ALIASES = {"channel": "c", "channels": "c", "ch": "c", "s": "c", "time": "t", "row": "y", "col": "x", "column": "x"}


@dataclass(frozen=True)
class Coding:
    """How stored numbers stand for intensities: ``stored * slope + intercept``.

    Attributes
    ----------
    missing
        The ranges of stored numbers, with both ends, that mark missing data.
    unsigned
        Whether the bits of signed integers are meant as unsigned ones.
    """

    slope: float = 1.0
    intercept: float = 0.0
    missing: tuple[tuple[float, float], ...] = ()
    unsigned: bool = False

    @property
    def _is_plain(self) -> bool:
        return self.slope == 1 and self.intercept == 0 and not self.missing

    def dtype(self, stored: np.dtype) -> np.dtype:
        """The smallest type that holds the intensities."""
        if self._is_plain:
            return self._meant(stored)
        # Single precision would lose the lowest bits of the data under a far larger intercept.
        return np.result_type(stored, np.float64 if abs(self.intercept) > abs(self.slope) * 2**17 else np.float32)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        meant = stored.view(self._meant(stored.dtype))
        if self._is_plain:
            return meant
        values = np.multiply(meant, self.slope, dtype=self.dtype(stored.dtype))
        values += self.intercept
        for low, high in self.missing:
            values[(stored >= low) & (stored <= high)] = np.nan
        return values

    def _meant(self, stored: np.dtype) -> np.dtype:
        return np.dtype(stored.str.replace("i", "u")) if self.unsigned and stored.kind == "i" else stored


class Reader(ABC):
    """An array of any rank, in its stored order. It pickles as a description, and opens its file when it reads.

    Attributes
    ----------
    name
        The path or URL, without credentials.
    locations
        The files and folders that it reads.
    chunks
        The unit of decoding: all ones where any voxel can be read by itself.
    axes
        What the file says of each dimension.
    position
        The first voxel in RAS millimetres, for formats whose axes have a direction.
    blank
        The number that the format's own programs show as 0, and that is so the background of a mask.
    sequential
        Whether reading is cheap only forward.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    axes: Sequence[Axis]
    locations: Sequence[Location] = ()
    position: Sequence[float] | None = None
    nifti: NiftiForms | None = None
    blank = 0
    coding = Coding()
    sequential = False
    in_memory = False

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """The stored numbers in a box, which the caller must not modify. Safe to call from several threads."""

    @abstractmethod
    def stamps(self, box: Box) -> object:
        """Plain values whose text changes when the data in a box does, found for far less than a read costs."""

    def check_present(self) -> None:  # noqa: B027
        """Raise if the input cannot be seen from here, for formats in which that would pass for empty chunks."""


class SceneReader(Reader):
    """One index along a dimension of another reader, such as one stage position."""

    def __init__(self, reader: Reader, dim: int, index: int) -> None:
        self.name = reader.name
        self.locations = reader.locations
        self.dtype = reader.dtype
        self.shape = reader.shape[:dim] + reader.shape[dim + 1 :]
        self.chunks = reader.chunks[:dim] + reader.chunks[dim + 1 :]
        self.axes = [*reader.axes[:dim], *reader.axes[dim + 1 :]]
        self._reader = reader
        self._dim = dim
        self._index = index

    def read(self, box: Box) -> np.ndarray:
        return self._reader.read(self._widened(box)).squeeze(self._dim)

    def stamps(self, box: Box) -> object:
        return self._index, self._reader.stamps(self._widened(box))

    def _widened(self, box: Box) -> Box:
        return (*box[: self._dim], slice(self._index, self._index + 1), *box[self._dim :])


def axis_letter(name: object) -> str:
    """The letter for a dimension's name, or ? if the name does not settle it."""
    word = str(name).lower()
    return word if word in ("z", "y", "x", "c", "t") else _ALIASES.get(word, "?")


def pieces(grid: Grid, box: Box) -> Iterator[tuple[Index, Box, Box]]:
    """Each chunk that a box touches: its index, and the shared voxels as an index into the chunk and into the box."""
    for index in grid.overlapping(box):
        chunk = grid.box(index)
        shared = overlap(chunk, box)
        yield index, within(shared, chunk), within(shared, box)


def spread(shape: Sequence[int], limit: int) -> list[Index]:
    """Every index of an array, or `limit` of them spread evenly from its first to its last."""
    total = math.prod(shape)
    count = min(total, limit)
    flat = [i * (total - 1) // max(count - 1, 1) for i in range(count)]
    return list(zip(*(part.tolist() for part in np.unravel_index(flat, shape)), strict=True))

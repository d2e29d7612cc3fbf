"""Voxels that lie in C order in one file, plain or compressed as a whole: the body of NIfTI, MRC, NRRD and TIFF."""

import bz2
import gzip
import math
import mmap
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, start_of, within
from streamtrack.core.geometry import Axis
from streamtrack.core.grid import Grid
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader

#: Bytes mapped or fetched at a time. Mapped pages count as memory in use until they are unmapped.
_SPAN = 4 * 2**20

#: Each compression's reader, and the most that it can expand a byte.
_COMPRESSIONS: dict[str, tuple[Callable[..., Any], int]] = {"gz": (gzip.open, 1032), "bz2": (bz2.open, 50_000_000)}

#: Gives a number of bytes from an offset.
Fetch = Callable[[int, int], Any]


def compression_of(location: Location) -> str | None:
    """The compression that a file's name announces."""
    suffix = location.filename.lower().rpartition(".")[2]
    return suffix if suffix in _COMPRESSIONS else None


def read_head(location: Location, size: int) -> bytes:
    """The first bytes of a file, decompressed."""
    compression = compression_of(location)
    with location.open() as file:
        return (_COMPRESSIONS[compression][0](file) if compression else file).read(size)


def fetch_from(location: Location, file: IO[bytes]) -> Fetch:
    """Random access to an open file. A local one is mapped, so that a narrow window touches only its own pages."""

    def mapped(offset: int, size: int) -> memoryview:
        lead = offset % mmap.ALLOCATIONGRANULARITY
        return memoryview(mmap.mmap(file.fileno(), lead + size, offset=offset - lead, access=mmap.ACCESS_READ))[lead:]

    return mapped if location.is_local else location.read_range


def copy_window(fetch: Fetch, offset: int, shape: Sequence[int], dtype: np.dtype, box: Box, out: np.ndarray) -> None:
    """Copy a box of the C-ordered array at `offset` into `out`, moving forward through the file."""
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    spans = Grid.regular(shape, [max(_SPAN // stride, 1) for stride in strides])
    for span in spans.overlapping(box):
        part = overlap(spans.box(span), box)
        first = sum(index * stride for index, stride in zip(start_of(part), strides, strict=True))
        last = sum((side.stop - 1) * stride for side, stride in zip(part, strides, strict=True))
        data = fetch(offset + first, last - first + dtype.itemsize)
        out[within(part, box)] = np.ndarray(shape_of(part), dtype, data, strides=strides)


class RawReader(Reader):
    """An array that begins `offset` bytes into a file or, if compressed, into the stream that begins at `start`."""

    def __init__(
        self,
        location: Location,
        shape: Sequence[int],
        dtype: np.dtype,
        axes: Sequence[Axis],
        offset: int,
        compression: str | None = None,
        start: int = 0,
    ) -> None:
        self.name = location.name
        self.locations = (location,)
        self.shape = tuple(map(int, shape))
        self.dtype = dtype
        self.axes = axes
        self.chunks = (1,) * len(shape)
        self._location = location
        self._offset = offset
        end = offset + math.prod(self.shape) * dtype.itemsize
        size = location.size()
        if end > size * (_COMPRESSIONS[compression][1] if compression else 1):
            raise InputError(
                f"{self.name} is truncated or has a bad header: its shape {self.shape} needs {end:,} bytes, "
                f"which a file of {size:,} cannot hold"
            )
        self._stream = _Stream(location, compression, start, end) if compression else None
        self.sequential = self._stream is not None
        # A gzip file ends with its length. If that differs, it is cut short or has several members: a read tells.
        if compression == "gz" and location.read_range(size - 4, 4) != (end % 2**32).to_bytes(4, "little"):
            self.read(tuple(slice(length - 1, length) for length in self.shape))

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(shape_of(box), self.dtype.newbyteorder("="))
        with self._opened() as fetch:
            copy_window(fetch, self._offset, self.shape, self.dtype, box, out)
        return out

    def stamps(self, box: Box) -> object:
        return self._offset, self.dtype.str, fingerprints.of_files([self._location])

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        if self._stream:
            with self._stream.lock:
                yield self._stream.fetch
        else:
            with self._location.open() as file:
                yield fetch_from(self._location, file)


class _Stream:
    """A compressed file that stays open between reads, so that reading forward decompresses it once."""

    def __init__(self, location: Location, compression: str, start: int, end: int) -> None:
        self._location = location
        self._compression = compression
        self._start = start
        self._end = end
        self._plain: Any = None
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stream, (self._location, self._compression, self._start, self._end)

    def fetch(self, offset: int, size: int) -> bytes:
        if self._plain is None or offset < self._plain.tell():
            file = self._location.open()
            file.seek(self._start)
            self._plain = _COMPRESSIONS[self._compression][0](file)
            weakref.finalize(self._plain, file.close)
        plain = self._plain
        self._plain = None  # a stream that has failed is not used again
        plain.seek(offset)
        data = plain.read(size)
        if len(data) < size:
            raise EOFError(
                f"it is truncated: the header needs {self._end:,} bytes, and the data ends at {plain.tell():,}"
            )
        if offset + size == self._end:
            plain.read(1)  # the checksum is compared on reaching the end
        self._plain = plain
        return data

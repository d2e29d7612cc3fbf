"""Windows of TIFF pages, in one file or many. Only the strips or tiles that a window touches are decoded."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import tifffile

from streamtrack.core.boxes import Box, shape_of, whole
from streamtrack.core.extras import missing_extra
from streamtrack.core.geometry import Axis
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader, grid_shape
from streamtrack.io.readers.raw import copy_window, fetch_from


class Page(NamedTuple):
    """Where a page is: the offset of its pixels if they are plain numbers in `byte_order`, or else of its tags."""

    filename: str
    offset: int
    byte_order: Literal["<", ">"] | None

    @classmethod
    def of(cls, page: tifffile.TiffPage | tifffile.TiffFrame, filename: str) -> "Page":
        key = page.keyframe
        assert key is not None
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if end > page.parent.filehandle.size:
            raise EOFError(f"it is truncated: a page ends at byte {end:,}, past the file's end")
        if key.compression not in tifffile.TIFF.DECOMPRESSORS or key.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise missing_extra("imagecodecs for the compression of this TIFF file", "codecs")
        if key.is_final and sum(page.databytecounts) >= key.nbytes and _is_one_run(page):
            return cls(filename, page.dataoffsets[0], page.parent.byteorder)
        return cls(filename, page.offset, None)


def _is_one_run(page: tifffile.TiffPage | tifffile.TiffFrame) -> bool:
    return bool((np.diff(page.dataoffsets) == page.databytecounts[:-1]).all())


#: The errors that tifffile has logged while this thread reads; None while it does not.
_damage: ContextVar[list[str] | None] = ContextVar("damage", default=None)


def _note_damage(record: logging.LogRecord) -> bool:
    damage = _damage.get()
    # Many good files have one vendor tag that does not parse.
    if damage is not None and record.levelno >= logging.ERROR and "TiffTag" not in record.getMessage():
        damage.append(record.getMessage().rpartition("> ")[2])
    return damage is None


tifffile.logger().addFilter(_note_damage)


@contextmanager
def _open_strictly(location: Location) -> Iterator[BinaryIO]:
    """Open a file and refuse any damage, on which tifffile would log an error and go on with zeros or fewer pages."""
    damage: list[str] = []
    token = _damage.set(damage)
    try:
        with reading(location.name), location.open() as file:
            yield file
    finally:
        _damage.reset(token)
        if damage:
            raise InputError(f"{location.name} is truncated or damaged: {damage[0]}")


@contextmanager
def open_tiff(location: Location) -> Iterator[tifffile.TiffFile]:
    with _open_strictly(location) as file, tifffile.TiffFile(file) as tiff:
        yield tiff


class PageReader(Reader):
    """An array whose last dimensions are those of a page like `first`, and whose others count through `pages`."""

    def __init__(
        self,
        name: str,
        folder: Location,
        pages: Sequence[Page],
        first: tifffile.TiffPage,
        shape: Sequence[int],
        axes: Sequence[Axis],
    ) -> None:
        self.name, self.shape, self.dtype, self.axes = name, tuple(shape), np.dtype(first.dtype), axes
        self._folder, self._pages, self._page_shape = folder, pages, first.shaped
        # tifffile describes a page by five dimensions. Those longer than 1 are the last such ones of the array.
        long_dims = [dim for dim, size in enumerate(shape) if size > 1]
        self._page_dims = [long_dims.pop() if size > 1 else None for size in first.shaped[::-1]][::-1]
        self._outer = long_dims[-1] + 1 if long_dims else 0
        if math.prod(shape[: self._outer]) != len(pages):
            raise InputError(
                f"{name} is truncated or damaged: its shape is {self.shape}, and it has {len(pages)} pages"
            )
        segment = dict(zip(self._page_dims, _segment_shape(first), strict=True))
        self.chunks = tuple(1 if pages[0].byte_order else segment.get(dim, 1) for dim in range(len(shape)))
        self.read(whole([1] * len(shape)))  # only decoding shows whether a compressed page is as large as it claims

    def read(self, box: Box) -> np.ndarray:
        window = tuple(slice(0, 1) if dim is None else box[dim] for dim in self._page_dims)
        numbers = np.arange(len(self._pages)).reshape(self.shape[: self._outer])[box[: self._outer]].ravel()
        out = np.empty((len(numbers), *shape_of(window)), self.dtype)
        jobs = zip((self._pages[number] for number in numbers.tolist()), out, strict=True)
        for filename, in_file in itertools.groupby(jobs, lambda job: job[0].filename):
            location = self._folder / filename
            with _open_strictly(location) as file:
                self._read_pages(location, file, in_file, window)
        return out.reshape(shape_of(box))

    def _read_pages(
        self, location: Location, file: BinaryIO, jobs: Iterator[tuple[Page, np.ndarray]], window: Box
    ) -> None:
        tiff = None
        for page, out in jobs:
            if page.byte_order:
                dtype = self.dtype.newbyteorder(page.byte_order)
                copy_window(fetch_from(location, file), page.offset, self._page_shape, dtype, window, out)
                continue
            tiff = tiff or tifffile.TiffFile(file)
            tiff.filehandle.seek(page.offset)
            is_first = page.offset == tiff.pages.first.offset
            _decode_window(tiff.pages.first if is_first else tifffile.TiffPage(tiff, 1), window, out)

    def stamps(self) -> object:
        return fingerprints.stamps(self._folder, [*dict.fromkeys(page.filename for page in self._pages)])


def _segment_shape(page: tifffile.TiffPage) -> tuple[int, ...]:
    _, _, _, width, samples = page.shaped
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, samples
    return 1, 1, page.rowsperstrip, width, samples


def _decode_window(page: tifffile.TiffPage, window: Box, out: np.ndarray) -> None:
    file, segment = page.parent.filehandle, _segment_shape(page)
    numbers = np.arange(len(page.dataoffsets)).reshape(grid_shape(page.shaped, segment))
    # A page may have thousands of one-row strips, so the index arithmetic is done once an axis.
    for pieces in itertools.product(*map(_pieces, window, segment)):
        index, in_segment, in_window = zip(*pieces, strict=True)
        number = numbers.item(index)
        file.seek(page.dataoffsets[number])
        data = file.read(page.databytecounts[number]) or None
        values = page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        out[in_window] = page.nodata if values is None else values[in_segment[1:]]


def _pieces(side: slice, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis, each segment that a window touches, with the shared range in the segment and in the window."""
    for index in range(side.start // size, (side.stop - 1) // size + 1):
        corner = index * size
        start, stop = max(corner, side.start), min(corner + size, side.stop)
        yield index, slice(start - corner, stop - corner), slice(start - side.start, stop - side.start)

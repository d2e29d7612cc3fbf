"""Windows of TIFF pages, in one file or many. Only the strips or tiles that a window touches are decoded."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import tifffile

from streamtrack.core.boxes import Box, shape_of, whole
from streamtrack.core.extras import missing_extra
from streamtrack.core.geometry import Axis
from streamtrack.core.grid import Grid
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader, pieces
from streamtrack.io.readers.raw import copy_window, fetch_from

# tifffile logs damage and goes on. It is found and raised here, so Python need not also print it unasked.
tifffile.logger().addHandler(logging.NullHandler())

_is_decoding = ContextVar("is_decoding", default=False)


def _refuse_padding(record: logging.LogRecord) -> bool:
    """Newer versions of tifffile fill up a strip that decodes short, and an error in the log is the only sign of it."""
    if _is_decoding.get() and record.levelno >= logging.ERROR:
        raise EOFError("a strip or tile holds fewer pixels than its page says")
    return True


tifffile.logger().addFilter(_refuse_padding)


class Page(NamedTuple):
    """Where a page is: the offset of its pixels if they are plain numbers in `byte_order`, or else of its tags."""

    filename: str
    offset: int
    byte_order: Literal["<", ">"] | None

    @classmethod
    def of(cls, page: tifffile.TiffPage | tifffile.TiffFrame, filename: str) -> "Page":
        key = page.keyframe
        assert key is not None
        if not len(page.dataoffsets) == len(page.databytecounts) == math.prod(key.chunked):
            raise EOFError("it is truncated or damaged: a page does not list all of its strips or tiles")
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


@contextmanager
def open_tiff(location: Location, omexml: str | None = None) -> Iterator[tifffile.TiffFile]:
    """Open a file whose chain of pages is whole. `omexml` stands in for the file's own description."""
    with reading(location.name), location.open() as file, tifffile.TiffFile(file, omexml=omexml) as tiff:
        # tifffile takes a chain that breaks off for a shorter stack. A whole one ends with the offset 0.
        last_link = tiff.pages.next_page_offset
        if last_link is not None and not tiff.is_scanimage:
            tiff.filehandle.seek(last_link)
            if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
                raise EOFError(f"it is truncated or damaged: its pages break off after number {len(tiff.pages)}")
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
        self.name = name
        self.shape = tuple(shape)
        self.dtype = np.dtype(first.dtype)
        self.axes = axes
        self.locations = [folder, *{folder / page.filename for page in pages if Path(page.filename).is_absolute()}]
        self._folder = folder
        self._pages = pages
        self._page_shape = first.shaped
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
        window = _Window(tuple(slice(0, 1) if dim is None else box[dim] for dim in self._page_dims))
        pages = self._pages_in(box)
        out = np.empty((len(pages), *shape_of(window.box)), self.dtype)
        for filename, in_file in itertools.groupby(zip(pages, out, strict=True), lambda pair: pair[0].filename):
            location = self._folder / filename
            with reading(location.name), location.open() as file:
                self._read_pages(location, file, in_file, window)
        return out.reshape(shape_of(box))

    def stamps(self, box: Box) -> object:
        pages = self._pages_in(box)
        filenames = list(dict.fromkeys(page.filename for page in pages))
        return pages[0].offset, fingerprints.in_folder(self._folder, filenames)

    def _pages_in(self, box: Box) -> list[Page]:
        numbers = np.arange(len(self._pages)).reshape(self.shape[: self._outer])[box[: self._outer]]
        return [self._pages[number] for number in numbers.ravel().tolist()]

    def _read_pages(
        self, location: Location, file: BinaryIO, pages: Iterator[tuple[Page, np.ndarray]], window: "_Window"
    ) -> None:
        tiff = None
        for page, out in pages:
            if page.byte_order:
                dtype = self.dtype.newbyteorder(page.byte_order)
                copy_window(fetch_from(location, file), page.offset, self._page_shape, dtype, window.box, out)
                continue
            tiff = tiff or tifffile.TiffFile(file)
            tiff.filehandle.seek(page.offset)
            is_first = page.offset == tiff.pages.first.offset
            window.decode(tiff.pages.first if is_first else tifffile.TiffPage(tiff, 1), out)


def _segment_shape(page: tifffile.TiffPage) -> tuple[int, ...]:
    """The shape of a page's strips or tiles, in tifffile's five dimensions."""
    _, _, _, width, samples = page.shaped
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, samples
    return 1, 1, page.rowsperstrip, width, samples


class _Window:
    """A box of each page. A page may have thousands of one-row strips, so they are found once for all pages alike."""

    def __init__(self, box: Box) -> None:
        self.box = box
        self._segments: dict[tuple[int, ...], list[tuple[int, Box, Box]]] = {}

    def decode(self, page: tifffile.TiffPage, out: np.ndarray) -> None:
        shape = _segment_shape(page)
        if shape not in self._segments:
            grid = Grid.regular(page.shaped, shape)
            numbers = np.arange(len(grid)).reshape(grid.counts)
            self._segments[shape] = [
                (numbers.item(index), in_segment, in_window) for index, in_segment, in_window in pieces(grid, self.box)
            ]
        file = page.parent.filehandle
        for number, in_segment, in_window in self._segments[shape]:
            file.seek(page.dataoffsets[number])
            data = file.read(page.databytecounts[number])
            if len(data) < page.databytecounts[number]:
                raise EOFError("it is truncated")
            values = _decode_segment(page, data, number)
            out[in_window] = page.nodata if values is None else values[in_segment[1:]]


def _decode_segment(page: tifffile.TiffPage, data: bytes, number: int) -> np.ndarray | None:
    """The pixels of a strip or tile; None for one that was never written."""
    token = _is_decoding.set(True)
    try:
        return page.decode(data or None, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
    finally:
        _is_decoding.reset(token)

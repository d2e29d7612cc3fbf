"""Windows of TIFF pages, in one file or many. Only the strips or tiles that a window touches are decoded."""

import itertools
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import tifffile

from streamtrack.boxes import Box, shape_of, start_of, within
from streamtrack.errors import InputError
from streamtrack.extras import missing_extra
from streamtrack.io.geometry import Axis
from streamtrack.io.readers.base import Reader, cell_index, cells, grid_shape
from streamtrack.io.readers.location import Location, reading
from streamtrack.io.readers.raw import copy_window, fetch_from


class Page(NamedTuple):
    """Where a page is: the offset of its pixels if they are plain numbers in `byte_order`, or else of its tags."""

    filename: str
    offset: int
    byte_order: str | None

    @classmethod
    def of(cls, page: tifffile.TiffPage | tifffile.TiffFrame, filename: str) -> "Page":
        key = page.keyframe
        assert key is not None
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if end > page.parent.filehandle.size:
            raise EOFError(
                f"it is truncated: page {page.index} of {filename} ends at byte {end:,}, past the file's end"
            )
        if key.compression not in tifffile.TIFF.DECOMPRESSORS or key.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise missing_extra(f"imagecodecs for the compression of {filename}", "codecs")
        if key.is_final and _is_one_run(page):
            return cls(filename, page.dataoffsets[0], page.parent.byteorder)
        return cls(filename, page.offset, None)


def _is_one_run(page: tifffile.TiffPage | tifffile.TiffFrame) -> bool:
    return bool((np.diff(page.dataoffsets) == page.databytecounts[:-1]).all())


@contextmanager
def open_tiff(location: Location) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF file, and refuse a damaged one, of which tifffile would log an error and give the first pages."""
    damage, thread = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        # Many good files have one vendor tag that does not parse.
        if record.thread == thread and record.levelno >= logging.ERROR and "TiffTag" not in record.getMessage():
            damage.append(record.getMessage().rpartition("> ")[2])
        return record.thread != thread

    tifffile.logger().addFilter(note)
    try:
        with reading(location.name), location.open() as file, tifffile.TiffFile(file) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(note)
        if damage:
            raise InputError(f"{location.name} is truncated or damaged: {damage[0]}")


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

    def read(self, box: Box) -> np.ndarray:
        window = tuple(slice(0, 1) if dim is None else box[dim] for dim in self._page_dims)
        numbers = np.arange(len(self._pages)).reshape(self.shape[: self._outer])[box[: self._outer]].ravel()
        out = np.empty((len(numbers), *shape_of(window)), self.dtype)
        jobs = zip((self._pages[number] for number in numbers), out, strict=True)
        for filename, in_file in itertools.groupby(jobs, lambda job: job[0].filename):
            location = self._folder / filename
            with reading(location.name), location.open() as file:
                self._read_pages(location, file, in_file, window)
        return out.reshape(shape_of(box))

    def _read_pages(
        self, location: Location, file: IO[bytes], jobs: Iterator[tuple[Page, np.ndarray]], window: Box
    ) -> None:
        tiff = None
        for page, out in jobs:
            if page.byte_order:
                dtype = self.dtype.newbyteorder(page.byte_order)  # type: ignore[call-overload]
                copy_window(fetch_from(location, file), page.offset, self._page_shape, dtype, window, out)
                continue
            tiff = tiff or tifffile.TiffFile(file, offset=0)
            tiff.filehandle.seek(page.offset)
            is_first = page.offset == tiff.pages.first.offset
            _decode_window(tiff.pages.first if is_first else tifffile.TiffPage(tiff, 1), window, out)

    def stamps(self) -> object:
        return self._folder.stamps([*dict.fromkeys(page.filename for page in self._pages)])


def _segment_shape(page: tifffile.TiffPage) -> tuple[int, ...]:
    _, _, _, width, samples = page.shaped
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, samples
    return 1, 1, page.rowsperstrip, width, samples


def _decode_window(page: tifffile.TiffPage, window: Box, out: np.ndarray) -> None:
    file, segment = page.parent.filehandle, _segment_shape(page)
    numbers = np.arange(len(page.dataoffsets)).reshape(grid_shape(page.shaped, segment))
    for part in cells(window, segment):
        number = int(numbers[cell_index(part, segment)])
        file.seek(page.dataoffsets[number])
        data = file.read(page.databytecounts[number]) or None
        values = page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        corner = [at % size for at, size in zip(start_of(part), segment, strict=True)]
        inside = tuple(slice(at, at + size) for at, size in zip(corner, shape_of(part), strict=True))
        out[within(part, window)] = page.nodata if values is None else values[None][inside]

"""Contour pixels as sparse oriented points, kept chunk by chunk in a result. Triples have the swept axis first.

A point is packed in three 32-bit words, which are the rows of a table:

- its place in the chunk (4 bits for z, 9 for y and 9 for x), and above that its offset;
- the x part of its normal, and above that the y part;
- the z part, and above that the upper half of its contrast as a float32.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from streamtrack._simd import lanes
from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import LANES, compress_store, floats, integers, mask_of, reinterpreted, rint, run
from streamtrack.core.boxes import Box, start_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.core.records import joined
from streamtrack.method.detect.candidates import vector_at
from streamtrack.method.detect.response import Vector
from streamtrack.method.track.points import HEIGHT, NORMAL, OFFSET
from streamtrack.method.track.sparse import Sparse
from streamtrack.objects.arrays import bounds_of, places_in
from streamtrack.store.folder import COMPRESSOR, COPIER, Folder, key_of

#: A contour pixel. The normal is physical; `label` is whatever number its reader attached, such as a surface's id.
#: `length` is its share of the contour's physical length, which linking works out.
POINT = np.dtype(
    [(name, "i4") for name in ("z", "y", "x", "label")]
    + [(name, "f4") for name in ("nz", "ny", "nx", "offset", "contrast", "length")]
)
#: The folder of the surface table, which is saved in parts; and the one file that it has in format 1.
TABLE = "table"
FORMAT_1_TABLE = "surfaces"

WORDS = 3
EDGE_BITS = 9
PLACE_BITS = 22
#: Steps for a unit normal; and for a pixel of the wider kind, in offsets (up to a half) and in lengths (up to root 2).
NORMAL_STEPS = f32(32767)
OFFSET_STEPS = f32(1000)
LENGTH_STEPS = f32(40000)


@inline
def packed(place: int, normal: Vector, offset: float, contrast: float) -> tuple[int, int, int]:
    nz = _fixed(normal[0] * NORMAL_STEPS, 16)
    ny = _fixed(normal[1] * NORMAL_STEPS, 16)
    nx = _fixed(normal[2] * NORMAL_STEPS, 16)
    rounded = (reinterpreted(contrast) + 0x8000) & -0x10000
    return place | (_fixed(offset * OFFSET_STEPS, 32 - PLACE_BITS) << PLACE_BITS), (ny << 16) | nx, rounded | nz


@inline
def _fixed(steps: float, bits: int) -> int:
    return integers(rint(steps)) + (1 << (bits - 1))


@inline
def _steps(word: int, bits: int) -> float:
    return floats((word & ((1 << bits) - 1)) - (1 << (bits - 1)))


@inline
def place_in(word: int) -> tuple[int, int, int]:
    last = (1 << EDGE_BITS) - 1
    return (word & ((1 << PLACE_BITS) - 1)) >> (2 * EDGE_BITS), (word >> EDGE_BITS) & last, word & last


@inline
def offset_in(word: int) -> float:
    """In pixels of the wider kind."""
    return _steps(word >> PLACE_BITS, 32 - PLACE_BITS) * (f32(1) / OFFSET_STEPS)


@inline
def normal_and_contrast(words: np.ndarray, at: lanes.Index) -> tuple[float, float, float, float]:
    second = words[1][at]
    third = words[2][at]
    step = f32(1) / NORMAL_STEPS
    contrast = reinterpreted(integers(third & -0x10000))
    return _steps(third, 16) * step, _steps(second >> 16, 16) * step, _steps(second, 16) * step, contrast


@dataclass(frozen=True)
class PointStore:
    """The points of a result, in raster order within each chunk, and beside them their ids and lengths."""

    folder: Folder
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    spacing: tuple[float, ...]

    @cached_property
    def grid(self) -> Grid:
        return Grid.regular(self.shape, self.chunks)

    @property
    def pixel(self) -> float:
        return f32(max(self.spacing[1:]))

    def write(self, box: Box, window: Box, slices: Sequence[Sparse]) -> list[int]:
        """Save a box of whole chunks from the sweep's points in a window of each slice. Returns their checksums."""
        checksums = []
        room = np.empty((WORDS, sum(len(found.y) for found in slices) + LANES), np.int32)
        for index in self.grid.overlapping(box):
            depths, *plane = self.grid.box(index)
            tile = within(tuple(plane), window)
            count = 0
            for z, found in enumerate(slices[depths.start - box[0].start : depths.stop - box[0].start]):
                count = _pack_slice(*found, found.span(tile[0]), z, bounds_of(tile), self.pixel, room, count)
            checksums.append(save_array(self.folder, key_of("points", *index), room[:, :count].ravel()))
        return checksums

    def checksums(self, box: Box) -> Iterator[int | None]:
        """The checksum of each chunk of the box, with None for one that is missing or damaged."""
        return (self.folder.checksum(key_of("points", *index)) for index in self.grid.overlapping(box))

    def greatest_density(self) -> float:
        """The share of voxels that are points, in the most crowded chunk. One at an edge counts as a full one."""
        return max((self.folder / "points").sizes().values()) / (4 * WORDS) / math.prod(self.chunks)

    def words_within(self, index: Index, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The words of those points of a chunk that lie in a box, and their places among the chunk's."""
        words = self.words(index)
        places = np.empty(words.shape[1] + 1, np.int32)
        places = places[: _list_within(words[0], start_of(self.grid.box(index)), bounds_of(box), places)].copy()
        return words.take(places, axis=1), places

    def words(self, index: Index) -> np.ndarray:
        return load_array(self.folder, key_of("points", *index), np.int32).reshape(WORDS, -1)

    def save_lengths(self, index: Index, lengths: np.ndarray) -> None:
        save_array(self.folder, key_of("lengths", *index), (lengths * (LENGTH_STEPS / self.pixel)).astype(np.uint16))

    def read_surfaces(self, box: Box, ids: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """The points that some surfaces have in a box, labelled by id, in raster order.

        The `ids` are sorted. A surface whose sign is -1 is turned round.
        """
        found = [np.empty(0, POINT)]
        for index in self.grid.overlapping(box):
            labels = load_array(self.folder, key_of("ids", *index), np.int32)
            words, places = self.words_within(index, box)
            labels = labels[places]
            labels *= np.append(0, signs).astype(np.int32)[places_in(ids, np.abs(labels))]
            points = np.empty(np.count_nonzero(labels), POINT)
            if len(points):
                lengths = load_array(self.folder, key_of("lengths", *index), np.uint16)[places]
                _unpack(words, lengths, labels, start_of(self.grid.box(index)), self.pixel, points)
                found.append(points)
        points = joined(found)
        del found
        position = np.ravel_multi_index((points["z"], points["y"], points["x"]), self.shape)
        return points.take(np.argsort(position, kind="stable"))


def words_of(points: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """POINT records packed again, without their places."""
    words = np.empty((WORDS, len(points)), np.int32)
    _pack_records(points, f32(max(spacing[1:])), words)
    return words


def save_array(folder: Folder, key: str, array: np.ndarray, compress: bool = False) -> int:
    # The compressor cannot decode an empty buffer, so one byte, too short for any item, stands for an empty array.
    return folder.save(key, array.view(np.uint8) if len(array) else b"\0", COMPRESSOR if compress else COPIER)


def load_array(folder: Folder, key: str, dtype: DTypeLike) -> np.ndarray:
    content = folder.load(key, required=True)
    return np.frombuffer(content, dtype, len(content) // np.dtype(dtype).itemsize)


@inline
def lies_in(bounds: tuple[tuple[int, int], ...], y: int, x: int) -> bool:
    """Along the last two axes."""
    return (bounds[-2][0] <= y) & (y < bounds[-2][1]) & (bounds[-1][0] <= x) & (x < bounds[-1][1])


@lean_kernel
def _pack_slice(
    y: np.ndarray,
    x: np.ndarray,
    found: np.ndarray,
    span: tuple[int, int],
    z: int,
    bounds: tuple[tuple[int, int], ...],
    pixel: float,
    out: np.ndarray,
    count: int,
) -> int:
    top, _ = bounds[0]
    left, _ = bounds[1]
    start, stop = span
    for first in range(start, stop, LANES):
        at = run(first, stop - first)
        place = (((z << EDGE_BITS) | (y[at] - top)) << EDGE_BITS) | (x[at] - left)
        inside = mask_of(at) & lies_in(bounds, y[at], x[at])
        words = packed(place, vector_at(found, NORMAL, at), found[OFFSET][at] / pixel, found[HEIGHT][at])
        compress_store(out[1], count, words[1], inside)
        compress_store(out[2], count, words[2], inside)
        count = compress_store(out[0], count, words[0], inside)
    return count


@lean_kernel
def _list_within(first_words: np.ndarray, corner: Index, bounds: tuple[tuple[int, int], ...], out: np.ndarray) -> int:
    count = 0
    for at, word in enumerate(first_words):
        z, y, x = place_in(word)
        z += corner[0]
        out[count] = at
        count += (bounds[0][0] <= z) & (z < bounds[0][1]) & lies_in(bounds, y + corner[1], x + corner[2])
    return count


@lean_kernel
def _pack_records(points: np.ndarray, pixel: float, out: np.ndarray) -> None:
    for at, point in enumerate(points):
        out[0, at], out[1, at], out[2, at] = packed(
            0, (point.nz, point.ny, point.nx), point.offset / pixel, point.contrast
        )


@lean_kernel
def _unpack(
    words: np.ndarray, lengths: np.ndarray, labels: np.ndarray, corner: Index, pixel: float, out: np.ndarray
) -> None:
    """Fill POINT records. A label of 0 drops a point, and a negative one turns it round."""
    count = 0
    for at, label in enumerate(labels):
        if label:
            z, y, x = place_in(words[0, at])
            nz, ny, nx, contrast = normal_and_contrast(words, at)
            sign = 1 if label > 0 else -1
            point = out[count]
            point.z = z + corner[0]
            point.y = y + corner[1]
            point.x = x + corner[2]
            point.nz = nz * sign
            point.ny = ny * sign
            point.nx = nx * sign
            point.label = abs(label)
            point.offset = offset_in(words[0, at]) * pixel * sign
            point.contrast = contrast
            point.length = lengths[at] * (pixel / LENGTH_STEPS)
            count += 1


@lean_kernel
def draw_ids(words: np.ndarray, ids: np.ndarray, out: np.ndarray) -> None:
    """Write each point's id, without its sign, at its place in a chunk."""
    for at in range(len(ids)):
        z, y, x = place_in(words[0, at])
        out[unsigned(z), unsigned(y), unsigned(x)] = abs(ids[at])

"""The points of a box in raster order, which can be looked up by place. Triples have the swept axis first.

Each slice has a bit for each pixel, and for every 32 of them the number of points before. That is small enough to stay
in the cache, as a plane of point numbers is not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack._simd import lanes
from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import bit_count, four_bytes
from streamtrack.core.boxes import Box, shape_of, start_of
from streamtrack.core.grid import Index
from streamtrack.method.detect.response import Vector
from streamtrack.objects.arrays import bounds_of
from streamtrack.objects.surfaces.points import WORDS, lies_in, normal_and_contrast, place_in, words_of

#: Slices and pixels outside the box that may be looked up.
SPARE_SLICES = 2
SPARE_PIXELS = 64
NONE = -1


class Point(NamedTuple):
    """One point, or lanes of them. `z` counts from the cloud's first spare slice."""

    z: int
    y: int
    x: int
    nz: float
    ny: float
    nx: float
    contrast: float


class Cloud(NamedTuple):
    y: np.ndarray
    x: np.ndarray
    words: np.ndarray  # as the module `points` packs them
    starts: np.ndarray  # the first point of each slice, and the end of the last
    bits: np.ndarray  # (slice, word)
    ranks: np.ndarray
    first_slice: int  # in the volume
    origin: int  # pixel (y, x) is bit origin + y * stride + x of its slice
    stride: int
    spacing: Vector
    signed: bool  # normals point toward brighter, as at a step. At a line their sign means nothing

    @classmethod
    def of_records(cls, points: np.ndarray, box: Box, spacing: Sequence[float], signed: bool) -> "Cloud":
        """From POINT records in raster order."""
        starts = np.searchsorted(points["z"], np.arange(box[0].start, box[0].stop + 1))
        return cls._indexed(
            points["y"].copy(), points["x"].copy(), words_of(points, spacing), starts, box, spacing, signed
        )

    @classmethod
    def of_chunks(
        cls, chunks: Sequence[tuple[np.ndarray, Index]], box: Box, spacing: Sequence[float], signed: bool
    ) -> tuple["Cloud", list[np.ndarray]]:
        """From the words and corners of chunks in raster order. Also gives the number of each chunk's points in the
        cloud, or NONE for those outside the box."""
        depth, height, _ = shape_of(box)
        bounds = bounds_of(box)
        slots = [np.empty(words.shape[1], np.int32) for words, _ in chunks]
        counts = np.zeros(depth * height + 1, np.int32)
        for (words, corner), rows in zip(chunks, slots, strict=True):
            _count_rows(words, corner, bounds, rows, counts)
        cursors = counts.cumsum(dtype=np.int32)
        starts = cursors[::height][: depth + 1].astype(int)
        y, x = np.empty((2, cursors[-1]), np.int32)
        table = np.empty((WORDS, cursors[-1]), np.int32)
        for (words, corner), rows in zip(chunks, slots, strict=True):
            _deal(words, corner, rows, cursors, y, x, table)
        return cls._indexed(y, x, table, starts, box, spacing, signed), slots

    @classmethod
    def _indexed(
        cls,
        y: np.ndarray,
        x: np.ndarray,
        words: np.ndarray,
        starts: np.ndarray,
        box: Box,
        spacing: Sequence[float],
        signed: bool,
    ) -> "Cloud":
        first, top, left = start_of(box)
        depth, height, width = shape_of(box)
        stride = width + SPARE_PIXELS
        bits = np.zeros((depth + 2 * SPARE_SLICES, (height + 2 * SPARE_PIXELS + 1) * stride // 32 + 2), np.int32)
        origin = (SPARE_PIXELS - top) * stride - left
        steps = (f32(spacing[0]), f32(spacing[1]), f32(spacing[2]))
        starts = np.pad(starts, SPARE_SLICES, "edge")
        cloud = cls(y, x, words, starts, bits, np.empty_like(bits), first - SPARE_SLICES, origin, stride, steps, signed)
        _index(cloud)
        return cloud

    @property
    def z(self) -> np.ndarray:
        return np.repeat(self.first_slice + np.arange(len(self.starts) - 1), np.diff(self.starts))


@inline
def point_at(cloud: Cloud, z: int, at: lanes.Index) -> Point:
    nz, ny, nx, contrast = normal_and_contrast(cloud.words, at)
    return Point(z, cloud.y[at], cloud.x[at], nz, ny, nx, contrast)


@inline
def place_of(cloud: Cloud, y: int, x: int) -> int:
    return cloud.origin + y * cloud.stride + x


@inline
def points_before(cloud: Cloud, z: int, place: int) -> int:
    return cloud.ranks[z][place >> 5] + bit_count(cloud.bits[z][place >> 5] & ((1 << (place & 31)) - 1))


@inline
def three_from(cloud: Cloud, z: int, place: int) -> int:
    """Lanes of the bits of three pixels in a row."""
    return (four_bytes(cloud.bits[z].view(np.uint8), place >> 3) >> (place & 7)) & 7


@inline
def look_up(cloud: Cloud, z: int, place: int) -> int:
    """The number of the point at a place, or NONE."""
    return (
        points_before(cloud, z, place) if (cloud.bits[unsigned(z), unsigned(place >> 5)] >> (place & 31)) & 1 else NONE
    )


@lean_kernel
def _count_rows(
    words: np.ndarray, corner: Index, bounds: tuple[tuple[int, int], ...], rows: np.ndarray, counts: np.ndarray
) -> None:
    """Note each point's row of the box, or NONE, and count it in the entry after that row's."""
    (first, stop), (top, bottom), _ = bounds
    for at in range(len(rows)):
        z, y, x = place_in(words[0, at])
        z = z + corner[0]
        y = y + corner[1]
        inside = (first <= z) & (z < stop) & lies_in(bounds, y, x + corner[2])
        rows[at] = (z - first) * (bottom - top) + y - top if inside else NONE
    for row in rows:
        if row != NONE:
            counts[unsigned(row + 1)] += 1


@lean_kernel
def _deal(
    words: np.ndarray,
    corner: Index,
    rows: np.ndarray,
    cursors: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> None:
    """Append each point to its row, and put its number in place of the row's."""
    for at, row in enumerate(rows):
        if row != NONE:
            slot = rows[at] = unsigned(cursors[unsigned(row)])
            cursors[unsigned(row)] += 1
            _, down, right = place_in(words[0, at])
            y[slot] = corner[1] + down
            x[slot] = corner[2] + right
            out[0, slot] = words[0, at]
            out[1, slot] = words[1, at]
            out[2, slot] = words[2, at]


@lean_kernel
def _index(cloud: Cloud) -> None:
    for z in range(len(cloud.bits)):
        bits = cloud.bits[z]
        ranks = cloud.ranks[z]
        count = cloud.starts[z]
        for at in range(count, cloud.starts[z + 1]):
            place = place_of(cloud, cloud.y[unsigned(at)], cloud.x[unsigned(at)])
            bits[unsigned(place >> 5)] |= 1 << (place & 31)
        for word in range(len(bits)):
            ranks[word] = count
            count += bit_count(bits[word])

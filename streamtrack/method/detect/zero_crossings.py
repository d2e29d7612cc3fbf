"""The pixels nearest to where the crossing value falls through zero, along y or along x.

This is the last step that visits every pixel. It notes what it needs of each as flags, a bit a pixel, and then
compares neighbours in lanes of whole words.
"""

from typing import Any, NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, unsigned
from streamtrack._simd.lanes import (
    LANES,
    WIDE_RUN,
    Index,
    aligned_zeros,
    bits,
    compress_places,
    compress_store,
    flat,
    fma,
    indices,
    lagged,
    prefetch,
    run,
    where,
    wide_run,
)
from streamtrack.method.detect.candidates import vector_at
from streamtrack.method.detect.constants import LEAST_ALIGNMENT
from streamtrack.method.detect.gaussian import stride_of
from streamtrack.method.detect.response import (
    Feature,
    Planes,
    Vector,
    derivatives,
    line_crossing,
    line_response,
    step_crossing,
    times,
)

#: A surface exactly between two pixels goes to the first. The excess over 1 keeps rounding from deciding.
TIE = f32(1.002)
#: Along an axis of one voxel, derivatives and their noise are 0. This stands in for it.
LEAST_GAIN = f32(1e-12)
#: A crossing is listed as one number: its column, and above these bits its row in the band.
COLUMN_BITS = 24

#: The flags of an axis: N's part along it is large enough; that part is positive; the crossing value is no nearer to
#: zero than at the pixel before; the surface lies ahead; and no pixel is nearer to the surface.
ALIGNED, RISING, FARTHER, AHEAD, NEAREST = range(5)
#: Where the flags of each axis start; those of a positive crossing value and of passing the prefilter; and all.
ALONG_Y, ALONG_X, POSITIVE, PASSED, KINDS = 0, 5, 10, 11, 12
#: Flags are kept in words of 32 pixels. A line of them has a spare word at each end, and is padded to whole runs.
WORD = 32
RUN_MASK, WIDE_MASK = (np.dtype(f"u{width // 8}") for width in (LANES, WIDE_RUN))

Words = Any
Flags = tuple[Words, Words, Words, Words]  # ALIGNED, RISING, FARTHER, POSITIVE


class Prefilter(NamedTuple):
    """What a crossing must pass to be worth rating: N[k] ** 2 * rows[k, y] * in_band[k, x] / gain[k], added up."""

    rows: np.ndarray
    columns: np.ndarray  # 0 past the last, to the end of its run
    in_band: np.ndarray  # the same for one band, and lower in its noisy or textured tiles
    least_in_plane: float  # of the sum without z
    least: float  # of the whole sum
    texture_weight: float  # what it is lowered by, for each unit of the texture's variance


class Scratch(NamedTuple):
    """A band of rows, and the row on each side of it."""

    sizes: np.ndarray  # of the crossing value. Row k is at k modulo their number, which is a power of two
    normals: np.ndarray  # (axis, row, pixel), for lines, whose N takes too long to work out twice
    flags: np.ndarray  # (row, kind, word)
    busy: np.ndarray  # the runs of one row that are worth a closer look
    marks: np.ndarray  # the crossings of one row, as bits
    found: np.ndarray  # those of the band, as a list

    @classmethod
    def of(cls, band: int, width: int, feature: Feature, keeps_band: bool) -> "Scratch":
        """Only `to_surface` needs the sizes of a whole band."""
        words = -(-width // (WORD * LANES)) * LANES
        return cls(
            aligned_zeros((2 * band if keeps_band else 2, stride_of(width)), np.float32),
            aligned_zeros((3, band + 2 if feature.polarity else 0, stride_of(width)), np.float32),
            np.zeros((band + 2, KINDS, words + 2), np.int32),
            np.zeros(width // LANES + 2 * LANES, np.int32),
            np.zeros(words, np.int32),
            np.zeros(band * width + LANES, np.int32),
        )


@inline
def passes(normal: Vector, weights: Vector, at: Index, prefilter: Prefilter) -> bool:
    squares = times(times(normal, normal), vector_at(prefilter.in_band, 0, at))
    in_plane = fma(squares[1], weights[1], squares[2] * weights[2])
    return (in_plane >= prefilter.least_in_plane) & (fma(squares[0], weights[0], in_plane) >= prefilter.least)


@inline
def filter_row(
    planes: Planes,
    y: int,
    row: int,
    dz_weight: np.ndarray,
    per_gain: Vector,
    feature: Feature,
    prefilter: Prefilter,
    scratch: Scratch,
) -> None:
    """Flag the pixels that pass the prefilter in row `y` of the planes, which is that `row` of the scratch."""
    passed = scratch.flags[row, PASSED][1:].view(WIDE_MASK)
    weights = times(per_gain, vector_at(prefilter.rows, 0, y))
    for number in range(-(-planes.width // WIDE_RUN)):
        at = wide_run(number * WIDE_RUN, WIDE_RUN)
        normal, hessian = derivatives(planes, at + (y + 1) * planes.stride + 1, dz_weight[at])
        if feature.polarity:
            normal = line_response(hessian, feature.metric, feature.polarity)
            for axis in range(3):
                scratch.normals[axis, row][at] = normal[axis]
        passed[unsigned(number)] = bits(passes(normal, weights, at, prefilter))
        for plane in planes[:3]:
            prefetch(plane, at + (y + 2) * planes.stride)


@inline
def list_busy_runs(scratch: Scratch, row: int, last_row: int, width: int) -> int:
    """List the runs of a row that hold a pixel which passed, or one beside it. Returns their number."""
    spare = WORD // LANES
    above = scratch.flags[max(row - 1, 0), PASSED].view(RUN_MASK)
    own = scratch.flags[row, PASSED].view(RUN_MASK)
    below = scratch.flags[min(row + 1, last_row), PASSED].view(RUN_MASK)
    runs = -(-width // LANES)
    count = i64(0)
    for first in range(0, runs, LANES):
        at = run(spare + first, LANES)
        near = above[at] | own[at] | below[at] | (own[at - 1] >> (LANES - 1)) | (own[at + 1] & 1)
        numbers = indices(at) - spare
        count = compress_store(scratch.busy, count, numbers, (near != 0) & (numbers < runs))
    return count


@inline
def flag_row(
    planes: Planes, y: int, row: int, busy: int, dz_weight: np.ndarray, feature: Feature, scratch: Scratch
) -> None:
    """Note the other flags of the `busy` runs that are listed. What is left elsewhere bears on no pixel that passed."""
    masks = flat(scratch.flags[row]).view(RUN_MASK)[WORD // LANES :]
    line = scratch.flags.shape[2] * (WORD // LANES)
    above = scratch.sizes[(row - 1) & (len(scratch.sizes) - 1)]
    sizes = scratch.sizes[row & (len(scratch.sizes) - 1)]
    earlier = f32(0)
    for number in scratch.busy[:busy]:
        at = run(number * LANES, LANES)
        gradient, hessian = derivatives(planes, at + (y + 1) * planes.stride + 1, dz_weight[at])
        if feature.polarity:
            normal = noted_normal(scratch, at + row * scratch.normals.shape[2])
            crossing = line_crossing(gradient, normal, feature.metric, feature.polarity)
        else:
            normal = gradient
            crossing = step_crossing(gradient, hessian, feature.metric)
        masks[unsigned(POSITIVE * line + number)] = bits(crossing > 0)
        size = sizes[at] = abs(crossing)
        for axis, along, other, before in (
            (ALONG_Y, normal[1], normal[2], above[at]),
            (ALONG_X, normal[2], normal[1], lagged(earlier, size)),
        ):
            masks[unsigned((axis + ALIGNED) * line + number)] = bits(abs(along) > LEAST_ALIGNMENT * abs(other))
            masks[unsigned((axis + RISING) * line + number)] = bits(along > 0)
            masks[unsigned((axis + FARTHER) * line + number)] = bits(before <= TIE * size)
        earlier = size
    scratch.flags[row, ALONG_X + ALIGNED, 1 + planes.width // WORD] &= (1 << (planes.width % WORD)) - 1


@inline
def flag_band(
    planes: Planes,
    top: int,
    bottom: int,
    dz_weight: np.ndarray,
    per_gain: Vector,
    feature: Feature,
    prefilter: Prefilter,
    scratch: Scratch,
) -> None:
    """The band works out the rows next to it for itself, so that it depends on no other. Beyond a face, one repeats."""
    last_y = prefilter.rows.shape[1] - 1
    last_row = bottom - top + 1
    for row in range(-1, last_row + 1):
        if row < last_row:
            filter_row(
                planes, min(max(top + row, 0), last_y), row + 1, dz_weight, per_gain, feature, prefilter, scratch
            )
        if row >= 0:
            busy = list_busy_runs(scratch, row, last_row, planes.width)
            flag_row(planes, min(max(top + row - 1, 0), last_y), row, busy, dz_weight, feature, scratch)


@inline
def flags_at(row: np.ndarray, axis: int, at: Index) -> Flags:
    return row[axis + ALIGNED][at], row[axis + RISING][at], row[axis + FARTHER][at], row[POSITIVE][at]


@inline
def is_ahead(flags: Flags) -> Words:
    """Whether the surface lies further along the axis."""
    return flags[1] ^ flags[3] ^ -1


@inline
def crosses(first: Flags, second: Flags, signed: bool) -> Words:
    """Whether the surface lies between two pixels that follow each other along an axis.

    At a step, the side that it lies on also changes where only N's part does, as over a cap. That is no crossing.
    """
    turns = (first[RISING] ^ second[RISING]) & (-1 if signed else 0)
    return first[ALIGNED] & second[ALIGNED] & is_ahead(first) & ((is_ahead(second) | turns) ^ -1)


@inline
def is_nearest(before: Flags, own: Flags, after: Flags, signed: bool) -> Words:
    """Whether the middle of three pixels along an axis is the nearest to a zero crossing."""
    return (crosses(own, after, signed) & after[FARTHER]) | (crosses(before, own, signed) & (own[FARTHER] ^ -1))


@inline
def shifted(first: Words, second: Words, start: int) -> Words:
    return ((first >> start) & ((1 << (WORD - start)) - 1)) | (second << (WORD - start))


@inline
def straddling(first: Flags, second: Flags, start: int) -> Flags:
    """The flags from pixel `start` of one word on into the next."""
    return (
        shifted(first[0], second[0], start),
        shifted(first[1], second[1], start),
        shifted(first[2], second[2], start),
        shifted(first[3], second[3], start),
    )


@inline
def mark_row(scratch: Scratch, row: int, signed: bool) -> None:
    flags = scratch.flags[row]
    for word in range(0, len(scratch.marks), LANES):
        at = run(1 + word, LANES)
        own_y = flags_at(flags, ALONG_Y, at)
        own_x = flags_at(flags, ALONG_X, at)
        above = flags_at(scratch.flags[row - 1], ALONG_Y, at)
        below = flags_at(scratch.flags[row + 1], ALONG_Y, at)
        left = straddling(flags_at(flags, ALONG_X, at - 1), own_x, WORD - 1)
        right = straddling(own_x, flags_at(flags, ALONG_X, at + 1), 1)
        on_y = flags[ALONG_Y + NEAREST][at] = is_nearest(above, own_y, below, signed)
        on_x = flags[ALONG_X + NEAREST][at] = is_nearest(left, own_x, right, signed)
        flags[ALONG_Y + AHEAD][at] = is_ahead(own_y)
        flags[ALONG_X + AHEAD][at] = is_ahead(own_x)
        scratch.marks[at - 1] = flags[PASSED][at] & (on_y | on_x)


@inline
def find_crossings(
    planes: Planes,
    top: int,
    bottom: int,
    dz_weight: np.ndarray,
    gains_z: Vector,
    feature: Feature,
    prefilter: Prefilter,
    scratch: Scratch,
) -> int:
    """List the crossings in a band of rows, in raster order, and return how many there are."""
    signed = feature.polarity == 0
    per_gain = f32(1) / max(gains_z[0], LEAST_GAIN), f32(1) / gains_z[1], f32(1) / gains_z[2]
    if signed:  # so that steps get loops of their own
        flag_band(planes, top, bottom, dz_weight, per_gain, Feature(f32(0), feature.metric), prefilter, scratch)
    else:
        flag_band(planes, top, bottom, dz_weight, per_gain, feature, prefilter, scratch)
    count = i64(0)
    octets = scratch.marks.view(np.uint8)[: -(-planes.width // 8)]
    for row in range(bottom - top):
        mark_row(scratch, row + 1, signed)
        count = compress_places(scratch.found, count, row << COLUMN_BITS, octets)
    return count


@inline
def noted_normal(scratch: Scratch, at: Index) -> Vector:
    """A line's N, by flat index."""
    normals = scratch.normals
    return flat(normals[0])[at], flat(normals[1])[at], flat(normals[2])[at]


@inline
def flag_of(kind: int, scratch: Scratch, row: int, x: int) -> int:
    word = ((row + 1) * KINDS + kind) * scratch.flags.shape[2] + 1 + (x >> 5)
    return (flat(scratch.flags)[word] >> (x & (WORD - 1))) & 1


@inline
def distance_along(axis: int, scratch: Scratch, row: int, x: int) -> float:
    """From a pixel of a band to the zero crossing that it is nearest to along an axis; over 1 if there is none."""
    sizes = flat(scratch.sizes)
    stride = scratch.sizes.shape[1]
    at = (row + 1) * stride + x
    direction = 2 * flag_of(axis + AHEAD, scratch, row, x) - 1
    other = sizes[at + direction * (stride if axis == ALONG_Y else 1)]
    return where(flag_of(axis + NEAREST, scratch, row, x) > 0, direction * sizes[at] / (sizes[at] + other), f32(2))


@inline
def to_surface(scratch: Scratch, row: int, x: int) -> tuple[float, float]:
    """Pixels from a crossing in a band to its zero, along y or else along x."""
    to_y = distance_along(ALONG_Y, scratch, row, x)
    to_x = distance_along(ALONG_X, scratch, row, x)
    return where(abs(to_y) <= abs(to_x), to_y, f32(0)), where(abs(to_y) <= abs(to_x), f32(0), to_x)

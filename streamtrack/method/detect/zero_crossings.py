"""The pixels nearest to where the crossing value falls through zero, along y or along x.

This is the last step that visits every pixel. It notes what it needs of each as flags, a bit a pixel, and then
compares neighbours a word of pixels at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, unsigned
from streamtrack._simd.lanes import (
    LANES,
    Index,
    aligned_zeros,
    bits,
    compress_places,
    flat,
    fma,
    prefetch,
    run,
    run_of_64,
    where,
)
from streamtrack.method.detect.candidates import vector_at
from streamtrack.method.detect.constants import LEAST_ALIGNMENT
from streamtrack.method.detect.response import Feature, Planes, Vector, respond, times

#: A surface exactly between two pixels goes to the first. The excess over 1 keeps rounding from deciding.
TIE = f32(1.002)
#: Along an axis of one voxel, derivatives and their noise are 0. This stands in for it.
LEAST_GAIN = f32(1e-12)
#: A crossing is listed as one number: its column, and above these bits its row in the band.
COLUMN_BITS = 24

#: The flags of an axis: N's part along it is large enough; the surface lies ahead; that part is positive; and no
#: pixel is nearer to the surface.
ALIGNED, AHEAD, RISING, NEAREST = range(4)
#: Where the flags of each axis start; the flag of the pixels that pass the prefilter; and the number of all.
ALONG_Y, ALONG_X, PASSED, KINDS = 0, 4, 8, 9
WORD = 64
ONE = np.uint64(1)
RUNS_A_WORD = WORD // LANES
RUN_MASK = np.dtype(f"u{LANES // 8}")

Word = Any
Flags = tuple[Word, Word, Word]  # ALIGNED, AHEAD, RISING


class Prefilter(NamedTuple):
    """What a crossing must pass to be worth rating: N[k] ** 2 * rows[k, y] * columns[k, x] / gain[k], added up."""

    rows: np.ndarray
    columns: np.ndarray  # 0 past the last, to the end of its run
    least_in_plane: float  # of the sum without z
    least: float  # of the whole sum
    factors: np.ndarray  # on both, for each column of one band: higher in noisy or textured tiles
    texture_weight: float  # the factor for each unit of the texture's variance


class Scratch(NamedTuple):
    """A band of rows, and the row on each side of it. Each has a spare word of pixels before it and after."""

    sizes: np.ndarray  # of the crossing value. Row k is at k modulo their number, which is a power of two
    flags: np.ndarray  # (row, word, kind)
    marks: np.ndarray  # the crossings of one row, as bits
    found: np.ndarray  # those of the band, as a list

    @classmethod
    def of(cls, band: int, width: int, keeps_band: bool) -> "Scratch":
        """Only `to_surface` needs the sizes of a whole band."""
        words = -(-width // WORD)
        return cls(
            aligned_zeros((2 * band if keeps_band else 4, (words + 2) * WORD), np.float32),
            np.zeros((band + 2, words + 2, KINDS), np.uint64),
            np.zeros(words, np.uint64),
            np.zeros(band * width + LANES, np.int32),
        )


@inline
def passes(normal: Vector, weights: Vector, at: Index, prefilter: Prefilter) -> bool:
    squares = times(times(normal, normal), vector_at(prefilter.columns, 0, at))
    in_plane = fma(squares[1], weights[1], squares[2] * weights[2])
    whole = fma(squares[0], weights[0], in_plane)
    factor = prefilter.factors[at]
    return (in_plane >= factor * prefilter.least_in_plane) & (whole >= factor * prefilter.least)


@inline
def note(masks: np.ndarray, first: int, kind: int, flags: bool) -> None:
    masks[unsigned(first + kind * RUNS_A_WORD)] = bits(flags)


@inline
def flag_row(
    planes: Planes,
    y: int,
    dz_weight: np.ndarray,
    per_gain: Vector,
    feature: Feature,
    prefilter: Prefilter,
    sizes: np.ndarray,
    flags: np.ndarray,
) -> None:
    masks = flat(flags).view(RUN_MASK)
    weights = times(per_gain, vector_at(prefilter.rows, 0, y))
    for number in range(-(-planes.width // LANES)):
        at = run(number * LANES, LANES)
        first = (1 + number // RUNS_A_WORD) * KINDS * RUNS_A_WORD + number % RUNS_A_WORD
        normal, crossing = respond(planes, at + (y + 1) * planes.stride + 1, dz_weight[at], feature)
        note(masks, first, PASSED, passes(normal, weights, at, prefilter))
        for axis, along, other in (ALONG_Y, normal[1], normal[2]), (ALONG_X, normal[2], normal[1]):
            note(masks, first, axis + ALIGNED, abs(along) > LEAST_ALIGNMENT * abs(other))
            note(masks, first, axis + RISING, along > 0)
        note(masks, first, ALONG_Y + AHEAD, crossing * normal[1] > 0)
        note(masks, first, ALONG_X + AHEAD, crossing * normal[2] > 0)
        sizes[at + WORD] = abs(crossing)
        for plane in planes[:3]:
            prefetch(plane, at + (y + 2) * planes.stride)
    flags[1 + planes.width // WORD, ALONG_X + ALIGNED] &= (ONE << np.uint64(planes.width % WORD)) - ONE


@inline
def crosses(first: Flags, second: Flags, signed: bool) -> Word:
    """Whether the surface lies between two pixels that follow each other along an axis.

    At a step, the side that it lies on also changes where only N's part does, as over a cap. That is no crossing.
    """
    turns = first[RISING] ^ second[RISING] if signed else np.uint64(0)
    return first[ALIGNED] & second[ALIGNED] & first[AHEAD] & ~second[AHEAD] & ~turns


@inline
def is_nearest(flags: tuple[Flags, Flags, Flags], sizes: Vector, signed: bool) -> Word:
    """Whether the middle of three pixels along an axis is the nearest to a zero crossing."""
    ahead = crosses(flags[1], flags[2], signed) & np.uint64(bits(sizes[1] <= TIE * sizes[2]))
    return ahead | (crosses(flags[0], flags[1], signed) & np.uint64(bits(sizes[0] > TIE * sizes[1])))


@inline
def flags_at(row: np.ndarray, word: int, axis: int) -> Flags:
    flags = flat(row)
    first = word * KINDS + axis
    return flags[unsigned(first + ALIGNED)], flags[unsigned(first + AHEAD)], flags[unsigned(first + RISING)]


@inline
def shifted(first: Word, second: Word, start: int) -> Word:
    return (first >> np.uint64(start)) | (second << np.uint64(WORD - start))


@inline
def straddling(first: Flags, second: Flags, start: int) -> Flags:
    """The flags from pixel `start` of one word on into the next."""
    return (
        shifted(first[ALIGNED], second[ALIGNED], start),
        shifted(first[AHEAD], second[AHEAD], start),
        shifted(first[RISING], second[RISING], start),
    )


@inline
def mark_row(scratch: Scratch, row: int, signed: bool) -> None:
    sizes = scratch.sizes
    flags = scratch.flags
    last = len(scratch.sizes) - 1
    above = sizes[(row - 1) & last]
    own = sizes[row & last]
    below = sizes[(row + 1) & last]
    for word in range(1, len(scratch.marks) + 1):
        at = run_of_64(word * WORD, WORD)
        middle = flags_at(flags[row], word, ALONG_X)
        down = (
            flags_at(flags[row - 1], word, ALONG_Y),
            flags_at(flags[row], word, ALONG_Y),
            flags_at(flags[row + 1], word, ALONG_Y),
        )
        left = straddling(flags_at(flags[row], word - 1, ALONG_X), middle, WORD - 1)
        right = straddling(middle, flags_at(flags[row], word + 1, ALONG_X), 1)
        on_y = is_nearest(down, (above[at], own[at], below[at]), signed)
        on_x = is_nearest((left, middle, right), (own[at - 1], own[at], own[at + 1]), signed)
        kinds = scratch.flags[row, word]
        kinds[ALONG_Y + NEAREST] = on_y
        kinds[ALONG_X + NEAREST] = on_x
        scratch.marks[word - 1] = kinds[PASSED] & (on_y | on_x)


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
    """List the crossings in a band of rows, in raster order, and return how many there are.

    The band works out the rows next to it for itself, so that it depends on no other. Beyond a face, a row is repeated.
    """
    count = i64(0)
    height = prefilter.rows.shape[1]
    signed = feature.polarity == 0
    per_gain = f32(1) / max(gains_z[0], LEAST_GAIN), f32(1) / gains_z[1], f32(1) / gains_z[2]
    for row in range(bottom - top + 2):
        y = min(max(top + row - 1, 0), height - 1)
        sizes = scratch.sizes[row & (len(scratch.sizes) - 1)]
        if signed:  # so that steps get a loop of their own
            flag_row(
                planes, y, dz_weight, per_gain, Feature(f32(0), feature.metric), prefilter, sizes, scratch.flags[row]
            )
        else:
            flag_row(planes, y, dz_weight, per_gain, feature, prefilter, sizes, scratch.flags[row])
        if row > 1:
            mark_row(scratch, row - 1, signed)
            count = compress_places(scratch.found, count, (row - 2) << COLUMN_BITS, scratch.marks.view(np.uint8))
    return count


@inline
def distance_along(axis: int, scratch: Scratch, row: int, x: int) -> float:
    """From a pixel of a band to the zero crossing that it is nearest to along an axis; over 1 if there is none."""
    sizes = flat(scratch.sizes)
    octets = flat(scratch.flags).view(np.uint8)
    stride = scratch.sizes.shape[1]
    at = (row + 1) * stride + WORD + x
    octet = ((at >> 6) * KINDS + axis) * 8 + ((x >> 3) & 7)
    ahead = (octets[octet + 8 * AHEAD] >> (x & 7)) & 1
    nearest = (octets[octet + 8 * NEAREST] >> (x & 7)) & 1
    direction = 2 * ahead - 1
    other = sizes[at + direction * (stride if axis == ALONG_Y else 1)]
    return where(nearest > 0, direction * sizes[at] / (sizes[at] + other), f32(2))


@inline
def to_surface(scratch: Scratch, row: int, x: int) -> tuple[float, float]:
    """Pixels from a crossing in a band to its zero, along y or else along x."""
    to_y = distance_along(ALONG_Y, scratch, row, x)
    to_x = distance_along(ALONG_X, scratch, row, x)
    return where(abs(to_y) <= abs(to_x), to_y, f32(0)), where(abs(to_y) <= abs(to_x), f32(0), to_x)

"""The pixels nearest to where the crest value falls through zero, along y or along x."""

from typing import Any, NamedTuple

import numpy as np

from streamtrack.method.jit import f32, inline, unsigned
from streamtrack.method.lanes import LANES, Index, aligned_zeros, append_places, bits, fma, run, run_of_64, where
from streamtrack.method.response import Feature, Planes, Vector, respond, times

#: Zero crossings are sought along an axis only if the normal's part along it is at least this share of the other's.
LEAST_ALIGNMENT = f32(0.2)
#: A surface exactly between two pixels goes to the first. The excess over 1 keeps rounding from deciding.
TIE = f32(1.002)
#: A crossing is listed as one number: its column, and above these bits its row in the band.
COLUMN_BITS = 24

#: Flags are worked on a word of pixels at a time. An axis has these: N's part along it is large enough; the surface
#: lies ahead; that part is positive; and no pixel is nearer to the surface.
ALIGNED, AHEAD, RISING, NEAREST = range(4)
#: Where the flags of each axis start, and the flag of the pixels that have passed all tests so far.
ALONG_Y, ALONG_X, PASSED, KINDS = 0, 4, 8, 9
WORD, ONE = 64, np.uint64(1)
MASK = np.uint16 if LANES == 16 else np.uint8
Word = Any
Flags = tuple[Word, Word, Word]


class Sieve(NamedTuple):
    """What a crossing must pass to be worth rating: N[k] ** 2 * rows[k, y] * columns[k, x], added up."""

    rows: np.ndarray
    columns: np.ndarray  # 0 past the last
    least_in_plane: float  # of the sum without z
    least: float  # of the whole sum


class Scratch(NamedTuple):
    """A band of rows, and the row on each side of it. Each has a spare word of pixels before it and after."""

    normals: np.ndarray  # of one row
    sizes: np.ndarray  # of the crest value. Row k is at k modulo their number, a power of two
    flags: np.ndarray  # (row, kind, word), a bit a pixel
    found: np.ndarray

    @classmethod
    def of(cls, band: int, width: int, keeps_band: bool) -> "Scratch":
        """Only `to_surface` needs the sizes of a whole band."""
        words = -(-width // WORD) + 2
        return cls(
            aligned_zeros((3, words * WORD), np.float32),
            aligned_zeros((2 * band if keeps_band else 4, words * WORD), np.float32),
            np.zeros((band + 2, KINDS, words), np.uint64),
            np.zeros(band * width + LANES, np.int32),
        )


@inline
def passes(normal: Vector, weights: Vector, at: Index, sieve: Sieve) -> bool:
    squares = times(times(normal, normal), (sieve.columns[0][at], sieve.columns[1][at], sieve.columns[2][at]))
    in_plane = fma(squares[1], weights[1], squares[2] * weights[2])
    return (in_plane >= sieve.least_in_plane) & (fma(squares[0], weights[0], in_plane) >= sieve.least)


@inline
def respond_row(
    planes: Planes, y: int, trust_z: np.ndarray, feature: Feature, normals: np.ndarray, crests: np.ndarray
) -> None:
    for x in range(0, planes.stride - 2, LANES):
        at = run(x, LANES)
        normal, crests[at + WORD] = respond(planes, at + (y + 1) * planes.stride + 1, trust_z[at], feature)
        normals[0][at], normals[1][at], normals[2][at] = normal


@inline
def flag_axis(crest: float, along: float, other: float, masks: np.ndarray, axis: int, number: int) -> None:
    masks[axis + ALIGNED, number] = bits(abs(along) > LEAST_ALIGNMENT * abs(other))
    masks[axis + AHEAD, number], masks[axis + RISING, number] = bits(crest * along > 0), bits(along > 0)


@inline
def flag_row(normals: np.ndarray, crests: np.ndarray, y: int, width: int, sieve: Sieve, flags: np.ndarray) -> None:
    masks, weights = flags.view(MASK), (sieve.rows[0, y], sieve.rows[1, y], sieve.rows[2, y])
    for number in range(-(-width // LANES)):
        at, spot = run(number * LANES, LANES), unsigned(WORD // LANES + number)
        normal, crest = (normals[0][at], normals[1][at], normals[2][at]), crests[at + WORD]
        masks[PASSED, spot], crests[at + WORD] = bits(passes(normal, weights, at, sieve)), abs(crest)
        flag_axis(crest, normal[1], normal[2], masks, ALONG_Y, spot)
        flag_axis(crest, normal[2], normal[1], masks, ALONG_X, spot)
    flags[ALONG_X + ALIGNED, 1 + width // WORD] &= (ONE << np.uint64(width % WORD)) - ONE


@inline
def crosses(first: Flags, second: Flags, signed: bool) -> Word:
    """Whether the surface lies between two pixels that follow each other along an axis.

    At a step, the side that it lies on also changes where only N's part does, as over a cap. That is no crossing.
    """
    turns = (first[RISING] ^ second[RISING]) * np.uint64(signed)
    return first[ALIGNED] & second[ALIGNED] & first[AHEAD] & ~second[AHEAD] & ~turns


@inline
def is_nearest(flags: tuple[Flags, Flags, Flags], sizes: Vector, signed: bool) -> Word:
    """Whether the middle of three pixels along an axis is the nearest to a zero crossing."""
    ahead = crosses(flags[1], flags[2], signed) & np.uint64(bits(sizes[1] <= TIE * sizes[2]))
    return ahead | crosses(flags[0], flags[1], signed) & np.uint64(bits(sizes[0] > TIE * sizes[1]))


@inline
def flags_at(flags: np.ndarray, word: int) -> Flags:
    return flags[ALIGNED, unsigned(word)], flags[AHEAD, unsigned(word)], flags[RISING, unsigned(word)]


@inline
def straddling(first: Flags, second: Flags, start: int) -> Flags:
    """The flags from pixel `start` of one word on into the next."""
    down, up = np.uint64(start), np.uint64(WORD - start)
    return first[0] >> down | second[0] << up, first[1] >> down | second[1] << up, first[2] >> down | second[2] << up


@inline
def mark_row(scratch: Scratch, row: int, signed: bool) -> None:
    flags, last = scratch.flags[row], len(scratch.sizes) - 1
    above, own, below = scratch.sizes[row - 1 & last], scratch.sizes[row & last], scratch.sizes[row + 1 & last]
    for word in range(1, flags.shape[1] - 1):
        at, middle = run_of_64(word * WORD, WORD), flags_at(flags[ALONG_X:], word)
        down = flags_at(scratch.flags[row - 1], word), flags_at(flags, word), flags_at(scratch.flags[row + 1], word)
        left = straddling(flags_at(flags[ALONG_X:], word - 1), middle, WORD - 1)
        right = straddling(middle, flags_at(flags[ALONG_X:], word + 1), 1)
        on_y = flags[ALONG_Y + NEAREST, word] = is_nearest(down, (above[at], own[at], below[at]), signed)
        on_x = flags[ALONG_X + NEAREST, word] = is_nearest(
            (left, middle, right), (own[at - 1], own[at], own[at + 1]), signed
        )
        flags[PASSED, word] &= on_y | on_x


@inline
def find_crossings(
    planes: Planes, top: int, bottom: int, trust_z: np.ndarray, feature: Feature, sieve: Sieve, scratch: Scratch
) -> int:
    """List the crossings in a band of rows, in raster order, and return how many there are.

    The band works out the rows next to it for itself, so that it depends on no other. Beyond a face, a row is repeated.
    """
    (normals, sizes, flags, found), count, height = scratch, 0, sieve.rows.shape[1]
    for row in range(bottom - top + 2):
        y = min(max(top + row - 1, 0), height - 1)
        crests = sizes[row & len(sizes) - 1]
        if feature.polarity == 0:
            respond_row(planes, y, trust_z, Feature(f32(0), feature.metric), normals, crests)
        else:
            respond_row(planes, y, trust_z, feature, normals, crests)
        flag_row(normals, crests, y, planes.stride - 2, sieve, flags[row])
        if row > 1:
            mark_row(scratch, row - 1, feature.polarity == 0)
    for row in range(bottom - top):
        count = append_places(found, count, row << COLUMN_BITS, flags[row + 1, PASSED, 1:-1].view(np.uint8))
    return count


@inline
def distance_along(axis: int, scratch: Scratch, row: int, x: int) -> float:
    """From a pixel of a band to the zero crossing that it is nearest to along an axis; over 1 if there is none."""
    (_, sizes, flags, _), stride = scratch, scratch.sizes.shape[1]
    octets, octet = flags.reshape(-1).view(np.uint8), ((row + 1) * KINDS + axis) * (stride // 8) + ((WORD + x) >> 3)
    ahead, nearest = (
        octets[octet + AHEAD * stride // 8] >> (x & 7) & 1,
        octets[octet + NEAREST * stride // 8] >> (x & 7) & 1,
    )
    at, direction = (row + 1) * stride + WORD + x, 2 * ahead - 1
    own, other = sizes.reshape(-1)[at], sizes.reshape(-1)[at + direction * (stride if axis == ALONG_Y else 1)]
    return where(nearest > 0, direction * own / (own + other), f32(2))


@inline
def to_surface(scratch: Scratch, row: int, x: int) -> tuple[float, float]:
    """Pixels from a crossing in a band to its zero, along y or else along x."""
    to_y, to_x = distance_along(ALONG_Y, scratch, row, x), distance_along(ALONG_X, scratch, row, x)
    return where(abs(to_y) <= abs(to_x), to_y, f32(0)), where(abs(to_y) <= abs(to_x), f32(0), to_x)

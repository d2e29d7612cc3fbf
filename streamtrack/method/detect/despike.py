"""Raw voxels made fit for filtering: in a type that the kernels take, and without hot pixels."""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel
from streamtrack._simd.lanes import LANES, Index, bits, floats, mask_of, prefetch, run, where
from streamtrack.method.detect.constants import SPIKE_RANGES

#: A voxel this many spans from the centre holds a fill value, such as the largest float32, and so is missing.
FARTHEST = f32(1e14)


class RawRing(NamedTuple):
    """The last slices that came in, padded. Slice k is at k modulo their number."""

    images: np.ndarray
    missing: np.ndarray  # flags of voxels
    has_missing: np.ndarray  # flags of slices


def is_narrow(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize <= 2


def prepared(image: np.ndarray, centre: float, span: float) -> np.ndarray:
    """Small integers as they are, which halves the memory traffic; anything else as float32, in spans from centre."""
    if is_narrow(image.dtype):
        return np.ascontiguousarray(image, image.dtype.newbyteorder("="))
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.subtract(image, centre, dtype=np.result_type(image.dtype, np.float32), order="C")
        return np.divide(values, span, out=values).astype(np.float32, copy=False)


@inline
def is_data(level: float, centre: float, span: float) -> bool:
    return abs(level - centre) < FARTHEST * span


@inline
def inner_range(values: tuple[float, ...]) -> tuple[float, float]:
    """The second lowest and the second highest, as one neighbour may be a spike too."""
    lowest = high = min(values[0], values[1])
    low = highest = max(values[0], values[1])
    for other in values[2:]:
        lowest, low = min(lowest, other), min(low, max(lowest, other))
        highest, high = max(highest, other), max(high, min(highest, other))
    return low, high


@inline
def despiked(
    above: np.ndarray, row: np.ndarray, below: np.ndarray, left: Index, at: Index, right: Index, limit: float
) -> float:
    """Voxels, clipped to their neighbours' range where they are far outside it."""
    level = row[at]
    sides = (above[at], below[at], row[left], row[right])
    median = max(min(sides[0], sides[1]), min(max(sides[0], sides[1]), sides[2]))
    suspect = floats(abs(level - median)) > limit  # few are, and the others need not see their corners
    if not bits(suspect):
        return level
    low, high = inner_range(sides + (above[left], above[right], below[left], below[right]))  # noqa: RUF005
    slack = limit + SPIKE_RANGES * floats(high - low)
    is_spike = suspect & ((floats(level - high) > slack) | (floats(low - level) > slack))
    return where(is_spike, min(max(level, low), high), level)


@inline
def mirrored(index: int, size: int) -> int:
    return max(min(abs(index), 2 * (size - 1) - abs(index)), 0)


@inline
def despike(image: np.ndarray, limit: float, centre: float, span: float, out: np.ndarray) -> bool:
    """Copy a slice to a larger one, without its hot and dead pixels. Returns whether any is missing.

    Floats are brought into spans from the centre, with zero for what is missing.
    """
    height, width = image.shape
    rest = 1 + max(width - 2, 0) // LANES * LANES
    missing = i64(0)
    for y in range(height):
        above = image[mirrored(y - 1, height)]
        row = image[y]
        below = image[mirrored(y + 1, height)]
        cleaned = out[y]
        for x in range(1, rest, LANES):
            at = run(x, LANES)
            cleaned[at] = despiked(above, row, below, at - 1, at, at + 1, limit)
            prefetch(row, at + 3 * width)
            prefetch(cleaned, at + 2 * len(cleaned))
        for x, count in ((0, 1), (rest, width - 1 - rest), (width - 1, 1)):
            left = run(mirrored(x - 1, width), count)
            at = run(x, count)
            right = run(mirrored(x + 1, width), count)
            cleaned[at] = despiked(above, row, below, left, at, right, limit)
        for x in range(0, width if image.itemsize == 4 else 0, LANES):
            at = run(x, width - x)
            present = is_data(row[at], centre, span)
            cleaned[at] = where(present & is_data(cleaned[at], centre, span), (cleaned[at] - centre) / span, f32(0))
            missing |= bits(mask_of(at)) & ~bits(present)
    return missing != 0


@inline
def flag_missing(image: np.ndarray, centre: float, span: float, out: np.ndarray) -> None:
    for y in range(len(image)):
        for x in range(0, image.shape[1], LANES):
            at = run(x, image.shape[1] - x)
            out[y][at] = where(is_data(image[y][at], centre, span), 0, 1)


@lean_kernel
def admit(slab: np.ndarray, first: int, limit: float, centre: float, span: float, ring: RawRing) -> None:
    """Put the slices from number `first` on into a ring, as `despike` leaves them."""
    for k in range(len(slab)):
        slot = (first + k) % len(ring.images)
        had_missing = ring.has_missing[slot]
        ring.has_missing[slot] = despike(slab[k], limit, centre, span, ring.images[slot])
        if had_missing or ring.has_missing[slot]:  # otherwise the flags take no memory
            flag_missing(slab[k], centre, span, ring.missing[slot])

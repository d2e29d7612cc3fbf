"""Raw voxels made fit for filtering: in a type that the kernels take, and without hot pixels."""

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel
from streamtrack._simd.lanes import LANES, Index, bits, floats, prefetch, run, where
from streamtrack.method.detect.constants import SPIKE_RANGES

#: A voxel this many spans from the centre holds a fill value, such as the largest float32, and so is missing.
FARTHEST = f32(1e14)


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
def is_data(level: float) -> bool:
    return abs(level) < FARTHEST


@inline
def inner_range(values: tuple[float, ...]) -> tuple[float, float]:
    """The second lowest and the second highest, as one neighbour may be a spike too."""
    lowest = high = min(values[0], values[1])
    low = highest = max(values[0], values[1])
    for other in values[2:]:
        lowest, low = min(lowest, other), min(low, max(lowest, other))
        highest, high = max(highest, other), max(high, min(highest, other))
    return floats(low), floats(high)


@inline
def despiked(
    above: np.ndarray, row: np.ndarray, below: np.ndarray, left: Index, at: Index, right: Index, limit: float
) -> float:
    """Voxels, clipped to their neighbours' range where they are far outside it."""
    level = floats(row[at])
    sides = (above[at], below[at], row[left], row[right])
    low, high = inner_range(sides)
    suspect = (level > high + limit) | (level < low - limit)  # few are, and the others need not see their corners
    if bits(suspect):
        low, high = inner_range(sides + (above[left], above[right], below[left], below[right]))  # noqa: RUF005
        slack = limit + SPIKE_RANGES * (high - low)
        level = where(suspect & ((level > high + slack) | (level < low - slack)), min(max(level, low), high), level)
    return where(is_data(floats(row[at])) & is_data(level), level, f32(0))


@inline
def mirrored(index: int, size: int) -> int:
    return max(min(abs(index), 2 * (size - 1) - abs(index)), 0)


@inline
def despike_slice(image: np.ndarray, limit: float, out: np.ndarray) -> None:
    height, width = image.shape
    rest = 1 + max(width - 2, 0) // LANES * LANES
    for y in range(height):
        above = image[mirrored(y - 1, height)]
        row = image[y]
        below = image[mirrored(y + 1, height)]
        cleaned = out[y]
        for x in range(1, rest, LANES):
            at = run(x, LANES)
            cleaned[at] = despiked(above, row, below, at - 1, at, at + 1, limit)
            prefetch(row, at + 3 * width)
            prefetch(cleaned, at + 2 * width)
        for x, count in ((0, 1), (rest, width - 1 - rest), (width - 1, 1)):
            left = run(mirrored(x - 1, width), count)
            at = run(x, count)
            right = run(mirrored(x + 1, width), count)
            cleaned[at] = despiked(above, row, below, left, at, right, limit)


@lean_kernel
def despike(slab: np.ndarray, top: int, limit: float, ring: np.ndarray, first: int) -> None:
    """Copy rows of some slices to a ring, without their hot and dead pixels, and with zero for what is missing."""
    for k in range(len(slab)):
        despike_slice(slab[k][top : top + ring.shape[1]], limit, ring[(first + k) % len(ring)])

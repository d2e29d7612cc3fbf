"""Raw voxels made fit for filtering: in a type that the kernels take, and without hot pixels."""

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel

#: A voxel is a spike when it lies this many times the range of its neighbours beyond them, as well as past the limit.
SPIKE_RANGES = f32(1.0)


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
def despiked(value: float, ring: tuple[float, ...], limit: float) -> float:
    """A voxel, or the middle of its neighbours' range if it is far outside it. One neighbour may be a spike too."""
    lowest, high = min(ring[0], ring[1]), min(ring[0], ring[1])
    low, highest = max(ring[0], ring[1]), max(ring[0], ring[1])
    for other in ring[2:]:
        lowest, low = min(lowest, other), min(low, max(lowest, other))
        highest, high = max(highest, other), max(high, min(highest, other))
    level, bottom, top = f32(value), f32(low), f32(high)
    slack = limit + SPIKE_RANGES * (top - bottom)
    level = (bottom + top) * f32(0.5) if (level > top + slack) | (level < bottom - slack) else level
    return level if np.isfinite(level) else f32(0)


@inline
def ring_of(above: np.ndarray, row: np.ndarray, below: np.ndarray, left: int, x: int, right: int) -> tuple[float, ...]:
    return above[left], above[x], above[right], row[left], row[right], below[left], below[x], below[right]


@inline
def mirrored(index: int, size: int) -> int:
    return max(min(abs(index), 2 * (size - 1) - abs(index)), 0)


@lean_kernel
def despike(image: np.ndarray, limit: float, out: np.ndarray) -> None:
    """Copy a slice without its hot and dead pixels, and with zero for what is not finite."""
    height, width = image.shape
    for y in range(height):
        above, row, below, cleaned = image[mirrored(y - 1, height)], image[y], image[mirrored(y + 1, height)], out[y]
        for x in range(width - 2):
            cleaned[x + 1] = despiked(row[x + 1], ring_of(above, row, below, x, x + 1, x + 2), limit)
        for x in (0, width - 1):
            ring = ring_of(above, row, below, mirrored(x - 1, width), x, mirrored(x + 1, width))
            cleaned[x] = despiked(row[x], ring, limit)

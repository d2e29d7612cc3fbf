"""A separable filter over a few slices at once.

Reading is what takes the time. So the passes along z and y each make `GROUP` results from one reading of their input,
with weights that are 0 where a result does not reach. Each sum still runs over its taps in order, so that no value
depends on the group that it falls in.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel
from streamtrack._simd.lanes import (
    CACHE_LINE,
    LANES,
    LONG_RUN,
    WIDE_RUN,
    Index,
    aligned,
    aligned_zeros,
    flat,
    fma,
    lagged,
    long_run,
    prefetch,
    run,
)
from streamtrack.method.detect.taps import axis_weights, interior_kernel, radius_of

#: Results that a pass makes together: the four sums of `sum_runs`.
GROUP = 4
#: Pixels of a plane in a cache line.
LINE = CACHE_LINE // 4


def stride_of(width: int) -> int:
    """The length of a smoothed row in memory: whole runs of its pixels, and a cache line for the one on each side."""
    whole = max(WIDE_RUN, LINE)
    return -(-width // whole) * whole + LINE


def empty_planes(*shape: int) -> np.ndarray:
    """Room for smoothed slices of a (..., y, x) shape. Each row's first true pixel starts a cache line."""
    return aligned((*shape[:-2], shape[-2] + 2, stride_of(shape[-1])), np.float32, first=1)


def empty_ring(count: int, height: int, width: int, dtype: np.dtype) -> np.ndarray:
    """Zeros for raw slices. Each is padded to an odd number of cache lines, so that they do not evict each other."""
    line = CACHE_LINE // dtype.itemsize
    return aligned_zeros((count, height | 1, (-(-width // line) | 1) * line), dtype)


def staggered(weights: np.ndarray) -> np.ndarray:
    """Rows of weights for consecutive positions, as (group, input, result in the group)."""
    count, taps = weights.shape
    position = np.arange(count)[:, None]
    groups = np.zeros((-(-count // GROUP), taps + min(count, GROUP) - 1, GROUP), np.float32)
    groups[position // GROUP, position % GROUP + np.arange(taps), position % GROUP] = weights
    return groups


class InPlane(NamedTuple):
    """The weights along y and x for slices of one shape, and room for partial results."""

    shape: tuple[int, int]
    along_y: np.ndarray  # staggered
    along_x: np.ndarray  # (tap, pixel)
    usual_x: np.ndarray  # far from the ends of a row
    rows: np.ndarray  # for each slice, the last rows that were smoothed along z
    blended: np.ndarray  # rows that were smoothed along y too, each padded by a radius and a pixel
    starts: np.ndarray  # of the rows that a sum runs over, and after them of the slices

    @classmethod
    def of(cls, sigmas: Sequence[float], height: int, width: int) -> "InPlane":
        along_y, along_x = _weights(sigmas[1], sigmas[2], height, width)
        usual_x = interior_kernel(sigmas[2])
        # An odd number of cache lines, so that the rows do not compete for the same places in the cache.
        pitch = (((stride_of(width) + len(usual_x) + LONG_RUN) // LINE + 1) | 1) * LINE
        rows = aligned_zeros((GROUP, along_y.shape[1], pitch), np.float32)
        blended = aligned_zeros((GROUP, pitch), np.float32, first=len(usual_x) // 2 + 1)
        starts = np.empty(rows.shape[1] + 2 * radius_of(sigmas[0]) + GROUP, np.int64)
        return cls((height, width), along_y, along_x, usual_x, rows, blended, starts)


@lru_cache(64)
def _weights(sigma_y: float, sigma_x: float, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    along_x = np.pad(axis_weights(sigma_x, width), [(0, stride_of(width) - width - 2), (0, 0)])
    return staggered(axis_weights(sigma_y, height)), along_x.T.copy()


@inline
def sum_runs(
    source: np.ndarray, starts: np.ndarray, weights: np.ndarray, base: float, at: Index, out: np.ndarray, pitch: int
) -> None:
    a = b = c = d = base
    for k in range(len(starts)):
        values = source[at + starts[k]]
        prefetch(source, at + starts[k])
        a = fma(weights[k, 0], values, a)
        b = fma(weights[k, 1], values, b)
        c = fma(weights[k, 2], values, c)
        d = fma(weights[k, 3], values, d)
    out[at] = a
    out[at + pitch] = b
    out[at + 2 * pitch] = c
    out[at + 3 * pitch] = d


@inline
def sum_rows(
    source: np.ndarray, starts: np.ndarray, weights: np.ndarray, base: float, width: int, out: np.ndarray, pitch: int
) -> None:
    """out[n * pitch + x] = base + sum over k of weights[k, n] * source[starts[k] + x]."""
    rest = width - width % LONG_RUN
    for x in range(0, rest, LONG_RUN):
        sum_runs(source, starts, weights, base, long_run(x, LONG_RUN), out, pitch)
    for x in range(rest, width, LANES):
        sum_runs(source, starts, weights, base, run(x, width - x), out, pitch)


@inline
def alternate_sums(row: np.ndarray, weights: np.ndarray, at: Index) -> tuple[float, float]:
    """The sum over the even taps for some pixels, and that over the odd taps for the pixel after each."""
    even = weights[0] * row[at]
    odd = f32(0)
    for k in range(2, len(weights), 2):
        values = row[at + k]
        even = fma(weights[k], values, even)
        odd = fma(weights[k - 1], values, odd)
    return even, odd


@inline
def blur_end(row: np.ndarray, weights: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Smooth pixels that have weights of their own, in the same order of sums as the others."""
    for x in range(start, stop, LANES):
        at = run(x, stop - x)
        even = weights[0][at] * row[at]
        odd = f32(0)
        for k in range(2, len(weights), 2):
            even = fma(weights[k][at], row[at + k], even)
            odd = fma(weights[k - 1][at], row[at + k - 1], odd)
        out[at] = even + odd


@inline
def blur_row(row: np.ndarray, in_plane: InPlane, out: np.ndarray, ring: np.ndarray, coming: np.ndarray) -> None:
    """Smooth along x, in runs that start on cache lines from pixel 1.

    Its reads straddle cache lines, and are slow, so each serves two taps. It leaves the memory idle, so meanwhile it
    fetches the rows of a flat ring that the pass along z needs next, which start at `coming`.
    """
    radius = len(in_plane.usual_x) // 2
    earlier = f32(0)
    for x in range(1, len(out), LONG_RUN):
        even, odd = alternate_sums(row, in_plane.usual_x, long_run(x, LONG_RUN))
        out[long_run(x, len(out) - x)] = even + lagged(earlier, odd)
        earlier = odd
        prefetch(out, long_run(x, LONG_RUN))
        for start in coming:
            for part in range(GROUP):
                prefetch(ring, long_run(start + GROUP * x + part * LONG_RUN, LONG_RUN))
    width = in_plane.shape[1]
    blur_end(row, in_plane.along_x, 0, min(radius + 1, width + 2), out)
    blur_end(row, in_plane.along_x, max(width + 1 - radius, 0), width + 2, out)


@lean_kernel
def blur(
    images: np.ndarray,
    first: int,
    along_z: np.ndarray,
    centre: float,
    in_plane: InPlane,
    made: tuple[int, int],
    out: np.ndarray,
    place: int,
    count: int,
) -> None:
    """Smooth `count` slices along z, y and x, a few rows at a time, so that partial results stay in the cache.

    `along_z` weighs the `images` from `first` on, and the results go to `out` from `place` on. Both are rings. The
    planes' rows from `made[0]`, a multiple of GROUP, up to `made[1]` are made, going on from the call before.
    """
    (height, width), along_y, _, usual_x, rows, blended, starts = in_plane
    ring = flat(images)
    step = images.shape[2]
    held = rows.shape[1]
    pitch = rows.shape[2]
    radius = (held - min(height + 2, GROUP)) // 2
    ready = min(made[0] - GROUP - 1 - radius + held, height) if made[0] else 0
    slots = starts[held:][: len(along_z)]
    for k in range(len(slots)):
        slots[k] = (first + k) % len(images) * images.shape[1] * step
    for group in range(made[0] // GROUP, -(-made[1] // GROUP)):
        top = group * GROUP - 1 - radius
        while ready < min(top + held, height):
            newest = flat(rows)[ready % held * pitch :]
            sum_rows(ring[ready * step :], slots, along_z, -centre, width, newest, held * pitch)
            ready += 1
        for k in range(held):
            starts[k] = (top + k) % held * pitch
        for index in range(count):
            inside = flat(blended)[len(usual_x) // 2 + 1 :]
            plane = out[(place + index) % len(out)]
            sum_rows(flat(rows[index]), starts[:held], along_y[group], f32(0), width, inside, pitch)
            for row in range(min(GROUP, height + 2 - group * GROUP)):
                coming = slots[index * GROUP + row :: count * GROUP]
                blur_row(blended[row], in_plane, plane[group * GROUP + row], ring[ready * step :], coming)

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
    Index,
    aligned,
    aligned_zeros,
    flat,
    fma,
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
    return -(-width // LINE) * LINE + LINE


def empty_planes(*shape: int) -> np.ndarray:
    """Room for smoothed slices of a (..., y, x) shape. Each row's first true pixel starts a cache line."""
    return aligned((*shape[:-2], shape[-2] + 2, stride_of(shape[-1])), np.float32, first=1)


def staggered(weights: np.ndarray) -> np.ndarray:
    """Rows of weights for consecutive positions, as (group, input, result in the group)."""
    count, taps = weights.shape
    position = np.arange(count)[:, None]
    groups = np.zeros((-(-count // GROUP), taps + min(count, GROUP) - 1, GROUP), np.float32)
    groups[position // GROUP, position % GROUP + np.arange(taps), position % GROUP] = weights
    return groups


class InPlane(NamedTuple):
    """The weights along y and x for slices of one shape, and room for partial results."""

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
        pitch = (((stride_of(width) + len(usual_x)) // LINE + 1) | 1) * LINE
        rows = aligned_zeros((GROUP, along_y.shape[1], pitch), np.float32)
        blended = aligned_zeros((GROUP, pitch), np.float32, first=len(usual_x) // 2 + 1)
        starts = np.empty(rows.shape[1] + 2 * radius_of(sigmas[0]) + GROUP, np.int64)
        return cls(along_y, along_x, usual_x, rows, blended, starts)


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
def blur_row(row: np.ndarray, weights: np.ndarray, usual: np.ndarray, width: int, out: np.ndarray) -> None:
    """Smooth along x. Pixels near the ends have weights of their own, and runs start on cache lines from pixel 1."""
    radius = len(usual) // 2
    x = 0
    while x < len(out):
        total = f32(0)
        if radius < x < width + 2 - radius - LONG_RUN:
            for k in range(len(usual)):
                total = fma(usual[k], row[long_run(x + k, LONG_RUN)], total)
            out[long_run(x, LONG_RUN)] = total
            prefetch(out, long_run(x, LONG_RUN))
            x += LONG_RUN
        else:
            at = run(x, len(out) - x)
            own = f32(0)
            for k in range(len(usual)):
                own = fma(weights[k][at], row[at + k], own)
            out[at] = own
            x += LANES if x else 1


@lean_kernel
def blur(
    images: np.ndarray,
    first: int,
    along_z: np.ndarray,
    centre: float,
    in_plane: InPlane,
    out: np.ndarray,
    place: int,
    count: int,
) -> None:
    """Smooth `count` slices along z, y and x, a few rows at a time, so that partial results stay in the cache.

    `along_z` weighs the `images` from `first` on, and the results go to `out` from `place` on. Both are rings.
    """
    along_y, along_x, usual_x, rows, blended, starts = in_plane
    _, height, width = images.shape
    held = rows.shape[1]
    pitch = rows.shape[2]
    radius = (held - min(height + 2, GROUP)) // 2
    ready = 0
    slots = starts[held:][: len(along_z)]
    for k in range(len(slots)):
        slots[k] = (first + k) % len(images) * height * width
    for group in range(len(along_y)):
        top = group * GROUP - 1 - radius
        while ready < min(top + held, height):
            newest = flat(rows)[ready % held * pitch :]
            sum_rows(flat(images)[ready * width :], slots, along_z, -centre, width, newest, held * pitch)
            ready += 1
        for k in range(held):
            starts[k] = (top + k) % held * pitch
        for index in range(count):
            inside = flat(blended)[len(usual_x) // 2 + 1 :]
            plane = out[(place + index) % len(out)]
            sum_rows(flat(rows[index]), starts[:held], along_y[group], f32(0), width, inside, pitch)
            for row in range(min(GROUP, height + 2 - group * GROUP)):
                blur_row(blended[row], along_x, usual_x, width, plane[group * GROUP + row])

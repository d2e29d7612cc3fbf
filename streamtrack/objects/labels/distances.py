"""An exact Euclidean distance transform of all labels at once, as far as their deepest voxels need it.

Squared distances take in z, y and x in turn. A voxel looks along y only as far as it lies from the outside, and along x
only while it could still be its object's deepest. scipy's transform takes one object at a time.

Labels are int32, numbered from 1, in a box with a BORDER that belongs to no object.
"""

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, trailing_zeros
from streamtrack._simd.lanes import LANES, Index, bits, flat, run, where

#: It ends every search. The voxels that share a run with a searching one may look past it, but stay in the array.
BORDER = (1, 1, 4)


def along_z(labels: np.ndarray, step: float) -> np.ndarray:
    """The squared distance from each voxel to the outside of its object, looking along z alone."""
    squares = np.zeros(labels.shape, np.float32)
    _count_inward(labels.reshape(len(labels), -1), f32(step), squares.reshape(len(labels), -1))
    return squares


def along_y(labels: np.ndarray, squares: np.ndarray, step: float) -> np.ndarray:
    """Lower the squares in place, a slice at a time."""
    _lower_slices(labels, squares, f32(step), np.empty(squares[0].size, np.float32))
    return squares


def greatest_along_x(labels: np.ndarray, squares: np.ndarray, step: float, count: int) -> np.ndarray:
    """For each of `count` labels, its greatest square once the last axis is taken in."""
    greatest = np.zeros(count + 1, np.float32)
    _raise_to_greatest(labels.ravel(), squares.ravel(), f32(step), np.empty(LANES, np.float32), greatest)
    return greatest[1:]


@lean_kernel
def _count_inward(labels: np.ndarray, step: float, squares: np.ndarray) -> None:
    """The squared distance to the nearer end of each run along the first axis of (slice, pixel) arrays."""
    last = len(labels) - 1
    for z in range(1, last):
        for x in range(0, labels.shape[1], LANES):
            at = run(x, labels.shape[1] - x)
            inward = where(labels[z][at] == labels[z - 1][at], squares[z - 1][at], f32(0)) + f32(1)
            squares[z][at] = where(labels[z][at] > 0, inward, f32(0))
    for z in range(last - 1, -1, -1):
        for x in range(0, labels.shape[1], LANES):
            at = run(x, labels.shape[1] - x)
            after = squares[z + 1][at]
            squares[z][at] = min(squares[z][at], where(labels[z][at] == labels[z + 1][at], after, f32(0)) + f32(1))
            squares[z + 1][at] = (after * step) * (after * step)


@inline
def _lowered(labels: np.ndarray, squares: np.ndarray, at: Index, stride: int, step: float, enough: float) -> float:
    """The squares at some voxels, with one more axis taken in. The search ends where one is down to `enough`."""
    own = labels[at]
    least = squares[at]
    reach = 1
    gap = step * step
    while bits(least > max(enough, gap)):
        for other in (at - reach * stride, at + reach * stride):
            least = min(least, where(labels[other] == own, squares[other], f32(0)) + gap)
        reach += 1
        gap = (f32(reach) * step) * (f32(reach) * step)
    return least


@lean_kernel
def _lower_slices(labels: np.ndarray, squares: np.ndarray, step: float, room: np.ndarray) -> None:
    _, height, width = labels.shape
    for z in range(len(labels)):
        plane = flat(squares[z])
        for x in range(0, len(room), LANES):
            room[run(x, len(room) - x)] = plane[run(x, len(room) - x)]
        for y in range(height):
            for x in range(0, width, LANES):
                at = run(y * width + x, width - x)
                plane[at] = _lowered(flat(labels[z]), room, at, width, step, f32(0))


@lean_kernel
def _raise_to_greatest(
    labels: np.ndarray, squares: np.ndarray, step: float, found: np.ndarray, greatest: np.ndarray
) -> None:
    """The arrays are flat. Only voxels that have met the border look beyond their own row."""
    for first in range(0, len(labels), LANES):
        at = run(first, len(labels) - first)
        if bits(squares[at] > 0):
            known = greatest[max(labels[at], 0)]
            least = _lowered(labels, squares, at, 1, step, known)
            found[run(0, LANES)] = least
            deeper = bits(least > known)
            while deeper:
                lane = trailing_zeros(deeper)
                deeper &= deeper - 1
                greatest[labels[first + lane]] = max(greatest[labels[first + lane]], found[lane])

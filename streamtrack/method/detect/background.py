"""What lies around an edge: shading, a slope that fills the whole neighbourhood, and clutter, its typical response."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import LANES, aligned_zeros, flat, indices, run, scattered, sqrt, where
from streamtrack.method.detect.constants import CLUTTER_RANK, CONSISTENCY, LINE_CLUTTER_GAIN, NOISE_RANGE
from streamtrack.method.detect.gaussian import stride_of
from streamtrack.method.detect.response import Planes, Vector, derivatives

#: The gradient is read at this many points around a tile's centre, on a spiral so that no stripes can alias with them.
POINTS = 16
SPIRAL = np.sqrt((np.arange(POINTS) + 0.5) / POINTS) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(POINTS))


def background_radius(sigma: float) -> int:
    """Pixels from a tile's centre to its furthest point. One edge through the tile then touches few of them."""
    return round(14 + 5 * sigma)


class Background(NamedTuple):
    """Where the background of a window's tiles is read, and that of one row of them. Rows are padded to whole runs."""

    points: np.ndarray  # (row of tiles, point, tile): flat indices into a smoothed plane
    noise: Vector  # the deviation of the gradient
    readings: np.ndarray  # (axis, point, lane); after the three axes comes the size of the response
    around: np.ndarray  # for each tile: the shading along the three axes, and the clutter

    @classmethod
    def of(cls, centres: Sequence[np.ndarray], shape: Sequence[int], sigma: float, noise: Vector) -> Self:
        """The points keep away from the faces, where mirroring flattens a slope."""
        places = []
        for along, size, steps in zip(centres, shape, (SPIRAL.real, SPIRAL.imag), strict=True):
            inset = min(round(2 * sigma), (size - 1) // 2)
            offsets = np.rint(background_radius(sigma) * steps)
            places.append(1 + (along[:, None] + offsets).clip(inset, size - 1 - inset))
        columns = np.pad(places[1], [(0, -len(centres[1]) % LANES), (0, 0)], "edge").T
        points = np.ascontiguousarray(places[0][..., None] * stride_of(shape[1]) + columns, np.int32)
        readings = aligned_zeros((4, POINTS, LANES), np.float32)
        return cls(points, noise, readings, np.zeros((columns.shape[1], 4), np.float32))


@inline
def sort_columns(values: np.ndarray) -> None:
    """By odd-even transposition, which has no branches."""
    at = run(0, LANES)
    for turn in range(POINTS):
        for k in range(turn % 2, POINTS - 1, 2):
            lower = values[k]
            upper = values[k + 1]
            lower[at], upper[at] = min(lower[at], upper[at]), max(lower[at], upper[at])


@inline
def consistent_median(values: np.ndarray, noise: float) -> float:
    """Of each column, or 0 if the column's values disagree."""
    sort_columns(values)
    at = run(0, LANES)
    median = f32(0.5) * (values[POINTS // 2 - 1][at] + values[POINTS // 2][at])
    extent = values[POINTS - 1 - POINTS // 4][at] - values[POINTS // 4][at]
    return where((abs(median) >= CONSISTENCY * extent) | (extent < NOISE_RANGE * noise), median, f32(0))


@inline
def read_background(planes: Planes, row: int, polarity: float, background: Background) -> None:
    """Fill in the clutter for a row of tiles, and for steps the shading, which does not disturb lines."""
    readings = background.readings
    lanes = run(0, LANES)
    for first in range(0, len(background.around), LANES):
        for k in range(POINTS):
            at = scattered(background.points[row, k][lanes + first])
            if polarity:
                _, yy, xx, _, _, yx = derivatives(planes, at, f32(1))[1]
                half_difference = f32(0.5) * (yy - xx)
                curvature = sqrt(half_difference * half_difference + yx * yx) - f32(0.5) * polarity * (yy + xx)
                readings[3, k][lanes] = (LINE_CLUTTER_GAIN * curvature) * (LINE_CLUTTER_GAIN * curvature)
            else:
                gradient = derivatives(planes, at, f32(1))[0]
                readings[0, k][lanes], readings[1, k][lanes], readings[2, k][lanes] = gradient
                readings[3, k][lanes] = gradient[1] * gradient[1] + gradient[2] * gradient[2]
        sort_columns(readings[3])
        places = 4 * indices(lanes + first)
        flat(background.around)[places + 3] = sqrt(readings[3, CLUTTER_RANK][lanes])
        for axis in range(0 if polarity else 3):
            flat(background.around)[places + axis] = consistent_median(readings[axis], background.noise[axis])

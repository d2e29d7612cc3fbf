"""What lies around an edge: shading, a slope that fills the whole neighbourhood, and clutter, its typical response."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import LANES, aligned_zeros, run, sqrt, where
from streamtrack.method.detect.gaussian import stride_of
from streamtrack.method.detect.response import Planes, Vector, derivatives

#: The gradient is read at this many points around a cell's centre, on a spiral so that no stripes can alias with them.
POINTS = 16
SPIRAL = np.sqrt((np.arange(POINTS) + 0.5) / POINTS) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(POINTS))
#: A median slope counts if it is at least this share of its interquartile range; less is chance, among dense edges.
CONSISTENCY = f32(0.6)
#: It also counts if that range is under this many noise deviations: then there is nothing but noise around it.
NOISE_RANGE = f32(2.2)


#: The clutter is the response at the point of this rank, from the weakest. Edges through the cell do not reach it.
CLUTTER_RANK = 5


def shading_radius(sigma: float) -> int:
    """Pixels from a cell's centre to its furthest point. One edge through the cell then touches few of them."""
    return round(14 + 5 * sigma)


class Shading(NamedTuple):
    """Where the shading of a window's cells is read, and that of one row of them. Rows are padded to whole runs."""

    points: np.ndarray  # (row of cells, point, cell): flat indices into a smoothed plane
    noise: Vector  # the deviation of the gradient
    readings: np.ndarray  # (axis, point, lane); after the three axes comes the size of the response
    gradients: np.ndarray  # (axis, cell)
    clutter: np.ndarray  # by cell

    @classmethod
    def of(cls, centres: Sequence[np.ndarray], shape: Sequence[int], sigma: float, noise: Vector) -> "Shading":
        """The points keep away from the faces, where mirroring flattens a slope."""
        places = []
        for along, size, steps in zip(centres, shape, (SPIRAL.real, SPIRAL.imag), strict=True):
            inset = min(round(2 * sigma), (size - 1) // 2)
            places.append(1 + (along[:, None] + np.rint(shading_radius(sigma) * steps)).clip(inset, size - 1 - inset))
        columns = np.pad(places[1], [(0, -len(centres[1]) % LANES), (0, 0)], "edge").T
        points = np.ascontiguousarray(places[0][..., None] * stride_of(shape[1]) + columns, np.int32)
        readings = aligned_zeros((4, POINTS, LANES), np.float32)
        results = np.zeros((4, columns.shape[1]), np.float32)
        return cls(points, noise, readings, results[:3], results[3])


@inline
def sort_columns(values: np.ndarray) -> None:
    """By odd-even transposition, which has no branches."""
    at = run(0, LANES)
    for turn in range(POINTS):
        for k in range(turn % 2, POINTS - 1, 2):
            lower, upper = values[k], values[k + 1]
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
def read_background(planes: Planes, row: int, lines: bool, shading: Shading) -> None:
    """Fill in the clutter for a row of cells, and for steps the shading, which does not disturb lines."""
    readings = shading.readings
    lanes = run(0, LANES)
    for first in range(0, len(shading.clutter), LANES):
        for k in range(POINTS):
            at = shading.points[row, k][lanes + first]
            if lines:
                _, yy, xx, _, _, yx = derivatives(planes, at, f32(1))[1]
                readings[3, k][lanes] = yy * yy + xx * xx + f32(2) * yx * yx
            else:
                gradient = derivatives(planes, at, f32(1))[0]
                readings[0, k][lanes], readings[1, k][lanes], readings[2, k][lanes] = gradient
                readings[3, k][lanes] = gradient[1] * gradient[1] + gradient[2] * gradient[2]
        sort_columns(readings[3])
        shading.clutter[lanes + first] = sqrt(readings[3, CLUTTER_RANK][lanes])
        for axis in range(0 if lines else 3):
            shading.gradients[axis][lanes + first] = consistent_median(readings[axis], shading.noise[axis])

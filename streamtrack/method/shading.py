"""Shading: a slope of intensity that fills a whole neighbourhood. It is as significant as an edge, but is none."""

from collections.abc import Sequence

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, unsigned
from streamtrack.method.response import Planes

#: The gradient is read at this many points around a cell's centre, on a spiral so that no stripes can alias with them.
POINTS = 16
SPIRAL = np.sqrt((np.arange(POINTS) + 0.5) / POINTS) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(POINTS))
#: A median slope counts if it is at least this share of its interquartile range; less is chance, among dense edges.
CONSISTENCY = f32(0.6)
#: It also counts if that range is under this many noise deviations: then there is nothing but noise around it.
NOISE_RANGE = f32(2.2)


def shading_radius(sigma: float) -> int:
    """Pixels from a cell's centre to its furthest point. One edge through the cell then touches few of them."""
    return round(14 + 5 * sigma)


def points_around(centres: Sequence[np.ndarray], shape: Sequence[int], sigma: float) -> np.ndarray:
    """The points of each cell of a grid, as flat indices into a plane with an extra pixel all round.

    They keep away from the faces, where mirroring flattens a slope.
    """
    places = []
    for along, size, steps in zip(centres, shape, (SPIRAL.real, SPIRAL.imag), strict=True):
        inset = min(round(2 * sigma), (size - 1) // 2)
        places.append(1 + (along[:, None] + np.rint(shading_radius(sigma) * steps)).clip(inset, size - 1 - inset))
    return (places[0][:, None] * (shape[1] + 2) + places[1]).reshape(-1, POINTS).astype(np.uintp)


@inline
def sort_columns(values: np.ndarray) -> None:
    """Odd-even transposition, which has no branches and sorts all columns at once."""
    for turn in range(POINTS):
        for k in range(turn % 2, POINTS - 1, 2):
            lower, upper = values[k], values[k + 1]
            for i in range(len(lower)):
                lower[i], upper[i] = min(lower[i], upper[i]), max(lower[i], upper[i])


@inline
def consistent_median(ordered: np.ndarray, column: int, noise: float) -> float:
    median = f32(0.5) * (ordered[POINTS // 2 - 1, column] + ordered[POINTS // 2, column])
    spread = ordered[POINTS - 1 - POINTS // 4, column] - ordered[POINTS // 4, column]
    return median if (abs(median) >= CONSISTENCY * spread) | (spread < NOISE_RANGE * noise) else f32(0)


@lean_kernel
def read_shading(
    planes: Planes,
    points: np.ndarray,
    noise: tuple[float, float, float],
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each cell's shading, as out[axis, cell], from its `points`. `slopes` is scratch, (axis, point, cell)."""
    before, here, after, row, one = planes.before, planes.here, planes.after, unsigned(planes.stride), unsigned(1)
    for cell in range(len(points)):
        for k in range(POINTS):
            at = points[cell, k]
            slopes[0, k, cell] = f32(0.5) * (after[at] - before[at])
            slopes[1, k, cell] = f32(0.5) * (here[at + row] - here[at - row])
            slopes[2, k, cell] = f32(0.5) * (here[at + one] - here[at - one])
    for axis in range(3):
        sort_columns(slopes[axis])
        for cell in range(len(points)):
            out[axis, cell] = consistent_median(slopes[axis], cell, noise[axis])

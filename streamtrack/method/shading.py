"""Shading: a slope of intensity that fills a whole neighbourhood. It is as significant as an edge, but is none."""

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, unsigned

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


def spiral(sigma: float) -> np.ndarray:
    """The points as rows of y and x steps."""
    return np.rint(shading_radius(sigma) * np.array([SPIRAL.real, SPIRAL.imag])).astype(np.int64)


@inline
def consistent_median(values: np.ndarray, noise: float, ordered: np.ndarray) -> float:
    for i in range(POINTS):
        rank = np.int32(0)
        for other in range(POINTS):  # counting has no branches to mispredict, unlike sorting
            rank += np.int32((values[other] < values[i]) | ((values[other] == values[i]) & (other < i)))
        ordered[unsigned(rank)] = values[i]
    median = f32(0.5) * (ordered[POINTS // 2 - 1] + ordered[POINTS // 2])
    spread = ordered[POINTS - 1 - POINTS // 4] - ordered[POINTS // 4]
    return median if (abs(median) >= CONSISTENCY * spread) | (spread < NOISE_RANGE * noise) else f32(0)


@lean_kernel
def read_shading(
    before: np.ndarray,
    here: np.ndarray,
    after: np.ndarray,
    centres: tuple[np.ndarray, np.ndarray],
    steps: np.ndarray,
    inset: int,
    noise: tuple[float, float, float],
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each cell's shading, as out[row, column, axis]. Points keep `inset` from the faces, where slopes flatten."""
    height, width = here.shape[0] - 2, here.shape[1] - 2
    inset_y, inset_x, one = min(inset, (height - 1) // 2), min(inset, (width - 1) // 2), unsigned(1)
    for row, centre_y in enumerate(centres[0]):
        for column, centre_x in enumerate(centres[1]):
            for k in range(POINTS):
                y = unsigned(1 + min(max(centre_y + steps[0, k], inset_y), height - 1 - inset_y))
                x = unsigned(1 + min(max(centre_x + steps[1, k], inset_x), width - 1 - inset_x))
                scratch[0, k] = f32(0.5) * (after[y, x] - before[y, x])
                scratch[1, k] = f32(0.5) * (here[y + one, x] - here[y - one, x])
                scratch[2, k] = f32(0.5) * (here[y, x + one] - here[y, x - one])
            for axis in range(3):
                out[row, column, axis] = consistent_median(scratch[axis], noise[axis], scratch[3])

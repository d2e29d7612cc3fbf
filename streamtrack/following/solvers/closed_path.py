"""The best closed path around a point, by dynamic programming over an image in polar coordinates."""

import numpy as np

from streamtrack._simd.jit import lean_kernel

#: The path goes round this many times, and the middle lap, which neither end disturbs, is kept.
LAPS = 3


def best_closed_path(scores: np.ndarray, most_jump: int, jump_cost: float) -> np.ndarray:
    """For (angles, radii) scores, the index of a radius at each angle.

    The path has the highest total score, less `jump_cost` for each radius that it moves by from an angle to the next.
    """
    angles, radii = scores.shape
    totals = np.tile(scores.astype(float), (LAPS, 1))
    path = np.empty(LAPS * angles, np.int64)
    _viterbi(totals, np.empty((LAPS * angles, radii), np.int64), most_jump, float(jump_cost), path)
    return path[angles : 2 * angles]


@lean_kernel
def _viterbi(totals: np.ndarray, origins: np.ndarray, most_jump: int, jump_cost: float, path: np.ndarray) -> None:
    steps, radii = totals.shape
    for step in range(1, steps):
        for radius in range(radii):
            best = -np.inf
            origins[step, radius] = radius
            for origin in range(max(radius - most_jump, 0), min(radius + most_jump + 1, radii)):
                total = totals[step - 1, origin] - jump_cost * abs(origin - radius)
                if total > best:
                    best = total
                    origins[step, radius] = origin
            totals[step, radius] += best
    path[-1] = 0
    for radius in range(radii):
        if totals[-1, radius] > totals[-1, path[-1]]:
            path[-1] = radius
    for step in range(steps - 1, 0, -1):
        path[step - 1] = origins[step, path[step]]

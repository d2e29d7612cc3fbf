"""Contour pixels as points in physical units."""

from collections.abc import Sequence

import numpy as np

from streamtrack._simd.jit import f32, lean_kernel
from streamtrack._simd.lanes import LANES, run, sqrt
from streamtrack.method.detect.candidates import CONTRAST, PLAIN_ROWS, RESPONSE, TO_X, TO_Y, vector_at
from streamtrack.method.detect.response import Vector, dot, scaled, times
from streamtrack.method.track.evidence import displacement, unit_normal

#: The rows of a table of points. The unit normal, toward brighter at a step, and the vector from the previous slice
#: (eq. 5 and 6) have three each. Then come the distance to the surface along the in-plane normal, and the contrast in
#: intensity units, if the candidates have them.
NORMAL, DISPLACEMENT, OFFSET, HEIGHT, ROWS = 0, 3, 6, 7, 8


def points_of(candidates: np.ndarray, chosen: np.ndarray, spacing: Sequence[float], span: float) -> np.ndarray:
    """The table for the candidates at the chosen indices."""
    points = np.empty((ROWS, len(chosen)), np.float32)
    _describe(candidates, chosen, (f32(spacing[0]), f32(spacing[1]), f32(spacing[2])), f32(span), points)
    return points


@lean_kernel
def _describe(candidates: np.ndarray, chosen: np.ndarray, spacing: Vector, span: float, out: np.ndarray) -> None:
    size = min(spacing[1], spacing[2])  # lengths are worked out in this unit, so that their squares stay in range
    per_size = size / spacing[0], size / spacing[1], size / spacing[2]
    for first in range(0, len(chosen), LANES):
        at = run(first, len(chosen) - first)
        response = vector_at(candidates, RESPONSE, chosen[at])
        slope = times(response, per_size)
        out[NORMAL][at], out[NORMAL + 1][at], out[NORMAL + 2][at] = scaled(slope, f32(1) / sqrt(dot(slope, slope)))
        moved = displacement((response[0], slope[1], slope[2]))
        out[DISPLACEMENT][at] = spacing[0]
        out[DISPLACEMENT + 1][at] = moved[0] * size
        out[DISPLACEMENT + 2][at] = moved[1] * size
        if len(candidates) > PLAIN_ROWS:
            unit_y, unit_x = unit_normal(slope)
            out[OFFSET][at] = (
                candidates[TO_Y][chosen[at]] * spacing[1] * unit_y + candidates[TO_X][chosen[at]] * spacing[2] * unit_x
            )
            out[HEIGHT][at] = candidates[CONTRAST][chosen[at]] * span

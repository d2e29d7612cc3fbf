"""A slice's edge candidates, the pixels where a contour may lie: a float32 table with a column for each."""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import inline
from streamtrack._simd.lanes import Index

#: The pixel, within the window.
Y = 0
X = 1
#: The first of three rows, for z, y and x: the response N, and the diagonal of its noise covariance (eq. 4).
RESPONSE = 2
VARIANCE = 5
#: The response above the shading, in deviations of the noise or, if they are larger, of the texture.
STRENGTH = 8
#: Rows that only fields need. Pixels from the centre to the zero crossing, along y or else along x; and the height of
#: the step or wall, in spans of intensity.
TO_Y = 9
TO_X = 10
CONTRAST = 11
#: The size of the response around the candidate, away from edges. Only calibration needs it.
CLUTTER = 12
#: The rows of a table without those, and with them.
PLAIN_ROWS = 9
ALL_ROWS = 13


class Candidates(NamedTuple):
    """The candidates of one slice."""

    z: int
    origin: tuple[int, int]  # of the window in the slice
    shape: tuple[int, int]  # of the window
    table: np.ndarray  # in raster order
    missing: np.ndarray | None  # flags of those whose own voxel has no data: they carry a track on, unseen
    blank: bool = False  # whether the window holds one value, or none


def pixels_of(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The candidates as an index into the window."""
    return table[Y].astype(np.int32), table[X].astype(np.int32)


@inline
def vector_at(table: np.ndarray, first_row: int, at: Index) -> tuple[float, float, float]:
    return table[first_row][at], table[first_row + 1][at], table[first_row + 2][at]

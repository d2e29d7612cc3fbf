"""The dictionary of 3 x 3 labellings (the paper's Fig. 1) and its partitions (eq. 3), generated from rules.

An entry's weight is its prior over the product of its labels' own priors, as eq. 2 uses it. Smooth contours and
empty background weigh 1, what is rare weighs less, and what is not in the dictionary weighs 0.
"""

from functools import cache

import numpy as np

from streamtrack.method.track.constants import (
    BEYOND_END,
    CORNER,
    CROSSWISE,
    ELBOW,
    END,
    GAP,
    JUNCTION,
    LONE_PIXEL,
    TURNED,
)
from streamtrack.method.track.labels import BACKGROUND, HORIZONTAL, VERTICAL

#: The neighbours of a pixel as (y, x) steps, clockwise. An entry's code has one base-3 digit for each, lowest first.
RING = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))


def branches(present: np.ndarray) -> np.ndarray:
    """How many separate pieces the marked neighbours form, for rows of eight flags in RING's order."""
    sides = present[:, 1::2]
    corners = np.roll(present[:, 0::2], -1, 1)
    next_sides = np.roll(present[:, 1::2], -1, 1)
    return np.maximum((~sides & (corners | next_sides)).sum(axis=1), present.any(axis=1))


def contour_weights(ring: np.ndarray, centre: int) -> np.ndarray:
    present = ring != BACKGROUND
    pieces = branches(present)
    count = present.sum(axis=1)
    right_angle = (count == 2) & (present & np.roll(present, 2, 1)).any(axis=1)
    weights = np.select(
        [count == 0, count == 1, pieces == 1, pieces > 2, right_angle], [LONE_PIXEL, END, ELBOW, JUNCTION, CORNER], 1.0
    )
    across = ring[:, [1, 5]] if centre == HORIZONTAL else ring[:, [3, 7]]
    solid_square = (present & np.roll(present, 1, 1) & np.roll(present, -1, 1))[:, 0::2].any(axis=1)
    return weights * CROSSWISE ** (across == centre).sum(axis=1) * ~solid_square


def background_weights(ring: np.ndarray) -> np.ndarray:
    present = ring != BACKGROUND
    return np.select([present.sum(axis=1) == 1, branches(present) > 1], [BEYOND_END, GAP], 1.0)


@cache
def dictionary() -> np.ndarray:
    """Weights as [labels inherited from the previous slice, as bits; label of the centre; code of the ring]."""
    ring = np.arange(3 ** len(RING))[:, None] // 3 ** np.arange(len(RING)) % 3
    entries = np.stack([background_weights(ring), contour_weights(ring, HORIZONTAL), contour_weights(ring, VERTICAL)])
    partitions = np.ones((4, 3, 1))
    partitions[HORIZONTAL, VERTICAL] = partitions[VERTICAL, HORIZONTAL] = TURNED
    return (partitions * entries).astype(np.float32)

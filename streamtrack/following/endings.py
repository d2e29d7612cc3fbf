"""Signs that an object has ended although something like it goes on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.following.appearance import EDGE, Appearance, rise_across
from streamtrack.following.outline import Evidence

#: The edge is lost where the slope across the surface is under this share of that on the painted slice.
LOST_EDGE = 0.33
#: An object has opened into its surroundings if one slice gives it this share of the rim of all that it could reach.
FLOODED = 0.3
#: At a waist, the area and the widest inscribed circle are at most these shares of one shortly before it, and of one
#: shortly after. Shortly is this many times that circle's greatest radius.
WAIST_BEFORE, WAIST_AFTER = 0.5, 0.65
WAIST_LENGTH = 1.5
#: Pixels added to each area, so that the flicker of a small object makes no waist.
FLICKER = 10


class Size(NamedTuple):
    """A region's area, and that of its widest inscribed circle, in pixels."""

    area: float
    circle: float

    @classmethod
    def of(cls, depth: np.ndarray) -> "Size":
        area = int(np.count_nonzero(depth > 0))
        return cls(area, min(math.pi * float(depth.max()) ** 2, area))


def has_lost_edge(last: np.ndarray, depth: np.ndarray, evidence: Evidence, look: Appearance, thickness: float) -> bool:
    """Whether the region after `last`, given by its depth, has no outline or one that the image does not bear out."""
    slopes = np.abs(rise_across(evidence.shades, depth))
    if np.count_nonzero(depth > 0) < np.count_nonzero(last):  # a closing cap is steep along the sweep instead
        slopes = np.hypot(slopes, (evidence.shades - evidence.before)[np.abs(depth) < EDGE] / thickness)
    return not len(slopes) or bool(slopes.mean() < LOST_EDGE * look.slope)


def has_flooded(last: np.ndarray, region: np.ndarray) -> bool:
    taken = region & ~last
    return bool(np.concatenate([taken[0], taken[-1], taken[:, 0], taken[:, -1]]).mean() > FLOODED)


def past_waist(sizes: Sequence[Size], widest_circle: float, thickness: float) -> int:
    """How many of the last slices lie beyond a waist, where the object touches another that lies ahead of it."""
    length = math.ceil(WAIST_LENGTH * math.sqrt(widest_circle / math.pi) / thickness)
    recent = np.array(sizes[-2 * length - 1 :]) + FLICKER
    past = int(recent[::-1, 0][: length + 1].argmin())
    before = recent[: len(recent) - past][-length - 1 :]
    narrow = before[-1] < np.minimum(WAIST_BEFORE * before.max(axis=0), WAIST_AFTER * recent[-1])
    return past if narrow.all() else 0

"""From an object's region on one slice to its region on the next.

Each pixel gains by looking like the object and by having been in it. The outline costs by its length, but little where
it runs along an edge, so gaps close by the shortest way between the strongest evidence. No topology is imposed.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from streamtrack.following.appearance import Appearance
from streamtrack.following.lookalikes import neighbours_of, with_inclusions, without_scraps
from streamtrack.following.shapes import best_region, depth_in, distance_to, gradient, joined_to

#: Pixels of perfect likeness that a pixel of outline costs where there is no edge.
TENSION = 3
#: Thin objects cannot pay that much. They pay this share of their area over their perimeter, down to the least.
TENSION_A_THICKNESS = 0.6
LEAST_TENSION = 0.3
#: The share of that cost which is left on a perfect edge, and the share of the painted edge's slope that makes one.
EDGE_COST = 0.1
FULL_SLOPE = 0.85
#: The share of the edge evidence that comes from the tracker's contour. The rest is the plain gradient's.
TRACKED_SHARE = 0.5
#: A contour is spread over this many pixels, and scaled so that it has the height 1.
CONTOUR_BLUR, CONTOUR_GAIN = 0.8, 2.2
#: Likeness that a pixel gains for each pixel that it lay inside the last outline, and the depths at which that ends.
INERTIA = 0.06
INERTIA_DEPTHS = (-12, 4)
#: Inertia is halved where the change between slices shows the surface moving this many pixels for each that is swept.
MOVING = 0.3
#: A neighbour counts against the object by this much, so the outline cuts it off at its neck or seam.
NEIGHBOUR_COST = 0.05
#: Inner texture counts against the object by this much, and by this power of its unlikeness: only plain background
#: opens a hole.
TEXTURE_COST = 0.05
TEXTURE_POWER = 6


class Evidence(NamedTuple):
    """What one slice shows, over a window."""

    shades: np.ndarray
    before: np.ndarray  # the shades of the slice before
    contour: np.ndarray  # where the tracker carried the last outline to
    missing: np.ndarray


def next_region(
    region: np.ndarray, texture: np.ndarray, evidence: Evidence, look: Appearance, thickness: float
) -> np.ndarray:
    """The region that continues one with that inner `texture`, on a slice `thickness` pixels further on."""
    depth = depth_in(region)
    likeness = look.likeness(evidence.shades)
    to_neighbours = distance_to(neighbours_of(region, look.likeness(evidence.before), likeness))
    theirs = to_neighbours < 0.5 - depth
    likeness = np.where(theirs, np.minimum(likeness, -NEIGHBOUR_COST), likeness)
    excused = np.maximum(likeness, -TEXTURE_COST - likeness**TEXTURE_POWER)
    likeness = np.where(distance_to(texture) < 0.5 + depth, excused, likeness)
    likeness[evidence.missing] = -1

    speed = (evidence.shades - evidence.before) / (look.slope * thickness)
    inertia = INERTIA * np.clip(depth / thickness, *INERTIA_DEPTHS) / (1 + (speed / MOVING) ** 2)
    stoutness = np.count_nonzero(region) / (np.count_nonzero(depth == 0.5) or 1)
    tension = min(max(TENSION_A_THICKNESS * stoutness, LEAST_TENSION), TENSION)
    cost, inflow = edge_terms(evidence, look)
    gain = (likeness + inertia) / tension + inflow
    # An outline is free along the window's sides, which must not make a neighbour there worth taking.
    theirs[1:-1, 1:-1] = False
    found = joined_to(best_region((gain - theirs).astype(np.float32), cost, region), region)
    found = with_inclusions(found, look.foreign(evidence.shades))
    return without_scraps(found, to_neighbours, look.area)


def edge_terms(evidence: Evidence, look: Appearance) -> tuple[np.ndarray, np.ndarray]:
    """The cost of an outline at each pixel, and a gain that makes it cheaper the right way round than the wrong.

    By the divergence theorem, a reward for the gradient's flux through the outline is a gain in the pixels inside.
    """
    slopes = gradient(evidence.shades)
    steepness = np.hypot(*slopes)
    share = np.minimum(steepness / (FULL_SLOPE * look.slope), 1)
    contour = np.minimum(CONTOUR_GAIN * ndimage.gaussian_filter(evidence.contour, CONTOUR_BLUR, output="f4"), 1)
    saving = (1 - EDGE_COST) * share * ((1 - TRACKED_SHARE) * share + TRACKED_SHARE * contour)
    flux = look.polarity / 2 * saving * slopes / (steepness + 1e-9)
    cost = 1 - saving * (1 - abs(look.polarity) / 2)
    # The solver's differences lie between a pixel and the next.
    cost = ndimage.uniform_filter(cost, 2, origin=-1, output="f4")
    return cost, -gradient(flux[0])[0] - gradient(flux[1])[1]

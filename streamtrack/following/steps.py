"""Finding an object that differs from its surroundings in shade, within one window.

Each voxel gains by looking like the object. A surface costs by its area, but little where it lies on an edge that faces
the right way. The best region of that kind also holds whatever else looks alike, so it is parted at its necks, and the
object's own part is solved for once more.
"""

import numpy as np

from streamtrack.following.looks import BINS, Look, bins_of, looked_up
from streamtrack.following.shapes import derivative, dilated, joined_to
from streamtrack.following.solvers.necks import own_part
from streamtrack.following.solvers.total_variation import best_region
from streamtrack.segmenting.components import connected_pieces
from streamtrack.segmenting.filters import distance_inside, gradient_magnitude, smooth

#: The pixels of perfect likeness that a surface costs off any edge: this share of the object's radius, within limits.
TENSION_PER_RADIUS = 0.3
TENSION_LIMITS = (0.3, 3)
#: The share of that cost which is left on an edge as steep as the painted one.
EDGE_COST = 0.1
#: The share of an edge's saving that depends on its facing the right way.
DIRECTED_SHARE = 0.6
#: The likeness of a neighbour that looks alike, and the gain of a mark, which no surface outweighs.
NEIGHBOUR_LIKENESS = -0.15
MARK_GAIN = 9
ITERATIONS = 40
#: Marks of the outside within this many voxels of marks of the inside hold from the start.
BESIDE = 6
#: A surface lies on an edge where the slope is this share of the painted edge's.
LEAST_SLOPE = 0.65


def carve_steps(
    image: np.ndarray, look: Look, voxel: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the object, of the voxels on an edge, and of those that the object must not take.

    Parameters
    ----------
    image
        (z, y, x) smoothed shades, NaN where they are missing.
    look
        For each slice.
    inside, outside
        The voxels that are marked as the object's, and as not.
    """
    bins = bins_of(image, look.low, look.high)
    tension = np.clip(TENSION_PER_RADIUS * look.radius, *TENSION_LIMITS)
    cost, gain, on_edge = _edge_terms(image, looked_up(look.polarity, bins), look.slope, voxel)
    likeness = looked_up(look.likeness, bins)
    foreign = (((bins == 0) | (bins == BINS - 1)) & (likeness < 0)) | np.isnan(image)
    gain += likeness / tension
    gain[foreign] = -MARK_GAIN
    gain[inside] = MARK_GAIN
    # Only beside the object: further off, marks must leave lookalikes whole, so as to claim them.
    gain[outside & dilated(inside, BESIDE)] = -MARK_GAIN
    alike = _with_inclusions(best_region(gain, cost, likeness > 0, voxel, ITERATIONS), look, bins)
    del likeness

    depth = smooth(distance_inside(alike, voxel, 1.2 * float(look.radius.max()) + 1), 0.7 / voxel)
    own = own_part(alike, depth, inside, outside)
    del depth
    np.minimum(gain, NEIGHBOUR_LIKENESS / tension, out=gain, where=alike & ~own & ~inside)
    gain[outside] = -MARK_GAIN
    found = joined_to(best_region(gain, cost, own, voxel, ITERATIONS), inside)
    found = _with_inclusions(found, look, bins)
    return found, on_edge, foreign & ~found


def _edge_terms(
    image: np.ndarray, polarity: np.ndarray, slope: np.ndarray, voxel: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cost of a surface, a gain that makes it cheaper the right way round than the wrong, and where edges are.

    By the divergence theorem, a reward for the gradient's flux through a surface is a gain in the voxels inside it.
    """
    steepness = gradient_magnitude(image, voxel)
    saving = np.float32(1 - EDGE_COST) * np.square(np.minimum(steepness / slope, 1))
    polarity *= np.float32(DIRECTED_SHARE)
    cost = 1 - saving * (1 - np.abs(polarity))
    cost[np.isnan(image)] = EDGE_COST
    polarity *= saving / (steepness + np.float32(1e-9))
    gain = np.zeros_like(image)
    for axis in range(3):
        flux = polarity * derivative(image, axis, voxel)
        flux[np.isnan(flux)] = 0
        gain -= derivative(flux, axis, voxel)
        # The solver's surface lies between a voxel and the next.
        lines = np.moveaxis(cost, axis, 0)
        lines[:-1] = (lines[:-1] + lines[1:]) / 2
    return cost, gain, steepness > LEAST_SLOPE * slope


def _with_inclusions(mask: np.ndarray, look: Look, bins: np.ndarray) -> np.ndarray:
    """A mask with those of its cavities filled that are mostly of shades which the object may hold."""
    labels, count = connected_pieces(~mask)
    is_cavity = np.ones(count + 1, bool)
    is_cavity[0] = False
    for axis in np.flatnonzero(np.array(mask.shape) > 1):
        is_cavity[labels.take([0, -1], axis)] = False
    if not is_cavity.any():
        return mask
    places = np.nonzero(is_cavity[labels])
    votes = np.bincount(labels[places], look.inclusion[places[0], bins[places]] - 0.5, count + 1)
    return mask | (votes > 0)[labels]

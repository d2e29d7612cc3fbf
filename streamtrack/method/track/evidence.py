"""The evidential field: how likely each candidate is to be a contour, given the previous slice (eq. 5 to 12).

Lengths are in pixels, and slices are one unit apart.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel
from streamtrack._simd.lanes import (
    LANES,
    Index,
    broadcast,
    compress_store,
    exp,
    fma,
    four_bytes,
    indices,
    integers,
    mask_of,
    rint,
    run,
    scattered,
    sqrt,
    tail_load,
    where,
)
from streamtrack.method.detect.candidates import RESPONSE, STRENGTH, VARIANCE, X, Y, vector_at
from streamtrack.method.detect.response import Vector
from streamtrack.method.track.constants import (
    BIRTHS_BY_DENSITY,
    COMMONEST_BIRTHS,
    CURVATURE_VARIANCE,
    EDGE_VARIANCE,
    GREATEST_ODDS,
    KERNEL_RADIUS,
    LONGEST_DISPLACEMENT,
    PROXIMITY_RADIUS,
    PROXIMITY_VARIANCE,
    RAREST_BIRTHS,
    ROUNDING_VARIANCE,
    TANGENT_VARIANCE,
)
from streamtrack.method.track.labels import HardLabels, Pair, agreement, encode_normal, labels_around, orientation

Covariance = tuple[float, float, float]  # yy, yx, xx

#: The rows of a candidate's labels: the one it would take, those near where it came from, and its hard label.
OWN, INHERITED, HARD = range(3)

REACH = LONGEST_DISPLACEMENT + KERNEL_RADIUS
#: Planes of hard labels have this many extra pixels on every side, so that no window needs cutting.
BORDER = REACH + 1
#: Squared deviations from a hard label past which its density no longer falls, which keeps `exp` within its range.
FARTHEST_MISS = 120


class PriorOptions(NamedTuple):
    """The options of the prior, eq. 10."""

    birth_prior: float
    predicts: bool  # hard labels move along the surface; otherwise they stay where they are
    signed: bool  # normals have a polarity, as at steps


def birth_prior(density: float) -> float:
    """The term that eq. 10 lacks. False contours stay a small share of the true ones, and absent if there are none."""
    return min(RAREST_BIRTHS + BIRTHS_BY_DENSITY * density**2, COMMONEST_BIRTHS)


@inline
def displacement(normal: Vector) -> Pair:
    """Eq. 5 and 6: how far the contour has moved since the previous slice."""
    inverse = f32(1) / sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    distance = min(f32(LONGEST_DISPLACEMENT), max(f32(-LONGEST_DISPLACEMENT), -normal[0] * inverse))
    return distance * (normal[1] * inverse), distance * (normal[2] * inverse)


@inline
def displacement_covariance(normal: Vector, variance: Vector) -> Covariance:
    """Eq. 8 and 9: the noise of the response, carried through the Jacobian of the displacement."""
    inverse = f32(1) / (normal[1] * normal[1] + normal[2] * normal[2])
    along_y = normal[1] * inverse
    along_x = normal[2] * inverse
    same = normal[0] * (along_y * along_y - along_x * along_x)  # dDy/dFy, and -dDx/dFx
    cross = f32(2) * normal[0] * along_y * along_x  # dDy/dFx, and dDx/dFy
    return (
        along_y * along_y * variance[0] + same * same * variance[1] + cross * cross * variance[2],
        along_y * along_x * variance[0] + same * cross * (variance[1] - variance[2]),
        along_x * along_x * variance[0] + cross * cross * variance[1] + same * same * variance[2],
    )


@inline
def with_floor(covariance: Covariance, unit: Pair, moved: Pair) -> Covariance:
    """Add the uncertainty that image noise does not cause."""
    unit_y, unit_x = unit
    moved_squared = moved[0] * moved[0] + moved[1] * moved[1]
    extra = ROUNDING_VARIANCE + CURVATURE_VARIANCE * moved_squared - TANGENT_VARIANCE
    return (
        covariance[0] + TANGENT_VARIANCE + extra * unit_y * unit_y,
        covariance[1] + extra * unit_y * unit_x,
        covariance[2] + TANGENT_VARIANCE + extra * unit_x * unit_x,
    )


@inline
def unit_normal(normal: Vector) -> Pair:
    inverse = f32(1) / sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    return normal[1] * inverse, normal[2] * inverse


@inline
def density(miss_y: float, miss_x: float, covariance: Covariance) -> tuple[float, float, float]:
    """Eq. 11; the factor by which it changes to the next pixel along x; and the factor by which that one does."""
    yy, yx, xx = covariance
    inverse = f32(1) / (yy * xx - yx * yx)
    distance = (xx * miss_y * miss_y - f32(2) * yx * miss_y * miss_x + yy * miss_x * miss_x) * inverse
    here = exp(f32(-0.5) * min(f32(FARTHEST_MISS), max(f32(0), distance))) * (f32(0.5 / np.pi) * sqrt(inverse))
    return here, exp((yx * miss_y - yy * (miss_x + f32(0.5))) * inverse), exp(-yy * inverse)


@inline
def mixture(
    hard_labels: HardLabels, centre: Index, radius: float, rest: Pair, covariance: Covariance, unit: Pair, signed: bool
) -> float:
    """Eq. 10, over the hard labels within a radius of the pixel that is `rest` from where a candidate came from."""
    total = broadcast(f32(0))
    for step_y in range(-KERNEL_RADIUS, KERNEL_RADIUS + 1):
        here, factor, bend = density(step_y + rest[0], rest[1] - KERNEL_RADIUS, covariance)
        for first in range(-KERNEL_RADIUS, KERNEL_RADIUS + 1, 4):
            word = four_bytes(hard_labels.pixels, scattered(centre) + (step_y * hard_labels.stride + first))
            for step_x in range(first, first + 4):
                if step_y**2 + step_x**2 <= radius**2:
                    total = fma(agreement((word >> (8 * (step_x - first))) & 255, unit, signed), here, total)
                here = here * factor
                factor = factor * bend
    return total


@inline
def likelihood_ratio(strength: float) -> float:
    """Density of the whitened in-plane response on an edge, over its density in noise (eq. 7)."""
    exponent = f32(0.5) * (f32(1) - f32(1) / EDGE_VARIANCE) * strength * strength
    return exp(min(exponent, f32(60))) / EDGE_VARIANCE


@inline
def posterior(prior: float, ratio: float) -> float:
    """Eq. 12, with the prior given as odds."""
    odds = min(prior * ratio, GREATEST_ODDS)
    return odds / (f32(1) + odds)


@inline
def saturating_strength(prior: float) -> float:
    """The strength from which that prior alone gives the greatest odds."""
    return sqrt(f32(2) * np.log(GREATEST_ODDS * EDGE_VARIANCE / prior) / (f32(1) - f32(1) / EDGE_VARIANCE))


@inline
def motion(normal: Vector, predicts: bool) -> Pair:
    moved = displacement(normal)
    return moved[0] * f32(predicts), moved[1] * f32(predicts)


@inline
def came_from(place: Index, moved: Pair, stride: int) -> Index:
    return place - integers(rint(moved[0])) * stride - integers(rint(moved[1]))


@inline
def evidence_of(
    candidates: np.ndarray, at: Index, place: Index, hard_labels: HardLabels, options: PriorOptions
) -> float:
    normal = vector_at(candidates, RESPONSE, at)
    moved = motion(normal, options.predicts)
    unit = unit_normal(normal)
    covariance = (broadcast(PROXIMITY_VARIANCE), broadcast(f32(0)), broadcast(PROXIMITY_VARIANCE))
    radius = PROXIMITY_RADIUS
    if options.predicts:
        from_noise = displacement_covariance(normal, vector_at(candidates, VARIANCE, at))
        covariance = with_floor(from_noise, unit, moved)
        radius = KERNEL_RADIUS + 0.5
    rest = moved[0] - rint(moved[0]), moved[1] - rint(moved[1])
    source = came_from(place, moved, hard_labels.stride)
    support = mixture(hard_labels, source, radius, rest, covariance, unit, options.signed)
    return posterior(options.birth_prior + support, likelihood_ratio(candidates[STRENGTH][at]))


@lean_kernel
def evidential_field(
    candidates: np.ndarray,
    hard_labels: HardLabels,
    options: PriorOptions,
    queue: np.ndarray,
    places: np.ndarray,
    labels: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Eq. 12 for a table of candidates, given the previous slice's hard labels.

    The last three arrays are written, with an entry for each candidate: its flat index in a plane like the hard
    labels', its labels as rows OWN, INHERITED and HARD, and its probability. `queue` is working space.
    """
    saturating = saturating_strength(options.birth_prior)
    doubtful = i64(0)
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        normal = vector_at(candidates, RESPONSE, at)
        row = integers(candidates[Y][at]) + BORDER
        place = row * hard_labels.stride + integers(candidates[X][at]) + BORDER
        places[at] = place
        labels[OWN][at] = orientation(normal[1:])
        labels[HARD][at] = encode_normal(unit_normal(normal))
        source = came_from(place, motion(normal, options.predicts), hard_labels.stride)
        labels[INHERITED][at] = labels_around(hard_labels, where(mask_of(at), source, place))
        evidence[at] = GREATEST_ODDS / (f32(1) + GREATEST_ODDS)
        doubtful = compress_store(queue, doubtful, indices(at), mask_of(at) & (candidates[STRENGTH][at] < saturating))
    for first in range(0, doubtful, LANES):
        numbers = tail_load(queue, first, doubtful)
        evidence[numbers] = evidence_of(candidates, numbers, places[numbers], hard_labels, options)

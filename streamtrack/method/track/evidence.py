"""The evidential field: how likely each crest is to be a contour, given the previous slice (eq. 5 to 12).

Lengths are in pixels, and slices are one unit apart.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel
from streamtrack._simd.lanes import (
    LANES,
    Index,
    append,
    exp,
    fma,
    four_bytes,
    indices,
    integers,
    live,
    padded,
    rint,
    run,
    spread,
    sqrt,
    where,
)
from streamtrack.method.detect.candidates import RESPONSE, STRENGTH, VARIANCE, X, Y, vector_at
from streamtrack.method.detect.response import Vector
from streamtrack.method.track.labels import Pair, Seeds, agreement, labels_around, orientation, seed_of

Covariance = tuple[float, float, float]  # yy, yx, xx

#: The rows of a crest's labels: the one it would take, those near where it came from, and its seed.
OWN, INHERITED, SEED = range(3)

#: Displacement and its covariance diverge where a surface faces z. The caps keep a label's reach finite, in pixels.
LONGEST_DISPLACEMENT = 8
KERNEL_RADIUS = 3
REACH = LONGEST_DISPLACEMENT + KERNEL_RADIUS
#: Planes of seeds have this many extra pixels on every side, so that no window needs cutting.
BORDER = REACH + 1
#: Variance added to eq. 9 across the contour, for rounding to pixels, and its growth with displacement, for curvature.
ROUNDING_VARIANCE = f32(0.35)
CURVATURE_VARIANCE = f32(0.06)
#: Variance added along the contour, so that the kernels of neighbouring seeds merge into a band.
TANGENT_VARIANCE = f32(2.0)
#: The proximity tracker's round kernel, in pixels squared, and its radius.
PROXIMITY_VARIANCE = f32(1.0)
PROXIMITY_RADIUS = 2.0
#: Variance of an edge's whitened response, against 1 for noise. It sets the strength that continues a contour.
EDGE_VARIANCE = f32(16.0)
#: Prior that a contour starts at a pixel with no support: in an empty stack, and at most, in a crowded one. These
#: need 6.3 and 5.1 noise deviations. Between them it grows with the square of the share of voxels on contours.
RAREST_BIRTHS, COMMONEST_BIRTHS = 1.5e-7, 1e-4
BIRTHS_BY_DENSITY = 1e-2
#: Squared deviations from a seed past which its density no longer falls, which keeps `exp` within its range.
FARTHEST_MISS = 120
#: Odds are cut off here, so that the dictionary can still overrule the strongest response.
GREATEST_ODDS = f32(600)


class Rules(NamedTuple):
    """How the previous slice counts."""

    birth_prior: float
    predicts: bool  # seeds move along the surface; otherwise they stay where they are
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
    along_y, along_x = normal[1] * inverse, normal[2] * inverse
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
    (unit_y, unit_x), moved_squared = unit, moved[0] * moved[0] + moved[1] * moved[1]
    excess = ROUNDING_VARIANCE + CURVATURE_VARIANCE * moved_squared - TANGENT_VARIANCE
    return (
        covariance[0] + TANGENT_VARIANCE + excess * unit_y * unit_y,
        covariance[1] + excess * unit_y * unit_x,
        covariance[2] + TANGENT_VARIANCE + excess * unit_x * unit_x,
    )


@inline
def unit_normal(normal: Vector) -> Pair:
    inverse = f32(1) / sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    return normal[1] * inverse, normal[2] * inverse


@inline
def density(miss_y: float, miss_x: float, covariance: Covariance) -> float:
    """Eq. 11."""
    yy, yx, xx = covariance
    inverse = f32(1) / (yy * xx - yx * yx)
    distance = (xx * miss_y * miss_y - f32(2) * yx * miss_y * miss_x + yy * miss_x * miss_x) * inverse
    return exp(f32(-0.5) * min(f32(FARTHEST_MISS), max(f32(0), distance))) * (f32(0.5 / np.pi) * sqrt(inverse))


@inline
def mixture(
    seeds: Seeds, centre: Index, radius: float, rest: Pair, covariance: Covariance, unit: Pair, signed: bool
) -> float:
    """Eq. 10, over the seeds within a radius of the pixel that is `rest` from where a crest came from."""
    total = spread(f32(0))
    for step_y in range(-KERNEL_RADIUS, KERNEL_RADIUS + 1):
        for first in range(-KERNEL_RADIUS, KERNEL_RADIUS + 1, 4):
            word = four_bytes(seeds.pixels, centre + (step_y * seeds.stride + first))
            for step_x in range(first, first + 4):
                if step_y**2 + step_x**2 <= radius**2:
                    weight = agreement(word >> 8 * (step_x - first) & 255, unit, signed)
                    total = fma(weight, density(step_y + rest[0], step_x + rest[1], covariance), total)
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
def evidence_of(crests: np.ndarray, at: Index, place: Index, seeds: Seeds, rules: Rules) -> float:
    normal = vector_at(crests, RESPONSE, at)
    moved, unit = motion(normal, rules.predicts), unit_normal(normal)
    covariance, radius = (spread(PROXIMITY_VARIANCE), spread(f32(0)), spread(PROXIMITY_VARIANCE)), PROXIMITY_RADIUS
    if rules.predicts:
        from_noise = displacement_covariance(normal, vector_at(crests, VARIANCE, at))
        covariance = with_floor(from_noise, unit, moved)
        radius = KERNEL_RADIUS + 0.5
    rest = moved[0] - rint(moved[0]), moved[1] - rint(moved[1])
    support = mixture(seeds, came_from(place, moved, seeds.stride), radius, rest, covariance, unit, rules.signed)
    return posterior(rules.birth_prior + support, likelihood_ratio(crests[STRENGTH][at]))


@lean_kernel
def weigh(
    crests: np.ndarray,
    seeds: Seeds,
    rules: Rules,
    queue: np.ndarray,
    places: np.ndarray,
    labels: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Write each crest's place in a flat plane like the seeds', its labels, and its probability."""
    saturating, doubtful = saturating_strength(rules.birth_prior), i64(0)
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        normal = vector_at(crests, RESPONSE, at)
        place = places[at] = (integers(crests[Y][at]) + BORDER) * seeds.stride + integers(crests[X][at]) + BORDER
        labels[OWN][at], labels[SEED][at] = orientation(normal[1:]), seed_of(unit_normal(normal))
        source = came_from(place, motion(normal, rules.predicts), seeds.stride)
        labels[INHERITED][at] = labels_around(seeds, where(live(at), source, place))
        evidence[at] = GREATEST_ODDS / (f32(1) + GREATEST_ODDS)
        doubtful = append(queue, doubtful, indices(at), live(at) & (crests[STRENGTH][at] < saturating))
    for first in range(0, doubtful, LANES):
        numbers = padded(queue, first, doubtful)
        evidence[numbers] = evidence_of(crests, numbers, places[numbers], seeds, rules)

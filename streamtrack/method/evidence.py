"""The evidential field: how likely each crest is to be a contour, given the previous slice (eq. 5 to 12).

Lengths are in pixels, and slices are one unit apart. A seed is one byte that holds the in-plane normal of a contour
pixel of the previous slice, four bits a component.
"""

from typing import NamedTuple

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, unsigned

Vector = tuple[float, float, float]
Covariance = tuple[float, float, float]  # yy, yx, xx

BACKGROUND, HORIZONTAL, VERTICAL = range(3)

#: Displacement and its covariance diverge where a surface faces z. The caps keep a label's reach finite, in pixels.
LONGEST_DISPLACEMENT = 8
KERNEL_RADIUS = 3
#: A likely contour also supports the crests that continue it within its slice, for this many pixels.
LONGEST_EXTENSION = 16
REACH = LONGEST_DISPLACEMENT + KERNEL_RADIUS + LONGEST_EXTENSION
#: The strength that such a crest needs, and the agreement of its normal with its neighbour's.
EXTENSION_STRENGTH = f32(2.9)
EXTENSION_AGREEMENT = f32(0.4)
#: Variance added to eq. 9 across the contour, for rounding to pixels, and its growth with displacement, for curvature.
ROUNDING_VARIANCE = f32(0.35)
CURVATURE_VARIANCE = f32(0.06)
#: Variance added along the contour, so that the kernels of neighbouring seeds merge into a band.
TANGENT_VARIANCE = f32(2.0)
#: The proximity tracker's round kernel, in pixels squared, and its radius.
PROXIMITY_VARIANCE = f32(1.0)
PROXIMITY_RADIUS = 2
#: Variance of an edge's whitened response, against 1 for noise. It sets the strength that continues a contour.
EDGE_VARIANCE = f32(16.0)
#: Prior that a contour starts at a pixel with no support: in an empty stack, and at most, in a crowded one. These
#: need 6.2 and 5.1 noise deviations. Between them it grows with the square of the share of voxels on contours.
RAREST_BIRTHS, COMMONEST_BIRTHS = 3e-7, 1e-4
BIRTHS_BY_DENSITY = 1e-2
#: Odds are cut off here, so that the dictionary can still overrule the strongest response.
GREATEST_ODDS = f32(1e3)
#: The seed of a pixel whose normal is not known.
ANY_NORMAL = 0x88


class Rules(NamedTuple):
    """How the previous slice counts."""

    birth_prior: float
    seeded: bool  # it counts at all
    predicts: bool  # seeds move along the surface; otherwise they stay where they are
    signed: bool  # normals have a polarity, as at steps


def birth_prior(density: float) -> float:
    """The term that eq. 10 lacks. False contours stay a small share of the true ones, and absent if there are none."""
    return min(RAREST_BIRTHS + BIRTHS_BY_DENSITY * density**2, COMMONEST_BIRTHS)


@inline
def displacement(normal: Vector) -> tuple[float, float]:
    """Eq. 5 and 6: how far the contour has moved since the previous slice."""
    along_z, along_y, along_x = normal
    length = np.sqrt(along_y * along_y + along_x * along_x)
    distance = min(max(-along_z / length, f32(-LONGEST_DISPLACEMENT)), f32(LONGEST_DISPLACEMENT))
    return distance * along_y / length, distance * along_x / length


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
def with_floor(covariance: Covariance, unit_y: float, unit_x: float, moved_squared: float) -> Covariance:
    """Add the uncertainty that image noise does not cause."""
    excess = ROUNDING_VARIANCE + CURVATURE_VARIANCE * moved_squared - TANGENT_VARIANCE
    return (
        covariance[0] + TANGENT_VARIANCE + excess * unit_y * unit_y,
        covariance[1] + excess * unit_y * unit_x,
        covariance[2] + TANGENT_VARIANCE + excess * unit_x * unit_x,
    )


@inline
def unit_normal(normal: Vector) -> tuple[float, float]:
    length = np.sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    return normal[1] / length, normal[2] / length


@inline
def seed_of(unit_y: float, unit_x: float) -> int:
    return ANY_NORMAL + 16 * int(np.rint(f32(7) * unit_y)) + int(np.rint(f32(7) * unit_x))


@inline
def normal_of(seed: int) -> tuple[float, float]:
    return f32((seed >> 4) - 8) * f32(1 / 7), f32((seed & 15) - 8) * f32(1 / 7)


@inline
def orientation(normal_y: float, normal_x: float) -> int:
    """A contour is horizontal where its normal is more along y than along x."""
    return HORIZONTAL if abs(normal_y) >= abs(normal_x) else VERTICAL


@inline
def agreement(seed: int, unit_y: float, unit_x: float, signed: bool) -> float:
    """A seed's weight for a pixel: the fourth power of the cosine between their normals."""
    seed_y, seed_x = normal_of(seed)
    cosine = seed_y * unit_y + seed_x * unit_x
    squared = f32(0) if signed & (cosine < 0) else cosine * cosine
    return f32(1) if seed == ANY_NORMAL else squared * squared


@inline
def mixture(
    seeds: np.ndarray,
    y: int,
    x: int,
    moved: tuple[float, float],
    covariance: Covariance,
    radius: int,
    unit: tuple[float, float],
    signed: bool,
) -> float:
    """Eq. 10 and 11: the Gaussian kernels of the seeds near where the pixel came from, added up."""
    yy, yx, xx = covariance
    determinant = yy * xx - yx * yx
    centre_y, centre_x = y - int(np.rint(moved[0])), x - int(np.rint(moved[1]))
    total = f32(0)
    for seed_y in range(max(centre_y - radius, 0), min(centre_y + radius + 1, seeds.shape[0])):
        for seed_x in range(max(centre_x - radius, 0), min(centre_x + radius + 1, seeds.shape[1])):
            seed = seeds[unsigned(seed_y), unsigned(seed_x)]
            if seed and (seed_y - centre_y) ** 2 + (seed_x - centre_x) ** 2 <= radius * (radius + 1):
                miss_y, miss_x = f32(y - seed_y) - moved[0], f32(x - seed_x) - moved[1]
                distance = (xx * miss_y * miss_y - f32(2) * yx * miss_y * miss_x + yy * miss_x * miss_x) / determinant
                total += agreement(seed, unit[0], unit[1], signed) * np.exp(f32(-0.5) * distance)
    return total / (f32(2 * np.pi) * np.sqrt(determinant)) if total > 0 else f32(0)


@inline
def likelihood_ratio(strength: float) -> float:
    """Density of the whitened in-plane response on an edge, over its density in noise (eq. 7)."""
    exponent = f32(0.5) * (f32(1) - f32(1) / EDGE_VARIANCE) * strength * strength
    return np.exp(min(exponent, f32(60))) / EDGE_VARIANCE


@inline
def posterior(prior: float, ratio: float) -> float:
    """Eq. 12, with the prior given as odds."""
    odds = min(prior * ratio, GREATEST_ODDS)
    return odds / (f32(1) + odds)


@inline
def extension_evidence(strength: float) -> float:
    """Eq. 12 with the prior that gives even odds, and a little more, at EXTENSION_STRENGTH."""
    return posterior(f32(1.01) / likelihood_ratio(EXTENSION_STRENGTH), likelihood_ratio(strength))


@inline
def in_line(seed: int, neighbour: int, signed: bool) -> bool:
    unit_y, unit_x = normal_of(seed)
    return agreement(neighbour, unit_y, unit_x, signed) > EXTENSION_AGREEMENT


@inline
def inherited_label(seeds: np.ndarray, y: int, x: int) -> int:
    """The label of a seed at or beside a pixel, which picks the dictionary's partition (eq. 3)."""
    for step_y in (0, -1, 1):
        for step_x in (0, -1, 1):
            row, column = unsigned(y + step_y), unsigned(x + step_x)
            if row < seeds.shape[0] and column < seeds.shape[1] and seeds[row, column]:
                seed_y, seed_x = normal_of(seeds[row, column])
                return orientation(seed_y, seed_x)
    return BACKGROUND


@lean_kernel
def weigh(crests: np.ndarray, seeds: np.ndarray, rules: Rules, evidence: np.ndarray, labels: np.ndarray) -> None:
    """Each crest's probability; and in the rows of `labels`, its own label, the one it inherits, and its seed."""
    for i in range(len(crests)):
        crest = crests[i]
        normal = crest.response[0], crest.response[1], crest.response[2]
        unit = unit_normal(normal)
        moved = displacement(normal) if rules.predicts else (f32(0), f32(0))
        ratio, prior = likelihood_ratio(crest.strength), rules.birth_prior
        if rules.seeded and prior * ratio < GREATEST_ODDS:  # otherwise no support could add to it
            covariance, radius = (PROXIMITY_VARIANCE, f32(0), PROXIMITY_VARIANCE), PROXIMITY_RADIUS
            if rules.predicts:
                covariance = displacement_covariance(normal, (crest.variance[0], crest.variance[1], crest.variance[2]))
                covariance = with_floor(covariance, unit[0], unit[1], moved[0] ** 2 + moved[1] ** 2)
                radius = KERNEL_RADIUS
            prior += mixture(seeds, crest.y, crest.x, moved, covariance, radius, unit, rules.signed)
        evidence[i] = posterior(prior, ratio)
        labels[0, i] = orientation(normal[1], normal[2])
        origin_y, origin_x = crest.y - int(np.rint(moved[0])), crest.x - int(np.rint(moved[1]))
        labels[1, i] = inherited_label(seeds, origin_y, origin_x) if rules.seeded else BACKGROUND
        labels[2, i] = seed_of(unit[0], unit[1])


@lean_kernel
def extend(
    crests: np.ndarray, seeds: np.ndarray, signed: bool, places: np.ndarray, queue: np.ndarray, evidence: np.ndarray
) -> None:
    """Lift doubtful crests that continue a likely contour within the slice, a pixel a round.

    `seeds` has each crest's own seed, and `places` is a plane of crest numbers from 1, with an extra pixel all round.
    """
    waiting = 0
    for i in range(len(crests)):
        queue[waiting] = i
        waiting += (evidence[i] <= 0.5) & (crests[i].strength > EXTENSION_STRENGTH)
    done = lifted = 0
    for k in range(waiting):  # the first round looks outward from the doubtful, which are the fewer
        i = queue[k]
        for step in range(9):
            other = places[crests[i].y + step // 3, crests[i].x + step % 3] - 1
            if other >= 0 and evidence[other] > 0.5 and in_line(seeds[i], seeds[other], signed):
                queue[lifted] = i
                lifted += 1
                break
    for i in queue[:lifted]:
        evidence[i] = extension_evidence(crests[i].strength)
    for _ in range(1, LONGEST_EXTENSION):
        front, done = queue[done:lifted], lifted
        for i in front:
            for step in range(9):
                other = places[crests[i].y + step // 3, crests[i].x + step % 3] - 1
                doubtful = other >= 0 and evidence[other] <= 0.5 and crests[other].strength > EXTENSION_STRENGTH
                if doubtful and in_line(seeds[other], seeds[i], signed):
                    evidence[other], queue[lifted] = extension_evidence(crests[other].strength), other
                    lifted += 1

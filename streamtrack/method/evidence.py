"""The evidential field: how likely each crest is to be a contour, given the previous slice (eq. 5 to 12).

Lengths are in pixels, and slices are one unit apart. A seed is one byte that holds the in-plane normal of a contour
pixel of the previous slice, four bits a component.
"""

from typing import NamedTuple

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, trailing_zeros, unsigned

Vector = tuple[float, float, float]
Pair = tuple[float, float]  # y, x
Covariance = tuple[float, float, float]  # yy, yx, xx

BACKGROUND, HORIZONTAL, VERTICAL = range(3)
#: The rows of a crest's labels: the one it would take, those near where it came from, and its seed.
OWN, INHERITED, SEED = range(3)

#: Displacement and its covariance diverge where a surface faces z. The caps keep a label's reach finite, in pixels.
LONGEST_DISPLACEMENT = 8
KERNEL_RADIUS = 3
#: Planes of seeds have this many extra pixels on every side, so that no window needs cutting.
BORDER = LONGEST_DISPLACEMENT + KERNEL_RADIUS + 1
#: A likely contour also supports the crests that continue it within its slice: for this many pixels, with a prior
#: that makes 2.8 deviations just likely, and as long as their normals agree this well. Relaxation settles the rest.
LONGEST_EXTENSION = 16
EXTENSION_PRIOR = f32(0.42)
EXTENSION_AGREEMENT = f32(0.4)
REACH = LONGEST_DISPLACEMENT + KERNEL_RADIUS + LONGEST_EXTENSION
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
#: need 6.3 and 5.1 noise deviations. Between them it grows with the square of the share of voxels on contours.
RAREST_BIRTHS, COMMONEST_BIRTHS = 1.5e-7, 1e-4
BIRTHS_BY_DENSITY = 1e-2
#: Odds are cut off here, so that the dictionary can still overrule the strongest response.
GREATEST_ODDS = f32(600)
#: The seed of a pixel whose normal is not known.
ANY_NORMAL = 0x88
#: The label of each seed, as a bit.
_SEEDS = np.arange(256)
LABEL_OF = np.where(abs(_SEEDS // 16 - 8) >= abs(_SEEDS % 16 - 8), HORIZONTAL, VERTICAL).astype(np.uint8) * (_SEEDS > 0)

#: For finding the seeds among eight pixels at once: all but each byte's top bit, and the factor that gathers the top
#: bits in one byte.
LOW_BITS, HIGH_BITS_TO_BYTE = np.uint64(0x7F7F7F7F7F7F7F7F), np.uint64(0x0002040810204081)


def _disc(radius: float) -> np.uint64:
    """A round window about pixel (KERNEL_RADIUS, KERNEL_RADIUS), as a mask of 8 x 8 bits."""
    inside = np.hypot(*np.indices((8, 8)) - KERNEL_RADIUS) <= radius
    return np.packbits(inside, bitorder="little").view("<u8")[0]


TOUCHING, PROXIMITY_WINDOW, KERNEL_WINDOW = _disc(1.5), _disc(PROXIMITY_RADIUS), _disc(KERNEL_RADIUS + 0.5)


class Seeds(NamedTuple):
    """A plane of seeds with its border, flat."""

    pixels: np.ndarray
    words: np.ndarray  # the eight pixels from each one on, as a number
    stride: int  # pixels from one row to the next

    @classmethod
    def over(cls, plane: np.ndarray) -> "Seeds":
        return cls(plane.ravel(), np.ndarray(plane.size - 7, "<u8", plane, strides=(1,)), plane.shape[1])


class Rules(NamedTuple):
    """How the previous slice counts."""

    birth_prior: float
    predicts: bool  # seeds move along the surface; otherwise they stay where they are
    signed: bool  # normals have a polarity, as at steps


def birth_prior(density: float) -> float:
    """The term that eq. 10 lacks. False contours stay a small share of the true ones, and absent if there are none."""
    return min(RAREST_BIRTHS + BIRTHS_BY_DENSITY * density**2, COMMONEST_BIRTHS)


@inline
def displacement(normal: Vector) -> tuple[float, float]:
    """Eq. 5 and 6: how far the contour has moved since the previous slice."""
    inverse = f32(1) / np.sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    distance = min(max(-normal[0] * inverse, f32(-LONGEST_DISPLACEMENT)), f32(LONGEST_DISPLACEMENT))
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
    inverse = f32(1) / np.sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    return normal[1] * inverse, normal[2] * inverse


@inline
def seed_of(unit: Pair) -> int:
    return ANY_NORMAL + 16 * int(np.rint(f32(7) * unit[0])) + int(np.rint(f32(7) * unit[1]))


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
def density(miss_y: float, miss_x: float, covariance: Covariance) -> float:
    """Eq. 11."""
    yy, yx, xx = covariance
    inverse = f32(1) / (yy * xx - yx * yx)
    distance = (xx * miss_y * miss_y - f32(2) * yx * miss_y * miss_x + yy * miss_x * miss_x) * inverse
    return np.exp(f32(-0.5) * distance) * (f32(0.5 / np.pi) * np.sqrt(inverse))


@inline
def seeds_near(seeds: Seeds, centre: int, window: np.uint64) -> np.uint64:
    """A bit for each seed in a window about a pixel: byte k of the mask is row k of it."""
    mask = np.uint64(0)
    for row in range(2 * KERNEL_RADIUS + 1):
        word = seeds.words[unsigned(centre + (row - KERNEL_RADIUS) * seeds.stride - KERNEL_RADIUS)]
        nonzero = (word | ((word & LOW_BITS) + LOW_BITS)) & ~LOW_BITS
        mask |= nonzero * HIGH_BITS_TO_BYTE >> np.uint64(56) << np.uint64(8 * row)
    return mask & window


@inline
def mixture(
    seeds: Seeds,
    centre: int,
    mask: np.uint64,
    rest: Pair,
    covariance: Covariance,
    unit: Pair,
    signed: bool,
    enough: float,
) -> float:
    """Eq. 10, until it is enough, over the masked seeds around the pixel `rest` from where a crest came from."""
    total = f32(0)
    while mask and total < enough:
        bit = np.int64(trailing_zeros(mask))
        step_y, step_x = (bit >> 3) - KERNEL_RADIUS, (bit & 7) - KERNEL_RADIUS
        weight = agreement(seeds.pixels[unsigned(centre + step_y * seeds.stride + step_x)], unit[0], unit[1], signed)
        total += weight * density(f32(step_y) + rest[0], f32(step_x) + rest[1], covariance)
        mask &= mask - np.uint64(1)
    return total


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
def saturating_strength(prior: float) -> float:
    """The strength from which that prior alone gives the greatest odds."""
    return np.sqrt(f32(2) * np.log(GREATEST_ODDS * EDGE_VARIANCE / prior) / (f32(1) - f32(1) / EDGE_VARIANCE))


@inline
def inherited_labels(seeds: Seeds, centre: int) -> int:
    """The labels at and beside a pixel, as bits. They pick the dictionary's partition (eq. 3)."""
    labels = 0
    for step_y in range(-1, 2):
        for step_x in range(-1, 2):
            labels |= LABEL_OF[seeds.pixels[unsigned(centre + step_y * seeds.stride + step_x)]]
    return labels


@inline
def motion(crest: np.recarray, predicts: bool) -> tuple[Vector, Pair]:
    normal = crest.response[0], crest.response[1], crest.response[2]
    moved = displacement(normal)
    return normal, (moved[0] * f32(predicts), moved[1] * f32(predicts))


@inline
def came_from(place: int, moved: Pair, stride: int) -> int:
    return place - int(np.rint(moved[0])) * stride - int(np.rint(moved[1]))


@inline
def evidence_of(crest: np.recarray, place: int, seeds: Seeds, rules: Rules) -> float:
    normal, moved = motion(crest, rules.predicts)
    centre, ratio = came_from(place, moved, seeds.stride), likelihood_ratio(crest.strength)
    mask = seeds_near(seeds, centre, KERNEL_WINDOW if rules.predicts else PROXIMITY_WINDOW)
    if not mask:
        return posterior(rules.birth_prior, ratio)
    unit, covariance = unit_normal(normal), (PROXIMITY_VARIANCE, f32(0), PROXIMITY_VARIANCE)
    if rules.predicts:
        from_noise = displacement_covariance(normal, (crest.variance[0], crest.variance[1], crest.variance[2]))
        covariance = with_floor(from_noise, unit[0], unit[1], moved[0] ** 2 + moved[1] ** 2)
    rest = moved[0] - np.rint(moved[0]), moved[1] - np.rint(moved[1])
    support = mixture(seeds, centre, mask, rest, covariance, unit, rules.signed, GREATEST_ODDS / ratio)
    return posterior(rules.birth_prior + support, ratio)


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
    saturating, doubtful = saturating_strength(rules.birth_prior), 0
    for i in range(len(crests)):
        crest = crests[i]
        normal, moved = motion(crest, rules.predicts)
        places[i] = (crest.y + BORDER) * seeds.stride + crest.x + BORDER
        labels[OWN, i], labels[SEED, i] = orientation(normal[1], normal[2]), seed_of(unit_normal(normal))
        labels[INHERITED, i] = inherited_labels(seeds, came_from(places[i], moved, seeds.stride))
        evidence[i] = GREATEST_ODDS / (f32(1) + GREATEST_ODDS)
        queue[unsigned(doubtful)] = i  # for a loop of their own, so that this one has no branch to mispredict
        doubtful += crest.strength < saturating
    for number in queue[:doubtful]:
        evidence[number] = evidence_of(crests[number], places[number], seeds, rules)


@inline
def in_line(seed: int, neighbour: int, signed: bool) -> bool:
    unit_y, unit_x = normal_of(seed)
    return (neighbour != 0) & (agreement(neighbour, unit_y, unit_x, signed) > EXTENSION_AGREEMENT)


@lean_kernel
def extend(
    crests: np.ndarray,
    places: np.ndarray,
    labels: np.ndarray,
    signed: bool,
    likely: Seeds,
    numbers: np.ndarray,
    queues: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Lift doubtful crests that continue a likely contour within the slice, a pixel a round.

    `likely` comes empty, and gets the likely crests' seeds. `numbers` is a plane of zeros like it, and is left so.
    """
    stride, seeds, waiting, done, lifted = likely.stride, labels[SEED], 0, 0, 0
    doubtful, queue = queues[0], queues[1]
    around = -stride - 1, -stride, -stride + 1, -1, 1, stride - 1, stride, stride + 1
    for i in range(len(crests)):
        likely.pixels[unsigned(places[i])] = seeds[i] * (evidence[i] > 0.5)
        doubtful[unsigned(waiting)] = i
        waiting += evidence[i] <= 0.5
    for i in doubtful[:waiting]:  # the first round looks outward from the doubtful, which are the fewer
        touches = False
        if seeds_near(likely, places[i], TOUCHING):
            for step in around:
                touches |= in_line(seeds[i], likely.pixels[unsigned(places[i] + step)], signed)
        numbers[unsigned(places[i])] = 0 if touches else i + 1
        queue[unsigned(lifted)] = i
        lifted += touches
    for _ in range(1, LONGEST_EXTENSION):
        front, done = queue[done:lifted], lifted
        for i in front:
            for step in around:
                other = numbers[unsigned(places[i] + step)] - 1
                if other >= 0 and in_line(seeds[other], seeds[i], signed):
                    numbers[unsigned(places[other])], queue[lifted] = 0, other
                    lifted += 1
    for i in doubtful[:waiting]:
        numbers[unsigned(places[i])] = 0
    for i in queue[:lifted]:
        evidence[i] = max(evidence[i], posterior(EXTENSION_PRIOR, likelihood_ratio(crests[i].strength)))

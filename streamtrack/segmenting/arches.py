"""How many phases there are, and the levels between them, from the gradient at each intensity.

Plotted against intensity, the gradient is low inside each phase and arches over each surface between two (Kindlmann
and Durkin). Unlike a histogram, that does not depend on how much of a phase there is, and for noise it is flat.
"""

from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamtrack.segmenting.filters import otsu_threshold

#: The curve is this quantile of the gradient in bins of intensity, which are joined until they hold enough readings.
QUANTILE = 0.25
BINS = 64
LEAST_READINGS = 30
#: This share of the highest arch is added to the curve, so that ratios hold where there is no noise.
FLOOR = 0.02
#: An arch stands this many times as high as the valleys beside it, and more by this over the root of their readings.
LEAST_ARCH = 1.2
CHANCE = 1.2
#: A valley between two arches is a phase only if it is this many times as populous as each of them.
LEAST_CROWDING = 1.2
#: A phase too thin to have an inside shows as an end of the curve that is this many times as high as the last valley.
THIN_RISE = 3.0
#: It has at least this share of the readings, and this share of the greatest contrast between the other phases.
THIN_SHARE = 0.002
THIN_CONTRAST = 0.4
#: A threshold lies halfway between two levels. But blur dims a thin phase, whose valley is this many times as high as
#: its neighbour's. Then it lies at the top of the arch, found by this power of its heights, between these shares.
THIN_VALLEY = 2.5
TOP_POWER = 6
THIN_THRESHOLDS = (0.2, 0.8)
#: Rounds of Lloyd's algorithm, and the readings that it takes.
ROUNDS = 3
SETTLED = 20_000


class Arches(NamedTuple):
    """Phases in rising order.

    Attributes
    ----------
    levels, thresholds
        The typical intensity of each, and the intensities between them.
    clarity
        The height of the lowest arch over the lower valley beside it; 1 for a single phase.
    """

    levels: np.ndarray
    thresholds: np.ndarray
    clarity: float


class _Curve(NamedTuple):
    intensities: np.ndarray
    heights: np.ndarray
    counts: np.ndarray
    densities: np.ndarray


def find_arches(values: np.ndarray, gradients: np.ndarray, outlying: float, count: int | None = None) -> Arches:
    """The phases of readings in random order, of which a share at each end is `outlying`; `count` of them, if given."""
    low, high = np.quantile(values, [outlying, 1 - outlying])
    inside = (values >= low) & (values <= high)
    values = values[inside]
    gradients = gradients[inside]
    if low == high or not gradients.any():
        return Arches(np.array([low]), np.empty(0), 1.0)
    curve = _curve(values, gradients)
    valleys = _with_thin_ends(curve, _valleys(curve, count))
    if count:
        valleys = _as_many_as(count, valleys, curve)
    levels = settled_levels(values[:SETTLED], gradients[:SETTLED], curve.intensities[valleys])
    rises = [curve.heights[a : b + 1].max() / curve.heights[[a, b]].min() for a, b in pairwise(valleys)]
    thresholds = halfway(levels)
    for place, (first, last) in enumerate(pairwise(valleys)):
        if curve.heights[[first, last]].max() >= THIN_VALLEY * curve.heights[[first, last]].min():
            lower, upper = levels[place : place + 2]
            thresholds[place] = lower + (upper - lower) * np.clip(
                (_top(curve, first, last) - lower) / (upper - lower), *THIN_THRESHOLDS
            )
    return Arches(levels, thresholds, float(min(rises, default=1.0)))


def settled_levels(values: np.ndarray, gradients: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The mean of each phase's flat parts, by Lloyd's algorithm from some levels."""
    for _ in range(ROUNDS):
        phases = np.searchsorted(halfway(levels), values)
        weights = np.square(plateau_weights(gradients, phases))
        totals = np.bincount(phases, weights, len(levels))
        levels = np.divide(np.bincount(phases, weights * values, len(levels)), totals, levels.copy(), where=totals > 0)
    return levels


def plateau_weights(gradients: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Weights near 1 for the flattest readings of each phase, and near 0 on its edges."""
    weights = np.empty(len(gradients), np.float32)
    least = FLOOR * gradients.mean() + 1e-20
    for phase in range(phases.max() + 1):
        own = phases == phase
        if own.any():
            weights[own] = 1 / (1 + np.square(gradients[own] / (np.median(gradients[own]) + least)))
    return weights


def _curve(values: np.ndarray, gradients: np.ndarray) -> _Curve:
    width = np.ptp(values) / BINS
    bins = np.minimum((values - values.min()) / width, BINS - 1).astype(np.uint8)
    order = np.argsort(bins, kind="stable")
    ends = np.cumsum(np.bincount(bins, minlength=BINS))
    cuts = [(0, 0)]  # the bin and the reading at which each joined bin starts
    for number, end in enumerate(ends[:-1].tolist(), 1):
        if min(end - cuts[-1][1], len(values) - end) >= LEAST_READINGS:
            cuts.append((number, end))
    rows = []
    for (first_bin, start), (last_bin, stop) in pairwise([*cuts, (BINS, len(values))]):
        members = order[start:stop]
        rank = int(QUANTILE * len(members))
        height = np.partition(gradients[members], rank)[rank]
        rows.append((values[members].mean(), height, len(members), len(members) / (last_bin - first_bin)))
    intensities, heights, counts, densities = np.array(rows).T
    return _Curve(intensities, heights + FLOOR * max(heights.max(), gradients.mean()), counts, densities)


def _top(curve: _Curve, first: int, last: int) -> float:
    """The intensity at which the edges between two valleys are steepest."""
    weights = (curve.heights / curve.heights[first : last + 1].max()) ** TOP_POWER * (curve.counts / curve.densities)
    return float(np.average(curve.intensities[first : last + 1], weights=weights[first : last + 1]))


def _valleys(curve: _Curve, at_most: int | None) -> list[int]:
    """The bins at the bottom of the valleys that are parted by true arches. The least prominent go first."""
    valleys = list(range(len(curve.heights)))
    prominence = cache(partial(_prominence, curve))
    while len(valleys) > 1:
        margins = [*map(prominence, valleys, valleys[1:])]
        weakest = int(np.argmin(margins))
        if margins[weakest] > 0 and len(valleys) <= (at_most or BINS):
            break
        valleys.remove(max(valleys[weakest : weakest + 2], key=curve.heights.__getitem__))
    crowded = [
        middle
        for before, middle, after in zip(valleys, valleys[1:], valleys[2:], strict=False)
        if curve.densities[middle] >= LEAST_CROWDING * _emptiest_beside(curve, before, middle, after)
    ]
    return sorted({valleys[0], *crowded, valleys[-1]})


def _prominence(curve: _Curve, first: int, second: int) -> float:
    """By how much, as a logarithm, the arch between two valleys is higher than it has to be."""
    top = first + int(curve.heights[first : second + 1].argmax())
    valley = max(first, second, key=curve.heights.__getitem__)
    rise = np.log(curve.heights[top] / curve.heights[valley])
    if rise == 0:
        return -np.inf
    return float(rise - np.log(LEAST_ARCH) - CHANCE * (curve.counts[[top, valley]] ** -0.5).sum())


def _emptiest_beside(curve: _Curve, before: int, middle: int, after: int) -> float:
    return float(max(curve.densities[before + 1 : middle].min(), curve.densities[middle + 1 : after].min()))


def _with_thin_ends(curve: _Curve, valleys: list[int]) -> list[int]:
    """Add a phase at each end where the curve stays high, as for vessels or cracks."""
    least_contrast = THIN_CONTRAST * np.diff(curve.intensities[valleys]).max(initial=0)
    ends = []
    for valley, end in ((valleys[0], 0), (valleys[-1], len(curve.heights) - 1)):
        contrast = abs(curve.intensities[end] - curve.intensities[valley])
        outer = abs(curve.intensities - curve.intensities[end]) <= contrast / 2
        is_steep = np.median(curve.heights[outer]) >= THIN_RISE * curve.heights[valley]
        if is_steep and contrast >= least_contrast and curve.counts[outer].sum() >= THIN_SHARE * curve.counts.sum():
            ends.append(end)
    return sorted({*valleys, *ends})


def _as_many_as(count: int, valleys: list[int], curve: _Curve) -> list[int]:
    """Drop the least populous phases, or split the most spread out by Otsu's method, until there are `count`."""
    valleys = list(valleys)
    while len(valleys) != count:
        owners = np.searchsorted(halfway(np.array(valleys)), np.arange(len(curve.counts)))
        if len(valleys) > count:
            del valleys[np.bincount(owners, curve.counts).argmin()]
            continue
        flat = curve.counts / curve.heights
        spread = np.bincount(owners, flat * np.square(curve.intensities - curve.intensities[valleys][owners]))
        bins = np.flatnonzero(owners == spread.argmax())
        if len(bins) < 2:
            break
        members = np.repeat(bins, np.ceil(1000 * flat[bins] / flat[bins].max()).astype(int))
        upper = members > otsu_threshold(members)
        valleys[spread.argmax() : spread.argmax() + 1] = [round(members[side].mean()) for side in (~upper, upper)]
    return valleys


def halfway(levels: np.ndarray) -> np.ndarray:
    return (levels[1:] + levels[:-1]) / 2

"""Noise as a function of intensity, from readings of the mixed derivative on a fine scale.

A surface barely excites that derivative, and in noise it is independent of the gradient and the intensity. So it is
read where a coarser filter sees no structure, and sorted by intensity.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamtrack.method.calibrate.constants import (
    DISTINCT_ERRORS,
    ENOUGH_READINGS,
    LEAST_READINGS,
    NOISE_ACTIVITY,
    OUTLIER_DEVIATIONS,
    QUIET_SHARE,
    QUIETEST_SHARE,
    RARE_ACTIVITY,
    RISING_FACTOR,
    STEEPEST_RISE,
    VALLEY_FACTOR,
)
from streamtrack.method.calibrate.readings import Readings

#: Intensities are first cut into this many ranges of equal width, and this many of equal population.
EVEN_RANGES = 12
POPULATED_RANGES = 6
#: Intensities are rare beyond this share of the quiet readings, at either end.
RARE_SHARE = 0.005
#: A rising trend is continued for this many spans of intensity.
EXTRAPOLATED_SPANS = 8


class NoiseCurve(NamedTuple):
    """The variance of a voxel's noise at some intensities, in rising order. Both are in spans."""

    levels: np.ndarray
    variances: np.ndarray

    @property
    def has_valley(self) -> bool:
        """No detector's noise has one. It comes from tiles of different noise, whose intensities overlap."""
        from_left = np.maximum.accumulate(self.variances)
        from_right = np.maximum.accumulate(self.variances[::-1])[::-1]
        return bool((np.minimum(from_left, from_right) > VALLEY_FACTOR**2 * self.variances).any())

    def at(self, levels: np.ndarray) -> np.ndarray:
        return np.interp(levels, self.levels, self.variances)

    def scaled(self, factor: float, least: float) -> "NoiseCurve":
        """The curve of noise whose deviation is that many times larger, and at least `least`."""
        return NoiseCurve(self.levels, np.maximum(self.variances * factor**2, least**2))

    def extrapolated(self) -> "NoiseCurve":
        """A rising trend, as photon noise has, continued to brighter things than the samples held."""
        levels, variances = self
        if variances[0] > RISING_FACTOR**2 * variances[-1]:  # the intensities are inverted
            mirrored = NoiseCurve(-levels[::-1], variances[::-1]).extrapolated()
            return NoiseCurve(-mirrored.levels[::-1], mirrored.variances[::-1])
        if variances[-1] > RISING_FACTOR**2 * variances[0] and levels[-1] > levels[0]:
            rise = EXTRAPOLATED_SPANS * (variances[-1] - variances[0]) / (levels[-1] - levels[0])
            return NoiseCurve(np.r_[levels, levels[-1] + EXTRAPOLATED_SPANS], np.r_[variances, variances[-1] + rise])
        return self


def clipped_std(values: np.ndarray) -> float:
    """The standard deviation about zero, by sigma clipping."""
    squares = values.astype(float) ** 2
    variance = squares.mean()
    for _ in range(3):
        variance = squares[squares <= OUTLIER_DEVIATIONS**2 * variance].mean()
    return math.sqrt(variance)


def noise_curve(mixed: np.ndarray, guide: Readings, least: float) -> NoiseCurve:
    """The curve of a fine mixed derivative, away from the structure that a coarser filter shows at the same sites."""
    order = np.argsort(guide.level)
    mixed = mixed[order]
    guide = guide.at(order)
    curve = _by_level(guide.level, mixed).scaled(1, least)
    shares = np.clip([QUIETEST_SHARE, QUIET_SHARE], min(2 * ENOUGH_READINGS / len(mixed), 1), 1)
    for _ in range(3):  # as an intensity's estimate falls, more of what inflated it shows as structure
        activity = guide.activity / curve.at(guide.level)
        quiet = activity <= np.clip(NOISE_ACTIVITY, *np.quantile(activity, shares))
        common = np.quantile(guide.level[quiet], [RARE_SHARE, 1 - RARE_SHARE])
        quiet |= (activity <= RARE_ACTIVITY) & (guide.level.clip(*common) != guide.level)
        curve = _by_level(guide.level[quiet], mixed[quiet]).scaled(1, least)
    return curve


class _Range(NamedTuple):
    readings: int
    level: float
    variance: float


def _by_level(levels: np.ndarray, mixed: np.ndarray) -> NoiseCurve:
    """Estimates for ranges of some sorted levels. Neighbours are pooled until each has its own, reliable estimate."""
    even = np.searchsorted(levels, np.linspace(levels[0], levels[-1], EVEN_RANGES + 1)[1:-1])
    populated = np.linspace(0, len(levels), POPULATED_RANGES + 1).round().astype(int)
    ranges = [
        _Range(stop - start, levels[start:stop].mean(dtype=float), clipped_std(mixed[start:stop]) ** 2)
        for start, stop in pairwise(np.union1d(even, populated).tolist())
    ]
    while doubtful := [at for at, pair in enumerate(pairwise(ranges)) if _alike(*pair)]:
        at = min(doubtful, key=lambda at: ranges[at].readings + ranges[at + 1].readings)
        ranges[at : at + 2] = [_pooled(ranges[at : at + 2])]
    commonest = max(ranges)
    ranges = [each for each in ranges if _is_plausible(each, commonest)]
    return NoiseCurve(np.array([each.level for each in ranges]), np.array([each.variance for each in ranges]))


def _is_plausible(other: _Range, commonest: _Range) -> bool:
    """Whether a range's variance can be noise. That of a rare one rises no faster than it does among few photons."""
    rise = STEEPEST_RISE * math.sqrt(commonest.variance) * abs(other.level - commonest.level)
    return other.readings >= 10 * ENOUGH_READINGS or other.variance <= VALLEY_FACTOR**2 * commonest.variance + rise


def _alike(lower: _Range, upper: _Range) -> bool:
    """Whether one of two ranges has too few readings to be told from the other."""
    fewer = min(lower.readings, upper.readings)
    ratio = (upper.variance + 1e-30) / (lower.variance + 1e-30)
    errors = abs(math.log(ratio)) / math.sqrt(2 / lower.readings + 2 / upper.readings)
    return fewer < LEAST_READINGS or (fewer < ENOUGH_READINGS and errors < DISTINCT_ERRORS)


def _pooled(pair: Sequence[_Range]) -> _Range:
    readings = [each.readings for each in pair]
    _, level, variance = np.average(pair, axis=0, weights=readings)
    return _Range(sum(readings), level, variance)

"""Measure the noise that the filters see, in samples that may be full of structure.

The probe is the mixed derivative along all three axes. A surface barely excites it, least of all on a fine scale, and
in noise it is independent of the gradient and the intensity. So it is read on a fine scale, where the working scale's
gradient is weak, and sorted by intensity. A model of the noise's grain carries it over to the working scale, where it
is checked.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method.taps import STENCILS, axis_gains, passed_variance

#: Voxels that are read, in all samples together.
READINGS = 60_000
#: Share of the readings, those with the weakest gradient, that noise is measured on.
QUIET_SHARE = 0.3
#: Readings that one estimate needs: its error is then about 4%.
ENOUGH = 400
#: Readings beyond this many deviations are taken for structure.
OUTLIER = 4.0
#: The grains that are told apart, in voxels. A sampled Gaussian narrower than 0.3 is no blur at all.
GRAINS = np.r_[0, np.arange(0.3, 3.01, 0.1)]
#: Noise that rises across the sampled intensities by this factor goes on rising, for this many times their range.
RISING = 1.15
EXTRAPOLATION = 4


class Readings(NamedTuple):
    """Filter responses at the sites, each over the deviation that unit white noise would give it there."""

    level: np.ndarray  # the smoothed intensity, as it is
    in_plane: np.ndarray  # squared gradient
    along_z: np.ndarray
    probe: np.ndarray

    def at(self, chosen: np.ndarray) -> "Readings":
        return Readings(*(values[chosen] for values in self))


class Sites:
    """Evenly scattered voxels of some samples of one shape."""

    def __init__(self, count: int, shape: Sequence[int]) -> None:
        total = count * math.prod(shape)
        spread = np.arange(min(READINGS, total)) * max(total / READINGS, 1)
        jitter = np.random.default_rng(0).random(len(spread)) * (total / len(spread) - 1)
        self.shape, self.voxels = tuple(shape), np.unravel_index((spread + jitter).astype(int), (count, *shape))
        padded = [size + 2 for size in shape]
        self.strides = padded[1] * padded[2], padded[2], 1
        self.flat = np.ravel_multi_index(self.voxels, (count, *padded)) + sum(self.strides)
        self.uses_z = shape[0] > 2

    def read(self, smoothed: np.ndarray, sigmas: Sequence[float]) -> Readings:
        """Read the samples, stacked and smoothed with one extra voxel on every side."""
        values, (z, y, x) = smoothed.ravel(), self.strides
        level_z, slope_z, level_y, slope_y, level_x, slope_x = (
            np.maximum(axis_gains(sigma, size)[order], 1e-12)[at]
            for sigma, size, at in zip(sigmas, self.shape, self.voxels[1:], strict=True)
            for order in (0, 1)
        )
        rise_z, rise_y, rise_x = ((values[self.flat + step] - values[self.flat - step]) ** 2 / 4 for step in (z, y, x))
        return Readings(
            values[self.flat],
            (rise_y / (slope_y * level_x) + rise_x / (level_y * slope_x)) / level_z,
            rise_z / (slope_z * level_y * level_x),
            self.twist(values, self.flat) / np.sqrt((slope_z if self.uses_z else level_z) * slope_y * slope_x),
        )

    def twist(self, values: np.ndarray, flat: np.ndarray) -> np.ndarray:
        z, y, x = self.strides

        def in_plane(at: np.ndarray) -> np.ndarray:
            return (values[at + y + x] - values[at + y - x] - values[at - y + x] + values[at - y - x]) / 4

        return (in_plane(flat + z) - in_plane(flat - z)) / 2 if self.uses_z else in_plane(flat)

    def grain(self, smoothed: np.ndarray, sigmas: Sequence[float], chosen: np.ndarray) -> tuple[float, ...]:
        """The blur of the noise along each axis, from how little the probe changes from one voxel to the next."""
        grains, values, step = [0.0] * 3, smoothed.ravel(), np.array([-1.0, 1.0])
        for axis in range(0 if self.uses_z else 1, 3):
            at = self.voxels[1 + axis]
            flat = self.flat[chosen & (at > 1) & (at < self.shape[axis] - 3)]
            probe = self.twist(values, flat)
            if len(flat) >= ENOUGH and (size := deviation(probe)):
                change = deviation(self.twist(values, flat + self.strides[axis]) - probe) / size
                expected = [
                    passed_variance(sigmas[axis], g, STENCILS[1], step) / passed_variance(sigmas[axis], g, STENCILS[1])
                    for g in GRAINS[::-1]
                ]
                grains[axis] = float(np.interp(change**2, expected, GRAINS[::-1]))
        return tuple(grains)


def deviation(values: np.ndarray) -> float:
    """Standard deviation about zero, passing over outliers."""
    squares = values.astype(float) ** 2
    variance = squares.mean()
    for _ in range(3):
        variance = squares[squares <= OUTLIER**2 * variance].mean()
    return math.sqrt(variance)


def quietest(slopes: np.ndarray) -> np.ndarray:
    return slopes <= np.quantile(slopes, QUIET_SHARE)


def grain_gain(sigmas: Sequence[float], grain: Sequence[float], orders: Sequence[int]) -> float:
    """The variance of a derivative, of these orders along z, y and x, in grainy noise over that in white noise."""
    return math.prod(
        passed_variance(sigma, blur, STENCILS[order]) / passed_variance(sigma, 0, STENCILS[order])
        for sigma, blur, order in zip(sigmas, grain, orders, strict=True)
    )


def by_level(level: np.ndarray, probe: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some intensities in rising order, and the probe's variance near each. They are densest where it may vary."""
    order = np.argsort(level)
    level, probe = level[order], probe[order]
    even = np.searchsorted(level, np.linspace(level[0], level[-1], 13))
    cuts = np.unique(np.r_[even, np.linspace(0, len(level), 7).round().astype(int)])
    while len(cuts) > 2 and np.diff(cuts).min() < ENOUGH:
        cuts = np.delete(
            cuts,
            1
            + np.argmin(
                cuts[2:] - cuts[:-2] + len(level) * (np.minimum(np.diff(cuts)[1:], np.diff(cuts)[:-1]) >= ENOUGH)
            ),
        )
    groups = [slice(start, stop) for start, stop in zip(cuts, cuts[1:], strict=False)]
    return np.array([level[g].mean(dtype=float) for g in groups]), np.array([deviation(probe[g]) ** 2 for g in groups])


def noise_curve(fine_probe: np.ndarray, working: Readings, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Intensities, and the fine probe's variance at each, away from the structure that the working scale shows."""
    rough = np.interp(working.level, *by_level(working.level, fine_probe))
    quiet = quietest((working.in_plane + working.along_z) / np.maximum(rough, least))
    levels, variances = by_level(working.level[quiet], fine_probe[quiet])
    return levels, np.maximum(variances, least)


def coarse_factor(probe: np.ndarray, in_plane: np.ndarray, slopes: np.ndarray, log=None) -> float:
    """How many times the predicted deviation the noise has at the working scale, from responses over that prediction.

    A probe above the prediction means coarser noise or structure. Only structure makes it grow with the gradient.
    """
    low, middle, high = np.quantile(slopes, [QUIET_SHARE, 0.4, 0.75])
    quiet, busy = deviation(probe[slopes <= low]), deviation(probe[(slopes >= middle) & (slopes <= high)])
    gradient = math.sqrt(np.quantile(in_plane, QUIET_SHARE) / (-2 * math.log(1 - QUIET_SHARE)))
    growth = max(busy / max(quiet, 1e-30) - 0.03, 1)
    factor = min(gradient, min(quiet, 1) * max(quiet / growth**6, 1) ** 3)
    if log is not None:
        log.append("q %.2f r %.2f g %.2f -> %.2f" % (quiet, busy / max(quiet, 1e-30), gradient, factor))
    return factor


def extrapolated(levels: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Continue a rising trend, as photon noise has, to brighter things than the samples held."""
    if variances[0] > RISING**2 * variances[-1]:
        levels, variances = extrapolated(-levels[::-1], variances[::-1])
        return -levels[::-1], variances[::-1]
    if variances[-1] > RISING**2 * variances[0] and levels[-1] > levels[0]:
        reach = EXTRAPOLATION  # in spans of intensity
        rise = reach * (variances[-1] - variances[0]) / (levels[-1] - levels[0])
        return np.append(levels, levels[-1] + reach), np.append(variances, variances[-1] + rise)
    return levels, variances

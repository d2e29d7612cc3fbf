"""Measure the noise that the filters see, in samples that may be full of structure.

The probe is the mixed derivative along all three axes. A surface barely excites it, least of all on a fine scale, and
in noise it is independent of the gradient and the intensity. So it is read on a fine scale, where a coarser filter
sees no structure, and sorted by intensity. A model of the noise's grain carries it over to the working scale, where
it is checked.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from streamtrack.method.calibrate.readings import Readings, Sites
from streamtrack.method.detect.taps import STENCILS, passed_variance

#: Share of the readings, those with the weakest gradient, that noise is measured on.
QUIET_SHARE = 0.3
#: In crowded samples that share falls, as far as this, to keep to an activity that noise often has.
QUIETEST_SHARE = 0.04
NOISE_ACTIVITY = 4.0
#: Readings that one estimate needs: its error is then about 4%.
ENOUGH = 400
#: Readings beyond this many deviations are taken for structure.
OUTLIER = 4.0
#: The grains that are told apart, in voxels. Chance alone can make white noise seem to have the finest.
GRAINS = np.r_[0, np.arange(0.3, 3.01, 0.1)]
FINEST_GRAIN = 0.35
#: Intensities are cut into this many ranges of equal width, and this many of equal population.
EVEN_RANGES, POPULATED_RANGES = 12, 6
#: Quantiles of the gradient between which a reading is neither quiet nor on a sparse edge.
BUSY = (0.4, 0.75)
#: The probe's growth from quiet to busy readings: how much of it may be chance, and the power of the rest that is
#: taken off its excess as structure.
CHANCE_GROWTH = 0.03
STRUCTURE_POWER = 6
#: The gradient lies lower in the spectrum than the probe, so coarse noise may raise it by this power of the probe's.
SPECTRUM_POWER = 5
#: Noise this much under the prediction may be chance, and acting on it would raise false alarms severalfold.
CHANCE_DROP = 0.05
#: Noise that rises across the sampled intensities by this factor goes on rising, for this many spans of intensity.
RISING = 1.15
EXTRAPOLATION = 8


def deviation(values: np.ndarray) -> float:
    """Standard deviation about zero, passing over outliers."""
    squares = values.astype(float) ** 2
    variance = squares.mean()
    for _ in range(3):
        variance = squares[squares <= OUTLIER**2 * variance].mean()
    return math.sqrt(variance)


def grain_of(sites: Sites, smoothed: np.ndarray, sigmas: Sequence[float], chosen: np.ndarray) -> tuple[float, ...]:
    """The blur of the noise along each axis, from how little the probe changes from one voxel to the next."""
    grains, slope, step = [0.0, 0.0, 0.0], STENCILS[1], np.array([-1.0, 1.0])
    for axis in range(0 if sites.uses_z else 1, 3):
        at, sigma = sites.voxels[1 + axis], sigmas[axis]
        flat = sites.flat[chosen & (at > 1) & (at < sites.shape[axis] - 3)]
        probe = sites.probe(smoothed, flat)
        if len(flat) >= ENOUGH and (size := deviation(probe)):
            change = deviation(sites.probe(smoothed, flat + sites.strides[axis]) - probe) / size
            expected = [passed_variance(sigma, g, slope, step) / passed_variance(sigma, g, slope) for g in GRAINS]
            grain = float(np.interp(change**2, expected[::-1], GRAINS[::-1]))
            grains[axis] = grain if grain > FINEST_GRAIN else 0.0
    return tuple(grains)


def by_level(level: np.ndarray, probe: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some intensities in rising order, and the probe's variance near each."""
    order = np.argsort(level)
    level, probe = level[order], probe[order]
    even = np.searchsorted(level, np.linspace(level[0], level[-1], EVEN_RANGES + 1)[1:-1])
    cuts = np.unique(np.r_[even, np.linspace(0, len(level), POPULATED_RANGES + 1).round().astype(int)])
    while len(cuts) > 2 and (sizes := np.diff(cuts)).min() < ENOUGH:
        too_small = np.flatnonzero(np.minimum(sizes[:-1], sizes[1:]) < ENOUGH)
        cuts = np.delete(cuts, 1 + too_small[np.argmin((sizes[:-1] + sizes[1:])[too_small])])
    ranges = [slice(*bounds) for bounds in pairwise(cuts)]
    return np.array([level[r].mean(dtype=float) for r in ranges]), np.array([deviation(probe[r]) ** 2 for r in ranges])


def noise_curve(fine_probe: np.ndarray, working: Readings, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Intensities, and the fine probe's variance at each, away from the structure that a coarser filter shows."""
    levels, variances = by_level(working.level, fine_probe)
    shares = np.clip([QUIETEST_SHARE, QUIET_SHARE], min(2 * ENOUGH / len(fine_probe), 1), 1)
    for _ in range(3):  # as an intensity's estimate falls, more of what inflated it shows as structure
        activity = working.activity / np.maximum(np.interp(working.level, levels, variances), least)
        quiet = activity <= np.clip(NOISE_ACTIVITY, *np.quantile(activity, shares))
        levels, variances = by_level(working.level[quiet], fine_probe[quiet])
    return levels, np.maximum(variances, least)


def coarse_factor(working: Readings, levels: np.ndarray, variances: np.ndarray) -> float:
    """The noise at the working scale, over what a curve from the fine scale predicts.

    A probe above the prediction means coarser noise, or structure; only structure makes it grow with the gradient.
    Either way, the noise in the gradient is no more than all of the gradient.
    """
    if len(working.level) < 10 * ENOUGH:
        return 1.0
    predicted = np.interp(working.level, levels, variances)
    probe, slope = working.probe / np.sqrt(predicted), working.slope / predicted
    low, middle, high = np.quantile(slope, [QUIET_SHARE, *BUSY])
    quiet, busy = deviation(probe[slope <= low]), deviation(probe[(slope >= middle) & (slope <= high)])
    growth = max(busy / max(quiet, 1e-30) - CHANCE_GROWTH, 1)
    gradient = math.sqrt(np.quantile(working.in_plane / predicted, QUIET_SHARE) / (-2 * math.log(1 - QUIET_SHARE)))
    factor = min(gradient, min(quiet, 1) * max(quiet / growth**STRUCTURE_POWER, 1) ** SPECTRUM_POWER)
    return max(factor, min(factor + CHANCE_DROP, 1))


def extrapolated(levels: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Continue a rising trend, as photon noise has, to brighter things than the samples held."""
    if variances[0] > RISING**2 * variances[-1]:  # the intensities are inverted
        levels, variances = extrapolated(-levels[::-1], variances[::-1])
        return -levels[::-1], variances[::-1]
    if variances[-1] > RISING**2 * variances[0] and levels[-1] > levels[0]:
        rise = EXTRAPOLATION * (variances[-1] - variances[0]) / (levels[-1] - levels[0])
        return np.append(levels, levels[-1] + EXTRAPOLATION), np.append(variances, variances[-1] + rise)
    return levels, variances

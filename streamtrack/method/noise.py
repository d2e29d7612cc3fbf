"""Measure the noise that the filters see, in samples that may be full of structure.

The probe is the mixed derivative along all three axes. A surface barely excites it, and in noise it is independent of
the gradient and of the intensity. So it can be read where the gradient is weakest, which avoids the structure
without biasing the estimate, and sorted by intensity.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method.jit import kernel
from streamtrack.method.taps import STENCILS, axis_gains, passed_variance

#: Readings taken from all samples together, at each scale.
READINGS = 120_000
#: Share of the readings, those with the weakest gradient, that noise is measured on.
QUIET_SHARE = 0.35
#: The most ranges of intensity that get a noise level of their own, and the independent readings that each needs.
MOST_LEVELS = 12
READINGS_A_LEVEL = 600
#: Readings beyond this many deviations are taken for structure.
OUTLIER = 3.0
#: The grains that are told apart, in voxels. A sampled Gaussian narrower than 0.3 is no blur at all.
GRAINS = np.r_[0, np.arange(0.3, 3.01, 0.05)]

LEVEL, SLOPE, PROBE, GAIN, NEXT_Z, NEXT_Y, NEXT_X = range(7)


class Readings(NamedTuple):
    """The probe at scattered voxels of the smoothed samples."""

    columns: np.ndarray  # rows LEVEL to NEXT_X; NEXT_Z is the probe's change to the next voxel along z, and so on
    sigmas: tuple[float, ...]
    uses_z: bool
    voxels: float  # that the readings stand for


def take_readings(
    smoothed: Sequence[np.ndarray], usable: Sequence[np.ndarray], sigmas: tuple[float, ...], uses_z: bool
) -> Readings:
    """Read samples that were smoothed with one extra voxel on every side, at voxels flagged as usable."""
    voxels = sum(np.count_nonzero(flags) for flags in usable)
    stride = max(voxels // READINGS, 1) | 1  # odd, so that it does not keep to a few columns
    parts = []
    for stack, flags in zip(smoothed, usable, strict=True):
        gains = (axis_gains(sigma, size) for sigma, size in zip(sigmas, flags.shape, strict=True))
        parts.append(read_probe(stack, flags, stride, uses_z, *gains))
    return Readings(np.concatenate(parts, axis=1), sigmas, uses_z, voxels)


@kernel
def twist(stack: np.ndarray, z: int, y: int, x: int, uses_z: bool) -> float:
    """The mixed central difference along y and x, and along z too if asked."""
    total = 0.0
    for step, weight in ((-1, -0.5), (1, 0.5)) if uses_z else ((0, 0.5), (0, 0.5)):
        at = z + step
        total += weight * (
            stack[at, y + 1, x + 1] - stack[at, y + 1, x - 1] - stack[at, y - 1, x + 1] + stack[at, y - 1, x - 1]
        )
    return total / 4


@kernel
def read_probe(
    stack: np.ndarray,
    usable: np.ndarray,
    stride: int,
    uses_z: bool,
    gains_z: np.ndarray,
    gains_y: np.ndarray,
    gains_x: np.ndarray,
) -> np.ndarray:
    depth, height, width = usable.shape
    out, count = np.empty((7, usable.size // stride + 1), np.float32), 0
    for index in range(0, usable.size, stride):
        z, y, x = index // (height * width) + 1, index // width % height + 1, index % width + 1
        if not usable[z - 1, y - 1, x - 1]:
            continue
        probe = twist(stack, z, y, x, uses_z)
        slope_y, slope_x = stack[z, y + 1, x] - stack[z, y - 1, x], stack[z, y, x + 1] - stack[z, y, x - 1]
        out[LEVEL, count], out[SLOPE, count], out[PROBE, count] = stack[z, y, x], slope_y**2 + slope_x**2, probe
        out[GAIN, count] = gains_z[int(uses_z), z - 1] * gains_y[1, y - 1] * gains_x[1, x - 1]
        out[NEXT_Z, count] = twist(stack, z + 1, y, x, uses_z) - probe if 1 < z < depth - 1 else np.nan
        out[NEXT_Y, count] = twist(stack, z, y + 1, x, uses_z) - probe if 1 < y < height - 1 else np.nan
        out[NEXT_X, count] = twist(stack, z, y, x + 1, uses_z) - probe if 1 < x < width - 1 else np.nan
        count += out[GAIN, count] > 0 and np.isfinite(probe)
    return out[:, :count]


def deviation(values: np.ndarray) -> float:
    """Standard deviation about zero of mostly Gaussian values, passing over outliers."""
    if not len(values):
        return 0.0
    sizes = np.abs(values).astype(float)
    estimate = np.quantile(sizes, 0.68)
    for _ in range(3):
        estimate = math.sqrt(np.mean(sizes[sizes <= OUTLIER * estimate] ** 2)) / 0.985  # what the cut takes off
    return estimate


def quiet(columns: np.ndarray) -> np.ndarray:
    """The readings with the weakest gradient."""
    return columns[:, columns[SLOPE] <= np.quantile(columns[SLOPE], QUIET_SHARE)]


def grain_of(readings: Readings) -> tuple[float, ...]:
    """The blur of the noise along each axis, from how little the probe changes from one voxel to the next."""
    columns, grains = quiet(readings.columns), []
    for axis, sigma in enumerate(readings.sigmas):
        known = columns[:, np.isfinite(columns[NEXT_Z + axis])]
        size = deviation(known[PROBE])
        if size == 0 or known.shape[1] < READINGS_A_LEVEL or not (axis or readings.uses_z):
            grains.append(0.0)
            continue
        step = np.array([-1.0, 1.0])
        changes = [
            passed_variance(sigma, g, STENCILS[1], step) / passed_variance(sigma, g, STENCILS[1]) for g in GRAINS
        ]
        grains.append(float(np.interp((deviation(known[NEXT_Z + axis]) / size) ** 2, changes[::-1], GRAINS[::-1])))
    return tuple(grains)


def noise_by_level(readings: Readings, grain: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Intensities in rising order, and at each the deviation of the white noise behind that grain."""
    columns = readings.columns[:, np.argsort(readings.columns[LEVEL])]
    stencils = STENCILS[[int(readings.uses_z), 1, 1]]
    grain_gain = math.prod(
        passed_variance(sigma, blur, stencil) / passed_variance(sigma, 0, stencil)
        for sigma, blur, stencil in zip(readings.sigmas, grain, stencils, strict=True)
    )
    voxels_a_reading = math.prod(max(2 * math.hypot(s, g), 1) for s, g in zip(readings.sigmas, grain, strict=True))
    independent = min(readings.voxels / voxels_a_reading, QUIET_SHARE * columns.shape[1])
    groups = np.array_split(columns, int(np.clip(independent // READINGS_A_LEVEL, 1, MOST_LEVELS)), axis=1)
    levels = np.array([np.median(group[LEVEL]) for group in groups], float)
    calm = [quiet(group) for group in groups]
    return levels, np.array([deviation(group[PROBE] / np.sqrt(group[GAIN] * grain_gain)) for group in calm])

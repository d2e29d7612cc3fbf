"""Stacks that were enlarged by repeating voxels. Their noise is blocky, so they are calibrated at their true size."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamtrack.method.calibration import Calibration

#: Planes count as repeated from this many copies on average, and up to this many.
LEAST_FACTOR = 1.3
GREATEST_FACTOR = 8
#: A stack with fewer values than this is a drawing, whose planes may repeat by design.
FEWEST_VALUES = 8


def without_repeats(samples: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Some 3D samples with each plane once, and the factor by which they were enlarged along each axis."""
    reduced = list(samples)
    factors = np.ones(3)
    for axis in range(3):
        if len(np.unique(samples[0][::4, ::4, ::4])) < FEWEST_VALUES:
            break
        starts = [_distinct_planes(sample, axis) for sample in reduced]
        copies = np.concatenate([np.diff(each[1:]) for each in starts])  # a box may cut its first and last runs
        copies = copies[copies <= GREATEST_FACTOR]  # longer runs are padding
        if len(copies) >= 3 and copies.mean() >= LEAST_FACTOR and np.ptp(np.quantile(copies, [0.1, 0.9])) <= 1:
            factors[axis] = copies.mean()
            length = max(map(len, starts))
            reduced = [
                sample.take(np.pad(each, (0, length - len(each)), "edge"), axis)
                for sample, each in zip(reduced, starts, strict=True)
            ]
    return reduced, factors


def enlarged(calibration: Calibration, factors: np.ndarray) -> Calibration:
    """The calibration of a stack whose voxels are repeated that many times along each axis."""
    grain = np.sqrt((np.array(calibration.grain) * factors) ** 2 + (factors**2 - 1) / 12)
    gain = math.sqrt(factors.prod())
    return replace(
        calibration,
        grain=tuple(grain.tolist()),
        deviations=tuple(gain * deviation for deviation in calibration.deviations),
        roughness=None,
        density=calibration.density / math.sqrt(factors[1] * factors[2]),
    )


def _distinct_planes(sample: np.ndarray, axis: int) -> np.ndarray:
    """The indices of the planes that differ from the one before."""
    planes = np.moveaxis(sample, axis, 0)[:, ::3, ::3]
    differs = (planes[1:] != planes[:-1]) & (planes[1:] == planes[1:])  # NaN equals nothing
    return np.flatnonzero(np.r_[True, differs.any(axis=(1, 2))])

"""Filter responses at scattered voxels of the calibration samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method.taps import axis_gains, grain_gain

#: Voxels that are read, in all samples together.
SITES = 90_000


class Readings(NamedTuple):
    """Responses at the sites, each over the deviation that unit noise would give it there."""

    level: np.ndarray  # the smoothed intensity, as it is
    in_plane: np.ndarray  # squared gradient within the slice
    slope: np.ndarray  # squared gradient
    activity: np.ndarray  # that, and the squared second derivatives along the axes
    probe: np.ndarray  # the mixed derivative

    def at(self, chosen: np.ndarray) -> "Readings":
        return Readings(*(values[chosen] for values in self))


class Sites:
    """Evenly scattered voxels of some samples of one shape."""

    def __init__(self, samples: int, shape: Sequence[int]) -> None:
        total, padded = samples * math.prod(shape), [size + 2 for size in shape]
        count = min(SITES, total)
        jitter = np.random.default_rng(0).random(count) * (total / count - 1)
        self.voxels = np.unravel_index((np.arange(count) * (total / count) + jitter).astype(int), (samples, *shape))
        self.shape, self.strides = tuple(shape), (padded[1] * padded[2], padded[2], 1)
        self.flat = np.ravel_multi_index(self.voxels, (samples, *padded)) + sum(self.strides)
        self.uses_z = shape[0] > 2  # whether the probe differentiates along z too

    def read(self, smoothed: np.ndarray, sigmas: Sequence[float], grain: Sequence[float] = (0, 0, 0)) -> Readings:
        """Read the samples, stacked and smoothed with one extra voxel on every side."""
        gains = [
            np.maximum(axis_gains(sigma, size), 1e-9).take(at, axis=1)
            for sigma, size, at in zip(sigmas, self.shape, self.voxels[1:], strict=True)
        ]

        def variance(*orders: int) -> np.ndarray:
            return gains[0][orders[0]] * gains[1][orders[1]] * gains[2][orders[2]] * grain_gain(sigmas, grain, orders)

        rises = (difference(smoothed, self.flat, [stride]) for stride in self.strides)
        rise_z, rise_y, rise_x = ((rise - np.median(rise[::16])) ** 2 for rise in rises)  # less any overall shading
        in_plane = rise_y / variance(0, 1, 0) + rise_x / variance(0, 0, 1)
        probe = self.probe(smoothed, self.flat) / np.sqrt(variance(int(self.uses_z), 1, 1))
        level, slope = smoothed.take(self.flat), in_plane + rise_z / variance(1, 0, 0)
        bends = sum(
            (smoothed.take(self.flat + stride) + smoothed.take(self.flat - stride) - 2 * level) ** 2 / variance(*orders)
            for stride, orders in zip(self.strides, 2 * np.eye(3, dtype=int), strict=True)
        )
        return Readings(level, in_plane, slope, slope + bends, probe)

    def probe(self, smoothed: np.ndarray, flat: np.ndarray) -> np.ndarray:
        return difference(smoothed, flat, self.strides[0 if self.uses_z else 1 :])


def difference(values: np.ndarray, flat: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """The central difference at flat indices, taken once along each stride."""
    if not strides:
        return values.take(flat)
    return (difference(values, flat + strides[0], strides[1:]) - difference(values, flat - strides[0], strides[1:])) / 2

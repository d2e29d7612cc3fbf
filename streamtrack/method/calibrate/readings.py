"""Filter responses at scattered voxels of the calibration samples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, lean_kernel
from streamtrack._simd.lanes import LANES, padded, prefetch, run
from streamtrack.method.detect.gaussian import stride_of
from streamtrack.method.detect.response import Planes, derivatives, twist
from streamtrack.method.detect.taps import axis_gains, grain_gain

#: Voxels that are read, in all samples together.
SITES = 90_000
#: The rows of `responses`. The first and second derivatives have three each, for z, y and x.
LEVEL, RISES, BENDS, PROBE = 0, 1, 4, 7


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
        total, stored = samples * math.prod(shape), (shape[0] + 2, shape[1] + 2, stride_of(shape[2]))
        count = min(SITES, total)
        jitter = np.random.default_rng(0).random(count) * (total / count - 1)
        self.voxels = np.unravel_index((np.arange(count) * (total / count) + jitter).astype(int), (samples, *shape))
        self.shape, self.strides = tuple(shape), (stored[1] * stored[2], stored[2], 1)
        self.flat = np.ravel_multi_index(self.voxels, (samples, *stored)) + sum(self.strides)
        self.uses_z = shape[0] > 2  # whether the probe differentiates along z too

    def read(self, smoothed: np.ndarray, sigmas: Sequence[float], grain: Sequence[float] = (0, 0, 0)) -> Readings:
        """Read the samples, stacked and smoothed with one extra voxel on every side."""
        gains = [
            np.maximum(axis_gains(sigma, size), 1e-9).take(at, axis=1)
            for sigma, size, at in zip(sigmas, self.shape, self.voxels[1:], strict=True)
        ]

        def variance(*orders: int) -> np.ndarray:
            return gains[0][orders[0]] * gains[1][orders[1]] * gains[2][orders[2]] * grain_gain(sigmas, grain, orders)

        level, *rises, bend_z, bend_y, bend_x, probe = responses(smoothed, self.flat, self.uses_z)
        rise_z, rise_y, rise_x = ((rise - np.median(rise[::16])) ** 2 for rise in rises)  # less any overall shading
        in_plane = rise_y / variance(0, 1, 0) + rise_x / variance(0, 0, 1)
        slope = in_plane + rise_z / variance(1, 0, 0)
        bends = bend_z**2 / variance(2, 0, 0) + bend_y**2 / variance(0, 2, 0) + bend_x**2 / variance(0, 0, 2)
        return Readings(level, in_plane, slope, slope + bends, probe / np.sqrt(variance(int(self.uses_z), 1, 1)))

    def probe(self, smoothed: np.ndarray, flat: np.ndarray) -> np.ndarray:
        return responses(smoothed, flat, self.uses_z)[PROBE]


def responses(smoothed: np.ndarray, flat: np.ndarray, uses_z: bool = True) -> np.ndarray:
    """A table of the level, the derivatives and the probe at flat indices into some stacked samples."""
    out, values, plane = np.empty((PROBE + 1, len(flat)), np.float32), smoothed.ravel(), smoothed[0, 0].size
    planes = Planes(values, values[plane:], values[2 * plane :], smoothed.shape[-1], width=0)
    _respond(planes, (flat - plane).astype(np.int32), uses_z, out)
    return out


@lean_kernel
def _respond(planes: Planes, flat: np.ndarray, uses_z: bool, out: np.ndarray) -> None:
    for first in range(0, len(flat), LANES):
        columns = run(first, len(flat) - first)
        at = padded(flat, first, len(flat))
        for ahead in range(
            flat[min(first + 2 * LANES, len(flat) - 1)], flat[min(first + 3 * LANES, len(flat) - 1)], LANES
        ):
            prefetch(planes.after, run(ahead, LANES))
        gradient, hessian = derivatives(planes, at, f32(1))
        out[LEVEL][columns], out[PROBE][columns] = planes.here[at], hessian[5]
        for axis in range(3):
            out[RISES + axis][columns], out[BENDS + axis][columns] = gradient[axis], hessian[axis]
        if uses_z:
            change = twist(planes.after, at, planes.stride) - twist(planes.before, at, planes.stride)
            out[PROBE][columns] = f32(0.5) * change

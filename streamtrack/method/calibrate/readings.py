"""Filter responses at scattered voxels of the calibration samples."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, lean_kernel
from streamtrack._simd.lanes import LANES, prefetch, run, scattered, tail_load
from streamtrack.method.calibrate.constants import GUIDE_SCALE
from streamtrack.method.calibrate.padding import Screened, dilated
from streamtrack.method.detect.gaussian import empty_planes, stride_of
from streamtrack.method.detect.response import Planes, derivatives, mixed_derivative
from streamtrack.method.detect.smooth import Smoothed, smoothed
from streamtrack.method.detect.taps import axis_gains, grain_gain

#: Voxels that are read, in all samples together.
SITES = 90_000
#: The rows of `responses`. The first and second derivatives have three each, for z, y and x.
LEVEL, GRADIENT, CURVATURE, MIXED, MIXED_IN_PLANE = 0, 1, 4, 7, 8


class Readings(NamedTuple):
    """Responses at the sites, each over the deviation that unit noise would give it there."""

    level: np.ndarray  # the smoothed intensity, as it is
    in_plane: np.ndarray  # the squared gradient within the slice
    slope: np.ndarray  # the squared gradient
    activity: np.ndarray  # that, plus the squared second derivatives along the axes
    mixed: np.ndarray  # the mixed derivative along all axes
    laplacian: np.ndarray  # within the slice

    def at(self, chosen: np.ndarray) -> "Readings":
        return Readings(*(values[chosen] for values in self))


class Filtered(NamedTuple):
    """The samples under a Gaussian, with an extra voxel on every side."""

    sigmas: Sequence[float]  # in voxels
    stacked: np.ndarray  # (sample, z, y, x)
    samples: list[Smoothed]  # views of it


class Responses(NamedTuple):
    """All that a Gaussian gives at the sites. Unlike the filtered samples, it is small enough to keep."""

    sigmas: Sequence[float]  # in voxels
    table: np.ndarray  # as `responses` makes it, but with the gradient squared, after taking off any overall shading


class Sites:
    """Some samples of one shape, and evenly scattered voxels in them. Levels are in spans from the centre."""

    def __init__(self, screened: Screened) -> None:
        self.samples = screened.samples
        self.blanks = screened.blanks
        self.centre = screened.intensities.median
        self.span = screened.intensities.extent or max(abs(self.centre), 1.0)
        self.shape = self.samples[0].shape
        self.uses_z = self.shape[0] > 2  # whether the mixed derivative is along z too

        total = len(self.samples) * math.prod(self.shape)
        count = min(SITES, total)
        jitter = np.random.default_rng(0).random(count) * (total / count - 1)
        numbers = (np.arange(count) * (total / count) + jitter).astype(int)
        self.voxels = np.unravel_index(numbers, (len(self.samples), *self.shape))

        stored = (self.shape[0] + 2, self.shape[1] + 2, stride_of(self.shape[2]))
        self.strides = (stored[1] * stored[2], stored[2], 1)
        self.flat = np.ravel_multi_index(self.voxels, (len(self.samples), *stored)) + sum(self.strides)

    def filtered(self, sigmas: Sequence[float], spike: float = math.inf) -> Filtered:
        depth, height, width = self.shape
        stacked = empty_planes(len(self.samples), depth + 2, height, width)
        views = [
            smoothed(sample, sigmas, planes, spike=spike, centre=self.centre, span=self.span)
            for sample, planes in zip(self.samples, stacked, strict=True)
        ]
        return Filtered(sigmas, stacked, views)

    def near_blanks(self, sigmas: Sequence[float]) -> np.ndarray:
        """Flags, as (sample, z, y, x), of the voxels where a filter sees padding or missing data."""
        steps = [1 + round(1.5 * sigma) for sigma in sigmas]
        return np.stack([dilated(flags, steps) for flags in self.blanks])

    @cached_property
    def beside_blanks(self) -> np.ndarray:
        """Flags of the voxels on the outline of padding or missing data, laid out as filtered samples are."""
        margins = [(0, 0), (1, 1), (1, 1), (1, self.strides[1] - self.shape[2] - 1)]
        return np.pad(self.near_blanks((GUIDE_SCALE,) * 3), margins)

    def respond(self, filtered: Filtered) -> Responses:
        table = responses(filtered.stacked, self.flat)
        gradient = table[GRADIENT : GRADIENT + 3]
        gradient[...] = (gradient - np.median(gradient[:, ::16], axis=1, keepdims=True)) ** 2
        return Responses(filtered.sigmas, table)

    @property
    def mixed_row(self) -> int:
        return MIXED if self.uses_z else MIXED_IN_PLANE

    def read(self, found: Responses, grain: Sequence[float] = (0, 0, 0)) -> Readings:
        """The readings, for noise with these correlation lengths."""
        gain_z, gain_y, gain_x = (
            np.maximum(axis_gains(sigma, size), 1e-9).take(at, axis=1)
            for sigma, size, at in zip(found.sigmas, self.shape, self.voxels[1:], strict=True)
        )

        def variance(*orders: int) -> np.ndarray:
            correlated = grain_gain(found.sigmas, grain, orders)
            return gain_z[orders[0]] * gain_y[orders[1]] * gain_x[orders[2]] * correlated

        level, rise_z, rise_y, rise_x, bend_z, bend_y, bend_x = found.table[:MIXED]
        in_plane = rise_y / variance(0, 1, 0) + rise_x / variance(0, 0, 1)
        slope = in_plane + rise_z / variance(1, 0, 0)
        for_y = variance(0, 2, 0)
        for_x = variance(0, 0, 2)
        bends = bend_z**2 / variance(2, 0, 0) + bend_y**2 / for_y + bend_x**2 / for_x
        laplacian = bend_y / np.sqrt(for_y) + bend_x / np.sqrt(for_x)
        mixed = found.table[self.mixed_row] / np.sqrt(variance(int(self.uses_z), 1, 1))
        return Readings(level, in_plane, slope, slope + bends, mixed, laplacian)


def responses(stacked: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """A table of the level and the derivatives, with a column for each flat index into some filtered samples."""
    table = np.empty((MIXED_IN_PLANE + 1, len(flat)), np.float32)
    values = stacked.ravel()
    plane = stacked[0, 0].size
    planes = Planes(values, values[plane:], values[2 * plane :], stacked.shape[-1], width=0)
    _respond(planes, (flat - plane).astype(np.int32), table)
    return table


@lean_kernel
def _respond(planes: Planes, flat: np.ndarray, out: np.ndarray) -> None:
    last = len(flat) - 1
    for first in range(0, len(flat), LANES):
        columns = run(first, len(flat) - first)
        at = scattered(tail_load(flat, first, len(flat)))
        for ahead in range(flat[min(first + 2 * LANES, last)], flat[min(first + 3 * LANES, last)], LANES):
            prefetch(planes.after, run(ahead, LANES))
        gradient, hessian = derivatives(planes, at, f32(1))
        out[LEVEL][columns] = planes.here[at]
        out[MIXED_IN_PLANE][columns] = hessian[5]
        for axis in range(3):
            out[GRADIENT + axis][columns] = gradient[axis]
            out[CURVATURE + axis][columns] = hessian[axis]
        after = mixed_derivative(planes.after, at, planes.stride)
        out[MIXED][columns] = f32(0.5) * (after - mixed_derivative(planes.before, at, planes.stride))

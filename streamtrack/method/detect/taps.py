"""One-dimensional filter weights at every position of an axis, and the noise that they pass (eq. 4).

Derivatives are central differences of the smoothed volume. Unlike sampled Gaussian derivatives, they measure the slope
of a ramp exactly at any sigma. So that they exist at the faces too, smoothing mirrors the volume there, and yields one
voxel beyond each face.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streamtrack.method.detect.constants import FACE_NARROWING, TRUNCATION

#: Variance that a voxel's own extent and the central difference add to the filter's, in voxels squared.
SAMPLING_VARIANCE = 1 / 12 + 1 / 3
#: The stencils of the derivatives of order 0, 1 and 2.
STENCILS = np.array([[0.0, 1.0, 0.0], [-0.5, 0.0, 0.5], [1.0, -2.0, 1.0]])


def radius_of(sigma: float) -> int:
    """Voxels that the kernel reaches on each side; at least one, so that it also works just beyond a face."""
    return max(round(TRUNCATION * sigma), 1)


def weights_at(sigma: float, before: int, after: int) -> np.ndarray:
    """The 2 * radius + 1 smoothing weights at a voxel with that many others before and after it (-1: outside)."""
    radius = radius_of(sigma)
    return _weights(sigma, min(before, radius), min(after, radius))


@lru_cache(4096)
def _weights(sigma: float, before: int, after: int) -> np.ndarray:
    radius = radius_of(sigma)
    lags = np.arange(-radius, radius + 1)
    width = sigma * (1 - FACE_NARROWING * (radius - min(before, after)) / (radius + 1))
    bell = np.exp(-0.5 * (lags / max(width, 1e-3)) ** 2)
    size = before + 1 + after
    folded = (lags + before) % (2 * size)
    mirrored = np.minimum(folded, 2 * size - 1 - folded) - before
    return np.bincount(mirrored + radius, bell / bell.sum(), len(lags)).astype(np.float32)


def gains_at(sigma: float, before: int, after: int) -> np.ndarray:
    """Variance of the derivatives of order 0, 1 and 2 at a voxel, for white noise of unit variance."""
    reach = radius_of(sigma) + 1
    return _gains(sigma, min(before, reach), min(after, reach))


@lru_cache(4096)
def _gains(sigma: float, before: int, after: int) -> np.ndarray:
    taps = 2 * radius_of(sigma) + 1
    rows = np.zeros((3, taps + 2), np.float32)
    for step in (-1, 0, 1):
        rows[1 + step, 1 + step :][:taps] = weights_at(sigma, before + step, after - step)
    return ((STENCILS @ rows) ** 2).sum(axis=1).astype(np.float32)


@lru_cache(64)
def axis_weights(sigma: float, size: int) -> np.ndarray:
    """`weights_at` for positions -1 to `size`, one a row."""
    return np.array([weights_at(sigma, at, size - 1 - at) for at in range(-1, size + 1)])


@lru_cache(64)
def axis_gains(sigma: float, size: int) -> np.ndarray:
    """`gains_at` for every position of an axis, as (order, position)."""
    return np.array([gains_at(sigma, at, size - 1 - at) for at in range(size)]).T.copy()


def interior_kernel(sigma: float) -> np.ndarray:
    """The weights far from any face."""
    return weights_at(sigma, radius_of(sigma), radius_of(sigma))


def passed_variance(sigma: float, grain: float, *stencils: np.ndarray) -> float:
    """Variance after smoothing and some stencils, far from any face, for unit white noise blurred by `grain` voxels."""
    response = np.convolve(interior_kernel(sigma), interior_kernel(grain))
    for stencil in stencils:
        response = np.convolve(response, stencil)
    return math.fsum(response**2)


def interior_gain(sigmas: Sequence[float], orders: Sequence[int], grain: Sequence[float] = (0, 0, 0)) -> float:
    """`passed_variance` in 3D, for the derivative of these orders along z, y and x."""
    return math.prod(map(_axis_gain, sigmas, grain, orders))


@lru_cache(4096)
def _axis_gain(sigma: float, grain: float, order: int) -> float:
    return passed_variance(sigma, grain, STENCILS[order])


def grain_gain(sigmas: Sequence[float], grain: Sequence[float], orders: Sequence[int]) -> float:
    """The variance of that derivative in grainy noise, over its variance in the white noise behind the grain."""
    return interior_gain(sigmas, orders, grain) / interior_gain(sigmas, orders)

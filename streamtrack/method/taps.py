"""One-dimensional filter weights at every position of an axis, and the noise that they pass (eq. 4).

Derivatives are central differences of the smoothed volume. Unlike sampled Gaussian derivatives, they measure the slope
of a ramp exactly at any sigma. So that they exist at the faces too, smoothing also yields one voxel beyond each face.
"""

import math
from functools import lru_cache

import numpy as np

#: Kernel radius in sigmas. What lies beyond is 0.3% of the weight.
TRUNCATION = 3.0
#: Share of the inward shift of a cut-off kernel that a fitted slope takes back. All of it would double the noise.
FACE_CORRECTION = 0.5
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
    lags = np.arange(-before, after + 1)
    exponent = lags**2 / (2 * max(sigma, 1e-3) ** 2)
    bell = np.exp(exponent.min() - exponent)
    bell /= bell.sum()
    if before != after:
        centred = lags - bell @ lags
        bell *= 1 - FACE_CORRECTION * (bell @ lags) * centred / max(bell @ centred**2, 0.25)
    radius = radius_of(sigma)
    return np.pad(bell, (radius - before, radius - after)).astype(np.float32)


def gains_at(sigma: float, before: int, after: int) -> np.ndarray:
    """Variance of the derivatives of order 0, 1 and 2 at a voxel, for white noise of unit variance."""
    reach = radius_of(sigma) + 1
    return _gains(sigma, min(before, reach), min(after, reach))


@lru_cache(4096)
def _gains(sigma: float, before: int, after: int) -> np.ndarray:
    rows = [np.pad(weights_at(sigma, before + step, after - step), (1 + step, 1 - step)) for step in (-1, 0, 1)]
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

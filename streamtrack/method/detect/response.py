"""The differential operators for steps and lines, on three smoothed planes. Everything here is in voxel units.

Each gives a response vector N, normal to the surface, and a crossing value that falls through zero on the surface as
one moves along N.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import Index, fma, rough_inverse, sqrt, where
from streamtrack.method.detect.constants import CURVATURE_SHARE

Vector = tuple[float, float, float]  # z, y, x
Hessian = tuple[float, float, float, float, float, float]  # zz, yy, xx, zy, zx, yx

TINY = f32(1e-30)


class Feature(NamedTuple):
    """What to look for."""

    polarity: float  # 0 for steps, 1 for bright lines, -1 for dark lines
    metric: Vector  # weight of each axis in a length: sigma squared, relative to the plane's


class Planes(NamedTuple):
    """Three smoothed slices in a row, flat, with an extra pixel on every side."""

    before: np.ndarray
    here: np.ndarray
    after: np.ndarray
    stride: int  # from one row to the next
    width: int  # of the slices


@inline
def dot(a: Vector, b: Vector) -> float:
    return fma(a[0], b[0], fma(a[1], b[1], a[2] * b[2]))


@inline
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def apply(hessian: Hessian, a: Vector) -> Vector:
    zz, yy, xx, zy, zx, yx = hessian
    return dot((zz, zy, zx), a), dot((zy, yy, yx), a), dot((zx, yx, xx), a)


@inline
def along(hessian: Hessian, a: Vector) -> float:
    """The second derivative along a vector, times its squared length."""
    zz, yy, xx, zy, zx, yx = hessian
    twice_x = a[2] + a[2]
    return dot(a, (dot((zz, zy, zx), (a[0], a[1] + a[1], twice_x)), fma(yy, a[1], yx * twice_x), xx * a[2]))


@inline
def mixed_derivative(plane: np.ndarray, at: Index, stride: int) -> float:
    """The mixed derivative within a plane."""
    up = at - stride
    down = at + stride
    return f32(0.25) * ((plane[down + 1] - plane[down - 1]) - (plane[up + 1] - plane[up - 1]))


@inline
def derivatives(planes: Planes, at: Index, dz_weight: float) -> tuple[Vector, Hessian]:
    """Central differences. Those along z alone count `dz_weight` times."""
    before, here, after, stride, _ = planes
    up = at - stride
    down = at + stride
    half = f32(0.5)
    quarter = f32(0.25)
    twice = here[at] + here[at]
    gradient = (
        dz_weight * half * (after[at] - before[at]),
        half * (here[down] - here[up]),
        half * (here[at + 1] - here[at - 1]),
    )
    hessian = (
        dz_weight * (after[at] + before[at] - twice),
        here[down] + here[up] - twice,
        here[at + 1] + here[at - 1] - twice,
        quarter * ((after[down] - after[up]) - (before[down] - before[up])),
        quarter * ((after[at + 1] - after[at - 1]) - (before[at + 1] - before[at - 1])),
        mixed_derivative(here, at, stride),
    )
    return gradient, hessian


@inline
def step_crossing(gradient: Vector, hessian: Hessian, metric: Vector) -> float:
    """At a step N is the gradient. The crossing value is the second derivative along it, corrected for curvature."""
    direction = times(metric, gradient)
    across = along(hessian, direction) / (dot(direction, gradient) + TINY)
    laplacian = dot(metric, (hessian[0], hessian[1], hessian[2]))
    return fma(CURVATURE_SHARE, laplacian - across, across)


@inline
def line_response(hessian: Hessian, metric: Vector, polarity: float) -> Vector:
    """At a line N is the Hessian's main axis, as long as the curvature across the wall."""
    zz, yy, xx, zy, zx, yx = hessian
    unit = rough_inverse(fma(metric[0], abs(zz), abs(yy) + abs(xx)) + (abs(yx) + f32(1e-15)))  # keeps powers in range
    across_y = polarity * (yy - xx) < 0
    normal = scaled((where(across_y, zy, zx), where(across_y, yy, yx), where(across_y, yx, xx)), unit)
    weights = scaled(metric, unit)
    for _ in range(2):  # power iteration
        normal = apply(hessian, times(weights, normal))
    direction = times(metric, normal)
    per_length = f32(1) / sqrt(dot(normal, direction) + TINY)
    curvature = max(-polarity * along(hessian, direction), f32(0)) * (per_length * per_length)
    return scaled(normal, curvature * per_length)


@inline
def line_crossing(gradient: Vector, normal: Vector, metric: Vector, polarity: float) -> float:
    """At a line the crossing value is the slope along N."""
    direction = times(metric, normal)
    return polarity * dot(direction, gradient) / sqrt(dot(direction, normal) + TINY)

"""Takes the steps out of a net, and leaves each part of it the volume of its voxels. Lengths are in voxels.

A vertex only shifts along the line between its two voxel centres, so a mesh holds the centres of its own voxels alone.
It moves onto the mean plane of the faces around it. That shrinks what is curved, as marching cubes itself does, so the
volume that is lost nearby is given back, in two steps of Newton's method. Means are taken by diffusion from vertex to
vertex, which keeps totals, and never mixes two surfaces that lie close together.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import Index, flat, run_of_2, run_of_8
from streamtrack.objects.meshes.marching import Net

#: Steps of diffusion for what the first of Newton's steps missed. It is smooth already.
REMAINDER_STEPS = 2
#: Vertices keep clear of voxel centres, where several would coincide.
MAX_SHIFT = f32(0.48)
#: The meshes of touching objects keep this far from their wall, or programs that merge equal vertices would fuse them.
CLEARANCE = f32(0.001)
#: A vertex whose line is nearly tangent to the surface is moved as if it met it at this cosine.
LEAST_COSINE = f32(0.4)
#: The numbers of a plane: the step from a vertex to it, its normal, and padding up to a vector of the CPU.
STEP, NORMAL, PLANE = 0, 3, 8

Vector = tuple[float, float, float]


class Smoothing(NamedTuple):
    """How far to smooth.

    Attributes
    ----------
    plane_steps, volume_steps
        Steps of diffusion for the mean plane, and for the lost volume. Each reaches one voxel.
    momentum
        The share of each step that is carried into the next, which widens a mean without lengthening its reach.
    """

    plane_steps: int
    volume_steps: int
    momentum: float

    @classmethod
    def suiting(cls, spacing: Sequence[float]) -> Self:
        """Thick slices leave wider terraces. More smoothing than they need would only round corners."""
        anisotropy = max(spacing) / min(spacing)
        if anisotropy < 1.5:
            return cls(3, 4, 0.15)
        return cls(4, 4, 0.3) if anisotropy < 2.5 else cls(4, 7, 0.4)

    @property
    def halo(self) -> int:
        """The voxels beyond a box on which the triangles of its cubes depend."""
        return self.plane_steps + self.volume_steps + REMAINDER_STEPS + 4


def smooth(net: Net, smoothing: Smoothing) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's outward shift from the centre of its face, and the (vertices, 3) normal there, of any length."""
    count = len(net.labels)
    planes = np.zeros((count, PLANE), np.float32)
    _start_planes(net.outward, planes)
    step = partial(_diffuse_planes, net.neighbours, net.centres)
    planes = _diffused(step, planes, smoothing.plane_steps, smoothing.momentum)
    moves, mobility = np.empty((2, count), np.float32)
    normals = np.empty((count, 3), np.float32)
    _distances_to_planes(net.outward, planes, moves, mobility, normals)
    del planes

    lacking, rates = net.deficits, net.rates * mobility
    moves += _evened(net, lacking - moves * rates, rates, smoothing.volume_steps, smoothing.momentum)
    shifts = (moves * mobility).clip(-MAX_SHIFT, MAX_SHIFT)
    # What is still lacking by this linear reckoning is the voxels' own steps, which must not be given back.
    steps = lacking - moves * rates

    lacking, rates = _weighed(net, shifts, mobility)
    shifts += mobility * _evened(net, lacking - steps, rates, REMAINDER_STEPS, 0)
    return shifts.clip(-MAX_SHIFT, MAX_SHIFT) - CLEARANCE, normals


def _weighed(net: Net, shifts: np.ndarray, mobility: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The volume that each vertex lacks, and the rate at which moving it along its normal adds volume."""
    lacking = net.deficits.copy()
    rates = np.zeros_like(lacking)
    _weigh_volume(net, shifts, lacking, rates)
    return lacking, rates * mobility


def _evened(net: Net, lacking: np.ndarray, rates: np.ndarray, steps: int, momentum: float) -> np.ndarray:
    """The distance that each vertex's neighbourhood must move to gain the volume that it lacks."""
    means = _diffused(partial(_diffuse_pairs, net.neighbours), np.column_stack([lacking, rates]), steps, momentum)
    return means[:, 0] / np.maximum(means[:, 1], f32(0.01))


def _diffused(step: Callable[..., None], values: np.ndarray, steps: int, momentum: float) -> np.ndarray:
    earlier = np.zeros_like(values)
    for done in range(steps):
        step(values, f32(momentum if done else 0), earlier)
        values, earlier = earlier, values
    return values


@inline
def _around(neighbours: np.ndarray, vertex: int) -> tuple[int, ...]:
    row = neighbours[vertex]
    return i64(row[0]), i64(row[1]), i64(row[2]), i64(row[3])


@inline
def _next_mean(total: float, earlier: float, momentum: float) -> float:
    return (f32(1) + momentum) * f32(0.2) * total - momentum * earlier


@inline
def _sum_of_rows(table: np.ndarray, vertex: int, around: tuple[int, ...], at: Index, columns: int) -> float:
    """The sum over a vertex and its four neighbours, in a table whose first row is `at`."""
    a, b, c, d = around
    values = flat(table)
    first_pair = values[at + a * columns] + values[at + b * columns]
    second_pair = values[at + c * columns] + values[at + d * columns]
    return values[at + vertex * columns] + first_pair + second_pair


@lean_kernel
def _start_planes(outward: np.ndarray, planes: np.ndarray) -> None:
    for vertex in range(len(planes)):
        for axis in range(3):
            planes[vertex, NORMAL + axis] = outward[vertex, axis]


@lean_kernel
def _diffuse_planes(
    neighbours: np.ndarray, centres: np.ndarray, planes: np.ndarray, momentum: float, out: np.ndarray
) -> None:
    """A plane is the mean of the faces' normals, and the step from the vertex to the mean of their centres.

    `out` comes with the planes of the step before.
    """
    for vertex in range(len(neighbours)):
        around = _around(neighbours, vertex)
        # Sums of half voxels are exact, so the window's origin leaves no trace.
        centre = flat(centres)[run_of_8(3 * vertex, 3)]
        steps = _sum_of_rows(centres, vertex, around, run_of_8(0, 3), 3) - f32(5) * centre
        total = steps + _sum_of_rows(planes, vertex, around, run_of_8(0, PLANE), PLANE)
        at = run_of_8(PLANE * vertex, PLANE)
        flat(out)[at] = _next_mean(total, flat(out)[at], momentum)


@lean_kernel
def _diffuse_pairs(neighbours: np.ndarray, pairs: np.ndarray, momentum: float, out: np.ndarray) -> None:
    for vertex in range(len(neighbours)):
        total = _sum_of_rows(pairs, vertex, _around(neighbours, vertex), run_of_2(0, 2), 2)
        at = run_of_2(2 * vertex, 2)
        flat(out)[at] = _next_mean(total, flat(out)[at], momentum)


@lean_kernel
def _distances_to_planes(
    outward: np.ndarray, planes: np.ndarray, distances: np.ndarray, mobility: np.ndarray, normals: np.ndarray
) -> None:
    """`mobility` gets the shift that moves each vertex by one voxel along its normal."""
    for vertex in range(len(planes)):
        normal = _vector(planes[:, NORMAL:], vertex)
        step = _vector(planes[:, STEP:], vertex)
        normals[vertex, 0], normals[vertex, 1], normals[vertex, 2] = normal
        length = np.sqrt(dot(normal, normal)) + f32(1e-6)
        mobility[vertex] = f32(1) / max(dot(normal, _vector(outward, vertex)) / length, LEAST_COSINE)
        # This is 1 on any plane. Around something thin, opposite faces cancel, and their mean plane means nothing.
        flatness = abs(normal[0]) + abs(normal[1]) + abs(normal[2])
        distances[vertex] = flatness * dot(normal, step) / length


@lean_kernel
def _weigh_volume(net: Net, shifts: np.ndarray, lacking: np.ndarray, rates: np.ndarray) -> None:
    """Take from `lacking` the volume that the shifts sweep, and add to `rates` its derivative by each shift."""
    for triangle in range(len(net.triangles)):
        a, b, c = corners_of(net.triangles, triangle)
        first = difference(_vector(net.centres, b), _vector(net.centres, a))
        second = difference(_vector(net.centres, c), _vector(net.centres, a))
        first_change = difference(_move(net, shifts, b), _move(net, shifts, a))
        second_change = difference(_move(net, shifts, c), _move(net, shifts, a))
        # Twice the triangle's area, as a vector: at the start, half way and at the end of its move.
        start = cross(first, second)
        middle = cross(_stepped(first, first_change, f32(0.5)), _stepped(second, second_change, f32(0.5)))
        end = cross(_stepped(first, first_change, f32(1)), _stepped(second, second_change, f32(1)))
        mean = _stepped(_stepped(start, middle, f32(4)), end, f32(1))  # six times, by Simpson's rule, which is exact
        for vertex in (a, b, c):
            outward = _vector(net.outward, vertex)
            lacking[vertex] -= shifts[vertex] * dot(mean, outward) * f32(1 / 36)
            rates[vertex] += dot(end, outward) * f32(1 / 6)


@inline
def corners_of(triangles: np.ndarray, triangle: int) -> tuple[int, int, int]:
    return unsigned(triangles[triangle, 0]), unsigned(triangles[triangle, 1]), unsigned(triangles[triangle, 2])


@inline
def side_of(net: Net, shifts: np.ndarray, start: int, end: int) -> Vector:
    """The step between two shifted vertices, whose rounding does not depend on the window's origin."""
    unshifted = difference(_vector(net.centres, end), _vector(net.centres, start))
    return _stepped(unshifted, difference(_move(net, shifts, end), _move(net, shifts, start)), f32(1))


@inline
def _move(net: Net, shifts: np.ndarray, vertex: int) -> Vector:
    z, y, x = _vector(net.outward, vertex)
    return z * shifts[vertex], y * shifts[vertex], x * shifts[vertex]


@inline
def _vector(rows: np.ndarray, row: int) -> Vector:
    return f32(rows[row, 0]), f32(rows[row, 1]), f32(rows[row, 2])


@inline
def _stepped(start: Vector, step: Vector, share: float) -> Vector:
    return start[0] + share * step[0], start[1] + share * step[1], start[2] + share * step[2]


@inline
def difference(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]

"""A point among those that touch it in its slice: how firm it is, and its share of the contour's length."""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel
from streamtrack._simd.lanes import LANES, bit_count, bits, broadcast, indices, mask_of, run, sqrt, where
from streamtrack.objects.surfaces.cloud import Cloud, Point, place_of, point_at, points_before, three_from

#: Linked normals differ by at most 60 degrees, which keeps walls of opposite polarity apart.
MIN_AGREEMENT = f32(0.5)
#: The most that the contrasts of a firm point and its neighbours differ by.
FIRM_CONTRAST_RATIO = f32(1.3)
#: Where normals turn by over 25 degrees in a pixel they must be more alike, or it is a junction and no corner.
SHARP_TURN = f32(0.906)
CORNER_CONTRAST_RATIO = f32(1.12)

END = 0
ROUGH = 1
FIRM = 2
#: In a mask of the 3 x 3 pixels around a point, bit 4 * row + column is a pixel. Those before the centre's are earlier.
CENTRE = 1 << 5
EARLIER = CENTRE - 1


class Around(NamedTuple):
    """The 3 x 3 pixels around a point."""

    present: int
    firsts: tuple[int, int, int]  # the number that the first point in each row has


class Neighbourhoods(NamedTuple):
    """What is known of each point."""

    states: np.ndarray
    agreeing: np.ndarray  # mask of the neighbours whose normals agree with its own
    lengths: np.ndarray  # half the way to its neighbours, along the contour's tangent


def neighbourhoods(cloud: Cloud) -> Neighbourhoods:
    found = Neighbourhoods(*(np.empty(len(cloud.y), dtype) for dtype in (np.uint8, np.uint16, np.float32)))
    _describe_points(cloud, found)
    return found


@inline
def dot(point: Point, other: Point) -> float:
    return point.nz * other.nz + point.ny * other.ny + point.nx * other.nx


@inline
def agree(cloud: Cloud, point: Point, other: Point) -> bool:
    return where(cloud.signed, dot(point, other), abs(dot(point, other))) > MIN_AGREEMENT


@inline
def alike(point: Point, other: Point, ratio: float) -> bool:
    return max(point.contrast, other.contrast) <= ratio * min(point.contrast, other.contrast)


@inline
def along(cloud: Cloud, point: Point, dy: int, dx: int) -> float:
    """A step's physical length along the contour's tangent, times that of the normal within the slice."""
    return dy * cloud.spacing[1] * point.nx - dx * cloud.spacing[2] * point.ny


@inline
def around(cloud: Cloud, point: Point, number: int) -> Around:
    level = place_of(cloud, point.y, point.x) - 1
    above = level - cloud.stride
    below = level + cloud.stride
    z = point.z
    present = three_from(cloud, z, above) | (three_from(cloud, z, level) << 4) | (three_from(cloud, z, below) << 8)
    return Around(
        present, (points_before(cloud, z, above), number - ((present >> 4) & 1), points_before(cloud, z, below))
    )


@inline
def next_of(near: Around, mask: int) -> tuple[int, int, int]:
    """The number of the first point in a mask, and its steps in y and x. Without any, those of the centre."""
    before = where(mask != 0, mask & -mask, CENTRE) - 1
    row = bit_count(before) >> 2
    first = where(row == 0, near.firsts[0], where(row == 1, near.firsts[1], near.firsts[2]))
    return first + bit_count((near.present & before) >> (4 * row)), row - 1, (bit_count(before) & 3) - 1


@lean_kernel
def _describe_points(cloud: Cloud, out: Neighbourhoods) -> None:
    for z in range(len(cloud.starts) - 1):
        stop = cloud.starts[z + 1]
        for first in range(cloud.starts[z], stop, LANES):
            at = run(first, stop - first)
            point = point_in(cloud, z, at)
            near = around(cloud, point, indices(at))
            agreeing = broadcast(0)
            even = broadcast(True)
            ahead = behind = broadcast(f32(0))
            waiting = where(mask_of(at), near.present & ~CENTRE, 0)
            while bits(waiting != 0):
                number, dy, dx = next_of(near, waiting)
                other = point_at(cloud, z, min(number, stop - 1))
                counts = (waiting != 0) & agree(cloud, point, other)
                step = where(counts, along(cloud, point, dy, dx), f32(0))
                ahead = max(ahead, step)
                behind = max(behind, -step)
                ratio = where(abs(dot(point, other)) < SHARP_TURN, CORNER_CONTRAST_RATIO, FIRM_CONTRAST_RATIO)
                even = even & where(counts, alike(point, other, ratio), True)
                agreeing = agreeing | where(counts, waiting & -waiting, 0)
                waiting = waiting & (waiting - 1)
            alone = max(abs(along(cloud, point, 1, 0)), abs(along(cloud, point, 0, 1)))
            both_ways = where(ahead > 0, ahead, alone) + where(behind > 0, behind, alone)
            out.lengths[at] = both_ways / (2 * sqrt(point.ny * point.ny + point.nx * point.nx))
            out.states[at] = where(bit_count(agreeing) < 2, END, where(even, FIRM, ROUGH))
            out.agreeing[at] = agreeing


@inline
def point_in(cloud: Cloud, z: int, at: int) -> Point:
    """The points of a run. Its spare lanes get the place of the slice's first, so that they can be looked up too."""
    point = point_at(cloud, z, at)
    first = cloud.starts[z]
    y = where(mask_of(at), point.y, cloud.y[first])
    x = where(mask_of(at), point.x, cloud.x[first])
    return Point(z, y, x, point.nz, point.ny, point.nx, point.contrast)

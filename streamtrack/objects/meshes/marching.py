"""Marching cubes for all the labels of a window at once.

Each voxel face between a label and anything else has one vertex, on the line between the two voxel centres. Positions
are in voxels, from the window's first.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel, trailing_zeros, unsigned
from streamtrack.core.boxes import Box
from streamtrack.objects.arrays import bounds_of
from streamtrack.objects.meshes.cubes import NO_EDGE, Cases, cases

#: Labels count from 1, on a background of 0. These two stand for voxels beyond the volume or without data, against
#: which an object is capped; and for voxels whose side is unknown, at which a surface stays open.
BEYOND = -1
UNKNOWN = -2


class Net(NamedTuple):
    """Triangles through the middles of a window's voxel faces.

    Attributes
    ----------
    labels
        (vertices,) int32.
    centres, outward
        (vertices, 3): the face's centre as float32, and the int8 step across it from inside to outside.
    is_cap
        (vertices,): whether the voxel outside is BEYOND.
    neighbours
        (vertices, 4): the next vertex in each of the four cubes around it. It is the vertex itself where there is none,
        and between a cap and a wall, so that the face of a volume does not round what it cuts.
    deficits
        (vertices,): each vertex's share of the volume by which the triangles fall short of the voxels.
    triangles
        (triangles, 3) vertices, anticlockwise as seen from outside.
    is_own
        (triangles,): whether the last corner of the triangle's cube lies in the box that was asked for.
    """

    labels: np.ndarray
    centres: np.ndarray
    outward: np.ndarray
    is_cap: np.ndarray
    neighbours: np.ndarray
    deficits: np.ndarray
    triangles: np.ndarray
    is_own: np.ndarray


def march(labels: np.ndarray, own: Box) -> Net:
    """The net of a window of int32 labels."""
    labels = np.ascontiguousarray(labels)
    count = count_vertices(labels)
    # A vertex is a corner of at most four polygons, and a polygon of up to seven corners has two triangles fewer.
    room = 3 * count
    net = Net(
        labels=np.empty(count, np.int32),
        centres=np.empty((count, 3), np.float32),
        outward=np.zeros((count, 3), np.int8),
        is_cap=np.empty(count, np.bool_),
        neighbours=np.empty((count, 4), np.int32),
        deficits=np.zeros(count, np.float32),
        triangles=np.empty((room, 3), np.int32),
        is_own=np.empty(room, np.bool_),
    )
    first_vertices = np.empty((2, *labels.shape[1:], 3), np.int32)
    scratch = (np.empty(labels.shape[2], np.bool_), np.empty(8, np.int32), np.empty(12, np.int32))
    found = _march(labels, bounds_of(own), cases(), first_vertices, *scratch, net) if count else 0
    return net._replace(triangles=net.triangles[:found], is_own=net.is_own[:found])


@lean_kernel
def count_vertices(labels: np.ndarray) -> int:
    """The number of vertices in a window's net."""
    count = 0
    for z in range(labels.shape[0]):
        for y in range(labels.shape[1]):
            row = labels[z, y]
            count += _faces_between(row, labels[max(z - 1, 0), y])
            count += _faces_between(row, labels[z, max(y - 1, 0)])
            count += _faces_between(row[1:], row)
    return count


@inline
def _faces_between(row: np.ndarray, other: np.ndarray) -> int:
    count = 0
    for x in range(len(row)):
        differs = row[x] != other[x]
        count += (differs & (row[x] > 0)) + (differs & (other[x] > 0))
    return count


@lean_kernel
def _march(
    labels: np.ndarray,
    own: tuple[tuple[int, int], ...],
    table: Cases,
    first_vertices: np.ndarray,
    is_mixed: np.ndarray,
    corners: np.ndarray,
    vertices: np.ndarray,
    net: Net,
) -> int:
    """Visit each voxel as the far end of three edges, and as the last corner of a cube. Returns the triangles' count.

    `first_vertices` (2, y, x, axis) has the first vertex on each edge that ends in this slice or the one before.
    """
    vertex_count = 0
    triangle_count = 0
    for z in range(labels.shape[0]):
        for y in range(labels.shape[1]):
            before = labels[max(z - 1, 0)]
            rows = (before[max(y - 1, 0)], before[y], labels[z, max(y - 1, 0)], labels[z, y])
            if not _mark_mixed(rows, is_mixed):
                continue
            for x in range(labels.shape[2]):
                if not is_mixed[x]:
                    continue
                for row in range(4):
                    corners[2 * row] = rows[row][unsigned(max(x - 1, 0))]
                    corners[2 * row + 1] = rows[row][x]
                for axis in range(3):
                    first_vertices[z & 1, y, x, axis] = vertex_count
                    vertex_count = _add_vertices(
                        corners[7 - (4 >> axis)], corners[7], (z, y, x), axis, net, vertex_count
                    )
                if min(z, y, x) > 0:
                    first = triangle_count
                    triangle_count = _add_cube(corners, (z, y, x), table, first_vertices, vertices, net, first)
                    is_own = (
                        (own[0][0] <= z < own[0][1]) and (own[1][0] <= y < own[1][1]) and (own[2][0] <= x < own[2][1])
                    )
                    for triangle in range(first, triangle_count):
                        net.is_own[unsigned(triangle)] = is_own
    return triangle_count


@inline
def _mark_mixed(rows: tuple[np.ndarray, ...], is_mixed: np.ndarray) -> bool:
    """Mark the cubes between four rows whose corners are not all alike. Returns whether there is any."""
    a, b, c, d = rows
    is_mixed[0] = (a[0] != d[0]) | (b[0] != d[0]) | (c[0] != d[0])
    count = 0
    for x in range(len(d) - 1):
        last = d[x + 1]
        near = (a[x] ^ last) | (b[x] ^ last) | (c[x] ^ last) | (d[x] ^ last)
        far = (a[x + 1] ^ last) | (b[x + 1] ^ last) | (c[x + 1] ^ last)
        is_mixed[x + 1] = (near | far) != 0
        count += (near | far) != 0
    return is_mixed[0] or count > 0


@inline
def _add_vertices(near: int, far: int, voxel: tuple[int, int, int], axis: int, net: Net, count: int) -> int:
    """The vertices on one edge: that of the label at its near end, then that of the label at its far end."""
    if near != far:
        for inside, outside, step in ((near, far, 1), (far, near, -1)):
            if inside > 0:
                at = unsigned(count)
                net.labels[at] = inside
                net.is_cap[at] = outside == BEYOND
                net.outward[at, axis] = step
                for other in range(3):
                    net.centres[at, other] = voxel[other] - 0.5 * (other == axis)
                for slot in range(4):
                    net.neighbours[at, slot] = count
                count += 1
    return count


@inline
def _add_cube(
    corners: np.ndarray,
    voxel: tuple[int, int, int],
    table: Cases,
    first_vertices: np.ndarray,
    vertices: np.ndarray,
    net: Net,
    count: int,
) -> int:
    """The polygons of each label in a cube."""
    waiting = 0
    for corner in range(8):
        if corners[corner] == UNKNOWN:
            return count
        waiting |= (corners[corner] > 0) << corner
    while waiting:
        label = corners[unsigned(trailing_zeros(waiting))]
        case = 0
        for corner in range(8):
            case |= (corners[corner] == label) << corner
        waiting &= ~case
        following = table.following[unsigned(case)]
        for edge in range(12):
            near = unsigned(table.ends[edge, 0])
            far = table.ends[edge, 1]
            z = unsigned((voxel[0] - 1 + (far >> 2)) & 1)
            y = unsigned(voxel[1] - 1 + ((far >> 1) & 1))
            x = unsigned(voxel[2] - 1 + (far & 1))
            vertices[edge] = first_vertices[z, y, x, edge >> 2] + ((corners[near] != label) & (corners[near] > 0))
        for edge in range(12):
            if following[edge] != NO_EDGE:
                vertex = unsigned(vertices[edge])
                neighbour = vertices[unsigned(following[edge])]
                net.deficits[vertex] += table.deficits[unsigned(case)]
                if net.is_cap[vertex] == net.is_cap[unsigned(neighbour)]:
                    net.neighbours[vertex, edge & 3] = neighbour
        for triangle in range(table.counts[unsigned(case)]):
            for corner in range(3):
                net.triangles[unsigned(count), corner] = vertices[
                    unsigned(table.triangles[unsigned(case), triangle, corner])
                ]
            count += 1
    return count

"""Marching cubes for all the labels of a window at once.

Each voxel face between a label and anything else has one vertex, on the line between the two voxel centres. Positions
are in voxels, from the window's first.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, trailing_zeros, unsigned
from streamtrack._simd.lanes import LANES, broadcast, compress_store, flat, indices, mask_of, run, total, where
from streamtrack.core.boxes import Box
from streamtrack.objects.arrays import bounds_of
from streamtrack.objects.meshes.cubes import Cases, cases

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
    deficits, rates
        (vertices,): each vertex's share of the volume by which the triangles fall short of the voxels, and the rate at
        which moving it outward adds volume.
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
    rates: np.ndarray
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
        rates=np.zeros(count, np.float32),
        triangles=np.empty((room, 3), np.int32),
        is_own=np.empty(room, np.bool_),
    )
    scratch = _Scratch(
        first_vertices=np.empty((2, *labels.shape[1:], 3), np.int32),
        edge_offsets=np.empty(12, np.int64),
        mixed=np.empty(labels.shape[2] + LANES, np.int32),
        corners=np.empty(8, np.int32),
        vertices=np.empty(12, np.int32),
    )
    found = _march(labels, bounds_of(own), cases(), scratch, net) if count else 0
    return net._replace(triangles=net.triangles[:found], is_own=net.is_own[:found])


class _Scratch(NamedTuple):
    first_vertices: np.ndarray  # (2, y, x, axis): the first vertex on each edge that ends in this slice or the last
    edge_offsets: np.ndarray  # of a cube's edges in that array, from its last corner's place in the slice
    mixed: np.ndarray  # the cubes of a row whose corners are not all alike
    corners: np.ndarray  # the labels of one cube
    vertices: np.ndarray  # those of one label, by edge


@lean_kernel
def count_vertices(labels: np.ndarray) -> int:
    """The number of vertices in a window's net."""
    count = 0
    for z in range(labels.shape[0]):
        counts = broadcast(0)
        for y in range(labels.shape[1]):
            row = labels[z, y]
            counts = counts + _faces_between(row, labels[max(z - 1, 0), y])
            counts = counts + _faces_between(row, labels[z, max(y - 1, 0)])
            counts = counts + _faces_between(row[1:], row)
        count += total(counts)
    return count


@inline
def _faces_between(row: np.ndarray, other: np.ndarray) -> int:
    counts = broadcast(0)
    for x in range(0, len(row), LANES):
        at = run(x, len(row) - x)
        counts = counts + where(row[at] != other[at], where(row[at] > 0, 1, 0) + where(other[at] > 0, 1, 0), 0)
    return counts


@lean_kernel
def _march(labels: np.ndarray, own: tuple[tuple[int, int], ...], table: Cases, scratch: _Scratch, net: Net) -> int:
    """Visit each voxel as the far end of three edges, and as the last corner of a cube. Counts the triangles."""
    depth, height, width = labels.shape
    vertex_count = triangle_count = i64(0)
    for z in range(depth):
        for edge in range(12):
            far = i64(table.ends[edge, 1])
            row = ((z - 1 + (far >> 2)) & 1) * height - 1 + ((far >> 1) & 1)
            scratch.edge_offsets[edge] = 3 * (row * width - 1 + (far & 1)) + (edge >> 2)
        for y in range(height):
            before = labels[max(z - 1, 0)]
            rows = (before[max(y - 1, 0)], before[y], labels[z, max(y - 1, 0)], labels[z, y])
            is_own_row = (own[0][0] <= z < own[0][1]) and (own[1][0] <= y < own[1][1])
            for listed in range(_list_mixed(rows, scratch.mixed)):
                x = i64(scratch.mixed[listed])
                for row in range(4):
                    scratch.corners[2 * row] = rows[row][unsigned(max(x - 1, 0))]
                    scratch.corners[2 * row + 1] = rows[row][unsigned(x)]
                vertex_count = _add_vertices((z, y, x), scratch, net, vertex_count)
                if min(z, y, x) > 0:
                    is_own = is_own_row & (own[2][0] <= x) & (x < own[2][1])
                    triangle_count = _add_cube(3 * (y * width + x), is_own, table, scratch, net, triangle_count)
    return triangle_count


@inline
def _list_mixed(rows: tuple[np.ndarray, ...], out: np.ndarray) -> int:
    """List the cubes between four rows whose corners are not all alike, and return their number."""
    a, b, c, d = rows
    out[0] = 0
    count = i64((a[0] != d[0]) | (b[0] != d[0]) | (c[0] != d[0]))
    for x in range(1, len(d), LANES):
        at = run(x, len(d) - x)
        last = d[at]
        near = (a[at - 1] ^ last) | (b[at - 1] ^ last) | (c[at - 1] ^ last) | (d[at - 1] ^ last)
        far = (a[at] ^ last) | (b[at] ^ last) | (c[at] ^ last)
        count = compress_store(out, count, indices(at), mask_of(at) & ((near | far) != 0))
    return count


@inline
def _add_vertices(voxel: tuple[int, int, int], scratch: _Scratch, net: Net, count: int) -> int:
    """The vertices on the edges that end in a voxel. On each, that of the label at its near end comes first."""
    z, y, x = voxel
    corners = scratch.corners
    far = corners[7]
    waiting = 0  # two bits for each axis
    first = count
    for axis in range(3):
        near = corners[7 - (4 >> axis)]
        has_near = i64((near != far) & (near > 0))
        has_far = i64((near != far) & (far > 0))
        scratch.first_vertices[unsigned(z & 1), unsigned(y), unsigned(x), axis] = first
        first += has_near + has_far
        waiting |= (has_near | (has_far << 1)) << (2 * axis)
    while waiting:
        axis, is_far = divmod(trailing_zeros(waiting), 2)
        waiting &= waiting - 1
        near = corners[unsigned(7 - (4 >> axis))]
        at = unsigned(count)
        net.labels[at] = where(is_far > 0, far, near)
        net.is_cap[at] = where(is_far > 0, near, far) == BEYOND
        net.outward[at, unsigned(axis)] = 1 - 2 * is_far
        for other in range(3):
            net.centres[at, other] = f32(2 * voxel[other] - (other == axis)) * f32(0.5)
        for slot in range(4):
            net.neighbours[at, slot] = count
        count += 1
    return count


@inline
def _add_cube(place: int, is_own: bool, table: Cases, scratch: _Scratch, net: Net, count: int) -> int:
    """The polygons of each label in a cube."""
    corners = scratch.corners
    vertices = scratch.vertices
    waiting = unknown = 0
    for corner in range(8):
        unknown |= corners[corner] == UNKNOWN
        waiting |= (corners[corner] > 0) << corner
    labelled = waiting
    while waiting and not unknown:
        label = corners[unsigned(trailing_zeros(waiting))]
        inside = 0
        for corner in range(8):
            inside |= (corners[corner] == label) << corner
        waiting &= ~inside
        case = unsigned(inside)
        links = table.links[case, : table.link_counts[case]]
        for link in range(len(links)):
            edge = links[link, 0]
            is_second = ((labelled & ~inside) >> table.ends[edge, 0]) & 1
            vertices[edge] = flat(scratch.first_vertices)[unsigned(place + scratch.edge_offsets[edge])] + is_second
        for link in range(len(links)):
            edge = links[link, 0]
            vertex = unsigned(vertices[edge])
            neighbour = vertices[links[link, 1]]
            net.deficits[vertex] += table.deficits[case]
            net.rates[vertex] += table.rates[case, edge]
            if net.is_cap[vertex] == net.is_cap[unsigned(neighbour)]:
                net.neighbours[vertex, unsigned(edge & 3)] = neighbour
        for triangle in range(table.counts[case]):
            for corner in range(3):
                net.triangles[unsigned(count), corner] = vertices[table.triangles[case, triangle, corner]]
            net.is_own[unsigned(count)] = is_own
            count += 1
    return count

"""The surfaces within one box, as sizes, triangles, outlines and points. Triples have the swept axis first.

A box owns the cubes whose last corner lies in it, so the patches of adjoining boxes make up one surface.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamtrack._simd.jit import lean_kernel, unsigned
from streamtrack.core.boxes import Box, start_of, within
from streamtrack.objects.arrays import bounds_of
from streamtrack.objects.meshes.marching import UNKNOWN, Net, march
from streamtrack.objects.meshes.smoothing import Smoothing, corners_of, cross, side_of, smooth

#: The columns of `Patch.sizes`: the whole area, that of the caps, and the enclosed volume in voxels.
AREA, CAP_AREA, ENCLOSED = range(3)
#: A triangle's area is rounded to this share of a voxel's face, so that sums do not depend on their order.
AREA_STEP = 2.0**-24
#: Voxels by which a closed surface may reach beyond the volume, and more.
KEY_MARGIN = 8
#: One side of an outline: the keys of its two vertices, and their (y, x) in voxels.
SIDE = np.dtype([("id", "u8"), ("slice", "i4"), ("keys", "i8", 2), ("ends", "f8", (2, 2))])


class Mesh(NamedTuple):
    """The triangles of a box, anticlockwise as seen from outside.

    Attributes
    ----------
    ids, positions
        Of the vertices. Positions are in voxels.
    rim, rim_keys
        The vertices on the box's faces, which other meshes may have too; and each one's id and key, as one number.
    """

    box: Box
    ids: np.ndarray
    positions: np.ndarray
    faces: np.ndarray
    rim: np.ndarray
    rim_keys: np.ndarray


class Points(NamedTuple):
    """Points on surfaces: (n,) ids, (n, 3) positions in voxels, and (n, 3) normals as gradients by voxel index."""

    ids: np.ndarray
    positions: np.ndarray
    gradients: np.ndarray


@dataclass(frozen=True)
class Frame:
    """Where a patch lies: the `box` that it owns, the `window` that it was made from, and the volume's `shape`."""

    box: Box
    window: Box
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Patch:
    """A net, with each vertex shifted onto the surface. Its label ``n`` is the object ``ids[n - 1]``."""

    ids: np.ndarray
    frame: Frame
    net: Net
    shifts: np.ndarray
    gradients: np.ndarray | None = None

    @classmethod
    def of_labels(cls, ids: np.ndarray, frame: Frame, labels: np.ndarray, smoothing: Smoothing) -> Self:
        """From the window's labels, numbered from 1. The window must have the smoothing's halo."""
        net = march(labels, within(frame.box, frame.window))
        return cls(ids, frame, net, *smooth(net, smoothing))

    @classmethod
    def of_implicit(cls, object_id: int, frame: Frame, values: np.ndarray) -> Self:
        """From the zeros of an implicit function that is positive inside, and NaN where nothing is known."""
        sides = (values > 0).astype(np.int32)
        sides[np.isnan(values)] = UNKNOWN
        net = march(sides, within(frame.box, frame.window))
        inner_voxels = (net.centres - net.outward / np.float32(2)).astype(np.int32)
        inner = values[*inner_voxels.T]
        outer = values[*(inner_voxels + net.outward).T]
        return cls(np.array([object_id], np.uint64), frame, net, inner / (inner - outer) - np.float32(0.5))

    def sizes(self, steps: np.ndarray) -> np.ndarray:
        """(objects, 3): AREA, CAP_AREA and ENCLOSED, given the matrix from a step in voxels to a physical one.

        Areas are in units of `face_area`.
        """
        cofactors = np.linalg.det(steps) * np.linalg.inv(steps).T / face_area(steps)
        sizes = np.zeros((len(self.ids) + 1, 3))
        _add_sizes(self.net, self.shifts, np.ascontiguousarray(cofactors), self.frame.window[0].start, sizes)
        return sizes[1:]

    def mesh(self) -> Mesh:
        faces = np.empty((np.count_nonzero(self.net.is_own), 3), np.int32)
        vertices = np.empty(len(self.shifts), np.int32)
        on_rim = np.empty(len(vertices), bool)
        own = bounds_of(within(self.frame.box, self.frame.window))
        count = _renumber_own(self.net, own, np.full(len(vertices), -1, np.int32), faces, vertices, on_rim)
        vertices = vertices[:count]
        rim = np.flatnonzero(on_rim[:count])
        ids = self._ids(vertices)
        keys = ids[rim] + 1j * self._keys(vertices[rim])
        return Mesh(self.frame.box, ids, self._positions(vertices), faces, rim, keys)

    def points(self) -> Points:
        """The vertices whose edges end in the box."""
        assert self.gradients is not None
        is_own = np.ones(len(self.shifts), bool)
        for centres, part in zip(self.net.centres.T, within(self.frame.box, self.frame.window), strict=True):
            is_own &= (centres > part.start - 1) & (centres <= part.stop - 1)
        vertices = np.flatnonzero(is_own)
        # The mean normal of something thin is next to nothing, and then the voxel's own face decides.
        gradients = self.gradients[vertices] + np.float32(0.01) * self.net.outward[vertices]
        return Points(self._ids(vertices), self._positions(vertices), gradients)

    def sides(self, is_open: bool = False) -> np.ndarray:
        """A SIDE for each edge of a triangle that lies in a slice, from the cube before that slice.

        An open surface may have no such cube, so then the one after gives its sides too, and most come twice.
        """
        faces = self.net.triangles[self.net.is_own]
        depths = self.net.centres[:, 0][faces]
        pairs = []
        for start, end, third in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            in_slice = (depths[:, start] == depths[:, end]) & (depths[:, start] % 1 == 0)
            pairs.append(faces[in_slice & (depths[:, third] < depths[:, start])][:, [start, end]])
            if is_open:
                pairs.append(faces[in_slice & (depths[:, third] > depths[:, start])][:, [end, start]])
        vertices = np.concatenate(pairs)
        sides = np.empty(len(vertices), SIDE)
        sides["id"] = self._ids(vertices[:, 0])
        for end in range(2):
            positions = self._positions(vertices[:, end])
            sides["slice"] = positions[:, 0]
            sides["ends"][:, end] = positions[:, 1:]
            sides["keys"][:, end] = self._keys(vertices[:, end])
        return sides

    def _ids(self, vertices: np.ndarray) -> np.ndarray:
        return self.ids.take(self.net.labels.take(vertices) - 1)

    def _positions(self, vertices: np.ndarray) -> np.ndarray:
        positions = np.empty((len(vertices), 3))
        _place(self.net, self.shifts, np.ascontiguousarray(vertices, np.int32), start_of(self.frame.window), positions)
        return positions

    def _keys(self, vertices: np.ndarray) -> np.ndarray:
        """A number for each vertex that is the same in every window: its inner voxel, and the way out of it."""
        outward = self.net.outward[vertices]
        inner = (self.net.centres[vertices] - outward / np.float32(2)).astype(np.int64) + start_of(self.frame.window)
        voxels = np.ravel_multi_index(tuple(inner.T + KEY_MARGIN), [size + 2 * KEY_MARGIN for size in self.frame.shape])
        return 7 * voxels + outward @ (1, 2, 3) + 3


def face_area(steps: np.ndarray) -> float:
    """The area of a face of the cube that has a voxel's volume."""
    return float(abs(np.linalg.det(steps)) ** (2 / 3))


@lean_kernel
def _renumber_own(
    net: Net,
    own: tuple[tuple[int, int], ...],
    numbers: np.ndarray,
    faces: np.ndarray,
    vertices: np.ndarray,
    on_rim: np.ndarray,
) -> int:
    """List the box's own triangles, and their vertices in order of first use. `numbers` starts as -1."""
    face = count = 0
    for triangle in range(len(net.triangles)):
        if not net.is_own[triangle]:
            continue
        for corner, vertex in enumerate(corners_of(net.triangles, triangle)):
            if numbers[vertex] < 0:
                numbers[vertex] = count
                vertices[count] = vertex
                on_rim[count] = False
                for axis, (start, stop) in enumerate(own):
                    on_rim[count] |= (net.centres[vertex, axis] == start - 1) | (net.centres[vertex, axis] == stop - 1)
                count += 1
            faces[face, corner] = numbers[vertex]
        face += 1
    return count


@lean_kernel
def _place(net: Net, shifts: np.ndarray, vertices: np.ndarray, corner: tuple[int, ...], out: np.ndarray) -> None:
    for at, vertex in enumerate(vertices):
        for axis in range(3):
            centre = corner[axis] + np.float64(net.centres[vertex, axis])
            out[at, axis] = centre + shifts[vertex] * net.outward[vertex, axis]


@lean_kernel
def _add_sizes(net: Net, shifts: np.ndarray, cofactors: np.ndarray, first_slice: int, sizes: np.ndarray) -> None:
    """`cofactors` takes an area, as a vector, from voxels to physical space. `sizes` has a row for each label."""
    for triangle in range(len(net.triangles)):
        if not net.is_own[triangle]:
            continue
        a, b, c = corners_of(net.triangles, triangle)
        z, y, x = cross(side_of(net, shifts, a, b), side_of(net, shifts, a, c))
        square = 0.0
        for row in range(3):
            square += (cofactors[row, 0] * z + cofactors[row, 1] * y + cofactors[row, 2] * x) ** 2
        third = np.rint(np.sqrt(square) * (1 / 6 / AREA_STEP)) * AREA_STEP
        label = unsigned(net.labels[a])
        sizes[label, AREA] += 3 * third
        for vertex in (a, b, c):
            sizes[label, CAP_AREA] += third * net.is_cap[vertex]
            depth = first_slice + np.float64(net.centres[vertex, 0]) + shifts[vertex] * net.outward[vertex, 0]
            sizes[label, ENCLOSED] += depth * z * (1 / 6)  # the divergence theorem

"""What workers make of the stored points of tracked surfaces. Triples have the swept axis first."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, whole, within
from streamtrack.objects.arrays import box_around, padded, reaches_into
from streamtrack.objects.events import EVENT, FORK_CONTEXT, forks_of
from streamtrack.objects.meshes.patches import Frame, Mesh, Patch, Points
from streamtrack.objects.meshes.welding import concatenated
from streamtrack.objects.surfaces import implicit
from streamtrack.objects.surfaces.cloud import Cloud
from streamtrack.objects.surfaces.components import connect
from streamtrack.objects.surfaces.linking import link_points
from streamtrack.objects.surfaces.measuring import SUMS, as_matrix, sections_of
from streamtrack.objects.surfaces.neighbours import neighbourhoods
from streamtrack.objects.surfaces.points import PointStore
from streamtrack.objects.tasks import Batch

#: The voxels around a surface's points within which its shape lies.
MARGIN = (1, 3, 3)
#: Slices beyond a box on which a closed shape depends: its cubes have one more, and a blank one borrows from the next.
CLOSED_CONTEXT = implicit.SMOOTHING_REACH + 2
#: The same for an open shape, along every axis.
OPEN_CONTEXT = implicit.PLANE_REACH + 1
SECTION = np.dtype([("id", "u8"), ("slice", "i4"), ("sums", "f8", SUMS.itemsize // 8)])


@dataclass(frozen=True)
class SurfaceWork:
    """The tasks on tracked surfaces. A batch has only closed ones, with their whole cross-sections, or only open ones.

    Attributes
    ----------
    blend
        The deviation, in voxels, over which tangent planes are averaged.
    steps
        The matrix from a step in voxels to a physical one.
    """

    store: PointStore
    blend: tuple[float, ...]
    steps: np.ndarray

    def mesh(self, batch: Batch) -> Mesh:
        return concatenated([patch.mesh() for patch in self._patches(batch)], batch.box)

    def sizes(self, batch: Batch) -> np.ndarray:
        """`Patch.sizes` for each row."""
        return np.concatenate([patch.sizes(self.steps) for patch in self._patches(batch)])

    def sides(self, batch: Batch) -> np.ndarray:
        found = []
        for row, patch in zip(batch.rows, self._patches(batch), strict=True):
            sides = patch.sides(is_open=not row["closed"])
            found.append(sides[(sides["slice"] >= row["low"][0]) & (sides["slice"] < row["high"][0])])
        return np.concatenate(found)

    def points(self, batch: Batch) -> Points:
        points = self._read(batch.rows, batch.box)
        spacing = np.array(self.store.spacing, np.float32)
        normals = np.column_stack([points["nz"], points["ny"], points["nx"]])
        positions = np.column_stack([points["z"], points["y"], points["x"]]).astype(float)
        positions[:, 1:] += (
            (points["offset"] / np.hypot(points["ny"], points["nx"]))[:, None] * normals[:, 1:] / spacing[1:]
        )
        return Points(points["label"].astype(np.uint32), positions, normals * spacing)

    def sections(self, batch: Batch) -> np.ndarray:
        points = self._read(batch.rows, batch.box)
        cloud = Cloud.of_records(points, batch.box, self.store.spacing, signed=True)
        labels = (np.searchsorted(batch.rows["id"], points["label"]) + 1).astype(np.int32)
        found = sections_of(cloud, points["length"].copy(), labels, np.zeros(len(points), bool), batch.box)
        sections = np.empty(len(found), SECTION)
        sections["id"] = batch.rows["id"][found["label"] - 1]
        sections["slice"] = found["z"]
        sections["sums"] = as_matrix(found["sums"].copy())
        return sections

    def forks(self, batch: Batch) -> np.ndarray:
        window = padded(batch.box, (FORK_CONTEXT, 0, 0))
        events = []
        for row, points in self._by_surface(batch.rows, window):
            box = overlap(box_around(row), window)
            cloud = Cloud.of_records(points, box, self.store.spacing, signed=not row["twisted"])
            links, _ = link_points(cloud, neighbourhoods(cloud), box, one_surface=True)
            in_plane = points["z"][links[:, 0]] == points["z"][links[:, 1]]
            labels, twisted = connect(len(points), links[in_plane])
            ring = np.abs(labels) - 1
            slices = np.empty(len(twisted), int)
            slices[ring] = points["z"]
            events += forks_of(row, batch.box[0], slices, ring[links[~in_plane, :2]])
        return np.array(events, EVENT)

    def fill(self, rows: np.ndarray, box: Box) -> np.ndarray:
        """A box in which each closed surface is filled with its id, in the order of the rows."""
        filled = np.zeros(shape_of(box), np.uint32)
        rows = rows[reaches_into(rows, box[:1]) & reaches_into(rows, box, max(MARGIN))]
        if len(rows):
            for row, frame, values in self._shapes(Batch(rows, (box[0], *padded(box_around(rows), MARGIN)[1:]))):
                shared = overlap(frame.box, box)
                if all(shape_of(shared)):
                    filled[within(shared, box)][values[within(shared, frame.window)] > 0] = row["id"]
        return filled

    def _patches(self, batch: Batch) -> Iterator[Patch]:
        return (Patch.of_implicit(row["id"], frame, values) for row, frame, values in self._shapes(batch))

    def _shapes(self, batch: Batch) -> Iterator[tuple[np.void, Frame, np.ndarray]]:
        """Each row, with its implicit function in the window of its cubes in the batch's box."""
        is_closed = batch.rows["closed"][0]
        seen = padded(batch.box, (CLOSED_CONTEXT, 0, 0) if is_closed else OPEN_CONTEXT)
        for row, points in self._by_surface(batch.rows, seen):
            bounds = box_around(row)
            reach = padded(bounds, MARGIN) if is_closed else overlap(padded(bounds, MARGIN), whole(self.store.shape))
            box = overlap(reach, batch.box)
            window = overlap(reach, tuple(slice(part.start - 1, part.stop) for part in box))
            if is_closed:
                values = implicit.closed_shape(points, bounds, window, seen[0], self.store.spacing, self.blend)
            else:
                values = implicit.open_shape(points, window, self.store.spacing, self.blend)
            yield row, Frame(box, window, self.store.shape), values

    def _read(self, rows: np.ndarray, box: Box) -> np.ndarray:
        """The points of some surfaces in raster order, facing outward where there is an outside."""
        by_id = np.argsort(rows["id"])
        signs = np.where(rows["outward"][by_id] < 0, -1, 1)
        return self.store.read_surfaces(overlap(box, whole(self.store.shape)), rows["id"][by_id], signs)

    def _by_surface(self, rows: np.ndarray, box: Box) -> Iterator[tuple[np.void, np.ndarray]]:
        points = self._read(rows, box)
        order = np.argsort(points["label"], kind="stable")
        starts, stops = (np.searchsorted(points["label"][order], rows["id"], side) for side in ("left", "right"))
        for row, start, stop in zip(rows, starts, stops, strict=True):
            yield row, points.take(order[start:stop])

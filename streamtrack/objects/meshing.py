"""Triangles and outlines at the zeros of a part's level. Positions are in voxels, with the swept axis first."""

from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import start_of
from streamtrack.core.extras import require
from streamtrack.objects.parts import Part

#: What a summary says of surfaces without two sides, which have no level.
TWISTED = "left out as branching membranes, which only points can show"


class Patch(NamedTuple):
    """A part's triangles, which turn anticlockwise as seen from outside.

    The vertices in the planes `start` and `stop` are those of the object's previous and next patch, if any.
    """

    id: int
    vertices: np.ndarray
    faces: np.ndarray
    start: int
    stop: int | None


def patch_of(part: Part) -> Patch:
    """The surface from the part's first slice to the one after its last, and the cap if the object starts here."""
    box, level = part.level()
    depths, corner = part.bounds[0], np.array(start_of(box))
    skipped = 0 if part.slices.start == depths.start else part.slices.start - corner[0]
    corner[0] += skipped
    level, vertices, faces = level[skipped:], np.empty((0, 3)), np.empty((0, 3), np.int32)
    cubes = None if part.row["closed"] else _cubes_with_surface(level)
    if min(level.shape) > 1 and (level.min() < 0 < level.max() if cubes is None else cubes.any()):
        # Lorensen's table treats the two sides of an ambiguous face alike, and puts vertices only on edges.
        vertices, faces, _, _ = require("skimage.measure", "mesh").marching_cubes(
            np.nan_to_num(level, copy=False), 0, gradient_direction="ascent", method="lorensen", mask=cubes
        )
    stop = part.slices.stop if part.slices.stop < depths.stop else None
    return Patch(int(part.row["id"]), vertices + corner, faces, part.slices.start, stop)


def outlines_of(part: Part) -> list[np.ndarray]:
    """The part's contours as ordered vertices, slice by slice. A closed one ends with its first vertex."""
    box, level = part.level()
    find_contours, outlines = require("skimage.measure", "mesh").find_contours, []
    for z in range(part.slices.start, part.slices.stop):
        for line in find_contours(level[z - box[0].start], 0):
            outlines.append(np.insert(line + start_of(box)[1:], 0, z, axis=1))
    return outlines


class Welder:
    """Numbers the vertices of successive patches, so that those where two patches meet are written once."""

    def __init__(self) -> None:
        self.count = 0
        self._rims: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, patch: Patch) -> tuple[np.ndarray, np.ndarray]:
        """Which of the patch's vertices are new, and its faces in terms of all vertices so far."""
        depths, places = patch.vertices[:, 0], patch.vertices[:, 1] + 1j * patch.vertices[:, 2]
        numbers = np.full(len(places), -1)
        if patch.id in self._rims:
            (earlier_places, earlier_numbers), rim = self._rims.pop(patch.id), np.flatnonzero(depths == patch.start)
            _, here, there = np.intersect1d(places[rim], earlier_places, return_indices=True)
            numbers[rim[here]] = earlier_numbers[there]
        new = numbers < 0
        numbers[new] = self.count + np.arange(new.sum())
        self.count += int(new.sum())
        if patch.stop is not None:
            self._rims[patch.id] = places[depths == patch.stop], numbers[depths == patch.stop]
        return new, numbers[patch.faces]


def _cubes_with_surface(level: np.ndarray) -> np.ndarray:
    """The cubes that hold a zero and whose corners are all known, each marked at its last corner."""
    inside, outside = level > 0, level < 0
    known = inside | outside
    for axis in range(3):
        known = known & np.roll(known, 1, axis)
        known[(slice(None),) * axis + (0,)] = False
        inside, outside = inside | np.roll(inside, 1, axis), outside | np.roll(outside, 1, axis)
    return known & inside & outside

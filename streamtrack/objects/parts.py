"""One object within a few slices: the unit in which shapes are rebuilt. Triples have the swept axis first."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box, overlap, shape_of, start_of, whole, within
from streamtrack.core.orientation import SweptView
from streamtrack.errors import InputError
from streamtrack.objects import levels
from streamtrack.objects.cloud import Cloud
from streamtrack.objects.components import connect
from streamtrack.objects.linking import link_points
from streamtrack.objects.measuring import enclosed_areas, gap_lengths, is_ring, sections_of
from streamtrack.objects.neighbours import survey

#: An object's cut by one slice. Lengths are physical, from the first voxel; `band` is its surface's area there.
SECTION = np.dtype(
    [("slice", "i4"), ("voxels", "i8")] + [(name, "f8") for name in ("perimeter", "area", "band", "y", "x", "contrast")]
)
#: Where a region's level is 0 between two voxels along `axis`. `slice` is the inner one's, counted within its part.
CROSSING = np.dtype([("slice", "i8"), ("axis", "i8"), ("position", "f8", 3), ("normal", "f8", 3)])
#: A part spans its object's whole cross-section, whose area is limited to that of a square of this side.
MAX_SIDE = 6000
#: Pixels of outside that a level has round its object.
BORDER = 3
#: Slices beyond its own that a part may look at: its level has one more, and a blank one borrows from the next.
CONTEXT = levels.LEVEL_REACH + 2


@dataclass(frozen=True)
class Part(ABC):
    """The `slices` of the object whose row of the surface table is `row`, in a volume of `shape`."""

    row: np.void
    slices: slice
    shape: tuple[int, ...]
    spacing: tuple[float, ...]

    @property
    def bounds(self) -> Box:
        """The whole object's voxels."""
        return tuple(map(slice, self.row["low"].tolist(), self.row["high"].tolist()))

    def box(self, context: int = 0, border: int = BORDER) -> Box:
        """The part with more slices on both sides, as far as they are within `border` of the object."""
        depths, *plane = (slice(part.start - border, part.stop + border) for part in self.bounds)
        return slice(
            max(self.slices.start - context, depths.start), min(self.slices.stop + context, depths.stop)
        ), *plane

    def _refuse_if_too_wide(self) -> None:
        _, height, width = shape_of(self.bounds)
        if height * width > MAX_SIDE**2:
            raise InputError(
                f"object {self.row['id']} spans {height} x {width} pixels of a slice, and shapes are rebuilt for at "
                f"most {MAX_SIDE} x {MAX_SIDE}; select others, or run the job on a crop or a coarser level"
            )

    @abstractmethod
    def level(self) -> tuple[Box, np.ndarray]:
        """A box with one more slice on each side, and the level there. Away from an open surface it is NaN."""

    @abstractmethod
    def sections(self) -> np.ndarray:
        """A SECTION for each slice that the object shows in."""

    @abstractmethod
    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Points on the surface, in voxels, and the physical unit normals there."""

    @abstractmethod
    def rings(self) -> tuple[np.ndarray, np.ndarray]:
        """The slice of each separate outline within CONTEXT, and the pairs of them that continue each other."""


@dataclass(frozen=True)
class SurfacePart(Part):
    """Part of a tracked surface. `points` are in raster order, and face outward if the surface is closed."""

    points: np.ndarray
    blend: tuple[float, ...]

    def level(self) -> tuple[Box, np.ndarray]:
        self._refuse_if_too_wide()
        box, wider = self.box(1), self.box(CONTEXT)
        points, limits = self._within(wider), (self.bounds[0], *self.box(border=BORDER - 1)[1:])
        if not self.row["closed"]:
            box = overlap(box, whole(self.shape))
            return box, levels.in_tiles(
                lambda tile: levels.open_level(points, tile, self.spacing, self.blend), box, box
            )
        enclosed = levels.enclosed_by(points, wider, self.spacing)

        def level_in(tile: Box) -> np.ndarray:
            return levels.closed_level(points, enclosed[within(tile, wider)], tile, limits, self.spacing, self.blend)

        return box, levels.in_tiles(level_in, box, wider)

    def sections(self) -> np.ndarray:
        box = self.box()
        lengths = self._within(box)["length"].copy()
        found = sections_of(
            self._cloud(box), lengths, np.ones(len(lengths), np.int32), np.zeros(len(lengths), bool), box
        )
        sums, sections = found["sums"], np.empty(len(found), SECTION)
        sections["slice"], sections["voxels"], sections["band"] = found["z"], sums["voxels"], sums["band"]
        sections["perimeter"] = sums["length"] + self.row["closed"] * gap_lengths(sums)
        sections["area"] = np.where(is_ring(sums) & ~self.row["twisted"], np.abs(enclosed_areas(sums)), np.nan)
        sections["y"], sections["x"] = sums["y"] / sums["length"], sums["x"] / sums["length"]
        sections["contrast"] = sums["contrast"] / sums["voxels"]
        return sections

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._within(self.box())
        normals = np.column_stack([points["nz"], points["ny"], points["nx"]])
        moved = (points["offset"] / np.hypot(points["ny"], points["nx"]))[:, None] * normals * (0, 1, 1) / self.spacing
        return np.column_stack([points["z"], points["y"], points["x"]]) + moved, normals

    def rings(self) -> tuple[np.ndarray, np.ndarray]:
        box = self.box(CONTEXT)
        cloud = self._cloud(box)
        (links, _), z = link_points(cloud, survey(cloud), box, one_surface=True), cloud.z
        in_plane = z[links[:, 0]] == z[links[:, 1]]
        labels, twisted = connect(len(z), links[in_plane])
        ring, slices = np.abs(labels) - 1, np.empty(len(twisted), int)
        slices[ring] = z
        return slices, ring[links[~in_plane, :2]]

    def _cloud(self, box: Box) -> Cloud:
        return Cloud.of_records(self._within(box), box, self.spacing, not self.row["twisted"])

    def _within(self, box: Box) -> np.ndarray:
        return self.points[slice(*np.searchsorted(self.points["z"], (box[0].start, box[0].stop)))]


@dataclass(frozen=True)
class RegionPart(Part):
    """Part of a followed region: the voxels of `region` that hold its id."""

    region: SweptView

    def level(self, context: int = 1) -> tuple[Box, np.ndarray]:
        self._refuse_if_too_wide()
        # A mask is smoothed twice, and so looks half as far as a filled surface.
        box, wider = self.box(context), self.box(context + levels.LEVEL_REACH // 2)
        mask = self._mask(wider)
        return box, levels.in_tiles(
            lambda tile: levels.level_of_mask(mask[within(tile, wider)], self.spacing), box, wider
        )

    def sections(self) -> np.ndarray:
        box, inside, crossings = self._crossings()
        owners, normals, axes = crossings["slice"], crossings["normal"], crossings["axis"]
        # A crossing stands for a voxel's face, which is the surface's shadow along that axis. The squares of a
        # normal's components add up to 1, so weighting each face by that component gives the area.
        bands = np.abs(normals[np.arange(len(axes)), axes]) * np.divide(np.prod(self.spacing), self.spacing)[axes]
        walls = axes > 0
        lengths = bands[walls] / self.spacing[0] / np.hypot(normals[walls, 1], normals[walls, 2])
        sections = np.empty(len(inside), SECTION)
        sections["slice"], sections["voxels"] = box[0].start + np.arange(len(inside)), inside.sum(axis=(1, 2))
        sections["band"] = np.bincount(owners, bands, len(inside))
        sections["perimeter"] = np.bincount(owners[walls], lengths, len(inside))
        sections["area"], sections["contrast"] = sections["voxels"] * np.prod(self.spacing[1:]), self.row["contrast"]
        for name, axis, across in (("y", 1, 2), ("x", 2, 1)):
            positions = np.arange(box[axis].start, box[axis].stop) * self.spacing[axis]
            sections[name] = inside.sum(axis=across) @ positions / np.maximum(sections["voxels"], 1)
        return sections[sections["voxels"] > 0]

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        _, _, crossings = self._crossings()
        return crossings["position"], crossings["normal"]

    def rings(self) -> tuple[np.ndarray, np.ndarray]:
        box, in_plane = self.box(CONTEXT), np.zeros((3, 3, 3), bool)
        in_plane[1] = True
        labels, _ = ndimage.label(self._mask(box), in_plane)
        slices = np.array([box[0].start + found[0].start for found in ndimage.find_objects(labels)], int)
        stacked = (labels[1:] > 0) & (labels[:-1] > 0)
        return slices, np.column_stack([labels[1:][stacked], labels[:-1][stacked]]) - 1

    def voxel_bounds(self) -> Box | None:
        """The smallest box that holds the part's voxels, if it has any."""
        box = self.box(border=0)
        for found in ndimage.find_objects(self._mask(box).view(np.uint8)):
            return tuple(slice(at + part.start, at + part.stop) for at, part in zip(start_of(box), found, strict=True))
        return None

    def _mask(self, box: Box) -> np.ndarray:
        mask, stored = np.zeros(shape_of(box), bool), overlap(box, self.bounds)
        mask[within(stored, box)] = self.region.read(stored) == self.row["id"]
        return mask

    def _crossings(self) -> tuple[Box, np.ndarray, np.ndarray]:
        """The part's box, its mask, and a CROSSING for each step from a voxel of the mask to one outside."""
        box, (wider, level), steps, found = self.box(), self.level(2), np.eye(3, dtype=int), []
        mask, own = level > 0, within(box, wider)
        for axis, sign in itertools.product(range(3), (-1, 1)):
            inner = np.argwhere((mask & ~np.roll(mask, -sign, axis))[own]) + start_of(own)
            outer = inner + sign * steps[axis]
            depth, drop = level[*inner.T], level[*inner.T] - level[*outer.T]
            slopes = [sum(level[*(at - step).T] - level[*(at + step).T] for at in (inner, outer)) / 4 for step in steps]
            # Across a thin wall the central difference vanishes, but the step itself still gives the direction.
            slopes[axis] = sign * np.maximum(sign * slopes[axis], drop / 4)
            normals, crossings = np.column_stack(slopes) / self.spacing, np.empty(len(inner), CROSSING)
            crossings["slice"], crossings["axis"] = inner[:, 0] - own[0].start, axis
            crossings["position"] = inner + start_of(wider) + np.outer(depth / drop, sign * steps[axis])
            crossings["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
            found.append(crossings)
        return box, mask[own], np.concatenate(found)

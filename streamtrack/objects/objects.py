"""The objects of a stored result, tracked surfaces or followed regions, cut into parts for the workers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from streamtrack.core.boxes import Box, BoxReader, grown, hull, start_of
from streamtrack.core.geometry import Geometry
from streamtrack.core.orientation import Orientation, SweptView
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.objects.levels import blend_widths
from streamtrack.objects.measuring import SURFACE
from streamtrack.objects.parts import CONTEXT, Part, RegionPart, SurfacePart
from streamtrack.objects.points import FORMAT_1_TABLE, TABLE, PointStore, load_array
from streamtrack.store.folder import DamagedError
from streamtrack.store.results import Result, ResultLike

if TYPE_CHECKING:
    import xarray as xr

Outcome = TypeVar("Outcome")

#: A task takes the objects whose corner lies in a tile of this size, in this many slices. No result depends on chunks.
BATCH = (32, 512, 512)
#: A wide object is taken in fewer slices at a time, to keep a part near this many voxels.
PART_VOXELS, LEAST_PART_SLICES = 20_000_000, 4
#: Where `select_surfaces` notes, in a Dataset's encoding, the ids that it kept.
KEPT = "kept_ids"


@dataclass(frozen=True)
class Objects(ABC):
    """A result's objects. `array` holds their ids; everything else has the swept axis first.

    `kept` is the ids that an earlier selection left, if there was one.
    """

    variable: ClassVar[str]
    source: Any
    array: BoxReader
    orientation: Orientation
    geometry: Geometry
    kept: np.ndarray | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.orientation.swept(self.array.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(map(float, self.orientation.swept(self.geometry.spacing)))

    def dataset(self) -> "xr.Dataset":
        return Result.open(self.source).to_dataset()

    def map(self, function: Callable[[Part], Outcome], rows: np.ndarray, pool: Pool) -> Iterator[Outcome]:
        """Apply a function to every part of the objects in `rows`. An object's parts come in order."""
        total = sum(1 for _ in _batches(rows))
        pool.progress("measuring", 0, total)
        for done, outcomes in enumerate(pool.map(partial(self._apply, function), _batches(rows)), 1):
            yield from outcomes
            pool.progress("measuring", done, total)

    @abstractmethod
    def table(self, pool: Pool) -> np.ndarray:
        """A SURFACE row for each object, in order of id."""

    @abstractmethod
    def parts(self, rows: np.ndarray, slices: slice) -> Iterator[Part]:
        """The parts that make up the objects in `rows` within some slices, which each must reach into."""

    def _apply(self, function: Callable[[Part], Outcome], batch: tuple[np.ndarray, slice]) -> list[Outcome]:
        return list(map(function, self.parts(*batch)))


@dataclass(frozen=True)
class TrackedSurfaces(Objects):
    variable = "surface"
    points: PointStore
    sigma: tuple[float, ...]
    count: int

    def table(self, pool: Pool) -> np.ndarray:
        folder = self.points.folder
        keys = [f"{TABLE}/{key}" for key in (folder / TABLE).sizes()] or [FORMAT_1_TABLE]
        table = np.empty(self.count, SURFACE)
        found = 0
        for key in keys:
            rows = load_array(folder, key, SURFACE)
            table[rows["id"] - 1] = rows
            found += len(rows)
        if found != self.count:
            raise DamagedError(f"a part of {folder.name}/{TABLE} is missing; run the job again to repair it")
        return table

    def parts(self, rows: np.ndarray, slices: slice) -> Iterator[Part]:
        plane = map(slice, rows["low"].min(axis=0)[1:].tolist(), rows["high"].max(axis=0)[1:].tolist())
        points = self.points.read_surfaces(grown((slices, *plane), (CONTEXT, 0, 0), self.shape), rows["id"])
        starts, stops = (np.searchsorted(points["label"], rows["id"], side) for side in ("left", "right"))
        blend = blend_widths(self.sigma, self.spacing)
        for row, start, stop in zip(rows, starts, stops, strict=True):
            own = points[start:stop]
            if row["outward"] < 0:
                for name in ("nz", "ny", "nx", "offset"):
                    own[name] *= -1
            yield from (SurfacePart(row, slab, self.shape, self.spacing, own, blend) for slab in _slabs(row, slices))


@dataclass(frozen=True)
class FollowedRegions(Objects):
    """`found` has each region's id, contrast and a box that holds it. The rest of its row is measured on demand."""

    variable = "region"
    found: np.ndarray

    def table(self, pool: Pool) -> np.ndarray:
        measured: dict[int, list[tuple[np.ndarray, Box]]] = {}
        for region, sections, bounds in self.map(_measure_region, self.found, pool):
            if bounds:
                measured.setdefault(region, []).append((sections, bounds))
        table = self.found[np.isin(self.found["id"], list(measured))]
        for row in table:
            parts, boxes = zip(*measured[row["id"]], strict=True)
            sections, bounds = np.concatenate(parts), hull(boxes)
            centres = sections["slice"] * self.spacing[0], sections["y"], sections["x"]
            row["low"], row["high"] = start_of(bounds), [part.stop for part in bounds]
            row["voxels"], row["area"] = sections["voxels"].sum(), sections["band"].sum()
            row["volume"] = row["voxels"] * np.prod(self.spacing)
            row["centroid"] = np.average(centres, axis=1, weights=sections["voxels"])
        table["touches_border"] = ((table["low"] == 0) | (table["high"] == self.shape)).any(axis=1)
        return table

    def parts(self, rows: np.ndarray, slices: slice) -> Iterator[Part]:
        for row in rows:
            for slab in _slabs(row, slices):
                yield RegionPart(row, slab, self.shape, self.spacing, SweptView(self.array, self.orientation))


def open_objects(result: ResultLike) -> Objects:
    """The surfaces or regions of a result's store, given by its path or as the Dataset that was opened from it."""
    encoding: dict[str, Any] = getattr(result, "encoding", {})
    if isinstance(result, str | os.PathLike):
        encoding = {"source": result}
    elif isinstance(result, Result):
        encoding = {"source": result.root}
    if "source" not in encoding:
        raise InputError("this result is not in a store; give track or follow an output, and pass what they return")
    stored = Result.open(encoding["source"])
    array = stored.arrays.get("region") or stored.arrays.get("surface")
    if array is None:
        raise InputError(f"{stored.root.name} has no surface ids; track it with --fields surface (fields=['surface'])")
    if hasattr(result, "sizes") and tuple(result.sizes.get(name) for name in "zyx") != array.shape:
        raise InputError("this Dataset is a cut of a result, but surfaces are measured whole; pass the whole result")
    orientation = stored.provenance.orientation
    geometry = stored.geometry
    common = encoding["source"], array, orientation, geometry, encoding.get(KEPT)
    if "region" not in stored.arrays:
        points = PointStore(
            stored.attachments,
            orientation.swept(array.shape),
            orientation.swept(array.chunks),
            orientation.swept(geometry.spacing),
        )
        assert stored.provenance.calibration
        sigma = orientation.swept(stored.provenance.calibration.sigma)
        return TrackedSurfaces(*common, points, sigma, stored.provenance.surfaces or 0)
    regions = sorted(stored.provenance.regions or [], key=lambda region: region["value"])
    found = np.zeros(len(regions), SURFACE)
    for row, region in zip(found, regions, strict=True):
        row["id"] = region["value"]
        row["closed"] = True
        row["contrast"] = np.nan if region["contrast"] is None else region["contrast"]
        row["low"], row["high"] = np.transpose(orientation.swept(region["box"]))
    return FollowedRegions(*common, found)


def placed(placement: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rows of voxel indices in the coordinates of a `placement`."""
    # Not a matrix product, whose rounding may depend on the row: patches must agree on the vertices that they share.
    return sum((positions[:, axis, None] * placement[:, axis] for axis in range(3)), placement[:, 3])


def _batches(rows: np.ndarray) -> Iterator[tuple[np.ndarray, slice]]:
    first, stop = rows["low"][:, 0].copy(), rows["high"][:, 0].copy()
    for start in range(0, stop.max(initial=0), BATCH[0]):
        layer = rows[(first < start + BATCH[0]) & (stop > start)]
        tiles, tile_of = np.unique(layer["low"][:, 1:] // BATCH[1:], axis=0, return_inverse=True)
        yield from ((layer[tile_of.ravel() == at], slice(start, start + BATCH[0])) for at in range(len(tiles)))


def _slabs(row: np.void, slices: slice) -> Iterator[slice]:
    (first, top, left), (stop, bottom, right) = row["low"].tolist(), row["high"].tolist()
    first, stop = max(first, slices.start), min(stop, slices.stop)
    depth = max(PART_VOXELS // ((bottom - top) * (right - left)), LEAST_PART_SLICES)
    return (slice(start, min(start + depth, stop)) for start in range(first, stop, depth))


def _measure_region(part: Part) -> tuple[int, np.ndarray, Box | None]:
    assert isinstance(part, RegionPart)
    return int(part.row["id"]), part.sections(), part.voxel_bounds()

"""The surfaces of a tracked result, rebuilt from its stored points."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.grid import Grid
from streamtrack.core.orientation import Orientation
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.objects.arrays import Bounded, places_in
from streamtrack.objects.events import FORK_CONTEXT, may_fork
from streamtrack.objects.labels.columns import intensity_columns
from streamtrack.objects.labels.sums import empty_rows
from streamtrack.objects.labels.volume import Labels
from streamtrack.objects.meshes.patches import AREA, ENCLOSED, Mesh, Points, face_area
from streamtrack.objects.objects import Columns, Objects
from streamtrack.objects.surfaces import implicit
from streamtrack.objects.surfaces.measuring import SUMS, SURFACE, enclosed_areas, gap_lengths, is_ring
from streamtrack.objects.surfaces.points import FORMAT_1_TABLE, TABLE, PointStore, load_array
from streamtrack.objects.surfaces.shapes import CLOSED_CONTEXT, MARGIN, OPEN_CONTEXT, SurfaceWork
from streamtrack.objects.tasks import Batch, rows_in, streamed, whole_sections
from streamtrack.store.folder import DamagedError

Outcome = TypeVar("Outcome")
#: The places of some rows, and a box.
Plan = list[tuple[np.ndarray, Box]]

#: Open surfaces, and points, are taken in tiles of these sizes. They are fixed, as they decide the order of a file.
TILE = (16, 128, 128)
POINT_TILE = (16, 256, 256)
#: The boxes in which closed surfaces are filled.
FILL_CHUNKS = (16, 512, 512)
#: An open surface with fewer voxels is a speck, and is meshed only if its id is asked for.
SPECK_VOXELS = 100
#: Memory for each point that a task reads; for each that it meshes or links, with its outcomes; and for each point of
#: the one chunk that it has open.
POINT_BYTES = 130
MESHED_POINT_BYTES = 400
CHUNK_POINT_BYTES = 30


@dataclass
class TrackedSurfaces(Objects):
    """Tracked surfaces.

    Attributes
    ----------
    sigma
        The filter's scale, with the swept axis first.
    kept
        The ids that an earlier selection left, if there was one.
    images
        Those whose intensities to measure inside closed surfaces, by the ending of their columns.
    """

    store: PointStore
    sigma: tuple[float, ...]
    count: int
    kept: np.ndarray | None = None
    images: dict[str, Source] = field(default_factory=dict)

    @cached_property
    def _work(self) -> SurfaceWork:
        return SurfaceWork(self.store, implicit.blend_widths(self.sigma, self.spacing), self.steps)

    @cached_property
    def _density(self) -> float:
        return self.store.greatest_density()

    def measure(self, pool: Pool, sizes: bool) -> np.ndarray:
        pool = pool.holding(self.count * SURFACE.itemsize).fitted(0)
        rows = self._stored_rows()
        if self.kept is not None:
            rows = rows[np.isin(rows["id"], self.kept)]
        if sizes:
            self.add_sizes(rows, pool)
        return rows

    def add_sizes(self, rows: np.ndarray, pool: Pool) -> None:
        # Tracking leaves estimates, which must do for the many open surfaces, unless the grid makes them wrong.
        is_meshed = rows["closed"] | (self.is_sheared & ~rows["twisted"] & (rows["voxels"] >= SPECK_VOXELS))
        meshed = rows[is_meshed]
        totals = np.zeros((len(meshed), 3))
        plan, pool = self._for_shapes(meshed, pool)
        for (places, _), found in zip(plan, _run(self._work.sizes, plan, meshed, pool, "measuring"), strict=True):
            totals[places] += found
        rows["area"][is_meshed] = totals[:, AREA] * face_area(self.steps)
        rows["volume"][is_meshed] = np.where(meshed["closed"], totals[:, ENCLOSED] * math.prod(self.spacing), np.nan)

    def centroids(self, rows: np.ndarray) -> np.ndarray:
        return rows["centroid"] / self.spacing

    def describer(self, rows: np.ndarray, pool: Pool, brief: bool) -> Callable[[slice], Columns]:
        if brief or not self.images:
            return lambda part: {}
        filled = self.filled(rows[rows["closed"]], pool)
        source = Source(filled.fill, self.shape, filled.dtype, FILL_CHUNKS)
        inside = Labels(
            self.name, self.noun, filled, self.orientation, self.geometry, [], self.identity, source, self.images
        )
        measured = inside.measure(pool, sizes=False)
        statistics = np.concatenate([empty_rows(np.zeros(1), len(self.images))["intensities"], measured["intensities"]])
        return lambda part: intensity_columns(
            statistics[places_in(measured["id"], rows["id"][part])], list(self.images)
        )

    def meshes(self, rows: np.ndarray, pool: Pool) -> Iterator[Mesh]:
        plan, pool = self._for_shapes(rows, pool)
        return _run(self._work.mesh, plan, rows, pool)

    def sides(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        plan, pool = self._for_shapes(rows, pool)
        return _run(self._work.sides, plan, rows, pool)

    def points(self, rows: np.ndarray, pool: Pool) -> Iterator[Points]:
        return self._in_tiles(self._work.points, rows, pool)

    def sections(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        return self._in_tiles(self._work.sections, rows, pool)

    def section_columns(self, rows: np.ndarray, sums: np.ndarray) -> Columns:
        sums = np.ascontiguousarray(sums).view(SUMS)[:, 0]
        return {
            "voxels": sums["voxels"].astype(np.int64),
            "perimeter": sums["length"] + rows["closed"] * gap_lengths(sums),
            "area": np.where(is_ring(sums) & ~rows["twisted"], np.abs(enclosed_areas(sums)), np.nan),
            "contrast": sums["contrast"] / sums["voxels"],
            "y": sums["y"] / sums["length"] / self.spacing[1],
            "x": sums["x"] / sums["length"] / self.spacing[2],
        }

    def forks(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        plan = whole_sections(rows, may_fork(rows), (0, 0, 0))
        points = max((self._most_points(rows[places], box, (FORK_CONTEXT, 0, 0)) for places, box in plan), default=0)
        return _run(self._work.forks, plan, rows, self._fitted(pool, 2 * POINT_BYTES * points), "finding events")

    def filled(self, rows: np.ndarray, pool: Pool) -> "Filled":
        self._for_shapes(rows, pool.on_this_machine())  # refuses what is too large
        outermost_first = rows[np.argsort(-rows["volume"], kind="stable")]
        return Filled(partial(self._work.fill, outermost_first), self.orientation, self.array.shape)

    def _stored_rows(self) -> np.ndarray:
        folder = self.store.folder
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

    def _tiles(self, rows: Bounded, tile: tuple[int, ...], margin: int) -> Plan:
        grid = Grid.regular(self.shape, tile)
        boxes = [grid.box(index) for index in grid]
        found = zip(rows_in(rows, boxes, margin), boxes, strict=True)
        return [(places.astype(np.uint32), box) for places, box in found if len(places)]

    def _in_tiles(self, work: Callable[[Batch], Outcome], rows: np.ndarray, pool: Pool) -> Iterator[Outcome]:
        pool = self._fitted(pool, 2 * POINT_BYTES * self._density * math.prod(map(min, POINT_TILE, self.shape)))
        return _run(work, self._tiles(rows, POINT_TILE, 0), rows, pool)

    def _for_shapes(self, rows: np.ndarray, pool: Pool) -> tuple[Plan, Pool]:
        """The batches in which shapes are rebuilt, in order of their first slices, and a pool that can run them."""
        closed = whole_sections(rows, rows["closed"], MARGIN)
        places = np.flatnonzero(~rows["closed"])
        bounds = {name: rows[name][places] for name in ("low", "high")}
        opened = [(places[own], box) for own, box in self._tiles(bounds, TILE, max(MARGIN))]
        needs = [self._shape_bytes(rows[own], box) for own, box in closed + opened]
        return sorted(closed + opened, key=lambda batch: batch[1][0].start), self._fitted(pool, max(needs, default=0))

    def _shape_bytes(self, rows: np.ndarray, box: Box) -> float:
        is_closed = rows["closed"][0]
        context = (CLOSED_CONTEXT, 0, 0) if is_closed else (OPEN_CONTEXT,) * 3
        points = POINT_BYTES * self._most_points(rows, box, context) + MESHED_POINT_BYTES * self._most_points(
            rows, box, (0, 0, 0)
        )
        plane = np.minimum((rows["high"] - rows["low"])[:, 1:].max(axis=0) + 2 * max(MARGIN), shape_of(box)[1:])
        return points + implicit.shape_bytes(shape_of(box)[0] + 1, context[0] if is_closed else 0, *plane.tolist())

    def _most_points(self, rows: np.ndarray, box: Box, context: tuple[int, ...]) -> float:
        """About the most points that some surfaces can have in a box and its context."""
        window = np.minimum(np.add(shape_of(box), np.multiply(2, context)), self.shape)
        depths = rows["high"][:, 0] - rows["low"][:, 0]
        own = rows["voxels"] * np.minimum(2 * window[0] / depths, 1)
        return float(min(own.sum(), self._density * window.prod()))

    def _fitted(self, pool: Pool, task_bytes: float) -> Pool:
        return pool.fitted(task_bytes + CHUNK_POINT_BYTES * self._density * math.prod(self.store.chunks))


@dataclass(frozen=True)
class Filled:
    """Filled surfaces as a (z, y, x) volume. `fill` gives a box that has the swept axis first."""

    fill: Callable[[Box], np.ndarray]
    orientation: Orientation
    shape: tuple[int, ...]
    dtype = np.dtype(np.uint32)

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.orientation.zyx(FILL_CHUNKS)

    def read(self, box: Box) -> np.ndarray:
        swept = self.orientation.swept(box)
        grid = Grid.regular(self.orientation.swept(self.shape), FILL_CHUNKS)
        filled = grid.assembled(swept, self.dtype, lambda index: self.fill(grid.box(index)))
        return filled.transpose(self.orientation.inverse)


def _run(
    work: Callable[[Batch], Outcome], plan: Plan, rows: np.ndarray, pool: Pool, stage: str = "tracing"
) -> Iterator[Outcome]:
    return streamed(pool, work, (Batch(rows[places], box) for places, box in plan), stage, len(plan))

"""The objects of a label volume: all the voxels that hold one value, as they are now."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from streamtrack.core.boxes import Box, BoxReader, hull, shape_of
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.execute.staging import readable_without_store
from streamtrack.objects.arrays import padded, places_in
from streamtrack.objects.events import FORK_CONTEXT, may_fork
from streamtrack.objects.labels import tiling
from streamtrack.objects.labels.columns import NOTES, intensity_columns, noted, principal_axes, shares
from streamtrack.objects.labels.inscribed import inscribed_diameters
from streamtrack.objects.labels.sums import HIGHEST, Totals
from streamtrack.objects.labels.windows import LabelReader, as_ids
from streamtrack.objects.labels.work import PERIMETER, VOXELS, LabelWork, X, Y, runs_of_boxes
from streamtrack.objects.meshes.patches import AREA, CAP_AREA, Mesh, Patch, Points, face_area
from streamtrack.objects.meshes.smoothing import Smoothing
from streamtrack.objects.objects import Columns, Objects
from streamtrack.objects.tasks import HELD_OUTCOMES, Batch, rows_in, streamed, whole_sections

Outcome = TypeVar("Outcome")

#: Memory for each voxel of a tile's window; for each vertex of a net that is smoothed; and for each that is sent back.
WINDOW_BYTES = 12
VERTEX_BYTES = 170
SENT_VERTEX_BYTES = 48
#: Memory for each voxel in which forks are sought, beside its label.
FORK_BYTES = 20
#: The shares of a task's memory for a net, and for each outcome.
NET_SHARE = 0.35
OUTCOME_SHARE = 0.05
#: Reading blocks of a source whose chunks are this many times wider costs more than copying it first.
STAGED_FROM = 16


@dataclass
class Labels(Objects):
    """A label volume. `measure` comes first: the other methods use what it found.

    Attributes
    ----------
    source
        The labels, with the swept axis first.
    images
        Those whose intensities to measure, by the ending of their columns.
    phase
        Of a segmentation into phases, of which the labels are the pieces.
    zero_is_missing
        Whether 0 marks missing data, and not a background.
    regions
        What `follow` recorded of each.
    """

    source: Source
    images: dict[str, Source] = field(default_factory=dict)
    phase: Source | None = None
    zero_is_missing: bool = False
    regions: Sequence[Mapping[str, Any]] = ()

    def measure(self, pool: Pool, sizes: bool) -> np.ndarray:
        smoothing = Smoothing.suiting(self.spacing)
        (source, *images), pool = self._readable(smoothing.halo, pool)
        self._work = LabelWork(LabelReader(source, self.name, self.zero_is_missing), smoothing, self.steps)
        self._side = tiling.block_side([source, *images], smoothing.halo, pool)
        self._blocks = tiling.blocks_of(self.shape, self._side)
        self._boxes: list[list[tuple[Box, int]]] = []  # of each block

        vertices = max(NET_SHARE * pool.task_bytes / VERTEX_BYTES, 1e5)
        outcome_bytes = OUTCOME_SHARE * pool.task_bytes
        task_bytes = (
            self._reading_bytes([source, *images]) + sizes * vertices * VERTEX_BYTES + HELD_OUTCOMES * outcome_bytes
        )
        task = partial(self._work.measure, images, vertices if sizes else None, outcome_bytes)
        totals = Totals(len(images))
        done = 0
        pool.progress("measuring", done, len(self._blocks))
        while done < len(self._blocks):
            # The table grows, and leaves less and less for the tasks.
            fitted = pool.holding(totals.nbytes).fitted(task_bytes)
            for found in fitted.gather(task, self._blocks[done : done + HELD_OUTCOMES * fitted.workers]):
                self._boxes.append([])
                while True:
                    totals.add(found.rows)
                    self._boxes[-1] += found.boxes
                    if not found.left:
                        break
                    (found,) = pool.holding(totals.nbytes).fitted(task_bytes).gather(task, [found.left])
                done += 1
            pool.progress("measuring", done, len(self._blocks))

        rows = totals.finished()
        rows["area"] *= face_area(self.steps)
        rows["cap_area"] *= face_area(self.steps)
        rows["volume"] = rows["voxels"] * math.prod(self.spacing)
        rows["contrast"] = noted(self.regions, "contrast", np.nan, rows["id"])
        self._volume = rows["volume"].sum() if self.zero_is_missing else math.prod(self.shape) * math.prod(self.spacing)
        return rows

    def add_sizes(self, rows: np.ndarray, pool: Pool) -> None:
        totals = np.zeros((len(rows), 3))
        for ids, sizes in self._of_patches(self._work.sizes, rows, pool):
            totals[np.searchsorted(rows["id"], ids)] += sizes
        rows["area"] = totals[:, AREA] * face_area(self.steps)
        rows["cap_area"] = totals[:, CAP_AREA] * face_area(self.steps)

    def centroids(self, rows: np.ndarray) -> np.ndarray:
        return rows["positions"] / rows["voxels"][:, None]

    def describer(self, rows: np.ndarray, pool: Pool, brief: bool) -> Callable[[slice], Columns]:
        # A distance transform works along the axes, which must be at right angles.
        inscribed = np.full(len(rows), np.nan)
        if not (brief or self.is_sheared):
            inscribed = inscribed_diameters(self._work.reader, rows, self.spacing, self._able(pool))

        def columns_of(part: slice) -> Columns:
            own = rows[part]
            columns = {"inscribed_diameter": inscribed[part], **principal_axes(own, self.steps, self.orientation)}
            if self.phase is not None:
                columns["phase"] = own["intensities"][:, -1, HIGHEST].astype(np.int64)
            if any("ended" in region for region in self.regions):
                columns |= {name: noted(self.regions, name, default, own["id"]) for name, default in NOTES.items()}
            return columns | self.phase_columns(own)

        return columns_of

    def phase_columns(self, rows: np.ndarray) -> Columns:
        """What describes a material, whatever its shape."""
        return shares(rows, self._volume) | intensity_columns(rows["intensities"], list(self.images))

    def meshes(self, rows: np.ndarray, pool: Pool) -> Iterator[Mesh]:
        return self._of_patches(Patch.mesh, rows, pool)

    def sides(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        return self._of_patches(Patch.sides, rows, pool)

    def points(self, rows: np.ndarray, pool: Pool) -> Iterator[Points]:
        return self._of_patches(Patch.points, rows, pool)

    def sections(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        yield from self._of_patches(self._work.perimeters, rows, pool)
        yield from self._in_runs(self._work.cuts, self._blocks, rows, self._able(pool))

    def section_columns(self, rows: np.ndarray, sums: np.ndarray) -> Columns:
        pixel_area = np.linalg.norm(np.cross(*self.steps.T[1:]))
        return {
            "voxels": sums[:, VOXELS].astype(np.int64),
            "perimeter": sums[:, PERIMETER],
            "area": sums[:, VOXELS] * pixel_area,
            "contrast": rows["contrast"],
            "y": sums[:, Y] / sums[:, VOXELS],
            "x": sums[:, X] / sums[:, VOXELS],
        }

    def forks(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        batches = whole_sections(rows, may_fork(rows), (0, 0, 0))
        windows = (np.minimum(shape_of(padded(box, (FORK_CONTEXT, 0, 0))), self.shape) for _, box in batches)
        voxels = max((int(window.prod()) for window in windows), default=0)
        pool = self._able(pool).fitted(voxels * (self.source.dtype.itemsize + FORK_BYTES) + self.source.decoding_bytes)
        tasks = (Batch(rows[places], box) for places, box in batches)
        return streamed(pool, self._work.forks, tasks, "finding events", len(batches))

    def filled(self, rows: np.ndarray, pool: Pool) -> BoxReader:
        dtype = np.uint32 if rows["id"].max(initial=0) < 2**32 else np.uint64
        return Selected(self.array, self.array, rows["id"].copy(), np.dtype(dtype))

    def _readable(self, halo: int, pool: Pool) -> tuple[list[Source], Pool]:
        """The labels and then the images, each as a source that gives blocks cheaply, and the pool that is left."""
        given = [self.source, *self.images.values(), *([self.phase] if self.phase else [])]
        block_pixels = (tiling.block_side(given, halo, pool) * tiling.TILE[1]) ** 2
        self._loaded_bytes = 0
        sources = []
        for source in given:
            is_wide = math.prod(source.chunks[1:]) > STAGED_FROM * max(block_pixels, 2**16)
            source = replace(source, sequential=True) if is_wide and pool.is_local else source
            readable, pool = readable_without_store(source, pool)
            self._loaded_bytes += readable.nbytes if readable.in_memory and not source.in_memory else 0
            sources.append(readable)
        self._stays_here = pool.is_local
        return sources, pool

    def _able(self, pool: Pool) -> Pool:
        """The workers that can read the labels, with the memory that copies leave."""
        return (pool.on_this_machine() if self._stays_here else pool).holding(self._loaded_bytes)

    def _reading_bytes(self, sources: Sequence[Source]) -> int:
        halo = self._work.smoothing.halo
        window = np.minimum(np.add(tiling.TILE, 2 * halo), np.add(self.shape, 2))
        return tiling.block_bytes(sources, self._side, halo) + WINDOW_BYTES * int(window.prod())

    def _of_patches(self, outcome_of: Callable[[Patch], Outcome], rows: np.ndarray, pool: Pool) -> Iterator[Outcome]:
        pool = self._able(pool)
        largest = max((count for boxes in self._boxes for _, count in boxes), default=0)
        sent = max(largest, OUTCOME_SHARE * pool.task_bytes / SENT_VERTEX_BYTES)
        task_bytes = largest * VERTEX_BYTES + HELD_OUTCOMES * sent * SENT_VERTEX_BYTES
        pool = pool.fitted(self._reading_bytes([self._work.reader.source]) + task_bytes)
        runs = [run for boxes in self._boxes for run in runs_of_boxes(boxes, sent)]
        return self._in_runs(partial(self._work.of_patches, outcome_of), runs, rows, pool)

    @staticmethod
    def _in_runs(
        work: Callable[..., list[Outcome]], runs: list[list[Box]], rows: np.ndarray, pool: Pool
    ) -> Iterator[Outcome]:
        """The outcomes of `work` on each run of boxes that some of the rows reach into, given with their ids."""
        runs = [run for run, places in zip(runs, rows_in(rows, map(hull, runs), 1), strict=True) if len(places)]
        tasks = ((rows["id"][places], run) for run, places in zip(runs, rows_in(rows, map(hull, runs), 1), strict=True))
        return itertools.chain.from_iterable(streamed(pool, work, tasks, "tracing", len(runs)))


@dataclass(frozen=True)
class Selected:
    """A variable that is 0 wherever the volume of ids has none of the `kept`, which are sorted."""

    array: BoxReader
    ids: BoxReader
    kept: np.ndarray
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.array.chunks

    def read(self, box: Box) -> np.ndarray:
        ids = as_ids(self.ids.read(box[-3:]), "the labels")
        values = (ids if self.array is self.ids else self.array.read(box)).astype(self.dtype)
        for z, plane in enumerate(ids):
            values[..., z, places_in(self.kept, plane) == 0] = 0
        return values

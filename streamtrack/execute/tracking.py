"""`track` with an output: plan the tiles, sweep and reconcile them, and count what was found."""

import logging
import math
import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamtrack.core.boxes import whole
from streamtrack.execute.blocks import Sweeper
from streamtrack.execute.heap import release_freed_memory
from streamtrack.execute.job import Job, tracked_provenance
from streamtrack.execute.plan import CHUNK, Plan
from streamtrack.execute.planner import choose_plan
from streamtrack.execute.pool import Pool
from streamtrack.execute.reconcile import reconcile
from streamtrack.execute.seams import Seams
from streamtrack.execute.sinks import ArraySink, Sink, SurfaceSink
from streamtrack.execute.source import Source
from streamtrack.execute.staging import STAGING_BYTES, Staged, loaded_if_small, must_stage, stage
from streamtrack.execute.stored import StoredJob
from streamtrack.method.calibration import Calibration
from streamtrack.method.model import Model
from streamtrack.store.arrays import StoredArray
from streamtrack.store.names import COUNTS
from streamtrack.store.provenance import Provenance
from streamtrack.store.pyramid import plan_levels

logger = logging.getLogger(__name__)

#: The edges that output chunks may be given, so that a crowded one can be linked into surfaces within the budget.
CHUNK_EDGES = (CHUNK[1], 256, 128)
#: Blank slices that the provenance lists.
LISTED_BLANKS = 100


class Preview(NamedTuple):
    plan: Plan
    pool: Pool
    is_staged: bool


class StoredTracking(StoredJob):
    """One attempt at tracking into a store.

    Attributes
    ----------
    surfaces
        The sink of the `surface` field, if that was asked for. A higher layer provides it.
    work
        The voxels that this attempt swept, with overlaps and repairs, for each voxel of the volume.
    """

    model: Model

    def __init__(self, job: Job, output: str | os.PathLike[str], surfaces: type[SurfaceSink] | None = None) -> None:
        super().__init__(job, output, kind="track", shown="contour")
        self.surfaces = surfaces
        self.work = 0.0

    def preview(self) -> Preview:
        """What a run would do. Nothing is written."""
        self.store.status()
        with self.job.pool() as pool:
            source, pool = loaded_if_small(self.job.source, pool)
            self.model = self.job.calibrated(source, pool)
            plan, pool = self._plan(self._staged(source) if must_stage(source, pool) else source, pool)
        return Preview(plan, pool, plan.source is not source)

    def prepare(self, source: Source, pool: Pool) -> None:
        self.model = self.job.calibrated(source, pool)
        self._plan(source, pool)

    def fill(self, source: Source, pool: Pool) -> Provenance:
        begun = self.store.records.load_record("plan")
        if begun is None:
            plan, workers = self._plan(source, pool)
            self.store.discard()
            chosen = {"tile": plan.tile, "chunks": plan.chunks, "calibration": self.model.calibration.to_dict()}
            self.store.records.save_record("plan", chosen)
        else:
            self.model = replace(self.model, calibration=Calibration.from_dict(begun["calibration"]))
            plan, workers = self._plan(source, pool, begun)
        logger.info("sigma %s; %d blocks of %s, swept axis first", self.model.sigma, plan.block_count, plan.block)
        if plan.source is not source:
            plan = replace(plan, source=stage(source, self.staging_folder, pool))
        release_freed_memory()
        return self._track(plan, workers, is_resumed=begun is not None)

    def _track(self, plan: Plan, pool: Pool, is_resumed: bool) -> Provenance:
        job = self.job
        orientation = job.options.orientation
        geometry = job.volume.geometry
        levels = plan_levels(job.volume.shape, geometry.spacing)
        names = ["contour", *(name for name in plan.fields if name != "surface")]
        arrays = [ArraySink.declare(self.store, name, plan.chunks, orientation, levels) for name in names]
        surfaces = self.surfaces(self.store, arrays[0].array, orientation, plan.model) if self.surfaces else None
        sinks: list[Sink] = [*arrays, surfaces] if surfaces else [*arrays]
        seams = Seams(plan.tiles, plan.model.reach, self.store.records / "tiles")
        sweeper = Sweeper(plan, seams, sinks, self._shared_initial())
        self.work = reconcile(sweeper, pool, is_resumed) / math.prod(job.volume.shape)
        logger.info("swept %.2f times the volume", self.work)

        *counts, varying = np.concatenate(pool.gather(sweeper.count_layer, range(plan.tiles.counts[0]))).T
        for path, values in zip(COUNTS, counts, strict=True):
            self.store.write_vector(path, values, orientation.axis)
        provenance = tracked_provenance(plan.model, job.options, geometry, job.input_record, job.initial)
        provenance = replace(provenance, details={"blank_slices": _gaps(varying)})
        return replace(provenance, surfaces=surfaces.finish(self.store, pool)) if surfaces else provenance

    def _plan(self, source: Source, pool: Pool, begun: dict[str, Any] | None = None) -> tuple[Plan, Pool]:
        """The plan, and the part of the pool that can run it within the budget. A resumed job keeps its tiles."""
        options = self.job.options
        block = options.resources.block and options.orientation.swept(options.resources.block)
        tile = begun["tile"] if begun else None
        chunk = tuple(begun["chunks"]) if begun else self._largest_chunk(source, pool)
        plan = choose_plan(source, self._staged(source), self.model, options.fields, pool, block, tile, chunk)
        if plan.source is not source:
            pool.fitted(source.reading_bytes(STAGING_BYTES))
        advice = ""
        if begun:
            advice = ", or start again with --overwrite"
        elif block:
            advice = ", or a smaller block"
        if self.surfaces:
            pool.fitted(self.surfaces.most_bytes(plan.chunks, source.shape), advice)
        return plan, pool.fitted(plan.task_bytes, advice)

    def _largest_chunk(self, source: Source, pool: Pool) -> tuple[int, ...]:
        for edge in CHUNK_EDGES:
            chunk = (CHUNK[0], edge, edge)
            if not self.surfaces or self.surfaces.most_bytes(chunk, source.shape) <= pool.lone_task_bytes:
                break
        return chunk

    def _staged(self, source: Source) -> Source:
        """The source as it would be once it is staged."""
        return Staged.of(source, self.staging_folder).as_source()

    def _shared_initial(self) -> StoredArray | None:
        """The initial mask in the store, where each task can read its own window of it."""
        if (mask := self.job.initial) is None:
            return None
        shared = StoredArray(self.store.scratch / "initial", mask.shape, CHUNK[1:], mask.dtype)
        shared.write(whole(mask.shape), mask)
        return shared


def _gaps(varying: np.ndarray) -> list[int]:
    """The first few slices in which nothing varies, but for those at either end, which are only padding."""
    present = np.flatnonzero(varying)
    inner = np.arange(present[0], present[-1]) if present.size else present
    return np.setdiff1d(inner, present)[:LISTED_BLANKS].tolist()

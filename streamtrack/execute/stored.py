"""A job that runs into a store: claim it, plan, stage if need be, settle every cell, and finish."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from streamtrack import __version__
from streamtrack.core.boxes import whole
from streamtrack.execute.blocks import Sweeper
from streamtrack.execute.finish import finish, write_table
from streamtrack.execute.job import Job, tracked_provenance
from streamtrack.execute.plan import CHUNK, Plan
from streamtrack.execute.planner import choose_plan
from streamtrack.execute.pool import Pool, local_pool, open_pool
from streamtrack.execute.progress import Progress
from streamtrack.execute.seams import Seams
from streamtrack.execute.settle import settle
from streamtrack.execute.sinks import ArraySink, Sink
from streamtrack.execute.source import Source
from streamtrack.execute.staging import STAGING_BYTES, Staged, stage
from streamtrack.method.calibration import Calibration
from streamtrack.method.model import Model
from streamtrack.store.arrays import StoredArray
from streamtrack.store.life_cycle import ResultStore, Status
from streamtrack.store.pyramid import plan_levels
from streamtrack.store.results import COUNTS, StoredResult

#: The share of a task's memory up to which a sequential input is held in memory, and not staged.
LOADED_SHARE = 0.4
STAGED_INPUT = "input"


class SurfaceSink(Sink, Protocol):
    def finish(self, store: ResultStore, pool: Pool) -> int:
        """Make the `surface` variable from the verified cells. Returns the number of surfaces."""


@dataclass(frozen=True)
class Summary:
    """A stored job that has ended.

    Attributes
    ----------
    status
        How the store was found: "new", "unfinished" (so it was resumed) or "finished" (so nothing was done).
    work
        The voxels that this run swept, with overlaps and repairs, for each voxel of the volume.
    """

    status: Status
    result: StoredResult
    work: float = 0.0

    @property
    def provenance(self) -> dict[str, Any]:
        return self.result.provenance

    @property
    def shape(self) -> tuple[int, ...]:
        return self.result.arrays["contour"].shape

    @property
    def contours(self) -> int:
        return int(self.result.counts()[0].sum())

    @property
    def surfaces(self) -> int | None:
        return self.provenance.get("surfaces")


@dataclass(frozen=True)
class StoredRun:
    """One attempt at a job. `surfaces` makes the sink of the `surface` field, which a higher layer provides."""

    job: Job
    store: ResultStore
    progress: Progress
    surfaces: Callable[..., SurfaceSink] | None = None

    @classmethod
    def of(
        cls, job: Job, output: str | os.PathLike[str], progress: Progress, surfaces: Callable[..., SurfaceSink] | None
    ) -> "StoredRun":
        return cls(job, ResultStore(output, job.identity, job.options.overwrite, job.locations), progress, surfaces)

    def run(self) -> Summary:
        if self.store.status() == "finished":
            return self._summary("finished")
        with open_pool(self.job.options.resources) as pool:
            source, pool = self._loaded_if_small(pool)
            # Whatever can refuse the job comes before the claim, which may discard an earlier result.
            model = None if self._must_stage(source, pool) else self.job.calibrated(source, pool)
            if model is None:
                pool.fitted(source.reading_bytes(STAGING_BYTES))
            else:
                self._plan(source, model, pool)
            with self.store.claim() as status:
                work = 0.0 if status == "finished" else self._fill(source, model, pool)
        return self._summary(status, work)

    def preview(self) -> tuple[Plan, Pool, bool]:
        """The plan, its pool, and whether it stages the input. Nothing is written."""
        self.store.status()
        with open_pool(self.job.options.resources) as pool:
            source, pool = self._loaded_if_small(pool)
            readable = self._staged(source) if self._must_stage(source, pool) else source
            plan, pool = self._plan(readable, self.job.calibrated(source, pool), pool)
        return plan, pool, plan.source is not source

    def _fill(self, source: Source, model: Model | None, pool: Pool) -> float:
        """Compute what the claimed store lacks."""
        job, store = self.job, self.store
        if model is None:
            source = self._stage(source, pool)
            model = job.calibrated(source, pool)
        begun = store.records.load_record("plan")
        if resuming := begun is not None and begun["version"] == __version__:
            model = replace(model, calibration=Calibration.from_dict(begun["calibration"]))
        plan, workers = self._plan(source, model, pool, begun["cell"] if resuming else None)
        if not resuming:
            store.discard()
            begun = {"version": __version__, "cell": plan.cell, "calibration": model.calibration.to_dict()}
            store.records.save_record("plan", begun)
        if plan.source is not source:
            plan = replace(plan, source=self._stage(source, pool))
        return self._track(plan, workers, resuming)

    def _track(self, plan: Plan, pool: Pool, resuming: bool) -> float:
        job, store, orientation, geometry = self.job, self.store, self.job.options.orientation, self.job.volume.geometry
        levels = plan_levels(job.volume.shape, geometry.spacing)
        names = ["contour", *(name for name in plan.fields if name != "surface")]
        sinks = [ArraySink.declare(store, name, plan.chunks, orientation, levels) for name in names]
        surfaces = self.surfaces and self.surfaces(store, sinks[0].array, orientation, plan.model, geometry)
        seams = Seams(plan.cells, plan.model.reach, store.records / "cells")
        sweeper = Sweeper(plan, seams, [*sinks, surfaces] if surfaces else sinks, self._shared_initial())
        voxels = settle(sweeper, pool, self.progress, resuming)
        job.check_input_unchanged()
        counts = np.concatenate(list(pool.map(sweeper.count_layer, range(plan.cells.counts[0]))))
        for path, values in zip(COUNTS, counts.T, strict=True):
            write_table(store, path, values, orientation.axis, {})
        provenance = tracked_provenance(plan.model, job.options, geometry, job.stored_input, job.initial)
        if surfaces:
            provenance["surfaces"] = surfaces.finish(store, pool)
        finish(store, pool, provenance, shown="contour")
        return voxels / math.prod(job.volume.shape)

    def _plan(self, source: Source, model: Model, pool: Pool, cell: list[int] | None = None) -> tuple[Plan, Pool]:
        """The plan, and the part of the pool that can run it within the budget."""
        options = self.job.options
        block = options.resources.block and options.orientation.swept(options.resources.block)
        plan = choose_plan(source, self._staged(source), model, options.fields, pool, block, cell)
        if plan.source is not source:
            pool.fitted(source.reading_bytes(STAGING_BYTES))
        advice = ", or start again with --overwrite" if cell else ", or a smaller block" if block else ""
        return plan, pool.fitted(plan.task_bytes, advice)

    def _loaded_if_small(self, pool: Pool) -> tuple[Source, Pool]:
        source = self.job.source
        if source.sequential and pool.client is None and source.nbytes <= LOADED_SHARE * pool.task_bytes:
            return source.loaded(), replace(pool, reserved=pool.reserved + source.nbytes)
        return source, pool

    def _must_stage(self, source: Source, pool: Pool) -> bool:
        """Whether tasks cannot read the source at all: it has to be read in order, or only the client holds it."""
        return source.sequential or (self.job.volume.in_memory and pool.client is not None)

    def _staged(self, source: Source) -> Source:
        return Staged.of(source, self.store.scratch / STAGED_INPUT).as_source()

    def _stage(self, source: Source, pool: Pool) -> Source:
        if self.job.volume.in_memory and pool.client is not None:
            with local_pool() as threads:
                return stage(source, self.store.scratch / STAGED_INPUT, threads, self.progress)
        return stage(source, self.store.scratch / STAGED_INPUT, pool, self.progress)

    def _shared_initial(self) -> StoredArray | None:
        """The initial mask in the store, where each task can read its own window of it."""
        if (mask := self.job.initial) is None:
            return None
        shared = StoredArray(self.store.scratch / "initial", mask.shape, CHUNK[1:], mask.dtype)
        shared.write(whole(mask.shape), mask)
        return shared

    def _summary(self, status: Status, work: float = 0.0) -> Summary:
        return Summary(status, StoredResult.at(replace(self.store.root, lease=None)), work)

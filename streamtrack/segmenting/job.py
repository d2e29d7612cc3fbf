"""One job of segmenting, into a store or into memory."""

import math
import os
import tempfile
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.build import build_id
from streamtrack.core.grid import Grid
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.job import Job
from streamtrack.execute.pool import Pool
from streamtrack.execute.resources import size_text
from streamtrack.execute.source import Source
from streamtrack.execute.staging import readable_without_store
from streamtrack.execute.stored import StoredJob
from streamtrack.segmenting.calibration import Calibrated
from streamtrack.segmenting.copies import with_cheap_reads
from streamtrack.segmenting.previews import calibrated_for_crop, uncropped_of
from streamtrack.segmenting.request import Request
from streamtrack.segmenting.segmentation import (
    DRAWING_BYTES,
    Regions,
    calibrated_on,
    find_regions,
    tiles_of,
)
from streamtrack.segmenting.summary import summarise
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.provenance import Provenance
from streamtrack.store.pyramid import plan_levels

if TYPE_CHECKING:
    import xarray as xr

#: Stored chunks, and the blocks of them that one task draws.
CHUNK = (32, 256, 256)
BLOCK = (32, 512, 512)
#: The largest result that is made in memory, unless a budget allows more.
MOST_BYTES_IN_MEMORY = 8e9


class StoredSegmenting(StoredJob):
    """`segment` with an output. It resumes from the tiles and chunks that are whole."""

    def __init__(self, job: Job, output: str | os.PathLike[str]) -> None:
        self.uncropped = uncropped_of(job)
        self.request = Request.of(self.uncropped or job)
        identity = {"uncropped": self.uncropped.fingerprint} if self.uncropped else None
        super().__init__(job, output, kind="segment", shown="region", identity=identity)

    def prepare(self, source: Source, pool: Pool) -> None:
        self.calibrated = _calibrated(self.job, self.uncropped, source, self.request, pool)
        self.tiles = tiles_of(source, self.calibrated, self.store.scratch / "tiles")
        pool.fitted(self.tiles.task_bytes)
        _drawing(self.job, pool)

    def fill(self, source: Source, pool: Pool) -> Provenance:
        store = self.store
        plan = repr((build_id(), self.calibrated, self.tiles.shape))
        if store.records.load_record("plan") != plan:
            store.scratch.remove("tiles")
            store.discard()
            store.records.save_record("plan", plan)
        regions = find_regions(with_cheap_reads(self.tiles, self.staging_folder, pool), self.calibrated, pool)
        levels = plan_levels(source.shape, self.request.spacing)
        arrays = {
            name: store.declare(name, source.shape, CHUNK, dtype, levels=levels if name == self.shown else ())
            for name, dtype in regions.dtypes.items()
        }
        blocks, workers = _drawing(self.job, pool)
        workers.run(partial(_write_block, regions, arrays), blocks, "writing")
        return _provenance(self.job, self.request, self.calibrated, regions)


def segment_in_memory(job: Job) -> "xr.Dataset":
    """`segment` without an output. It runs on this machine, with its tiles in a temporary folder."""
    from streamtrack.store.dataset import dataset_of

    uncropped = uncropped_of(job)
    request = Request.of(uncropped or job)
    size = (5 if request.target == "phases" else 4) * math.prod(job.volume.shape)
    with job.pool() as any_pool, tempfile.TemporaryDirectory(prefix="streamtrack-") as scratch:
        pool = any_pool.on_this_machine()
        if size > (pool.lone_task_bytes if pool.strict else MOST_BYTES_IN_MEMORY):
            raise InputError(f"the result would take {size_text(size)} of memory; give an output to write it to")
        source, pool = readable_without_store(job.source, pool)
        blocks, workers = _drawing(job, pool.holding(size) if pool.strict else pool)
        calibrated = _calibrated(job, uncropped, source, request, pool)
        tiles = tiles_of(source, calibrated, Folder.at(scratch) / "tiles")
        regions = find_regions(with_cheap_reads(tiles, Folder.at(scratch) / "input", pool), calibrated, pool)
        arrays: dict[str, np.ndarray] = {name: np.empty(source.shape, dtype) for name, dtype in regions.dtypes.items()}
        workers.run(partial(_copy_block, regions, arrays), blocks, "writing")
    if job.input_has_changed():
        raise StreamtrackError(f"{job.volume.name} changed while it was read; run again")
    return dataset_of(arrays, _provenance(job, request, calibrated, regions))


def _calibrated(job: Job, uncropped: Job | None, source: Source, request: Request, pool: Pool) -> Calibrated:
    return calibrated_for_crop(job, uncropped, request, pool) if uncropped else calibrated_on(source, request, pool)


def _drawing(job: Job, pool: Pool) -> tuple[list[Box], Pool]:
    """Blocks of whole chunks, and the part of the pool that can draw them within the budget."""
    shape = job.volume.shape
    given = job.options.resources.block
    block = [-(-side // chunk) * chunk for side, chunk in zip(given or BLOCK, CHUNK, strict=True)]
    size = DRAWING_BYTES * math.prod(map(min, block, shape)) + job.source.decoding_bytes
    grid = Grid.regular(shape, block)
    return [grid.box(index) for index in grid], pool.fitted(size, ", or a smaller block" if given else "")


def _write_block(regions: Regions, arrays: dict[str, StoredArray], box: Box) -> None:
    if not all(checksum is not None for array in arrays.values() for checksum in array.checksums(box)):
        for name, values in regions.drawn(box).items():
            arrays[name].write(box, values)


def _copy_block(regions: Regions, arrays: dict[str, np.ndarray], box: Box) -> None:
    for name, values in regions.drawn(box).items():
        arrays[name][box] = values


def _provenance(job: Job, request: Request, calibrated: Calibrated, regions: Regions) -> Provenance:
    summary = summarise(request, calibrated, regions)
    settings = {"spacing": request.spacing, "feature": job.settings.feature, **job.options.others}
    return job.provenance("segment", settings=settings, details={"segmentation": summary})

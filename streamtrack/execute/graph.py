"""A job as a dask graph: shared reads, overlapping filter tasks in parallel, and a chain of sweeps."""

import math
from collections.abc import Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize

from streamtrack.core.boxes import Box, grown, overlap, whole, within
from streamtrack.core.build import build_id
from streamtrack.core.grid import Grid, Index
from streamtrack.core.orientation import Orientation
from streamtrack.execute.heap import keep_freed_memory
from streamtrack.execute.job import Job, tracked_provenance
from streamtrack.execute.plan import output_bytes
from streamtrack.execute.pool import local_pool
from streamtrack.execute.source import Source
from streamtrack.execute.staging import readable_without_store
from streamtrack.method.detect.candidates import Candidates
from streamtrack.method.detect.slices import detect_edges
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS
from streamtrack.method.track.sparse import drawn
from streamtrack.method.track.sweep import Carried, sweep
from streamtrack.store.dataset import dataset_of

Key = tuple[str, int]

#: Voxels that one task filters, within these least and most slices.
FILTERED_VOXELS = 2**25
FILTERED_SLICES = (4, 32)
#: The most bytes in a chunk of the result, over all its variables.
CHUNK_BYTES = 64 * 2**20
#: The most bytes in one read.
LARGEST_READ = 256 * 2**20
#: Tasks by which reading and filtering may run ahead of the sweep. It bounds the memory of a streamed result.
LOOKAHEAD = 4


def lazy_dataset(job: Job) -> xr.Dataset:
    """Calibrate now, and leave the rest to the graph."""
    options = job.options
    source, pool = readable_without_store(job.source, local_pool(options.resources.workers, progress=job.progress))
    model = job.calibrated(source, pool)
    graph = _Graph(job, source, model)
    variables = {field: graph.variable(field) for field in ("contour", *options.fields)}
    provenance = tracked_provenance(model, options, job.volume.geometry, job.input_record, job.initial)
    return dataset_of(variables, provenance)


class _Graph:
    """The tasks up to the sweep of each chunk of the result, which all variables share."""

    def __init__(self, job: Job, source: Source, model: Model) -> None:
        self.source = source
        self.model = model
        self.orientation = job.options.orientation
        self.fields = job.options.fields
        pixels = math.prod(source.shape[1:])
        # The slices in one task of each stage.
        filtered = int(np.clip(FILTERED_VOXELS // pixels, *FILTERED_SLICES))
        swept = int(np.clip(CHUNK_BYTES // (pixels * output_bytes(self.fields)), 1, filtered))
        read = min(source.slab_depth(pixels), max(LARGEST_READ // (pixels * source.dtype.itemsize), 1))
        # Equal calls get equal names, and so share their work.
        self.token = tokenize(
            job.volume.name, job.identity, model.calibration.to_dict(), read, source.offset, build_id()
        )
        self.slabs = Grid.regular(source.shape[:1], [read], source.offset[:1])
        self.chunks = Grid.regular(source.shape[:1], [swept])
        spans = Grid.regular(source.shape[:1], [(filtered // swept) * swept])

        # The source is a node of its own, so that a cluster is sent an array only once.
        self.tasks: dict[Any, Any] = {self._key("source", 0): DataNode(self._key("source", 0), source)}
        carried = self._add("initial", 0, _start, job.initial)
        gates = [carried] * LOOKAHEAD
        for (index,) in spans:
            span = spans.box((index,))
            gates.append(carried)
            candidates = self._add_filtering(index, span, gates[index + 1])
            for (at,) in self.chunks.overlapping(span):
                part = within(self.chunks.box((at,)), span)[0]
                result = self._add("sweep", at, _sweep, candidates, part, carried, model, self.fields, self.orientation)
                carried = self._add("carried", at, getitem, result, "carried")

    def variable(self, field: str) -> da.Array:
        name = f"{field}-{self.token}"
        component_chunks = [(FIELDS[field],)] if FIELDS.get(field) else []
        graph = dict(self.tasks)
        for (index,) in self.chunks:
            key = (name, *[0] * len(component_chunks), *self.orientation.zyx((index, 0, 0)))
            graph[key] = Task(key, getitem, TaskRef(self._key("sweep", index)), field)
        sizes = [self.chunks.sizes[0], *((size,) for size in self.source.shape[1:])]
        dtype = np.uint8 if field == "contour" else np.float32
        return da.Array(graph, name, (*component_chunks, *self.orientation.zyx(sizes)), dtype=dtype)

    def _add_filtering(self, index: int, span: Box, gate: TaskRef) -> TaskRef:
        """The tasks that read and filter a span of slices. They wait for `gate`, though they do not use it."""
        shape = self.source.shape
        source = TaskRef(self._key("source", 0))
        needed = grown(span, self.model.halo[:1], shape[:1])
        slabs = {at: self.slabs.box((at,)) for (at,) in self.slabs.overlapping(needed)}
        reads = [self._add("read", at, _read, source, (*slab, *whole(shape[1:])), gate) for at, slab in slabs.items()]
        parts = [within(overlap(slab, needed), slab) for slab in slabs.values()]
        origin = (needed[0].start, 0, 0)
        keep = range(span[0].start, span[0].stop)
        return self._add("measure", index, _measure, List(*reads), parts, self.model, origin, keep, self.fields, gate)

    def _add(self, stage: str, index: int, *call: Any) -> TaskRef:
        key = self._key(stage, index)
        self.tasks.setdefault(key, Task(key, *call))
        return TaskRef(key)

    def _key(self, stage: str, index: int) -> Key:
        return f"{stage}-{self.token}", index


def _start(initial: np.ndarray | None) -> Carried | None:
    return None if initial is None else Carried.from_outline(initial)


def _read(source: Source, box: Box, _gate: object) -> np.ndarray:
    return source.read(box)


def _measure(
    slabs: list[np.ndarray],
    parts: list[Box],
    model: Model,
    origin: Index,
    keep: range,
    fields: Sequence[str],
    _gate: object,
) -> list[Candidates]:
    keep_freed_memory()
    needed = [slab[part] for slab, part in zip(slabs, parts, strict=True)]
    return list(detect_edges(needed, model, origin=origin, keep=keep, fields=fields))


def _sweep(
    candidates: list[Candidates],
    part: slice,
    carried: Carried | None,
    model: Model,
    fields: Sequence[str],
    orientation: Orientation,
) -> dict[str, Any]:
    slices = []
    for tracked in sweep(candidates[part], model, carried=carried, fields=fields):
        slices.append(tracked.fields)
    box = whole(candidates[0].shape)
    variables = {name: drawn([each[name] for each in slices], box, orientation.inverse) for name in slices[0]}
    return {**variables, "carried": tracked.carried}

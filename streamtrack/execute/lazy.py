"""A job as a dask graph: shared reads, overlapping filter tasks in parallel, and a chain of sweeps."""

import math
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import DataNode, List, Task, TaskRef

from streamtrack.core.boxes import Box, grown, overlap, whole, within
from streamtrack.core.grid import Grid, Index
from streamtrack.core.orientation import Orientation
from streamtrack.execute.dataset import dataset_of
from streamtrack.execute.finish import describe_input
from streamtrack.execute.heap import keep_freed_memory
from streamtrack.execute.job import Job, tracked_provenance
from streamtrack.execute.options import TrackOptions
from streamtrack.execute.plan import output_bytes
from streamtrack.execute.pool import Pool, local_pool
from streamtrack.execute.progress import silent
from streamtrack.execute.source import Source
from streamtrack.execute.staging import stage
from streamtrack.method.detect.candidates import Crests
from streamtrack.method.detect.strips import measure
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS
from streamtrack.method.track.sparse import drawn
from streamtrack.method.track.sweep import Carried, sweep
from streamtrack.store.folder import Folder

Key = tuple[str, int]

#: Voxels that one task filters, within these least and most slices.
FILTERED_VOXELS, FILTERED_SLICES = 2**25, (4, 32)
#: The most bytes in a chunk of the result, over all its variables.
CHUNK_BYTES = 64 * 2**20
#: The most bytes in one read, and in a sequential input that is held in memory.
LARGEST_READ = 256 * 2**20
#: Tasks by which reading and filtering may run ahead of the sweep. It bounds the memory of a streamed result.
LOOKAHEAD = 4


def lazy_dataset(job: Job) -> xr.Dataset:
    options, source = job.options, job.source
    with local_pool(options.resources.workers) as pool:
        if source.sequential:
            source = source.loaded() if source.nbytes <= LARGEST_READ else _staged_for_now(source, pool)
        model = job.calibrated(source, pool)
    graph = _Graph(source, model, options, job.initial)
    variables = {field: graph.variable(field) for field in ("contour", *options.fields)}
    described = describe_input(job.volume, options.selection, stored=False)
    return dataset_of(variables, tracked_provenance(model, options, job.volume.geometry, described, job.initial))


def _staged_for_now(source: Source, pool: Pool) -> Source:
    """A copy in a temporary folder, which lasts as long as a graph refers to it."""
    folder = tempfile.mkdtemp(prefix="streamtrack-")
    place = Folder.at(folder)
    weakref.finalize(place, shutil.rmtree, folder, ignore_errors=True)
    return stage(source, place, pool, silent)


class _Graph:
    """The tasks up to the sweep of each chunk of the result, which all variables share."""

    def __init__(self, source: Source, model: Model, options: TrackOptions, initial: np.ndarray | None) -> None:
        self.source, self.model, self.orientation = source, model, options.orientation
        self.fields = options.fields
        self.token, pixels = uuid.uuid4().hex, math.prod(source.shape[1:])
        filtered = int(np.clip(FILTERED_VOXELS // pixels, *FILTERED_SLICES))
        swept = int(np.clip(CHUNK_BYTES // (pixels * output_bytes(options.fields)), 1, filtered))
        read = min(source.slab_depth(pixels), max(LARGEST_READ // (pixels * source.dtype.itemsize), 1))
        self.slabs = Grid.regular(source.shape[:1], [read], source.offset[:1])
        self.chunks = Grid.regular(source.shape[:1], [swept])
        spans = Grid.regular(source.shape[:1], [filtered // swept * swept])

        # The source is a node of its own, so that a cluster is sent an array only once.
        self.tasks: dict[Key, Any] = {self._key("source", 0): DataNode(self._key("source", 0), source)}
        carried = self._add("initial", 0, _start, initial)
        gates = [carried] * LOOKAHEAD
        for (index,) in spans:
            span = spans.box((index,))
            gates.append(carried)
            crests = self._add_filtering(index, span, gates[index + 1])
            for (at,) in self.chunks.overlapping(span):
                part = within(self.chunks.box((at,)), span)[0]
                result = self._add("sweep", at, _sweep, crests, part, carried, model, options.fields, self.orientation)
                carried = self._add("carried", at, getitem, result, "carried")

    def variable(self, field: str) -> da.Array:
        name, components = f"{field}-{self.token}", [(FIELDS[field],)] if FIELDS.get(field) else []
        keys = {at: (name, *[0] * len(components), *self.orientation.zyx((at, 0, 0))) for (at,) in self.chunks}
        parts = {key: Task(key, getitem, TaskRef(self._key("sweep", at)), field) for at, key in keys.items()}
        sizes = [tuple(np.diff(self.chunks.cuts[0]).tolist()), *((size,) for size in self.source.shape[1:])]
        dtype = np.uint8 if field == "contour" else np.float32
        return da.Array(self.tasks | parts, name, (*components, *self.orientation.zyx(sizes)), dtype=dtype)

    def _add_filtering(self, index: int, span: Box, gate: TaskRef) -> TaskRef:
        """The tasks that read and filter a span of slices. They wait for `gate`, though they do not use it."""
        shape, source = self.source.shape, TaskRef(self._key("source", 0))
        needed = grown(span, self.model.halo[:1], shape[:1])
        slabs = {at: self.slabs.box((at,)) for (at,) in self.slabs.overlapping(needed)}
        reads = [self._add("read", at, _read, source, (*slab, *whole(shape[1:])), gate) for at, slab in slabs.items()]
        parts = [within(overlap(slab, needed), slab) for slab in slabs.values()]
        origin, keep = (needed[0].start, 0, 0), range(span[0].start, span[0].stop)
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
) -> list[Crests]:
    keep_freed_memory()
    needed = [slab[part] for slab, part in zip(slabs, parts, strict=True)]
    return list(measure(needed, model, origin=origin, keep=keep, fields=fields))


def _sweep(
    crests: list[Crests],
    part: slice,
    carried: Carried | None,
    model: Model,
    fields: Sequence[str],
    orientation: Orientation,
) -> dict[str, Any]:
    rows = []
    for tracked in sweep(crests[part], model, carried=carried, fields=fields):
        rows.append(tracked.fields)
    box = whole(crests[0].shape)
    return {name: drawn([row[name] for row in rows], box, orientation.inverse) for name in rows[0]} | {
        "carried": tracked.carried
    }

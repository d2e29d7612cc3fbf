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

from streamtrack.boxes import Box, whole, within
from streamtrack.io.folder import Folder
from streamtrack.io.grid import Grid, Index, overlap
from streamtrack.method.measure import Crests, measure
from streamtrack.method.model import Model
from streamtrack.method.settings import FIELDS
from streamtrack.method.sweep import Carried, sweep
from streamtrack.run.dataset import dataset_of
from streamtrack.run.finish import describe_input
from streamtrack.run.job import Job, tracked_provenance
from streamtrack.run.orientation import Orientation
from streamtrack.run.plan import output_bytes
from streamtrack.run.pool import Pool, local_pool
from streamtrack.run.progress import silent
from streamtrack.run.source import Source
from streamtrack.run.staging import stage

#: Slices in a chunk of the result, unless they would take more than CHUNK_BYTES.
CHUNK_SLICES, CHUNK_BYTES = 32, 64 * 2**20
#: The most bytes in one read, and in a sequential input that is held in memory.
LARGEST_READ = 256 * 2**20
#: Chunks by which reading and filtering may run ahead of the sweep. It bounds the memory of a streamed result.
LOOKAHEAD = 4


def lazy_dataset(job: Job) -> xr.Dataset:
    options, source = job.options, job.source
    with local_pool(options.resources.workers) as pool:
        if source.sequential:
            source = source.loaded() if source.nbytes <= LARGEST_READ else _staged_for_now(source, pool)
        model = job.calibrated(source, pool)
    variables = _variables(source, model, options.fields, options.orientation, job.initial)
    described = describe_input(job.volume, options.selection, stored=False)
    return dataset_of(variables, tracked_provenance(model, options, job.volume.geometry, described, job.initial))


def _staged_for_now(source: Source, pool: Pool) -> Source:
    """A copy in a temporary folder, which lasts as long as a graph refers to it."""
    folder = tempfile.mkdtemp(prefix="streamtrack-")
    place = Folder.at(folder)
    weakref.finalize(place, shutil.rmtree, folder, ignore_errors=True)
    return stage(source, place, pool, silent)


def _variables(
    source: Source, model: Model, fields: Sequence[str], orientation: Orientation, initial: np.ndarray | None
) -> dict[str, da.Array]:
    pixels, token = math.prod(source.shape[1:]), uuid.uuid4().hex
    depth = int(np.clip(CHUNK_BYTES // (pixels * output_bytes(fields)), 1, CHUNK_SLICES))
    chunks = Grid.regular(source.shape[:1], [depth])
    graph = _graph(source, model, fields, orientation, initial, chunks, token)
    sizes = orientation.zyx([tuple(np.diff(chunks.cuts[0]).tolist()), *((size,) for size in source.shape[1:])])
    variables = {}
    for field in ("contour", *fields):
        name, components = f"{field}-{token}", [(FIELDS[field],)] if FIELDS.get(field) else []
        keys = {at: (name, *[0] * len(components), *orientation.zyx((at, 0, 0))) for (at,) in chunks}
        parts = {key: Task(key, getitem, TaskRef((f"sweep-{token}", at)), field) for at, key in keys.items()}
        dtype = np.uint8 if field == "contour" else np.float32
        variables[field] = da.Array(graph | parts, name, (*components, *sizes), dtype=dtype)
    return variables


def _graph(
    source: Source,
    model: Model,
    fields: Sequence[str],
    orientation: Orientation,
    initial: np.ndarray | None,
    chunks: Grid,
    token: str,
) -> dict[Any, Any]:
    """The tasks up to each chunk's sweep, which all variables share."""
    graph: dict[Any, Any] = {}

    def add(stage: str, at: int, *call: Any) -> TaskRef:
        key = (f"{stage}-{token}", at)
        graph.setdefault(key, Task(key, *call) if callable(call[0]) else DataNode(key, call[0]))
        return TaskRef(key)

    pixels, halo, whole_slice = math.prod(source.shape[1:]), model.halo[0], whole(source.shape[1:])
    depth = min(source.slab_depth(pixels), max(LARGEST_READ // (pixels * source.dtype.itemsize), 1))
    slabs = Grid.regular(source.shape[:1], [depth], source.offset[:1])
    shared = add("source", 0, source)
    states = [add("initial", 0, None if initial is None else Carried.from_outline(initial))]
    for (at,) in chunks:
        (kept,) = chunks.box((at,))
        needed = (slice(max(kept.start - halo, 0), min(kept.stop + halo, source.shape[0])),)
        gate, reads, parts = states[max(at - LOOKAHEAD, 0)], [], []
        for index in slabs.overlapping(needed):
            slab = slabs.box(index)
            reads.append(add("read", index[0], _read, shared, (*slab, *whole_slice), gate))
            parts.append(within(overlap(slab, needed), slab))
        origin, keep = (needed[0].start, 0, 0), range(kept.start, kept.stop)
        crests = add("measure", at, _measure, List(*reads), parts, model, origin, source.shape, keep, gate)
        swept = add("sweep", at, _sweep, crests, states[-1], model, fields, orientation)
        states.append(add("carried", at, getitem, swept, "carried"))
    return graph


def _read(source: Source, box: Box, _gate: object) -> np.ndarray:
    return source.read(box)


def _measure(
    slabs: list[np.ndarray], parts: list[Box], model: Model, origin: Index, shape: Index, keep: range, _gate: object
) -> list[Crests]:
    slices = (plane for slab, part in zip(slabs, parts, strict=True) for plane in slab[part])
    return list(measure(slices, model, origin=origin, shape=shape, keep=keep))


def _sweep(
    crests: list[Crests], carried: Carried | None, model: Model, fields: Sequence[str], orientation: Orientation
) -> dict[str, Any]:
    rows = []
    for tracked in sweep(crests, model, carried=carried, fields=fields):
        rows.append(tracked.fields)
    return {name: orientation.stack([row[name] for row in rows]) for name in rows[0]} | {"carried": tracked.carried}

"""Tracking slices as they arrive."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from streamtrack.core.boxes import Box, whole
from streamtrack.core.geometry import Geometry
from streamtrack.errors import InputError
from streamtrack.execute.job import initial_mask, tracked_provenance
from streamtrack.execute.options import Options
from streamtrack.io.volume import read_image
from streamtrack.method.calibrate.procedure import CALIBRATION_SLICES, calibrate
from streamtrack.method.calibrate.samples import draw_samples
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.slices import Search, prompt_searches
from streamtrack.method.model import Model
from streamtrack.method.settings import Settings
from streamtrack.method.track.sweep import Carried, Tracked, sweep
from streamtrack.store.dataset import dataset_of
from streamtrack.store.provenance import InputRecord


def stream_datasets(slices: Iterable[Any], options: Options, calibration: Calibration | None) -> Iterator[xr.Dataset]:
    geometry = Geometry(assumed="zyx").stated(options.spacing, options.unit)
    settings = options.settings_for(geometry.spacing)
    planes = _own_copies(slices)
    held = deque(itertools.islice(planes, 1))
    if not held:
        return
    shape = held[0].shape
    initial = initial_mask(options.initial, shape, whole(shape))
    model = Model.of(settings, calibration, partial(_calibrate_on_first, held, planes))
    slabs = (plane[None] for plane in itertools.chain(_drained(held), planes))
    searches = prompt_searches(slabs, model, options.fields)
    carried = None if initial is None else Carried.from_outline(initial)
    provenance = tracked_provenance(model, options, geometry, InputRecord("stream"), initial)
    template = None
    for tracked in _swept_alongside(searches, model, carried, options):
        planes_of = {name: tracked.plane(name) for name in ("contour", *options.fields)}
        if template is None:
            thin_stack = {name: data[..., None, :, :] for name, data in planes_of.items()}
            template = dataset_of(thin_stack, provenance).isel(z=0)
        yield template.copy(data=planes_of).assign_coords(z=tracked.z * geometry.spacing[0])


def _own_copies(slices: Iterable[Any]) -> Iterator[np.ndarray]:
    """Each slice in an array of its own, as a camera may fill the same buffer again."""
    shape = None
    for index, given in enumerate(slices):
        given = np.asanyarray(given)
        shape = shape or given.shape
        if given.ndim != 2 or given.shape != shape:
            wanted = f"the first one's, {shape}" if index else "two dimensions, y and x"
            raise InputError(f"slice {index} has the shape {given.shape}; every slice must have {wanted}")
        plane = read_image(given)
        yield plane.copy() if np.may_share_memory(plane, given) else plane


def _calibrate_on_first(held: deque[np.ndarray], planes: Iterator[np.ndarray], settings: Settings) -> Calibration:
    """Calibrate on the first slices that are not constant. All that are drawn for it are put in `held`."""
    varied: list[np.ndarray] = []
    for plane in itertools.chain([held.pop()], planes):
        lowest = plane.min()
        highest = plane.max()
        if lowest == highest or (np.isnan(lowest) and np.isnan(plane).all()):
            held.append(np.broadcast_to(lowest, plane.shape))  # so that a long dark start takes no memory
            continue
        held.append(plane)
        varied.append(plane)
        if len(varied) == CALIBRATION_SLICES:
            break
    used = varied or [held[0]]

    def read(boxes: Sequence[Box]) -> list[np.ndarray]:
        return [np.stack([plane[box[1:]] for plane in used[box[0]]]) for box in boxes]

    return calibrate(draw_samples(read, (len(used), *used[0].shape)), settings)


def _drained(held: deque[np.ndarray]) -> Iterator[np.ndarray]:
    while held:
        yield np.ascontiguousarray(held.popleft())


def _swept_alongside(
    searches: Iterator[Search], model: Model, carried: Carried | None, options: Options
) -> Iterator[Tracked]:
    """Search and sweep each slice on a second thread while the caller's smooths the next.

    The caller's alone draws slices.
    """
    waiting: deque[Search] = deque()
    candidates = itertools.chain.from_iterable(iter(waiting.popleft, None))
    tracked = sweep(candidates, model, carried=carried, fields=options.fields)
    pending: deque[Future[Tracked]] = deque()
    with ThreadPoolExecutor(1, thread_name_prefix="streamtrack") as thread:
        for search in searches:
            waiting.append(search)
            pending.append(thread.submit(next, tracked))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

"""The pictures of a report: slices, orthogonal views and, where slices are shown in part, an overview."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw

from streamtrack.core.boxes import Box, whole, within
from streamtrack.execute.pool import local_pool
from streamtrack.method.model import Model
from streamtrack.report.choice import VIEW_BUDGET, Batch, Layout, around, choose_slices, choose_view, middle_of
from streamtrack.report.evidence import evidence_of, margin_for, model_of
from streamtrack.report.overlay import draw_heat, draw_marks
from streamtrack.report.stack import Plane, Stack
from streamtrack.store.arrays import coarsened
from streamtrack.store.pyramid import plan_levels
from streamtrack.store.results import StoredResult

#: Each holds a batch of slices, of a few hundred megabytes at most.
THREADS = 2


@dataclass(frozen=True)
class Views:
    slices: list[Plane]
    orthogonal: list[Plane]
    centre: Sequence[int]
    recomputed: bool  # the evidence was not in the store


def read_views(stack: Stack, bounds: Box, centre: Sequence[int] | None, flagged: Sequence[int]) -> Views:
    """Choose and read what to show of `bounds`, around `centre` or else around their middle."""
    provenance, volume = stack.variables.provenance, stack.volume
    chunks = stack.orientation.swept((volume or stack.variables["contour"]).chunks)
    if volume and volume.sequential:
        # Reaching a voxel decompresses all before it, so only the file's first part is within the budget.
        slowest = stack.orientation.order.index(volume.stored_order[0])
        chunks = tuple(1 if axis == slowest else size for axis, size in enumerate(stack.shape))
        lengths = list(stack.shape)
        lengths[slowest] = max(VIEW_BUDGET // math.prod(chunks), 1)
        bounds = around(centre or (0, 0, 0), lengths, bounds)
    centre = centre or middle_of(bounds)
    layout = Layout(stack.shape, chunks)
    recomputed = volume is not None and provenance["kind"] == "track" and "evidence" not in stack.variables.arrays
    model = model_of(provenance) if recomputed else None
    scope, batches = choose_slices(layout, bounds, centre, margin_for(model) if model else (0, 0, 0), flagged)
    with local_pool(1 if volume and volume.sequential else THREADS) as pool:
        read = pool.map(lambda batch: list(_read_slices(stack, batch, scope, model)), batches)
        slices = [plane for planes in read for plane in planes]
        orthogonal = list(
            pool.map(lambda across: stack.plane(choose_view(layout, bounds, centre, across), across), (1, 2))
        )
    return Views(slices, orthogonal, centre, recomputed)


def draw_overview(result: StoredResult, stack: Stack, shown: Box) -> Image.Image:
    """A whole slice of the pyramid's coarsest level, with a frame around the part that is shown."""
    level = plan_levels(stack.variables["contour"].shape, stack.variables.geometry.spacing)[-1]
    orientation, name = stack.orientation, "region" if "region" in result.arrays else "contour"
    depth, rows, columns = coarsened(shown, orientation.swept(level.factors))
    box = (depth, *orientation.swept(whole(level.shape))[1:])
    picture = draw_marks(result.arrays[level.path(name)].read(orientation.zyx(box)).squeeze(orientation.order[0]))
    ImageDraw.Draw(picture).rectangle((columns.start, rows.start, columns.stop, rows.stop), outline="cyan", width=3)
    return picture


def _read_slices(stack: Stack, batch: Batch, scope: Box, model: Model | None) -> Iterator[Plane]:
    image, contour, ids = stack.image(batch.box), stack.variable("contour", batch.box), stack.ids(batch.box)
    evidence = evidence_of(batch.indices, image, contour, batch.box, model) if model else {}
    if "evidence" in stack.variables.arrays:
        evidence = dict(enumerate(stack.variable("evidence", batch.box), start=batch.box[0].start))
    window = within(scope, batch.box)[1:]
    for index in batch.indices:
        part = (index - batch.box[0].start, *window)
        marks = draw_marks(contour[part], None if ids is None else ids[part])
        heat = draw_heat(evidence[index][window]) if evidence else None
        yield Plane((slice(index, index + 1), *scope[1:]), 0, image[part].copy(), marks, heat)

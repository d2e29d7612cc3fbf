"""The pictures of a report: slices, orthogonal views and, where slices are shown in part, an overview."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw

from streamtrack.core.boxes import Box, whole, within
from streamtrack.core.orientation import SweptView
from streamtrack.core.progress import Progress
from streamtrack.execute.pool import local_pool
from streamtrack.report.choice import VIEW_BUDGET, Batch, Layout, around, choose_slices, choose_view, middle_of
from streamtrack.report.overlay import draw_heat, draw_marks
from streamtrack.report.stack import Plane, Stack
from streamtrack.store.arrays import coarsened
from streamtrack.store.pyramid import plan_levels

#: Each holds a batch of slices, of a few hundred megabytes at most.
THREADS = 2


@dataclass(frozen=True)
class Views:
    slices: list[Plane]
    orthogonal: list[Plane]
    centre: Sequence[int]


def read_views(
    stack: Stack, bounds: Box, centre: Sequence[int] | None, flagged: Sequence[int], progress: Progress
) -> Views:
    """Choose and read what to show of `bounds`, around `centre` or else around their middle."""
    volume = stack.volume
    chunks = stack.orientation.swept((volume or stack.result["contour"]).chunks)
    if volume and volume.sequential:
        # Reaching a voxel decompresses all before it, so only the file's first part is within the budget.
        slowest = stack.orientation.order.index(volume.stored_order[0])
        chunks = tuple(1 if axis == slowest else size for axis, size in enumerate(stack.shape))
        lengths = list(stack.shape)
        lengths[slowest] = max(VIEW_BUDGET // math.prod(chunks), 1)
        bounds = around(centre or (0, 0, 0), lengths, bounds)
    centre = centre or middle_of(bounds)
    layout = Layout(stack.shape, chunks)
    scope, batches = choose_slices(layout, bounds, centre, flagged)
    pool = local_pool(1 if volume and volume.sequential else THREADS, progress=progress)
    read = pool.gather(lambda batch: list(_read_slices(stack, batch, scope)), batches, "reading slices")
    orthogonal = pool.gather(
        lambda across: stack.plane(choose_view(layout, bounds, centre, across), across), (1, 2), "reading views"
    )
    return Views([plane for planes in read for plane in planes], orthogonal, centre)


def draw_overview(stack: Stack, shown: Box) -> Image.Image:
    """A whole slice of the pyramid's coarsest level, with a frame around the part that is shown."""
    result = stack.result
    level = plan_levels(result.shape, result.geometry.spacing)[-1]
    orientation, name = stack.orientation, "region" if "region" in result.arrays else "contour"
    depth, rows, columns = coarsened(shown, orientation.swept(level.factors))
    box = (depth, *orientation.swept(whole(level.shape))[1:])
    picture = draw_marks(SweptView(result.arrays[level.path(name)], orientation).read(box)[0])
    ImageDraw.Draw(picture).rectangle((columns.start, rows.start, columns.stop, rows.stop), outline="cyan", width=3)
    return picture


def _read_slices(stack: Stack, batch: Batch, scope: Box) -> Iterator[Plane]:
    image, contour, ids = stack.image(batch.box), stack.variable("contour", batch.box), stack.ids(batch.box)
    evidence = {}
    if "evidence" in stack.result.arrays:
        evidence = dict(enumerate(stack.variable("evidence", batch.box), start=batch.box[0].start))
    window = within(scope, batch.box)[1:]
    for index in batch.indices:
        part = (index - batch.box[0].start, *window)
        marks = draw_marks(contour[part], None if ids is None else ids[part])
        heat = draw_heat(evidence[index][window]) if evidence else None
        yield Plane((slice(index, index + 1), *scope[1:]), 0, image[part].copy(), marks, heat)

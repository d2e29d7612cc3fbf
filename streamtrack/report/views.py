"""The planes of a report: slices, orthogonal views, close-ups of objects that those miss, and an overview."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from streamtrack.core.boxes import Box, grown, hull, shape_of, whole
from streamtrack.core.orientation import SweptView
from streamtrack.execute.pool import Pool, local_pool
from streamtrack.report import choice
from streamtrack.report.choice import Layout, around, choose_slices, choose_view, middle_of
from streamtrack.report.objects import Listing
from streamtrack.report.overlay import draw_marks, draw_plane, outline_of
from streamtrack.report.stack import Plane, Stack
from streamtrack.report.upright import Arrangement
from streamtrack.store.arrays import coarsened
from streamtrack.store.pyramid import plan_levels

#: Each holds a batch of slices, of a few hundred megabytes at most.
THREADS = 2
#: Slices to show before and after followed objects, so that their ends can be judged.
BEYOND_ENDS = 3
#: Pixels on a thumbnail's longer side.
THUMBNAIL_SIZE = 160


@dataclass(frozen=True)
class Views:
    """What a report shows.

    Attributes
    ----------
    opening
        The position, in `slices`, of the one that the page opens on.
    plane_of
        For each listed id that is shown, the position of its best plane among `slices` and then `close_ups`.
    """

    slices: list[Plane]
    close_ups: list[Plane]
    orthogonal: list[Plane]
    opening: int
    plane_of: dict[int, int]


def read_views(
    stack: Stack, listing: Listing, centre: Sequence[int] | None, flagged: Sequence[int], pool: Pool
) -> Views:
    """Choose and read what to show around the voxel `centre`, or else around the objects or the middle."""
    pool = local_pool(1 if _sequential_axis(stack) is not None else min(THREADS, pool.threads), progress=pool.progress)
    layout = _layout(stack)
    followed = [each for each in listing.objects if each.followed]
    bounds = whole(stack.shape)
    if followed and not centre:
        depth = hull([(each.slices,) for each in followed])
        bounds = grown((*depth, *bounds[1:]), (BEYOND_ENDS, 0, 0), stack.shape)
        centre = followed[0].centre
    bounds = _affordable(stack, bounds, centre)
    centre = centre or _centre_of_interest(listing, bounds)
    ends = [index for each in followed for index in (each.slices.start, each.slices.stop - 1)]
    painted = [index for each in followed for index in each.followed["painted"]]
    _, batches = choose_slices(layout, bounds, centre, [centre[0], *ends, *painted, *flagged])
    read = pool.gather(lambda batch: list(stack.planes(batch.box, 0, batch.indices)), batches, "reading slices")
    slices = [plane for planes in read for plane in planes]

    plane_of = listing.best_planes(slices)
    missed = [each.surroundings(stack, choice.WINDOW) for each in listing.objects if each.id not in plane_of]
    close_ups = pool.gather(lambda box: stack.plane(box, 0), choice.choose_close_ups(layout, missed))
    if close_ups:
        plane_of = {id_: len(slices) + at for id_, at in listing.best_planes(close_ups).items()} | plane_of
    orthogonal = pool.gather(
        lambda normal: stack.plane(choose_view(layout, bounds, centre, normal), normal), (1, 2), "reading views"
    )
    opening = min(range(len(slices)), key=lambda at: abs(slices[at].index - centre[0]))
    return Views(slices, close_ups, orthogonal, opening, plane_of)


def draw_overview(stack: Stack, shown: Plane) -> tuple[Image.Image, float] | None:
    """A whole slice of the pyramid's coarsest level with a frame around the part that is shown, and its aspect."""
    result = stack.result
    level = plan_levels(result.shape, result.geometry.spacing)[-1]
    path = level.path("region" if "region" in result.variables else "contour")
    if shape_of(shown.box)[1:] == stack.shape[1:] or path not in result.arrays:
        return None
    orientation = stack.orientation
    depth, rows, columns = coarsened(shown.box, orientation.swept(level.factors))
    values = SweptView(result.arrays[path], orientation).read((depth, *orientation.swept(whole(level.shape))[1:]))[0]
    picture = draw_marks(outline_of(values), values) if "region" in result.variables else draw_marks(values)
    ImageDraw.Draw(picture).rectangle((columns.start, rows.start, columns.stop, rows.stop), outline="white", width=3)
    arrangement = Arrangement.of(Plane(whole(stack.shape), 0, values, {}), stack)
    return Image.fromarray(arrangement.apply(np.array(picture))), arrangement.aspect


def draw_thumbnail(stack: Stack) -> Image.Image:
    """One small, upright picture: through the first followed object, or else of the middle slice."""
    centre = None
    if regions := stack.result.provenance.regions:
        centre = middle_of(stack.orientation.swept([slice(*ends) for ends in regions[0]["box"]]))
    bounds = _affordable(stack, whole(stack.shape), centre)
    plane = stack.plane(choose_view(_layout(stack), bounds, centre or middle_of(bounds), 0), 0)
    arrangement = Arrangement.of(plane, stack)
    layers = {name: arrangement.apply(values) for name, values in plane.layers.items()}
    return draw_plane(arrangement.apply(plane.image), layers, arrangement.aspect, THUMBNAIL_SIZE)


def _sequential_axis(stack: Stack) -> int | None:
    """The axis along which a file can only be read forward, if there is such a file."""
    axes = (stack.orientation.order.index(each.stored_order[0]) for each in stack.volumes if each.sequential)
    return next(axes, None)


def _layout(stack: Stack) -> Layout:
    if (slowest := _sequential_axis(stack)) is not None:
        return Layout(stack.shape, tuple(1 if axis == slowest else size for axis, size in enumerate(stack.shape)))
    array = stack.volume or stack.result[stack.id_variable or "contour"]
    return Layout(stack.shape, stack.orientation.swept(array.chunks))


def _affordable(stack: Stack, bounds: Box, centre: Sequence[int] | None) -> Box:
    """Where reaching a voxel decompresses all before it, only a part of the file is within the budget."""
    if (slowest := _sequential_axis(stack)) is None:
        return bounds
    lengths = list(stack.shape)
    lengths[slowest] = max(choice.VIEW_BUDGET // math.prod(_layout(stack).chunks), 1)
    return around(centre or (0, 0, 0), lengths, bounds)


def _centre_of_interest(listing: Listing, bounds: Box) -> Sequence[int]:
    """The middle, unless no listed object reaches the middle slice: then the centre of the largest."""
    middle = middle_of(bounds)
    if not listing.objects or any(each.slices.start <= middle[0] < each.slices.stop for each in listing.objects):
        return middle
    return listing.objects[0].centre

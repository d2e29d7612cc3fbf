"""One self-contained HTML page for checking a result."""

import os
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box, shape_of, whole
from streamtrack.core.locations import name_of
from streamtrack.core.progress import Progress, silent
from streamtrack.errors import InputError
from streamtrack.execute.pool import local_pool
from streamtrack.export.files import MARK, new_file, reads_of
from streamtrack.report import markup
from streamtrack.report.flags import Flag, carried_share, flag_slices
from streamtrack.report.objects import largest_objects, object_table, whereabouts
from streamtrack.report.overlay import draw_grey, grey_range
from streamtrack.report.stack import Plane, Stack, open_input
from streamtrack.report.views import Views, draw_overview, read_views
from streamtrack.store.results import Result

#: Flagged slices to list, worst first.
MOST_FLAGS = 100


def write_report(
    location: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    source: Any = None,
    centre: Sequence[int] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[str]:
    """Write the page of a stored result, about the z, y, x voxel `centre`. Returns the notices that it shows."""
    if not str(file).lower().endswith((".html", ".htm")):
        raise InputError(f"the report's name is {name_of(file)}; give one that ends in .html")
    result = Result.open(location)
    orientation = result.provenance.orientation
    shape = result.shape
    if centre and not all(0 <= index < size for index, size in zip(centre, shape, strict=True)):
        raise InputError(f"centre is {tuple(centre)}; give the z, y, x index of a voxel in the shape {shape}")
    volume = None
    notices = []
    try:
        volume = open_input(result, source)
    except InputError as error:
        if source is not None:
            raise
        notices.append(f"The input is not shown: {error}. Name it with --input.")
    with new_file(file, overwrite, [*reads_of(result), *(volume.locations if volume else ())]) as path:
        stack = Stack(result, volume, orientation)
        page = _page(
            result, stack, largest_objects(result, location), centre and orientation.swept(centre), notices, progress
        )
        path.write_text(page, encoding="utf-8", errors="replace")
    return notices


def _page(
    result: Result,
    stack: Stack,
    objects: list[dict[str, Any]],
    centre: Sequence[int] | None,
    notices: Sequence[str],
    progress: Progress,
) -> str:
    counts = result.counts()
    flags = flag_slices(*counts) if counts else []
    bounds, centre = (whole(stack.shape), centre) if centre else whereabouts(result, stack)
    views = read_views(stack, bounds, centre, [flag.slice for flag in flags[:MOST_FLAGS]], progress)
    limits = grey_range(plane.image for plane in views.slices)
    slices = "\n".join(local_pool().gather(lambda plane: _slice(plane, stack, limits), views.slices))
    shown = {plane.box[0].start for plane in views.slices}
    sections = {
        "Along the sweep": _charts(flags[:MOST_FLAGS], *counts) if counts else "",
        "Flagged slices": _flag_table(flags, shown) if counts else "",
        "Orthogonal views": markup.pair(*(_figure(plane, stack, limits) for plane in views.orthogonal)),
        "Regions" if result.provenance.kind == "follow" else "Surfaces": object_table(objects, result),
        "Overview": _overview(stack, views.slices[len(views.slices) // 2].box),
        "Settings": markup.table(
            [], ([escape(name), escape(text)] for name, text in _entries(result.provenance.to_dict()))
        ),
    }
    return Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
        mark=MARK,
        title=escape(result.root.name.rpartition("/")[2]),
        introduction=markup.paragraph(_headline(result, stack))
        + "".join(markup.paragraph(notice, "notice") for notice in notices),
        slices=slices + _coverage(views, stack),
        sections="\n".join(f"<h2>{title}</h2>\n{content}" for title, content in sections.items() if content),
        first=views.centre[0],
    )


def _headline(result: Result, stack: Stack) -> str:
    geometry = stack.result.geometry
    shape = " \N{MULTIPLICATION SIGN} ".join(map(str, stack.result["contour"].shape))
    spacing = ", ".join(f"{step:.4g}" for step in geometry.spacing) + f" {geometry.unit or ''}".rstrip()
    assumed = f" (taken as 1 along {', '.join(geometry.assumed)})" if geometry.assumed else ""
    return (
        f"From {result.provenance.input.name}: {shape} voxels (z, y, x), spacing {spacing}{assumed}, "
        f"swept along {stack.orientation.axis}."
    )


def _slice(plane: Plane, stack: Stack, limits: tuple[float, float]) -> str:
    figures = [_figure(plane, stack, limits)]
    if plane.evidence:
        caption = "Evidential field: the probability of a contour before relaxation, from 0 (black) to 1 (pale yellow)"
        figures.append(markup.figure(caption, stack.aspect(plane.box, plane.across), plane.evidence))
    elif stack.volume:
        figures.append(markup.figure("The input alone", stack.aspect(plane.box, 0), draw_grey(plane.image, limits)))
    index = plane.box[0].start
    label = f"{stack.orientation.axis} = {index}"
    return f'<div class="slice" hidden data-index="{index}" data-label="{label}">{markup.pair(*figures)}</div>'


def _figure(plane: Plane, stack: Stack, limits: tuple[float, float]) -> str:
    parts = list(zip(stack.orientation.swept("zyx"), plane.box, strict=True))
    (name, at), (down, rows), (across, columns) = parts.pop(plane.across), *parts
    caption = (
        f"{name} = {at.start}; {down} from {rows.start} to {rows.stop - 1} down, "
        f"{across} from {columns.start} to {columns.stop - 1} across"
    )
    return markup.figure(caption, stack.aspect(plane.box, plane.across), draw_grey(plane.image, limits), plane.marks)


def _coverage(views: Views, stack: Stack) -> str:
    notes = []
    if len(views.slices) < stack.shape[0]:
        notes.append(f"{len(views.slices):,} of {stack.shape[0]:,} slices are shown.")
    if shape_of(views.slices[0].box)[1:] != stack.shape[1:]:
        notes.append("Only a part of each slice is shown; choose another with --centre.")
    return markup.paragraph(" ".join(notes))


def _charts(flags: Sequence[Flag], counts: np.ndarray, carried: np.ndarray) -> str:
    flagged, most = [flag.slice for flag in flags], max(int(counts.max()), 1)
    return markup.pair(
        markup.chart("Contour pixels", counts, most, f"{most:,}", flagged),
        markup.chart("Share carried from the previous slice", carried_share(counts, carried), 1, "100%", flagged),
    )


def _flag_table(flags: Sequence[Flag], shown: set[int]) -> str:
    if not flags:
        return markup.paragraph("None: no slice differs sharply from its neighbours.")
    listed = sorted(flags[:MOST_FLAGS])
    rows = ([str(index), reason + ("" if index in shown else " (not shown)")] for index, reason in listed)
    note = f"{len(flags):,} stand out, as blank, shifted or damaged slices do."
    more = f" The worst {MOST_FLAGS} are listed." if flags[MOST_FLAGS:] else ""
    return markup.paragraph(note + more) + markup.table(["slice", "why"], rows, [flag.slice for flag in listed])


def _overview(stack: Stack, shown: Box) -> str:
    if shape_of(shown)[1:] == stack.shape[1:]:
        return ""
    caption = f"{stack.orientation.axis} = {shown[0].start} at low resolution. The frame is the part shown above."
    return markup.pair(markup.figure(caption, stack.aspect(whole(stack.shape), 0), draw_overview(stack, shown)))


def _entries(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested provenance as flat rows, without what has no value, or has a table of its own."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{name}: ")
        elif value not in (None, "", []) and name != "regions":
            yield prefix + name.replace("_", " "), markup.text_of(value)

"""The report's table of surfaces or followed regions."""

import math
import os
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box, grown, hull, shape_of, whole
from streamtrack.report import markup
from streamtrack.report.choice import middle_of
from streamtrack.report.overlay import colour_of
from streamtrack.report.stack import Stack
from streamtrack.store.results import Result

MOST_OBJECTS = 200
#: Voxels in the boxes of followed regions, up to which they are measured for the table.
MEASURED_VOXELS = 2**27
COLUMNS = ("first_slice", "last_slice", "area", "volume", "contrast", "closed", "touches_border")
#: Slices to show before and after followed objects, so that their ends can be judged.
BEYOND_ENDS = 3


def largest_objects(result: Result, location: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Rows of the result's table, largest first. There are none if it has no objects, or too much to measure."""
    # Surfaces are measured as they are tracked, but regions only when their table is asked for.
    if "surface" not in result.arrays and not 0 < sum(map(_voxels_in, _region_boxes(result))) <= MEASURED_VOXELS:
        return []
    from streamtrack.objects.selection import surface_table

    return surface_table(location, largest=MOST_OBJECTS).sort_values("area", ascending=False).to_dict("records")


def whereabouts(result: Result, stack: Stack) -> tuple[Box, list[int] | None]:
    """The slices that hold the followed regions, and the middle of the largest, with the swept axis first."""
    boxes, everything = [stack.orientation.swept(box) for box in _region_boxes(result)], whole(stack.shape)
    if not boxes:
        return everything, None
    bounds = grown((hull(boxes)[0], *everything[1:]), (BEYOND_ENDS, 0, 0), stack.shape)
    return bounds, middle_of(max(boxes, key=_voxels_in))


def _region_boxes(result: Result) -> list[Box]:
    return [tuple(slice(*ends) for ends in region["box"]) for region in result.provenance.regions or []]


def _voxels_in(box: Box) -> int:
    return math.prod(shape_of(box))


def object_table(objects: list[dict[str, Any]], result: Result) -> str:
    if not objects:
        return ""
    total, unit = result.provenance.surfaces or len(_region_boxes(result)), result.geometry.unit
    which = f"The {len(objects)} largest of {total:,}" if total > len(objects) else "Largest first"
    note = f"{which}, with lengths in {unit or 'the units of the spacing'}. Only closed surfaces have a volume."
    rows = (
        [
            _swatch(row["id"]),
            *(markup.text_of(row[name]) for name in COLUMNS),
            markup.text_of([row[f"centroid_{name}"] for name in "zyx"]),
        ]
        for row in objects
    )
    headings = ["id", *(name.replace("_", " ") for name in COLUMNS), "centroid (z, y, x)"]
    middles = [(row["first_slice"] + row["last_slice"]) // 2 for row in objects]
    return markup.paragraph(note) + markup.table(headings, rows, middles)


def _swatch(object_id: int) -> str:
    return (
        f'<span class="swatch" style="background: #{colour_of(np.array(object_id)).tobytes().hex()}"></span>{object_id}'
    )

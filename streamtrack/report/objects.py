"""The report's table of surfaces or followed regions."""

import math
import os
from typing import Any

import numpy as np

from streamtrack.boxes import Box, grown, whole
from streamtrack.io.results import StoredResult
from streamtrack.report import markup
from streamtrack.report.choice import SLICES_BUDGET
from streamtrack.report.overlay import colour_of
from streamtrack.report.stack import Stack

MOST_OBJECTS = 200
COLUMNS = ("first_slice", "last_slice", "area", "volume", "contrast", "closed", "touches_border")
#: Slices to show before and after followed objects, so that their ends can be judged.
BEYOND_ENDS = 3


def largest_objects(result: StoredResult, location: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Rows of the result's table, largest first. There are none if it has no objects, or too much to measure."""
    if region := result.arrays.get("region"):
        # Surfaces are measured as they are tracked, but regions only when their table is asked for.
        if sum(1 for _ in region.written()) * math.prod(region.chunks) > SLICES_BUDGET:
            return []
    elif "surface" not in result.arrays:
        return []
    from streamtrack.surfaces.selection import surface_table

    return surface_table(location, largest=MOST_OBJECTS).sort_values("area", ascending=False).to_dict("records")


def whereabouts(objects: list[dict[str, Any]], stack: Stack) -> tuple[Box, tuple[int, ...]]:
    """The slices that hold the objects, and the voxel at the centroid of the largest, with the swept axis first."""
    depth = slice(min(row["first_slice"] for row in objects), max(row["last_slice"] for row in objects) + 1)
    geometry = stack.variables.geometry
    centroid = np.array([objects[0][f"centroid_{name}"] for name in "zyx"])
    centre = np.rint((centroid - geometry.origin) / geometry.spacing).astype(int).tolist()
    return grown((depth, *whole(stack.shape)[1:]), (BEYOND_ENDS, 0, 0), stack.shape), stack.orientation.swept(centre)


def object_table(objects: list[dict[str, Any]], result: StoredResult) -> str:
    if not objects:
        return ""
    total, unit = result.provenance.get("surfaces", len(objects)), result.provenance["geometry"]["unit"]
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

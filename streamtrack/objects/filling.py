"""Closed surfaces, filled into a label volume."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from streamtrack.core.boxes import Box, overlap, shape_of, start_of, within
from streamtrack.core.grid import Grid
from streamtrack.core.progress import Progress
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options
from streamtrack.objects.objects import Objects
from streamtrack.objects.selection import Criteria, chosen, counted
from streamtrack.store.dataset import lazy_array
from streamtrack.store.results import ResultLike

#: With the swept axis first.
CHUNKS = (16, 1024, 1024)


@takes_options
def fill_surfaces(
    result: ResultLike,
    *,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    progress: Progress | None = None,
) -> xr.DataArray:
    """Give each voxel inside a closed surface that surface's id.

    Takes the arguments of `surface_table`. Where surfaces are nested, the innermost has the voxel.
    Open surfaces are never filled: to name one in `ids` is an error, and otherwise they are counted and left out.

    Returns
    -------
    xarray.DataArray
        Lazy uint32 (z, y, x), with the result's coordinates. Its attribute `summary` says what was left out.
    """
    objects, rows = chosen(result, Criteria(ids, largest, min_area, min_volume, min_contrast, closed), progress)
    fillable = rows[rows["closed"]]
    left = rows[~rows["closed"]]
    if len(left) and (ids is not None or not len(fillable)):
        reason = "touches the border" if left[0]["touches_border"] else "has gaps, or does not end in caps"
        raise InputError(
            f"surface {left[0]['id']} is open (it {reason}), so it has no inside; choose closed ones, or use follow"
        )
    outermost_first = fillable[np.argsort(-fillable["volume"], kind="stable")]
    like = objects.dataset()[objects.variable]
    identity = (like.data.name, outermost_first["id"])
    grid = Grid.regular(objects.shape, CHUNKS)
    filled = lazy_array(partial(_fill, objects, outermost_first), grid, np.uint32, "filled", identity)
    summary = f"filled {counted(len(fillable), objects.variable)}"
    if len(left):
        summary += f"; left out {counted(len(left), 'open surface')}"
    return xr.DataArray(
        filled.transpose(objects.orientation.inverse), like.coords, like.dims, "filled", {"summary": summary}
    )


def _fill(objects: Objects, rows: np.ndarray, chunk: Box) -> np.ndarray:
    filled = np.zeros(shape_of(chunk), np.uint32)
    rows = rows[
        ((rows["low"] <= np.add(start_of(chunk), filled.shape)) & (rows["high"] >= start_of(chunk))).all(axis=1)
    ]
    rows = rows[(rows["low"][:, 0] < chunk[0].stop) & (rows["high"][:, 0] > chunk[0].start)]
    for part in objects.parts(rows, chunk[0]) if len(rows) else ():
        box, level = part.level()
        shared = overlap((part.slices, *box[1:]), chunk)
        filled[within(shared, chunk)][level[within(shared, box)] > 0] = part.row["id"]
    return filled

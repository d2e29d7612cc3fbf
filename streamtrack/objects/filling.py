"""Closed surfaces, filled into a label volume."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from streamtrack.core.boxes import overlap, shape_of, start_of, within
from streamtrack.errors import InputError
from streamtrack.objects.objects import Objects, Result
from streamtrack.objects.selection import chosen, counted

#: With the swept axis first.
CHUNKS = (16, 1024, 1024)


def fill_surfaces(result: Result, **criteria: Any) -> xr.DataArray:
    """Give each voxel inside a closed surface that surface's id.

    Takes the arguments of `surface_table`. Where surfaces are nested, the innermost has the voxel.
    Open surfaces are never filled: to name one in `ids` is an error, and otherwise they are counted and left out.

    Returns
    -------
    xarray.DataArray
        Lazy uint32 (z, y, x), with the result's coordinates. Its attribute `summary` says what was left out.
    """
    objects, rows = chosen(result, criteria)
    closed, left = rows[rows["closed"]], rows[~rows["closed"]]
    if len(left) and (criteria.get("ids") is not None or not len(closed)):
        reason = "touches the border" if left[0]["touches_border"] else "has gaps, or does not end in caps"
        raise InputError(
            f"surface {left[0]['id']} is open (it {reason}), so it has no inside; choose closed ones, or use follow"
        )
    outermost_first = closed[np.argsort(-closed["volume"], kind="stable")]
    chunks = da.core.normalize_chunks(CHUNKS, objects.shape)
    filled = da.map_blocks(partial(_fill, objects, outermost_first), chunks=chunks, meta=np.empty((0, 0, 0), np.uint32))
    summary = f"filled {counted(len(closed), objects.variable)}"
    if len(left):
        summary += f"; left out {counted(len(left), 'open surface')}"
    like = objects.dataset()[objects.variable]
    return xr.DataArray(
        filled.transpose(objects.orientation.inverse), like.coords, like.dims, "filled", {"summary": summary}
    )


def _fill(objects: Objects, rows: np.ndarray, block_info: Any = None) -> np.ndarray:
    chunk = tuple(slice(*bounds) for bounds in block_info[None]["array-location"])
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

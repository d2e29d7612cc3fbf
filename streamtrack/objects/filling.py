"""Closed surfaces, filled into a label volume."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamtrack.core.boxes import BoxReader
from streamtrack.core.grid import Grid
from streamtrack.core.progress import Progress
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options
from streamtrack.execute.pool import Pool, open_pool
from streamtrack.execute.resources import Resources
from streamtrack.objects.objects import Objects
from streamtrack.objects.opening import open_objects
from streamtrack.objects.table import Criteria, counted
from streamtrack.store.pyramid import Level

if TYPE_CHECKING:
    import xarray as xr

#: The least chunks of the lazy volume, with the swept axis first.
CHUNKS = (16, 512, 512)


@takes_options
def fill_surfaces(
    result: Any,
    *,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    progress: Progress | None = None,
) -> "xr.DataArray":
    """Give each voxel inside a closed surface that surface's id. Labels are filled already, and are only selected.

    Takes the criteria of `surface_table`. Where surfaces are nested, the innermost has the voxel.
    Open surfaces are never filled: to name one in `ids` is an error, and otherwise they are counted and left out.

    Returns
    -------
    xarray.DataArray
        Lazy uint32 (z, y, x), with the result's coordinates. Its attribute `summary` says what was left out.
    """
    import xarray as xr

    from streamtrack.store.dataset import lazy_array

    criteria = Criteria(ids, largest, min_area, min_volume, min_contrast, closed)
    objects = open_objects(result)
    with open_pool(Resources(), progress) as pool:
        filled, summary, kept = filled_volume(objects, criteria, pool)
    grid = Grid.regular(filled.shape, objects.orientation.zyx(CHUNKS))
    array = lazy_array(filled.read, grid, filled.dtype, "filled", (objects.name, objects.identity(), kept))
    positions = Level("", filled.shape, (1, 1, 1)).coordinates(objects.geometry)
    coords = {name: (name, *values) for name, values in positions.items()}
    return xr.DataArray(array, coords, ("z", "y", "x"), "filled", {"summary": summary})


def filled_volume(objects: Objects, criteria: Criteria, pool: Pool) -> tuple[BoxReader, str, Any]:
    """The volume of the chosen objects that are closed, a line on what it holds, and their ids."""
    rows, pool = criteria.choose(objects, pool)
    is_open = ~rows["closed"]
    if is_open.any() and (criteria.ids is not None or is_open.all()):
        first = rows[is_open.argmax()]
        reason = "touches the border" if first["touches_border"] else "has gaps, or does not end in caps"
        raise InputError(
            f"surface {first['id']} is open (it {reason}), so it has no inside; "
            f"{'none is closed, so let' if criteria.ids is None else 'leave it out, or let'} "
            "`streamtrack segment` find filled objects in the same stack"
        )
    fillable = rows[~is_open] if is_open.any() else rows
    summary = f"filled {counted(len(fillable), objects.noun)}"
    if is_open.any():
        summary += f"; left out {counted(is_open.sum(), 'open surface')}"
    if is_open.sum() > len(fillable) or not len(rows):
        summary += "; `streamtrack segment` finds objects whose surfaces do not close"
    return objects.filled(fillable, pool), summary, fillable["id"].copy()

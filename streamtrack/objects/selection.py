"""The surface table, and choosing surfaces or regions by it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from streamtrack.core.progress import Progress
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options
from streamtrack.execute.pool import Pool, open_pool
from streamtrack.execute.resources import Resources
from streamtrack.objects.objects import KEPT, Objects, open_objects
from streamtrack.store.results import ResultLike

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True)
class Criteria:
    """Which surfaces to keep. They must meet all that are given; `surface_table` describes each."""

    ids: Any = None
    largest: int | None = None
    min_area: float | None = None
    min_volume: float | None = None
    min_contrast: float | None = None
    closed: bool | None = None

    def __post_init__(self) -> None:
        if self.ids is not None and np.size(self.ids) and np.asarray(self.ids).dtype.kind not in "iu":
            raise InputError(f"ids is {self.ids!r}; give a whole number, or a list of them")
        if self.largest is not None and not (isinstance(self.largest, Integral) and self.largest > 0):
            raise InputError(f"largest is {self.largest!r}; give a whole number, 1 or more")
        for name in ("min_area", "min_volume", "min_contrast"):
            if (least := getattr(self, name)) is not None and not (
                isinstance(least, Real) and 0 <= float(least) < math.inf
            ):
                raise InputError(f"{name} is {least!r}; give a number that is 0 or more")
        if self.closed not in (None, True, False):
            raise InputError(f"closed is {self.closed!r}; give True, False or None")

    def rows(self, objects: Objects, pool: Pool) -> np.ndarray:
        """The rows of the objects' table that are kept, in order of id."""
        rows = objects.table(pool)
        if objects.kept is not None:
            rows = rows[np.isin(rows["id"], objects.kept)]
        if self.ids is not None:
            if len(missing := np.setdiff1d(self.ids, rows["id"])):
                raise InputError(f"there is no {objects.variable} {missing[0]}; choose ids from the result's table")
            rows = rows[np.isin(rows["id"], self.ids)]
        for column, least in (("area", self.min_area), ("volume", self.min_volume), ("contrast", self.min_contrast)):
            if least is not None:
                rows = rows[rows[column] >= least]
        if self.closed is not None:
            rows = rows[rows["closed"] == self.closed]
        return rows if self.largest is None else rows[np.sort(np.argsort(-rows["area"], kind="stable")[: self.largest])]


@takes_options
def surface_table(
    result: ResultLike,
    *,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """Measure each tracked surface or followed region.

    Parameters
    ----------
    result
        The path of a store with the `surface` field or from `follow`, or the Dataset that was opened from it.
    ids : int or sequence of int, optional
        Keep only these.
    min_area, min_volume, min_contrast : float, optional
        Keep only those that reach this, in physical units or in those of the intensity. An open surface has no volume.
    closed : bool, optional
        Keep only the closed, or only the open.
    largest : int, optional
        Of those that meet the other criteria, keep this many with the most area.
    progress : callable, optional
        Called as ``progress(stage, done, total)`` while regions are measured. It may raise to cancel.

    Returns
    -------
    pandas.DataFrame
        A row for each, in order of id. Lengths are physical; `first_slice` and `last_slice` count along the swept axis.
    """
    import pandas as pd

    objects, rows = chosen(result, Criteria(ids, largest, min_area, min_volume, min_contrast, closed), progress)
    return pd.DataFrame(table_columns(objects, rows))


@takes_options
def select_surfaces(
    result: ResultLike,
    *,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    progress: Progress | None = None,
) -> "xr.Dataset":
    """The result with only some surfaces or regions: its volumes are 0 elsewhere.

    Takes the arguments of `surface_table`. The Dataset is lazy, and what is exported from it keeps to the selection.
    """
    objects, rows = chosen(result, Criteria(ids, largest, min_area, min_volume, min_contrast, closed), progress)
    dataset = objects.dataset()
    kept = dataset[objects.variable].isin(rows["id"])
    volumes = {name: volume.where(kept, 0) for name, volume in dataset.items() if volume.ndim >= 3}
    selected = dataset.drop_vars(list(dataset.data_vars)).assign(volumes)
    selected.encoding = dataset.encoding | {KEPT: rows["id"]}
    return selected


def chosen(result: ResultLike, criteria: Criteria, progress: Progress | None) -> tuple[Objects, np.ndarray]:
    objects = open_objects(result)
    with open_pool(Resources(), progress) as pool:
        return objects, criteria.rows(objects, pool)


def table_columns(objects: Objects, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Rows of the surface table as users see them: in z, y, x order, and in the result's coordinates."""
    inverse, geometry = list(objects.orientation.inverse), objects.geometry
    centroids = rows["centroid"][:, inverse] + geometry.origin
    extents = (rows["high"] - rows["low"])[:, inverse] * geometry.spacing
    return {
        "id": rows["id"],
        "first_slice": rows["low"][:, 0],
        "last_slice": rows["high"][:, 0] - 1,
        **{name: rows[name] for name in ("voxels", "area", "volume", "contrast", "closed", "touches_border")},
        **{f"centroid_{name}": centroids[:, axis] for axis, name in enumerate("zyx")},
        **{f"extent_{name}": extents[:, axis] for axis, name in enumerate("zyx")},
        **geometry.world_columns(centroids),
    }


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

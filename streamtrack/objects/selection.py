"""`surface_table` and `select_surfaces`. The numerical libraries load only when one of them is called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamtrack.core.progress import Progress
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from streamtrack.store.results import ResultLike


@takes_options
def surface_table(
    result: Any,
    *,
    intensity: Any = None,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    variable: str | None = None,
    channel: int | str | None = None,
    time: int | None = None,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """Measure each object of a result or of a label volume.

    Parameters
    ----------
    result
        A result of `segment` or `follow`, or one of `track` with the `surface` field, as its path or its Dataset. Or
        any label volume, as a path, URL or (z, y, x) array, with a whole number for each object on a background of 0.
    intensity
        An image on the same grid, or a list or dict of them, whose mean, deviation, minimum and maximum to give
        for each object and channel. It is read with the crop and time that the result was made from.
    spacing, unit
        The voxel size along z, y and x, and its unit, in place of the labels' own.
    variable
        "phase" for the phases of a segmentation; or the dataset of a label file that holds several.
    channel, time
        The one to read, from files that have several. By default all channels of `intensity` are measured.
    ids
        Keep only these.
    min_area, min_volume, min_contrast
        Keep only those that reach this, in physical units or in those of the intensity. An open surface has no volume.
    closed
        Keep only the closed, or only the open. Labels are always closed.
    largest
        Of those that meet the other criteria, keep this many with the most area.
    workers, memory, scheduler
        As in `track`. They never change the table.
    progress
        Called as ``progress(stage, done, total)``. It may raise to cancel.

    Returns
    -------
    pandas.DataFrame
        A row for each, in order of id. Lengths are physical; `first_slice` and `last_slice` count along the swept axis.

    Examples
    --------
    >>> import numpy as np
    >>> labels = np.zeros((20, 20, 20), int)
    >>> labels[2:6, 5:15, 5:15] = 7
    >>> surface_table(labels, spacing=(2, 1, 1), intensity=labels * 10)[["id", "volume", "mean_intensity"]]
       id  volume  mean_intensity
    0   7   800.0            70.0
    """
    import pandas as pd

    from streamtrack.execute.pool import open_pool
    from streamtrack.execute.resources import Resources
    from streamtrack.objects.opening import Reading, open_objects
    from streamtrack.objects.table import Criteria, table_pieces

    criteria = Criteria(ids, largest, min_area, min_volume, min_contrast, closed)
    objects = open_objects(result, Reading(variable, intensity, channel, time, spacing, unit))
    with open_pool(Resources(workers, memory, scheduler), progress) as pool:
        pieces = table_pieces(objects, *criteria.choose(objects, pool, sizes=True))
        return pd.concat(map(pd.DataFrame, pieces), ignore_index=True)


@takes_options
def select_surfaces(
    result: "ResultLike",
    *,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    progress: Progress | None = None,
) -> "xr.Dataset":
    """The result with only some of its objects: its volumes are 0 elsewhere.

    Takes the criteria of `surface_table`. What is exported from the Dataset keeps to the selection.
    """
    import xarray as xr

    from streamtrack.execute.pool import open_pool
    from streamtrack.execute.resources import Resources
    from streamtrack.objects.opening import KEPT, open_objects, result_in
    from streamtrack.objects.table import Criteria, id_type_of

    criteria = Criteria(ids, largest, min_area, min_volume, min_contrast, closed)
    opened = result_in(result)
    if opened is None:
        raise InputError("this is a label volume, and no result; choose among its objects with fill_surfaces")
    objects = open_objects(result)
    with open_pool(Resources(), progress) as pool:
        rows, _ = criteria.choose(objects, pool)
    kept_ids = rows["id"].astype(id_type_of(rows))
    dataset = result if isinstance(result, xr.Dataset) else opened.to_dataset()
    is_kept = dataset[objects.noun].isin(kept_ids)
    volumes = {name: volume.where(is_kept, 0) for name, volume in dataset.items() if volume.ndim >= 3}
    selected = dataset.drop_vars(list(dataset.data_vars)).assign(volumes)
    selected.encoding = dataset.encoding | {KEPT: kept_ids}
    return selected

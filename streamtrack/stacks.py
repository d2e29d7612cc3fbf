"""Any input as a lazy xarray DataArray, for viewers and notebooks."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from streamtrack.core.boxes import Box
from streamtrack.execute.keywords import takes_options
from streamtrack.io.volume import Selection, Volume, open_volume
from streamtrack.store.pyramid import Level

#: A dask chunk joins the file's chunks until it is this many pixels high and wide.
LEAST_TILE = 1024
#: Channels and time points whose readers are kept open.
OPEN_VOLUMES = 8


@takes_options
def open_stack(
    source: Any,
    *,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    dataset: int | str | None = None,
    level: int | None = None,
    dims: str | None = None,
) -> xr.DataArray:
    """Open a stack as `track`, `segment` and `follow` read it. Only its headers are read until voxels are asked for.

    Parameters
    ----------
    source
        A path or URL in any format that streamtrack reads, or a numpy, zarr, dask or xarray array.
    {options}

    Returns
    -------
    xarray.DataArray
        Over (time, channel, z, y, x), with physical coordinates. A channel that has no name is named by its index.
        The attributes are the `spacing` (z, y, x), its `unit` or None, and the axes whose spacing is `assumed` to be 1.

    Examples
    --------
    >>> import numpy as np
    >>> stack = open_stack(np.zeros((2, 8, 64, 64)), dims="czyx", spacing=(2, 0.5, 0.5))
    >>> stack.isel(time=0, channel=1).sel(z=4).shape
    (64, 64)
    """

    @lru_cache(OPEN_VOLUMES)
    def volume_at(time: int, channel: int) -> Volume:
        return open_volume(source, Selection(channel, time, dataset, level, dims=dims), spacing, unit)

    first = volume_at(0, 0)
    geometry = first.geometry
    depth, *tile = first.chunks
    chunks = (1, 1, depth, *(side * max(LEAST_TILE // side, 1) for side in tile))
    voxels = da.from_array(_Volumes(volume_at), chunks, name=False, fancy=False, meta=np.empty((0,) * 5, first.dtype))
    positions = Level("", first.shape, (1, 1, 1)).coordinates(geometry)
    coords: dict[str, Any] = {name: (name, *values) for name, values in positions.items()}
    coords["channel"] = [name or str(index) for index, name in enumerate(first.channels)]
    attributes = {"spacing": geometry.spacing, "unit": geometry.unit, "assumed": geometry.assumed}
    return xr.DataArray(voxels, coords, ("time", "channel", "z", "y", "x"), "stack", attributes)


class _Volumes:
    """Every time point and channel of an input as one array, which dask reads a volume at a time."""

    ndim = 5

    def __init__(self, volume_at: Callable[[int, int], Volume]) -> None:
        self._volume_at = volume_at
        first = volume_at(0, 0)
        self.shape = (first.time_count, len(first.channels), *first.shape)
        self.dtype = first.dtype

    def __getitem__(self, chunk: Box) -> np.ndarray:
        time, channel, *box = chunk
        return self._volume_at(time.start, channel.start).read(tuple(box))[None, None]

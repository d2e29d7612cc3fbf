"""A result that is not stored: dask arrays whose chunks are drawn from the outlines when they are asked for."""

import uuid
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from streamtrack.core.grid import Grid, Index
from streamtrack.core.orientation import Orientation
from streamtrack.execute.dataset import dataset_of
from streamtrack.following.job import drawn
from streamtrack.following.regions import Regions

#: Chunks, swept axis first. They grow in a volume that would have more of them than this along an axis.
CHUNK = (32, 512, 512)
MOST_CHUNKS = 64


@dataclass(frozen=True, eq=False)
class _Drawer:
    regions: Regions
    name: str
    orientation: Orientation
    grid: Grid

    def __call__(self, block_id: Index) -> np.ndarray:
        return drawn(self.regions, self.name, self.orientation, self.grid.box(block_id))


def lazy_dataset(regions: Regions, provenance: dict[str, Any]) -> xr.Dataset:
    orientation = Orientation(provenance["axis"])
    step = [max(least, size // MOST_CHUNKS) for least, size in zip(CHUNK, regions.shape, strict=True)]
    grid = Grid.regular(orientation.zyx(regions.shape), orientation.zyx(step))
    variables = {
        name: da.map_blocks(
            _Drawer(regions, name, orientation, grid),
            chunks=tuple(tuple(np.diff(cuts).tolist()) for cuts in grid.cuts),
            meta=np.empty((0, 0, 0), dtype),
            name=f"{name}-{uuid.uuid4().hex}",
        )
        for name, dtype in (("contour", np.dtype(np.uint8)), ("region", regions.dtype))
    }
    return dataset_of(variables, provenance)

"""Results as xarray Datasets, which look the same whether they are lazy, in memory or stored."""

from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize

from streamtrack.core.boxes import Box
from streamtrack.core.grid import Grid
from streamtrack.store.arrays import VECTOR_DIMS
from streamtrack.store.provenance import Provenance
from streamtrack.store.pyramid import Level


def dataset_of(variables: Mapping[str, Any], provenance: Provenance) -> xr.Dataset:
    """A Dataset of (z, y, x) and (component, z, y, x) arrays, with physical coordinates."""
    shape = next(iter(variables.values())).shape[-3:]
    positions = Level("", shape, (1, 1, 1)).coordinates(provenance.geometry)
    coords: dict[str, Any] = {name: (name, *values) for name, values in positions.items()}
    if any(array.ndim == len(VECTOR_DIMS) for array in variables.values()):
        coords["component"] = ["z", "y", "x"]
    labelled = {name: (VECTOR_DIMS[-array.ndim :], array) for name, array in variables.items()}
    return xr.Dataset(labelled, coords, {"streamtrack": provenance.to_dict()})


def lazy_array(read: Callable[[Box], np.ndarray], grid: Grid, dtype: Any, name: str, identity: object) -> da.Array:
    """A dask array with a chunk for each box of `grid`, which `read` gives.

    `identity` is plain data that decides the values. Arrays of one name and identity share their tasks.
    """
    name = f"{name}-{tokenize(identity, grid.cuts)}"
    # The reader is a node of its own, so that a cluster is sent it only once.
    reader = f"reader-{name}"
    graph: dict[Any, Any] = {reader: DataNode(reader, read)}
    for index in grid:
        key = (name, *index)
        graph[key] = Task(key, _read_box, TaskRef(reader), grid.box(index))
    return da.Array(graph, name, grid.sizes, dtype=dtype)


def _read_box(read: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
    return read(box)

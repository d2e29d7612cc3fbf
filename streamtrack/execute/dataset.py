"""Results as xarray Datasets, which look the same whether they are lazy, in memory or stored."""

import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from streamtrack.core.geometry import Geometry
from streamtrack.core.grid import Index
from streamtrack.execute.finish import coordinates
from streamtrack.execute.sinks import VECTOR_DIMS
from streamtrack.store.arrays import StoredArray
from streamtrack.store.pyramid import Level
from streamtrack.store.results import StoredResult


def dataset_of(variables: Mapping[str, Any], provenance: dict[str, Any]) -> xr.Dataset:
    """A Dataset of (z, y, x) and (component, z, y, x) arrays, among them `contour`, with physical coordinates."""
    level = Level("", variables["contour"].shape, (1, 1, 1))
    positions = coordinates(level, Geometry.from_dict(provenance["geometry"]))
    coords: dict[str, Any] = {name: (name, *values) for name, values in positions.items()}
    if any(array.ndim == len(VECTOR_DIMS) for array in variables.values()):
        coords["component"] = ["z", "y", "x"]
    labelled = {name: (VECTOR_DIMS[-array.ndim :], array) for name, array in variables.items()}
    return xr.Dataset(labelled, coords, {"streamtrack": provenance})


def stored_dataset(result: StoredResult) -> xr.Dataset:
    """A lazy view of a store. Unlike zarr's own, it raises at a lost chunk, and does not read it as zeros."""
    variables = {name: _lazy(array) for name, array in result.variables.items()}
    dataset = dataset_of(variables, result.provenance)
    for holder in (dataset, *dataset.data_vars.values()):
        holder.encoding["source"] = result.root.name
    return dataset


def _lazy(array: StoredArray) -> da.Array:
    meta = np.empty((0,) * len(array.shape), array.dtype)
    chunks = da.core.normalize_chunks(array.chunks, array.shape)
    return da.map_blocks(partial(_read_chunk, array), chunks=chunks, meta=meta, name=f"stored-{uuid.uuid4().hex}")


def _read_chunk(array: StoredArray, block_id: Index) -> np.ndarray:
    return array.read(array.grid.box(block_id))

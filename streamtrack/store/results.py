"""The one type of result that exports, tables and reports read, whether it came as a store or as a Dataset."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from streamtrack.core.boxes import Box, BoxReader, whole
from streamtrack.core.geometry import Geometry
from streamtrack.core.grid import Grid
from streamtrack.errors import InputError
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.inventory import Inventory
from streamtrack.store.metadata import read_attributes, read_manifest
from streamtrack.store.names import ATTACHMENTS, COUNTS
from streamtrack.store.provenance import Provenance

if TYPE_CHECKING:
    import xarray as xr

#: What users may give wherever a result is wanted.
ResultLike: TypeAlias = "str | os.PathLike[str] | xr.Dataset | Result"


@dataclass(frozen=True)
class Result:
    """Variables over z, y and x, and how they were made.

    Attributes
    ----------
    arrays
        Every array, by its path in the store. Those of a store are `StoredArray`s.
    store
        The store that `arrays` are read from, or None if they are a Dataset's.
    start
        The index, in the volume that was processed, of the first voxel: a Dataset may have been cut with `isel`.
    """

    provenance: Provenance
    arrays: Mapping[str, BoxReader]
    store: Folder | None = None
    start: tuple[int, ...] = (0, 0, 0)

    @classmethod
    def of(cls, given: ResultLike) -> Result:
        """The result at a path or URL, or in a Dataset."""
        if isinstance(given, Result):
            return given
        if isinstance(given, str | os.PathLike):
            return cls.open(given)
        attribute = getattr(given, "attrs", {}).get("streamtrack")
        if attribute is None or not hasattr(given, "data_vars"):
            raise InputError(f"the result is a {type(given).__name__}; give a store's path, or a streamtrack Dataset")
        provenance = Provenance.from_dict(attribute)
        dataset = given.expand_dims([name for name in "zyx" if name in given.coords and name not in given.dims])
        arrays = {str(name): DataArrayReader(array) for name, array in dataset.items() if set("zyx") <= set(array.dims)}
        return cls(provenance, arrays, start=_start_of(dataset, provenance.geometry))

    @classmethod
    def open(cls, location: str | os.PathLike[str] | Folder) -> Result:
        """The result in a finished store."""
        root = Folder.at(location)
        manifest = read_manifest(root)
        if manifest is None:
            problem = "is not a streamtrack result" if root.entries() else "does not exist, or is empty"
            raise InputError(f"{root.name} {problem}; give the output of a command such as `streamtrack track`")
        attribute = (read_attributes(root) or {}).get("streamtrack")
        if attribute is None or "arrays" not in manifest:
            raise InputError(f"{root.name} is unfinished; run the same command again to resume it")
        provenance = Provenance.from_dict(attribute)
        inventory = Inventory(root, manifest["inventory"])
        arrays = {}
        for path, description in manifest["arrays"].items():
            array = StoredArray.described(root / path, description)
            arrays[path] = replace(array, was_written=partial(inventory.was_written, path)) if array.sparse else array
        return cls(provenance, arrays, root)

    @property
    def root(self) -> Folder:
        """The store, for work that cannot be done without one."""
        if self.store is None:
            raise InputError("this result is not in a store; give its job an output, and pass what that returns")
        return self.store

    @property
    def attachments(self) -> Folder:
        return self.root / ATTACHMENTS

    @property
    def variables(self) -> dict[str, BoxReader]:
        """The arrays over the whole volume."""
        return {path: array for path, array in self.arrays.items() if "/" not in path and len(array.shape) > 1}

    def __getitem__(self, name: str) -> BoxReader:
        if name not in self.variables:
            raise InputError(f"the result has no variable {name!r}; choose one of {', '.join(self.variables)}")
        return self.arrays[name]

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.variables.values())).shape[-3:]

    @property
    def geometry(self) -> Geometry:
        """Where these voxels lie. The provenance has that of the uncut result."""
        return self.provenance.geometry.starting_at(self.start)

    @property
    def box(self) -> Box:
        """The part of the processed volume that the variables cover."""
        return tuple(slice(start, start + size) for start, size in zip(self.start, self.shape, strict=True))

    def read(self, path: str) -> np.ndarray:
        """One whole array."""
        return self.arrays[path].read(whole(self.arrays[path].shape))

    def counts(self) -> list[np.ndarray]:
        """For each slice of a tracked store, its contour pixels and those carried from the slice before."""
        return [self.read(path) for path in COUNTS if path in self.arrays]

    def to_dataset(self) -> xr.Dataset:
        """A lazy view of the store. Unlike zarr's own, it raises at a lost chunk, and does not read it as zeros."""
        from streamtrack.store.dataset import dataset_of, lazy_array

        identity = (self.root.name, read_manifest(self.root))
        variables = {
            name: lazy_array(array.read, Grid.regular(array.shape, array.chunks), array.dtype, name, identity)
            for name, array in self.variables.items()
        }
        dataset = dataset_of(variables, self.provenance)
        for holder in (dataset, *dataset.data_vars.values()):
            holder.encoding["source"] = self.root.name
        return dataset

    def problems(self) -> Iterator[str]:
        """Read every file of the store, and describe each one that is not as it was written."""
        for path in self.arrays:
            if read_attributes(self.root / path) is None:
                yield f"{path} has lost its metadata"
        inventory = Inventory(self.root, (read_manifest(self.root) or {})["inventory"])
        yield from (problem.text for problem in inventory.problems(read_all=True))


class DataArrayReader:
    """A DataArray that is read like a stored variable."""

    def __init__(self, array: xr.DataArray) -> None:
        self._array = array.transpose(..., "z", "y", "x")
        self.shape = self._array.shape
        self.dtype: np.dtype[Any] = np.dtype(np.uint8 if array.dtype == bool else array.dtype)
        self.chunks = tuple(map(max, self._array.chunks or [(1,)] * array.ndim))

    def read(self, box: Box) -> np.ndarray:
        return np.ascontiguousarray(self._array[box], self.dtype)


def is_result(location: str | os.PathLike[str]) -> bool:
    """Whether streamtrack wrote this store, or began to."""
    return read_manifest(Folder.at(location)) is not None


def _start_of(dataset: xr.Dataset, geometry: Geometry) -> tuple[int, ...]:
    start = []
    for name, origin, step in zip("zyx", geometry.origin, geometry.spacing, strict=True):
        indices = np.rint((dataset[name].to_numpy() - origin) / step) if name in dataset.indexes else np.empty(0)
        if not indices.size or (np.diff(indices) != 1).any():
            raise InputError(f"the result is not a run of voxels along {name}; cut it with slice(start, stop) alone")
        start.append(int(indices[0]))
    return tuple(start)

"""The voxels of a result, read alike from a store and from a Dataset."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.geometry import Geometry
from streamtrack.errors import InputError
from streamtrack.store.arrays import StoredArray
from streamtrack.store.results import StoredResult

if TYPE_CHECKING:
    import xarray


class LabelledArray:
    """A DataArray that is read like a stored variable."""

    def __init__(self, array: "xarray.DataArray") -> None:
        self._array = array.transpose(..., "z", "y", "x")
        self.shape, self.dtype = self._array.shape, np.dtype(np.uint8 if array.dtype == bool else array.dtype)
        self.chunks = tuple(map(max, self._array.chunks or [(1,)] * array.ndim))

    def read(self, box: Box) -> np.ndarray:
        return np.ascontiguousarray(self._array[box], self.dtype)


Variable = StoredArray | LabelledArray


@dataclass(frozen=True)
class Variables:
    """The z, y, x variables of a result.

    Attributes
    ----------
    start
        The index, in the volume that was tracked, of the first voxel: a Dataset may have been cut with `isel`.
    """

    arrays: Mapping[str, Variable]
    provenance: dict[str, Any]
    start: tuple[int, ...] = (0, 0, 0)

    @classmethod
    def of(cls, result: "str | os.PathLike[str] | StoredResult | xarray.Dataset") -> "Variables":
        if isinstance(result, str | os.PathLike):
            result = StoredResult.open(result)
        if isinstance(result, StoredResult):
            return cls(result.variables, result.provenance)
        provenance = getattr(result, "attrs", {}).get("streamtrack")
        if provenance is None or not hasattr(result, "data_vars"):
            raise InputError(f"the result is a {type(result).__name__}; give a store's path, or a streamtrack Dataset")
        result = result.expand_dims([name for name in "zyx" if name in result.coords and name not in result.dims])
        arrays = {str(name): LabelledArray(array) for name, array in result.items() if set("zyx") <= set(array.dims)}
        return cls(arrays, provenance, _start_of(result, Geometry.from_dict(provenance["geometry"])))

    @property
    def geometry(self) -> Geometry:
        return Geometry.from_dict(self.provenance["geometry"]).starting_at(self.start)

    @property
    def box(self) -> Box:
        """The part of the tracked volume that the variables cover."""
        shape = next(iter(self.arrays.values())).shape[-3:]
        return tuple(slice(start, start + size) for start, size in zip(self.start, shape, strict=True))

    def __getitem__(self, name: str) -> Variable:
        if name not in self.arrays:
            raise InputError(f"the result has no variable {name!r}; choose one of {', '.join(self.arrays)}")
        return self.arrays[name]


def _start_of(dataset: "xarray.Dataset", geometry: Geometry) -> tuple[int, ...]:
    start = []
    for name, origin, step in zip("zyx", geometry.origin, geometry.spacing, strict=True):
        indices = np.rint((dataset[name].to_numpy() - origin) / step) if name in dataset.indexes else np.empty(0)
        if not indices.size or (np.diff(indices) != 1).any():
            raise InputError(f"the result is not a run of voxels along {name}; cut it with slice(start, stop) alone")
        start.append(int(indices[0]))
    return tuple(start)

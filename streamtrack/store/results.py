"""Finished stores, read without xarray."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamtrack.errors import InputError
from streamtrack.store.arrays import StoredArray
from streamtrack.store.folder import Folder
from streamtrack.store.inventory import damage_in, take_inventory
from streamtrack.store.life_cycle import ATTACHMENTS, FORMAT_VERSION, OWN, read_attributes, read_manifest, read_node

COUNTS = ("counts/contour_count", "counts/carried_count")


@dataclass(frozen=True)
class StoredResult:
    """A finished store.

    Attributes
    ----------
    provenance
        The root's `streamtrack` attribute.
    arrays
        Every array, by its path in the store.
    """

    root: Folder
    provenance: dict[str, Any]
    arrays: dict[str, StoredArray]

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "StoredResult":
        return cls.at(Folder.at(location))

    @classmethod
    def at(cls, root: Folder) -> "StoredResult":
        provenance, manifest = read_attributes(root).get("streamtrack"), read_manifest(root)
        if manifest is None:
            problem = "is not a streamtrack result" if root.entries() else "does not exist, or is empty"
            raise InputError(f"{root.name} {problem}; give the output of `streamtrack track` or `streamtrack follow`")
        if provenance is None:
            raise InputError(f"{root.name} is unfinished; run the same command again to resume it")
        if provenance["format_version"] > FORMAT_VERSION:
            raise InputError(f"{root.name} has format {provenance['format_version']}; read it with a newer streamtrack")
        arrays = {path: StoredArray.described(root / path, array) for path, array in manifest["arrays"].items()}
        return cls(root, provenance, arrays)

    @property
    def attachments(self) -> Folder:
        return self.root / OWN / ATTACHMENTS

    @property
    def variables(self) -> dict[str, StoredArray]:
        """The arrays over the whole volume."""
        return {path: array for path, array in self.arrays.items() if "/" not in path and len(array.shape) > 1}

    def counts(self) -> list[np.ndarray]:
        """For each slice of a tracked result, its contour pixels and those carried from the slice before."""
        return [self.arrays[path].read() for path in COUNTS if path in self.arrays]

    def problems(self) -> Iterator[str]:
        """Read every file, and describe each one that is not as it was written."""
        for path in self.arrays:
            if not read_node(self.root / path):
                yield f"{path} has lost its metadata"
        for row, listed in (read_manifest(self.root) or {})["inventory"].items():
            damage = damage_in(self.root, row, listed)
            yield from damage
            if not damage and take_inventory(self.root, row) != listed:
                yield f"{row} was changed by another program"


def is_result(location: str | os.PathLike[str]) -> bool:
    """Whether streamtrack wrote this store, or began to."""
    return read_manifest(Folder.at(location)) is not None

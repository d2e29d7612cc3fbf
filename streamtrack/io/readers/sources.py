"""The files and stores behind a lazy array, found by walking what the array would send to a worker."""

import io
import os
import sys
import types
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from streamtrack.core.locations import Location
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.formats import is_zarr, load

#: No longer text is tried as a path.
_LONGEST_PATH = 1024


def is_a(source: object, module: str, kind: str) -> bool:
    """`isinstance` without the import: nobody holds an object of a library that is not loaded."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], kind, ()))


def find_sources(array: object) -> tuple[list[Location], list[Reader]]:
    """The files that a lazy array names, and a reader for each zarr array that it holds, both in order of name."""
    walk = _Walk()
    walk.dump(array)
    files = []
    readers = list(walk.readers.values())
    for location in sorted({Location.of(path) for path in walk.paths}, key=repr):
        if location.is_file():
            files.append(location)
        elif is_zarr(location):
            readers += load("zarr_layouts").array_at(location)
    return files, sorted(readers, key=lambda reader: reader.name)


class _Walk(cloudpickle.Pickler):
    """A pickler that notes paths and arrays in place of writing them. It follows closures, and skips what it cannot."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[str] = set()
        self.readers: dict[int, Reader] = {}

    def persistent_id(self, item: Any) -> int | None:
        """0 for an item whose insides need no visit."""
        if isinstance(item, str | Path):
            self._note(item)
        elif isinstance(item, np.ndarray | bytes):
            self._note(getattr(item, "filename", None))  # of a memory map
            if isinstance(item, np.ndarray) and item.dtype.kind in "UO":
                for element in item.flat:
                    self._note(element)
        elif isinstance(item, io.IOBase):
            self._note(getattr(item, "name", None))
        elif isinstance(item, Reader):
            self.readers[id(item)] = item
        elif is_a(item, "h5py", "HLObject"):
            self.paths.update(load("hdf5_files").files_behind(item))
        elif is_a(item, "zarr", "Array"):
            if id(item) not in self.readers:
                self.readers[id(item)] = load("zarr_chunks").open_array(item)
        else:
            return None
        return 0

    def reducer_override(self, item: Any) -> Any:
        reduced = super().reducer_override(item)
        is_code = isinstance(item, type | types.FunctionType | types.BuiltinFunctionType | np.ufunc)
        if reduced is not NotImplemented or is_code or type(item) in self.dispatch_table:
            return reduced
        try:
            return item.__reduce_ex__(self.proto)
        except Exception:  # A lock or a handle, which a job on threads need not send.
            return tuple, ()

    def _note(self, path: object) -> None:
        text = str(path) if isinstance(path, str | Path) else ""
        # A bare word is more often a key than a path, and each function names the file of its code.
        is_path = len(text) < _LONGEST_PATH and set(text) & set("./\\") and not text.endswith(".py")
        if is_path and os.path.exists(text):  # noqa: PTH110  (unlike pathlib, it raises for no text)
            self.paths.add(text)

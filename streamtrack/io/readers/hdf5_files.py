"""Reading HDF5 datasets, whose voxels may lie in other files behind links and virtual datasets."""

import itertools
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np

from streamtrack.core.boxes import Box, shape_of, whole
from streamtrack.core.extras import require
from streamtrack.core.geometry import Axis
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader

#: How many soft links or virtual datasets may lead to each other. It is HDF5's own limit for links.
_DEEPEST = 16


@contextmanager
def open_file(location: Location) -> Iterator[h5py.File]:
    with ExitStack() as stack:
        source = location.path if location.is_local else stack.enter_context(location.open())
        yield stack.enter_context(h5py.File(source, "r"))


class Hdf5Reader(Reader):
    """One dataset, or a dataset for each time and channel. The file is open only during a read.

    Parameters
    ----------
    path
        The parts of a dataset's path. Each part that is a list of names makes a leading dimension.
    shape
        The part of each dataset that is image, if the rest is padding.
    """

    def __init__(
        self,
        location: Location,
        file: h5py.File,
        path: Sequence[str | list[str]],
        axes: Sequence[Axis],
        shape: Sequence[int] | None = None,
    ) -> None:
        self.name = location.name
        self.axes = axes
        self._location = location
        self._path = path
        counts = [len(part) for part in path if isinstance(part, list)]
        first = dataset_at(file, self._paths_in(whole([1] * len(counts)))[0], location)
        if shape and any(np.greater(shape, first.shape)):
            raise ValueError(f"it is damaged: its image of {tuple(shape)} is stored as {first.shape}")
        self.shape = (*counts, *(shape or first.shape))
        self.dtype = first.dtype
        self.chunks = (1,) * len(counts) + (first.chunks or (1,) * first.ndim)
        self._outer = len(counts)
        self._sources = _sources_of(first) if first.is_virtual else {}
        self.locations = [location, *map(Location.of, files_behind(first))] if location.is_local else [location]

    def read(self, box: Box) -> np.ndarray:
        # HDF5 gives the fill value for a source that it cannot open.
        for source, filters in self._sources.items():
            if not os.access(source, os.R_OK):
                raise InputError(f"{source}, a part of {self.name}, is gone, or a worker cannot see it")
            _load_filters(filters)
        inner = box[self._outer :]
        window = ", ".join(f"{side.start}:{side.stop}" for side in inner)
        parts = []
        with open_file(self._location) as file:
            for path in self._paths_in(box):
                with reading(f"{path}[{window}] of {self._location}"):
                    parts.append(dataset_at(file, path, self._location)[inner])
        return (parts[0] if len(parts) == 1 else np.stack(parts)).reshape(shape_of(box))

    def stamps(self, box: Box) -> object:
        paths = self._paths_in(box)
        files = [self._location]
        if self._location.is_local:
            with open_file(self._location) as file:
                behind = [name for path in paths for name in files_behind(dataset_at(file, path, self._location))]
            files = list(dict.fromkeys([*files, *map(Location.of, behind)]))
        return paths, [fingerprints.of_files(files[:1]), fingerprints.of_files(files[1:])]

    def _paths_in(self, box: Box) -> list[str]:
        sides = iter(box)
        parts = [part[next(sides)] if isinstance(part, list) else [part] for part in self._path]
        return ["/".join(names) for names in itertools.product(*parts)]


def dataset_at(file: h5py.File, path: str, location: Location) -> h5py.Dataset:
    """The dataset at a path, if all its voxels can be read."""
    # Through a URL, HDF5 would take this same file for each other one.
    is_elsewhere = not location.is_local and leaves_file(file, path)
    dataset = None if is_elsewhere else file.get(path)
    if is_elsewhere or (not location.is_local and getattr(dataset, "is_virtual", False)):
        raise InputError(f"{path} of {location} lies in other files; download them all, and give the path")
    if not isinstance(dataset, h5py.Dataset):
        raise InputError(f"{location} lacks {path}, or the file that it links to; put all its files side by side")
    if dataset.external:
        raise InputError(f"{path} of {location} is kept in raw files; copy it into one HDF5 file with h5repack")
    _load_filters(_filters_of(dataset))
    return dataset


def leaves_file(file: h5py.File, path: str, depth: int = 0) -> bool:
    """Whether a path passes through a link to another file."""
    reached = "/"
    for name in filter(None, path.split("/")):
        link = file[reached].get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink) or depth > _DEEPEST:
            return True
        if isinstance(link, h5py.SoftLink) and leaves_file(file, posixpath.join(reached, link.path), depth + 1):
            return True
        reached = posixpath.join(reached, name)
        if not isinstance(file.get(reached), h5py.Group):
            break
    return False


def files_behind(item: h5py.HLObject) -> list[str]:
    """The paths of the local files that hold an object, its own first."""
    if not item or item.file.driver == "fileobj":
        return []
    return [item.file.filename, *(_sources_of(item) if getattr(item, "is_virtual", False) else ())]


def _sources_of(dataset: h5py.Dataset, depth: int = 0) -> dict[str, list[int]]:
    """The files that a virtual dataset draws on, each with the filters that it needs. All must be there."""
    if depth > _DEEPEST:
        raise ValueError(f"its virtual dataset {dataset.name} is made of itself")
    own = Path(dataset.file.filename)
    found: dict[str, list[int]] = {}
    for filename, path in dict.fromkeys((part.file_name, part.dset_name) for part in dataset.virtual_sources()):
        # The places in which HDF5 looks, in its order.
        name = Path(filename).name if Path(filename).is_absolute() else filename
        places = [own] if filename == "." else [own.parent / filename, own.parent / name, Path(name)]
        source = next((place for place in places if place.is_file()), None)
        if source is None:
            raise ValueError(f"its virtual dataset {dataset.name} needs {filename}, which is missing; restore it")
        with ExitStack() as stack:
            file = dataset.file if source == own else stack.enter_context(h5py.File(source, "r"))
            part = file.get(path)
            if not isinstance(part, h5py.Dataset):
                raise ValueError(f"its virtual dataset {dataset.name} needs {path}, which {filename} lacks")
            for holder in (source, Path(part.file.filename)):
                found.setdefault(str(holder.absolute()), []).extend(_filters_of(part))
            if part.is_virtual:
                found |= _sources_of(part, depth + 1)
    return found


def _filters_of(dataset: h5py.Dataset) -> list[int]:
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]


def _load_filters(filters: Sequence[int]) -> None:
    for number in filters:
        if not h5py.h5z.filter_avail(number):
            require("hdf5plugin", "hdf5")
        if not h5py.h5z.filter_avail(number):
            raise ValueError(f"it needs HDF5 filter {number}, which is not installed; save it with gzip by h5repack")

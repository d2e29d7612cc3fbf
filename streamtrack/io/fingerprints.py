"""Cheap facts about files that change when their contents do: sizes, times of change, and checksums of samples.

Sizes and times show an edit anywhere. The samples tell apart two stacks that share both, as unpacked archives do.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from streamtrack.core.locations import Location
from streamtrack.io.readers.base import spread

T = TypeVar("T")

#: What file systems call the facts that change when a file is rewritten.
_VERSION_KEYS = ("mtime", "ETag", "etag", "LastModified", "Last-Modified", "last_modified", "generation", "CRC")

#: How many bytes are sampled in all, and in how many pieces on a disk and behind a URL.
SAMPLE_BYTES = 8 * 2**20
_LOCAL_SAMPLES = 512
_REMOTE_SAMPLES = 16

#: How many files are looked up one by one, on a disk and behind a URL, before their folder is listed instead.
_LOCAL_LOOKUPS = 20_000
_REMOTE_LOOKUPS = 256

#: How many files are looked up on a web server, which has no listings.
WEB_LOOKUPS = 4096

_REQUESTS_AT_ONCE = 16
_LISTED_AT_ONCE = 1000


def of_files(files: Sequence[Location]) -> object:
    """The facts of some files, in their order. A file that is absent counts as such."""
    return _with_samples(files, _for_each(_version, files))


def is_worth_listing(folder: Location, wanted: int, total: int) -> bool:
    """Whether to list a folder of up to `total` files, rather than look up the `wanted` ones."""
    if folder.is_local:
        return wanted > max(_LOCAL_LOOKUPS, total // 2)
    return wanted > max(_REMOTE_LOOKUPS, total // _LISTED_AT_ONCE)


def is_unlisted(folder: Location) -> bool:
    return "http" in folder.fs.protocol


def in_folder(folder: Location, filenames: Sequence[str]) -> object:
    """The facts of named files below a folder: all of them, or on a web server as many as the limit."""
    if is_unlisted(folder):
        filenames = [filenames[index] for (index,) in spread([len(filenames)], WEB_LOOKUPS)]
    return of_files([folder / filename for filename in filenames])


def of_chunks(folder: Location) -> object:
    """The facts of all chunks below a zarr array's folder, from its listing."""
    digest = hashlib.sha256()
    names = []
    sizes = []
    for name, version in _listed_on_disk(folder.path) if folder.is_local else _listed(folder):
        if name[-1:].isdigit():  # the rest is metadata, which counts by its meaning, or litter
            digest.update(repr((name, version)).encode())
            names.append(name)
            sizes.append(version[0] or 0)
    chosen = [index for (index,) in spread([len(names)], _sample_count(folder))] if names else []
    return digest.hexdigest(), _with_samples([folder / names[at] for at in chosen], [(sizes[at],) for at in chosen])


def _listed(folder: Location) -> list[tuple[str, tuple[Any, ...]]]:
    found = folder.fs.find(folder.path, detail=True)
    return sorted((path[len(folder.path) :].lstrip("/"), _version_in(info)) for path, info in found.items())


def _listed_on_disk(path: str, prefix: str = "") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """fsspec's listing takes three times as long, and holds over a kilobyte for each file."""
    for entry in sorted(os.scandir(path), key=attrgetter("name")) if Path(path).is_dir() else ():
        if entry.is_dir():
            yield from _listed_on_disk(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            status = entry.stat()
            yield prefix + entry.name, (status.st_size, status.st_mtime)


def _version(file: Location) -> tuple[Any, ...] | None:
    """A file's size, and then whatever marks its version; None if it is absent."""
    if not file.is_local:
        info = file.info()
        return None if info is None else _version_in(info)
    try:
        status = os.stat(file.path)  # noqa: PTH116  (many times faster than fsspec's look-up)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime


def _version_in(info: dict[str, Any]) -> tuple[Any, ...]:
    return info["size"], *(str(info[key]) for key in _VERSION_KEYS if key in info)


def _sample_count(place: Location) -> int:
    return _LOCAL_SAMPLES if place.is_local else _REMOTE_SAMPLES


def _with_samples(files: Sequence[Location], versions: Sequence[tuple[Any, ...] | None]) -> object:
    sizes = [(file, version[0] or 0) for file, version in zip(files, versions, strict=True) if version]
    if not sizes:
        return versions
    is_local = files[0].is_local
    count = _sample_count(files[0])
    if len(files) == 1:
        ((file, size),) = sizes
        length = size if size <= SAMPLE_BYTES else SAMPLE_BYTES // count
        samples = [(file, offset, length) for (offset,) in spread([size - length + 1], count)]
    else:
        chosen = [sizes[index] for (index,) in spread([len(sizes)], count)]
        length = SAMPLE_BYTES // len(chosen)
        # The middle of a slice says more than its header, but not every server sends parts of a file.
        samples = [(file, max(size - length, 0) // 2 if is_local else 0, min(length, size)) for file, size in chosen]
    return versions, _for_each(_checksum, *zip(*samples, strict=True))


def _checksum(file: Location, offset: int, length: int) -> str:
    # Not a CRC, which is blind to data that is followed by its own CRC, as in PNG files and zarr chunks.
    return hashlib.sha256(file.read_range(offset, length) if length else b"").hexdigest()


def _for_each(look: Callable[..., T], files: Sequence[Location], *arguments: Sequence[Any]) -> list[T]:
    if all(file.is_local for file in files[:1]):
        return list(map(look, files, *arguments))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(look, files, *arguments))

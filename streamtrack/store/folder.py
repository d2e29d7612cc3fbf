"""Checksummed files under a local path or an fsspec URL."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from numcodecs import CRC32C, Blosc

from streamtrack.core.locations import Location, without_credentials
from streamtrack.errors import StreamtrackError

#: Results are mostly zeros, which LZ4 packs fastest. Labels of one byte use few of its bits, and pack twice as well
#: when those are sorted; wider numbers only take longer.
COMPRESSOR = Blosc("lz4", clevel=5, shuffle=Blosc.NOSHUFFLE)
LABEL_COMPRESSOR = Blosc("lz4", clevel=9, shuffle=Blosc.BITSHUFFLE)
COPIER = Blosc("lz4", clevel=0, shuffle=Blosc.NOSHUFFLE)
CHECKSUM = CRC32C(location="end")
CHECKSUM_BYTES = 4
#: What file managers leave in any folder that they show.
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class DamagedError(StreamtrackError):
    """A file of a result is missing, or fails its checksum."""


@dataclass(frozen=True, repr=False)
class Folder(Location):
    """A place for files, which tasks can be sent. No reader ever sees a half-written file.

    Attributes
    ----------
    lease
        The full path of a file that exists only while this run may write.
    """

    lease: str | None = None

    @classmethod
    def at(cls, location: str | os.PathLike[str] | Location) -> Self:
        """The folder at a path or URL, with links followed."""
        return cls.of(location).resolved()

    def __truediv__(self, key: str) -> Self:
        return replace(self, path=f"{self.path}/{key}", name=f"{self.name}/{key}")

    def check_lease(self) -> None:
        with self._reporting("write"):
            if self.lease and not self.fs.exists(self.lease):
                raise StreamtrackError(
                    f"cannot write {self.name}: another run has taken over, or this worker cannot reach the output"
                )

    def get(self, key: str) -> bytes | None:
        """A file's bytes, or None if there is no such file."""
        with self._reporting("read", key), suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(f"{self.path}/{key}")
        return None

    def put(self, key: str, data: bytes | np.ndarray) -> None:
        self.check_lease()
        with self._reporting("write", key):
            if not self.is_local:
                self.fs.pipe_file(f"{self.path}/{key}", bytes(data))
                return
            path = Path(self.path, key)
            path.parent.mkdir(parents=True, exist_ok=True)
            # Beside the lease, where the leftovers of a killed run are cleared.
            partial = Path(self.lease or path).with_name(f"{uuid.uuid4().hex}.partial")
            partial.write_bytes(memoryview(data))  # type: ignore[arg-type]
            partial.replace(path)

    def save(self, key: str, data: bytes | np.ndarray, compressor: Blosc = COMPRESSOR) -> int:
        """Write a file that can be checked, and return its checksum."""
        encoded = CHECKSUM.encode(compressor.encode(data))
        self.put(key, encoded)
        return _stated_checksum(encoded)

    def load(self, key: str, required: bool = False) -> Any:
        """The bytes that a saved file holds, or None if there is no such file and it is not `required`."""
        if (encoded := self.get(key)) is None and required:
            raise self.missing(key)
        return None if encoded is None else COMPRESSOR.decode(self._checked(key, encoded))

    def missing(self, key: str) -> DamagedError:
        return DamagedError(
            f"{self.name}/{key} is missing: it was lost, or erased by hand. If it was lost, run the job again to "
            "repair it; if you edited a variable, name it by its own path in the store to have it read as it is"
        )

    def stated_checksums(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """The checksum that each saved file ends with, given their sizes by key. The rest of them is not read."""
        keys = [key for key, size in sizes.items() if size >= CHECKSUM_BYTES]
        paths = [f"{self.path}/{key}" for key in keys]
        stops = [sizes[key] for key in keys]
        starts = [stop - CHECKSUM_BYTES for stop in stops]
        with self._reporting("read"):
            tails = self.fs.cat_ranges(paths, starts, stops) if keys else []
            for tail in tails:
                if isinstance(tail, Exception):  # fsspec returns its errors
                    raise tail
        return dict.fromkeys(sizes, -1) | dict(zip(keys, map(_stated_checksum, tails), strict=True))

    def checksum(self, key: str) -> int | None:
        """The checksum of a saved file, or None if it is missing or damaged."""
        if encoded := self.get(key):
            with suppress(DamagedError):
                self._checked(key, encoded)
                return _stated_checksum(encoded)
        return None

    def save_record(self, key: str, record: Any) -> None:
        self.save(key, json.dumps(record).encode(), COPIER)

    def load_record(self, key: str) -> Any:
        """A saved record, or None if it is missing or damaged: either way its work must be done again."""
        with suppress(DamagedError):
            return json.loads(self.load(key) or "null")
        return None

    def entries(self) -> list[str]:
        """The names directly inside. A file is its own entry."""
        with self._reporting("list"), suppress(FileNotFoundError, NotADirectoryError):
            paths = self.fs.ls(self.path, detail=False)
            # On an object store, a folder that was made empty is a key that ends in a slash.
            return sorted({PurePosixPath(path).name for path in paths if path != f"{self.path}/"} - LITTER)
        return []

    def sizes(self) -> dict[str, int]:
        """The size of each file at any depth, by key."""
        with self._reporting("list"):
            found = self.fs.find(self.path, detail=True)
        files = {path[len(self.path) + 1 :]: entry["size"] for path, entry in found.items() if path[-1] != "/"}
        return {key: size for key, size in files.items() if PurePosixPath(key).name not in LITTER}

    def remove(self, key: str) -> None:
        """Delete a file or a tree, if it is there."""
        with self._reporting("delete", key), suppress(FileNotFoundError):
            self.fs.rm(f"{self.path}/{key}", recursive=True)
            # S3 reports success for a batch of deletions even if it refused them all.
            if not self.is_local and self.fs.find(f"{self.path}/{key}"):
                raise PermissionError("the storage kept it; check that you have the right to delete there")

    def _checked(self, key: str, encoded: bytes) -> np.ndarray:
        try:
            return CHECKSUM.decode(encoded)
        except (RuntimeError, ValueError):
            raise DamagedError(f"{self.name}/{key} fails its checksum; delete it and run the job again") from None

    @contextmanager
    def _reporting(self, action: str, key: str = "") -> Iterator[None]:
        try:
            yield
        except StreamtrackError:
            raise
        except Exception as error:  # Each storage library has errors of its own.
            reason = getattr(error, "strerror", None) or without_credentials(str(error))
            # A remote library's own error may spell out credentials.
            cause = error if self.is_local else None
            raise StreamtrackError(f"cannot {action} {self.name}/{key}: {reason}") from cause


def _stated_checksum(encoded: bytes | np.ndarray) -> int:
    return int.from_bytes(encoded[-CHECKSUM_BYTES:], "little")


def key_of(*parts: str | int) -> str:
    return "/".join(map(str, parts))

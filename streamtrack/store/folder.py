"""Checksummed files under a local path or an fsspec URL."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem
from numcodecs import CRC32C, Blosc

from streamtrack.errors import InputError, StreamtrackError
from streamtrack.io.selection import without_credentials

#: Results are mostly zeros, which LZ4 packs fastest. Labels of one byte use few of its bits, and pack twice as well
#: when those are sorted; wider numbers only take longer.
COMPRESSOR = Blosc("lz4", clevel=5, shuffle=Blosc.NOSHUFFLE)
LABEL_COMPRESSOR = Blosc("lz4", clevel=5, shuffle=Blosc.BITSHUFFLE)
COPIER = Blosc("lz4", clevel=0, shuffle=Blosc.NOSHUFFLE)
CHECKSUM = CRC32C(location="end")
#: What file managers leave in any folder that they show.
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class DamagedError(StreamtrackError):
    """A file of a result is missing, or fails its checksum."""


@dataclass(frozen=True)
class Folder:
    """A place for files, which tasks can be sent. No reader ever sees a half-written file.

    Attributes
    ----------
    name
        The location without credentials, for messages.
    lease
        The full path of a file that exists only while this run may write.
    """

    fs: fsspec.AbstractFileSystem
    path: str
    name: str
    lease: str | None = None

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Folder":
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise InputError(f"the result's location is {location!r}; give a path or a URL")
        text = os.fspath(location)
        if "://" not in text:
            path = Path(text).expanduser().resolve().as_posix()
            return cls(LocalFileSystem(), path, path)
        name = without_credentials(text).rstrip("/")
        try:
            fs, path = fsspec.url_to_fs(text, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f'cannot open {name}: {error}; for S3, run pip install ".[s3]" in a clone') from error
        return cls.at(path) if isinstance(fs, LocalFileSystem) else cls(fs, path.rstrip("/"), name)

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, key: str) -> "Folder":
        return replace(self, path=f"{self.path}/{key}", name=f"{self.name}/{key}")

    def get(self, key: str) -> bytes | None:
        """A file's bytes, or None if there is no such file."""
        with self._reporting("read", key), suppress(FileNotFoundError, NotADirectoryError):
            return self.fs.cat_file(f"{self.path}/{key}")
        return None

    def put(self, key: str, data: bytes | np.ndarray) -> None:
        with self._reporting("write", key):
            if self.lease and not self.fs.exists(self.lease):
                raise StreamtrackError(
                    f"cannot write {self.name}: another run has taken over, or this worker cannot reach the output"
                )
            if not self.local:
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
        return int.from_bytes(encoded[-4:], "little")

    def load(self, key: str, required: bool = False) -> Any:
        """The bytes that a saved file holds, or None if there is no such file and it is not `required`."""
        if (encoded := self.get(key)) is None and required:
            raise DamagedError(f"{self.name}/{key} is missing; run the job again to repair it")
        return None if encoded is None else COMPRESSOR.decode(self._checked(key, encoded))

    def checksum(self, key: str) -> int | None:
        """The checksum of a saved file, or None if it is missing or damaged."""
        if encoded := self.get(key):
            with suppress(DamagedError):
                self._checked(key, encoded)
                return int.from_bytes(encoded[-4:], "little")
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
        with self._reporting("list"), suppress(FileNotFoundError):
            return sorted({PurePosixPath(path).name for path in self.fs.ls(self.path, detail=False)} - LITTER)
        return []

    def sizes(self) -> dict[str, int]:
        """The size of each file at any depth, by key."""
        with self._reporting("list"):
            found = self.fs.find(self.path, detail=True)
        files = {path[len(self.path) + 1 :]: entry["size"] for path, entry in found.items()}
        return {key: size for key, size in files.items() if PurePosixPath(key).name not in LITTER}

    def remove(self, key: str) -> None:
        """Delete a file or a tree, if it is there."""
        with self._reporting("delete", key), suppress(FileNotFoundError):
            self.fs.rm(f"{self.path}/{key}", recursive=True)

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
            raise StreamtrackError(f"cannot {action} {self.name}/{key}: {reason}") from error


def codecs_of(compressor: Blosc) -> list[dict[str, Any]]:
    """How `Folder.save` encodes, as zarr 3 declares it."""
    shuffle = "bitshuffle" if compressor.shuffle == Blosc.BITSHUFFLE else "noshuffle"
    blosc = {"cname": compressor.cname, "clevel": compressor.clevel, "shuffle": shuffle, "typesize": 1, "blocksize": 0}
    return [
        {"name": "bytes", "configuration": {"endian": "little"}},
        {"name": "blosc", "configuration": blosc},
        {"name": "crc32c"},
    ]


def key_of(*parts: str | int) -> str:
    return "/".join(map(str, parts))

"""Paths and URLs, and errors that name them without their credentials."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import fsspec

from streamtrack.core.extras import require
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.io.readers.base import spread
from streamtrack.io.selection import without_credentials

_TAKE_CREDENTIALS = ("http://", "https://", "ftp://", "sftp://")

#: What the file systems call the facts that change when a file is rewritten.
_STAMP_KEYS = ("size", "mtime", "ETag", "etag", "LastModified", "last_modified", "generation", "CRC")

#: How many files a fingerprint looks up, on disk and in a remote store.
_LOCAL_STAMPS, _REMOTE_STAMPS = 20_000, 64

#: Bytes that a remote file reads ahead. fsspec's default would fetch tens of megabytes for each header or strip.
_BLOCK = 2**20


@dataclass(frozen=True)
class Location:
    """A file or folder in an fsspec file system. `name` is what messages and stores may show of it."""

    fs: Any
    path: str
    name: str

    @classmethod
    def of(cls, source: str | os.PathLike[str]) -> Self:
        text = os.fspath(source)
        if "://" not in text:
            fs = fsspec.filesystem("file")
            path = fs._strip_protocol(text)
            return cls(fs, path, path)
        name = without_credentials(text)
        # Other file systems would take a password for part of a bucket's name, and print it in their errors.
        if name != text and not text.startswith(_TAKE_CREDENTIALS):
            raise InputError(f"{name} was given with a user name or query; put credentials in the environment instead")
        if text.startswith("s3://"):
            require("s3fs", "s3")
        with reading(name):
            fs, path = fsspec.url_to_fs(text)
        fs.invalidate_cache()  # a listing from an earlier call would hide a change to the input
        return cls(fs, path.rstrip("/"), name.rstrip("/"))

    def __repr__(self) -> str:
        return self.name

    @property
    def is_local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def filename(self) -> str:
        return posixpath.basename(self.name.partition("::")[0])

    @property
    def parent(self) -> Self:
        return type(self)(self.fs, posixpath.dirname(self.path), posixpath.dirname(self.name))

    def __truediv__(self, child: str) -> Self:
        """A file in this folder. The empty name stands for the location itself, whose URL may end in a query."""
        if not child:
            return self
        return type(self)(self.fs, posixpath.join(self.path, child), posixpath.join(self.name, child))

    def open(self) -> BinaryIO:
        return Path(self.path).open("rb") if self.is_local else self.fs.open(self.path, "rb", block_size=_BLOCK)

    def read_range(self, offset: int, size: int) -> bytes:
        data = self.fs.cat_file(self.path, start=offset, end=offset + size)
        if len(data) > size:
            raise InputError(f"the server of {self.name} does not send parts of a file; download it first")
        return data

    def size(self) -> int:
        return self.fs.size(self.path)

    def stamp(self) -> list[str]:
        """The file's size and time of change; empty if there is no such file."""
        try:
            info = self.fs.info(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [str(info[key]) for key in _STAMP_KEYS if key in info]

    @property
    def stamp_limit(self) -> int:
        return _LOCAL_STAMPS if self.is_local else _REMOTE_STAMPS

    def stamps(self, filenames: Sequence[str]) -> list[list[str]]:
        """The stamps of files in this folder: all of them, or as many as the limit, spread evenly."""
        return [(self / filenames[index]).stamp() for (index,) in spread([len(filenames)], self.stamp_limit)]


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one line that names the file."""
    try:
        yield
    except (StreamtrackError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(without_credentials(str(error)).split())[:300] or type(error).__name__
        # The library's own error may spell out a URL's credentials.
        raise InputError(f"cannot read {what}: {reason}") from (None if "://" in what else error)

"""Paths and URLs, and errors that name them without their credentials."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

import fsspec

from streamtrack.errors import InputError, StreamtrackError
from streamtrack.extras import require
from streamtrack.io.selection import without_credentials

#: What the file systems call the facts that change when a file is rewritten.
_STAMP_KEYS = ("size", "mtime", "ETag", "etag", "LastModified", "last_modified", "generation", "CRC")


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
        if text.startswith("s3://"):
            require("s3fs", "s3")
        name = without_credentials(text).rstrip("/")
        with reading(name):
            # A cached listing would hide a change to the input.
            fs, path = fsspec.url_to_fs(text)
            fs.invalidate_cache()
        return cls(fs, path.rstrip("/"), name)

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
        return type(self)(self.fs, posixpath.join(self.path, child), posixpath.join(self.name, child))

    def open(self) -> IO[bytes]:
        # fsspec's wrapper of a local file would cost the libraries their fast paths.
        return open(self.path, "rb") if self.is_local else self.fs.open(self.path, "rb")  # noqa: PTH123

    def size(self) -> int:
        return self.fs.size(self.path)

    def stamp(self) -> list[str]:
        """The file's size and time of change; empty if there is no such file."""
        try:
            info = self.fs.info(self.path)
        except FileNotFoundError:
            return []
        return [str(info[key]) for key in _STAMP_KEYS if key in info]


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

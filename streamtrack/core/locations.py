"""Paths and URLs, and names for them that hold no credentials. Light to import."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

from streamtrack.core.extras import require
from streamtrack.errors import InputError, StreamtrackError

_WEB = ("http://", "https://")

#: The other protocols that read a user name and password from the URL.
_TAKE_CREDENTIALS = ("ftp://", "sftp://", "ssh://", "smb://")

#: What cannot be the start of a user name and password: a name with no colon, or a host and its port.
_PLAIN_HOST = re.compile(r"[^:@]*|([\w-]+(\.[\w-]+)+|localhost):\d+|\[[\w:.]+\](:\d+)?")

#: Where one URL ends and the next begins, in a chain such as zip://a.tif::https://host/a.zip.
_CHAIN_LINK = re.compile(r"::(?=[a-z][a-z0-9]*://)")

#: Bytes that a remote file reads ahead. fsspec's default would fetch tens of megabytes for each header or strip.
_READ_AHEAD = 2**20


@dataclass(frozen=True)
class Location:
    """A file or folder, on a disk or behind a URL. It can be sent to a worker, and prints as its `name`.

    Attributes
    ----------
    fs
        The fsspec file system. It caches no listing, and retries passing errors of a web server.
    path
        The path within `fs`. On a disk it is absolute.
    name
        What messages and stores may show: the absolute path, or the URL without user name, password and query.
    """

    fs: Any = field(compare=False)
    path: str
    name: str

    @classmethod
    def of(cls, source: object) -> Self:
        """The location of a path or URL. Nothing need be there yet."""
        import fsspec

        if isinstance(source, Location):
            return cls(source.fs, source.path, source.name)
        if not isinstance(source, str | os.PathLike) or not os.fspath(source):
            raise InputError(f"the location is {'empty' if source == '' else type(source)}; give a path or a URL")
        text = _as_text(source)
        if not is_url(text):
            path = Path(os.path.abspath(os.path.expanduser(text))).as_posix()  # noqa: PTH100, PTH111
            return cls(fsspec.filesystem("file"), path, path)
        name = name_of(text)
        if text.lower().startswith(_WEB):
            return cls(_web_file_system(text), name, name)
        # Other file systems would take a password for part of a bucket's name, and print it in their errors.
        last_link = _CHAIN_LINK.split(text)[-1]
        if name != text.rstrip("/") and not last_link.startswith(_WEB + _TAKE_CREDENTIALS):
            raise InputError(f"{name} was given with a user name or query; put credentials in the environment instead")
        if text.startswith("s3://"):
            require("s3fs", "s3")
        with reading(name, text):
            fs, path = fsspec.url_to_fs(text, use_listings_cache=False)
        return cls.of(path) if "file" in fs.protocol else cls(fs, path.rstrip("/"), name)

    def __repr__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Self:
        """A file in this folder. The empty name stands for the location itself."""
        if not child:
            return self
        return type(self)(self.fs, posixpath.join(self.path, child), posixpath.join(self.name, child))

    @property
    def is_local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def filename(self) -> str:
        is_chain = not self.is_local and not self.name.startswith(_WEB)
        return posixpath.basename(self.name.partition("::")[0] if is_chain else self.name)

    @property
    def parent(self) -> Self:
        return type(self)(self.fs, posixpath.dirname(self.path), posixpath.dirname(self.name))

    def resolved(self) -> Self:
        """The location with every symbolic link followed."""
        return self.of(os.path.realpath(self.path)) if self.is_local else self

    def contains(self, other: "Location") -> bool:
        """Whether `other` is this location or lies inside it, however the two are spelled."""
        if self.is_local and other.is_local and Path(self.path).exists():
            inner = Path(other.resolved().path)
            return any(path.exists() and path.samefile(self.path) for path in (inner, *inner.parents))
        return f"{other.resolved().name}/".startswith(f"{self.resolved().name.rstrip('/')}/")

    def info(self) -> dict[str, Any] | None:
        """What the file system says of this file or folder; None only if it answers that nothing is there."""
        try:
            return self.fs.info(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_file(self) -> bool:
        """Unlike fsspec's `isfile`, this raises if the answer is unknown."""
        if self.is_local:
            return Path(self.path).is_file()
        info = self.info()
        return info is not None and info["type"] != "directory"

    def size(self) -> int:
        return Path(self.path).stat().st_size if self.is_local else self.fs.size(self.path)

    def open(self) -> BinaryIO:
        return Path(self.path).open("rb") if self.is_local else self.fs.open(self.path, "rb", block_size=_READ_AHEAD)

    def read_range(self, offset: int, size: int) -> bytes:
        """`size` bytes from `offset` on, or as many as the file has."""
        return self.fs.cat_file(self.path, start=offset, end=offset + size)


def is_url(source: str | os.PathLike[str]) -> bool:
    return "://" in _as_text(source)


def name_of(source: str | os.PathLike[str]) -> str:
    """One path or URL as it may be shown: a path as it is, and a URL without user name, password and query."""
    text = _as_text(source)
    if not is_url(text):
        return text
    return "::".join(_without_secrets(link) for link in _CHAIN_LINK.split(text)).rstrip("/")


def without_credentials(text: str, *given: object) -> str:
    """A message in which every URL has lost its user name, password and query.

    A URL is taken to end at a space, unless it is among those `given`. Anything else that is given is passed over.
    """
    paths = [source for source in given if isinstance(source, str | os.PathLike) and is_url(source)]
    for path in sorted(paths, key=lambda path: -len(os.fspath(path))):
        for spelling in (os.fspath(path), repr(os.fspath(path))[1:-1]):
            text = text.replace(spelling, name_of(path))
    return re.sub(r"\w+://(?:[^\s/:@[]*:(?!\d+\b)[^@\n]*@)?\S*", _clean_match, text)


@contextmanager
def reading(what: object, *given: object) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one line that names `what`, and none of the `given` URLs."""
    try:
        yield
    except (StreamtrackError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(without_credentials(str(error), *given).split())[:300] or type(error).__name__
        # The library's own error may spell out a URL's credentials.
        raise InputError(f"cannot read {what}: {reason}") from (None if "://" in str(what) else error)


def _as_text(source: str | os.PathLike[str]) -> str:
    """A path or URL as text. pathlib drops one of a URL's two slashes, which must not make it pass for a path."""
    return re.sub(r"^(https?|s3|gs|s?ftp):[/\\](?![/\\])", r"\1://", os.fspath(source))


def _clean_match(match: re.Match[str]) -> str:
    url = match[0].rstrip("'\".,;:)")
    return "::".join(map(_without_secrets, _CHAIN_LINK.split(url))) + match[0][len(url) :]


def _without_secrets(url: str) -> str:
    """A single URL without its secrets. A password may hold any character, so what is in doubt is left out."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    if "@" in rest and not _PLAIN_HOST.fullmatch(re.split("[/?]", rest)[0]):
        login, _, rest = rest.rpartition("@")
        if re.search(r"\?.*=", login, re.DOTALL):  # that @ may be part of a query
            rest = "..."
    ends = "[?#]" if url.lower().startswith(_WEB) else "[?]"
    return f"{scheme}://{re.split(ends, rest)[0]}"


def _web_file_system(url: str) -> Any:
    """A file system that adds the URL's login and query to each request, so that no path holds them."""
    require("aiohttp", "s3")
    from streamtrack.core.web import WebFileSystem

    login, address, query = re.match(r"\w+://(?:([^/?#]*)@)?([^?#]*)\??([^#]*)", url).groups("")  # type: ignore[union-attr]
    if name_of(url).partition("://")[2] != address.rstrip("/"):
        raise InputError(
            f"it is not clear where the password of {name_of(url)} ends; write / ? # and @ as %2F %3F %23 and %40"
        )
    return WebFileSystem(login=login, query=query)

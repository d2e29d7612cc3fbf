"""Cheap facts about files that change when their contents do."""

from collections.abc import Sequence

from streamtrack.core.locations import Location
from streamtrack.io.readers.base import spread

_STAMP_KEYS = ("size", "mtime", "ETag", "etag", "LastModified", "Last-Modified", "last_modified", "generation", "CRC")


def stamp(file: Location) -> list[str]:
    info = file.info() or {}
    return [str(info[key]) for key in _STAMP_KEYS if key in info]


def stamp_limit(folder: Location) -> int:
    return 20_000 if folder.is_local else 64


def stamps(folder: Location, filenames: Sequence[str]) -> list[list[str]]:
    return [stamp(folder / filenames[index]) for (index,) in spread([len(filenames)], stamp_limit(folder))]

"""The inputs that a pipeline's patterns find, and the names that it makes from them."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from streamtrack.core.locations import Location, name_of, reading
from streamtrack.errors import InputError
from streamtrack.io.readers.formats import SUFFIXES

#: A format's extension, with the ".ome" before it and the compression after it, if any.
_SUFFIXES = "|".join(re.escape(suffix) for suffixes in [(".zarr",), *SUFFIXES.values()] for suffix in suffixes)
EXTENSION = re.compile(rf"(\.ome)?({_SUFFIXES})(\.gz|\.bz2)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Found:
    """An input, and its path below the part of its pattern that has no wildcard."""

    location: str
    below: str

    def named(self, template: str, time: int) -> str:
        """Fill in a template's {name}, {parent}, {path} and {time}. {time:03} has three digits or more."""
        below = PurePosixPath(self.below)
        name = EXTENSION.sub("", below.name)
        parent = PurePosixPath(name_of(self.location).replace(os.sep, "/")).parent.name
        words = {"{name}": name, "{parent}": parent, "{path}": str(below.parent / name), "{time}": str(time)}
        template = re.sub(r"{time:(0[1-9])d?}", lambda word: format(time, word[1]), template)
        if unknown := [word for word in re.findall(r"{.*?}", template) if word not in words]:
            raise InputError(f"there is no placeholder {unknown[0]}; use {', '.join(words)}")
        return re.sub(r"{.*?}", lambda word: words[word[0]], template)


def located(text: str, folder: Path) -> str:
    """A URL as it is, or a path made absolute from the pipeline's folder."""
    if "://" in text:
        return text.rstrip("/")
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise InputError(f"this locale has no letters for the name {text!a}; set LANG to one with UTF-8") from None
    return os.path.normpath(folder / Path(text).expanduser())


def find(pattern: str, folder: Path) -> list[Found]:
    """What a pattern matches, in order of name. A plain name stands for itself, even if nothing is there."""
    location = located(pattern, folder)
    shown = name_of(pattern)
    is_url = "://" in pattern
    # In a URL, "?" begins the query. On a disk, an existing "scan [1].tif" is a name and no pattern.
    is_plain = "*" not in shown if is_url else not glob.has_magic(pattern) or Path(location).exists()
    if is_plain:
        return [Found(location, Path(name_of(location)).name)]
    fixed, varying = re.split(r"(?<![^/])(?=[^/]*[*?[])", pattern.rstrip("/"), maxsplit=1)
    root = located(fixed, folder)
    if is_url:
        remote = Location.of(root)
        with reading(shown):
            matches = [path.removeprefix(remote.path).strip("/") for path in remote.fs.glob((remote / varying).path)]
    else:
        varying += "/" * pattern.endswith("/")
        matches = glob.glob(varying, root_dir=root, recursive=True)  # noqa: PTH207
    below = sorted((Path(match).as_posix() for match in matches), key=lambda path: path.replace("/", "\0"))
    if not below:
        raise InputError(f"{shown!r} matches nothing in {name_of(root)}; paths are relative to the file")
    return [Found(located(f"{root}/{path}", folder), path) for path in below]

"""Single output files, which appear whole or not at all, and replace only what streamtrack wrote."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamtrack.errors import InputError

#: Every file carries this in its header or footer, so that it can be told from the user's own.
MARK = "written by streamtrack"
MARK_SEARCH_BYTES = 65536
#: A CSV file has no room for the mark, so it is known by how its header line begins.
CSV_HEADERS = (
    b"id,first_slice,last_slice,voxels,",
    b"id,slice,voxels,perimeter,",
    b"id,slice,event,branches",
    b"id,slice,contour,closed,",
    b"id,z,y,x,normal_z,",
)


@contextmanager
def new_file(path: str | os.PathLike[str], overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path with the same name, and move it to `path` if the block succeeds."""
    if "://" in str(path):
        raise InputError("the file to write is a URL; give a local path, and upload the file afterwards")
    path = Path(path).expanduser()
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path} exists, and streamtrack did not write it; choose another name")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or replace it with --overwrite (overwrite=True)")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".streamtrack-unfinished-", dir=path.parent) as folder:
        scratch = Path(folder, path.name)
        yield scratch
        scratch.replace(path)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if path.suffix.lower() == ".gz":
            try:
                ends = gzip.GzipFile(fileobj=file).read(MARK_SEARCH_BYTES)
            except (gzip.BadGzipFile, zlib.error, EOFError):
                return False
        else:
            ends = file.read(MARK_SEARCH_BYTES)
            file.seek(max(path.stat().st_size - MARK_SEARCH_BYTES, 0))
            ends += file.read()
    return MARK.encode() in ends or ends.startswith(CSV_HEADERS)

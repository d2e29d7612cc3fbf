"""Single output files, which appear whole or not at all, and replace nothing unasked."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamtrack.core.locations import Location, is_url
from streamtrack.errors import InputError, StreamtrackError

if TYPE_CHECKING:
    from streamtrack.store.results import Result

#: What each file that has room for it says of its origin.
MARK = "written by streamtrack"


@contextmanager
def new_file(path: str | os.PathLike[str], overwrite: bool, reads: Iterable[Location] = ()) -> Iterator[Path]:
    """Yield a scratch path with the same name, and move it to `path` if the block succeeds.

    Parameters
    ----------
    overwrite
        Replace the file at `path`, whoever wrote it. A folder is never replaced.
    reads
        The files and folders that the job reads. No file among or inside them is replaced.
    """
    if is_url(path):
        raise InputError("the file to write is a URL; give a local path, and upload the file afterwards")
    target = Path(path).expanduser()
    _check_replaceable(target, overwrite, reads)
    # Named after the file, so that the next attempt can clear what a killed one left.
    prefix = f".streamtrack-unfinished-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}-"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent, ignore_cleanup_errors=True) as folder:
            scratch = Path(folder, target.name)
            yield scratch
            if not overwrite:
                _claim(target)
            scratch.replace(target)
    except OSError as error:
        raise StreamtrackError(f"cannot write {target}: {error.strerror or error}") from error
    for leftover in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def reads_of(result: "Result") -> list[Location]:
    """A result's store, and the local input and mask that it was made from."""
    made_from = result.provenance.input
    names = [made_from.name, made_from.selection.get("mask"), result.store and result.store.name]
    return [Location.of(name) for name in names if name and Path(name).is_absolute()]


def _check_replaceable(target: Path, overwrite: bool, reads: Iterable[Location]) -> None:
    if not os.path.lexists(target):
        return
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is a folder or a device; choose another name")
    if any(location.contains(Location.of(target)) for location in reads):
        raise InputError(f"{target} is an input of this job; choose another name")
    if not overwrite:
        raise _exists(target)


def _claim(target: Path) -> None:
    """Take a name, unless a file has appeared there meanwhile. Creation is atomic, where a look and a move are not."""
    try:
        target.touch(exist_ok=False)
    except FileExistsError:
        raise _exists(target) from None


def _exists(target: Path) -> InputError:
    return InputError(f"{target} exists; choose another name, or replace it with --overwrite (overwrite=True)")

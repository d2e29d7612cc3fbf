"""Files that a pipeline writes again only when they are stale, and replaces only while they are as it wrote them.

A hidden folder beside them holds a receipt for each: its SHA-256 digest, and the *recipe* that it was made by, which is
a digest of all that decides its contents.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

from streamtrack.core.locations import Location, is_url
from streamtrack.errors import InputError
from streamtrack.export.files import new_file

HIDDEN = ".streamtrack"

#: What became of a file. An "edited" one was changed by someone since it was written, is not stale, and was kept.
Fate = Literal["written", "current", "edited"]


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def has_receipt(location: str) -> bool:
    return not is_url(location) and os.path.exists(_receipt_path(Path(location)))  # noqa: PTH110  (never raises)


def check_replaceable(path: Path) -> None:
    """Refuse a file that a pipeline did not write, or that was changed since."""
    if os.path.lexists(path) and not (
        path.exists() and has_receipt(str(path)) and _contents_digest(path) in _receipt(path)
    ):
        problem = "was changed since it was written" if has_receipt(str(path)) else "was not written by a pipeline"
        overwriting = "" if path.is_dir() else ", or replace it with --overwrite"
        raise InputError(f"{path} {problem}; move it away or choose another name{overwriting}")


def bring_up_to_date(
    path: Path, recipe: str | None, write: Callable[[Path], object], overwrite: bool, reads: Iterable[Location] = ()
) -> Fate:
    """Unless the file was made by this recipe, have `write` fill a scratch path, and move that into place.

    A recipe of None is never current. With `overwrite`, any other file of that name is replaced, unless it is read.
    A folder, such as a zarr image, is treated as one file, but is replaced only if it is as it was written.
    """
    overwrite = overwrite and not path.is_dir()
    receipt = _receipt(path)
    if recipe is not None and receipt and path.exists():
        is_trusted = len(receipt) == 1 and _looks_unchanged(path, *receipt.values())
        made = receipt.get(next(iter(receipt)) if is_trusted else _contents_digest(path))
        if made and made["recipe"] == recipe:
            return "current"
        if not (made or overwrite) and [each["recipe"] for each in receipt.values()] == [recipe]:
            return "edited"
    if not overwrite:
        check_replaceable(path)
    if path.is_dir():
        _remove_folder(path)
    with new_file(path, True, reads) as scratch:
        write(scratch)
        latest = {_contents_digest(scratch): {"recipe": recipe, "size": scratch.stat().st_size}}
        if not overwrite:
            check_replaceable(path)  # again, as writing may have taken long
        # The receipt comes first, and knows both files, so that a kill leaves none that looks like someone else's.
        _save_receipt(path, receipt | latest)
    if receipt.keys() - latest.keys():
        _save_receipt(path, latest)
    return "written"


def _looks_unchanged(path: Path, made: dict[str, Any]) -> bool:
    """Enough to leave a file alone without reading it, but never to replace it."""
    status = path.stat()
    is_older = status.st_mtime_ns <= _receipt_path(path).stat().st_mtime_ns
    return path.is_file() and is_older and status.st_size == made["size"]


def _remove_folder(path: Path) -> None:
    """It is moved first, so that a kill leaves no part of it under its name."""
    doomed = _receipt_path(path).with_suffix(".stale")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(path.rename(doomed))


def _contents_digest(path: Path) -> str:
    if path.is_dir():
        return digest_of({child.name: _contents_digest(child) for child in path.iterdir()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _receipt_path(path: Path) -> Path:
    return path.parent / HIDDEN / f"{digest_of(path.name)}.json"


def _receipt(path: Path) -> dict[str, dict[str, Any]]:
    """The recipe and size of each version of the file that may be in place, by digest."""
    try:
        return json.loads(_receipt_path(path).read_bytes())
    except (OSError, ValueError):
        return {}


def _save_receipt(path: Path, receipt: dict[str, dict[str, Any]]) -> None:
    with new_file(_receipt_path(path), True) as scratch:
        scratch.write_text(json.dumps(receipt))

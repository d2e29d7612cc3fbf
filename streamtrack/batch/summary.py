"""The JSON file that says how each input of a pipeline ended. It carries a digest, which shows if it was edited."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from streamtrack.errors import InputError
from streamtrack.export.files import new_file

ABOUT = "a pipeline's summary, written by streamtrack"
STATUSES = ("tracked", "skipped", "failed", "pending")
#: Far above the summary of any archive. A larger file is something else, and is not read.
LARGEST_BYTES = 2**30

#: An input's entry.
Entry = dict[str, Any]


def count_by_status(entries: Sequence[Entry]) -> dict[str, int]:
    counts = Counter(entry["status"] for entry in entries)
    return {status: counts[status] for status in STATUSES}


def write_summary(path: str, entries: Sequence[Entry], overwrite: bool) -> None:
    """Write the summary. Unless `overwrite`, it replaces only a summary that is as it was written."""
    if Path(path).exists() and not overwrite and not is_unedited_summary(Path(path)):
        raise InputError(
            f"{path} exists, and is not a summary as streamtrack wrote it; "
            "name another `summary`, or replace it with --overwrite"
        )
    with new_file(path, overwrite=True) as scratch:
        scratch.write_text(_text({"about": ABOUT, "counts": count_by_status(entries), "inputs": entries}))


def _text(content: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
    return json.dumps({**content, "digest": digest}, indent=1) + "\n"


def is_unedited_summary(path: Path) -> bool:
    try:
        text = path.read_text() if path.stat().st_size <= LARGEST_BYTES else ""
        stored = json.loads(text)
        content = {"about": ABOUT, "counts": stored["counts"], "inputs": stored["inputs"]}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    # The first release wrote no digest.
    return text in (_text(content), json.dumps(content, indent=1) + "\n")

"""How each item of a run ended. The entries wait in a temporary file, so that their number costs no memory."""

import pickle
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from os import SEEK_END
from typing import IO, Any

STATUSES = ("tracked", "updated", "skipped", "failed", "pending")


@dataclass
class Entry:
    """How an item ended. docs/archives.md describes the fields that the summary has.

    Attributes
    ----------
    exports
        Those that are in place.
    figures
        What the result's first run found, as JSON.
    thumbnail
        A data URL.
    rows, rows_recipe
        The file of its rows of the cohort table, and what they were made by.
    """

    input: str
    time: int
    output: str
    status: str = "pending"
    error: str | None = None
    exports: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    thumbnail: str | None = None
    rows: str | None = None
    rows_recipe: str | None = None


class Ledger:
    """A list of entries in an open file."""

    def __init__(self, file: IO[bytes], length: int) -> None:
        self._file = file
        self._offsets = array("q", bytes(8 * length))

    def __len__(self) -> int:
        return len(self._offsets)

    def __setitem__(self, position: int, entry: Entry) -> None:
        self._offsets[position] = self._file.seek(0, SEEK_END)
        pickle.dump(entry, self._file)

    def __getitem__(self, position: int) -> Entry:
        self._file.seek(self._offsets[position])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Entry]:
        return (self[position] for position in range(len(self)))

    def counts(self) -> dict[str, int]:
        counts = Counter(entry.status for entry in self)
        return {status: counts[status] for status in STATUSES}

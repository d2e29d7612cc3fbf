"""CSV and Parquet files, from pieces of a table. There must be at least one piece."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from streamtrack.core.extras import require
from streamtrack.export.files import MARK
from streamtrack.objects.objects import Columns

#: Numbers that are turned into text at once, and that a Parquet row group holds at least.
TEXT_VALUES = 100_000
GROUP_VALUES = 1_000_000
FORMATS = {"f": "%.9g", "i": "%d", "u": "%d", "b": "%s", "U": "%s"}


def write_csv(path: Path, pieces: Iterator[Columns]) -> None:
    """Missing numbers are left empty. One `%` for many rows is several times as fast as pandas' writer."""
    first = next(pieces)
    line = ",".join(FORMATS[column.dtype.kind] for column in first.values()) + "\n"
    step = TEXT_VALUES // len(first) + 1
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(first)
        for piece in chain([first], pieces):
            for start in range(0, len(piece["id"]), step):
                columns = [column[start : start + step].tolist() for column in piece.values()]
                text = (line * len(columns[0])) % tuple(chain.from_iterable(zip(*columns, strict=True)))
                file.write(text.replace(",nan", ","))


def write_parquet(path: Path, pieces: Iterator[Columns]) -> None:
    arrow = require("pyarrow", "parquet")
    parquet = require("pyarrow.parquet", "parquet")
    waiting = [next(pieces)]
    schema = arrow.table(waiting[0]).schema.with_metadata({"comment": MARK})
    # A dictionary of measured numbers saves nothing, and takes most of the time.
    repeating = [name for name, column in waiting[0].items() if column.dtype.kind != "f"]
    with parquet.ParquetWriter(path, schema, use_dictionary=repeating) as file:

        def flush() -> None:
            columns = {name: np.concatenate([piece[name] for piece in waiting]) for name in schema.names}
            waiting.clear()
            file.write_table(arrow.table(columns, schema))

        values = 0
        for piece in pieces:
            if values >= GROUP_VALUES:
                flush()
                values = 0
            waiting.append(piece)
            values += len(piece["id"]) * len(piece)
        flush()

"""One table of the objects of all inputs, joined from each item's own rows, a few at a time.

Its first columns are `input`, `time` and `unit`. An input is named by its whole path or URL, which no spreadsheet takes
for a formula, a number or a date. Columns that only some inputs have are empty for the others.
"""

import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamtrack.batch.ledger import Entry, Ledger
from streamtrack.core.extras import require
from streamtrack.export.files import MARK

LEADING = ("input", "time", "unit")
#: A row group of Parquet is written when it has this many rows, or the rows of this many inputs.
GROUP_ROWS = 100_000
GROUP_PIECES = 200


def table_recipe(ledger: Ledger) -> str:
    digest = hashlib.sha256()
    for entry, _ in _with_rows(ledger):
        digest.update(repr((_leading_values(entry), entry.rows_recipe)).encode())
    return digest.hexdigest()[:32]


def write_table(path: Path, ledger: Ledger) -> None:
    write = _write_parquet if path.suffix.lower() == ".parquet" else _write_csv
    write(path, ledger)


def _with_rows(ledger: Ledger) -> Iterator[tuple[Entry, Path]]:
    return ((entry, Path(entry.rows)) for entry in ledger if entry.rows)


def _leading_values(entry: Entry) -> tuple[str, int, str | None]:
    # A file's name need not be valid text.
    return entry.input.encode(errors="backslashreplace").decode(), entry.time, entry.figures["unit"]


def _write_csv(path: Path, ledger: Ledger) -> None:
    columns: dict[str, None] = {}
    for _, rows in _with_rows(ledger):
        with rows.open(encoding="utf-8", newline="") as piece:
            columns |= dict.fromkeys(next(csv.reader(piece)))
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow([*LEADING, *columns])
        # Always in quotes, or a spreadsheet that splits at semicolons could find a formula inside a name.
        leading = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator=",")
        measures = csv.DictWriter(file, list(columns), lineterminator="\n")
        for entry, rows in _with_rows(ledger):
            values = _leading_values(entry)
            with rows.open(encoding="utf-8", newline="") as piece:
                for row in csv.DictReader(piece):
                    leading.writerow(values)
                    measures.writerow(row)


def _write_parquet(path: Path, ledger: Ledger) -> None:
    arrow = require("pyarrow", "parquet")
    parquet = require("pyarrow.parquet", "parquet")
    schema = arrow.schema(zip(LEADING, (arrow.string(), arrow.int64(), arrow.string()), strict=True))
    for _, rows in _with_rows(ledger):
        schema = arrow.unify_schemas([schema, parquet.read_schema(rows)], promote_options="permissive")

    def widened(batch: Any, entry: Entry) -> Any:
        constants = dict(zip(LEADING, _leading_values(entry), strict=True))
        columns = [
            batch[field.name].cast(field.type)
            if field.name in batch.schema.names
            else arrow.repeat(arrow.scalar(constants.get(field.name), field.type), len(batch))
            for field in schema
        ]
        return arrow.record_batch(columns, schema=schema)

    with parquet.ParquetWriter(path, schema.with_metadata({"comment": MARK})) as file:
        waiting = []
        for entry, rows in _with_rows(ledger):
            with parquet.ParquetFile(rows) as piece:
                for batch in piece.iter_batches():
                    waiting.append(widened(batch, entry))
                    if len(waiting) >= GROUP_PIECES or sum(map(len, waiting)) >= GROUP_ROWS:
                        file.write_table(arrow.Table.from_batches(waiting))
                        waiting = []
        file.write_table(arrow.Table.from_batches(waiting, schema))

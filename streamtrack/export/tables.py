"""Tables of surfaces or regions as CSV or Parquet, written in pieces so that their size does not matter."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from streamtrack.core.extras import require
from streamtrack.core.geometry import Geometry
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.export.files import MARK
from streamtrack.objects.events import events_of
from streamtrack.objects.meshing import TWISTED, outlines_of
from streamtrack.objects.objects import Objects
from streamtrack.objects.parts import Part
from streamtrack.objects.selection import Criteria, counted, table_columns

Columns = dict[str, np.ndarray]

#: Rows are written when about this many have come in.
PIECE_ROWS = 200_000


def _slices(objects: Objects, part: Part) -> tuple[np.ndarray, ...]:
    sections = part.sections()
    centres = np.column_stack([sections["slice"], sections["y"] / part.spacing[1], sections["x"] / part.spacing[2]])
    return *(sections[name] for name in ("slice", "voxels", "perimeter", "area", "contrast")), *_zyx(objects, centres)


def _events(objects: Objects, part: Part) -> tuple[np.ndarray, ...]:
    events = events_of(part)
    return events["slice"], events["event"], events["branches"]


def _contours(objects: Objects, part: Part) -> tuple[np.ndarray, ...]:
    outlines = outlines_of(part)
    slices = np.array([line[0, 0] for line in outlines], int)
    counts = [len(line) for line in outlines]
    numbers = np.arange(len(slices)) - np.searchsorted(slices, slices)
    closed = [np.array_equal(line[0], line[-1]) for line in outlines]
    vertices = np.concatenate([np.empty((0, 3)), *outlines])
    return *(np.repeat(values, counts) for values in (slices, numbers, closed)), *_zyx(objects, vertices)


def _points(objects: Objects, part: Part) -> tuple[np.ndarray, ...]:
    positions, normals = part.samples()
    return *_zyx(objects, positions), *objects.orientation.zyx(list(normals.T))


def _zyx(objects: Objects, positions: np.ndarray) -> np.ndarray:
    """Rows of voxel indices, with the swept axis first, as the columns z, y and x of the result's coordinates."""
    indices = positions[:, list(objects.orientation.inverse)]
    return (objects.geometry.origin + indices * objects.geometry.spacing).T


def _typed(dtype: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), dtype)


#: The tables with several rows an object: what gives a part's columns, and their names and types after `id`.
DETAILS: dict[str, tuple[Callable[[Objects, Part], tuple[np.ndarray, ...]], dict[str, str]]] = {
    "slices": (
        _slices,
        _typed("i8", "slice voxels")
        | _typed("f4", "perimeter area contrast")
        | _typed("f8", "centroid_z centroid_y centroid_x"),
    ),
    "events": (_events, {"slice": "i8", "event": "U5", "branches": "i8"}),
    "contours": (_contours, _typed("i8", "slice contour") | {"closed": "?"} | _typed("f8", "z y x")),
    "points": (_points, _typed("f8", "z y x") | _typed("f4", "normal_z normal_y normal_x")),
}
TABLES = ("surfaces", *DETAILS)


def write_table(objects: Objects, path: Path, kind: str, table: str, criteria: Criteria, pool: Pool, ras: bool) -> str:
    """Write one of TABLES as "csv" or "parquet". Returns a line that says what it holds."""
    if table not in TABLES:
        raise InputError(f"table is {table!r}; choose one of {', '.join(TABLES)}")
    objects.geometry.frame(ras)  # refuses before anything is measured
    rows = criteria.rows(objects, pool)
    left_out = rows["twisted"] & (table == "contours")
    rows = rows[~left_out]
    pieces = _pieces(objects, rows, table, pool) if table in DETAILS else iter([table_columns(objects, rows)])
    write = _write_parquet if kind == "parquet" else _write_csv
    write(path, (pd.DataFrame(_with_world(piece, objects.geometry, ras)) for piece in pieces))
    unit = objects.geometry.unit or "the units of the spacing"
    summary = f"{counted(len(rows), objects.variable)}, {rows['closed'].sum():,} closed; lengths are in {unit}"
    return f"{summary}; {left_out.sum():,} {TWISTED}" if left_out.any() else summary


def _with_world(columns: Columns, geometry: Geometry, ras: bool) -> Columns:
    """The columns, and after them each row's position in the scanner, if it has one."""
    prefix = "centroid_" if "centroid_z" in columns else ""
    if f"{prefix}z" not in columns:
        return columns
    positions = np.column_stack([columns[prefix + letter] for letter in "zyx"])
    own = {name: column for name, column in columns.items() if not name.startswith("lps_")}
    return own | geometry.world_columns(positions, ras)


def _pieces(objects: Objects, rows: np.ndarray, table: str, pool: Pool) -> Iterator[Columns]:
    """At least one piece, so that an empty table still has its columns."""
    columns_of, types = DETAILS[table]
    types = {"id": "u4"} | types
    waiting: list[tuple[np.ndarray, ...]] = []
    count = 0

    def piece() -> Columns:
        return {
            name: np.concatenate([columns[at] for columns in waiting] or [np.empty(0)]).astype(dtype)
            for at, (name, dtype) in enumerate(types.items())
        }

    for columns in objects.map(partial(_with_id, columns_of, objects), rows, pool):
        waiting.append(columns)
        count += len(columns[0])
        if count >= PIECE_ROWS:
            yield piece()
            waiting = []
            count = 0
    yield piece()


def _with_id(columns_of: Callable[..., tuple[np.ndarray, ...]], objects: Objects, part: Part) -> tuple[np.ndarray, ...]:
    columns = columns_of(objects, part)
    return np.full(len(columns[0]), part.row["id"]), *columns


def _write_csv(path: Path, pieces: Iterator[pd.DataFrame]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        for number, piece in enumerate(pieces):
            piece.to_csv(file, header=number == 0, index=False, float_format="%.8g", lineterminator="\n")


def _write_parquet(path: Path, pieces: Iterator[pd.DataFrame]) -> None:
    arrow = require("pyarrow", "parquet")
    parquet = require("pyarrow.parquet", "parquet")
    first = arrow.Table.from_pandas(next(pieces))
    with parquet.ParquetWriter(path, first.schema.with_metadata({"comment": MARK})) as file:
        file.write_table(first)
        for piece in pieces:
            file.write_table(arrow.Table.from_pandas(piece, first.schema))

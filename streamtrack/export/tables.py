"""Tables of objects, made in pieces so that their size does not matter."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.export.table_files import write_csv, write_parquet
from streamtrack.objects import events
from streamtrack.objects.labels.volume import Labels
from streamtrack.objects.meshes.outlines import chained
from streamtrack.objects.objects import Columns, Objects
from streamtrack.objects.table import PIECE_ROWS, Criteria, by_axis, coordinates_of, counted, id_type_of, table_pieces
from streamtrack.objects.tasks import by_slice

#: What a summary says of surfaces without two sides, which have no shape.
TWISTED = "left out as branching membranes, which only points can show"
#: The copies of a slice's records that turning them into rows takes.
SLICE_COPIES = 4


def _slices(objects: Objects, rows: np.ndarray, pool: Pool, scratch: Path) -> Iterator[Columns]:
    all_ids = rows["id"].astype(np.uint64)
    for sections in by_slice(objects.sections(rows, pool), scratch, pool, SLICE_COPIES):
        ids, owners = np.unique(sections["id"], return_inverse=True)
        sums = np.column_stack([np.bincount(owners, column) for column in sections["sums"].T])
        slices = np.full(len(ids), sections["slice"][0])
        columns = objects.section_columns(rows[np.searchsorted(all_ids, ids)], sums)
        centres = coordinates_of(objects, np.column_stack([slices, columns["y"], columns["x"]]))
        yield {"id": ids, "slice": slices, **columns, **by_axis("centroid_", centres)}


def _events(objects: Objects, rows: np.ndarray, pool: Pool, scratch: Path) -> Iterator[Columns]:
    ends = (events.births_and_ends(rows[start : start + PIECE_ROWS]) for start in range(0, len(rows), PIECE_ROWS))
    for found in by_slice(chain(ends, objects.forks(rows, pool)), scratch, pool, SLICE_COPIES):
        found = found[np.lexsort((found["event"], found["id"]))]
        yield {name: found[name] for name in ("id", "slice", "branches")} | {"event": events.NAMES[found["event"]]}


def _contours(objects: Objects, rows: np.ndarray, pool: Pool, scratch: Path) -> Iterator[Columns]:
    for sides in by_slice(objects.sides(rows, pool), scratch, pool, SLICE_COPIES):
        outlines = chained(sides)
        slices = np.full(len(outlines.ids), sides["slice"][0])
        positions = by_axis("", coordinates_of(objects, np.column_stack([slices, outlines.positions])))
        yield {"id": outlines.ids, "slice": slices, "contour": outlines.numbers, "closed": outlines.closed, **positions}


def _points(objects: Objects, rows: np.ndarray, pool: Pool, scratch: Path) -> Iterator[Columns]:
    # A normal is a gradient, so it moves by the inverse.
    turn = np.linalg.inv(objects.steps)[:, list(objects.orientation.inverse)].astype(np.float32)
    for points in objects.points(rows, pool):
        normals = points.gradients @ turn
        normals /= np.sqrt(np.einsum("ij,ij->i", normals, normals))[:, None]
        yield {
            "id": points.ids,
            **by_axis("", coordinates_of(objects, points.positions)),
            **by_axis("normal_", normals),
        }


def _typed(dtype: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), dtype)


#: The tables with several rows an object: what gives their pieces, and the names and types of the columns after `id`.
DETAILS = {
    "slices": (
        _slices,
        _typed("i8", "slice voxels") | _typed("f8", "perimeter area contrast centroid_z centroid_y centroid_x"),
    ),
    "events": (_events, {"slice": "i8", "event": "U5", "branches": "i8"}),
    "contours": (_contours, _typed("i8", "slice contour") | {"closed": "?"} | _typed("f8", "z y x")),
    "points": (_points, _typed("f8", "z y x") | _typed("f4", "normal_z normal_y normal_x")),
}
TABLES = ("surfaces", *DETAILS)
PHASES = "phases"


def write_table(objects: Objects, path: Path, kind: str, table: str, criteria: Criteria, pool: Pool, ras: bool) -> str:
    """Write one of TABLES, or PHASES, as "csv" or "parquet". Returns a line that says what it holds."""
    if table not in (*TABLES, PHASES):
        raise InputError(f"table is {table!r}; choose one of {', '.join(TABLES)}, {PHASES}")
    if table == PHASES and not isinstance(objects, Labels):
        raise InputError(f"{objects.name} has no phases; find them with `streamtrack segment`")
    objects.geometry.frame(ras)  # refuses before anything is measured
    rows, pool = criteria.choose(objects, pool, sizes=table not in DETAILS)
    left_out = np.count_nonzero(rows["twisted"]) if table == "contours" else 0
    if left_out:
        rows = rows[~rows["twisted"]]
    if table in DETAILS:
        pieces = _detail_pieces(objects, rows, table, pool, path.parent, ras)
    elif table == PHASES and isinstance(objects, Labels):
        sizes = {name: rows[name] for name in ("voxels", "volume", "area")}
        pieces = iter([{"id": rows["id"].astype(id_type_of(rows)), **sizes, **objects.phase_columns(rows)}])
    else:
        pieces = table_pieces(objects, rows, pool, ras)
    (write_parquet if kind == "parquet" else write_csv)(path, pieces)

    held = counted(len(rows), objects.noun)
    if not isinstance(objects, Labels):
        held += f", {rows['closed'].sum():,} closed"
    unit = objects.geometry.unit or "the units of the spacing"
    if objects.geometry.assumed == "zyx":
        unit = "voxels, as no spacing is known"
    summary = f"{held}; lengths are in {unit}"
    return f"{summary}; {left_out:,} {TWISTED}" if left_out else summary


def _detail_pieces(
    objects: Objects, rows: np.ndarray, table: str, pool: Pool, scratch: Path, ras: bool
) -> Iterator[Columns]:
    """Typed pieces, with each row's position in the scanner. The first is empty, so that any table has its columns."""
    pieces_of, types = DETAILS[table]
    dtypes: dict[str, DTypeLike] = {"id": id_type_of(rows), **types}
    prefix = "centroid_" if "centroid_z" in types else ""
    for piece in chain([dict.fromkeys(dtypes, np.empty(0))], pieces_of(objects, rows, pool, scratch)):
        columns = {name: piece[name].astype(dtype, copy=False) for name, dtype in dtypes.items()}
        if f"{prefix}z" in types and objects.geometry.frame(ras):
            positions = np.column_stack([columns[prefix + letter] for letter in "zyx"])
            columns |= objects.geometry.world_columns(positions, ras)
        yield columns

"""The table of objects: choosing its rows, and its columns as users see them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamtrack.errors import InputError
from streamtrack.execute.heap import release_freed_memory
from streamtrack.execute.pool import Pool
from streamtrack.objects.arrays import keep_rows, places_in
from streamtrack.objects.objects import Columns, Objects

#: Rows whose columns are made at once.
PIECE_ROWS = 20_000


@dataclass(frozen=True)
class Criteria:
    """Which objects to keep. They must meet all that are given; `surface_table` describes each."""

    ids: Any = None
    largest: int | None = None
    min_area: float | None = None
    min_volume: float | None = None
    min_contrast: float | None = None
    closed: bool | None = None

    def __post_init__(self) -> None:
        if self.ids is not None and not all(isinstance(each, Integral) for each in self._given_ids()):
            raise InputError(f"ids is {self.ids!r}; give a whole number, or a list of them")
        if self.largest is not None and not (isinstance(self.largest, Integral) and self.largest > 0):
            raise InputError(f"largest is {self.largest!r}; give a whole number, 1 or more")
        for name in ("min_area", "min_volume", "min_contrast"):
            least = getattr(self, name)
            if least is not None and not (isinstance(least, Real) and 0 <= float(least) < math.inf):
                raise InputError(f"{name} is {least!r}; give a number that is 0 or more")
        if self.closed not in (None, True, False):
            raise InputError(f"closed is {self.closed!r}; give True, False or None")

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def choose(self, objects: Objects, pool: Pool, sizes: bool = False) -> tuple[np.ndarray, Pool]:
        """The rows that are kept, in order of id, and the pool that is left while they are held.

        Their areas and volumes are wanted only with `sizes`.
        """
        ids = None
        if self.ids is not None:
            self._refuse_missing([each for each in self._given_ids() if not 0 < each < 2**64], objects)
            ids = np.unique(np.array(self._given_ids(), np.uint64))
        sizes |= any(value is not None for value in (self.largest, self.min_area, self.min_volume))
        rows = objects.measure(pool, sizes and ids is None)
        release_freed_memory()
        pool = pool.holding(rows.nbytes)
        if ids is not None:
            self._refuse_missing(ids[places_in(rows["id"], ids) == 0].tolist(), objects)
            rows = keep_rows(rows, np.searchsorted(rows["id"], ids))
            if sizes:
                objects.add_sizes(rows, pool)
        is_kept = np.ones(len(rows), bool)
        if self.min_contrast is not None and len(rows) and np.isnan(rows["contrast"]).all():
            raise InputError(
                f"{objects.name} records no contrast; leave out --min-contrast, and choose ids by intensity"
            )
        for column, least in (("area", self.min_area), ("volume", self.min_volume), ("contrast", self.min_contrast)):
            if least is not None:
                is_kept &= rows[column] >= least
        if self.closed is not None:
            is_kept &= rows["closed"] == self.closed
        places = np.flatnonzero(is_kept)
        if self.largest is not None:
            places = np.sort(places[np.argsort(-rows["area"][places], kind="stable")[: self.largest]])
        return (rows if len(places) == len(rows) else keep_rows(rows, places)), pool

    def _given_ids(self) -> list[Any]:
        return np.ravel(np.asarray(self.ids, object)).tolist()

    @staticmethod
    def _refuse_missing(missing: list[int], objects: Objects) -> None:
        if missing:
            raise InputError(f"there is no {objects.noun} {missing[0]}; choose ids from the table")


def table_pieces(
    objects: Objects, rows: np.ndarray, pool: Pool, ras: bool = False, brief: bool = False
) -> Iterator[Columns]:
    """The table, in at least one piece. Triples are in z, y, x order, and positions in the result's coordinates."""
    columns_of = objects.describer(rows, pool, brief)
    release_freed_memory()
    id_type = id_type_of(rows)
    for start in range(0, max(len(rows), 1), PIECE_ROWS):
        part = slice(start, start + PIECE_ROWS)
        own = rows[part]
        centroids = coordinates_of(objects, objects.centroids(own))
        extents = ((own["high"] - own["low"]) * objects.spacing)[:, list(objects.orientation.inverse)]
        diameters = np.cbrt(6 / np.pi * own["volume"])
        yield {
            "id": own["id"].astype(id_type),
            "first_slice": own["low"][:, 0],
            "last_slice": own["high"][:, 0] - 1,
            **{name: own[name] for name in ("voxels", "area", "volume", "contrast", "closed")},
            "touches_border": ((own["low"] == 0) | (own["high"] == objects.shape)).any(axis=1),
            **by_axis("centroid_", centroids),
            **by_axis("extent_", extents),
            "equivalent_diameter": diameters,
            "sphericity": np.pi * diameters**2 / np.where(own["area"] > 0, own["area"], np.nan),
            **columns_of(part),
            **objects.geometry.world_columns(centroids, ras),
        }


def id_type_of(rows: np.ndarray) -> type[np.unsignedinteger]:
    return np.uint32 if rows["id"].max(initial=0) < 2**32 else np.uint64


def coordinates_of(objects: Objects, positions: np.ndarray) -> np.ndarray:
    """(n, 3) positions in voxels, with the swept axis first, as the result's z, y, x."""
    return objects.geometry.origin + positions[:, list(objects.orientation.inverse)] * objects.geometry.spacing


def by_axis(prefix: str, triples: np.ndarray) -> Columns:
    return {prefix + letter: column for letter, column in zip("zyx", triples.T, strict=True)}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

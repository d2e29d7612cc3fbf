"""The largest surfaces or regions of a result, as the report lists them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.execute.pool import Pool
from streamtrack.report.choice import around
from streamtrack.report.overlay import PALETTE
from streamtrack.report.stack import Plane, Stack

MOST_OBJECTS = 200
#: What has fewer voxels than a cube of 3 is a speck. Specks are counted, and not listed.
SPECK_VOXELS = 27
#: The columns to show where the table has them, each with the power of its unit of length.
MEASURES = {"phase": 0, "volume": 3, "area": 2, "sphericity": 0, "contrast": 0}
#: Why a followed object stops where it does. Its own edge needs no remark.
ENDINGS = {
    "mark": "ends at a mark",
    "faded": "partly on no edge",
    "limit": "still growing at the limit",
    "nothing": "no edge near the paint",
}


@dataclass(frozen=True)
class Listed:
    """One object. Indices are the stack's own, with the swept axis first.

    Attributes
    ----------
    row
        Its row of the result's table.
    followed
        Its entry in the provenance, if it was followed; else empty.
    centre
        The voxel at its centroid, which need not be one of its own.
    """

    row: dict[str, Any]
    followed: dict[str, Any]
    centre: tuple[int, ...]

    @property
    def id(self) -> int:
        return self.row["id"]

    @property
    def slices(self) -> slice:
        return slice(self.row["first_slice"], self.row["last_slice"] + 1)

    def surroundings(self, stack: Stack, side: int) -> Box:
        """A part of the slice through its centre, at most `side` voxels a side, which is likely to hold it."""
        extents = np.divide(stack.orientation.swept([self.row[f"extent_{name}"] for name in "zyx"]), stack.spacing)
        sides = np.clip(2 * extents[1:], side // 8, side).astype(int).tolist()
        return around(self.centre, (1, *sides), tuple(slice(0, size) for size in stack.shape))

    def remarks(self, first_slice: int) -> list[str]:
        """What else there is to say of it. `first_slice` is the input's number for the stack's first slice."""
        remarks = []
        if self.followed.get("doubtful"):
            remarks.append("doubtful")
        if self.row["touches_border"]:
            remarks.append("meets a face")
        if not self.row.get("closed", True):
            remarks.append("open")
        if self.followed.get("ended") in ENDINGS:
            remarks.append(ENDINGS[self.followed["ended"]])
        if "confidence" in self.followed:
            remarks.append(f"confidence {self.followed['confidence']:.0%}")
        if painted := self.followed.get("painted"):
            remarks.append(f"painted on {_ranges([first_slice + index for index in painted])}")
        if self.followed.get("paint_next") is not None:
            remarks.append(f"paint next on {self.followed['paint_next']}")
        return remarks


@dataclass(frozen=True)
class Listing:
    """The largest objects, largest first, of `total`. That many are `specks`."""

    objects: list[Listed]
    total: int = 0
    specks: int = 0

    @classmethod
    def of(cls, stack: Stack, pool: Pool) -> Self:
        if stack.id_variable is None:
            return cls([])
        from streamtrack.objects.opening import Reading, open_objects
        from streamtrack.objects.table import Criteria, table_pieces

        followed = {region["value"]: dict(region) for region in stack.result.provenance.regions or []}
        geometry = stack.result.geometry
        reading = Reading(spacing=geometry.spacing, unit=geometry.unit) if stack.label_file else None
        objects = open_objects(stack.label_file or stack.result, reading)
        rows, pool = Criteria().choose(objects, pool)
        is_speck = (rows["voxels"] < SPECK_VOXELS) & ~np.isin(rows["id"], np.array(list(followed), np.uint64))
        size = "volume" if stack.id_variable == "region" else "area"
        places = np.flatnonzero(~is_speck)
        largest = places[np.argsort(-rows[size][places], kind="stable")[:MOST_OBJECTS]]
        chosen = rows[np.sort(largest)]
        objects.add_sizes(chosen, pool)
        columns = next(table_pieces(objects, chosen, pool, brief=True))
        listed = []
        for at in np.argsort(-columns[size], kind="stable"):
            row = {name: column.item(at) for name, column in columns.items()}
            listed.append(Listed(row, followed.get(row["id"], {}), _centre(row, stack)))
        return cls(listed, len(rows), int(is_speck.sum()))

    @property
    def measures(self) -> list[str]:
        """The columns in which some object has a value."""
        return [name for name in MEASURES if any(not math.isnan(each.row.get(name, math.nan)) for each in self.objects)]

    def colours(self, spacing: Sequence[float]) -> list[int]:
        """An index into PALETTE for each object: its phase's, or that whose nearest earlier bearer is farthest away."""
        if "phase" in self.measures:
            return [(each.row["phase"] - 1) % len(PALETTE) for each in self.objects]
        centres = np.reshape([each.centre for each in self.objects], (-1, 3)) * spacing
        colours: list[int] = []
        for at, centre in enumerate(centres):
            nearest = np.full(len(PALETTE), np.inf)
            np.minimum.at(nearest, np.array(colours, int), np.linalg.norm(centres[:at] - centre, axis=1))
            colours.append(int(nearest.argmax()))
        return colours

    def best_planes(self, planes: Sequence[Plane]) -> dict[int, int]:
        """For each id that some plane holds, the position of the plane that holds most of it."""
        if not self.objects:
            return {}
        ids = np.sort(np.array([each.id for each in self.objects], planes[0].layers["ids"].dtype))
        pixels = np.array([_pixels_of(ids, plane.layers["ids"]) for plane in planes])
        return {int(id_): int(column.argmax()) for id_, column in zip(ids, pixels.T, strict=True) if column.any()}


def _centre(row: dict[str, Any], stack: Stack) -> tuple[int, ...]:
    geometry = stack.result.geometry
    centroid = np.subtract([row[f"centroid_{name}"] for name in "zyx"], geometry.origin) / geometry.spacing
    centre = np.clip(stack.orientation.swept(centroid.round().tolist()), 0, np.subtract(stack.shape, 1))
    return tuple(centre.astype(int).tolist())


def _pixels_of(ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many pixels have each of the sorted ids."""
    present = np.sort(labels[labels != 0])
    return np.searchsorted(present, ids, "right") - np.searchsorted(present, ids, "left")


def _ranges(indices: Sequence[int]) -> str:
    """Rising numbers as text, such as "3, 7 to 9"."""
    runs = np.split(np.array(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
    return ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs)

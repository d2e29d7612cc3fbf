"""How a result was made: the `streamtrack` attribute of its store and of its Dataset."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NotRequired, Self, TypedDict

import numba
import numpy as np

import streamtrack
from streamtrack.core.geometry import Geometry
from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.method.calibration import Calibration

#: Format 2 added the checksums of the inventory and the `component` coordinate.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class InputRecord:
    """What a result was made from.

    Attributes
    ----------
    name
        The path or URL without credentials, "array" or "stream".
    shape
        Of the selected part, in z, y, x order.
    fingerprint
        A digest that changes when the data does.
    selection
        The channel, crop and so on, as `Selection.to_dict` gives them.
    """

    name: str
    shape: list[int] | None = None
    fingerprint: str | None = None
    selection: dict[str, Any] = field(default_factory=dict)


class FollowedRegion(TypedDict):
    value: int
    box: list[list[int]]  # start and stop, along z, y and x
    painted: list[int]  # slices
    contrast: float | None
    # The verdict, which results of format 1 lack.
    ended: NotRequired[str]
    confidence: NotRequired[float]
    doubtful: NotRequired[bool]
    paint_next: NotRequired[int | None]  # a slice of the uncropped input


def _versions() -> dict[str, str]:
    return {"streamtrack": streamtrack.__version__, "numpy": np.__version__, "numba": numba.__version__}


@dataclass(frozen=True)
class Provenance:
    """All that is known of a result but its voxels. Triples are in z, y, x order.

    Attributes
    ----------
    kind
        The function that made it, such as "track".
    axis
        The swept axis.
    settings
        The options that decided the result, as JSON.
    fields
        The variables that were asked for beside the usual ones.
    initial
        A digest of the mask that started the first slice.
    surfaces
        The number of surface ids, if they were asked for.
    regions
        The objects of a result of `follow`.
    details
        What only one kind of result records, as JSON. Its keys are stored beside the others.
    """

    kind: str
    input: InputRecord
    geometry: Geometry
    axis: str = "z"
    settings: dict[str, Any] = field(default_factory=dict)
    calibration: Calibration | None = None
    fields: tuple[str, ...] = ()
    initial: str | None = None
    surfaces: int | None = None
    regions: list[FollowedRegion] | None = None
    details: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION
    versions: dict[str, str] = field(default_factory=_versions)

    @property
    def orientation(self) -> Orientation:
        return Orientation(self.axis)

    def to_dict(self) -> dict[str, Any]:
        optional = {"surfaces": self.surfaces, "regions": self.regions}
        return {
            "format_version": self.format_version,
            "kind": self.kind,
            "axis": self.axis,
            "input": asdict(self.input),
            "settings": {name: list(value) if type(value) is tuple else value for name, value in self.settings.items()},
            "calibration": self.calibration and self.calibration.to_dict(),
            "fields": list(self.fields),
            "initial": self.initial,
            **{name: value for name, value in optional.items() if value is not None},
            **self.details,
            "geometry": self.geometry.to_dict(),
            "versions": self.versions,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The provenance in a `streamtrack` attribute of this format or an earlier one."""
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"the result has format {stored['format_version']}; read it with a newer streamtrack")
        known = {each.name for each in fields(cls)}
        values = {name: value for name, value in stored.items() if name in known}
        values["input"] = InputRecord(**stored["input"])
        values["geometry"] = Geometry.from_dict(stored["geometry"])
        values["calibration"] = stored["calibration"] and Calibration.from_dict(stored["calibration"])
        values["fields"] = tuple(stored.get("fields", ()))
        values["details"] = {name: value for name, value in stored.items() if name not in known}
        return cls(**values)

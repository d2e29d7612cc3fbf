"""NRRD, with the header attached or apart, raw or compressed."""

import math
import posixpath
from dataclasses import replace
from typing import Any

import nrrd
import numpy as np

from streamtrack.core.geometry import Axis, convert, length_unit
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.raw import RawReader
from streamtrack.io.selection import Selection

_COMPRESSIONS = {"raw": None, "gzip": "gz", "gz": "gz", "bzip2": "bz2", "bz2": "bz2"}
_AXIS_FIELDS = ("kinds", "spacedirections", "spacings", "axismins", "units", "centerings")
_SPATIAL_KINDS = ("domain", "space", "???", "none")

#: The signs that take each anatomical space, by its initials, to RAS. ITK and 3D Slicer take any other for LPS.
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "dataset", "level")
    with location.open() as file:
        # pynrrd would drop the micro sign of "µm" from bytes, which leaves metres.
        lines = (line.decode(errors="replace") for line in iter(file.readline, b""))
        # The format allows each field's name with or without its spaces.
        fields = {key.replace(" ", ""): value for key, value in nrrd.read_header(lines).items()}
        start = file.tell()
    if absent := [key for key in ("type", "sizes", "encoding") if key not in fields]:
        raise InputError(f"{location.name} is truncated or damaged: its header has no {absent[0]}")
    if fields["encoding"] not in _COMPRESSIONS or fields.get("lineskip") or "%" in fields.get("datafile", ""):
        raise InputError(f"{location.name} holds text, or is split over many files; save it as one raw or gzip NRRD")
    data = location
    if "datafile" in fields:
        data = location.parent / posixpath.normpath(fields["datafile"])
        start = 0
    shape = fields["sizes"].tolist()[::-1]
    dtype = nrrd.reader._determine_datatype(fields)
    axes, position = _place(fields)
    skip = fields.get("byteskip", 0)
    if compression := _COMPRESSIONS[fields["encoding"]]:
        if skip < 0:
            raise InputError(f"{location.name} is compressed and has a byte skip of -1; save it again without one")
        reader = RawReader(data, shape, dtype, axes[::-1], skip, compression, start)
    else:
        # A skip of -1 says that the data ends with the file.
        offset = start + skip if skip >= 0 else max(data.size() - math.prod(shape) * dtype.itemsize, start)
        reader = RawReader(data, shape, dtype, axes[::-1], offset)
    reader.name = location.name
    reader.locations = (location, data)
    reader.position = position
    return reader


def _place(fields: dict[str, Any]) -> tuple[list[Axis], list[float] | None]:
    """The axes, fastest first, and the first voxel's position in RAS millimetres if the file has a space."""
    space = fields.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    units = [length_unit(name) for name in fields.get("spaceunits", [None] * 3)[:3]]
    unit = units[0]
    factors = [convert(1.0, own_unit, unit) for own_unit in units]
    to_ras = np.multiply(_TO_RAS.get(initials[:3], _TO_RAS["lps"])[: len(factors)], factors)

    def in_ras(vector: Any) -> np.ndarray:
        """A vector of any length as one of three numbers. A fourth is time."""
        part = np.asarray(vector)[: len(to_ras)]
        return np.pad(part * to_ras[: len(part)], (0, 3 - len(part)))

    origin = in_ras(fields.get("spaceorigin", [0]))
    letters = iter("xyz")
    axes = []
    for dim in range(len(fields["sizes"])):
        stated = {key: fields[key][dim] for key in _AXIS_FIELDS if key in fields}
        kind = stated.get("kinds") or "domain"
        direction = stated.get("spacedirections")
        has_direction = direction is not None and np.isfinite(direction).all()
        if kind not in _SPATIAL_KINDS or ("spacedirections" in fields and not has_direction):
            axes.append(Axis("t" if kind == "time" else "c"))
        elif has_direction:
            axes.append(Axis.oriented(next(letters, "?"), in_ras(direction), origin, unit))
        else:
            axes.append(_plain_axis(next(letters, "?"), stated))
    if any(axis.name == "?" for axis in axes):  # four axes that all claim to be space
        axes = [replace(axis, name="?") for axis in axes]
    return axes, (origin * convert(1.0, unit, "millimeter")).tolist() if "spacedirections" in fields else None


def _plain_axis(letter: str, stated: dict[str, Any]) -> Axis:
    """An axis without a direction. Its minimum is the edge of the first voxel, unless samples are called nodes."""
    step = float(stated.get("spacings", math.nan))
    is_node = stated.get("centerings") == "node"
    first = float(stated.get("axismins", math.nan)) + (0 if is_node else step / 2)
    return Axis(letter, step, first, length_unit(stated.get("units")))

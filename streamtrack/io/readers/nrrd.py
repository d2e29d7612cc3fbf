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
_SPATIAL_KINDS = ("domain", "space", "???", "none")

#: The signs that take each anatomical space, by its initials, to RAS.
_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "dataset", "level")
    with location.open() as file:
        # The format allows each field's name with or without its spaces.
        fields = {key.replace(" ", ""): value for key, value in nrrd.read_header(file).items()}
        start = file.tell()
    if absent := [key for key in ("type", "sizes", "encoding") if key not in fields]:
        raise InputError(f"{location.name} is truncated or damaged: its header has no {absent[0]}")
    if fields["encoding"] not in _COMPRESSIONS or fields.get("lineskip") or "%" in fields.get("datafile", ""):
        raise InputError(f"{location.name} holds text, or is split over many files; save it as one raw or gzip NRRD")
    data = location
    if "datafile" in fields:
        data, start = location.parent / posixpath.normpath(fields["datafile"]), 0
    shape, dtype = fields["sizes"].tolist()[::-1], nrrd.reader._determine_datatype(fields)
    axes, position = _place(fields)
    skip = fields.get("byteskip", 0)
    if compression := _COMPRESSIONS[fields["encoding"]]:
        reader = RawReader(data, shape, dtype, axes[::-1], max(skip, 0), compression, start)
    else:
        # A skip of -1 says that the data ends with the file.
        offset = start + skip if skip >= 0 else max(data.size() - math.prod(shape) * dtype.itemsize, start)
        reader = RawReader(data, shape, dtype, axes[::-1], offset)
    reader.name, reader.position = location.name, position
    return reader


def _place(fields: dict[str, Any]) -> tuple[list[Axis], list[float] | None]:
    """The axes, fastest first, and the first voxel's position if the file's space is an anatomical one."""
    space = fields.get("space", "").lower()
    signs = _TO_RAS.get("".join(word[0] for word in space.split("-")) if "-" in space else space)
    unit = length_unit(fields.get("spaceunits", [None])[0])
    origin = np.asarray(fields.get("spaceorigin", np.zeros(fields.get("spacedimension", 3)))) * (signs or 1)
    letters, axes = iter("xyz"), []
    for dim in range(len(fields["sizes"])):
        kind, direction, step, first, own_unit = (
            fields[key][dim] if key in fields else None
            for key in ("kinds", "spacedirections", "spacings", "axismins", "units")
        )
        has_direction = direction is not None and np.isfinite(direction).all()
        if (kind or "domain") not in _SPATIAL_KINDS or ("spacedirections" in fields and not has_direction):
            axes.append(Axis("t" if kind == "time" else "c"))
        elif has_direction:
            axes.append(Axis.oriented(next(letters, "?"), np.asarray(direction) * (signs or 1), origin, unit))
        else:
            axes.append(Axis(next(letters, "?"), step and abs(float(step)), float(first or 0), length_unit(own_unit)))
    if any(axis.name == "?" for axis in axes):  # four axes that all claim to be space
        axes = [replace(axis, name="?") for axis in axes]
    return axes, (origin * convert(1.0, unit, "millimeter")).tolist() if signs else None

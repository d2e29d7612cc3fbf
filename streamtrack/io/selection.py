"""Which part of an input to read. Light to import, so that the CLI can check options at once."""

import operator
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from streamtrack.core.boxes import Box, whole
from streamtrack.core.locations import is_url, name_of
from streamtrack.errors import InputError

#: How many choices an error lists.
_LISTED = 20


@dataclass(frozen=True)
class Selection:
    """The choices that turn a file into one z, y, x volume.

    Attributes
    ----------
    channel
        A channel's index, from 0, or its name.
    time
        A time point's index, from 0.
    dataset
        The array of an HDF5 file or zarr group, the image of a TIFF file, or the series of a DICOM folder.
    level
        The level of a pyramid. 0, the finest, is the default.
    crop
        Voxel ranges in z, y, x order: three slices, three (start, stop) pairs, or text such as ``"10:50,:,0:200"``.
    mask
        A path or array, of the uncropped volume's shape or one slice's, that is 0 where the data is missing.
    nodata
        The intensity that marks missing data.
    dims
        One letter for each stored dimension, slowest first, from z, y, x, c and t. Overrides the file's names.
    """

    channel: int | str | None = None
    time: int | str | None = None
    dataset: int | str | None = None
    level: int | str | None = None
    crop: Any = None
    mask: Any = None
    nodata: float | None = None
    dims: str | None = None

    def __post_init__(self) -> None:
        if self.crop is not None:
            object.__setattr__(self, "crop", _parse_crop(self.crop))
        if self.nodata is not None and not isinstance(self.nodata, Real):
            raise InputError(f"nodata is {self.nodata!r}; give the number that marks missing data")
        if self.dims is not None and not (
            isinstance(self.dims, str) and re.fullmatch(r"(?!.*(.).*\1)[zyxct]+", self.dims)
        ):
            raise InputError(f"dims is {self.dims!r}; give one letter of z, y, x, c and t a dimension, as in 'czyx'")

    def box(self, shape: Sequence[int]) -> Box:
        """The crop as a box in a volume of this shape."""
        if self.crop is None:
            return whole(shape)
        box = []
        for letter, (start, stop), size in zip("zyx", self.crop, shape, strict=True):
            part = range(size)[start:stop]
            if not part or any(abs(bound or 0) > size for bound in (start, stop)):
                given = f"{start or 0}:{'' if stop is None else stop}"
                raise InputError(f"crop is {given} along {letter}; give a range within 0:{size} that is not empty")
            box.append(slice(part.start, part.stop))
        return tuple(box)

    def expect_one(self, where: str, *options: str) -> None:
        """Refuse these options for an input that has only one of each, rather than ignore them."""
        for option in options:
            if str(getattr(self, option)) not in ("None", "0"):
                raise InputError(f"{where} has no {option} {str(getattr(self, option))!r}; leave out --{option}")

    def to_dict(self) -> dict[str, Any]:
        """The choices as JSON, with no credentials and no voxels."""
        values = {field.name: _plain(getattr(self, field.name)) for field in fields(self)}
        if self.crop is not None:
            values["crop"] = [list(part) for part in self.crop]
        if self.mask is not None:
            values["mask"] = _mask_name(self.mask)
        return values

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `to_dict`, except that a mask given as an array is left out."""
        return cls(**values | {"mask": None if values.get("mask") == "array" else values.get("mask")})


def choose(option: str, wanted: object, names: Sequence[str], where: str, *, numbered: bool = True) -> int:
    """The position of the wanted one among a file's alternatives, by name or, if they are `numbered`, by index."""
    if wanted is None and len(names) == 1:
        return 0
    text = str(wanted)
    if numbered and text.isdecimal() and int(text) < len(names):
        return int(text)
    if wanted is not None and names.count(text) == 1:
        return names.index(text)
    choices = [f"{i} ({name})" if name else str(i) for i, name in enumerate(names)] if numbered else names
    problem = f"has more than one {option}" if wanted is None else f"has no {option} {text!r}"
    raise InputError(f"{where} {problem}; give --{option} as one of: {listing(choices)}")


def listing(names: Sequence[str]) -> str:
    """Names for one line of an error."""
    shown = names if len(names) <= _LISTED else [*names[: _LISTED - 1], "...", names[-1]]
    return ", ".join(name if name.isprintable() else repr(name) for name in shown)


def _mask_name(mask: Any) -> str:
    if not isinstance(mask, str | os.PathLike):
        return "array"
    return name_of(mask) if is_url(mask) else str(Path(mask).expanduser().absolute())


def _plain(value: Any) -> Any:
    """A numpy number as a Python one. JSON has no NaN or infinity, and as nodata they select nothing new."""
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value) if abs(float(value)) < float("inf") else None
    return value


def _parse_crop(crop: Any) -> tuple[tuple[int | None, ...], ...]:
    try:
        parts = tuple(_parse_range(part) for part in (crop.split(",") if isinstance(crop, str) else crop))
    except (TypeError, ValueError):
        parts = ()
    if len(parts) != 3:
        raise InputError(f"crop is {crop!r}; give three ranges of voxels in z, y, x order, as in 10:50,:,0:200")
    return parts


def _parse_range(part: Any) -> tuple[int | None, ...]:
    if isinstance(part, str):
        part = [int(bound) if bound.strip() else None for bound in part.split(":")]
    elif isinstance(part, slice) and part.step in (None, 1):
        part = part.start, part.stop
    start, stop = part
    return tuple(None if bound is None else operator.index(bound) for bound in (start, stop))

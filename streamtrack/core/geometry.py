"""Where a volume's voxels lie, and in which unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamtrack.errors import InputError

#: Units of length, under their OME-Zarr names: the size in millimetres, and the other spellings that files use.
_UNITS = {
    "picometer": (1e-9, "pm"),
    "angstrom": (1e-7, "å a"),
    "nanometer": (1e-6, "nm"),
    "micrometer": (1e-3, "um \N{GREEK SMALL LETTER MU}m \\u00b5m micron"),
    "millimeter": (1.0, "mm"),
    "centimeter": (10.0, "cm"),
    "inch": (25.4, "in inches"),
    "meter": (1e3, "m"),
    "kilometer": (1e6, "km"),
}
MILLIMETRES = {name: size for name, (size, _) in _UNITS.items()}
_SPELLINGS = {word: name for name, (_, others) in _UNITS.items() for word in (name, *others.split())}


def length_unit(text: object) -> str | None:
    """The OME-Zarr name of a unit as a file spells it, or None if it is not a known length."""
    word = str(text).strip().casefold().replace("metre", "meter")
    return _SPELLINGS.get(word) or _SPELLINGS.get(word.removesuffix("s"))


def convert(length: float, unit: str | None, target: str | None) -> float:
    """A length in another unit; as it is, if either unit is unknown."""
    return length * (MILLIMETRES[unit] / MILLIMETRES[target]) if unit and target else length


def decimal(value: float) -> float:
    """The decimal that a header's single-precision number stands for: 0.88, not 0.8799999952."""
    return float(str(np.float32(value)))


@dataclass(frozen=True)
class Axis:
    """What a file says of one of its dimensions.

    Attributes
    ----------
    name
        One of z, y, x, c (channel) and t (time), or ? where the file leaves it open.
    step, origin, unit
        The distance between voxels, if stated, and the first voxel's coordinate, both in `unit`.
    direction
        One step along the axis, in RAS millimetres, for formats that place the volume in a scanner.
    labels
        The names of channels.
    fault
        Why the axis has no single step, though the file gives coordinates for it.
    """

    name: str
    step: float | None = None
    origin: float = 0.0
    unit: str | None = None
    direction: tuple[float, ...] | None = None
    labels: tuple[str, ...] = ()
    fault: str | None = None

    @classmethod
    def oriented(cls, name: str, direction: np.ndarray, position: np.ndarray, unit: str | None) -> Self:
        """An axis that advances by the vector `direction` from a first voxel at `position`, both RAS and in `unit`.

        Its coordinate is measured along the axis itself, so it grows with the index and is the same in RAS and LPS.
        """
        step = float(np.linalg.norm(direction))
        if not 0 < step < math.inf:
            return cls(name)
        in_millimetres = direction * convert(1.0, unit, "millimeter")
        return cls(name, step, float(position @ direction) / step, unit, tuple(in_millimetres.tolist()))


@dataclass(frozen=True)
class Geometry:
    """The position of a volume's voxel centres. Triples are in z, y, x order.

    Attributes
    ----------
    spacing, origin
        Voxel `i` of an axis has the coordinate ``origin + i * spacing``.
    unit
        The OME-Zarr name of the unit of all three axes, or None if the file gives none.
    assumed
        The letters of the axes whose spacing is unknown and was taken as 1.
    affine
        The 4 x 4 matrix from a (z, y, x) index to RAS millimetres, if the file places the volume in a scanner.
    """

    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    unit: str | None = None
    assumed: str = ""
    affine: np.ndarray | None = None

    @property
    def spacing_known(self) -> bool:
        return not self.assumed

    @classmethod
    def from_axes(cls, axes: Sequence[Axis], position: Sequence[float] | None) -> Self:
        """Bring a file's z, y and x axes to one unit, that of x. `position` is the first voxel's, in RAS mm."""
        unit = next((axis.unit for axis in reversed(axes) if axis.unit), None)
        spacing, origin, assumed = [], [], ""
        for letter, axis in zip("zyx", axes, strict=True):
            factor = convert(1.0, axis.unit, unit)
            step = axis.step or 0.0
            if not 0 < step < math.inf:
                assumed += letter
            # Twelve digits drop the rounding of unit factors and differences, which would tell formats apart.
            spacing.append(1.0 if letter in assumed else float(f"{step * factor:.12g}"))
            origin.append(float(f"{axis.origin * factor:.12g}") + 0.0 if math.isfinite(axis.origin) else 0.0)
        affine = None
        directions = [axis.direction for axis in axes if axis.direction]
        if position is not None and len(directions) == 3:
            affine = np.vstack([np.column_stack([*directions, position]), [0, 0, 0, 1]])
        return cls(tuple(spacing), tuple(origin), unit, assumed, affine)

    def with_spacing(self, spacing: Sequence[float]) -> Self:
        """The geometry with a spacing that the user states. The affine stays, so that exports overlay the input."""
        try:
            steps = tuple(float(step) for step in spacing)
        except (TypeError, ValueError):
            steps = ()
        if isinstance(spacing, str) or len(steps) != 3 or not all(0 < step < math.inf for step in steps):
            raise InputError(f"spacing is {spacing!r}; give three positive numbers, in z, y, x order")
        return replace(self, spacing=steps, assumed="")

    def starting_at(self, index: Sequence[int]) -> Self:
        """The geometry of a crop whose first voxel is `index`."""
        origin = tuple(at + i * step for at, i, step in zip(self.origin, index, self.spacing, strict=True))
        if self.affine is None:
            return replace(self, origin=origin)
        return replace(self, origin=origin, affine=np.column_stack([self.affine[:, :3], self.affine @ [*index, 1]]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "spacing": list(self.spacing),
            "origin": list(self.origin),
            "unit": self.unit,
            "spacing_known": self.spacing_known,
            "assumed": self.assumed,
            "affine": None if self.affine is None else self.affine.tolist(),
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        affine = None if values["affine"] is None else np.array(values["affine"], float)
        return cls(tuple(values["spacing"]), tuple(values["origin"]), values["unit"], values["assumed"], affine)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.to_dict() == other.to_dict()

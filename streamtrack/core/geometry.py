"""Where a volume's voxels lie, and in which unit."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from streamtrack.errors import InputError

#: Units of length, under their OME-Zarr names: the size in millimetres, and the other spellings that files use.
_UNITS = {
    "picometer": (1e-9, "pm"),
    "angstrom": (1e-7, "å a ångström"),
    "nanometer": (1e-6, "nm"),
    "micrometer": (1e-3, "um \N{GREEK SMALL LETTER MU}m \N{REPLACEMENT CHARACTER}m micron"),
    "millimeter": (1.0, "mm"),
    "centimeter": (10.0, "cm"),
    "inch": (25.4, "in inches"),
    "meter": (1e3, "m"),
    "kilometer": (1e6, "km"),
}
MILLIMETRES = {name: size for name, (size, _) in _UNITS.items()}
_SPELLINGS = {word: name for name, (_, others) in _UNITS.items() for word in (name, *others.split())}

#: DICOM and ITK count x and y toward the left and the back (LPS), and NIfTI toward the right and the front (RAS).
RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])

#: NIfTI's code for a matrix that leads to the scanner's own coordinates.
NIFTI_SCANNER = 1

#: The sine of the least tilt that is not rounding in a header.
_LEAST_SHEAR = 1e-3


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
        The distance between voxels, if stated, and the first voxel's coordinate, both in `unit`. The step is
        negative where the coordinate falls with the index.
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
class NiftiForms:
    """What a NIfTI header says beside its best matrix. Programs differ in which they use, so exports repeat it all.

    Attributes
    ----------
    qform_code, sform_code
        The space that each matrix leads to; 0 if it is absent.
    qform
        The rows of the 4 x 4 matrix from a (z, y, x) index to RAS millimetres that the quaternion gives.
    unit
        The header's unit of length.
    """

    qform_code: int
    sform_code: int
    qform: list[list[float]]
    unit: str | None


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
    falling
        The letters of the axes whose coordinate in the file falls with the index. Ours is its negative.
    nifti
        The rest of a NIfTI input's placement.
    """

    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    unit: str | None = None
    assumed: str = ""
    affine: np.ndarray | None = None
    falling: str = ""
    nifti: NiftiForms | None = None

    @property
    def spacing_known(self) -> bool:
        return not self.assumed

    @classmethod
    def from_axes(cls, axes: Sequence[Axis], position: Sequence[float] | None) -> Self:
        """Bring a file's z, y and x axes to one unit, that of x. `position` is the first voxel's, in RAS mm."""
        unit = next((axis.unit for axis in reversed(axes) if axis.unit), None)
        affine = None
        directions = [axis.direction for axis in axes if axis.direction]
        if position is not None and len(directions) == 3:
            affine = np.vstack([np.column_stack([*directions, position]), [0, 0, 0, 1]])
            axes = _unsheared(axes, affine)
        spacing = []
        origin = []
        assumed = ""
        falling = ""
        for letter, axis in zip("zyx", axes, strict=True):
            factor = convert(1.0, axis.unit, unit)
            step = (axis.step or 0.0) * factor
            first = axis.origin * factor if math.isfinite(axis.origin) else 0.0
            if not 0 < abs(step) < math.inf:
                assumed += letter
                step = 1.0
            if step < 0:
                falling += letter
                first = -first
            spacing.append(_rounded(abs(step)))
            origin.append(_rounded(first))
        return cls(tuple(spacing), tuple(origin), unit, assumed, affine, falling)

    def with_spacing(self, spacing: Sequence[float]) -> Self:
        """The geometry with a spacing that the user states. The affine stays, so that exports overlay the input."""
        try:
            steps = tuple(float(step) for step in spacing)
        except (TypeError, ValueError):
            steps = ()
        if isinstance(spacing, str) or len(steps) != 3 or not all(0 < step < math.inf for step in steps):
            raise InputError(f"spacing is {spacing!r}; give three positive numbers, in z, y, x order")
        return replace(self, spacing=steps, assumed="")

    def stated(self, spacing: Sequence[float] | None, unit: str | None) -> Self:
        """The geometry with what the user states: a spacing, its unit, or the unit that a file leaves out."""
        geometry = self if spacing is None else self.with_spacing(spacing)
        if unit is None:
            return geometry
        name = length_unit(unit)
        if name is None:
            raise InputError(f"unit is {unit!r}; give nm, um, mm or another of {', '.join(MILLIMETRES)}")
        if geometry.assumed:
            raise InputError(f"the input has no spacing along {', '.join(self.assumed)}; give --spacing with --unit")
        if spacing is None and self.unit not in (None, name):
            raise InputError(f"the input's spacing is in {self.unit}s; leave out --unit, or give --spacing too")
        origin = tuple(_rounded(convert(first, self.unit, name)) for first in self.origin)
        return replace(geometry, origin=origin, unit=name)

    def starting_at(self, index: Sequence[int]) -> Self:
        """The geometry of a crop whose first voxel is `index`."""
        origin = tuple(at + i * step for at, i, step in zip(self.origin, index, self.spacing, strict=True))
        affine = None if self.affine is None else _shifted(self.affine, index)
        nifti = self.nifti and replace(self.nifti, qform=_shifted(np.array(self.nifti.qform), index).tolist())
        return replace(self, origin=origin, affine=affine, nifti=nifti)

    def frame(self, ras: bool = False) -> str | None:
        """The name of the coordinates that `placement` leads to: "LPS", "RAS", or None for the volume's own."""
        if self.affine is not None:
            return "RAS" if ras else "LPS"
        if ras:
            raise InputError("the input gave no scanner coordinates; leave out --ras (ras=True)")
        return None

    def placement(self, ras: bool = False) -> np.ndarray:
        """The 3 x 4 matrix from a (z, y, x) index to x, y, z: a scanner's millimetres, or else the volume's own."""
        if self.frame(ras) is None:
            return np.column_stack([np.diag(self.spacing), self.origin])[::-1]
        affine = np.asarray(self.affine)
        if ras:
            return affine[:3]
        # ITK and 3D Slicer, whose frame LPS is, pass over an sform that leads to a template.
        if self.nifti and self.nifti.qform_code and self.nifti.sform_code != NIFTI_SCANNER:
            affine = np.array(self.nifti.qform)
        return affine[:3] * RAS_TO_LPS[:, None]

    def world_columns(self, coordinates: np.ndarray, ras: bool = False) -> dict[str, np.ndarray]:
        """Points, given as (n, 3) z, y, x coordinates, as a table's lps_x, lps_y and lps_z; none without a scanner."""
        frame = self.frame(ras)
        if frame is None:
            return {}
        matrix = self.placement(ras)
        world = ((coordinates - self.origin) / self.spacing) @ matrix[:, :3].T + matrix[:, 3]
        return {f"{frame.lower()}_{letter}": column for letter, column in zip("xyz", world.T, strict=True)}

    def to_dict(self) -> dict[str, Any]:
        values = {
            "spacing": list(self.spacing),
            "origin": list(self.origin),
            "unit": self.unit,
            "spacing_known": self.spacing_known,
            "assumed": self.assumed,
            "affine": None if self.affine is None else self.affine.tolist(),
        }
        optional = {"falling": self.falling, "nifti": self.nifti and asdict(self.nifti)}
        return values | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(
            spacing=tuple(values["spacing"]),
            origin=tuple(values["origin"]),
            unit=values["unit"],
            assumed=values["assumed"],
            affine=None if values["affine"] is None else np.array(values["affine"], float),
            falling=values.get("falling", ""),
            nifti=NiftiForms(**values["nifti"]) if "nifti" in values else None,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.to_dict() == other.to_dict()


def _rounded(value: float) -> float:
    """Twelve digits drop the rounding of unit factors and differences, which would tell formats apart."""
    return float(f"{value:.12g}") + 0.0


def _shifted(affine: np.ndarray, index: Sequence[int]) -> np.ndarray:
    return np.column_stack([affine[:, :3], affine @ [*index, 1]])


def _unsheared(axes: Sequence[Axis], affine: np.ndarray) -> list[Axis]:
    """The z, y, x axes, with a slanted step replaced by the distance between its rows or planes (Gram-Schmidt).

    The product of the steps is then a voxel's volume, also in a scan from a tilted gantry.
    """
    steps = affine[:3, [2, 1, 0]]
    basis, triangle = np.linalg.qr(steps)
    upright = list(axes)
    for column, axis in enumerate(reversed(axes)):
        if np.linalg.norm(triangle[:column, column]) > _LEAST_SHEAR * np.linalg.norm(steps[:, column]):
            height = triangle[column, column]
            first = np.sign(height) * (basis[:, column] @ affine[:3, 3])
            scale = convert(1.0, "millimeter", axis.unit)
            upright[2 - column] = replace(axis, step=decimal(abs(height) * scale), origin=decimal(first * scale))
    return upright

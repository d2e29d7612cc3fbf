"""What a user may ask of the method. Light to import, so that the CLI can check options at once."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from streamtrack.errors import InputError

Feature = Literal["step", "bright-line", "dark-line"]
Prior = Literal["surface", "proximity", "none"]

#: Optional float32 outputs of the sweep, with their number of vector components (0 for a scalar).
FIELDS = {"evidence": 0, "probability": 0, "displacement": 3, "normal": 3, "offset": 0}


@dataclass(frozen=True)
class Settings:
    """Every choice that can change a result. Triples have the swept axis first.

    Attributes
    ----------
    spacing
        Voxel size along each axis.
    sigma
        Filter scale along each axis, in the units of `spacing`. None chooses it from the data.
    noise
        Standard deviation of white voxel noise, in intensity units. None measures the noise.
    feature
        Steps between regions, or thin bright or dark walls.
    strength
        Keep only edges whose response is at least this many noise deviations.
    contrast
        Keep only edges at least this high, in intensity units. None leaves out texture, by the calibration's levels.
    births
        Whether a contour may start with no support from the previous slice.
    prior
        What the previous slice contributes: contours moved along the surface, contours left in place, or nothing.
    relax
        Whether the dictionary refines the evidential field.
    """

    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    sigma: tuple[float, ...] | None = None
    noise: float | None = None
    feature: Feature = "step"
    strength: float = 0.0
    contrast: float | None = None
    births: bool = True
    prior: Prior = "surface"
    relax: bool = True

    def __post_init__(self) -> None:
        if len(self.spacing) != 3 or not all(0 < step < math.inf for step in self.spacing):
            raise InputError(f"spacing is {self.spacing}; give three positive numbers, in z, y, x order")
        if self.sigma is not None and (len(self.sigma) != 3 or not all(0 <= s < math.inf for s in self.sigma)):
            raise InputError(f"sigma is {self.sigma}; give one number, or three in z, y, x order, none below 0")
        if self.noise is not None and not 0 < self.noise < math.inf:
            raise InputError(f"noise is {self.noise}; give a positive number, or leave it out to have it measured")
        for name, least in (("strength", self.strength), ("contrast", self.contrast or 0)):
            if not 0 <= least < math.inf:
                raise InputError(f"{name} is {least}; give a number that is 0 or more")
        for name, choice, choices in (("feature", self.feature, Feature), ("prior", self.prior, Prior)):
            if choice not in get_args(choices):
                raise InputError(f"{name} is {choice!r}; choose one of {', '.join(get_args(choices))}")

"""Settings and calibration together: all that decides a result, and how far it looks."""

from collections.abc import Collection
from dataclasses import dataclass

from streamtrack.errors import InputError
from streamtrack.method import crests, evidence, relax, survey
from streamtrack.method.calibration import Calibration
from streamtrack.method.settings import FIELDS, Settings
from streamtrack.method.shading import shading_radius
from streamtrack.method.taps import radius_of

#: The widest filter, in voxels. Structure on a larger scale is better tracked in a downsampled stack.
LARGEST_SIGMA = 32


@dataclass(frozen=True)
class Model:
    """A tracker that is ready to run. A sigma in the settings overrides the calibration's."""

    settings: Settings
    calibration: Calibration

    def __post_init__(self) -> None:
        in_voxels(self.sigma, self.settings.spacing)

    @property
    def sigma(self) -> tuple[float, ...]:
        """The filter scale in the units of the spacing."""
        return self.settings.sigma or self.calibration.sigma

    @property
    def voxel_sigmas(self) -> tuple[float, ...]:
        return in_voxels(self.sigma, self.settings.spacing)

    @property
    def halo(self) -> tuple[int, int, int]:
        """Input voxels needed on each side of a voxel for its measurements to be exact."""
        along_z, along_y, along_x = (radius_of(sigma) + 1 for sigma in self.voxel_sigmas)
        to_shading = survey.CELL // 2 + shading_radius(max(self.voxel_sigmas[1:])) + 1  # 1 for spike removal
        return along_z, along_y + to_shading, along_x + to_shading

    @property
    def reach(self) -> int:
        """Pixels over which a label depends on its slice's measurements and on the previous slice's labels."""
        return evidence.REACH + relax.REACH

    def working_bytes(self, height: int, width: int, fields: Collection[str] = ()) -> int:
        """Memory that filtering and sweeping slices of that size takes, the caller's input apart."""
        ring = (2 * self.halo[0] - 1) * 5  # float32 voxels and their missing flags
        planes = 9 * 4
        sparse = crests.CREST.itemsize  # three lists, if a third of all pixels are crests
        outputs = 2 * (2 + sum(4 * max(FIELDS[name], 1) for name in fields if name in FIELDS))
        return height * width * (ring + planes + sparse + outputs)


def in_voxels(sigma: tuple[float, ...], spacing: tuple[float, ...]) -> tuple[float, ...]:
    """A physical scale in voxels along each axis."""
    sigmas = tuple(round(scale / step, 6) for scale, step in zip(sigma, spacing, strict=True))
    if max(sigmas) > LARGEST_SIGMA:
        raise InputError(
            f"sigma is {max(sigmas):.3g} voxels, and at most {LARGEST_SIGMA} are allowed; "
            f"give it in the units of the spacing, {spacing}, or track a downsampled stack"
        )
    return sigmas

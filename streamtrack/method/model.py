"""Settings and calibration together: all that decides a result, and how far it looks."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from streamtrack.errors import InputError
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect import local_noise as survey
from streamtrack.method.detect.background import shading_radius
from streamtrack.method.detect.candidates import ALL_ROWS, PLAIN_ROWS
from streamtrack.method.detect.gaussian import GROUP
from streamtrack.method.detect.snr import AT_WEAK_SHARES
from streamtrack.method.detect.taps import radius_of
from streamtrack.method.settings import Settings
from streamtrack.method.track import evidence, relax
from streamtrack.method.track import hysteresis as extension

#: The widest filter, in voxels. Structure on a larger scale is better tracked in a downsampled stack.
LARGEST_SIGMA = 32
#: Voxels that are filtered together, within these least and most slices.
BATCH_VOXELS, BATCH_SLICES = 2**25, (8, 32)
#: For estimates of memory: rows of strips for each row of a slice, and generous shares of pixels that are crests.
STRIP_EXCESS = 7 / 6
CRESTS_IN_NOISE, CRESTS_A_CLEAR_ONE = (0.005, 0.03), 2  # the first for each of strength.WEAKEST
#: Bytes a pixel that the allocator holds but has not handed out.
HEAP_SLACK = 8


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
        in_plane = survey.CELL - 1 + self.overlap_of_cells(contrast=False)
        return radius_of(self.voxel_sigmas[0]) + 1, in_plane, in_plane

    def overlap_of_cells(self, contrast: bool) -> int:
        """Pixels that are needed around whole cells of the survey, for shading or for the flanks of a contrast."""
        sigma, flanks = max(self.voxel_sigmas[1:]), contrast or bool(self.settings.contrast)
        for_filter = radius_of(sigma) + 2  # a pixel for the derivatives, and one for removing spikes
        return for_filter + max(shading_radius(sigma) - (0 if flanks else survey.CELL // 2 - 1), 1)

    @property
    def reach(self) -> int:
        """Pixels over which a label depends on its slice's measurements and on the previous slice's labels."""
        return evidence.REACH + extension.REACH + relax.REACH

    def working_bytes(self, pixels: int, fields: Collection[str] = (), narrow: bool = False) -> int:
        """Memory that filtering and sweeping slices of that many pixels takes, the caller's input apart.

        `narrow` says that the voxels are integers of up to 16 bits, which are held as they are and cannot be missing.
        """
        ring = (2 * self.halo[0] + GROUP - 2) * (2 if narrow else 5)
        planes = STRIP_EXCESS * (ring + (GROUP + 2) * (4 if narrow else 8)) + 13 + HEAP_SLACK  # 13 for the sweep
        crests = (batch_depth(pixels) + 4) * 4 * (ALL_ROWS if fields else PLAIN_ROWS) * self._crest_share
        return round(pixels * (planes + crests))

    def result_bytes(self, pixels: int, fields: Collection[str] = ()) -> int:
        """Memory of one swept slice."""
        return round(pixels * self._crest_share * (24 + 32 * bool(fields) + 12 * len(fields)))

    @property
    def _crest_share(self) -> float:
        in_noise = float(np.interp(self.calibration.weak_share, AT_WEAK_SHARES, CRESTS_IN_NOISE))
        return min(in_noise + CRESTS_A_CLEAR_ONE * self.calibration.density, 1 / 3)


def batch_depth(pixels: int) -> int:
    return min(max(BATCH_VOXELS // pixels, BATCH_SLICES[0]), BATCH_SLICES[1])


def in_voxels(sigma: tuple[float, ...], spacing: tuple[float, ...]) -> tuple[float, ...]:
    """A physical scale in voxels along each axis."""
    sigmas = tuple(round(scale / step, 6) for scale, step in zip(sigma, spacing, strict=True))
    if max(sigmas) > LARGEST_SIGMA:
        raise InputError(
            f"sigma is {max(sigmas):.3g} voxels, and at most {LARGEST_SIGMA} are allowed; "
            f"give it in the units of the spacing, {spacing}, or track a downsampled stack"
        )
    return sigmas

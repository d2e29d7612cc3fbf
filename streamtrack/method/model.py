"""Settings and calibration together: all that decides a result, and how far it looks."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Self

from streamtrack.errors import InputError
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.background import background_radius
from streamtrack.method.detect.candidates import ALL_ROWS, PLAIN_ROWS
from streamtrack.method.detect.gaussian import GROUP
from streamtrack.method.detect.local_noise import TILE
from streamtrack.method.detect.taps import SAMPLING_VARIANCE, radius_of
from streamtrack.method.settings import Settings
from streamtrack.method.track import evidence, relax
from streamtrack.method.track.constants import HYSTERESIS_REACH

#: The widest filter, in voxels. Structure on a larger scale is better tracked in a downsampled stack.
LARGEST_SIGMA = 32
#: Voxels that are filtered together, within these least and most slices.
BATCH_VOXELS = 2**25
BATCH_SLICES = (8, 32)
#: For bounds on memory: rows of strips for each row of a slice, the share of pixels that can be candidates, and the
#: bytes that the sweep lists for each.
STRIP_EXCESS = 7 / 6
MOST_CANDIDATES = 0.4
SWEEP_BYTES = 60
#: Bytes of candidate tables, for each pixel of a strip, that may wait for the other strips.
WAITING_BYTES = 40
#: Bytes a pixel that the allocator holds but has not handed out.
HEAP_SLACK = 8


@dataclass(frozen=True)
class Model:
    """A tracker that is ready to run. A sigma in the settings overrides the calibration's."""

    settings: Settings
    calibration: Calibration

    def __post_init__(self) -> None:
        in_voxels(self.sigma, self.settings.spacing)

    @classmethod
    def of(cls, settings: Settings, given: Calibration | None, calibrate: Callable[[Settings], Calibration]) -> Self:
        """The model with a calibration that may have been given. Whatever that lacks is measured."""
        if given is None:
            return cls(settings, calibrate(settings))
        if given.texture is None and settings.contrast is None:
            measured = calibrate(replace(settings, sigma=settings.sigma or given.sigma))
            given = replace(given, texture=measured.texture)
        return cls(settings, given)

    @property
    def sigma(self) -> tuple[float, ...]:
        """The filter scale in the units of the spacing."""
        return self.settings.sigma or self.calibration.sigma

    @property
    def voxel_sigmas(self) -> tuple[float, ...]:
        return in_voxels(self.sigma, self.settings.spacing)

    @property
    def texture(self) -> float:
        """The height of the edges that are left out as texture, in intensity units. A given contrast replaces it."""
        return (self.calibration.texture or 0.0) if self.settings.contrast is None else 0.0

    @property
    def edge_height(self) -> float:
        """The height of the sharp step, or of the wall as wide as the filter, whose in-plane response is 1."""
        variance = max(self.voxel_sigmas[1:]) ** 2 + SAMPLING_VARIANCE
        return math.sqrt(2 * math.pi * variance) if self.settings.feature == "step" else math.sqrt(8) * variance

    @property
    def halo(self) -> tuple[int, int, int]:
        """Input voxels needed on each side of a voxel for its measurements to be exact."""
        in_plane = TILE - 1 + self.overlap_of_tiles(contrast=False)
        return radius_of(self.voxel_sigmas[0]) + 1, in_plane, in_plane

    def overlap_of_tiles(self, contrast: bool) -> int:
        """Pixels that are needed around the local noise map's tiles, for the background or an edge's flanks."""
        sigma = max(self.voxel_sigmas[1:])
        flanks = contrast or bool(self.settings.contrast)
        for_filter = radius_of(sigma) + 2  # a pixel for the derivatives, and one for removing spikes
        return for_filter + max(background_radius(sigma) - (0 if flanks else TILE // 2 - 1), 1)

    @property
    def reach(self) -> int:
        """Pixels over which a label depends on its slice's measurements and on the previous slice's labels."""
        return evidence.REACH + HYSTERESIS_REACH + relax.REACH

    def working_bytes(self, pixels: int, fields: Collection[str] = (), narrow: bool = False) -> int:
        """Memory that filtering and sweeping slices of that many pixels takes, the caller's input apart.

        `narrow` says that the voxels are integers of up to 16 bits, which are held as they are and cannot be missing.
        """
        ring = (2 * self.halo[0] + GROUP - 2) * (2 if narrow else 5)
        planes = STRIP_EXCESS * (ring + (GROUP + 2) * (4 if narrow else 8)) + 13 + HEAP_SLACK  # 13 for the sweep
        table_rows = ALL_ROWS if fields else PLAIN_ROWS
        candidates = WAITING_BYTES + MOST_CANDIDATES * ((GROUP + 1) * 4 * table_rows + SWEEP_BYTES)
        return round(pixels * (planes + candidates))

    def result_bytes(self, pixels: int, fields: Collection[str] = ()) -> int:
        """The most memory that one swept slice takes."""
        per_candidate = 9 + 32 * bool(fields) + 4 * len({"evidence", "probability"} & set(fields))
        return round(pixels * MOST_CANDIDATES * per_candidate)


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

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
#: For bounds on memory: the share of pixels that can be candidates, the tables of them that detection has room for,
#: and the bytes that the sweep lists for each.
MOST_CANDIDATES = 0.4
TABLES = 1.5 * GROUP + 1
SWEEP_BYTES = 60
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
        sigma = max(self.voxel_sigmas[1:])
        for_filter = radius_of(sigma) + 2  # a pixel for the derivatives, and one for removing spikes
        # The background is read around a tile's centre, but an edge's flanks around the edge itself.
        around_tile = max(background_radius(sigma) - (0 if self.settings.contrast else TILE // 2 - 1), 1)
        in_plane = TILE - 1 + around_tile + for_filter
        return radius_of(self.voxel_sigmas[0]) + 1, in_plane, in_plane

    @property
    def reach(self) -> int:
        """Pixels over which a label depends on its slice's measurements and on the previous slice's labels."""
        return evidence.REACH + HYSTERESIS_REACH + relax.REACH

    def working_bytes(self, pixels: int, fields: Collection[str] = (), narrow: bool = False) -> int:
        """Memory that filtering and sweeping slices of that many pixels takes, the caller's input apart.

        `narrow` says that the voxels are integers of up to 16 bits, which are held as they are and cannot be missing.
        """
        ring = (2 * self.halo[0] + GROUP - 2) * (2 if narrow else 5)
        planes = ring + (GROUP + 2) * (4 if narrow else 8) + 13 + HEAP_SLACK  # 13 for the sweep
        table_rows = ALL_ROWS if fields else PLAIN_ROWS
        candidates = MOST_CANDIDATES * (TABLES * 4 * table_rows + SWEEP_BYTES)
        return round(pixels * (planes + candidates))

    def result_bytes(self, pixels: int, fields: Collection[str] = ()) -> int:
        """The most memory that one swept slice takes."""
        per_candidate = 9 + 32 * bool(fields) + 4 * len({"evidence", "probability"} & set(fields))
        return round(pixels * MOST_CANDIDATES * per_candidate)


def in_voxels(sigma: tuple[float, ...], spacing: tuple[float, ...]) -> tuple[float, ...]:
    """A physical scale in voxels along each axis."""
    sigmas = tuple(round(scale / step, 6) for scale, step in zip(sigma, spacing, strict=True))
    if max(sigmas) > LARGEST_SIGMA:
        raise InputError(
            f"sigma is {max(sigmas):.3g} voxels, and at most {LARGEST_SIGMA} are allowed; "
            f"give it in the units of the spacing, {spacing}, or track a downsampled stack"
        )
    return sigmas

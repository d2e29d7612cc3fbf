"""Materials or tissues: ranges of intensity, once noise and shading are out, that meet on the image's edges."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack._simd.jit import f32
from streamtrack.core.boxes import Box
from streamtrack.method.detect.taps import radius_of
from streamtrack.segmenting.cleaning import clear_rims, clear_specks
from streamtrack.segmenting.filters import SPIKE, smooth
from streamtrack.segmenting.phase_search import choose_phases
from streamtrack.segmenting.shading import Shading

#: An edge reaches this many times its blur to each side. The image's own blur is taken to be a voxel.
EDGE_WIDTH = 1.75
#: A piece no larger than a cube of this many sigmas cannot be told from noise.
SPECK_SIDE = 2.2


@dataclass(frozen=True)
class Phases:
    """The calibrated method.

    Attributes
    ----------
    voxel
        The spacing, over the finest spacing.
    sigma
        The smoothing, in the finest spacing.
    levels, thresholds
        The typical value of each phase, and the values between phases, in spans of intensity and without shading.
    clarity
        How many times steeper the faintest surface is than the noise beside it.
    """

    voxel: tuple[float, ...]
    sigma: float
    levels: tuple[float, ...]
    thresholds: tuple[float, ...]
    clarity: float
    shading: Shading | None

    @classmethod
    def calibrated(
        cls,
        samples: Sequence[np.ndarray],
        boxes: Sequence[Box],
        shape: Sequence[int],
        voxel: tuple[float, ...],
        count: int | None,
        each: Callable,
    ) -> "Phases":
        """From the samples in some boxes, spread over a volume of a shape. `count` fixes the number of phases."""
        sigma, (levels, thresholds, clarity), shading, _ = choose_phases(samples, boxes, shape, voxel, count, each)
        return cls(voxel, sigma, tuple(levels.tolist()), tuple(thresholds.tolist()), clarity, shading)

    @property
    def margin(self) -> tuple[int, ...]:
        reaches = zip(self.voxel, self._edge_widths(), strict=True)
        return tuple(radius_of(self.sigma / size) + math.ceil(width) + 1 for size, width in reaches)

    def classified(self, image: np.ndarray, window: Box) -> np.ndarray:
        """Each voxel's phase, from 1, and 0 where it is missing, for the float32 image of a window of the volume."""
        values = smooth(image, self.sigma / np.array(self.voxel), SPIKE)
        if self.shading:
            self.shading.correct(values, window)
        phases = np.ones(image.shape, np.uint8)
        for threshold in self.thresholds:
            phases += values > np.float32(threshold)
        if len(self.levels) > 2:
            levels, thresholds = (np.array(each, np.float32) for each in (self.levels, self.thresholds))
            clear_rims(values, levels, thresholds, tuple(map(f32, self._edge_widths())), phases)
        del values
        phases[np.isnan(image)] = 0
        clear_specks(phases, math.prod(max(SPECK_SIDE * self.sigma / size, 1) for size in self.voxel))
        return phases

    def _edge_widths(self) -> list[float]:
        """Along each axis, in voxels."""
        return [EDGE_WIDTH * math.hypot(self.sigma / size, 1) for size in self.voxel]

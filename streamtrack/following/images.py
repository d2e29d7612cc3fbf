"""From a window's intensities to the smooth image in which an object is sought."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamtrack.method.settings import Feature
from streamtrack.segmenting.filters import robust_deviation, smooth

#: The percentiles between which painted intensities count as the object's own.
OWN_RANGE = (1, 99)
#: Intensities are clipped this many times the object's range, or its contrast, beyond its own.
CLIPPING = 1.0
#: Walls are measured against this share of the mean within this many pixels, which evens out the lighting.
LIGHTING_SHARE = 0.8
LIGHTING_SCALE = 8
#: Data whose noise is less than this share of the clipped range is drawn or computed, so a constant slice is real.
NOISELESS = 1e-3


@dataclass(frozen=True)
class Levels:
    """The intensities that become the *shades* 0 and 1. All beyond is clipped, so metal or padding is only an edge."""

    low: float
    high: float

    @classmethod
    def around(cls, own: np.ndarray, others: np.ndarray) -> Self | None:
        """The levels for an object's finite intensities and those beside it, or None if they are all alike."""
        low, middle, high = np.percentile(own, [OWN_RANGE[0], 50, OWN_RANGE[1]])
        spread = high - low
        if spread == 0:  # as in a drawn image, or a saturated one
            differences = np.abs(others[others != middle] - middle)
            spread = np.median(differences) if len(differences) else 0
        spread = max(spread, np.median(np.abs(others - middle)))
        return cls(float(low - CLIPPING * spread), float(high + CLIPPING * spread)) if spread > 0 else None

    @property
    def span(self) -> float:
        return self.high - self.low

    def shades(self, intensities: np.ndarray) -> np.ndarray:
        return np.clip((intensities - self.low) / self.span, 0, 1).astype(np.float32)


def pixel_noise(plane: np.ndarray, where: np.ndarray) -> float:
    """The deviation of the white noise in part of a (y, x) image, from its mixed differences."""
    mixed = np.diff(np.diff(plane, axis=0), axis=1)[where[1:, 1:]]
    mixed = mixed[np.isfinite(mixed)]
    return robust_deviation(mixed) / 2 if len(mixed) else 0.0


def smoothed_noise(noise: float, sigmas: np.ndarray) -> float:
    """What is left of white noise after a Gaussian with those sigmas, in voxels."""
    return noise / math.sqrt(np.prod(np.maximum(2 * math.sqrt(math.pi) * sigmas, 1)))


def bridge_dropped_slices(shades: np.ndarray, noise: float) -> None:
    """Give each lone slice that is all missing, or constant amid noise, the mean of its neighbours."""
    lowest = np.fmin.reduce(shades, axis=(1, 2))
    highest = np.fmax.reduce(shades, axis=(1, 2))
    blank = np.isnan(lowest) | ((lowest == highest) & (noise > NOISELESS))
    lone = np.flatnonzero(blank[1:-1] & ~blank[:-2] & ~blank[2:]) + 1
    shades[lone] = (shades[lone - 1] + shades[lone + 1]) / 2


def filtered(shades: np.ndarray, sigmas: np.ndarray, voxel: np.ndarray, feature: Feature) -> np.ndarray:
    """The smoothed shades; or for lines, a landscape in which the walls are high."""
    image = smooth(shades, sigmas)
    if feature == "step":
        return image
    image -= np.float32(LIGHTING_SHARE) * smooth(image, LIGHTING_SCALE / voxel)
    return image if feature == "bright-line" else -image


def reach_of_filter(sigma: float, feature: Feature) -> float:
    """The pixels around a place that decide `filtered` there."""
    return 3 * sigma + 1 + (0 if feature == "step" else 2 * LIGHTING_SCALE)

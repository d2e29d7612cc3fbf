"""What a painted slice teaches about an object: which intensities are its own, and what its edge is like."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from streamtrack.following.shapes import gradient

#: The surroundings that an object is compared with, and the strip that holds its edge, in pixels from the outline.
SURROUNDINGS = 7
EDGE = 1.6
#: Intensities are counted in this many bins, between these percentiles, and smoothed by this share of that range.
BINS = 48
RANGE = (0.5, 99.5)
BANDWIDTH = 0.06
#: Intensities that are rare on both sides say little. This is a density, where an even spread has 1.
RARE = 0.05
#: A level follows only pixels within this share of the contrast, so it goes with fading but not with other tissue.
LEVEL_WIDTH = 0.17
#: A level stays put when less than about this share of its side's pixels are near it.
LEVEL_SUPPORT = 0.05
#: Rounds that settle each level on its histogram's peak.
SETTLING = 5
#: A shade is foreign beyond this many times the object's own spread, and this share of its contrast, from its median.
FOREIGN_SPREADS, FOREIGN_CONTRAST = 3, 0.3
#: Blur hides the true intensity of an object with less depth than this, in pixels, so no shade is foreign to it.
PLATEAU = 5


@dataclass(frozen=True)
class Appearance:
    """An object's look, in shades: intensities scaled so that its range on the painted slice is 0 to 1.

    Attributes
    ----------
    table
        For each bin of shade, from -1 if only the surroundings have it to 1 if only the object does.
    levels
        The shade most typical of the object, and of its surroundings.
    polarity
        From 1 if the edge is brighter on the inside all round, to -1 if it is darker.
    slope
        The edge's typical gradient, in shades a pixel.
    area
        The painted pixels.
    limits
        The shades beyond which a pixel is of another material, even on the side away from the surroundings.
    """

    table: np.ndarray
    levels: np.ndarray
    polarity: float
    slope: float
    area: int
    limits: tuple[float, float]

    @classmethod
    def learn(cls, shades: np.ndarray, depth: np.ndarray) -> "Appearance":
        """Learn from a smoothed slice, and the depth of each pixel in the painted region."""
        sides = sides_of(shades, depth)
        counts = [np.bincount(_bins(side), minlength=BINS) / len(side) for side in sides]
        own, other = ndimage.gaussian_filter1d(counts, BANDWIDTH * BINS) * BINS
        levels = (np.array([np.argmax(own - other), np.argmax(other - own)]) + 0.5) / BINS
        for _ in range(SETTLING):
            levels = levels + level_shifts(levels, sides)
        rise, slopes = rise_across(shades, depth), gradient(shades)[:, np.abs(depth) < EDGE]
        return cls(
            table=((own - other) / (own + other + RARE)).astype(np.float32),
            levels=levels,
            polarity=float(rise.sum() / (np.abs(rise).sum() + 1e-9)),
            slope=max(float(np.median(np.hypot(*slopes))), 1 / BINS),
            area=len(sides[0]),
            limits=_limits(sides[0], levels) if depth.max() > PLATEAU else (-np.inf, np.inf),
        )

    def likeness(self, shades: np.ndarray) -> np.ndarray:
        return np.where(self.foreign(shades), np.float32(-1), self.table[_bins(shades)])

    def foreign(self, shades: np.ndarray) -> np.ndarray:
        """Pixels that are neither the object nor its surroundings, such as a far brighter neighbour's."""
        return ((shades < self.limits[0]) & (self.table[0] > 0)) | ((shades > self.limits[1]) & (self.table[-1] > 0))

    def shades(self, plane: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """A slice in which the object and its surroundings have those levels, as if it were the painted one."""
        gain = float((self.levels[0] - self.levels[1]) / (levels[0] - levels[1]))
        return (plane - float(levels[1])) * gain + float(self.levels[1])


def sides_of(plane: np.ndarray, depth: np.ndarray, inset: float = 0) -> list[np.ndarray]:
    """The values in the object and in its surroundings, at least `inset` pixels from the outline."""
    return [plane[depth > inset], plane[(depth < -inset) & (depth > -SURROUNDINGS)]]


def rise_across(shades: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The inward slope at each pixel near a region's outline."""
    return np.sum(gradient(shades) * gradient(ndimage.gaussian_filter(depth, 1)), axis=0)[np.abs(depth) < EDGE]


def level_shifts(levels: np.ndarray, sides: list[np.ndarray]) -> np.ndarray:
    """One mean-shift step of each side's level."""
    width, shifts = LEVEL_WIDTH * abs(levels[0] - levels[1]) + 1e-9, []
    for level, side in zip(levels, sides, strict=True):
        weights = np.exp(-0.5 * ((side - level) / width) ** 2)
        shifts.append(np.sum(weights * (side - level)) / (weights.sum() + LEVEL_SUPPORT * len(side) + 1e-9))
    return np.array(shifts)


def common_change(change: np.ndarray, region: np.ndarray) -> float:
    """The jump in brightness between two slices: as much of their change as a region and the rest have in common."""
    if region.all():
        return 0.0
    return float(np.median([0, np.median(change[region]), np.median(change[~region])]))


def _limits(own: np.ndarray, levels: np.ndarray) -> tuple[float, float]:
    typical = np.median(own)
    spreads = FOREIGN_SPREADS * np.abs(np.percentile(own, RANGE) - typical)
    below, above = np.maximum(spreads, FOREIGN_CONTRAST * abs(levels[0] - levels[1]))
    return float(typical - below), float(typical + above)


def _bins(shades: np.ndarray) -> np.ndarray:
    return np.clip(shades * BINS, 0, BINS - 1).astype(np.intp)

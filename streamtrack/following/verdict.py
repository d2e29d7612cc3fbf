"""How sure an object is, why it ended, and which slice to paint next."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box
from streamtrack.following.model import Carved

#: An object with less confidence than this is reported as doubtful.
DOUBTFUL = 0.65
#: An object has faded if this share of its surface lies on no edge.
FADED = 0.15
#: The share at which no confidence is left.
HOPELESS = 0.8
#: What a section has beyond this many times the largest painted one's area is in doubt.
SWELLING = 1.5
#: A waist has less than this share of the largest area on each side of it.
WAIST = 0.75
#: A painted section vouches for this many times the volume of a ball as wide. Far more leaves this much confidence.
VOUCHED = 1.7
LEAST_VOUCHED = 0.7


class Tally(NamedTuple):
    """For each slice of a tile from the `first`: the object's voxels, those on its surface, and those on no edge."""

    first: int
    voxels: np.ndarray
    surface: np.ndarray
    unsupported: np.ndarray

    @classmethod
    def of(cls, carved: Carved, tile: Box) -> Self:
        return cls(tile[0].start, *(np.count_nonzero(part, axis=(1, 2)) for part in carved))

    @classmethod
    def summed(cls, tallies: Collection[Self]) -> Self:
        first = min(tally.first for tally in tallies)
        sums = np.zeros((3, max(tally.first + len(tally.voxels) for tally in tallies) - first), np.int64)
        for start, *counts in tallies:
            sums[:, start - first : start - first + len(counts[0])] += counts
        return cls(first, *sums)


class Verdict(NamedTuple):
    """What is reported of an object, as docs/follow.md describes it. `paint_next` is a slice of the cropped input."""

    ended: str
    confidence: float
    paint_next: int | None

    @classmethod
    def of(cls, tally: Tally, painted: Sequence[int], thickness: float, start: float, reason: str) -> Self:
        """Judge an object that was painted on some slices, and stopped for a `reason` unless it has faded.

        `thickness` is that of a slice in pixels, and `start` is the confidence in the outlines.
        """
        slices = tally.first + np.arange(len(tally.voxels))
        distance = np.abs(slices[:, None] - np.array(painted)).min(axis=1)
        voxels = max(tally.voxels.sum(), 1)
        unsupported = tally.unsupported.sum() / max(tally.surface.sum(), 1)
        suspect = _suspect(tally.voxels, distance == 0)
        # Even a surface on a clear edge may be half a voxel off.
        precision = 1 - tally.surface.sum() / voxels / 4
        radii = np.sqrt(np.maximum(tally.voxels[distance == 0], 1) / np.pi)
        vouched = np.clip(VOUCHED * (4 / 3 * np.pi * radii**3).sum() / (voxels * thickness), LEAST_VOUCHED, 1)
        confidence = start * precision * vouched
        confidence *= (1 - min(unsupported / HOPELESS, 1)) * (1 - suspect.sum() / voxels)
        if reason == "limit":
            confidence = min(confidence, DOUBTFUL / 2)
        elif unsupported > FADED and reason != "mark":
            reason = "faded"
        if start < DOUBTFUL:  # the dab's own slice needs a full outline
            return cls(reason, round(float(confidence), 3), painted[0])
        # Where nothing is in doubt, the slice that is largest and furthest from any paint adds the most.
        doubt = ndimage.uniform_filter1d(tally.unsupported + suspect + 0.01 * tally.voxels, 3)
        worth = doubt * np.minimum(distance * thickness / radii.max(initial=1), 1) * (tally.voxels > 0)
        return cls(reason, round(float(confidence), 3), int(slices[worth.argmax()]) if worth.any() else None)

    @property
    def is_doubtful(self) -> bool:
        return self.confidence < DOUBTFUL


def _suspect(areas: np.ndarray, is_painted: np.ndarray) -> np.ndarray:
    """The voxels of each slice that may be another object's: beyond a waist, or in a section that has swollen."""
    swelling = np.maximum(areas - SWELLING * areas[is_painted].max(initial=0), 0)
    smooth = ndimage.uniform_filter1d(areas.astype(float), 3, mode="nearest")
    widest_around = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    bodies = ndimage.label(smooth >= WAIST * widest_around)[0]
    return np.where((bodies == 0) | np.isin(bodies, _with_neighbours(bodies, is_painted)), swelling, areas)


def _with_neighbours(bodies: np.ndarray, is_painted: np.ndarray) -> np.ndarray:
    """The bodies that are painted, and those on both sides of a waist that is."""
    before = np.maximum.accumulate(bodies)
    return np.concatenate([before[is_painted], before[is_painted & (bodies == 0)] + 1])

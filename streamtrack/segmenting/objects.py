"""Bright objects of about a known size: all that lies above the level of the edges nearby, split at its necks.

Lengths are in diameters. Brightness is in contrasts above the background, so a typical object has 1.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from streamtrack._simd.jit import lean_kernel
from streamtrack.segmenting.basin_graph import BasinGraph, deep_basins
from streamtrack.segmenting.components import connected_pieces, relabel, sizes_of
from streamtrack.segmenting.filters import (
    SPIKE,
    distance_inside,
    gradient_magnitude,
    otsu_threshold,
    robust_deviation,
    smooth,
    thinned,
)
from streamtrack.segmenting.partition import Partition, firmness_of

#: Working voxels across a diameter.
RESOLUTION = 12
#: The sigma that objects are seen at.
OBJECT_SCALE = 1 / 13
#: For small objects it is at least this many of the finest voxels, as far as this.
LEAST_SIGMA = 0.9
LARGEST_SCALE = 1 / 6
#: The background is the opening by a cube of this side, worked out on a grid of this step and smoothed by this sigma.
BACKGROUND_WIDTH = 1.5
BACKGROUND_STEP = 1 / 5
BACKGROUND_SCALE = 1 / 3
#: The level is the mean brightness within this sigma, weighted by the gradient.
LEVEL_SCALE = 0.35
#: Blur draws a ball's steepest slope inward, so the surface lies at a share of that level: the first for edges that are
#: as soft as the first of these gradients, and the second for those as sharp as the second.
LEVEL_SHARES = (0.8, 0.97)
EDGE_GRADIENTS = (3.0, 5.0)
#: Far from any edge, the level would be that of the background or of the object itself, so it is kept between these.
LEAST_LEVEL = 0.18
HIGHEST_LEVEL = 0.75
#: A voxel counts for no more than this brightness.
BRIGHTEST = 1.8
#: Readings this many deviations above their median stand clear of the noise, if there are this many.
CLEAR_OF_NOISE = 5
LEAST_READINGS = 10
#: Bright objects are glare if they have under this share of the volume of dimmer ones whose edges are this many times
#: as steep as the noise, and at most this wide.
GLARING_SHARE = 0.15
CLEAR_EDGE = 2.5
WIDEST_EDGE = 0.45
#: The largest hole in a slice that is filled, as a share of a typical object's section.
LARGEST_HOLE = 0.5
#: Depth inside an object is measured up to this, and smoothed by this share of the sigma of objects.
DEEPEST = 0.75
DEPTH_SMOOTHING = 0.65
#: A dip in brightness of 1 marks a neck as a dip in depth of this much does.
DEPTH_PER_BRIGHTNESS = 0.1
#: Objects are split where a neck is this much shallower than both.
LEAST_NECK = 0.045
#: As shares of a typical object: a smaller part is never split off, and a smaller object is dropped.
SMALLEST_PART = 0.06
SMALLEST_OBJECT = 0.03
#: An object's outline has a mean gradient of at least this share of a typical edge's, and this many times the noise's.
LEAST_EDGE_SHARE = 0.45
LEAST_EDGE_OVER_NOISE = 1.8
#: Crowded objects leave no space that is free of their edges, so the noise is at most this many times its white part.
MOST_OVER_WHITE = 2.5
#: A short outline needs more: this share more, over the root of the blobs of noise that it crosses.
CHANCE = 2.0
#: The context that a tile needs.
MARGIN = 1.25


class _Readings(NamedTuple):
    """At some voxels, the height above the background and the gradient; and the most gradient that noise can have."""

    heights: np.ndarray
    gradients: np.ndarray
    most_noise: float


@dataclass(frozen=True)
class Objects:
    """The calibrated method.

    Attributes
    ----------
    voxel
        The size of a working voxel.
    ceiling
        The brightest that background can be, in spans of intensity. It keeps the inside of a very large object.
    ground, contrast
        How far empty space lies above the opening, and a typical object above that, in spans of intensity.
    edge, noise
        The gradient on a typical edge and in empty space, in spans for each diameter.
    """

    voxel: tuple[float, ...]
    ceiling: float = 0.0
    ground: float = 0.0
    contrast: float = 1.0
    edge: float = 1.0
    noise: float = 0.0

    @classmethod
    def calibrated(cls, samples: Sequence[np.ndarray], voxel: tuple[float, ...], each: Callable) -> "Objects":
        """`each` is a `map` that gives a list, and may be parallel."""
        plain = cls(voxel)
        images = each(plain._smoothed, samples)
        gradients = thinned([gradient_magnitude(image, voxel) for image in images])
        varies = gradients > 0
        if not varies.any():
            return plain
        steepest = gradients >= np.quantile(gradients[varies], 0.99)
        plain = replace(plain, ceiling=float(np.nanquantile(thinned(images)[steepest], 0.75)))
        heights = thinned(each(lambda image: image - plain._background(image), images))
        gradients = gradients[np.isfinite(heights)]
        heights = heights[np.isfinite(heights)]
        if heights.min() == heights.max():
            return plain
        white = thinned(each(plain._white_noise, zip(samples, images, strict=True)))
        most_noise = MOST_OVER_WHITE * float(np.median(white[white > 0])) if white.any() else 0.0
        return plain._best_split(_Readings(heights, gradients, most_noise))

    @property
    def margin(self) -> tuple[int, ...]:
        return tuple(math.ceil(MARGIN / size) for size in self.voxel)

    @property
    def typical_voxels(self) -> float:
        """The size of an object of the given diameter. It is at least a slice thick."""
        return math.pi / 6 / (min(self.voxel[0], 2 / 3) * self.voxel[1] * self.voxel[2])

    def partition(self, image: np.ndarray) -> Partition:
        brightness = self._smoothed(image)
        gradient = gradient_magnitude(brightness, self.voxel)
        self._to_contrasts(brightness)
        excess = self._excess(brightness, gradient)
        inside = excess > 0
        firmness = firmness_of(excess, 1.0)
        del excess
        hole_voxels, holes = self._holes(inside)
        inside.ravel()[hole_voxels] = True
        labels, sizes = self._split(inside, brightness)
        _reopen_shared_holes(labels.ravel(), hole_voxels, holes)
        kept = (sizes >= SMALLEST_OBJECT * self.typical_voxels) & self._end_on_edges(labels, len(sizes), gradient)
        relabel(labels, np.where(kept, np.arange(len(kept), dtype=np.int32), 0))
        return Partition(labels, firmness)

    @property
    def _scale(self) -> float:
        return min(max(LEAST_SIGMA * min(self.voxel), OBJECT_SCALE), LARGEST_SCALE)

    def _blurred(self, image: np.ndarray, scale: float) -> np.ndarray:
        return smooth(image, scale / np.array(self.voxel))

    def _smoothed(self, image: np.ndarray) -> np.ndarray:
        return smooth(image, self._scale / np.array(self.voxel), SPIKE)

    def _best_split(self, readings: _Readings) -> "Objects":
        """Otsu's threshold parts objects from background, unless they are very sparse or a few of them glare."""
        heights = readings.heights
        threshold = otsu_threshold(heights)
        found = self._split_at(threshold, readings)
        if found.edge < LEAST_EDGE_OVER_NOISE * found.noise:
            clear = np.median(heights) + CLEAR_OF_NOISE * robust_deviation(heights)
            return self._split_at(clear, readings) if np.count_nonzero(heights > clear) >= LEAST_READINGS else found
        rest = heights[heights <= threshold]
        lower = otsu_threshold(rest) if np.ptp(rest) else threshold
        if np.count_nonzero(heights > threshold) < GLARING_SHARE * np.count_nonzero(rest > lower):
            dimmer = self._split_at(lower, readings)
            if dimmer.edge > max(CLEAR_EDGE * dimmer.noise, dimmer.contrast / WIDEST_EDGE):
                return dimmer
        return found

    def _split_at(self, threshold: float, readings: _Readings) -> "Objects":
        heights, gradients, most_noise = readings
        ground = float(np.median(heights[heights <= threshold]))
        contrast = float(np.median(heights[heights > threshold])) - ground
        off_middle = abs(heights - ground - contrast / 2)
        edge = float(np.median(gradients[off_middle <= max(contrast / 10, off_middle.min())]))
        in_space = float(np.median(gradients[heights <= ground + LEAST_LEVEL * contrast]))
        return replace(self, ground=ground, contrast=contrast, edge=edge, noise=min(in_space, most_noise))

    def _white_noise(self, raw_and_smoothed: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """The gradient of a sample's white noise alone. Signs that alternate leave it as it is, and cancel all else."""
        alternating = np.subtract(*raw_and_smoothed)
        alternating[1::2] *= -1
        alternating[:, 1::2] *= -1
        alternating[:, :, 1::2] *= -1
        return gradient_magnitude(self._blurred(alternating, self._scale), self.voxel)

    def _background(self, image: np.ndarray) -> np.ndarray:
        steps = [max(round(BACKGROUND_STEP / size), 1) for size in self.voxel]
        widths = [
            2 * max(round(BACKGROUND_WIDTH / 2 / (n * size)), 1) + 1 for n, size in zip(steps, self.voxel, strict=True)
        ]
        sparse = np.fmin(image[:: steps[0], :: steps[1], :: steps[2]], np.float32(self.ceiling))  # missing data too
        opened = ndimage.grey_opening(sparse, widths)
        for axis in (2, 1, 0):
            opened = opened.take(np.arange(image.shape[axis]) // steps[axis], axis)
        return self._blurred(opened, BACKGROUND_SCALE)

    def _to_contrasts(self, image: np.ndarray) -> None:
        """Turn a smoothed image into brightness. Missing data becomes background."""
        image -= self._background(image)
        image -= np.float32(self.ground)
        image /= np.float32(self.contrast)
        np.minimum(image, np.float32(BRIGHTEST), out=image)
        image[np.isnan(image)] = 0

    def _excess(self, brightness: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """By what share of it the brightness exceeds the level of the surface (Yanowitz and Bruckstein's threshold)."""
        level = self._blurred(gradient * brightness, LEVEL_SCALE)
        with np.errstate(invalid="ignore", divide="ignore"):
            level /= self._blurred(gradient, LEVEL_SCALE)
        level *= np.float32(np.interp(self.edge / self.contrast, EDGE_GRADIENTS, LEVEL_SHARES))
        np.fmax(level, np.float32(LEAST_LEVEL), out=level)
        np.minimum(level, np.float32(HIGHEST_LEVEL), out=level)
        np.divide(brightness, level, out=level)
        level -= 1
        return level

    def _holes(self, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of the voxels in small holes of a slice, such as nucleoli, and the hole that each is in."""
        gaps, count = connected_pieces(~inside, within_slices=True)
        is_hole = sizes_of(gaps, count) <= LARGEST_HOLE * math.pi / 4 / (self.voxel[1] * self.voxel[2])
        for open_gaps in (0, gaps[:, [0, -1]], gaps[:, :, [0, -1]]):
            is_hole[open_gaps] = False
        relabel(gaps, np.where(is_hole, np.arange(count + 1, dtype=np.int32), 0))
        voxels = np.flatnonzero(gaps != 0)
        return voxels, gaps.ravel()[voxels]

    def _split(self, inside: np.ndarray, brightness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The labels of a watershed of the distance transform, and their sizes. `brightness` is overwritten."""
        height = brightness
        height *= np.float32(-DEPTH_PER_BRIGHTNESS)
        height -= self._blurred(distance_inside(inside, self.voxel, DEEPEST), DEPTH_SMOOTHING * self._scale)
        np.maximum(height, np.float32(-DEEPEST), out=height)
        height[~inside] = np.inf
        labels, graph = deep_basins(height, LEAST_NECK)
        graph = graph.agglomerated(_smaller_part, SMALLEST_PART * self.typical_voxels)
        relabel(labels, graph.owners)
        return labels, graph.regions["voxels"]

    def _end_on_edges(self, labels: np.ndarray, count: int, gradient: np.ndarray) -> np.ndarray:
        """For each label, whether its outline is an edge, and not just where haze or noise crosses the level."""
        areas = np.zeros(count)
        totals = np.zeros(count)
        _sum_over_outlines(labels, gradient, areas, totals)
        blobs = np.maximum(areas * np.median(self.voxel) ** 2 / (2 * self._scale) ** 2, 1)
        over_noise = self.noise * LEAST_EDGE_OVER_NOISE * (1 + CHANCE / np.sqrt(blobs))
        return totals >= areas * np.maximum(LEAST_EDGE_SHARE * self.edge, over_noise)


def _smaller_part(graph: BasinGraph) -> np.ndarray:
    """The size of the smaller region at each border. Of its borders, the widest comes first."""
    return graph.sides(graph.regions["voxels"]).min(axis=0) + 1 / (1 + graph.borders["area"])


def _reopen_shared_holes(labels: np.ndarray, voxels: np.ndarray, holes: np.ndarray) -> None:
    """A hole that several objects share is a gap between them."""
    if len(voxels):
        owners = labels[voxels]
        highest = np.zeros(holes.max() + 1, np.int32)
        np.maximum.at(highest, holes, owners)
        labels[voxels[np.isin(holes, holes[owners != highest[holes]])]] = 0


@lean_kernel
def _sum_over_outlines(labels: np.ndarray, gradient: np.ndarray, areas: np.ndarray, totals: np.ndarray) -> None:
    """For each label, count its voxels that have background beside them, and sum their gradients that are known."""
    depth, rows, width = labels.shape
    for z in range(depth):
        for y in range(rows):
            row = labels[z, y]
            below = labels[max(z - 1, 0), y]
            above = labels[min(z + 1, depth - 1), y]
            north = labels[z, max(y - 1, 0)]
            south = labels[z, min(y + 1, rows - 1)]
            for x in range(width):
                label = row[x]
                if label == 0 or gradient[z, y, x] == 0:
                    continue
                if min(below[x], above[x], north[x], south[x], row[max(x - 1, 0)], row[min(x + 1, width - 1)]) == 0:
                    areas[label] += 1
                    totals[label] += gradient[z, y, x]

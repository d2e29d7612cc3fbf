"""Cells between bright walls: a watershed, whose basins merge where no wall stands clear of the texture inside cells.

Lengths are in diameters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack.segmenting.basin_graph import BasinGraph, deep_basins
from streamtrack.segmenting.components import relabel
from streamtrack.segmenting.filters import SPIKE, gradient_magnitude, robust_deviation, smooth, thinned
from streamtrack.segmenting.partition import Partition, firmness_of

#: Working voxels across a diameter.
RESOLUTION = 24
#: The sigma that walls are seen at.
WALL_SCALE = 1 / 30
#: This share of what is broader than that sigma is taken off, so that haze and organelles count for less than walls.
HAZE_SHARE = 0.7
HAZE_SCALE = 1 / 6
#: What is finer than this sigma, away from walls, is texture.
TEXTURE_SCALE = 1 / 15
#: Texture is measured where the relief is at least this share of the strongest, which leaves out empty space.
SPECIMEN_RELIEF = 0.3
#: The mean height of the lowest wall, in clean cells and in textured ones, and the texture that counts as each. All
#: are shares of the relief. Between them the height is interpolated.
LEAST_WALLS = (0.27, 0.8)
TEXTURES = (0.18, 0.34)
#: The depth of the shallowest cell, in heights of the lowest wall.
LEAST_DEPTH = 2.1
#: A neighbour usually has this share of a cell's surface. A wall counts for less by this much of what it has beyond
#: that, as around an organelle or across the middle of a cell.
USUAL_ENCLOSURE = 0.2
ENCLOSURE_DISCOUNT = 0.5
#: The context that a tile needs.
MARGIN = 0.8


@dataclass(frozen=True)
class Cells:
    """The calibrated method.

    Attributes
    ----------
    voxel
        The size of a working voxel.
    sections
        Whether each slice is divided by itself.
    texture, relief
        The deviation of the landscape inside cells, and that over walls and cells together, in spans of intensity.
    """

    voxel: tuple[float, ...]
    sections: bool
    texture: float = 1.0
    relief: float = 1.0

    @classmethod
    def calibrated(
        cls, samples: Sequence[np.ndarray], voxel: tuple[float, ...], sections: bool, each: Callable
    ) -> "Cells":
        """`each` is a `map` that gives a list, and may be parallel."""
        plain = cls(voxel, sections)
        readings = np.concatenate(each(plain._readings, samples), axis=1)
        height, coarse, energy = readings[:, np.isfinite(readings).all(axis=0)]
        if not len(height) or not energy.any():
            return plain
        in_specimen = energy >= SPECIMEN_RELIEF**2 * np.quantile(energy, 0.95)
        detail = (height - coarse)[in_specimen & (coarse <= np.median(coarse[in_specimen]))]
        texture = robust_deviation(detail)
        relief = math.sqrt(energy[in_specimen].mean())
        return cls(voxel, sections, texture, relief)

    @property
    def margin(self) -> tuple[int, ...]:
        return tuple(math.ceil(MARGIN / size) for size in self._steps)

    @property
    def typical_voxels(self) -> float:
        """The size of a cell of the given diameter."""
        return math.pi / 4 / math.prod(self.voxel[1:]) if self.sections else math.pi / 6 / math.prod(self.voxel)

    @property
    def least_wall(self) -> float:
        """The mean height of the lowest wall, in spans of intensity."""
        return self.relief * float(np.interp(self.texture / self.relief, TEXTURES, LEAST_WALLS))

    def partition(self, image: np.ndarray) -> Partition:
        height = self._landscape(image)
        # The slope passes through zero at a wall's centre.
        firmness = firmness_of(gradient_magnitude(height, self._steps / min(self.voxel)), self.relief)
        height[np.isnan(height)] = np.inf
        if not self.sections:
            return Partition(self._cells_of(height), firmness)
        labels = np.empty(height.shape, np.int32)
        count = 0
        for z in range(len(height)):
            profiles = self._cells_of(height[z : z + 1])[0]
            labels[z] = np.where(profiles, profiles + count, 0)
            count += int(profiles.max())
        return Partition(labels, firmness)

    @property
    def _steps(self) -> np.ndarray:
        """The distances between neighbours. Sections are too far apart to have any."""
        return np.array([math.inf if self.sections else self.voxel[0], *self.voxel[1:]])

    def _landscape(self, image: np.ndarray) -> np.ndarray:
        height = smooth(image, WALL_SCALE / self._steps, SPIKE)
        haze = smooth(height, HAZE_SCALE / self._steps)
        haze *= np.float32(HAZE_SHARE)
        height -= haze
        return height

    def _readings(self, sample: np.ndarray) -> np.ndarray:
        """At some voxels: the landscape, the landscape without texture, and its variance over a cell's width."""
        height = self._landscape(sample)
        coarse = smooth(height, TEXTURE_SCALE / self._steps)
        energy = smooth(np.square(height - smooth(height, 0.5 / self._steps)), 0.25 / self._steps)
        return np.array([thinned([values], 50_000) for values in (height, coarse, energy)])

    def _cells_of(self, height: np.ndarray) -> np.ndarray:
        labels, graph = deep_basins(height, LEAST_DEPTH * self.least_wall)
        relabel(labels, graph.agglomerated(_wall_heights, self.least_wall).owners)
        return labels


def _wall_heights(graph: BasinGraph) -> np.ndarray:
    """How far each border stands, on average, above the two regions beside it."""
    borders = graph.borders
    interiors = graph.sides(graph.regions["total"]) / graph.sides(graph.regions["voxels"])
    heights = borders["total"] / borders["area"] - interiors.mean(axis=0)
    surfaces = sum(np.bincount(borders[side], borders["area"], len(graph.regions)) for side in ("first", "second"))
    enclosure = borders["area"] / graph.sides(np.asarray(surfaces)).min(axis=0)
    return heights * (1 - ENCLOSURE_DISCOUNT * (enclosure - USUAL_ENCLOSURE))

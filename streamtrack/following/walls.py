"""Finding an object that is bounded by a thin wall, within one window.

The image is cut into watershed basins, and a random walker decides which are the object's. It weighs all of a basin's
borders, so a gap in one wall does not hand over the cell beyond, as it would in a marker watershed.
"""

import numpy as np

from streamtrack.following.looks import Look
from streamtrack.following.shapes import joined_to
from streamtrack.following.solvers.random_walker import chances
from streamtrack.segmenting.basin_graph import BasinGraph
from streamtrack.segmenting.watershed import basins

#: A wall as high as the painted one conducts exp(-OPACITY) as well as the object's inside. None is higher than HIGHEST.
OPACITY = 8
HIGHEST = 1.3
#: The conductance of a marked voxel, where that of a voxel's face is 1.
MARK_WEIGHT = 10
#: A basin is the object's if a walk from it has this chance of ending at a mark of the object.
LEAST_CHANCE = 0.85
#: Walks are lost along a thin object, so the basins of this chance become marks, and the walk is repeated.
SURE_CHANCE = 0.9
ROUNDS = 8
#: A surface lies on a wall where the image has this share of the painted wall's height.
LEAST_HEIGHT = 0.5


def carve_walls(
    image: np.ndarray, look: Look, voxel: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `carve_steps`, for an image in which walls are high."""
    missing = np.isnan(image)
    height = (image - look.inner) / (look.edge - look.inner)
    height[missing] = np.inf
    labels, count = basins(height)
    graph = BasinGraph.of(labels, count, height)
    borders = graph.borders
    weights = borders["area"] * _conductance((borders["total"] / borders["area"] + borders["saddle"]) / 2)
    per_mark = MARK_WEIGHT * _conductance(graph.regions["floor"])
    to_object, to_rest = (per_mark * np.bincount(labels[marks], minlength=count + 1) for marks in (inside, outside))
    is_own = np.zeros(count + 1, bool)
    for _ in range(ROUNDS):
        chance = chances(borders["first"], borders["second"], weights, to_object, to_rest)
        was_own = is_own
        is_own = chance > LEAST_CHANCE
        if np.array_equal(is_own, was_own):
            break
        to_object = np.maximum(to_object, per_mark * graph.regions["voxels"] * (chance > SURE_CHANCE))
    found = (is_own[labels] | inside) & ~outside & ~missing
    return joined_to(found, inside), height > LEAST_HEIGHT, missing


def _conductance(height: np.ndarray) -> np.ndarray:
    return np.exp(-OPACITY * np.clip(height.astype(float), 0, HIGHEST))

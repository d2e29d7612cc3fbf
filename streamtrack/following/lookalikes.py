"""Where looks mislead: neighbours that resemble an object, and texture within it that does not."""

import numpy as np
from scipy import ndimage

from streamtrack.following.shapes import distance_to, joined_to

#: A neighbour has merged once pixels of this likeness join it on by a neck of this share of its own girth, and of
#: this many pixels on each side.
MERGE_LIKENESS, MERGED_NECK, LEAST_NECK = 0.75, 0.85, 2.5
#: A scrap has under this share of the painted area, and this share of its outline so many pixels from a neighbour.
SCRAP_AREA, SCRAP_CONTACT, SCRAP_DISTANCE = 0.25, 0.4, 3


def neighbours_of(region: np.ndarray, likeness: np.ndarray, next_likeness: np.ndarray) -> np.ndarray:
    """What looks like a region but lies outside it, and on the next slice is still parted by a gap, seam or neck."""
    neighbours = ndimage.binary_opening((likeness > 0) & ~region)
    parts, count = ndimage.label(neighbours)
    girth = distance_to(next_likeness <= MERGE_LIKENESS)
    contact = neighbours & ndimage.binary_dilation(region, iterations=2)
    widest, necks = np.zeros((2, count + 1), np.float32)
    np.maximum.at(widest, parts[neighbours], girth[neighbours])
    np.maximum.at(necks, parts[contact], girth[contact])
    return neighbours & (necks < np.maximum(MERGED_NECK * widest, LEAST_NECK))[parts]


def without_scraps(region: np.ndarray, to_neighbours: np.ndarray, painted_area: int) -> np.ndarray:
    """A region without the small parts that are only a sliver off a neighbour."""
    parts, count = ndimage.label(region)
    outline = distance_to(~region) == 1
    contact = outline & (to_neighbours < SCRAP_DISTANCE)
    areas, lengths, contacts = (np.bincount(parts[at], minlength=count + 1) for at in (region, outline, contact))
    return region & ((areas >= SCRAP_AREA * painted_area) | (contacts < SCRAP_CONTACT * lengths))[parts]


def inner_texture(region: np.ndarray, likeness: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """A region's pixels that do not look like it. Those open to the outline must continue `earlier` texture."""
    unlike, inside = region & (likeness < 0), distance_to(~region)
    return unlike & (~joined_to(unlike, inside == 1) | (distance_to(earlier) < inside))


def with_inclusions(region: np.ndarray, foreign: np.ndarray) -> np.ndarray:
    """A region with its holes filled where they are mostly of a foreign material, and so no part of the background."""
    gaps, count = ndimage.label(~region)
    filled = 2 * np.bincount(gaps[foreign], minlength=count + 1) > np.bincount(gaps.ravel())
    filled[gaps[[0, -1]]] = filled[gaps[:, [0, -1]]] = False
    return region | filled[gaps]

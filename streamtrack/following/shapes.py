"""The geometry of dense (z, y, x) masks. A single slice has a z axis of length 1. The faces are no boundary."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamtrack.segmenting.components import connected_pieces
from streamtrack.segmenting.filters import distance_inside


def signed_depth(mask: np.ndarray, voxel: np.ndarray, cap: float) -> np.ndarray:
    """The distance to a mask's surface, positive inside, and up to about `cap` on either side."""
    return np.where(mask, distance_inside(mask, voxel, cap + 1) - 0.5, 0.5 - distance_inside(~mask, voxel, cap + 1))


def dilated(mask: np.ndarray, steps: int = 1) -> np.ndarray:
    """The voxels that lie within so many steps of a mask along each axis."""
    mask = mask.copy()
    for axis in range(mask.ndim):
        lines = np.moveaxis(mask, axis, 0)
        for _ in range(steps):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return mask


def eroded(mask: np.ndarray, steps: int = 1) -> np.ndarray:
    return ~dilated(~mask, steps)


def surface_of(mask: np.ndarray) -> np.ndarray:
    """The voxels of a mask that share a face with one outside it."""
    exposed = np.zeros_like(mask)
    for axis in range(mask.ndim):
        lines = np.moveaxis(mask, axis, 0)
        flags = np.moveaxis(exposed, axis, 0)
        flags[1:] |= ~lines[:-1]
        flags[:-1] |= ~lines[1:]
    return mask & exposed


def joined_to(mask: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The connected pieces of a mask that hold a mark."""
    labels, count = connected_pieces(mask)
    is_marked = np.zeros(count + 1, bool)
    is_marked[labels[marks]] = True
    is_marked[0] = False
    return is_marked[labels]


def derivative(values: np.ndarray, axis: int, voxel: np.ndarray) -> np.ndarray:
    return np.gradient(values, float(voxel[axis]), axis=axis) if values.shape[axis] > 1 else np.zeros_like(values)


def outlines_of(objects: np.ndarray) -> np.ndarray:
    """The contour labels of a slice of object values. The slice's border is no outline."""
    padded = np.pad(objects, 1, mode="edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    above, below, left, right = (neighbour != objects for neighbour in neighbours)
    y, x = np.nonzero((objects != 0) & (above | below | left | right))
    same = sliding_window_view(padded, (3, 3))[y, x] == objects[y, x, None, None]
    down, across = (np.abs(ends[:, 2] - ends[:, 0]) for ends in (same.sum(axis=2), same.sum(axis=1)))
    labels = np.zeros(objects.shape, np.uint8)
    labels[y, x] = np.where((above | below)[y, x] & (down >= across), 1, 2)
    return labels

"""Compiled geometry of 2D masks: distances, and the best outline for given evidence."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from streamtrack._simd.jit import f32, kernel

#: The distance to a mask that is empty, in pixels.
FAR = f32(1e4)
DIAGONAL = f32(2**0.5)
#: Steps of the primal-dual iteration. Each carries the pull of an outline a third of a pixel further.
ITERATIONS = 100
#: The product of the two step sizes may be at most 1/8, the inverse squared norm of the discrete gradient.
PRIMAL_STEP, DUAL_STEP = f32(0.5), f32(0.25)


def depth_in(mask: np.ndarray) -> np.ndarray:
    """Pixels from each pixel's centre to the outline: positive inside, and 0.5 in size beside it."""
    return np.where(mask, distance_to(~mask) - f32(0.5), f32(0.5) - distance_to(mask))


def gradient(plane: np.ndarray) -> np.ndarray:
    """Central differences along y and x."""
    padded = np.pad(plane, 1, mode="edge")
    return np.stack([padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]]) / 2


def joined_to(mask: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The connected parts of a mask that hold an anchor."""
    parts, count = ndimage.label(mask)
    held = np.zeros(count + 1, bool)
    held[parts[anchors & mask]] = True
    return held[parts]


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


@kernel
def distance_to(mask: np.ndarray) -> np.ndarray:
    """Pixels to the nearest of a mask's, in straight and diagonal steps."""
    height, width = mask.shape
    found = np.full((height + 2, width + 2), FAR)
    for y in range(height):
        above, row = found[y], found[y + 1]
        for x in range(width):
            nearest = min(min(above[x], above[x + 2]) + DIAGONAL, min(above[x + 1], row[x]) + f32(1), FAR)
            row[x + 1] = f32(0) if mask[y, x] else nearest
    for y in range(height, 0, -1):
        below, row = found[y + 1], found[y]
        for x in range(width, 0, -1):
            row[x] = min(min(below[x - 1], below[x + 1]) + DIAGONAL, min(below[x], row[x + 1]) + f32(1), row[x])
    return found[1:-1, 1:-1]


@kernel
def best_region(gain: np.ndarray, cost: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The region with the most `gain` in its pixels for the least `cost` along its outline.

    Membership is relaxed to [0, 1], which makes the problem convex, and is improved from `start` by Chambolle and
    Pock's primal-dual iteration. The dual is a flow between pixels, whose strength `cost` limits.
    """
    height, width = gain.shape
    member = np.empty((height, width), f32)
    ahead = np.empty((height, width + 1), f32)  # the last column repeats its neighbour, so no flow leaves the window
    for y in range(height):
        for x in range(width):
            ahead[y, x] = ahead[y, x + 1] = member[y, x] = start[y, x]
    flow_y, flow_x = np.zeros((height + 1, width), f32), np.zeros((height, width + 1), f32)
    for _ in range(ITERATIONS):
        for y in range(height):
            here, below, right = ahead[y], ahead[min(y + 1, height - 1)], ahead[y, 1:]
            into_y, into_x, out_y, out_x = flow_y[y], flow_x[y], flow_y[y + 1], flow_x[y, 1:]
            costs, gains, members = cost[y], gain[y], member[y]
            for x in range(width):
                along_y = out_y[x] + DUAL_STEP * (below[x] - here[x])
                along_x = out_x[x] + DUAL_STEP * (right[x] - here[x])
                scale = costs[x] / max(costs[x], np.sqrt(along_y * along_y + along_x * along_x))
                out_y[x], out_x[x] = along_y * scale, along_x * scale
            for x in range(width):
                pull = gains[x] + out_y[x] - into_y[x] + out_x[x] - into_x[x]
                updated = min(max(members[x] + PRIMAL_STEP * pull, f32(0)), f32(1))
                here[x], members[x] = updated + updated - members[x], updated
            here[width] = here[width - 1]
    return member > 0.5

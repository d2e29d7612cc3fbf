"""The watershed by steepest descent: each voxel belongs to the minimum that it drains to."""

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned


def basins(height: np.ndarray) -> tuple[np.ndarray, int]:
    """Label the catchment basins of a (z, y, x) landscape of fewer than 2**31 voxels.

    A voxel drains to the lowest of its six neighbours, if that is lower than itself. Of equal voxels the earlier in
    raster order counts as the lower, so a plateau may hold several basins, with no depth between them.

    Returns
    -------
    labels
        int32, from 1 in the raster order of the minima, and 0 where the height is +inf.
    count
        The number of basins.
    """
    height = np.ascontiguousarray(height, np.float32)
    labels = np.empty(height.size, np.int32)
    _point_downhill(height.ravel(), height.shape, labels)
    count = _follow_pointers(height.ravel(), labels)
    return labels.reshape(height.shape), count


@lean_kernel
def _point_downhill(height: np.ndarray, shape: tuple[int, ...], target: np.ndarray) -> None:
    """Set each voxel's `target` to the flat index of the lowest among itself and its neighbours."""
    depth, rows, width = shape
    plane = rows * width
    for z in range(depth):
        for y in range(rows):
            start = z * plane + y * width
            # At a face, the voxel itself stands in for the neighbour that it lacks.
            below = -plane if z > 0 else 0
            north = -width if y > 0 else 0
            south = width if y < rows - 1 else 0
            above = plane if z < depth - 1 else 0
            for x in (0, width - 1):
                steps = (below, north, -1 if x > 0 else 0, 0, 1 if x < width - 1 else 0, south, above)
                target[start + x] = _lowest(height, start + x, steps)
            for at in range(start + 1, start + width - 1):
                target[unsigned(at)] = _lowest(height, at, (below, north, -1, 0, 1, south, above))


@inline
def _lowest(height: np.ndarray, at: int, steps: tuple[int, ...]) -> int:
    best = at
    lowest = f32(np.inf)
    for step in steps:
        value = height[unsigned(at + step)]
        lower = (value < lowest) | ((value == lowest) & (at + step < best))
        best = at + step if lower else best
        lowest = value if lower else lowest
    return best


@lean_kernel
def _follow_pointers(height: np.ndarray, target: np.ndarray) -> int:
    """Replace pointers by the labels of the minima that they lead to. Meanwhile a label is held as its complement."""
    count = 0
    for at in range(len(target)):
        if height[at] == np.inf:
            target[at] = ~0
        elif target[at] == at:
            count += 1
            target[at] = ~count
    for at in range(len(target)):
        label = target[at]
        while label >= 0:
            label = target[unsigned(label)]
        step = at
        while target[unsigned(step)] >= 0:
            following = target[unsigned(step)]
            target[unsigned(step)] = label
            step = following
    for at in range(len(target)):
        target[at] = ~target[at]
    return count

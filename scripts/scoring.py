"""Score marked voxels against known regions."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

#: How far a mark may lie from a boundary, in in-plane pixels.
TOLERANCE = 1.5


class Score(NamedTuple):
    precision: float
    recall: float

    @property
    def error(self) -> float:
        """One minus the F-measure."""
        return 1 - 2 * self.precision * self.recall / max(self.precision + self.recall, 1e-12)


class Truth:
    """The boundaries between regions: the midpoints of neighbouring voxels that differ.

    Boundaries within a slice have to be found. Those between slices need not be, and marks on either side of them
    count as right, so that detectors which mark caps and detectors which don't are treated alike.
    """

    def __init__(self, regions: np.ndarray, spacing=(1, 1, 1)) -> None:
        self.voxel = np.array(spacing) / spacing[2]
        changes = [np.diff(regions.astype(int), axis=axis) != 0 for axis in range(3)]
        midpoints = [(np.argwhere(flags) + np.eye(3)[axis] / 2) * self.voxel for axis, flags in enumerate(changes)]
        self.wanted = np.vstack(midpoints[1:])
        self.tree = cKDTree(np.vstack(midpoints))
        self.on_cap = np.pad(changes[0], ((1, 0), (0, 0), (0, 0))) | np.pad(changes[0], ((0, 1), (0, 0), (0, 0)))

    def score(self, marks: np.ndarray) -> Score:
        points = np.argwhere(marks) * self.voxel
        if not len(points):
            return Score(0, 0)
        right = near(self.tree, points) | self.on_cap[marks > 0]
        return Score(right.mean(), near(cKDTree(points, balanced_tree=False), self.wanted).mean())


def near(tree: cKDTree, points: np.ndarray) -> np.ndarray:
    return np.isfinite(tree.query(points, distance_upper_bound=TOLERANCE * 1.0001)[0])


def neighbours(marks: np.ndarray) -> np.ndarray:
    """For each marked pixel, how many of the eight around it are marked."""
    marks = marks > 0
    return ndimage.correlate(marks.astype(int), np.ones((1, 3, 3), int), mode="constant", cval=1)[marks] - 1


def thick_blocks(marks: np.ndarray) -> np.ndarray:
    """Flags of full 2 x 2 blocks, but for those at which two diagonal contours cross, which need all four pixels."""

    def all_of(*steps: tuple[int, int]) -> np.ndarray:
        return np.all([np.roll(marks, (-down, -right), (1, 2)) for down, right in steps], axis=0)[:, :-1, :-1]

    return all_of((0, 0), (0, 1), (1, 0), (1, 1)) & ~all_of((-1, -1), (-1, 2), (2, -1), (2, 2))


def loops(marks: np.ndarray) -> int:
    """The number of areas that a slice's marks enclose."""
    return ndimage.label(marks == 0)[1] - 1

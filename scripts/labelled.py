"""Real stacks with reference labels, as the accuracy scripts read them.

A stack is an HDF5 file with the (z, y, x) datasets `raw` and `label`, and these attributes: `spacing`; `feature`;
`tolerance`, the pixels within which the labels follow the image; and `sections`, whether each slice is labelled by
itself.
"""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from scipy import ndimage
from scoring import Score


class Stack(NamedTuple):
    image: np.ndarray
    regions: np.ndarray
    spacing: tuple[float, ...]
    feature: str
    tolerance: float
    sections: bool


def read_stacks(folder: Path) -> dict[str, Stack]:
    stacks = {}
    for path in sorted(folder.glob("*.h5")):
        with h5py.File(path) as file:
            facts = (file.attrs[name] for name in ("feature", "tolerance", "sections"))
            stacks[path.stem] = Stack(file["raw"][:], file["label"][:], tuple(file.attrs["spacing"].tolist()), *facts)
    return stacks


class LabelledTruth:
    """The boundaries of a stack's labels within its slices, scored as `scoring.Truth` scores simulated ones.

    Distances are between voxels, from the two that lie beside a boundary, so that large stacks score quickly.
    """

    def __init__(self, stack: Stack) -> None:
        voxel = np.array(stack.spacing) / stack.spacing[2]
        self.beside = beside_changes(stack.regions, 1) | beside_changes(stack.regions, 2)
        self.right = ndimage.distance_transform_edt(~self.beside, voxel) <= stack.tolerance - 0.5
        if not stack.sections:
            self.right |= beside_changes(stack.regions, 0)
        steps = np.argwhere(np.ones((11, 11, 11))) - 5
        lengths = np.linalg.norm(steps * voxel, axis=1)
        steps = steps[np.argsort(lengths)[: np.count_nonzero(lengths <= stack.tolerance + 0.5)]]
        padded = np.pad(self.beside, 5)
        self.steps = steps @ padded.strides
        self.wanted = np.flatnonzero(padded)

    def score(self, marks: np.ndarray) -> Score:
        if not marks.any():
            return Score(0, 0)
        padded = np.pad(marks, 5).ravel()
        missed = self.wanted
        for step in self.steps:
            missed = missed[~padded[missed + step]]
        return Score(self.right[marks].mean(), 1 - len(missed) / len(self.wanted))


def beside_changes(regions: np.ndarray, axis: int) -> np.ndarray:
    """Flags of the voxels whose label differs from that of a neighbour along an axis."""
    return ndimage.maximum_filter1d(regions, 3, axis) != ndimage.minimum_filter1d(regions, 3, axis)

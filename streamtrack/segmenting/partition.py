"""Regions on the working grid, with what it takes to draw their surfaces between its voxels."""

from typing import NamedTuple

import numpy as np

FIRMEST = 255


class Partition(NamedTuple):
    """The regions of a window of the working grid.

    Attributes
    ----------
    labels
        int32, 0 outside every region.
    firmness
        uint8, from 1. It grows in proportion to the distance from a surface that passes close by, and so tells where
        between two voxels that lies.
    """

    labels: np.ndarray
    firmness: np.ndarray


def firmness_of(values: np.ndarray, full: float) -> np.ndarray:
    """A firmness that is 1 where `values` is 0, and firmest from a size of `full`. The values are overwritten."""
    np.abs(values, out=values)
    values *= np.float32((FIRMEST - 1) / full)
    values += 1
    return np.fmin(values, FIRMEST, out=values).astype(np.uint8)

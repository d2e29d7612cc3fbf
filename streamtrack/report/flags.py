"""Slices that differ sharply from their neighbours, which is how damage to a stack shows in its result."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

#: Slices on each side whose median is what a slice is expected to have.
NEIGHBOURS = 5
#: A count is flagged at this many times, or at this fraction of, its neighbours'.
COUNT_RATIO = 1.6
#: A carried share is flagged this far below its neighbours'.
SHARE_DROP = 0.15
#: Contour pixels that one small object brings or takes, which are not worth a flag.
FEW_PIXELS = 60


class Flag(NamedTuple):
    slice: int
    reason: str


def carried_share(counts: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """The share of each slice's contour pixels that continue the previous slice's, or NaN where there are none."""
    share = np.divide(carried, counts, out=np.full(len(counts), np.nan), where=counts > 0)
    share[:1] = np.nan
    return share


def flag_slices(counts: np.ndarray, carried: np.ndarray) -> list[Flag]:
    """The slices whose contour count or carried share stands out, worst first."""
    share = carried_share(counts, carried)
    # Empty slices count as carrying nothing, so that the start of an object is not flagged.
    usual_share = _running_median(np.nan_to_num(share))
    usual_count = _running_median(counts)
    ratio = (counts + FEW_PIXELS) / (usual_count + FEW_PIXELS)
    odd_count = np.abs(np.log(ratio)) / np.log(COUNT_RATIO)
    odd_share = np.nan_to_num(usual_share - share) * counts / (SHARE_DROP * counts + FEW_PIXELS)
    severity = np.maximum(odd_count, odd_share)
    return [
        Flag(index, f"{counts[index]:,} contour pixels, where its neighbours have {usual_count[index]:,.0f}")
        if odd_count[index] > odd_share[index]
        else Flag(index, f"{share[index]:.0%} carried over, where its neighbours have {usual_share[index]:.0%}")
        for index in np.argsort(-severity, kind="stable")[: np.count_nonzero(severity > 1)].tolist()
    ]


def _running_median(values: np.ndarray) -> np.ndarray:
    """It keeps to any steady rise or fall, also at the ends, where one-sided filters find fewer contours."""
    return np.median(sliding_window_view(np.pad(values, NEIGHBOURS, mode="edge"), 2 * NEIGHBOURS + 1), axis=1)

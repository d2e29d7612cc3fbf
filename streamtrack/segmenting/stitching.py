"""Which regions of two neighbouring tiles are one, from what each tile saw at the face between them.

A *face* is two layers of int32, as (2, rows, columns). Links are two arrays of labels: the lower tile's, the upper's.
"""

from collections.abc import Iterable

import numpy as np

Links = tuple[np.ndarray, np.ndarray]
Overlaps = tuple[np.ndarray, np.ndarray, np.ndarray]


def touching_pieces(lower: np.ndarray, upper: np.ndarray) -> Links:
    """Link pieces of one phase that touch. A face holds the labels and the phases of the tile's outermost voxels."""
    touch = (lower[1] == upper[1]) & (lower[1] > 0)
    return overlaps(lower[0][touch], upper[0][touch])[:2]


def matching_regions(lower: np.ndarray, upper: np.ndarray, wide_area: float) -> Links:
    """Link regions that cover the same voxels. Both faces hold the labels of the two layers beside the cut.

    Two regions match if they share most of both. Where one tile sees branches that the other knows to be joined, they
    share most of only the smaller. So do slivers on which the tiles disagree, so such a match must be `wide_area` wide.
    """
    both = (lower > 0) & (upper > 0)
    first, second, shared = overlaps(lower[both], upper[both])
    sizes = np.array([np.bincount(lower.ravel())[first], np.bincount(upper.ravel())[second]])
    match = (2 * shared > sizes.max(axis=0)) | ((2 * shared > sizes.min(axis=0)) & (shared >= 2 * wide_area))
    return first[match], second[match]


def continued_profiles(parts: Iterable[Overlaps], areas: np.ndarray) -> Links:
    """Link profiles of consecutive sections that share most of both, given their overlaps in parts, and their areas.

    So a profile has at most one successor, and no two profiles of one section are ever linked.
    """
    first, second, shared = map(np.concatenate, zip(*parts, strict=True))
    _, representatives, pairs = np.unique(_keys(first, second), return_index=True, return_inverse=True)
    first = first[representatives]
    second = second[representatives]
    match = 2 * np.bincount(pairs, shared) > np.maximum(areas[first], areas[second])
    return first[match], second[match]


def overlaps(first: np.ndarray, second: np.ndarray) -> Overlaps:
    """The distinct pairs of two arrays of labels, and how often each occurs."""
    keys, counts = np.unique(_keys(first, second), return_counts=True)
    return (keys >> 32).astype(np.int32), keys.astype(np.int32), counts


def _keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first.astype(np.int64) << 32) | second

"""Connected components of equal voxels, by union-find over the runs of each row."""

import numpy as np

from streamtrack._simd.jit import i64, inline, lean_kernel, trailing_zeros, unsigned
from streamtrack._simd.lanes import LANES, bits, end_of_run, fill, run
from streamtrack.core.boxes import Box, shape_of, start_of, whole
from streamtrack.segmenting.union_find import join, number_sets


def connected_pieces(values: np.ndarray, within_slices: bool = False) -> tuple[np.ndarray, int]:
    """Label the pieces of a (z, y, x) array of bytes whose voxels are equal and share faces.

    Returns
    -------
    labels
        int32, from 1 in the raster order of the pieces' first voxels, and 0 where the value is 0.
    count
        The number of pieces.
    """
    values = np.ascontiguousarray(values).view(np.uint8)
    labels = np.empty(values.shape, np.int32)
    parents = np.empty(values.size + 1, np.int32)  # only the part that runs fill takes memory
    runs = _label_runs(values, within_slices, labels, parents)
    count = number_sets(parents[:runs]) - 1
    relabel(labels, parents)
    return labels, count


def sizes_of(labels: np.ndarray, count: int) -> np.ndarray:
    """The voxels of each label from 0 to `count`. Unlike `np.bincount`, it makes no wider copy of them."""
    sizes = np.zeros(count + 1, np.int32)
    _count_labels(labels.ravel(), sizes)
    return sizes


@lean_kernel
def _count_labels(labels: np.ndarray, counts: np.ndarray) -> None:
    start = i64(0)
    while start < len(labels):
        stop = end_of_run(labels, start)
        counts[labels[start]] += stop - start
        start = stop


def relabel(labels: np.ndarray, table: np.ndarray, box: Box | None = None) -> None:
    """Replace each label of a contiguous (z, y, x) array, or of a box in it, by its entry in a table."""
    box = box or whole(labels.shape)
    _relabel(labels, start_of(box), shape_of(box), table)


@lean_kernel
def _relabel(labels: np.ndarray, corner: tuple[int, ...], shape: tuple[int, ...], table: np.ndarray) -> None:
    for z in range(corner[0], corner[0] + shape[0]):
        for y in range(corner[1], corner[1] + shape[1]):
            row = labels[z, y, corner[2] : corner[2] + shape[2]]
            for x in range(len(row)):
                row[x] = table[unsigned(row[x])]


@lean_kernel
def _label_runs(values: np.ndarray, within_slices: bool, labels: np.ndarray, parents: np.ndarray) -> int:
    """Number the runs, and join those that touch. Returns their number, with run 0 for all that is 0."""
    depth, rows, width = values.shape
    parents[0] = 0
    count = 1
    for z in range(depth):
        for y in range(rows):
            row = values[z, y]
            start = i64(0)
            while start < width:
                stop = end_of_run(row, start)
                label = count if row[start] else 0
                parents[unsigned(label)] = label
                count += label != 0
                fill(labels[z, y], start, stop, label)
                start = stop
            if y > 0:
                _join_rows(row, values[z, y - 1], labels[z, y], labels[z, y - 1], parents)
            if z > 0 and not within_slices:
                _join_rows(row, values[z - 1, y], labels[z, y], labels[z - 1, y], parents)
    return count


@inline
def _join_rows(
    row: np.ndarray, other: np.ndarray, runs: np.ndarray, other_runs: np.ndarray, parents: np.ndarray
) -> None:
    """Join the equal runs of two rows, where the later of each pair starts."""
    if row[0] and row[0] == other[0]:
        join(parents, runs[0], other_runs[0])
    for first in range(1, len(row), LANES):
        at = run(first, len(row) - first)
        value = row[at]
        starts = bits((value > 0) & (value == other[at]) & ((value != row[at - 1]) | (value != other[at - 1])))
        while starts:
            x = unsigned(first + trailing_zeros(starts))
            starts &= starts - 1
            join(parents, runs[x], other_runs[x])

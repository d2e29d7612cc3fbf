"""Connected components of equal voxels, by union-find over the runs of each row."""

import numpy as np

from streamtrack._simd.jit import inline, lean_kernel, unsigned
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
    flat = np.ascontiguousarray(values).view(np.uint8).ravel()
    labels = np.empty(flat.size, np.int32)
    parents = np.empty(flat.size + 1, np.int32)  # only the part that runs fill takes memory
    runs = _label_runs(flat, values.shape, within_slices, labels, parents)
    count = number_sets(parents[:runs]) - 1
    relabel(labels, parents)
    return labels.reshape(values.shape), count


def sizes_of(labels: np.ndarray, count: int) -> np.ndarray:
    """The voxels of each label from 0 to `count`. Unlike `np.bincount`, it makes no wider copy of them."""
    sizes = np.zeros(count + 1, np.int32)
    _count_labels(labels.ravel(), sizes)
    return sizes


@lean_kernel
def _count_labels(labels: np.ndarray, counts: np.ndarray) -> None:
    start = 0
    for at in range(1, len(labels) + 1):
        if at == len(labels) or labels[unsigned(at)] != labels[unsigned(start)]:
            counts[labels[start]] += at - start
            start = at


@lean_kernel
def relabel(labels: np.ndarray, table: np.ndarray) -> None:
    """Replace each of some flat labels by its entry in a table."""
    for at in range(len(labels)):
        labels[at] = table[unsigned(labels[at])]


@lean_kernel
def _label_runs(
    values: np.ndarray, shape: tuple[int, ...], within_slices: bool, labels: np.ndarray, parents: np.ndarray
) -> int:
    """Number the runs, and join those that touch. Returns their number, with run 0 for all that is 0."""
    depth, rows, width = shape
    parents[0] = 0
    count = 1
    for z in range(depth):
        for y in range(rows):
            start = (z * rows + y) * width
            previous = 0
            label = 0
            for at in range(start, start + width):
                value = values[unsigned(at)]
                if value != previous:
                    previous = value
                    label = count if value else 0
                    parents[unsigned(label)] = label
                    count += value != 0
                labels[unsigned(at)] = label
            if y > 0:
                _join_rows(values, labels, parents, start, start - width, width)
            if z > 0 and not within_slices:
                _join_rows(values, labels, parents, start, start - rows * width, width)
    return count


@inline
def _join_rows(values: np.ndarray, labels: np.ndarray, parents: np.ndarray, one: int, other: int, width: int) -> None:
    """Join the equal runs of two rows that start at those indices."""
    was_equal = -1
    for x in range(width):
        value = values[unsigned(one + x)]
        equal = value if value == values[unsigned(other + x)] else -1
        if equal != was_equal and equal > 0:
            join(parents, labels[unsigned(one + x)], labels[unsigned(other + x)])
        was_equal = equal

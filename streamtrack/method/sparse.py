"""A slice's field as the few pixels where it is not 0. It is drawn only where and how it is to be kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.boxes import Box, shape_of, start_of
from streamtrack.method.jit import lean_kernel, unsigned


class Sparse(NamedTuple):
    """Pixels in raster order, and their values along the last axis of `values`."""

    y: np.ndarray
    x: np.ndarray
    values: np.ndarray

    def without(self, flags: np.ndarray | None) -> "Sparse":
        return self if flags is None else Sparse(*(part.compress(~flags, axis=-1) for part in self))

    def values_in(self, box: Box) -> np.ndarray:
        rows = slice(*self.y.searchsorted((box[0].start, box[0].stop)))
        return self.values[rows][(box[1].start <= self.x[rows]) & (self.x[rows] < box[1].stop)]


def drawn(slices: Sequence[Sparse], box: Box, order: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    """A box of each of some slices, stacked. The axes, and a vector's components before them, are put in that order."""
    *vector, _ = slices[0].values.shape
    shape, corner = (len(slices), *shape_of(box)), start_of(box)
    out = np.zeros([*vector, *(shape[axis] for axis in order)], slices[0].values.dtype)
    strides = [out.strides[len(vector) + order.index(axis)] // out.itemsize for axis in range(3)]
    for volume, component in zip(out, order, strict=True) if vector else [(out, ...)]:
        for z, (y, x, values) in enumerate(slices):
            _draw(y, x, values[component], corner, shape[1:], (*strides[1:],), volume.ravel()[z * strides[0] :])
    return out


@lean_kernel
def _draw(
    y: np.ndarray,
    x: np.ndarray,
    values: np.ndarray,
    corner: Sequence[int],
    shape: Sequence[int],
    strides: Sequence[int],
    out: np.ndarray,
) -> None:
    for i in range(np.searchsorted(y, corner[0]), np.searchsorted(y, corner[0] + shape[0])):
        at = unsigned(i)
        if unsigned(x[at] - corner[1]) < unsigned(shape[1]):
            out[unsigned((y[at] - corner[0]) * strides[0] + (x[at] - corner[1]) * strides[1])] = values[at]

"""A slice's field as the few pixels where it is not 0. It is drawn only where and how it is to be kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import lean_kernel, unsigned
from streamtrack.core.boxes import Box, shape_of, start_of


class Sparse(NamedTuple):
    """Pixels in raster order, and their values along the last axis of `values`."""

    y: np.ndarray
    x: np.ndarray
    values: np.ndarray

    def without(self, flags: np.ndarray | None) -> "Sparse":
        return self if flags is None else Sparse(*(part.compress(~flags, axis=-1) for part in self))

    def span(self, rows: slice) -> tuple[int, int]:
        """The first pixel in some rows, and the one after the last."""
        first, stop = self.y.searchsorted(np.array([rows.start, rows.stop], self.y.dtype)).tolist()
        return first, stop

    def values_in(self, box: Box) -> np.ndarray:
        rows = slice(*self.span(box[0]))
        return self.values[rows][(box[1].start <= self.x[rows]) & (self.x[rows] < box[1].stop)]


def drawn(slices: Sequence[Sparse], box: Box, order: Sequence[int] = (0, 1, 2), room: Sequence[int] = ()) -> np.ndarray:
    """A box of each of some slices, stacked. The axes, and a vector's components before them, are put in that order.

    `room` is a larger shape, in that order, to pad the stack to.
    """
    *vector, _ = slices[0].values.shape
    shape = (len(slices), *shape_of(box))
    corner = start_of(box)
    out = np.zeros([*vector, *(room or [shape[axis] for axis in order])], slices[0].values.dtype)
    strides = tuple(out.strides[len(vector) + order.index(axis)] // out.itemsize for axis in range(3))
    for volume, component in zip(out, order, strict=True) if vector else [(out, ...)]:
        for z, field in enumerate(slices):
            pixels = slice(*field.span(box[0]))
            plane = volume.ravel()[z * strides[0] :]
            _draw(
                field.y[pixels], field.x[pixels], field.values[component][pixels], corner, shape[2], strides[1:], plane
            )
    return out


@lean_kernel
def _draw(
    y: np.ndarray,
    x: np.ndarray,
    values: np.ndarray,
    corner: Sequence[int],
    width: int,
    strides: Sequence[int],
    out: np.ndarray,
) -> None:
    for at in range(len(y)):
        if unsigned(x[at] - corner[1]) < unsigned(width):
            out[unsigned((y[at] - corner[0]) * strides[0] + (x[at] - corner[1]) * strides[1])] = values[at]

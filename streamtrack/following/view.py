"""The input as one object is sought in it: a window at a time, binned within slices if the object is wide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, within
from streamtrack.core.grid import Grid
from streamtrack.execute.source import Source
from streamtrack.following.masks import Patch, union
from streamtrack.segmenting.resampling import coarse_shape, covered

#: Binned windows are read in parts of about this many slices and input pixels across.
READ_SLICES = 16
READ_WIDTH = 512


@dataclass(frozen=True)
class View:
    """A working grid over an input, swept axis first. Lengths on it are in *pixels*: the finer side of one in a slice.

    Attributes
    ----------
    spacing
        The size of the input's voxels.
    factors
        The input's voxels in one of the view's, along each axis. Slices are never binned.
    """

    source: Source
    spacing: tuple[float, ...]
    factors: tuple[int, ...] = (1, 1, 1)

    def binned(self, factor: int) -> Self:
        """The view whose pixels are about so many times as large as the input's, and more nearly square."""
        size = factor * min(self.spacing[1:])
        return type(self)(self.source, self.spacing, (1, *(max(round(size / step), 1) for step in self.spacing[1:])))

    @property
    def is_binned(self) -> bool:
        return max(self.factors) > 1

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return coarse_shape(self.source.shape, self.factors)

    @cached_property
    def pixel(self) -> float:
        """The length of a pixel, in the units of the spacing."""
        return float(np.multiply(self.spacing, self.factors)[1:].min())

    @cached_property
    def voxel(self) -> np.ndarray:
        """A voxel's size in pixels. Slices that are thinner count as one pixel thick, which keeps the solvers quick."""
        return np.maximum(np.multiply(self.spacing, self.factors) / self.pixel, 1)

    def steps(self, length: float) -> tuple[int, ...]:
        """The voxels that span a length in pixels, along each axis."""
        return tuple(np.ceil(length / self.voxel).astype(int).tolist())

    def input_box(self, box: Box) -> Box:
        return covered(box, self.factors, self.source.shape)

    def box_around(self, input_box: Box) -> Box:
        axes = zip(input_box, self.factors, strict=True)
        return tuple(slice(part.start // factor, -(-part.stop // factor)) for part, factor in axes)

    def read(self, box: Box) -> np.ndarray:
        """The intensities of a window, as float64, and NaN where they are missing."""
        return self._means(self._finite, box) if self.is_binned else self._finite(box)

    def share_of(self, patches: Sequence[Patch], box: Box) -> np.ndarray:
        """The share of each voxel of a window that some patches of the input cover."""
        if not self.is_binned:
            return union(patches, box)
        shares = np.zeros(shape_of(box), np.float32)
        for patch in patches:
            if all(shape_of(shared := overlap(self.box_around(patch.box), box))):
                shares[within(shared, box)] += self._means(patch.on, shared)
        return shares

    def unbinned(self, values: np.ndarray, box: Box) -> np.ndarray:
        """A window's values, repeated over the input's voxels."""
        _, height, width = shape_of(self.input_box(box))
        return values.repeat(self.factors[1], axis=1)[:, :height].repeat(self.factors[2], axis=2)[:, :, :width]

    def _finite(self, input_box: Box) -> np.ndarray:
        values = self.source.read(input_box).astype(float)
        if self.source.dtype.kind == "f":
            # The extremes of a type are fill values.
            values[~(np.abs(values) < np.finfo(np.float32).max / 2)] = np.nan
        return values

    def _means(self, read: Callable[[Box], np.ndarray], box: Box) -> np.ndarray:
        """The mean of the values in each voxel of a window, leaving out NaN."""
        means = np.empty(shape_of(box))
        parts = Grid.regular(self.shape, [READ_SLICES, *(max(READ_WIDTH // factor, 1) for factor in self.factors[1:])])
        for index in parts.overlapping(box):
            part = overlap(parts.box(index), box)
            values = read(self.input_box(part))
            is_known = ~np.isnan(values)
            with np.errstate(invalid="ignore"):
                means[within(part, box)] = self._sums(np.where(is_known, values, 0)) / self._sums(is_known)
        return means

    def _sums(self, values: np.ndarray) -> np.ndarray:
        for axis in (2, 1):
            values = np.add.reduceat(values, range(0, values.shape[axis], self.factors[axis]), axis, float)
        return values

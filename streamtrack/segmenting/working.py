"""The input as the methods see it: in spans of intensity, NaN where it is missing, and binned to the working grid."""

import math
from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, within
from streamtrack.core.grid import Grid
from streamtrack.execute.source import Source
from streamtrack.method.detect.despike import FARTHEST, is_narrow
from streamtrack.segmenting.resampling import add_to_bins, coarse_shape, covered
from streamtrack.store.arrays import StoredArray

#: A window is read in columns whose slabs have about this many voxels, but which are at least this wide.
SLAB_VOXELS = 12_000_000
NARROWEST_COLUMN = 256


@dataclass(frozen=True)
class Scale:
    """Intensities in spans from a centre. The span is negative to turn dark into bright. `padding` is missing data."""

    centre: float
    span: float
    padding: float | None

    def applied(self, raw: np.ndarray) -> np.ndarray:
        """Voxels as float32, with NaN for those that are missing."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.subtract(raw, self.centre, dtype=np.result_type(raw.dtype, np.float32), order="C")
            values = np.divide(values, self.span, out=values).astype(np.float32, copy=False)
        if not is_narrow(raw.dtype):
            values[(values >= FARTHEST) | (values <= -FARTHEST)] = np.nan  # fill values
        if self.padding is not None:
            values[raw == self.padding] = np.nan
        return values

    def intensity(self, value: float) -> float:
        return self.centre + value * self.span


@dataclass(frozen=True)
class WorkingVolume:
    """A volume whose every voxel is the mean of `factors` voxels of the source, or of those that are not missing.

    `copy` holds the same voxels ready made, if it is there, and whether any voxel of the source is missing.
    """

    source: Source
    scale: Scale
    factors: tuple[int, ...]
    copy: tuple[StoredArray, bool] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return coarse_shape(self.source.shape, self.factors)

    @property
    def is_binned(self) -> bool:
        return max(self.factors) > 1

    def reading_bytes(self, window: tuple[int, ...]) -> int:
        """The most memory that reading a window of a shape takes, beside three arrays of that shape."""
        pixels = math.prod(map(min, np.multiply(window, self.factors)[1:].tolist(), [self._column_width] * 2))
        converted = 0 if self._is_plain else 8 * min(self.source.slab_depth(pixels), 4) * pixels
        return 2 * self.source.slab_bytes(pixels) + converted

    def read(self, window: Box) -> tuple[np.ndarray, bool]:
        """The float32 voxels of a window, and whether voxels of the source may be missing there."""
        if self.copy:
            array, has_missing = self.copy
            return array.read(window), has_missing
        image = np.empty(shape_of(window), np.float32)
        steps = [max(self._column_width // factor, 1) for factor in self.factors[1:]]
        has_missing = False
        columns = Grid.regular(shape_of(window), [len(image), *steps])
        for part in map(columns.box, columns):
            column = tuple(slice(at.start + p.start, at.start + p.stop) for at, p in zip(window, part, strict=True))
            has_missing |= (self._bin_column if self.is_binned else self._read_column)(column, image[part])
        return image, has_missing

    def missing(self, box: Box) -> np.ndarray:
        """Flags of the missing voxels in a box of the source."""
        flags = np.empty(shape_of(box), bool)
        reads = self.source.reads()
        for index in reads.overlapping(box):
            part = overlap(reads.box(index), box)
            flags[within(part, box)] = np.isnan(self.scale.applied(self.source.read(part)))
        return flags

    @property
    def _column_width(self) -> int:
        slab_voxels = SLAB_VOXELS * 2 // max(self.source.dtype.itemsize, 2)
        return max(math.isqrt(slab_voxels // max(self.source.chunks[0], 8)), NARROWEST_COLUMN)

    @property
    def _is_plain(self) -> bool:
        """Whether voxels can be summed as they are: none is missing, and float32 holds them exactly."""
        return is_narrow(self.source.dtype) and self.scale.padding is None

    def _read_column(self, column: Box, out: np.ndarray) -> bool:
        first = 0
        for slab in self.source.slabs(column):
            for start in range(0, len(slab), 4):
                out[first : first + len(slab)][start : start + 4] = self.scale.applied(slab[start : start + 4])
            first += len(slab)
        return not self._is_plain and bool(np.isnan(out).any())

    def _bin_column(self, column: Box, out: np.ndarray) -> bool:
        box = covered(column, self.factors, self.source.shape)
        sums = np.zeros(out.shape, np.float32)
        lost = np.zeros(out.shape, np.float32)  # takes no memory unless it is written
        row = np.empty(shape_of(box)[2], np.float32)
        has_missing = False
        first = 0
        for slab in self.source.slabs(box):
            if self._is_plain:
                add_to_bins(slab, first, self.factors, row, sums)
            for start in () if self._is_plain else range(0, len(slab), 4):
                values = self.scale.applied(slab[start : start + 4])
                if (missing := np.isnan(values)).any():
                    has_missing = True
                    values[missing] = 0
                    add_to_bins(missing.view(np.uint8), first + start, self.factors, row, lost)
                add_to_bins(values, first + start, self.factors, row, sums)
            first += len(slab)
        along_z, along_y, along_x = (
            np.minimum(size - factor * np.arange(bins), factor).astype(np.float32)
            for size, factor, bins in zip(shape_of(box), self.factors, out.shape, strict=True)
        )
        in_plane = np.outer(along_y, along_x)
        with np.errstate(invalid="ignore"):
            for z, plane in enumerate(sums):
                plane /= (along_z[z] * in_plane - lost[z]) if has_missing else (along_z[z] * in_plane)
                if self._is_plain:
                    plane -= np.float32(self.scale.centre)
                    plane /= np.float32(self.scale.span)
                out[z] = plane
        return has_missing

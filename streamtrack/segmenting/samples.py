"""The parts of a volume that segmenting is calibrated on, and what they say of its intensities and slices."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, start_of, whole
from streamtrack.execute.source import Source
from streamtrack.method.calibrate.padding import LEAST_FILL, constant_voxels, holds_fill, intensities_of
from streamtrack.method.calibrate.samples import find_specimen
from streamtrack.segmenting.filters import smooth
from streamtrack.segmenting.working import Scale

#: Shading is fitted on about this many patches of this side, or on the whole of a volume that is little larger.
PATCHES = 100
PATCH_SIDE = 40
WHOLE_VOXELS = 8_000_000
#: Padding is also looked for in a box of this shape at each corner.
CORNER_SHAPE = (4, 16, 16)
#: Padding lies outside the range of the data by this share of that range, and by this many steps between values.
PADDING_GAP = 0.02
PADDING_QUANTA = 2.5
#: At most this share of the data inside it is constant too.
MOST_CONSTANT = 0.1
#: Slices are serial sections if what lies between these two sigmas, in pixels, correlates too little from one to the
#: next: less than the first of these, where they are the first of these steps apart, in pixels, and so on.
SECTION_BAND = (2.0, 6.0)
SECTION_CORRELATIONS = (0.3, 0.55)
SECTION_STEPS = (4, 10)


class Samples(NamedTuple):
    """Boxes of the input, and their voxels as they are."""

    boxes: list[Box]
    voxels: list[np.ndarray]

    @classmethod
    def of_specimen(cls, source: Source, threads: int) -> "Samples":
        """Those that the tracker calibrates on, which lie where the specimen is."""
        return cls(*find_specimen(partial(source.read_boxes, threads=threads), source.shape))

    @classmethod
    def all_over(cls, source: Source, threads: int) -> "Samples":
        """Those of the specimen, and a lattice of patches that reaches every face."""
        if math.prod(source.shape) <= WHOLE_VOXELS:
            return cls([whole(source.shape)], source.read_boxes([whole(source.shape)], threads))
        size = np.minimum(PATCH_SIDE, source.shape)
        size[1:] = np.minimum(size[1:] * math.sqrt(PATCH_SIDE / size[0]), source.shape[1:])  # wider, if thin
        room = np.array(source.shape) // size
        counts = np.ones(3, int)
        while counts.prod() < PATCHES and (counts < room).any():
            counts[np.where(counts < room, np.sqrt(room) / counts, 0).argmax()] += 1
        patches = _lattice(source.shape, size.tolist(), counts.tolist())
        specimen = cls.of_specimen(source, threads)
        return cls(patches + specimen.boxes, source.read_boxes(patches, threads) + specimen.voxels)

    def grown(self, shape: Sequence[int], factors: Sequence[int], working_shape: Sequence[int]) -> list[Box]:
        """Boxes of the working grid that start where the samples do, and have at least a shape."""
        boxes = []
        for box, sample in zip(self.boxes, self.voxels, strict=True):
            size = np.minimum(np.maximum(shape, np.floor_divide(sample.shape, factors)), working_shape)
            start = np.minimum(np.floor_divide(start_of(box), factors), working_shape - size)
            boxes.append(tuple(map(slice, start.tolist(), (start + size).tolist())))
        return boxes


def measure_scale(
    samples: Samples, source: Source, spacing: Sequence[float], least_thickness: float, dark: bool, threads: int
) -> Scale:
    """The range of the intensities, and the value of any padding around data that is at least that thick."""
    corners = _lattice(source.shape, list(map(min, CORNER_SHAPE, source.shape)), (2, 2, 2))
    voxels = samples.voxels + source.read_boxes(corners, threads)
    if holds_fill(voxels):
        voxels = [np.where(abs(sample) < LEAST_FILL, sample, np.nan) for sample in voxels]
    padding = _padding_value(voxels, spacing, least_thickness)
    intensities = intensities_of(voxels if padding is None else [sample[sample != padding] for sample in voxels])
    span = intensities.extent or max(abs(intensities.median), 1.0)
    return Scale(intensities.median, -span if dark else span, padding)


def are_sections(samples: Samples, scale: Scale, spacing: Sequence[float]) -> bool:
    """Whether slices are so far apart that a wall in one says little of where it is in the next."""
    if len(samples.voxels[0]) == 1:
        return True
    step = spacing[0] / max(spacing[1:])
    if step < SECTION_STEPS[0]:
        return False
    shared = 0.0
    total = 0.0
    for sample in samples.voxels:
        fine, coarse = map(partial(smooth, scale.applied(sample)), [(0, sigma, sigma) for sigma in SECTION_BAND])
        band = np.nan_to_num(fine - coarse)
        shared += 2 * float(np.sum(band[1:] * band[:-1], dtype=float))
        total += float(np.sum(band[1:] ** 2 + band[:-1] ** 2, dtype=float))
    return shared < float(np.interp(step, SECTION_STEPS, SECTION_CORRELATIONS)) * total


def _lattice(shape: Sequence[int], size: Sequence[int], counts: Sequence[int]) -> list[Box]:
    """Boxes of a size, evenly spaced from face to face."""
    starts = (
        np.linspace(0, length - side, count).astype(int).tolist() if count > 1 else [(length - side) // 2]
        for length, side, count in zip(shape, size, counts, strict=True)
    )
    return [
        tuple(slice(at, at + side) for at, side in zip(corner, size, strict=True))
        for corner in itertools.product(*starts)
    ]


def _padding_value(samples: Sequence[np.ndarray], spacing: Sequence[float], least_thickness: float) -> float | None:
    """The commonest value of constant regions, if it is padding.

    It is not if the data shades into it, as into a clipped background; if the rest is constant too, as in a mask; or
    if the rest is thin, as objects are whose background was erased.
    """
    flags = [constant_voxels(sample) & np.isfinite(sample) for sample in samples]
    constants = np.concatenate([sample[flat] for sample, flat in zip(samples, flags, strict=True)])
    if not constants.size:
        return None
    values, counts = np.unique(constants[:: (constants.size // 10_000) | 1], return_counts=True)
    value = values[counts.argmax()]
    is_data = [sample != value for sample in samples]
    data = intensities_of([sample[kept] for sample, kept in zip(samples, is_data, strict=True)])
    gap = max(data.low - float(value), float(value) - data.high)
    volume = sum(map(np.count_nonzero, is_data))
    is_noisy = np.count_nonzero(constants != value) < MOST_CONSTANT * volume
    if not (data.extent and is_noisy and gap > max(PADDING_GAP * data.extent, PADDING_QUANTA * data.quantum)):
        return None
    area = sum(np.count_nonzero(np.diff(kept, axis=axis)) / spacing[axis] for kept in is_data for axis in range(3))
    # A ball's diameter is nine times its volume over the area of its voxels' faces.
    return value.item() if 9 * volume >= least_thickness * area else None

"""Choose the working grid and calibrate a method, once, from a bounded sample of the volume."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamtrack.core.boxes import Box, whole
from streamtrack.execute.pool import Pool, local_pool
from streamtrack.execute.source import Source
from streamtrack.segmenting import cells, objects
from streamtrack.segmenting.cells import Cells
from streamtrack.segmenting.components import sizes_of
from streamtrack.segmenting.objects import Objects
from streamtrack.segmenting.phases import Phases
from streamtrack.segmenting.request import Request
from streamtrack.segmenting.samples import Samples, are_sections, measure_scale
from streamtrack.segmenting.working import Scale, WorkingVolume

#: The size of a sample along z, y and x, in diameters. A working grid of up to this many voxels is taken whole.
SAMPLE_DIAMETERS = (2.5, 4.0, 4.0)
WHOLE_VOXELS = 3_200_000
#: Data inside padding is at least this many diameters thick, or this many pixels where there is no diameter.
PADDED_DIAMETERS = 3
PADDED_PIXELS = 30
#: The diameter is a guess, which moves by this power of its ratio to that of the regions that it finds, until they are
#: within this ratio. That takes at least this many regions, and at most this many guesses.
CORRECTION = 0.8
BORNE_OUT = 1.15
LEAST_REGIONS = 8
GUESSES = 4
#: A given diameter is corrected by at most this ratio. Without one, cells start from a guess in pixels.
MOST_CORRECTION = 1.5
FIRST_GUESS = 32
LEAST_GUESS = 8
#: The quantile of the sizes that is typical, among regions of at least this share of the expected size.
TYPICAL_QUANTILE = 0.65
SLIVER_SHARE = 0.05
#: Memory that calibrating takes, beside reading.
CALIBRATION_BYTES = 190e6


@dataclass(frozen=True)
class Calibrated:
    """All that was learnt from the sample. `diameter` is the one that the method works with."""

    scale: Scale
    factors: tuple[int, ...]
    method: Objects | Cells | Phases
    diameter: float | None

    def diameter_of(self, sizes: np.ndarray, least_count: int = 1) -> float | None:
        """The typical diameter of regions with these numbers of working voxels; None for phases, or for too few."""
        method = self.method
        if isinstance(method, Phases) or self.diameter is None:
            return None
        shares = sizes[sizes >= SLIVER_SHARE * method.typical_voxels] / method.typical_voxels
        if len(shares) < least_count:
            return None
        dimensions = 2 if isinstance(method, Cells) and method.sections else 3
        return self.diameter * float(np.quantile(shares, TYPICAL_QUANTILE)) ** (1 / dimensions)


def calibrate(source: Source, request: Request, threads: int = 1) -> Calibrated:
    spacing = request.spacing
    thickness = PADDED_DIAMETERS * request.diameter if request.diameter else PADDED_PIXELS * min(spacing)
    samples = (Samples.all_over if request.target == "phases" else Samples.of_specimen)(source, threads)
    scale = measure_scale(samples, source, spacing, thickness, request.dark, threads)
    pool = local_pool(threads)
    if request.target == "phases":
        boxes = samples.boxes
        images = [scale.applied(sample) for sample in samples.voxels]
        del samples
        voxel = tuple(step / min(spacing) for step in spacing)
        phases = Phases.calibrated(images, boxes, source.shape, voxel, request.phases, pool.gather)
        return Calibrated(scale, (1, 1, 1), phases, None)
    sections = request.target == "cells" and are_sections(samples, scale, spacing)
    return _with_best_diameter(_Trial(source, samples, scale, request, sections, pool))


@dataclass(frozen=True)
class _Trial:
    """Objects or cells in the samples, for any diameter."""

    source: Source
    samples: Samples
    scale: Scale
    request: Request
    sections: bool
    pool: Pool

    def at(self, diameter: float) -> tuple[Calibrated, np.ndarray]:
        """The calibration, and the number of working voxels in each region that it finds."""
        spacing = self.request.spacing
        are_objects = self.request.target == "objects"
        resolution = objects.RESOLUTION if are_objects else cells.RESOLUTION
        axes = zip(spacing, self.source.shape, strict=True)
        factors = tuple(min(max(round(diameter / resolution / step), 1), size) for step, size in axes)
        if self.sections:
            factors = (1, *factors[1:])
        voxel = tuple(step * factor / diameter for step, factor in zip(spacing, factors, strict=True))
        working = WorkingVolume(self.source, self.scale, factors)
        images = [image for image, _ in self.pool.gather(working.read, self._boxes(working, voxel))]
        each = self.pool.gather
        method = (
            Objects.calibrated(images, voxel, each)
            if are_objects
            else Cells.calibrated(images, voxel, self.sections, each)
        )
        sizes = each(partial(_region_sizes, method), images)
        return Calibrated(self.scale, factors, method, diameter), np.concatenate(sizes)

    def _boxes(self, working: WorkingVolume, voxel: Sequence[float]) -> list[Box]:
        if math.prod(working.shape) <= WHOLE_VOXELS:
            return [whole(working.shape)]
        shape = [math.ceil(length / size) for length, size in zip(SAMPLE_DIAMETERS, voxel, strict=True)]
        return self.samples.grown([1, *shape[1:]] if self.sections else shape, working.factors, working.shape)


def _region_sizes(method: Objects | Cells, image: np.ndarray) -> np.ndarray:
    labels = method.partition(image).labels
    return sizes_of(labels, int(labels.max()))[1:]


def _with_best_diameter(trial: _Trial) -> Calibrated:
    """The size of the regions that are found depends little on the diameter, so it can correct a wrong one."""
    given = trial.request.diameter
    pixel = min(trial.request.spacing)
    least, most = (given / MOST_CORRECTION, given * MOST_CORRECTION) if given else (LEAST_GUESS * pixel, math.inf)
    guess = given or FIRST_GUESS * pixel
    for _ in range(GUESSES):
        calibrated, sizes = trial.at(guess)
        found = calibrated.diameter_of(sizes, LEAST_REGIONS if given else 1) or guess
        better = min(max(guess * (found / guess) ** CORRECTION, least), most)
        if 1 / BORNE_OUT < found / guess < BORNE_OUT or better == guess:
            break
        guess = better
    return calibrated

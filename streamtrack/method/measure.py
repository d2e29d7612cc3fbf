"""The filter stage: slices in, sparse crests out. It carries no labels, so overlapping chunks can run apart."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method import shading
from streamtrack.method.crests import CREST, Cells, Probe, find_crests
from streamtrack.method.jit import f32
from streamtrack.method.model import Model
from streamtrack.method.smooth import Smoothed, smoothed
from streamtrack.method.survey import CELL, Survey, cells_along
from streamtrack.method.taps import axis_gains, gains_at, grain_gain, interior_gain

#: Noise deviations below which no support from the previous slice or from neighbours could make a contour.
WEAKEST_CREST = 2.6
#: Variance that a voxel's own extent and the central difference add to the filter's, in voxels squared.
SAMPLING_VARIANCE = 1 / 12 + 1 / 3
POLARITY = {"step": 0, "bright-line": 1, "dark-line": -1}
NOTHING_LOST = np.empty((0, 0), np.float32)


class Crests(NamedTuple):
    """The pixels of one slice where a contour may lie."""

    z: int
    origin: tuple[int, int]  # of the window in the slice
    shape: tuple[int, int]  # of the window
    pixels: np.ndarray  # of dtype CREST, in raster order


def measure(
    slices: Iterable[np.ndarray],
    model: Model,
    *,
    origin: Sequence[int] = (0, 0, 0),
    keep: range | None = None,
) -> Iterator[Crests]:
    """Find each slice's crests, `model.halo[0]` slices after it came in.

    The slices are a window of the volume that starts at `origin`. Its sides are treated as the volume's faces, so
    crests are exact only `model.halo` inside the sides that are not. `keep` limits the work to those slices.
    """
    calibration, first = model.calibration, origin[0]
    survey = Survey(calibration, model.voxel_sigmas[0], origin[1:])
    planes = smoothed(
        slices,
        model.voxel_sigmas,
        centre=calibration.centre,
        span=calibration.span,
        spike=calibration.spike,
        keep=None if keep is None else range(keep.start - first - 1, keep.stop - first + 1),
        watch=survey.admit,
    )
    return crests_of(planes, model, survey, origin)


def crests_of(
    planes: Iterable[Smoothed], model: Model, survey: Survey | None = None, origin: Sequence[int] = (0, 0, 0)
) -> Iterator[Crests]:
    """The crests of all smoothed slices but the first and last, which only serve the derivatives."""
    finder, corner = None, (int(origin[1]), int(origin[2]))
    recent: deque[Smoothed] = deque(maxlen=3)
    for plane in planes:
        recent.append(plane)
        if len(recent) == 3:
            before, here, after = recent
            finder = finder or _Finder(model, corner, (here.plane.shape[0] - 2, here.plane.shape[1] - 2))
            if survey:
                survey.judge(here.index, after.after + 1, finder.cells.trust_z, finder.cells.excess)
            yield Crests(origin[0] + here.index, corner, finder.shape, finder.find(before, here, after))


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Arrays of CREST in one new array. They go as bytes, because numpy copies records a field at a time."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(CREST)


class _Finder:
    """The tables and scratch space that the kernels need for one window."""

    def __init__(self, model: Model, corner: tuple[int, int], shape: tuple[int, int]) -> None:
        self.shape, self.probe, self.sigmas = shape, probe_of(model), model.voxel_sigmas
        self.steps = model.settings.feature == "step"
        self.orders = np.eye(3, dtype=int) * (1 if self.steps else 2)  # of the derivatives in each component of N
        self.gains_y, self.gains_x = (axis_gains(self.sigmas[a], shape[a - 1])[self.orders[a]] for a in (1, 2))
        self.grain = np.array([grain_gain(self.sigmas, model.calibration.grain, n) for n in self.orders], np.float32)
        typical = model.calibration.noise_level / model.calibration.span
        gains = self.grain * [interior_gain(self.sigmas, orders) for orders in self.orders]
        self.noise = tuple((typical * np.sqrt(gains)).astype(np.float32))
        rows, columns = (cells_along(at, size) for at, size in zip(corner, shape, strict=True))
        grid = rows[-1] + 1, columns[-1] + 1
        trust_z, excess = np.ones((2, *grid), np.float32)
        self.cells = Cells(rows, columns, trust_z, excess, np.zeros((*grid, 3), np.float32))
        self.centres = tuple(np.arange(n) * CELL + CELL // 2 - at % CELL for n, at in zip(grid, corner, strict=True))
        self.spiral, self.inset = shading.spiral(max(self.sigmas[1:])), round(2 * max(self.sigmas[1:]))
        self.slopes = np.empty((4, shading.POINTS), np.float32)
        self.rows = np.full((5, 5, shape[1] + 2), np.nan, np.float32)
        self.flags = np.zeros(-(-shape[1] // 8) * 8, np.uint8)
        self.found = np.empty(math.prod(shape) + 1, CREST)  # only the pages that are used take memory

    def find(self, before: Smoothed, here: Smoothed, after: Smoothed) -> np.ndarray:
        planes = before.plane, here.plane, after.plane
        if self.steps:
            shading.read_shading(
                *planes, self.centres, self.spiral, self.inset, self.noise, self.slopes, self.cells.shading
            )
        gains_z = tuple(gains_at(self.sigmas[0], here.index, after.after + 1)[self.orders[0]] * self.grain)
        lost = NOTHING_LOST if here.lost is None else here.lost
        gains, scratch = (gains_z, self.gains_y, self.gains_x), (self.rows, self.flags)
        count = find_crests(*planes, lost, self.cells, self.probe, *gains, *scratch, self.found)
        pixels = joined([self.found[:count]])
        if here.missing is not None:
            pixels["missing"] = here.missing[pixels["y"], pixels["x"]]
        return pixels


def probe_of(model: Model) -> Probe:
    settings, calibration = model.settings, model.calibration
    variances, lowest_level, bins_a_unit = calibration.noise_table()
    sigmas = np.maximum(model.voxel_sigmas, (0, 0.1, 0.1))
    metric = (sigmas / sigmas[1:].max()) ** 2
    return Probe(
        polarity=f32(POLARITY[settings.feature]),
        metric=tuple(metric.astype(np.float32)),
        widths=tuple(np.sqrt(np.square(model.voxel_sigmas) + SAMPLING_VARIANCE).astype(np.float32)),
        farthest_flank=f32(shading.shading_radius(max(model.voxel_sigmas[1:]))),
        least_strength=f32(max(settings.strength, WEAKEST_CREST)),
        least_contrast=f32(settings.contrast / calibration.span or -np.inf),
        lowest_level=f32(lowest_level),
        levels_a_unit=f32(bins_a_unit),
        variances=variances,
        least_variance=variances.min(),
    )

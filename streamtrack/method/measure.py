"""The filter stage: slices in, sparse crests out. It carries no labels, so overlapping chunks can run apart."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamtrack.method.crests import CREST, Probe, find_crests
from streamtrack.method.model import Model
from streamtrack.method.smooth import Smoothed, smoothed
from streamtrack.method.survey import Survey
from streamtrack.method.taps import STENCILS, axis_gains, gains_at, passed_variance

#: Noise deviations below which no support from the previous slice or from neighbours could make a contour.
WEAKEST_CREST = 2.2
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
    shape: Sequence[int | None] | None = None,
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
    finder = None
    recent: deque[Smoothed] = deque(maxlen=3)
    for plane in planes:
        recent.append(plane)
        if len(recent) == 3:
            finder = finder or _Finder(model, plane.plane.shape[0] - 2, plane.plane.shape[1] - 2)
            yield Crests(
                origin[0] + recent[1].index, (origin[1], origin[2]), finder.shape, finder.find(*recent, survey)
            )


class _Finder:
    """The tables and scratch space that `find_crests` needs for slices of one size."""

    def __init__(self, model: Model, height: int, width: int) -> None:
        self.shape = height, width
        self.probe = probe_of(model)
        self.sigmas = model.voxel_sigmas
        order = 1 if model.settings.feature == "step" else 2
        self.orders = order * np.eye(3, dtype=int)  # of the derivative along each axis, for each component of N
        self.gains_y = axis_gains(self.sigmas[1], height)[self.orders[1]]
        self.gains_x = axis_gains(self.sigmas[2], width)[self.orders[2]]
        self.grain_gains = np.prod(
            [
                [passed_variance(sigma, grain, STENCILS[n]) / passed_variance(sigma, 0, STENCILS[n]) for n in orders]
                for sigma, grain, orders in zip(self.sigmas, model.calibration.grain, self.orders, strict=True)
            ],
            axis=0,
            dtype=np.float32,
        )
        self.no_verdicts = np.zeros(height, int), *np.ones((2, 1, width), np.float32)
        self.rows = np.full((4, 5, width + 2), np.nan, np.float32)
        self.flags = np.zeros(-(-width // 8) * 8, np.uint8)
        self.found = np.empty(height * width + 1, CREST)  # only the pages that are used take memory

    def find(self, before: Smoothed, here: Smoothed, after: Smoothed, survey: Survey | None) -> np.ndarray:
        gains_z = gains_at(self.sigmas[0], here.index, after.after + 1)[self.orders[0]] * self.grain_gains
        lost = NOTHING_LOST if here.lost is None else here.lost
        verdicts = survey.verdicts(here.index, after.after + 1) if survey else self.no_verdicts
        count = find_crests(
            *(before.plane, here.plane, after.plane, lost, *verdicts, self.probe),
            *(tuple(gains_z), self.gains_y, self.gains_x),
            *(self.rows, self.flags, self.found),
        )
        pixels = self.found[:count].view(np.uint8).copy().view(CREST)  # numpy copies records a field at a time
        if here.missing is not None:
            pixels["missing"] = here.missing[pixels["y"], pixels["x"]]
        return pixels


def probe_of(model: Model) -> Probe:
    settings, calibration = model.settings, model.calibration
    variances, lowest_level, bins_a_unit = calibration.noise_table()
    metric = (min(settings.spacing[1:]) / np.array(settings.spacing)) ** 2
    if model.voxel_sigmas[0] == 0:
        metric[0] = 0  # each slice's own crest, with no smoothing across slices
    return Probe(
        polarity=np.float32(POLARITY[settings.feature]),
        metric=tuple(metric.astype(np.float32)),
        widths=tuple(np.float32(math.sqrt(sigma**2 + SAMPLING_VARIANCE)) for sigma in model.voxel_sigmas),
        farthest_flank=np.float32(model.farthest_flank),
        least_strength=np.float32(max(settings.strength, WEAKEST_CREST)),
        least_contrast=np.float32(settings.contrast / calibration.span or -np.inf),
        lowest_level=np.float32(lowest_level),
        levels_a_unit=np.float32(bins_a_unit),
        variances=variances,
        least_variance=variances.min(),
    )

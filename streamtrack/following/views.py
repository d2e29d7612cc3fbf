"""The neighbourhood of an object, slice after slice, as the method's filter and tracker see it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, grown, overlap, shape_of, start_of, within
from streamtrack.execute.source import Source
from streamtrack.following.patches import Patch, moved
from streamtrack.method.detect.candidates import Crests
from streamtrack.method.detect.smooth import smoothed
from streamtrack.method.detect.strips import measure
from streamtrack.method.model import Model
from streamtrack.method.track.sweep import Carried, sweep

#: An outline may move this many pixels from one slice to the next, plus this share of the root of its area.
LEAST_REACH = 16
REACH_A_WIDTH = 0.125
#: One read serves at most this many slices and voxels, and leaves this share of a reach more for the object to wander.
LEG_SLICES = (4, 32)
LEG_VOXELS = 2**24
SLACK = 1.0
#: Memory for each pixel of a window: the slices that the filters span, and the planes of one step.
BYTES_A_PIXEL = 400
#: Data whose noise is less than this share of its range is drawn or computed, so a constant slice in it is real.
NOISELESS = 1e-3


class View(NamedTuple):
    """One smoothed slice over a window, with the slice before it."""

    window: Box
    plane: np.ndarray
    before: np.ndarray
    missing: np.ndarray
    crests: Crests

    def cut(self, window: Box) -> list[np.ndarray]:
        """The plane, the one before and the missing pixels, over a part of the window."""
        return [values[within(window, self.window)] for values in (self.plane, self.before, self.missing)]

    def holds(self, window: Box) -> bool:
        return overlap(window, self.window) == window

    def contour(self, region: Patch, window: Box, model: Model) -> np.ndarray:
        """The contour that the tracker continues from a region's outline on the slice before."""
        carried = Carried(Carried.from_outline(region.on(self.window)).seeds)
        tracked = next(sweep([self.crests], model, carried=carried))
        return moved(tracked.plane("contour") != 0, self.window, window)


def reach_of(region: Patch, shape: tuple[int, ...], times: float = 1) -> Box:
    """The window that a region can reach in one slice."""
    reach = round(times * (LEAST_REACH + REACH_A_WIDTH * math.sqrt(region.area)))
    return grown(region.box, (reach, reach), shape[1:])


def leg(source: Source, model: Model, region: Patch, slices: range) -> Iterator[View]:
    """Views around a region, of as many of these slices, rising or falling, as one read serves."""
    window, calibration = reach_of(region, source.shape, 1 + SLACK), model.calibration
    length = int(np.clip(LEG_VOXELS // math.prod(shape_of(window)), *LEG_SLICES))
    first, last = sorted((slices[0], slices[:length][-1]))
    box = grown((slice(first, last + 1), *window), (model.halo[0], 0, 0), source.shape)
    stack = bridged(source.read(box), calibration.noise_level > NOISELESS * calibration.span)[:: slices.step]
    lead = first - box[0].start if slices.step > 0 else box[0].stop - 1 - last
    keep = range(lead, lead + last + 1 - first)
    planes = smoothed(
        stack,
        model.voxel_sigmas,
        centre=calibration.centre,
        span=calibration.span,
        spike=calibration.spike,
        keep=range(keep.start - 1, keep.stop),
    )
    for crests in measure([stack], model, origin=(0, *start_of(window)), keep=keep):
        yield View(window, planes.pixels(crests.z), planes.pixels(crests.z - 1), ~np.isfinite(stack[crests.z]), crests)


def bridged(stack: np.ndarray, noisy: bool) -> np.ndarray:
    """A stack in which each lone dropped slice, all missing or constant amid noise, is the mean of its neighbours."""
    lowest, highest = np.fmin.reduce(stack, axis=(1, 2)), np.fmax.reduce(stack, axis=(1, 2))
    blank = np.isnan(lowest) | ((lowest == highest) & noisy)
    lone = np.flatnonzero(blank[1:-1] & ~blank[:-2] & ~blank[2:]) + 1
    if len(lone):
        stack = stack.copy()
        stack[lone] = stack[lone - 1] / 2 + stack[lone + 1] / 2
    return stack


def working_bytes(source: Source, region: Patch) -> int:
    """Memory that a course takes while its region is no larger than this."""
    pixels = math.prod(shape_of(reach_of(region, source.shape, 1 + SLACK)))
    return BYTES_A_PIXEL * pixels + LEG_VOXELS * source.dtype.itemsize + source.decoding_bytes

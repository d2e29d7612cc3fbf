"""Choose the filter scale and measure the noise, once, from a bounded sample of the volume."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamtrack.method.calibrate import noise
from streamtrack.method.calibrate.readings import Readings, Sites
from streamtrack.method.calibrate.samples import dilated, gather, intensities
from streamtrack.method.calibrate.scale import COUNTED_STRENGTH, best_scale, clear_length
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.detector import Finder
from streamtrack.method.detect.gaussian import empty_planes
from streamtrack.method.detect.local_noise import CELL, WHITE_ROUGHNESS, roughness_of
from streamtrack.method.detect.smooth import Smoothed, smoothed
from streamtrack.method.detect.taps import grain_gain
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.settings import Settings

#: Slices that a stream is calibrated on.
CALIBRATION_SLICES = 32

#: The scale that noise is probed on, and the one that first finds the structure to avoid, in voxels.
FINE = (0.5, 0.5, 0.5)
GUIDE = (1.25, 1.25, 1.25)
#: The least noise: as a share of the intensity range, for rounding in float32, and of the step between values.
ROUNDING_NOISE = 1e-4
QUANTISATION_NOISE = 0.3
#: A hot or dead pixel lies this many deviations of the strongest noise beyond its neighbours.
SPIKE_DEVIATIONS = 4.0


def calibrate(samples: Iterable[np.ndarray], settings: Settings, each: Callable = map) -> Calibration:
    """Calibrate on 3D samples of one shape, taking no more of them than needed. `each` may be a parallel `map`."""
    sampled = _Sampled(*gather(samples), settings, each)
    if settings.sigma:
        return sampled.with_roughness(sampled.at_scale(settings.sigma))
    return sampled.with_roughness(best_scale(sampled.at_scale, settings.spacing, each))


class _Sampled:
    """The samples, with what is known of their noise at every scale."""

    def __init__(
        self, samples: list[np.ndarray], padding: list[np.ndarray], settings: Settings, each: Callable
    ) -> None:
        self.samples, self.padding, self.settings = samples, padding, settings
        centre, extent, quantum = intensities(samples)
        span = extent or max(abs(centre), 1.0)
        self.least = max(ROUNDING_NOISE, QUANTISATION_NOISE * quantum / span)
        deviation = settings.noise or self.least * span
        white = (
            (centre,),
            (deviation,),
            (0.0, 0.0, 0.0),
            None if settings.noise else WHITE_ROUGHNESS,
            SPIKE_DEVIATIONS * deviation,
        )
        self.base = Calibration((), centre, span, *white, blank=not extent)
        self.sites = Sites(len(samples), samples[0].shape)
        self.usable = self._clear_of_padding(GUIDE)
        self.measures_noise = not settings.noise and np.count_nonzero(self.usable) >= noise.ENOUGH
        if self.measures_noise:
            self._probe_finely(each)

    def _probe_finely(self, each: Callable) -> None:
        def read(sigmas: Sequence[float]) -> tuple[np.ndarray, Readings]:
            stacked, _ = self._smoothed(sigmas, math.inf)
            return stacked, self.sites.read(stacked, sigmas)

        (finely, fine), (guiding, guide) = each(read, (FINE, GUIDE))
        quietest = np.quantile(guide.activity[self.usable], noise.QUIET_SHARE)
        self.quiet = self.usable & (guide.activity <= quietest)
        if copies := noise.deviation(fine.probe[self.quiet]) < ROUNDING_NOISE:  # of one slice, as the slices may be
            self.sites.uses_z = False
        grain = noise.grain_of(self.sites, finely, FINE, self.quiet)
        if copies or any(grain):
            fine, guide = self.sites.read(finely, FINE, grain), self.sites.read(guiding, GUIDE, grain)
        probe, guide = fine.probe[self.usable], guide.at(self.usable)
        self.levels, self.variances = noise.noise_curve(probe, guide, self.least**2)
        loudest = max(math.sqrt(self.variances.max() * grain_gain((0, 0, 0), grain, (0, 0, 0))), self.least)
        self.base = replace(self.base, grain=grain, spike=SPIKE_DEVIATIONS * loudest * self.base.span)

    def _clear_of_padding(self, sigmas: Sequence[float]) -> np.ndarray:
        """Flags of the sites where a filter sees no padding, whose lack of noise would bias the estimate."""
        steps = [1 + round(1.5 * sigma) for sigma in sigmas]
        return ~np.stack([dilated(flags, steps) for flags in self.padding])[self.sites.voxels]

    def _smoothed(self, sigmas: Sequence[float], spike: float) -> tuple[np.ndarray, list[Smoothed]]:
        """The samples with an extra voxel on every side: stacked, and one by one."""
        (depth, height, width), units = self.samples[0].shape, {"centre": self.base.centre, "span": self.base.span}
        stacked = empty_planes(len(self.samples), depth + 2, height, width)
        pairs = zip(self.samples, stacked, strict=True)
        return stacked, [smoothed(sample, sigmas, into, spike=spike, **units) for sample, into in pairs]

    def at_scale(self, sigma: tuple[float, ...]) -> Calibration:
        """The noise as a filter of that scale sees it, and how much contour stands clear of it."""
        sigmas = in_voxels(sigma, self.settings.spacing)
        (stacked, samples), calibration = self._smoothed(sigmas, self.base.spike), replace(self.base, sigma=sigma)
        if self.measures_noise:
            calibration = self._with_noise(calibration, stacked, sigmas)
        model = Model(replace(self.settings, strength=COUNTED_STRENGTH, contrast=0), calibration)
        finder = Finder(model, self.samples[0].shape[1:], range(self.samples[0].shape[1]))
        depth = len(self.samples[0])
        found = [table for sample in samples for table in finder.find(sample, range(depth), depth)]
        clear, weak_share = clear_length(found, stacked, self.samples[0].shape[2], model)
        return replace(calibration, density=clear / sum(sample.size for sample in self.samples), weak_share=weak_share)

    def _with_noise(self, base: Calibration, stacked: np.ndarray, sigmas: Sequence[float]) -> Calibration:
        working = self.sites.read(stacked, sigmas, base.grain)
        factor = noise.coarse_factor(working.at(self._clear_of_padding(sigmas)), self.levels, self.variances)
        levels, variances = noise.extrapolated(self.levels, np.maximum(self.variances * factor**2, self.least**2))
        levels, deviations = base.centre + levels * base.span, np.sqrt(variances) * base.span
        return replace(base, levels=tuple(levels.tolist()), deviations=tuple(deviations.tolist()))

    def with_roughness(self, calibration: Calibration) -> Calibration:
        """Add the roughness that goes with this noise: that of the cells where the noise was measured."""
        if not self.measures_noise:
            return calibration
        cells = np.array([roughness_of(sample, calibration) for sample in self.samples])
        sample, z, y, x = (at[self.quiet] for at in self.sites.voxels)
        rated = cells[sample, z, y // CELL, x // CELL]
        return replace(calibration, roughness=float(np.median(rated[rated > 0]))) if rated.any() else calibration

"""Choose the filter scale and measure the noise, once, from a bounded sample of the volume."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamtrack.method import noise
from streamtrack.method.calibration import Calibration
from streamtrack.method.measure import crests_of
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.samples import dilated, gather, intensities, sample_boxes
from streamtrack.method.settings import Settings
from streamtrack.method.smooth import Smoothed, smoothed
from streamtrack.method.survey import Survey

__all__ = ["CALIBRATION_SLICES", "calibrate", "sample_boxes"]

#: Slices that a stream is calibrated on.
CALIBRATION_SLICES = 32
#: The scales that are tried, in in-plane pixels, and the one for samples in which none finds anything.
SCALES = (0.8, 1.0, 1.25, 1.55, 1.9, 2.3, 2.8, 3.4, 4.1, 5.0)
FALLBACK_SCALE = 1.9
#: The scale that noise is probed on, and the one that finds the structure to avoid, in voxels.
FINE = (0.5, 0.5, 0.5)
GUIDE = (1.25, 1.25, 1.25)
#: The least noise: for rounding in float32, as a share of the intensity range, and as one of the step between values.
ROUNDING_NOISE = 1e-4
QUANTISATION_NOISE = 0.3
#: A hot or dead pixel lies this many deviations of the strongest noise beyond its neighbours.
SPIKE_DEVIATIONS = 4.0
#: Calibrated noise belongs to the cells at this quantile of roughness, since it too is read where all is quiet.
TYPICAL_ROUGHNESS = 0.35
HALF_RIGHT = 7.0
SCALE_COST = 0.1


def calibrate(samples: Iterable[np.ndarray], settings: Settings, log: list | None = None) -> Calibration:
    """Calibrate on 3D samples of one shape, taking no more of them than needed."""
    sampled = _Sampled(*gather(samples), settings)
    pixel = math.sqrt(settings.spacing[1] * settings.spacing[2])
    if settings.sigma or sampled.base.blank:
        return sampled.finished(sampled.at_scale(settings.sigma or (FALLBACK_SCALE * pixel,) * 3)[0])
    scored = []
    for scale in SCALES:
        sampled.log = []
        found, planes = sampled.at_scale((scale * pixel,) * 3)
        model = Model(replace(settings, strength=4.5, contrast=0), found)
        strength = np.concatenate([c.pixels["strength"] for sample in planes for c in crests_of(sample, model)])
        scored.append((float(np.sum(1 / (1 + (HALF_RIGHT / strength) ** 4))) / scale**SCALE_COST, found))
        if log is not None:
            log.append((sampled.finished(found), strength, sampled.log))
    return sampled.finished(max(scored, key=lambda pair: pair[0])[1])


class _Sampled:
    """The samples, with what holds at every scale."""

    log = None

    def __init__(self, samples: list[np.ndarray], padding: list[np.ndarray], settings: Settings) -> None:
        self.samples, self.padding, self.settings = samples, padding, settings
        centre, span, quantum = intensities(samples)
        blank, span = span == 0, span or max(abs(centre), 1.0)
        self.least = max(ROUNDING_NOISE, QUANTISATION_NOISE * quantum / span)
        deviation = settings.noise or self.least * span
        self.base = Calibration(
            (), centre, span, (centre,), (deviation,), (0.0,) * 3, 0, SPIKE_DEVIATIONS * deviation, blank
        )
        self.sites = noise.Sites(len(samples), samples[0].shape)
        self.usable = self._clear_of_padding(GUIDE)
        self.measures_noise = not settings.noise and np.count_nonzero(self.usable) >= noise.ENOUGH
        if self.measures_noise:
            self._probe_finely()

    def _probe_finely(self) -> None:
        self.base = replace(self.base, spike=math.inf)
        fine = _stacked(self._smoothed(FINE))
        guide = self.sites.read(_stacked(self._smoothed(GUIDE)), GUIDE)
        quiet = self.usable.copy()
        quiet[self.usable] = noise.quietest((guide.in_plane + guide.along_z)[self.usable])
        probe = self.sites.read(fine, FINE).probe
        if noise.deviation(probe[quiet]) < ROUNDING_NOISE:  # the slices may be copies of one another
            self.sites.uses_z = False
            probe = self.sites.read(fine, FINE).probe
        grain = self.sites.grain(fine, FINE, quiet)
        self.fine_probe = probe / math.sqrt(noise.grain_gain(FINE, grain, (int(self.sites.uses_z), 1, 1)))
        _, variances = noise.noise_curve(self.fine_probe[self.usable], guide.at(self.usable), self.least**2)
        loudest = math.sqrt(variances.max() * noise.grain_gain((0, 0, 0), grain, (0, 0, 0)))
        self.base = replace(self.base, grain=grain, spike=SPIKE_DEVIATIONS * max(loudest, self.least) * self.base.span)

    def _clear_of_padding(self, sigmas: Sequence[float]) -> np.ndarray:
        """Flags of the sites where a filter sees no padding, whose lack of noise would bias the estimate."""
        steps = [1 + round(1.5 * sigma) for sigma in sigmas]
        return ~np.stack([dilated(flags, steps) for flags in self.padding])[self.sites.voxels]

    def _smoothed(self, sigmas: Sequence[float]) -> list[list[Smoothed]]:
        base = self.base
        return [list(smoothed(s, sigmas, centre=base.centre, span=base.span, spike=base.spike)) for s in self.samples]

    def at_scale(self, sigma: tuple[float, ...]) -> tuple[Calibration, list[list[Smoothed]]]:
        """The noise as a filter of that scale sees it, and the samples smoothed by it."""
        sigmas, base = in_voxels(sigma, self.settings.spacing), replace(self.base, sigma=sigma)
        planes = self._smoothed(sigmas)
        if not self.measures_noise:
            return base, planes
        working = self.sites.read(_stacked(planes), sigmas)
        working = working._replace(
            in_plane=working.in_plane
            / math.sqrt(
                noise.grain_gain(sigmas, base.grain, (0, 1, 0)) * noise.grain_gain(sigmas, base.grain, (0, 0, 1))
            ),
            along_z=working.along_z / noise.grain_gain(sigmas, base.grain, (1, 0, 0)),
            probe=working.probe / math.sqrt(noise.grain_gain(sigmas, base.grain, (int(self.sites.uses_z), 1, 1))),
        )
        levels, variances = noise.noise_curve(self.fine_probe[self.usable], working.at(self.usable), self.least**2)
        clear = working.at(self._clear_of_padding(sigmas))
        if len(clear.level) >= 10 * noise.ENOUGH:
            predicted = np.interp(clear.level, levels, variances)
            factor = noise.coarse_factor(
                clear.probe / np.sqrt(predicted),
                clear.in_plane / predicted,
                (clear.in_plane + clear.along_z) / predicted,
                self.log,
            )
            variances = np.maximum(variances * factor**2, self.least**2)
        levels, variances = noise.extrapolated(levels, variances)
        return replace(
            base,
            levels=tuple((base.centre + levels * base.span).tolist()),
            deviations=tuple((np.sqrt(variances) * base.span).tolist()),
        ), planes

    def finished(self, calibration: Calibration) -> Calibration:
        """Add the roughness that goes with this noise."""
        cells: list[np.ndarray] = []
        for sample in self.samples if self.measures_noise else ():
            survey = Survey(calibration, sigma_z=0)
            watch = lambda image: cells.append(survey.admit(image).ravel())  # noqa
            for _ in smoothed(
                sample,
                FINE,
                centre=calibration.centre,
                span=calibration.span,
                spike=calibration.spike,
                keep=range(0),
                watch=watch,
            ):
                pass
        rated = np.concatenate([[0], *cells])
        roughness = float(np.quantile(rated[rated > 0], TYPICAL_ROUGHNESS)) if rated.any() else WHITE_ROUGHNESS
        return replace(calibration, roughness=roughness)


WHITE_ROUGHNESS = 1.3


def _stacked(planes: list[list[Smoothed]]) -> np.ndarray:
    return np.array([[one.plane for one in sample] for sample in planes])

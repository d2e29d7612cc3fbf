"""The noise that a filter of any scale sees, in samples that may be full of structure.

Noise is measured on a fine scale, and a model of its correlation carries it to the filter's. Whatever that adds to
white noise might be structure, so it has to pass for noise: it must be no larger beside edges than away from them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamtrack.method.calibrate.constants import (
    COARSE_SCALE,
    CROWDED_SKEW,
    CROWDED_TAIL,
    ENOUGH_READINGS,
    FINE_SCALE,
    GUIDE_SCALE,
    LEAST_CORRELATION,
    LEAST_ROUGHNESS,
    OPEN_SHARE,
    QUANTISATION_NOISE,
    QUIET_SHARE,
    ROUNDING_NOISE,
    SEAM_FACTOR,
    SPIKE_DEVIATIONS,
)
from streamtrack.method.calibrate.noise_curve import NoiseCurve, clipped_std, noise_curve
from streamtrack.method.calibrate.padding import Screened
from streamtrack.method.calibrate.readings import Filtered, Readings, Responses, Sites, responses
from streamtrack.method.calibrate.spectrum import TAIL_SHARE, Spectrum
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.local_noise import TILE, WHITE_ROUGHNESS, LocalNoiseMap, TileNoise
from streamtrack.method.detect.taps import STENCILS, grain_gain, passed_variance

WHITE = (0.0, 0.0, 0.0)
#: The stencil of a difference between neighbours.
STEP = np.array([-1.0, 1.0])
#: The correlation lengths that are told apart, in voxels.
CORRELATION_LENGTHS = np.r_[0, np.arange(0.3, 3.01, 0.1)]
#: The scales at which the noise is read.
SCALES = (FINE_SCALE, GUIDE_SCALE, COARSE_SCALE)
#: Readings that it takes to correct the fine scale's prediction. Those of a coarse filter are far from independent.
RELIABLE = 10 * ENOUGH_READINGS


class NoiseModel:
    """The noise of some samples.

    Attributes
    ----------
    base
        A calibration with the noise of the fine scale, and no sigma yet.
    local
        For each sample, how the noise that a filter sees in each tile departs from that.
    guide
        The readings at the scale that finds structure.
    is_drawn
        Whether nothing varies but the edges between constant regions, as in a phantom.
    is_masked
        Whether constant regions surround data that varies.
    crowded
        Whether structure fills much of the samples.
    """

    def __init__(self, screened: Screened, sites: Sites, given: float | None) -> None:
        self.sites = sites
        self.least = max(ROUNDING_NOISE, QUANTISATION_NOISE * screened.intensities.quantum / sites.span)
        self.curve = NoiseCurve(np.zeros(1), np.array([given / sites.span if given else self.least]) ** 2)
        self.grain: tuple[float, ...] = WHITE
        self.factors = [1.0] * len(SCALES)  # the noise at each scale, over what the curve and grain predict
        self.crowded = False
        self.typical = np.ones(len(sites.flat), bool)  # the sites in tiles that have the calibrated noise
        self.base = Calibration(
            sigma=(),
            centre=sites.centre,
            span=sites.span,
            levels=(sites.centre,),
            deviations=(given or self.least * sites.span,),
            grain=WHITE,
            roughness=None if given else WHITE_ROUGHNESS,
            spike=SPIKE_DEVIATIONS * (given or self.least * sites.span),
            blank=not screened.intensities.extent,
            padding=screened.padding,
        )
        usable = self._usable((GUIDE_SCALE,) * 3)
        varying = ~np.stack(sites.blanks)[sites.voxels]
        self.is_drawn = usable.sum() < OPEN_SHARE * varying.sum()
        self.is_masked = not (varying.all() or self.is_drawn)
        self.measured = not given and np.count_nonzero(usable) >= ENOUGH_READINGS
        if self.measured:
            self._measure(usable)
        else:
            self.guide = sites.read(sites.respond(sites.filtered((GUIDE_SCALE,) * 3, self.base.spike)))
            self._estimates = [noise_map.estimate(range(sites.shape[0])) for noise_map in self._noise_maps()]
        self.local = [*map(_across_seams, self._estimates)]

    def calibration_at(self, sigmas: Sequence[float], lenience: float = 1.0) -> Calibration:
        """The calibration for a filter whose sigmas are in voxels. `lenience` divides the noise."""
        if not self.measured:
            return self.base
        factor = float(np.interp(max(sigmas), SCALES, self.factors))
        if self.factors[-1] > 1 and max(sigmas) > COARSE_SCALE:  # the spectrum of coarse noise goes on rising
            power = math.log(self.factors[-1] / self.factors[-2], COARSE_SCALE / GUIDE_SCALE)
            factor *= (max(sigmas) / COARSE_SCALE) ** max(power, 0)
        return self._calibration(factor / lenience)

    def beyond_white(self, sigmas: Sequence[float]) -> float:
        """The factor by which a filter's noise exceeds white noise with the same fine mixed derivative."""
        fine = grain_gain((FINE_SCALE,) * 3, self.grain, (int(self.sites.uses_z), 1, 1))
        correlated = grain_gain(sigmas, self.grain, (0, 0, 1)) / fine
        return max(math.sqrt(correlated) * self.calibration_at(sigmas).noise_level / self.base.noise_level, 1.0)

    def _measure(self, usable: np.ndarray) -> None:
        sites = self.sites
        finely_filtered = sites.filtered((FINE_SCALE,) * 3)
        fine = sites.respond(finely_filtered)
        mixed = sites.read(fine).mixed[usable]
        spike = SPIKE_DEVIATIONS * max(clipped_std(mixed), self.least) * sites.span
        guide = sites.respond(sites.filtered((GUIDE_SCALE,) * 3, spike))
        activity = sites.read(guide).activity
        quiet = usable & (activity <= np.quantile(activity[usable], QUIET_SHARE))
        if clipped_std(mixed[quiet[usable]]) < ROUNDING_NOISE:  # the slices are copies of one
            sites.uses_z = False
        grain = correlation_lengths(sites, finely_filtered, fine, quiet)
        del finely_filtered
        self._fit(fine, guide, usable, quiet, grain)
        trust = 0.0 if self.is_drawn else self._spectrum(fine, self._fine).trust
        if trust < 1 and any(self.grain):
            self._fit(fine, guide, usable, quiet, tuple(trust * length for length in self.grain))

        spectra = [self._spectrum(fine, self._fine, RELIABLE), self._spectrum(guide, self.guide, RELIABLE)]
        spectra.append(self._coarse_spectrum(COARSE_SCALE))
        coarse_noise = max(spectrum.coarse_noise for spectrum in spectra[1:]) if trust == 1 else 1.0
        self.factors = [each.factor(coarse_noise, scale) for each, scale in zip(spectra, SCALES, strict=True)]
        self.crowded = spectra[1].tail > CROWDED_TAIL or spectra[1].skew > CROWDED_SKEW
        if any(self.grain) and not self.crowded:  # smoothing across sections that differ would even out their skew
            self.crowded = self._coarse_spectrum(0).skew > CROWDED_SKEW

    def _coarse_spectrum(self, sigma_z: float) -> Spectrum:
        coarse = self.sites.respond(self.sites.filtered((sigma_z, COARSE_SCALE, COARSE_SCALE), self.base.spike))
        return self._spectrum(coarse, self.sites.read(coarse, self.grain), RELIABLE)

    def _fit(
        self, fine: Responses, guide: Responses, usable: np.ndarray, quiet: np.ndarray, grain: tuple[float, ...]
    ) -> None:
        """Fit the curve for noise of that correlation. What varies by place must not pass for varying by level."""
        self._fine = self.sites.read(fine, grain)
        mixed = self._fine.mixed[usable]
        self.guide = self.sites.read(guide, grain)
        readings = self.guide.at(usable)
        self.grain = grain
        curve = noise_curve(mixed, readings, self.least)
        if curve.has_valley:
            flat = NoiseCurve(np.zeros(1), np.array([clipped_std(mixed[quiet[usable]]) ** 2])).scaled(1, self.least)
            alike = self._adopt(flat, quiet)[usable] == 1
            if alike.sum() >= RELIABLE:
                curve = noise_curve(mixed[alike], readings.at(alike), self.least)
        factors = self._adopt(curve, quiet)
        self.typical = factors == 1
        loudest = curve.variances.max() * np.quantile(factors, TAIL_SHARE) * grain_gain(WHITE, grain, (0, 0, 0))
        spike = SPIKE_DEVIATIONS * max(math.sqrt(loudest), self.least) * self.sites.span
        self.base = replace(self.base, grain=grain, spike=spike)

    def _adopt(self, curve: NoiseCurve, quiet: np.ndarray) -> np.ndarray:
        """Adopt a curve, with the roughness of the tiles where it was measured. Returns each site's variance factor."""
        self.curve = curve
        self.base = self._calibration(1)
        sample, z, y, x = self.sites.voxels
        tiles = (sample, z, y // TILE, x // TILE)
        noise_maps = self._noise_maps()
        roughness = np.array([noise_map.roughness for noise_map in noise_maps])[tiles][quiet]
        if roughness.any():
            usual = float(np.median(roughness[roughness > 0]))
            self.base = replace(self.base, roughness=max(usual, LEAST_ROUGHNESS * _roughness_of(self.grain)))
        self._estimates = [each.estimate(range(self.sites.shape[0]), self.base.roughness) for each in noise_maps]
        return np.array([tile_noise.variance_factor for tile_noise in self._estimates])[tiles]

    def _noise_maps(self) -> list[LocalNoiseMap]:
        return [LocalNoiseMap.of_stack(sample, self.base, GUIDE_SCALE) for sample in self.sites.samples]

    def _calibration(self, factor: float) -> Calibration:
        levels, variances = self.curve.scaled(factor, self.least).extrapolated()
        deviations = np.sqrt(variances) * self.sites.span
        calibration = replace(
            self.base,
            levels=tuple((self.sites.centre + levels * self.sites.span).tolist()),
            deviations=tuple(deviations.tolist()),
        )
        roughness = self.base.roughness and self.base.roughness * self.base.noise_level / calibration.noise_level
        return replace(calibration, roughness=roughness)

    def _usable(self, sigmas: tuple[float, ...]) -> np.ndarray:
        """Flags of the sites where a filter sees no constant region, whose lack of noise would bias the estimate."""
        if not any(flags.any() for flags in self.sites.blanks):
            return np.ones(len(self.sites.flat), bool)
        return ~self.sites.near_blanks(sigmas)[self.sites.voxels]

    def _spectrum(self, found: Responses, raw: Readings, fewest: int = ENOUGH_READINGS) -> Spectrum:
        """What a filter sees at the usable sites, over the noise that the fine scale predicts for them."""
        variances = self.curve.at(raw.level)
        readings = raw._replace(
            in_plane=raw.in_plane / variances, slope=raw.slope / variances, mixed=raw.mixed / np.sqrt(variances)
        )
        return Spectrum.of(readings.at(self.typical & self._usable(tuple(found.sigmas))), fewest)


def correlation_lengths(sites: Sites, filtered: Filtered, fine: Responses, chosen: np.ndarray) -> tuple[float, ...]:
    """The blur of the noise along each axis, from how little its mixed derivative changes from voxel to voxel."""
    lengths = [0.0, 0.0, 0.0]
    for axis in range(0 if sites.uses_z else 1, 3):
        at = sites.voxels[1 + axis]
        inner = np.flatnonzero(chosen & (at > 1) & (at < sites.shape[axis] - 3))
        if len(inner) < ENOUGH_READINGS:
            continue
        mixed = fine.table[sites.mixed_row, inner]
        following = responses(filtered.stacked, sites.flat[inner] + sites.strides[axis])[sites.mixed_row]
        if size := clipped_std(mixed):
            expected = [_relative_change(fine.sigmas[axis], length) for length in CORRELATION_LENGTHS]
            change = (clipped_std(following - mixed) / size) ** 2
            length = float(np.interp(change, expected[::-1], CORRELATION_LENGTHS[::-1]))
            lengths[axis] = length if length > LEAST_CORRELATION else 0.0
    return tuple(lengths)


def _across_seams(tile_noise: TileNoise) -> TileNoise:
    """Tiles beside far noisier ones get their noise. The filter spreads it over, and its specks are no texture."""
    factors = tile_noise.variance_factor
    padded = np.pad(factors, [(0, 0), (1, 1), (1, 1)])
    highest = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2)).max(axis=(-2, -1))
    return tile_noise._replace(variance_factor=np.where(highest > SEAM_FACTOR * factors, highest, factors))


def _roughness_of(grain: tuple[float, ...]) -> float:
    """The roughness of noise with these correlation lengths."""
    within_slice = math.prod(passed_variance(0, length, STEP) / 2 for length in grain[1:])
    return WHITE_ROUGHNESS * math.sqrt(within_slice * passed_variance(0, grain[0]))


def _relative_change(sigma: float, length: float) -> float:
    """The variance of a derivative's change from one voxel to the next over its own, in noise of that correlation."""
    return passed_variance(sigma, length, STENCILS[1], STEP) / passed_variance(sigma, length, STENCILS[1])

"""Measure the noise, and choose the filter scale and the level of texture, from a bounded sample of the volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamtrack.method.calibrate.constants import (
    CLEAR_SNR,
    CONTINUING_STRENGTH,
    DOMINANT_SNR,
    ENOUGH_READINGS,
    GUIDE_SCALE,
    LAYER_RATIO,
    TEXTURED_END_SHARES,
    WEAK_STRENGTH,
)
from streamtrack.method.calibrate.edges import Edges, find_edges, loose_ends, searched_slices
from streamtrack.method.calibrate.enlargement import enlarged, without_repeats
from streamtrack.method.calibrate.noise import NoiseModel
from streamtrack.method.calibrate.padding import dilated, screen
from streamtrack.method.calibrate.readings import Sites
from streamtrack.method.calibrate.scale import Trial, best_scale, contour_length
from streamtrack.method.calibrate.texture import dominant_level, texture_level
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.constants import TEXTURE_STRENGTH
from streamtrack.method.detect.taps import radius_of
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.settings import Settings

#: Slices that a stream is calibrated on.
CALIBRATION_SLICES = 32


def calibrate(samples: Sequence[np.ndarray], settings: Settings, each: Callable = map) -> Calibration:
    """Calibrate on 3D samples of one shape. `each` may be a parallel `map`."""
    reduced, factors = without_repeats(samples)
    if factors.max() > 1 and not settings.noise:
        spacing = tuple((factors * settings.spacing).tolist())
        return enlarged(_calibrate(reduced, replace(settings, spacing=spacing), each), factors)
    return _calibrate(samples, settings, each)


def _calibrate(samples: Sequence[np.ndarray], settings: Settings, each: Callable) -> Calibration:
    screened = screen(samples)
    noise = NoiseModel(screened, Sites(screened), settings.noise)
    trial = partial(_trial, noise, settings)
    chosen = trial(settings.sigma) if settings.sigma else best_scale(trial, settings.spacing, each)
    return replace(chosen.calibration, layer_axis=0 if _is_layered(noise) else None)


def _is_layered(noise: NoiseModel) -> bool:
    """Whether most edges lie in the slices' plane."""
    variances = CLEAR_SNR**2 * noise.curve.at(noise.guide.level)
    in_plane = noise.guide.in_plane > variances
    across = (noise.guide.slope > 2 * variances) & ~in_plane
    if noise.measured:  # a blank slice in a noisy stack is no layer
        blank = np.array([sample.min(axis=(1, 2)) == sample.max(axis=(1, 2)) for sample in noise.sites.samples])
        across &= ~dilated(blank, (0, radius_of(GUIDE_SCALE) + 1))[noise.sites.voxels[:2]]
    return bool(across.sum() > LAYER_RATIO * in_plane.sum() + ENOUGH_READINGS)


def _trial(noise: NoiseModel, settings: Settings, sigma: tuple[float, ...]) -> Trial:
    """The calibration at one scale, in the units of the spacing, and the contours that it gives."""
    sigmas = in_voxels(sigma, settings.spacing)
    filtered = noise.sites.filtered(sigmas, noise.base.spike)
    unfiltered = replace(settings, sigma=sigma, strength=0, contrast=0)
    calibration = replace(noise.calibration_at(sigmas), sigma=sigma)
    edges = find_edges(filtered, noise.local, Model(unfiltered, calibration))
    if (lenience := _lenience(noise, sigmas, edges)) > 1:
        calibration = replace(noise.calibration_at(sigmas, lenience), sigma=sigma)
        edges = find_edges(filtered, noise.local, Model(unfiltered, calibration))

    clear = edges.at(edges.snr >= CLEAR_SNR)
    if noise.is_masked:  # a mask's outline is no measure of the specimen's edges
        clear = clear.at(~noise.sites.beside_blanks.take(clear.places))
    if not len(clear.places):
        return Trial(replace(calibration, texture=0.0), 0.0)
    ends = loose_ends(clear.places, edges.places, filtered)
    level = texture_level(clear, ends)
    strengths = np.minimum(edges.snr, TEXTURE_STRENGTH * edges.response / level)
    kept = clear.at(TEXTURE_STRENGTH * clear.response >= CONTINUING_STRENGTH * level)
    end_share = loose_ends(kept.places, edges.places[strengths > CONTINUING_STRENGTH], filtered).mean()
    level *= np.interp(ends.mean(), TEXTURED_END_SHARES, (0, 1))
    weak = (kept.snr <= WEAK_STRENGTH) | (TEXTURE_STRENGTH * kept.response <= WEAK_STRENGTH * level)
    voxels = len(noise.sites.samples) * len(searched_slices(filtered)) * math.prod(noise.sites.shape[1:])
    calibration = replace(
        calibration,
        texture=float(level * Model(unfiltered, calibration).edge_height * calibration.span),
        density=len(kept.places) / voxels,
        weak_share=float(weak.mean()),
        end_share=float(end_share),
    )
    return Trial(calibration, contour_length(kept, filtered, settings.feature) / voxels)


def _lenience(noise: NoiseModel, sigmas: Sequence[float], edges: Edges) -> float:
    """The factor by which the noise must be too high, if it would hide even the dominant edges of crowded samples.

    Sections that differ from each other look like correlated noise. White noise is never in doubt.
    """
    if not noise.crowded or not len(edges.snr):
        return 1.0
    return min(DOMINANT_SNR / dominant_level(edges.snr), noise.beyond_white(sigmas))

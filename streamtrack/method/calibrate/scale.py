"""Choose the filter scale: the one that gives the most unbroken contour, for the least smoothing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamtrack.method.calibrate.constants import (
    CHANCE_MERIT,
    END_COST,
    FALLBACK_SCALE,
    FLAT_MARGIN,
    FLATTENING,
    HALF_COUNTED,
    SCALE_POWER,
    SCALES,
    UNRESOLVED,
)
from streamtrack.method.calibrate.edges import Edges
from streamtrack.method.calibrate.readings import CURVATURE, Filtered, responses
from streamtrack.method.calibration import Calibration

#: No chosen scale spans more voxels than this, along an axis that is sampled far more finely than the others.
WIDEST = 8.0


class Trial(NamedTuple):
    """What one scale gives on the samples."""

    calibration: Calibration
    length: float  # contour pixels for each voxel


def best_scale(trial_at: Callable[[tuple[float, ...]], Trial], spacing: Sequence[float], each: Callable = map) -> Trial:
    """Search the scales, given a function that tries a physical sigma, and a `map` to run trials with."""

    def rated(scale: float, flattening: float) -> tuple[float, float, Trial]:
        sigma = np.minimum(scale * sorted(spacing)[1] * np.array([flattening, 1, 1]), WIDEST * np.array(spacing))
        trial = trial_at(tuple(float(f"{along:.4g}") for along in sigma))  # as it will be printed
        return merit(trial, scale), scale, trial

    def search(flattening: float) -> tuple[float, float, Trial]:
        # Fainter structure can make a second peak, so every other scale is tried, and then those beside the best.
        tried = list(each(partial(rated, flattening=flattening), SCALES[::2]))
        peak = 2 * max(range(len(tried)), key=lambda at: tried[at][0])
        tried += each(partial(rated, flattening=flattening), SCALES[abs(peak - 1) : peak + 2 : 2])
        return max(tried, key=lambda entry: entry[0])

    best_merit, scale, trial = search(1)
    if best_merit <= CHANCE_MERIT:
        return rated(FALLBACK_SCALE, 1)[2]
    return search(FLATTENING)[2] if rated(scale, FLATTENING)[0] > FLAT_MARGIN * best_merit else trial


def merit(trial: Trial, scale: float) -> float:
    return trial.length * math.exp(-END_COST * trial.calibration.end_share) / scale**SCALE_POWER


def contour_length(kept: Edges, filtered: Filtered, feature: str) -> float:
    """Contour pixels, less for those near the noise, and for those that the filter does not resolve."""
    weights = 1 / (1 + (HALF_COUNTED / kept.snr) ** 2)
    if feature == "step":
        weights *= _resolved(kept, filtered)
    return float(weights.sum(dtype=float))


def _resolved(steps: Edges, filtered: Filtered) -> np.ndarray:
    """Weights that keep the rings around beads and fibres from counting more as they swell.

    Smoothing blows a small object up to its own size. Its ring then has a curvature near one over sigma.
    """
    variances = np.array(filtered.sigmas, np.float32)[:, None] ** 2
    bends = responses(filtered.stacked, steps.places)[CURVATURE : CURVATURE + 3]
    curvature = abs((variances * bends).sum(axis=0)) / np.sqrt((variances * steps.normals**2).sum(axis=0) + 1e-30)
    swelling = min(SCALES[0] / max(*filtered.sigmas[1:], 1e-3), 1) ** 2
    return np.interp(curvature, UNRESOLVED, (1, swelling))

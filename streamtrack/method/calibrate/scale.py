"""Choose the filter scale: the one at which most contour stands clear of the noise, for the least smoothing."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streamtrack.method.calibrate.readings import BENDS, responses
from streamtrack.method.calibration import Calibration
from streamtrack.method.detect.candidates import RESPONSE, STRENGTH, pixels_of
from streamtrack.method.model import Model
from streamtrack.method.track.dictionary import RING

#: The scales that are tried, in voxels of the middle spacing, and the one for samples in which none finds anything.
SCALES = (0.8, 1.0, 1.25, 1.55, 1.9, 2.3, 2.8, 3.4, 4.1, 5.0)
FALLBACK_SCALE = 1.9
#: No chosen scale spans more voxels than this, along an axis that is sampled far more finely than the others.
WIDEST = 8.0
#: Slices are often further apart than the file says. This share of the scale along z is tried too, and is taken if
#: it has this many times the merit.
FLATTENING = 0.25
FLAT_MARGIN = 1.1

#: Crests count from this strength on, one of HALF_COUNTED counts half, and a loose end takes off END_COST.
COUNTED_STRENGTH = 5.0
HALF_COUNTED = 6.0
END_COST = 2
#: The Laplacian over the gradient, in sigmas, from which a crest is partly and wholly the filter's own shape.
UNRESOLVED = (0.4, 0.7)
#: A scale's merit is its density of clear contour, less for the detail that smoothing loses: over the scale to the
#: power SCALE_POWER, and by e for every SCALE_DECAY voxels. Both were fitted to the best scales of simulated scenes.
SCALE_POWER = 0.45
SCALE_DECAY = 10
#: Noise alone stays under this merit.
CHANCE_MERIT = 2e-5


def best_scale(
    calibrate_at: Callable[[tuple[float, ...]], Calibration], spacing: Sequence[float], each: Callable = map
) -> Calibration:
    """Search the scales, given a function that calibrates at a physical sigma, and a `map` to run trials with."""

    def trial(scale: float, flattening: float) -> tuple[float, float, Calibration]:
        sigma = np.minimum(scale * sorted(spacing)[1] * np.array([flattening, 1, 1]), WIDEST * np.array(spacing))
        calibration = calibrate_at(tuple(float(f"{along:.4g}") for along in sigma))  # as it will be printed
        return calibration.density / (scale**SCALE_POWER * math.exp(scale / SCALE_DECAY)), scale, calibration

    def climb(flattening: float) -> tuple[float, float, Calibration]:
        # Fainter structure can make a second peak, so every other scale is tried, and then those beside the best.
        tried = list(each(partial(trial, flattening=flattening), SCALES[::2]))
        peak = 2 * max(range(len(tried)), key=lambda at: tried[at][0])
        tried += each(partial(trial, flattening=flattening), SCALES[abs(peak - 1) : peak + 2 : 2])
        return max(tried, key=lambda entry: entry[0])

    merit, scale, calibration = climb(1)
    if merit <= CHANCE_MERIT:
        return trial(FALLBACK_SCALE, 1)[2]
    return climb(FLATTENING)[2] if trial(scale, FLATTENING)[0] > FLAT_MARGIN * merit else calibration


def clear_length(slices: Sequence[np.ndarray], smoothed: np.ndarray, width: int, model: Model) -> tuple[float, float]:
    """Pixels of contour in the samples, less for weak ones, for loose ends and for what the filter does not resolve;
    and the share of the crests that are weak.

    `smoothed` stacks the samples with one extra voxel on every side, and `slices` has the crests of each slice in turn.
    """
    _, depth, height, stride = smoothed.shape
    planes = np.arange(len(smoothed) * depth).reshape(-1, depth)[:, 1:-1].ravel()
    crests = np.concatenate(slices, axis=1)
    y, x = pixels_of(crests)
    flat = (np.repeat(planes, [one.shape[1] for one in slices]) * height + y + 1) * stride + x + 1
    weights = 1 / (1 + (HALF_COUNTED / crests[STRENGTH].astype(float)) ** 2)
    if model.settings.feature == "step":
        weights *= resolved(smoothed, flat, crests[RESPONSE : RESPONSE + 3], np.array(model.voxel_sigmas, np.float32))
    marks = np.ones(smoothed.shape, np.uint8)  # a contour that leaves the slice does not end
    marks[..., 1:-1, 1 : width + 1] = 0
    marks.put(flat, 1)
    ends = sum(marks.take(flat + down * stride + right) for down, right in RING) < 2
    weak_share = 1 - np.count_nonzero(crests[STRENGTH] > HALF_COUNTED) / max(len(flat), 1)
    return max(float(weights.sum() - END_COST * weights[ends].sum()), 0.0), float(weak_share)


def resolved(smoothed: np.ndarray, flat: np.ndarray, gradients: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Weights for crests at steps, which keep the rings around beads and fibres from counting more as they swell.

    Smoothing blows a small object up to its own size. The ring then has a curvature near one over sigma.
    """
    bends, weights = responses(smoothed, flat)[BENDS : BENDS + 3], sigmas[:, None] ** 2
    curvature = abs((weights * bends).sum(0)) / np.sqrt((weights * gradients**2).sum(0) + 1e-30)
    return np.interp(curvature, UNRESOLVED, (1, min(SCALES[0] / max(*sigmas[1:], 1e-3), 1) ** 2))

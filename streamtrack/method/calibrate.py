"""Choose the filter scale and measure the noise, once, from a bounded sample of the volume."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamtrack.boxes import Box, whole
from streamtrack.method import noise
from streamtrack.method.calibration import Calibration
from streamtrack.method.measure import crests_of
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.settings import Settings
from streamtrack.method.smooth import Smoothed, smoothed

#: Slices that a stream is calibrated on.
CALIBRATION_SLICES = 32
SAMPLE_SHAPE = (32, 128, 128)
SAMPLES = 8
SCALES = (0.8, 1.0, 1.25, 1.55, 1.9, 2.3, 2.8, 3.4, 4.1, 5.0)
HALF_RIGHT = 7.0
SCALE_COST = 0.1


def sample_boxes(shape: Sequence[int]) -> list[Box]:
    if math.prod(shape) <= SAMPLES * math.prod(SAMPLE_SHAPE):
        return [whole(shape)]
    size = np.minimum(SAMPLE_SHAPE, shape)
    cells = -(-np.array(shape) // size)
    steps = 1.2207440846 ** -np.arange(1.0, 4)
    corners = [np.minimum((((0.5 + k * steps) % 1) * cells).astype(int) * size, shape - size) for k in range(SAMPLES)]
    return [tuple(slice(int(c), int(c + n)) for c, n in zip(corner, size, strict=True)) for corner in corners]


def usable_voxels(sample: np.ndarray) -> np.ndarray:
    return np.isfinite(sample) & (sample != np.roll(sample, 1, 2)) | (sample != np.roll(sample, 1, 1))


def calibrate(samples: Iterable[np.ndarray], settings: Settings, log: list | None = None) -> Calibration:
    samples = [np.asarray(s) for s in samples]
    values = np.concatenate([s.ravel()[::7] for s in samples]).astype(float)
    values = values[np.isfinite(values)]
    unit = math.sqrt(settings.spacing[1] * settings.spacing[2])
    if not len(values) or values.min() == values.max():
        centre = float(values[0]) if len(values) else 0.0
        span = max(abs(centre), 1.0)
        return Calibration(
            settings.sigma or (unit,) * 3, centre, span, (centre,), (1e-4 * span,), (0.0,) * 3, 1e30, True
        )
    centre, span = float(np.median(values)), float(np.ptp(values))
    usable = [usable_voxels(s) for s in samples]
    uses_z = samples[0].shape[0] >= 4

    def smooth(sigmas: tuple[float, ...]) -> list[list[Smoothed]]:
        return [list(smoothed(s, sigmas, centre=centre, span=span)) for s in samples]

    def read(planes: list[list[Smoothed]], sigmas: tuple[float, ...]) -> noise.Readings:
        return noise.take_readings([np.stack([p.plane for p in ps]) for ps in planes], usable, sigmas, uses_z)

    fine = (0.6, 0.6, 0.6)
    grain = (0.0,) * 3 if settings.noise else noise.grain_of(read(smooth(fine), fine))
    scored = []
    for sigma in [settings.sigma] if settings.sigma else [(s * unit,) * 3 for s in SCALES]:
        sigmas = in_voxels(sigma, settings.spacing)
        planes = smooth(sigmas)
        levels, deviations = noise.noise_by_level(read(planes, sigmas), grain)
        deviations = deviations * 0 + settings.noise if settings.noise else np.maximum(deviations, 1e-3) * span
        found = Calibration(
            sigma, centre, span, tuple((levels * span + centre).tolist()), tuple(deviations.tolist()), grain, 1e30
        )
        model = Model(replace(settings, strength=4.5, contrast=0), found)
        strength = np.concatenate([c.pixels["strength"] for ps in planes for c in crests_of(ps, model)])
        scored.append((float(np.sum(1 / (1 + (HALF_RIGHT / strength) ** 4))) / sigma[1] ** SCALE_COST, found))
        if log is not None:
            log.append((found, strength))
    return max(scored, key=lambda pair: pair[0])[1]

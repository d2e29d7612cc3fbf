"""All that is learnt from one painted outline: noise, scale, appearance, and where the painter puts the edge."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box, grown, overlap, start_of
from streamtrack.execute.source import Source
from streamtrack.following.appearance import EDGE, RANGE, SURROUNDINGS, Appearance, sides_of
from streamtrack.following.outline import Evidence, next_region
from streamtrack.following.patches import Patch
from streamtrack.following.seeds import Painted
from streamtrack.following.shapes import depth_in, distance_to, gradient, outlines_of
from streamtrack.following.views import leg, reach_of
from streamtrack.method.calibrate.procedure import calibrate
from streamtrack.method.detect.smooth import smoothed
from streamtrack.method.detect.taps import interior_gain
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.settings import Settings

#: Half the size of the sample that noise is measured on, around a point of the outline.
SAMPLE_REACH = (10, 48, 48)
#: The scales that are tried, in pixels. The finest is taken at which the contrast is this many noise deviations.
SCALES = (0.7, 1.0, 1.3, 1.6, 2.0, 2.5)
CLEAR = 9
#: Contrast is measured between strips of this many pixels on each side of the outline.
STEP_WIDTH = 4
#: A range of intensities under this share of the sample's is only rounding.
LEAST_RANGE = 1e-4
#: A smoothed step's height is about this many times its mean slope near the edge, for each pixel of scale.
HEIGHT_A_SLOPE = 1.75
#: The edge is sought this many pixels from the painted outline, and must keep this share of the painted area.
SNAP = 3
LEAST_SNAPPED = 0.3
#: Finished outlines are smoothed over this many pixels, near parts of at least this depth.
FINISH_BLUR, FINISH_DEPTH = 1.2, 3
#: The painter's departures from the edge are smoothed over this many pixels.
DEPARTURE_BLUR = 2
#: Pixels of outline over which a hand errs the same way, times the doubt that a mean departure has to overcome.
STROKE = 90


@dataclass(frozen=True)
class Lesson:
    """How to go on from a painted slice. Arrays cover `window`.

    Attributes
    ----------
    levels
        The object's and the surroundings' levels, in the units of smoothed planes.
    region, texture
        The painted region moved onto the image's own edge, and its pixels that do not look like it.
    margin, departure
        Pixels by which the painted outline lies outside that edge: as a habit, and at each place.
    """

    model: Model
    look: Appearance
    levels: np.ndarray
    window: Box
    region: Patch
    texture: np.ndarray
    margin: float
    departure: np.ndarray

    @property
    def thickness(self) -> float:
        """The distance between slices, in pixels."""
        along, *across = self.model.settings.spacing
        return along / math.sqrt(math.prod(across))

    @property
    def contrast(self) -> float:
        """The object's intensity less its surroundings'."""
        return float(self.levels[0] - self.levels[1]) * self.model.calibration.span


def learn(source: Source, settings: Settings, painted: Painted) -> Lesson | None:
    """The lesson of a painted outline, or None if nothing in the image tells its inside from its outside."""
    window = reach_of(painted.patch, source.shape)
    model = _model_for(source, settings, painted, window)
    plane, _, missing = next(leg(source, model, painted.patch, range(painted.z, painted.z + 1))).cut(window)
    mask = painted.patch.on(window) & ~missing
    depth = depth_in(mask)
    known = np.where(missing, -np.inf, depth)
    if not all(map(len, sides_of(plane, known))) or not np.any(np.abs(known) < EDGE):
        return None
    low, high = np.percentile(plane[known > -SURROUNDINGS], RANGE).tolist()
    if high - low < LEAST_RANGE:
        return None
    shades = (plane - low) / (high - low)
    look = Appearance.learn(shades, np.where(missing, -SURROUNDINGS, depth))
    if look.levels[0] == look.levels[1]:
        return None

    unlike = look.likeness(shades) < 0
    evidence = Evidence(shades, shades, np.zeros_like(mask), missing)
    snapped = next_region(mask, unlike & (depth > SNAP), evidence, look, thickness=1)
    if snapped.sum() < LEAST_SNAPPED * mask.sum():
        snapped = mask
    levels, region = low + look.levels * (high - low), Patch.of(snapped, window)
    return Lesson(model, look, levels, window, region, snapped & unlike, *_painters_hand(depth, snapped))


def finished(depth: np.ndarray) -> np.ndarray:
    """A region's depth without the pixel steps of its outline. Thin parts, which that would wear away, are left."""
    smooth = ndimage.gaussian_filter(depth, FINISH_BLUR, mode="nearest")
    return np.where(distance_to(depth > FINISH_DEPTH) < 2 * FINISH_DEPTH, smooth, depth)


def _painters_hand(painted_depth: np.ndarray, snapped: np.ndarray) -> tuple[float, np.ndarray]:
    """The margin and the departures. A mean departure that an unsteady hand could give by chance is no margin."""
    outline = np.abs(painted_depth) < 1
    departure = np.clip(painted_depth - depth_in(snapped), -SNAP, SNAP)
    mean, chance = departure[outline].mean(), departure[outline].var() * STROKE / outline.sum()
    total, weight = (ndimage.gaussian_filter(v, DEPARTURE_BLUR, output="f4") for v in (departure * outline, outline))
    return float(mean**3 / (mean**2 + chance + 1e-9)), total / (weight + 1e-4)


def _model_for(source: Source, settings: Settings, painted: Painted, window: Box) -> Model:
    """A tracker without births, calibrated beside the outline, at the finest scale that shows the object clearly."""
    mask = painted.patch.on(window)
    y, x = np.add(np.unravel_index(outlines_of(mask).argmax(), mask.shape), start_of(window)).tolist()
    point = tuple(slice(at, at + 1) for at in (painted.z, y, x))
    box = overlap(grown(point, SAMPLE_REACH, source.shape), (slice(0, source.shape[0]), *window))
    sample, depth = source.read(box), depth_in(painted.patch.on(box[1:]))
    sigmas = [settings.sigma] if settings.sigma else [_sigma(scale, settings.spacing) for scale in SCALES]
    calibration = calibrate([sample], replace(settings, sigma=sigmas[len(sigmas) // 2]))
    at, sides = painted.z - box[0].start, [(depth > 0) & (depth < STEP_WIDTH), (depth < 0) & (depth > -STEP_WIDTH)]
    for sigma in sigmas:
        scales = in_voxels(sigma, settings.spacing)
        if not all(side.any() for side in sides):
            break
        values = smoothed(
            sample, scales, centre=calibration.centre, span=calibration.span, keep=range(at, at + 1)
        ).pixels(at)
        step = abs(values[sides[0]].mean() - values[sides[1]].mean())
        wall = HEIGHT_A_SLOPE * min(scales[1:]) * np.hypot(*gradient(values))[np.abs(depth) < EDGE].mean()
        noise = calibration.noise_level / calibration.span * interior_gain(scales, (0, 0, 0), calibration.grain) ** 0.5
        if max(step, wall) > CLEAR * noise:
            break
    return Model(replace(settings, sigma=sigma, births=False), calibration)


def _sigma(scale: float, spacing: tuple[float, ...]) -> tuple[float, ...]:
    """A scale in pixels as a physical sigma, which spans at most three times as many slices."""
    sigma = scale * min(spacing[1:])
    return min(sigma, 3 * scale * spacing[0]), sigma, sigma

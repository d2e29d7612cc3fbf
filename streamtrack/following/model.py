"""All that is learnt about one object from its outlines, and the search for it in one window."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box, grown, shape_of
from streamtrack.following.images import (
    LIGHTING_SHARE,
    NOISELESS,
    Levels,
    bridge_dropped_slices,
    filtered,
    pixel_noise,
    reach_of_filter,
    smoothed_noise,
)
from streamtrack.following.looks import EDGE, SURROUNDINGS, Look, step_height
from streamtrack.following.outlines import Outline, innermost
from streamtrack.following.shapes import dilated, signed_depth, surface_of
from streamtrack.following.steps import carve_steps
from streamtrack.following.view import View
from streamtrack.following.walls import carve_walls
from streamtrack.method.model import in_voxels
from streamtrack.method.settings import Feature, Settings
from streamtrack.segmenting.filters import robust_deviation, smooth

#: An outline is learnt from within this many pixels of its middle, and depth in it is measured up to this many.
SAMPLE_REACH = 128
DEEPEST = 56
#: The blurs that are tried, in pixels. The least is taken at which the edge is so many noise deviations high.
SCALES = (0.6, 0.8, 1.0, 1.3, 1.6, 2.0, 2.5)
LEAST_WALL_SCALE = 1.0
CLEAR = 9
#: Below so many deviations, noise alone could have made the edge.
LEAST_CLARITY = 3
#: An outline lies on a wall, whatever `feature` says, if its shade is so many times further from both sides' than they
#: are from each other, or than the texture.
WALL_PROMINENCE = 3
#: An outline may be this many pixels off the edge. Only what lies further from it is a mark.
SLACK = 2
#: A margin between these is no choice of the painter's: a brush often leaves out the pixels that the edge cuts.
NO_MARGIN = (-0.7, 0.2)
#: A surface is finally smoothed by the image's own blur, up to this many pixels.
MOST_FINISH = 1.2


class Carved(NamedTuple):
    """Masks of a window: the object, its surface, and the part of that which lies on no edge."""

    mask: np.ndarray
    surface: np.ndarray
    unsupported: np.ndarray


class Sample(NamedTuple):
    """The intensities around an outline, its slice among them, and the (1, y, x) signed depth in it, NaN if unknown."""

    intensities: np.ndarray
    z: int
    depth: np.ndarray

    @classmethod
    def of(cls, view: View, outline: Outline, reach: float, centre: Box | None = None) -> Self:
        """The sample that reaches so many pixels across the slices, around the outline's middle or another `centre`."""
        near = grown(view.box_around(outline.region.box), (0, *view.steps(reach + SURROUNDINGS)[1:]), view.shape)
        if max(shape_of(near)) > 2 * SAMPLE_REACH:
            centre = centre or innermost(view, outline.region)
            near = grown(centre, (0, SAMPLE_REACH, SAMPLE_REACH), view.shape)
        slab = grown(near, (int(reach / view.voxel[0]), 0, 0), view.shape)
        depth = signed_depth(view.share_of([outline.region], near) >= 0.5, view.voxel, DEEPEST)
        if outline.around:
            depth[(depth < 0) & (view.share_of([outline.around], near) < 0.5)] = np.nan
        return cls(view.read(slab), outline.z - slab[0].start, depth)

    @property
    def plane(self) -> np.ndarray:
        return self.intensities[self.z : self.z + 1]

    def between(self, least: float, most: float) -> np.ndarray:
        """The known intensities between two depths."""
        return self.plane[(self.depth > least) & (self.depth < most) & np.isfinite(self.plane)]


@dataclass(frozen=True)
class Model:
    """How to find one object in a view.

    Attributes
    ----------
    sigmas
        The blur along each axis, in voxels.
    noise
        The deviation of a voxel's noise, in shades.
    looks
        By slice.
    """

    view: View
    feature: Feature
    levels: Levels
    sigmas: np.ndarray
    noise: float
    looks: dict[int, Look]

    @classmethod
    def learn(
        cls, view: View, outlines: Sequence[Outline], settings: Settings, centre: Box | None = None
    ) -> Self | None:
        """The model of an object, or None if nothing in the image tells it from its surroundings.

        The largest outline decides the blur. `centre` says where to sample it, if it is too large to be read whole.
        """
        outlines = sorted(outlines, key=lambda outline: -outline.region.size)
        sample = Sample.of(view, outlines[0], reach_of_filter(max(SCALES), settings.feature), centre)
        own = sample.between(-EDGE if settings.feature != "step" else 0, np.inf)
        others = sample.between(-SURROUNDINGS, 0)
        levels = Levels.around(own, others) if len(own) and len(others) else None
        if levels is None:
            return None
        if settings.feature == "step" and (wall := _wall_under(sample, levels, view)):
            return cls.learn(view, outlines, replace(settings, feature=wall), centre)
        if settings.noise:
            noise = settings.noise / math.sqrt(math.prod(view.factors))
        else:
            noise = pixel_noise(sample.plane[0], sample.depth[0] > -SURROUNDINGS)
        model = cls(view, settings.feature, levels, np.zeros(3), noise / levels.span, {})
        for sigmas in _blurs(view, settings, model.noise):
            model = replace(model, sigmas=sigmas)
            look = model._look_of(sample)
            if look and model.clarity(look) > CLEAR:
                break
        if not look or model.clarity(look) < LEAST_CLARITY:
            return None
        model = model._with_look(outlines[0], sample, look)
        for outline in outlines[1:] if centre is None else ():
            if outline.z not in model.looks:
                model = model.taught(outline)
        return model

    @property
    def sigma(self) -> float:
        """The blur within a slice, in pixels."""
        return float((self.sigmas * self.view.voxel)[1:].min())

    @property
    def radius(self) -> float:
        return max(look.radius for look in self.looks.values())

    @property
    def contrast(self) -> float:
        """The height of the object's edge or wall, in the input's units."""
        heights = [
            abs(look.inner - (look.outer if self.feature == "step" else look.edge)) for look in self.looks.values()
        ]
        return float(np.mean(heights)) * self.levels.span

    def clarity(self, look: Look) -> float:
        """The height of an edge, in deviations of the smoothed noise."""
        height = step_height(look.slope, self.sigma) if self.feature == "step" else 2 * (look.edge - look.inner)
        return height / (smoothed_noise(self.noise, self.sigmas) + 1e-6)

    def taught(self, outline: Outline) -> Self:
        """The model with the look of one more outline, if that shows anything."""
        sample = Sample.of(self.view, outline, reach_of_filter(self.sigma, self.feature))
        own = sample.between(0, np.inf)
        others = sample.between(-SURROUNDINGS, 0)
        if not (len(own) and len(others) and (levels := Levels.around(own, others))):
            return self
        model = self._with_levels(Levels(min(levels.low, self.levels.low), max(levels.high, self.levels.high)))
        look = model._look_of(sample)
        return model._with_look(outline, sample, look) if look and model.clarity(look) > LEAST_CLARITY else self

    def carve(self, box: Box, inside: np.ndarray, outside: np.ndarray, ends: Sequence[int]) -> Carved:
        """The object in a window, given the voxels that are marked as its own and as not, and its `ends`."""
        shades = self.levels.shades(self.view.read(box))
        bridge_dropped_slices(shades, self.noise)
        missing = np.isnan(shades)
        image = filtered(shades, self.sigmas, self.view.voxel, self.feature)
        del shades
        closed = [z - box[0].start for z in ends if box[0].start <= z < box[0].stop]
        image[closed] = np.nan
        missing[closed] = True
        look = Look.between(self.looks, range(box[0].start, box[0].stop))
        mask, on_edge, barred = self._solve(image, look, inside & ~outside, outside)
        surface = surface_of(mask)
        unsupported = surface & ~dilated(on_edge | missing | outside)
        finished = self._smooth_depth(mask) > -look.margin
        return Carved(finished & ~(barred | missing | outside), surface, unsupported)

    def _solve(
        self, image: np.ndarray, look: Look, inside: np.ndarray, outside: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        carve = carve_steps if self.feature == "step" else carve_walls
        return carve(image, look, self.view.voxel, inside, outside)

    def _look_of(self, sample: Sample) -> Look | None:
        return Look.learn(self._plane_of(sample), sample.depth, self.view.voxel, self.sigma)

    def _plane_of(self, sample: Sample) -> np.ndarray:
        shades = self.levels.shades(sample.intensities)
        bridge_dropped_slices(shades, self.noise)
        return filtered(shades, self.sigmas, self.view.voxel, self.feature)[sample.z : sample.z + 1]

    def _with_levels(self, levels: Levels) -> Self:
        """The same model in the shades of wider levels."""
        gain = self.levels.span / levels.span
        offset = (self.levels.low - levels.low) / levels.span
        if self.feature != "step":
            offset *= (1 - LIGHTING_SHARE) * (1 if self.feature == "bright-line" else -1)
        looks = {z: look.rescaled(gain, offset) for z, look in self.looks.items()}
        return replace(self, levels=levels, noise=self.noise * gain, looks=looks)

    def _with_look(self, outline: Outline, sample: Sample, look: Look) -> Self:
        """Add a look, with the margin by which the painter's outline exceeds what that look finds on its own slice."""
        if outline.is_painted and not self.view.is_binned:
            found, *_ = self._solve(self._plane_of(sample), Look.between({0: look}, [0]), *marks_of(sample.depth))
            near = np.abs(sample.depth) < 2 * SLACK
            excess = np.count_nonzero(sample.depth[near] > 0) - np.count_nonzero(self._smooth_depth(found)[near] > 0)
            margin = 4 * SLACK * excess / np.count_nonzero(near)
            if not NO_MARGIN[0] < margin < NO_MARGIN[1]:
                look = replace(look, margin=float(np.clip(margin, -SLACK, SLACK)))
        return replace(self, looks={**self.looks, outline.z: look})

    def _smooth_depth(self, mask: np.ndarray) -> np.ndarray:
        depth = signed_depth(mask, np.minimum(self.view.voxel, 2), SLACK + 1)
        blur = min(self.sigma, MOST_FINISH)
        if self.feature != "step" or blur <= SCALES[0]:
            return depth
        # Tukey's twicing gives back what one blur would wear off thin parts.
        blurred = smooth(depth, blur / self.view.voxel)
        return 2 * blurred - smooth(blurred, blur / self.view.voxel)


def marks_of(depth: np.ndarray, reach: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that an outline marks as inside and as outside, from the (1, y, x) signed depth in it.

    Of a part too thin to have any pixel clear of the outline, the middle is marked.
    """
    known = np.nan_to_num(depth, nan=-1)
    is_middle = (known > 0) & (known >= ndimage.maximum_filter(known, (1, 5, 5)) - 0.5)
    return (depth > SLACK) | is_middle, (depth < -SLACK) & (depth > -reach)


def _blurs(view: View, settings: Settings, noise: float) -> list[np.ndarray]:
    """The blurs to try, each in voxels along the three axes."""
    if settings.sigma:
        return [np.divide(in_voxels(settings.sigma, settings.spacing), view.factors)]
    if settings.feature != "step":
        return [scale / view.voxel for scale in SCALES if scale >= LEAST_WALL_SCALE]
    return [scale / view.voxel for scale in (SCALES if noise > NOISELESS else (0, *SCALES))]


def _wall_under(sample: Sample, levels: Levels, view: View) -> Feature | None:
    """The kind of wall that an outline plainly lies on, with the same shade on both its sides."""
    plane = smooth(levels.shades(sample.intensities), LEAST_WALL_SCALE / view.voxel)[sample.z : sample.z + 1]
    bands = [plane[(np.abs(sample.depth - at) < 1) & np.isfinite(plane)] for at in (4, 0, -4)]
    if not all(map(len, bands)):
        return None
    inner, wall, outer = map(np.median, bands)
    least = WALL_PROMINENCE * max(abs(inner - outer), robust_deviation(bands[0]))
    if wall - max(inner, outer) > least:
        return "bright-line"
    return "dark-line" if min(inner, outer) - wall > least else None

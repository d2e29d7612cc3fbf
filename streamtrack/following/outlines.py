"""What a piece of paint stands for: the object's outline as it is, or a dab from which the outline is to be found."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streamtrack.core.boxes import Box, grown, start_of, within
from streamtrack.following.dabs import Canvas, Enclosure, edge_prominence, enclosure, shade_step, stands_out
from streamtrack.following.masks import Patch
from streamtrack.following.shapes import dilated, signed_depth, surface_of
from streamtrack.following.view import View
from streamtrack.method.settings import Feature

#: An outline is sought this many pixels around a dab. If none is clear, the search is repeated in coarser views.
REACH = 128
WIDER_BINNINGS = (4, 16)
#: The scores of an outline that is clear, and of the best that noise alone gives.
CLEAR_SCORE = 0.45
LEAST_SCORE = 0.2
#: An outline that leads all others by this score is beyond doubt.
SURE_LEAD = 0.25
#: The slices within this many pixels of the painted one are smoothed with it.
SLAB = 4
#: Paint is a full outline if its edge has this prominence. Paint thinner than so many pixels needs far more, as it
#: has edges near it by chance.
PROMINENT = 2.5
THIN = 4
PROMINENT_IF_THIN = 8
#: Other paint is a dab if an outline around it holds this many times its area, on an edge so many times as clear.
LEAST_GROWTH = 1.5
CLEARER = 1.5
#: Around a dab's outline, a band this wide is taken for the object's surroundings.
BAND = 6


class Outline(NamedTuple):
    """An object on one slice, in the input's voxels.

    Attributes
    ----------
    paint
        What the user marked; None for an outline that `follow` found by itself.
    region
        The paint if that is a full outline, else what it has grown to.
    around
        Beside a grown region, the pixels that are plainly outside. None if the paint is a full outline.
    confidence
        From a half, for a grown region that is no better than another, to 1.
    """

    paint: Patch | None
    region: Patch
    around: Patch | None = None
    confidence: float = 1.0

    @property
    def z(self) -> int:
        return self.region.z

    @property
    def is_painted(self) -> bool:
        return self.around is None

    @property
    def thickness(self) -> float:
        """Twice the area over the perimeter, in the input's pixels: a disc's radius, or a strip's width."""
        return thickness_of(self.region)


def thickness_of(patch: Patch) -> float:
    perimeter = np.count_nonzero(surface_of(np.pad(patch.on(patch.box)[0], 1)))
    return 2 * patch.size / perimeter


def outline_of(view: View, paint: Patch, excluded: Sequence[Patch], feature: Feature) -> Outline:
    """The outline that some paint on an unbinned view stands for."""
    return grown_from(view, paint, excluded, feature) or Outline(paint, paint)


def grown_from(view: View, paint: Patch, excluded: Sequence[Patch], feature: Feature) -> Outline | None:
    """The outline around a dab; None if the paint ends on an edge itself, or no edge surrounds it."""
    thickness = thickness_of(paint)
    finest = math.ceil(thickness / (REACH / 4))
    search = _Search.around(view.binned(finest) if finest > 1 else view, paint, feature)
    prominence = search.prominence(search.paint)
    if prominence > PROMINENT and thickness > THIN:
        return None
    if prominence > PROMINENT_IF_THIN and stands_out(search.canvas, search.paint):
        return None
    found = search.enclosure(excluded)
    wider = search
    for binning in WIDER_BINNINGS:
        if found.score > CLEAR_SCORE or wider.paint.shape[1:] == wider.view.shape[1:]:
            break
        wider = _Search.around(view.binned(finest * binning), paint, feature)
        other = wider.enclosure(excluded)
        # Only an outline that the finer view was too small for counts.
        if other.score > max(found.score, CLEAR_SCORE) and other.region.sum() > (REACH / 4) ** 2:
            search = wider
            found = other
    region = found.region | search.paint
    around = found.sure & ~region & (signed_depth(region, search.view.voxel, BAND) > -BAND)
    if found.score < LEAST_SCORE or region.sum() < LEAST_GROWTH * search.paint.sum() or not around.any():
        return None
    if thickness > THIN and not search.is_far_clearer(region):
        return None
    return Outline(paint, search.unbinned(region), search.unbinned(around), min((1 + found.lead / SURE_LEAD) / 2, 1))


def innermost(view: View, patch: Patch) -> Box:
    """The voxel of a view that lies deepest in a patch of one slice; of several, the nearest to their mean."""
    box = grown(view.box_around(patch.box), (0, 1, 1), view.shape)
    mask = view.share_of([patch], box) > 0
    depth = signed_depth(mask, view.voxel, max(thickness_of(patch) / max(view.factors), 1))
    deepest = np.argwhere(depth >= depth.max() - 0.25)
    place = deepest[np.abs(deepest - deepest.mean(axis=0)).sum(axis=1).argmin()] + start_of(box)
    return tuple(slice(at, at + 1) for at in place.tolist())


class _Search(NamedTuple):
    """A `box` of the painted slice, with the image and the paint there, and the paint's (y, x) `centre` in it."""

    view: View
    box: Box
    canvas: Canvas
    paint: np.ndarray
    centre: tuple[int, ...]

    @classmethod
    def around(cls, view: View, paint: Patch, feature: Feature) -> Self:
        centre = innermost(view, paint)
        box = grown(centre, (0, *view.steps(REACH)[1:]), view.shape)
        slab = grown(box, (int(SLAB / view.voxel[0]), 0, 0), view.shape)
        mask = view.share_of([paint], box) > 0
        z = paint.z - slab[0].start
        shades = _departures(view.read(slab), z, dilated(mask[0]))
        return cls(view, box, Canvas(shades, z, view.voxel, feature), mask, start_of(within(centre, box))[1:])

    def prominence(self, mask: np.ndarray) -> float:
        return edge_prominence(self.canvas, mask)

    def is_far_clearer(self, region: np.ndarray) -> bool:
        """Whether a region around the paint ends on a far clearer edge than the paint does."""
        if self.canvas.feature == "step":
            steps = [shade_step(self.canvas, self.paint, mask) for mask in (self.paint, region)]
            if steps[1] < CLEARER**2 * steps[0]:
                return False
        return self.prominence(region) >= CLEARER * self.prominence(self.paint)

    def enclosure(self, excluded: Sequence[Patch]) -> Enclosure:
        barred = self.view.share_of(excluded, self.box) > 0
        return enclosure(self.canvas, self.paint, barred, self.centre)

    def unbinned(self, mask: np.ndarray) -> Patch:
        return Patch.of(self.view.unbinned(mask, self.box), self.view.input_box(self.box))


def _departures(intensities: np.ndarray, z: int, paint: np.ndarray) -> np.ndarray:
    """Intensities less the paint's, in units of a small difference, and clipped so that padding is only an edge."""
    is_known = np.isfinite(intensities[z])
    if not (is_known & paint).any():
        return np.zeros(intensities.shape, np.float32)
    intensities -= np.median(intensities[z][is_known & paint])
    differences = np.abs(intensities[z][is_known & (intensities[z] != 0)])
    unit = np.percentile(differences, 10) if len(differences) else 1
    return np.clip(intensities / unit, -1000, 1000).astype(np.float32)

"""Following one object: from its paint to its mask and the verdict on it. This is one task."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamtrack.core.boxes import grown, start_of
from streamtrack.execute.source import Source
from streamtrack.following.drift import follow_drift
from streamtrack.following.growth import Growth
from streamtrack.following.marks import Marks
from streamtrack.following.masks import Patch, SparseMask
from streamtrack.following.model import Model
from streamtrack.following.outlines import Outline, outline_of
from streamtrack.following.refining import refined
from streamtrack.following.shapes import dilated, joined_to, surface_of
from streamtrack.following.verdict import Tally, Verdict
from streamtrack.following.view import View
from streamtrack.method.settings import Settings

#: An object thicker than this many pixels is found in a binned view, and then refined.
THICKEST = 56
#: Beside a full outline, what was found on its slice within this many pixels gives way to the paint.
PAINT_REACH = 16


class Request(NamedTuple):
    """All that decides one object, beside the input and the settings.

    Attributes
    ----------
    groups
        Its paint, a patch for each part on each slice. Parts that lie over each other across the slices are a group.
    excluded
        Marks of the background and of other objects, which it must keep out of.
    ends
        Slices that it does not reach.
    """

    groups: tuple[tuple[Patch, ...], ...]
    excluded: tuple[Patch, ...] = ()
    ends: tuple[int, ...] = ()

    @property
    def paint(self) -> list[Patch]:
        return [patch for group in self.groups for patch in group]


class Followed(NamedTuple):
    """An object, before it is parted from others.

    Attributes
    ----------
    outlined
        The slices on which its paint was taken for a full outline.
    contrast
        The height of its edge or wall, in the input's units; None if it has none.
    """

    mask: SparseMask
    outlined: list[int]
    contrast: float | None
    verdict: Verdict

    def to_json(self) -> list[Any]:
        return [[patch.to_json() for patch in self.mask.blocks.values()], *self[1:]]

    @classmethod
    def from_json(cls, record: list[Any]) -> Self:
        patches, outlined, contrast, verdict = record
        return cls(SparseMask.of_blocks(map(Patch.from_json, patches)), outlined, contrast, Verdict(*verdict))


def follow_object(source: Source, settings: Settings, request: Request) -> Followed:
    view = View(source, settings.spacing)
    groups = [
        [outline_of(view, paint, request.excluded, settings.feature) for paint in group] for group in request.groups
    ]
    marks = Marks(tuple(outline for group in groups for outline in group), request.excluded, request.ends)
    mask = SparseMask()
    growths = []
    for outlines in groups:
        thickness = max(outline.thickness for outline in outlines)
        working = view.binned(math.ceil(thickness / THICKEST)) if thickness > THICKEST else view
        if model := Model.learn(working, outlines, settings):
            growth = Growth.around(model, marks, outlines)
            growth.spread_from(outlines)
            follow_drift(growth)
            found = growth.mask
            if working.is_binned:
                found = refined(found, working, _fine_model(view, outlines, settings), marks)
            for patch in found.blocks.values():
                mask.add(patch.on(patch.box), patch.box)
            growths.append(growth)
    _impose_paint(mask, marks, source.shape)
    outlined = sorted({outline.z for outline in marks.outlines if outline.is_painted})
    contrast = float(np.mean([growth.model.contrast for growth in growths])) if growths else None
    return Followed(mask, outlined, contrast, _verdict(growths, mask, request, source.shape))


def _verdict(growths: Sequence[Growth], mask: SparseMask, request: Request, shape: Sequence[int]) -> Verdict:
    tallies = [tally for growth in growths for tally in growth.tallies.values()]
    if not tallies or mask.size == sum(patch.size for patch in request.paint) < math.prod(shape[1:]) * (shape[0] - 1):
        return Verdict("nothing", 0.0, None)
    box = mask.box
    if any(growth.is_cut_short for growth in growths):
        reason = "limit"
    elif request.excluded or {box[0].start - 1, box[0].stop} & set(request.ends):
        reason = "mark"
    elif any(part.start == 0 or part.stop == size for part, size in zip(box, shape, strict=True) if size > 1):
        reason = "stack"
    else:
        reason = "edge"
    start = min(outline.confidence for outline in growths[0].marks.outlines if outline.paint)
    thickness = float(growths[0].model.view.voxel[0])
    return Verdict.of(Tally.summed(tallies), sorted({patch.z for patch in request.paint}), thickness, start, reason)


def _fine_model(view: View, outlines: Sequence[Outline], settings: Settings) -> Model | None:
    """The model of a wide object in the input's own voxels, learnt at one place on its largest outline."""
    region = max((outline.region for outline in outlines), key=lambda patch: patch.size)
    box = grown(region.box, (0, 1, 1), view.shape)
    places = np.argwhere(surface_of(region.on(box))) + start_of(box)
    if not len(places):
        return None
    return Model.learn(view, outlines, settings, tuple(slice(at, at + 1) for at in places[len(places) // 2].tolist()))


def _impose_paint(mask: SparseMask, marks: Marks, shape: Sequence[int]) -> None:
    """Make a mask hold all its paint, end where a full outline does, and keep out of what is excluded."""
    for outline in marks.outlines:
        if outline.is_painted:
            box = grown(outline.region.box, (0, PAINT_REACH, PAINT_REACH), shape)
            found = mask.on(box)
            if (excess := joined_to(found, found & dilated(outline.region.on(box), 3))).any():
                mask.remove(Patch.of(excess, box))
    for patch in marks.excluded:
        mask.remove(patch)
    for outline in marks.outlines:
        if outline.paint:
            mask.add(outline.paint.on(outline.paint.box), outline.paint.box)

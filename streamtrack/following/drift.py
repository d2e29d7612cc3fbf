"""Carrying an object on where it ended only because its shade has drifted, as it does with depth in a microscope."""

import math
from dataclasses import replace

import numpy as np

from streamtrack.core.boxes import hull, shape_of
from streamtrack.following.growth import Growth
from streamtrack.following.looks import Look, bins_of
from streamtrack.following.masks import Patch, SparseMask
from streamtrack.following.outlines import REACH, Outline, grown_from, innermost

#: The look is learnt afresh at most so many times in each direction.
MOST_LESSONS = 20
#: An object's last whole section is sought so many slices before its end. It has this share of the largest's area.
BEFORE = (2, 4, 6, 9)
WHOLE = 0.9
#: The object goes on if the slice so many beyond its end shows that section's outline: with this share of their union
#: in common, and on an edge whose slope is within this factor.
BEYOND = 2
SAME_OUTLINE = 0.65
SAME_SLOPE = 1.4


def follow_drift(growth: Growth) -> None:
    """Go on from both ends of an object for as long as its outline does."""
    if growth.model.feature == "step" and not growth.model.view.is_binned and growth.mask.blocks:
        for direction in (-1, 1):
            for _ in range(MOST_LESSONS):
                if not _go_on(growth, direction):
                    break


def _go_on(growth: Growth, direction: int) -> bool:
    model = growth.model
    slices = growth.mask.box[0]
    last = slices.stop - 1 if direction > 0 else slices.start
    beyond = last + direction * BEYOND
    stops = {*growth.marks.ends, *growth.marks.closed_slices, *model.looks}
    if not 0 <= beyond < model.view.shape[0] or stops.intersection(range(last, beyond + direction, direction)):
        return False
    # The last slices are worn down, as the shade drifts out of what was learnt.
    sections = [_section(growth.mask, last - direction * back) for back in BEFORE]
    largest = max((each.size for each in sections if each), default=0)
    section = next((each for each in sections if each and each.size >= WHOLE * largest), None)
    if section is None:
        return False
    click = _on_slice(Patch.of(np.ones((1, 1, 1), bool), innermost(model.view, section)), beyond)
    onward = grown_from(model.view, click, (), "step")
    if onward is None or onward.around is None:
        return False
    shared = np.count_nonzero(_on_slice(onward.region, section.z).on(section.box) & section.on(section.box))
    if shared < SAME_OUTLINE * (onward.region.size + section.size - shared):
        return False
    taught = model.taught(Outline(None, section, _on_slice(onward.around, section.z))).taught(onward)
    if not {section.z, beyond} <= taught.looks.keys():
        return False
    nearest = min(model.looks, key=lambda z: abs(z - last))
    if not _has_drifted(taught.looks[nearest], taught.looks[section.z], taught.looks[beyond]):
        return False
    growth.model = taught
    onward = onward._replace(paint=None)
    growth.marks = replace(growth.marks, outlines=(*growth.marks.outlines, onward))
    growth.spread_from([onward])
    return True


def _has_drifted(learnt: Look, before: Look, beyond: Look) -> bool:
    """Whether the edge goes on as it was, around a new shade. What has the learnt shade was cut off on purpose."""
    return bool(
        (before.inner > before.outer) == (beyond.inner > beyond.outer)
        and 1 / SAME_SLOPE < beyond.slope / before.slope < SAME_SLOPE
        and learnt.likeness[bins_of(np.array(beyond.inner), learnt.low, learnt.high)] < 0.5
    )


def _section(mask: SparseMask, z: int) -> Patch | None:
    """A mask on one slice, unless it is empty there, or more spread out than a dab can grow."""
    boxes = [patch.box for patch in mask.blocks.values() if patch.z <= z < patch.box[0].stop]
    if not boxes:
        return None
    plane = (slice(z, z + 1), *hull(boxes)[1:])
    if math.prod(shape_of(plane)) > (4 * REACH) ** 2 or not (section := mask.on(plane)).any():
        return None
    return Patch.of(section, plane)


def _on_slice(patch: Patch, z: int) -> Patch:
    return patch._replace(box=(slice(z, z + 1), *patch.box[1:]))

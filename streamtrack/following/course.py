"""One object's course from a painted slice, in one direction, until it ends."""

import math
from collections.abc import Iterator

from streamtrack.following.appearance import level_shifts, sides_of
from streamtrack.following.lesson import Lesson, finished_depth
from streamtrack.following.outline import Evidence, inner_texture, next_region
from streamtrack.following.patches import Patch, moved
from streamtrack.following.shapes import depth_in
from streamtrack.following.views import View, leg, reach_of
from streamtrack.run.source import Source

#: The share of a change in brightness that the levels take up for each pixel swept, from pixels this far from the edge.
ADAPTATION = 0.15
ADAPTATION_INSET = 2
#: Pixels along the sweep over which the painter's local departures from the edge fade.
DEPARTURE_FADING = 5
#: An object has ended against another if its area fell to this share of its greatest, and then grew by this factor
#: and these pixels more.
WAIST = 0.33
REGROWTH, REGROWTH_PIXELS = 1.6, 10


def follow_course(source: Source, lesson: Lesson, slices: range) -> dict[int, Patch]:
    """The object on these slices, which lead away from the painted one, as far as it goes."""
    found: list[Patch | None] = []
    greatest = least = lesson.region.area
    before_waist = 0
    for region, shown in _regions(source, lesson, slices):
        if least < WAIST * greatest and region.area > REGROWTH * least + REGROWTH_PIXELS:
            del found[before_waist:]
            break
        found.append(shown)
        if region.area < least or region.area > greatest:
            greatest, least, before_waist = max(greatest, region.area), region.area, len(found)
    return {z: shown for z, shown in zip(slices, found, strict=False) if shown}


def _regions(source: Source, lesson: Lesson, slices: range) -> Iterator[tuple[Patch, Patch | None]]:
    """On each slice, the region within the image's own edge, and the same as the painter would have drawn it."""
    model, look, levels, region = lesson.model, lesson.look, lesson.levels, lesson.region
    spacing = model.settings.spacing
    thickness = spacing[0] / math.sqrt(spacing[1] * spacing[2])
    texture, window = lesson.texture, lesson.window
    views: Iterator[View] = iter(())
    for step in range(len(slices)):
        last_window, window = window, reach_of(region, source.shape)
        view = next(views, None)
        if view is None or not view.holds(window):
            views = leg(source, model, region, slices[step:])
            view = next(views)
        plane, before, missing = view.cut(window)
        contour = view.contour(region, window, model)
        evidence = Evidence(look.shades(plane, levels), look.shades(before, levels), contour, missing)
        texture = moved(texture, last_window, window)
        mask = next_region(region.on(window), texture, evidence, look, thickness)
        if not mask.any():
            return
        region, texture = Patch.of(mask, window), inner_texture(mask, look.likeness(evidence.shades), texture)

        # Near its ends an object is small and dimmed by what lies beyond, which must not be learnt.
        rate = min(ADAPTATION * thickness * min(region.area / lesson.region.area, 1), 1)
        levels = levels + rate * level_shifts(levels, sides_of(plane, depth_in(mask), ADAPTATION_INSET))

        nearness = math.exp(-(step + 1) * thickness / DEPARTURE_FADING)
        margin = lesson.margin * (1 - nearness) + nearness * moved(lesson.departure, lesson.window, window)
        shown = (finished_depth(mask) + margin > 0) & ~missing
        yield region, Patch.of(shown, window) if shown.any() else None

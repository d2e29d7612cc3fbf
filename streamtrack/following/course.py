"""One object's course from a painted slice, in one direction, until it ends."""

import math
from collections.abc import Iterator

from streamtrack.execute.source import Source
from streamtrack.following.appearance import common_change, level_shifts, sides_of
from streamtrack.following.endings import Size, has_flooded, has_lost_edge, past_waist
from streamtrack.following.lesson import Lesson, finished
from streamtrack.following.lookalikes import inner_texture
from streamtrack.following.outline import Evidence, next_region
from streamtrack.following.patches import Patch, moved
from streamtrack.following.shapes import depth_in
from streamtrack.following.views import View, leg, reach_of

#: The levels catch up with a change in brightness within this share of the painted region's width. They are read on
#: pixels this far from the edge.
ADAPTATION_LENGTH = 0.6
ADAPTATION_INSET = 2
#: Pixels along the sweep over which the painter's local departures from the edge fade.
DEPARTURE_FADING = 5


def follow_course(source: Source, lesson: Lesson, slices: range) -> dict[int, Patch]:
    """The object on these slices, which lead away from the painted one, as far as it goes."""
    found: list[Patch | None] = []
    sizes = [Size.of(depth_in(lesson.region.on(lesson.window)))]
    widest = sizes[0].circle
    for patch, size in _steps(source, lesson, slices):
        found.append(patch)
        sizes.append(size)
        widest = max(widest, size.circle)
        if past := past_waist(sizes, widest, lesson.thickness):
            del found[-past:]
            break
    return {z: patch for z, patch in zip(slices, found, strict=False) if patch}


def _steps(source: Source, lesson: Lesson, slices: range) -> Iterator[tuple[Patch | None, Size]]:
    """On each slice, the object as the painter would have drawn it, and its size within the image's own edge."""
    model, look, levels, region = lesson.model, lesson.look, lesson.levels, lesson.region
    texture, window, thickness = lesson.texture, lesson.window, lesson.thickness
    views: Iterator[View] = iter(())
    for step in range(len(slices)):
        last_window, window = window, reach_of(region, source.shape)
        view = next(views, None)
        if view is None or not view.holds(window):
            views = leg(source, model, region, slices[step:])
            view = next(views)
        plane, before, missing = view.cut(window)
        last, contour = region.on(window), view.contour(region, window, model)
        jump = common_change(plane - before, last)
        levels = levels + jump
        evidence = Evidence(look.shades(plane, levels), look.shades(before + jump, levels), contour, missing)
        texture = moved(texture, last_window, window)
        mask = next_region(last, texture, evidence, look, thickness)
        depth = depth_in(mask)
        if has_lost_edge(last, depth, evidence, look, thickness) or has_flooded(last, mask):
            return
        region, texture = Patch.of(mask, window), inner_texture(mask, look.likeness(evidence.shades), texture)

        # Near its ends an object is small and dimmed by what lies beyond, which must not be learnt.
        rate = min(thickness / (ADAPTATION_LENGTH * math.sqrt(look.area)), 1) * min(region.area / look.area, 1)
        levels = levels + rate * level_shifts(levels, sides_of(plane, depth, ADAPTATION_INSET))

        nearness = math.exp(-(step + 1) * thickness / DEPARTURE_FADING)
        margin = lesson.margin * (1 - nearness) + nearness * moved(lesson.departure, lesson.window, window)
        shown = (finished(depth) + margin > 0) & ~missing
        yield Patch.of(shown, window) if shown.any() else None, Size.of(depth)

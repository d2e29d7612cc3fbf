"""One object's course from a painted slice, in one direction, until it ends."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamtrack.following.appearance import common_change, level_shifts, sides_of
from streamtrack.following.lesson import Lesson, finished
from streamtrack.following.outline import Evidence, inner_texture, next_region
from streamtrack.following.patches import Patch, moved
from streamtrack.following.shapes import depth_in
from streamtrack.following.views import View, leg, reach_of
from streamtrack.run.source import Source

#: The levels catch up with a change in brightness within this share of the painted region's width. They are read on
#: pixels this far from the edge.
ADAPTATION_LENGTH = 0.6
ADAPTATION_INSET = 2
#: Pixels along the sweep over which the painter's local departures from the edge fade.
DEPARTURE_FADING = 5
#: An object has ended against another at a waist: a slice whose area, and widest inscribed circle, are at most these
#: shares of one shortly before it and of one shortly after. Shortly is this many times that circle's greatest radius.
WAIST_BEFORE, WAIST_AFTER = 0.5, 0.65
WAIST_LENGTH = 1.5
#: Pixels added to each area, so that the flicker of a small object makes no waist.
FLICKER = 10


class Step(NamedTuple):
    """An object on one slice, as the painter would have drawn it, and its size within the image's own edge."""

    shown: Patch | None
    area: int
    radius: float  # of the widest inscribed circle, in pixels


def follow_course(source: Source, lesson: Lesson, slices: range) -> dict[int, Patch]:
    """The object on these slices, which lead away from the painted one, as far as it goes."""
    painted = lesson.region
    greatest = float(depth_in(painted.on(lesson.window)).max())
    steps = [Step(None, painted.area, greatest)]
    for step in _steps(source, lesson, slices):
        steps.append(step)
        greatest = max(greatest, step.radius)
        if past := _past_waist(steps, math.ceil(WAIST_LENGTH * greatest / lesson.thickness)):
            del steps[-past:]
            break
    return {z: step.shown for z, step in zip(slices, steps[1:], strict=False) if step.shown}


def _past_waist(steps: list[Step], length: int) -> int:
    """How many of the last steps lie beyond a waist, looking that many slices to each side of it."""
    sizes = np.array([(step.area, math.pi * step.radius**2) for step in steps[-2 * length - 1 :]]) + FLICKER
    past = int(sizes[::-1, 0][: length + 1].argmin())
    before = sizes[: len(sizes) - past][-length - 1 :]
    narrow = before[-1] < np.minimum(WAIST_BEFORE * before.max(axis=0), WAIST_AFTER * sizes[-1])
    return past if narrow.all() else 0


def _steps(source: Source, lesson: Lesson, slices: range) -> Iterator[Step]:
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
        contour = view.contour(region, window, model)
        jump = common_change(plane - before, region.on(window))
        levels = levels + jump
        evidence = Evidence(look.shades(plane, levels), look.shades(before + jump, levels), contour, missing)
        texture = moved(texture, last_window, window)
        mask = next_region(region.on(window), texture, evidence, look, thickness)
        if not mask.any():
            return
        region, texture = Patch.of(mask, window), inner_texture(mask, look.likeness(evidence.shades), texture)
        depth = depth_in(mask)

        # Near its ends an object is small and dimmed by what lies beyond, which must not be learnt.
        rate = min(thickness / (ADAPTATION_LENGTH * math.sqrt(look.area)), 1) * min(region.area / look.area, 1)
        levels = levels + rate * level_shifts(levels, sides_of(plane, depth, ADAPTATION_INSET))

        nearness = math.exp(-(step + 1) * thickness / DEPARTURE_FADING)
        margin = lesson.margin * (1 - nearness) + nearness * moved(lesson.departure, lesson.window, window)
        shown = (finished(depth) + margin > 0) & ~missing
        yield Step(
            Patch.of(shown, window) if shown.any() else None,
            region.area,
            min(float(depth.max()), math.sqrt(region.area)),
        )

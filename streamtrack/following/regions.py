"""From the courses of all objects to the volumes `region` and `contour`, of which any box can be drawn alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, grown, hull, overlap, shape_of, within
from streamtrack.core.grid import Grid, Index
from streamtrack.following.patches import Patch
from streamtrack.following.shapes import depth_in, outlines_of

#: Two outlines of one object are averaged where they lie within this many pixels. Elsewhere the nearer one holds.
BLEND = 4


class Section(NamedTuple):
    """Where an object is on a slice, as found `offset` slices after a painted one (before, if negative)."""

    value: int
    offset: int
    patch: Patch


def settled(shape: Sequence[int], sections: Sequence[Section]) -> list[Section]:
    """The sections of one slice of that shape, changed so that different objects share no pixel."""
    blended = [_blended(section, others, shape) for section, others in _with_others(sections)]
    kept = [_kept(section, others, shape) for section, others in _with_others(list(filter(None, blended)))]
    return list(filter(None, kept))


@dataclass(frozen=True)
class Regions:
    """The settled sections of each slice of a volume. Boxes have the swept axis first."""

    sections: Mapping[int, Sequence[Section]]
    shape: tuple[int, ...]
    dtype: np.dtype

    def region(self, box: Box) -> np.ndarray:
        region = np.zeros(shape_of(box), self.dtype)
        for z, plane in enumerate(region, box[0].start):
            for value, _, patch in self.sections.get(z, ()):
                if all(shape_of(shared := overlap(patch.box, box[1:]))):
                    plane[within(shared, box[1:])][patch.on(shared)] = value
        return region

    def contour(self, box: Box) -> np.ndarray:
        """The outermost pixels of each object: 1 where they run along a row, and 2 along a column."""
        around, contour = grown(box, (0, 1, 1), self.shape), np.zeros(shape_of(box), np.uint8)
        for z, plane in enumerate(contour, box[0].start):
            if z in self.sections:
                plane[:] = outlines_of(self.region((slice(z, z + 1), *around[1:]))[0])[within(box[1:], around[1:])]
        return contour

    def boxes(self) -> dict[int, Box]:
        """The box that holds each object."""
        parts = defaultdict(list)
        for z, sections in self.sections.items():
            for value, _, patch in sections:
                parts[value].append((slice(z, z + 1), *patch.box))
        return {value: hull(parts[value]) for value in sorted(parts)}

    def by_chunk(self, grid: Grid) -> Iterator[tuple[Box, "Regions"]]:
        """Each box of a grid that an object may reach, with only the sections that drawing it needs."""
        needed: dict[Index, dict[int, list[Section]]] = defaultdict(lambda: defaultdict(list))
        for z, sections in self.sections.items():
            for section in sections:
                for index in grid.overlapping(grown((slice(z, z + 1), *section.patch.box), (0, 1, 1), self.shape)):
                    needed[index][z].append(section)
        return ((grid.box(index), replace(self, sections=dict(needed[index]))) for index in sorted(needed))


def _with_others(sections: Sequence[Section]) -> Iterator[tuple[Section, list[Section]]]:
    """Each section, with those whose boxes meet its own."""
    starts = np.array([[part.start for part in section.patch.box] for section in sections])
    stops = np.array([[part.stop for part in section.patch.box] for section in sections])
    for section, start, stop in zip(sections, starts, stops, strict=True):
        meeting = ((starts < stop) & (stops > start)).all(axis=1)
        yield section, [sections[at] for at in np.flatnonzero(meeting).tolist()]


def _blended(section: Section, others: list[Section], shape: Sequence[int]) -> Section | None:
    """A section between two painted slices, averaged with what was found from the other one."""
    opposite = [other for other in others if other.value == section.value and other.offset * section.offset < 0]
    if not opposite:
        return section
    patch = Patch.joined([other.patch for other in opposite])
    window = grown(hull([section.patch.box, patch.box]), (1, 1), shape)
    own, theirs = (np.clip(depth_in(each.on(window)), -BLEND, BLEND) for each in (section.patch, patch))
    return _changed(section, abs(opposite[0].offset) * own + abs(section.offset) * theirs >= 0, window)


def _kept(section: Section, others: list[Section], shape: Sequence[int]) -> Section | None:
    """A section without the pixels to which another object has a better claim."""
    rivals = [other for other in others if other.value != section.value]
    if not rivals:
        return section
    window, mask = section.patch.box, section.patch.on(section.patch.box)
    own = _claim(section, window, shape)
    for rival in rivals:
        theirs = _claim(rival, window, shape)
        mask &= own >= theirs if section.value < rival.value else own > theirs
    return _changed(section, mask, window)


def _claim(section: Section, window: Box, shape: Sequence[int]) -> np.ndarray:
    """Paint comes first, then depth over area: a course that has swallowed its neighbour yields to the neighbour's."""
    around = grown(hull([section.patch.box, window]), (1, 1), shape)
    depth = depth_in(section.patch.on(around))[within(window, around)]
    return depth / section.patch.area if section.offset else np.copysign(np.inf, depth)


def _changed(section: Section, mask: np.ndarray, window: Box) -> Section | None:
    return section._replace(patch=Patch.of(mask, window)) if mask.any() else None

"""What the user marked, checked and sorted by object. Places are in the cropped volume, swept axis first."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box, hull, start_of
from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.execute.options import Options
from streamtrack.following.masks import Patch
from streamtrack.following.one_object import Request
from streamtrack.following.seed_files import SeedPart, seed_parts, slice_in_crop
from streamtrack.io.volume import Volume

#: The value under which marks of the background are kept.
BACKGROUND = 0
#: Parts of one value are followed together if the cells of this many pixels that they lie in touch.
CELL = 16
#: Far more than anyone paints, and few enough to refuse an image that is given as a seed at once.
MOST_PIXELS = 50_000_000
MOST_OUTLINES = 100_000
LARGEST_VALUE = 2**32 - 1
#: Labels that were saved as scaled integers come back this near to whole numbers.
ROUNDING = 0.02
#: A slice has soft edges if so many pixels, and most of those of values that fill no square, lie beside a higher one.
LEAST_FRINGE = 8


@dataclass(frozen=True)
class Seeds:
    """Each object's request, by rising value and with nothing yet excluded, and the marks of the background."""

    requests: dict[int, Request]
    background: tuple[Patch, ...]

    @classmethod
    def read(cls, seed: Any, volume: Volume, options: Options) -> Self:
        """Read a seed, which may be None, with the options `points`, `background` and `ends`."""
        orientation = options.orientation
        parts = () if seed is None else seed_parts(seed, volume, orientation, options.selection.time)
        paint = _paint_by_value(parts)
        used = {patch.z for patches in paint.values() for patch in patches}
        given = seed if isinstance(seed, Mapping) else ()
        empty = {slice_in_crop(index, volume, orientation, "the seed") for index in given} - used
        _refuse_other_axis([patch for patches in paint.values() for patch in patches], orientation, volume)
        if background := options.others.get("background"):
            paint[BACKGROUND] = paint.pop(background, [])
        _add_points(paint, options.others.get("points", []), volume, orientation)
        outside = tuple(patch for group in _groups(paint.pop(BACKGROUND, [])) for patch in group)
        if not paint:
            raise InputError(
                "there is nothing painted within the input; give a seed with a value above 0 in each object, "
                "or a click in it (--point Z Y X, or points=)"
            )
        ends = {value: set(empty) for value in paint}
        for value, index in options.others.get("ends", []):
            z = slice_in_crop(index, volume, orientation, f"the end of object {value}")
            if value not in paint:
                raise InputError(f"an end is given for object {value}, which is not marked; give an object's value")
            ends[value].add(z)
        for value, patches in paint.items():
            if any(patch.z in ends[value] for patch in patches):
                raise InputError(f"object {value} is marked on a slice that is given as its end; take one of them away")
        requests = {value: Request(_groups(paint[value]), ends=tuple(sorted(ends[value]))) for value in sorted(paint)}
        return cls(requests, outside)

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(max(self.requests))

    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:32]


def _paint_by_value(parts: Iterable[SeedPart]) -> dict[int, list[Patch]]:
    """Patches of single slices. A value that an earlier layer has used is given a new one, after the largest."""
    found: dict[tuple[int, int], list[Patch]] = defaultdict(list)
    pixels = 0
    outlines = 0
    for box, values, layer in parts:
        pixels += int(np.count_nonzero(values))
        if pixels > MOST_PIXELS:
            raise InputError(f"the seed has over {MOST_PIXELS:,} painted voxels; paint a few slices, on zeros")
        for at in np.flatnonzero(values.any(axis=(1, 2))).tolist():
            z = box[0].start + at
            for value, patch in _patches(values[at : at + 1], (slice(z, z + 1), *box[1:])):
                found[layer, value].append(patch)
                outlines += 1
                if outlines > MOST_OUTLINES:
                    raise InputError(f"the seed has over {MOST_OUTLINES:,} outlines; give labels painted on zeros")
    paint: dict[int, list[Patch]] = {}
    for layer, value in sorted(found):
        is_taken = value in paint
        paint[max([*paint, *(each for _, each in found)]) + 1 if is_taken else value] = found[layer, value]
    return paint


def _patches(plane: np.ndarray, box: Box) -> Iterator[tuple[int, Patch]]:
    """Each value on a (1, y, x) part of a slice, and where it is."""
    plane = _whole_numbers(plane)
    values = np.unique(plane[plane != 0]).tolist()
    if len(values) == 1:
        yield values[0], Patch.of(plane != 0, box)
    elif values:
        _refuse_soft_edges(plane[0], len(values))
        ranks = np.zeros(plane.shape, np.int32)
        ranks[plane != 0] = np.searchsorted(values, plane[plane != 0]) + 1
        yield from ((values[rank - 1], patch) for rank, patch in _labelled_patches(ranks, box))


def _labelled_patches(labels: np.ndarray, box: Box) -> Iterator[tuple[int, Patch]]:
    """Each of the small labels that a box holds, and where it is."""
    for label, part in enumerate(ndimage.find_objects(labels), 1):
        if part:
            placed = (slice(at + each.start, at + each.stop) for at, each in zip(start_of(box), part, strict=True))
            yield label, Patch.of(labels[part] == label, tuple(placed))


def _whole_numbers(plane: np.ndarray) -> np.ndarray:
    found = np.unique(plane[plane != 0]).astype(float)
    is_label = (found > -ROUNDING) & (found <= LARGEST_VALUE) & (np.abs(found - np.rint(found)) < ROUNDING)
    if not is_label.all():
        raise InputError(
            f"the seed holds {found[~is_label][0]:g}; paint with whole numbers from 1 to {LARGEST_VALUE}, on zeros"
        )
    return np.rint(plane).astype(np.uint32) if plane.dtype.kind == "f" else plane


def _refuse_soft_edges(plane: np.ndarray, count: int) -> None:
    """Smoothing or lossy compression surrounds one painted value with thin, scattered ones."""
    corner = plane[:-1, :-1]
    fills_square = (corner == plane[1:, :-1]) & (corner == plane[:-1, 1:]) & (corner == plane[1:, 1:])
    is_thin = (plane != 0) & ~np.isin(plane, np.unique(corner[fills_square & (corner != 0)]))
    if is_thin.sum() >= LEAST_FRINGE:
        fringe = np.count_nonzero(is_thin & (ndimage.maximum_filter(plane, 3) > plane))
        if fringe >= max(LEAST_FRINGE, is_thin.sum() / 2):
            raise InputError(
                f"the seed has {count} values on one slice, some of them on scattered pixels at the edge of others; "
                "paint each object in one value with a hard brush, and save it without loss"
            )


def _add_points(
    paint: dict[int, list[Patch]], points: Sequence[Sequence[int]], volume: Volume, orientation: Orientation
) -> None:
    """Add rows of z, y, x and perhaps a value. Those without one are new objects, numbered after the seed's."""
    largest = max(paint, default=0)
    for z, y, x, *given in points:
        if not all(part.start <= at < part.stop for at, part in zip((z, y, x), volume.crop, strict=True)):
            limits = ", ".join(f"{part.start} to {part.stop - 1}" for part in volume.crop)
            raise InputError(f"the point {(z, y, x)} is outside the input; give z, y and x in voxels, within {limits}")
        largest += not given
        value = given[0] if given else largest
        if not 0 <= value <= LARGEST_VALUE:
            raise InputError(f"the point {(z, y, x)} has the value {value}; give one from 0 to {LARGEST_VALUE}")
        place = orientation.swept(np.subtract((z, y, x), start_of(volume.crop)).tolist())
        paint.setdefault(value, []).append(Patch.of(np.ones((1, 1, 1), bool), tuple(slice(at, at + 1) for at in place)))


def _groups(patches: Sequence[Patch]) -> tuple[tuple[Patch, ...], ...]:
    """One value's paint as groups of parts that lie near each other when seen along the swept axis."""
    if not patches:
        return ()
    whole = hull([_cells_of(patch.box) for patch in patches])
    occupied = np.zeros([part.stop - part.start for part in whole[1:]], bool)
    cells = [_occupied_cells(patch) - np.array(start_of(whole)[1:])[:, None] for patch in patches]
    for rows, columns in cells:
        occupied[rows, columns] = True
    clusters = ndimage.label(occupied, np.ones((3, 3)))[0]
    parts: dict[int, dict[int, list[Patch]]] = defaultdict(lambda: defaultdict(list))
    for patch, (rows, columns) in zip(patches, cells, strict=True):
        found = np.unique(clusters[rows, columns]).tolist()
        if len(found) == 1:
            parts[found[0]][patch.z].append(patch)
            continue
        axes = zip(patch.box[1:], whole[1:], strict=True)
        pixels = np.ix_(*(np.arange(part.start, part.stop) // CELL - first.start for part, first in axes))
        for cluster, part in _labelled_patches(patch.on(patch.box) * clusters[pixels], patch.box):
            parts[cluster][patch.z].append(part)
    return tuple(tuple(Patch.joined(parts[cluster][z]) for z in sorted(parts[cluster])) for cluster in sorted(parts))


def _cells_of(box: Box) -> Box:
    return (box[0], *(slice(part.start // CELL, -(-part.stop // CELL)) for part in box[1:]))


def _occupied_cells(patch: Patch) -> np.ndarray:
    """The rows and the columns of the cells that a patch of one slice reaches."""
    _, rows, columns = _cells_of(patch.box)
    mask = patch.on((patch.box[0], *(slice(part.start * CELL, part.stop * CELL) for part in (rows, columns))))
    occupied = mask.reshape(rows.stop - rows.start, CELL, -1, CELL).any(axis=(1, 3))
    return np.array(np.nonzero(occupied)) + np.array([[rows.start], [columns.start]])


def _refuse_other_axis(patches: Sequence[Patch], orientation: Orientation, volume: Volume) -> None:
    """Sheets painted across the swept slices would be taken for a line on each of them."""

    def lie_apart(places: Iterable[int]) -> bool:
        return bool((np.diff(sorted(set(places))) > 1).all())

    if lie_apart(patch.z for patch in patches):
        return
    for axis in (1, 2):
        used = (
            np.flatnonzero(patch.on(patch.box).any(axis=(0, 3 - axis))) + patch.box[axis].start for patch in patches
        )
        if orientation.swept(volume.shape)[axis] > 1 and lie_apart(np.concatenate(list(used)).tolist()):
            name = "zyx"[orientation.order[axis]]
            raise InputError(f"the seed is painted on slices along {name}, not {orientation.axis}; give --axis {name}")

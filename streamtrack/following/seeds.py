"""What the user painted, as checked outlines in the cropped volume, swept axis first."""

import hashlib
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from numbers import Integral
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from streamtrack.core.boxes import Box, shape_of, start_of, whole
from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.execute.source import Source
from streamtrack.following.patches import Patch
from streamtrack.io.readers import open_reader
from streamtrack.io.volume import Selection, Volume, read_image

#: Parts of one value are followed together if the cells of this many pixels that they lie in touch.
CELL = 16
#: Far more than anyone paints, and few enough to refuse an image that is given as a seed at once.
MOST_PIXELS = 50_000_000
MOST_OUTLINES = 100_000
LARGEST_VALUE = 2**32 - 1


class Painted(NamedTuple):
    """One object on one slice. An object's parts that lie far apart come as several of these."""

    value: int
    z: int
    patch: Patch


@dataclass(frozen=True)
class Seeds:
    """The painted outlines in order of value and slice, and the slices that were given with nothing on them."""

    outlines: list[Painted]
    empty: list[int]

    @classmethod
    def read(cls, seed: Any, volume: Volume, orientation: Orientation) -> "Seeds":
        """Read `{slice index: 2D image}` or a volume, which like a mask refer to the uncropped input."""
        if not (isinstance(seed, Mapping | str | os.PathLike) or hasattr(seed, "shape")):
            raise InputError(f"seed is a {type(seed).__name__}; give {{slice index: 2D image}}, or a painted volume")
        parts = (_images if isinstance(seed, Mapping) else _volume_parts)(seed, volume, orientation)
        found, empty, count = [], [], 0
        for box, values in parts:
            count += int(np.count_nonzero(values))
            if count > MOST_PIXELS:
                raise InputError(f"the seed has over {MOST_PIXELS:,} painted voxels; paint a few slices, on zeros")
            found.append(_painted_voxels(box, values))
            if isinstance(seed, Mapping) and not values.any():
                empty.append(box[0].start)
        if not count:
            raise InputError("the seed has nothing painted within the input; fill each object with a value above 0")
        voxels = np.concatenate(found, axis=1)
        _refuse_other_axis(voxels, orientation, volume)
        outlines = list(_outlines(voxels))
        _refuse_soft_edges(outlines)
        return cls(outlines, sorted(empty))

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.outlines[-1].value)

    def digest(self) -> str:
        return hashlib.sha256(repr((self.outlines, self.empty)).encode()).hexdigest()[:32]

    def slices(self) -> dict[int, list[int]]:
        """The slices on which each value is painted."""
        return {
            value: sorted({painted.z for painted in outlines})
            for value, outlines in groupby(self.outlines, attrgetter("value"))
        }

    def courses(self, depth: int) -> Iterator[tuple[Painted, list[range]]]:
        """Each outline, with the slices below and above it up to the next that states where its object is."""
        stops = {value: sorted([-1, *slices, *self.empty, depth]) for value, slices in self.slices().items()}
        for painted in self.outlines:
            z, at = painted.z, bisect_left(stops[painted.value], painted.z)
            below, _, above = stops[painted.value][at - 1 : at + 2]
            yield painted, [slices for slices in (range(z - 1, below, -1), range(z + 1, above)) if slices]


def _images(seed: Mapping[Any, Any], volume: Volume, orientation: Orientation) -> Iterator[tuple[Box, np.ndarray]]:
    (along, *across), shape = orientation.swept(volume.crop), orientation.swept(volume.full_shape)[1:]
    for index, given in seed.items():
        if not isinstance(index, Integral) or not along.start <= int(index) < along.stop:
            raise InputError(
                f"the seed is on slice {index!r}; give a whole number from {along.start} to {along.stop - 1}, "
                f"counted along {orientation.axis} in the uncropped input"
            )
        image, z = read_image(given), int(index) - along.start
        if image.shape != shape:
            raise InputError(f"the seed on slice {index} has the shape {image.shape}; give a whole slice's, {shape}")
        yield (slice(z, z + 1), *whole(shape_of(tuple(across)))), image[None, *across]


def _volume_parts(seed: Any, volume: Volume, orientation: Orientation) -> Iterator[tuple[Box, np.ndarray]]:
    reader, spacing = open_reader(seed, Selection()), volume.geometry.spacing
    painted = Volume(reader, Selection(), spacing, may_be_flat=True)
    if painted.shape != volume.full_shape:
        raise InputError(
            f"the seed {painted.name} has the shape {painted.shape}; give one of the uncropped input's shape, "
            f"{volume.full_shape}, or a 2D image with its slice (--slice, or {{index: image}})"
        )
    volume.check_aligned(painted)
    source = Source.of(Volume(reader, Selection(crop=volume.crop), spacing, may_be_flat=True), orientation)
    reads = source.reads()
    return ((box, source.read(box)) for box in map(reads.box, reads))


def _painted_voxels(box: Box, values: np.ndarray) -> np.ndarray:
    """Rows of value, z, y and x."""
    at = np.flatnonzero(values)
    found = values.ravel()[at]
    wrong = found[~((found > 0) & (found <= np.float64(LARGEST_VALUE)) & (found == np.floor(found)))]
    if len(wrong):
        raise InputError(f"the seed holds {wrong[0]}; paint with whole numbers from 1 to {LARGEST_VALUE}, on zeros")
    places = [index + start for index, start in zip(np.unravel_index(at, values.shape), start_of(box), strict=True)]
    return np.array([found, *places], np.uint32)


def _groups(voxels: np.ndarray, *keys: np.ndarray) -> list[np.ndarray]:
    """The voxels, split where any key differs, in order of the keys."""
    order = np.lexsort(keys[::-1])
    starts = np.flatnonzero(np.any([np.diff(key[order]) for key in keys], axis=0)) + 1
    if len(starts) >= MOST_OUTLINES:
        raise InputError(f"the seed has over {MOST_OUTLINES:,} outlines; give labels painted on zeros, not an image")
    return np.split(voxels[:, order], starts, axis=1)


def _outlines(voxels: np.ndarray) -> Iterator[Painted]:
    for section in _groups(voxels, voxels[0], voxels[1]):
        cells = tuple((section[2:] - section[2:].min(axis=1, keepdims=True)) // CELL)
        clusters = ndimage.label(_mask_of(cells), np.ones((3, 3)))[0]
        for part in _groups(section, clusters[cells]):
            corner = part[2:].min(axis=1, keepdims=True)
            mask = _mask_of(tuple(part[2:] - corner))
            box = tuple(slice(at, at + size) for at, size in zip(corner.ravel().tolist(), mask.shape, strict=True))
            yield Painted(int(part[0, 0]), int(part[1, 0]), Patch.of(mask, box))


def _mask_of(places: tuple[np.ndarray, ...]) -> np.ndarray:
    mask = np.zeros([int(index.max()) + 1 for index in places], bool)
    mask[places] = True
    return mask


def _refuse_other_axis(voxels: np.ndarray, orientation: Orientation, volume: Volume) -> None:
    """Sheets painted across the swept slices would be kept as they are, and nothing would be followed."""
    used = [np.unique(places) for places in voxels[1:]]
    apart = [len(places) < 2 or np.diff(places).min() > 1 for places in used]
    for axis in (1, 2):
        if apart[axis] and not apart[0] and orientation.swept(volume.shape)[axis] > 1:
            name = "zyx"[orientation.order[axis]]
            raise InputError(f"the seed is painted on slices along {name}, not {orientation.axis}; give --axis {name}")


def _refuse_soft_edges(outlines: Sequence[Painted]) -> None:
    """Smoothing or lossy compression turns one painted value into many scattered ones."""
    values = {painted.value for painted in outlines}
    solid = {value for value, _, patch in outlines if 4 * ndimage.label(patch.on(patch.box))[1] <= patch.area}
    if len(values) > 2 * len(solid) + 2:
        raise InputError(
            f"the seed has {len(values)} values, most of them on scattered pixels; "
            "paint each object in one value with a hard brush, and save it without loss"
        )

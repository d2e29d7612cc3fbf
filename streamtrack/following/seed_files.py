"""Seed images and volumes, as programs save them, read as painted slices of the cropped input."""

import os
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, whole, within
from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.execute.source import Source
from streamtrack.io.placement import Placement
from streamtrack.io.readers import open_reader
from streamtrack.io.readers.base import Reader
from streamtrack.io.volume import Selection, Volume, read_image


class SeedPart(NamedTuple):
    """The values of a box of the cropped input, swept axis first, in one layer of the seed."""

    box: Box
    values: np.ndarray
    layer: int = 0


def seed_parts(seed: Any, volume: Volume, orientation: Orientation, time: int | str | None) -> Iterator[SeedPart]:
    """Read `{slice index: 2D image}` or a volume, which like a mask refer to the uncropped input."""
    if isinstance(seed, Mapping):
        return (_image(index, image, volume, orientation) for index, image in seed.items())
    if not (isinstance(seed, str | os.PathLike) or hasattr(seed, "shape")):
        raise InputError(f"seed is a {type(seed).__name__}; give {{slice index: 2D image}}, or a painted volume")
    layers = enumerate(_layers(open_reader(seed, Selection()), volume, time))
    return (part._replace(layer=layer) for layer, painted in layers for part in _parts(painted, volume, orientation))


def slice_in_crop(index: Any, volume: Volume, orientation: Orientation, what: str) -> int:
    """A slice of the uncropped input, counted from the crop's first."""
    along = orientation.swept(volume.crop)[0]
    if not isinstance(index, Integral) or not along.start <= int(index) < along.stop:
        raise InputError(
            f"{what} is on slice {index!r}; give a whole number from {along.start} to {along.stop - 1}, "
            f"counted along {orientation.axis} in the uncropped input"
        )
    return int(index) - along.start


def _image(index: Any, given: Any, volume: Volume, orientation: Orientation) -> SeedPart:
    z = slice_in_crop(index, volume, orientation, "the seed")
    across = orientation.swept(volume.crop)[1:]
    shape = orientation.swept(volume.full_shape)[1:]
    image = read_image(given)
    if image.shape != shape:
        raise InputError(f"the seed on slice {index} has the shape {image.shape}; give a whole slice's, {shape}")
    flat = Volume(open_reader(given, Selection()), Selection(channel=0), may_be_flat=True)
    if volume.placement_of(flat) not in (None, Placement(), Placement(origin=(index, 0, 0))):
        raise InputError(
            f"the header of {flat.name} puts it elsewhere than on slice {index}; give it alone, without a slice, "
            "to have it placed by its header"
        )
    return SeedPart((slice(z, z + 1), *whole(shape_of(across))), image[None, *across])


def _layers(reader: Reader, volume: Volume, time: int | str | None) -> list[Volume]:
    """The label volumes in a seed file. 3D Slicer saves segments that overlap as the channels of a NRRD file."""
    stacked = [(axis.name, size) for axis, size in zip(reader.axes, reader.shape, strict=True) if size > 1]
    dims = None
    if len(stacked) == 3 and stacked[0] in (("c", volume.full_shape[0]), ("t", volume.full_shape[0])):
        # Slices that were saved as channels or frames.
        names = {stacked[0][0]: "z", "z": "?"}
        dims = "".join(names.get(axis.name, axis.name) for axis in reader.axes)
    counts = {} if dims else dict(stacked)
    if counts.get("t", volume.time_count) != volume.time_count:
        raise InputError(
            f"the seed {reader.name} has {counts['t']} time points, and the input {volume.time_count}; "
            "save the one that you painted by itself"
        )
    if "c" in counts and not reader.name.lower().endswith((".nrrd", ".nhdr")):
        raise InputError(f"the seed {reader.name} has {counts['c']} channels or colours; save it as one label volume")
    selections = (
        Selection(channel=layer, time=time if "t" in counts else None, dims=dims) for layer in range(counts.get("c", 1))
    )
    return [Volume(reader, selection, volume.geometry.spacing, may_be_flat=True) for selection in selections]


def _parts(painted: Volume, volume: Volume, orientation: Orientation) -> Iterator[SeedPart]:
    placement = volume.placement_of(painted)
    if placement is None and painted.shape != volume.full_shape:
        raise InputError(
            f"the seed {painted.name} has the shape {painted.shape}; give one of the uncropped input's shape, "
            f"{volume.full_shape}, or a 2D image with its slice (--slice, or {{index: image}})"
        )
    source = Source.of(painted, Orientation())
    reads = source.reads()
    for read in map(reads.box, reads):
        box, values = (placement or Placement()).placed(read, source.read(read))
        inside = overlap(box, whole(volume.full_shape))
        if inside != box and np.count_nonzero(values[within(inside, box)]) < np.count_nonzero(values):
            raise InputError(
                f"the header of {painted.name} puts some of its paint outside {volume.name}; "
                "give the seed that was painted on this input"
            )
        if all(shape_of(shared := overlap(box, volume.crop))):
            swept = orientation.swept(within(shared, volume.crop))
            yield SeedPart(swept, values[within(shared, box)].transpose(orientation.order))

"""Zeiss CZI files. Each scene is a dataset, put together from the subblocks that hold its planes and tiles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree import ElementTree

import czifile
import numcodecs
import numpy as np

from streamtrack.core.boxes import Box, overlap, shape_of, start_of, within
from streamtrack.core.geometry import Axis, convert
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader, axis_letter
from streamtrack.io.selection import Selection, choose

#: czifile was rewritten in 2026, for Python 3.12 and later. Python 3.11 gets the earlier interface.
_IS_REWRITTEN = hasattr(czifile, "CziSegment")

#: The dimensions of an image, before its colours. The others (scene, view, illumination and so on) tell images apart.
_DIMS = "TCZYX"

#: The numbers of the two zstd compressions. The second has a header, and may store all low bytes before the high ones.
_ZSTD0 = 5
_ZSTD1 = 6


class _Subblock(NamedTuple):
    """A box of voxels in the file. `start` and `shape` are along T, C, Z, Y, X and colour."""

    tile: int
    position: int
    start: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "level")
    size = location.size()
    with _open(location) as czi:
        second_part = location.parent / f"{location.filename[: -len('.czi')]}(1).czi"
        if czi.header.file_part or (location.is_local and _is_later_part(second_part, czi)):
            raise InputError(f"{location.name} is one part of a split CZI file; save it as a single file in ZEN")
        # czifile would gather what subblocks are left.
        if not 0 < czi.header.directory_position < size or czi.header.metadata_position >= size:
            raise EOFError("it is truncated, or its writing never finished")
        description = ElementTree.fromstring(czi.metadata())
        images: dict[tuple[tuple[str, int], ...], list[_Subblock]] = defaultdict(list)
        for entry in czi.subblock_directory:
            if entry.shape == entry.stored_shape:  # the others are coarser copies
                key, subblock = _describe(entry)
                images[key].append(subblock)
    if not images:
        raise InputError(f"{location.name} holds no image at full resolution; export it as OME-TIFF")
    keys = sorted(images)
    subblocks = images[keys[choose("dataset", selection.dataset, _names(keys, description), location.name)]]
    return CziReader(location, sorted(subblocks), description)


class CziReader(Reader):
    """One scene. In a mosaic, later tiles cover earlier ones, and what no tile covers is missing."""

    def __init__(self, location: Location, subblocks: Sequence[_Subblock], description: ElementTree.Element) -> None:
        starts = np.array([subblock.start for subblock in subblocks])
        first = starts.min(axis=0)
        self._starts = starts - first
        self._stops = self._starts + [subblock.shape for subblock in subblocks]
        self._positions = np.array([subblock.position for subblock in subblocks])
        self._location = location
        full_shape = self._stops.max(axis=0).tolist()
        self._dims = [dim for dim, size in enumerate(full_shape) if size > 1]
        self._is_mosaic = any(subblock.shape[3:5] != tuple(full_shape[3:5]) for subblock in subblocks)
        self.name = location.name
        self.locations = (location,)
        self.shape = tuple(full_shape[dim] for dim in self._dims)
        self.chunks = tuple(subblocks[0].shape[dim] for dim in self._dims)
        self.dtype = np.result_type(*{subblock.dtype for subblock in subblocks})
        if self._is_mosaic:
            self.dtype = np.result_type(self.dtype, np.float32)
        axes = _axes(description, range(first[1], first[1] + full_shape[1]))
        self.axes = [axes[dim] for dim in self._dims]

    def read(self, box: Box) -> np.ndarray:
        sides = dict(zip(self._dims, box, strict=True))
        full = tuple(sides.get(dim, slice(0, 1)) for dim in range(len(_DIMS) + 1))
        out = np.full(shape_of(full), np.nan if self._is_mosaic else 0, self.dtype)
        is_filled = np.zeros(shape_of(full[:3]), bool)
        touches = (self._starts < [side.stop for side in full]) & (self._stops > start_of(full))
        with _open(self._location) as czi:
            for number in np.flatnonzero(touches[:, :3].all(axis=1)):
                held = tuple(map(slice, self._starts[number].tolist(), self._stops[number].tolist()))
                shared = overlap(held, full)
                is_filled[within(shared, full)[:3]] = True
                if touches[number].all():
                    voxels = _decode(czi, int(self._positions[number])).reshape(shape_of(held))
                    out[within(shared, full)] = voxels[within(shared, held)]
        if not is_filled.all():
            time, channel, z = np.argwhere(~is_filled)[0] + start_of(full[:3])
            raise EOFError(f"slice {z} of channel {channel} at time {time} was not acquired; choose another part")
        return out.reshape(shape_of(box))

    def stamps(self, box: Box) -> object:
        return int(self._positions[0]), fingerprints.of_files([self._location])


@contextmanager
def _open(location: Location) -> Iterator[Any]:
    with location.open() as file, czifile.CziFile(file) as czi:
        yield czi


def _is_later_part(location: Location, first: Any) -> bool:
    if not location.is_file():
        return False
    with _open(location) as czi:
        return bool(czi.header.file_part) and czi.header.primary_file_guid == first.header.file_guid


def _describe(entry: Any) -> tuple[tuple[tuple[str, int], ...], _Subblock]:
    """The image to which an entry of the directory belongs, and its subblock."""
    names = (entry.dims if _IS_REWRITTEN else entry.axes)[:-1]
    starts = dict(zip(names, entry.start, strict=False))
    sizes = dict(zip(names, entry.shape, strict=False))
    if _IS_REWRITTEN:
        starts["S"] = max(entry.scene_index, 0)
    start = (*(starts.pop(name, 0) for name in _DIMS), 0)
    shape = (*(sizes.get(name, 1) for name in _DIMS), entry.shape[-1])
    subblock = _Subblock(entry.mosaic_index or 0, entry.file_position, start, shape, np.dtype(entry.dtype).base)
    return tuple(sorted(starts.items())), subblock


def _names(keys: Sequence[tuple[tuple[str, int], ...]], description: ElementTree.Element) -> list[str]:
    """For each image its scene's name, with any other index in which the images differ."""
    scenes = {("S", int(scene.get("Index", -1))): scene.get("Name") for scene in description.iterfind(".//S//Scene")}
    common = set.intersection(*map(set, keys))
    return [" ".join(scenes.get(pair) or "{}{}".format(*pair) for pair in key if pair not in common) for key in keys]


def _axes(description: ElementTree.Element, channels: range) -> list[Axis]:
    names = [channel.get("Name", "") for channel in description.iterfind(".//Image/Dimensions/Channels/Channel")]
    axes = [Axis("t"), Axis("c", labels=tuple(names[channels.start : channels.stop]))]
    for name in "ZYX":
        metres = float(description.findtext(f".//Scaling/Items/Distance[@Id='{name}']/Value") or 0)
        step = convert(metres, "meter", "micrometer")
        axes.append(Axis(axis_letter(name), step, unit="micrometer" if step else None))
    return [*axes, Axis("c")]


def _decode(czi: Any, position: int) -> np.ndarray:
    """The voxels of the subblock at a position, without a look at the file's directory."""
    if _IS_REWRITTEN:
        return czifile.CziSegment(czi, position).data().data()
    subblock = czifile.Segment(czi._fh, position).data()
    if subblock.compression not in (_ZSTD0, _ZSTD1):
        return subblock.data(resize=False)
    stored = subblock.data(raw=True)
    header = stored[: stored[0]] if subblock.compression == _ZSTD1 else b""
    data = numcodecs.Zstd().decode(stored[len(header) :])
    dtype = np.dtype(subblock.dtype).base
    if len(header) > 2 and header[2] & 1:
        data = numcodecs.Shuffle(dtype.itemsize).decode(data)
    voxels = np.frombuffer(data, dtype).reshape(subblock.stored_shape)
    return voxels[..., [2, 1, 0, 3][: voxels.shape[-1]]] if voxels.shape[-1] > 1 else voxels  # stored as BGR

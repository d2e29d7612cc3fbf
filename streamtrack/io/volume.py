"""Any input as one lazy z, y, x volume."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box, shape_of, start_of, whole
from streamtrack.core.geometry import Geometry
from streamtrack.core.layout import contiguous
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError
from streamtrack.io.placement import Placement, is_default, placement
from streamtrack.io.readers import open_reader
from streamtrack.io.readers.base import Reader
from streamtrack.io.selection import Selection, choose

__all__ = ["Selection", "Volume", "locations_of", "open_volume", "read_image"]

#: Far above any real stack, and low enough to stop a damaged header before anything is planned.
MAX_EDGE = 2**24
MAX_VOXELS = 10**15


def open_volume(
    source: Any, selection: Selection | None = None, spacing: Sequence[float] | None = None, unit: str | None = None
) -> "Volume":
    """Open an input, reading its headers only.

    Parameters
    ----------
    source
        A path or URL, or a numpy, zarr, dask or xarray array. Bare arrays are (z, y, x).
    selection
        The channel, crop and so on.
    spacing
        The voxel size (z, y, x), in place of the file's own.
    unit
        The unit of `spacing`, or of a file's spacing that has none. The default is the file's.
    """
    selection = selection or Selection()
    return Volume(open_reader(source, selection), selection, spacing, unit)


def read_image(source: Any) -> np.ndarray:
    """Read one whole (y, x) image, such as a mask, from a 2D or one-slice file or array."""
    return _read_flat(open_reader(source, Selection()))


def locations_of(source: Any) -> tuple[Location, ...]:
    """The files and folders that a path, URL or array reads, as far as a lazy array shows them."""
    return tuple(open_reader(source, Selection()).locations)


def _read_flat(reader: Reader) -> np.ndarray:
    """A 2D image. One that was saved in colour must be grey, and is 0 where it is mostly transparent."""
    count = math.prod(size for size, axis in zip(reader.shape, reader.axes, strict=True) if axis.name == "c")
    volumes = [Volume(reader, Selection(channel=channel), may_be_flat=True) for channel in range(min(count, 5))]
    if volumes[0].shape[0] != 1:
        raise InputError(f"{reader.name} has {volumes[0].shape[0]} slices; give one 2D image")
    planes = [volume.read(whole(volume.shape))[0] for volume in volumes]
    if count in (2, 4):
        opacity = planes.pop()
        is_opaque = (opacity > 0) & (opacity >= opacity.max() / 2)
        # Black paint on a transparent ground shows in its opacity alone.
        is_black = not is_opaque.all() and not any(plane[is_opaque].any() for plane in planes)
        planes = [is_opaque.astype(np.uint8)] if is_black else [np.where(is_opaque, plane, 0) for plane in planes]
    if count > 4 or not all(np.array_equal(plane, planes[0]) for plane in planes[1:]):
        raise InputError(f"{reader.name} is in colour; save it as a grey or indexed image")
    return planes[0]


class Volume:
    """A selected, cropped and masked input. It pickles as a description, unless it is `in_memory`.

    Attributes
    ----------
    name
        The path or URL without credentials, or "array".
    shape, dtype
        Of what `read` gives. The type is native, and floating wherever data can be missing.
    chunks, chunk_offset
        The unit of decoding (1 along axes that have none), and where the crop starts within its first chunk.
    stored_order
        The z, y, x axes (0, 1, 2) from the slowest in storage to the fastest.
    sequential
        Whether reading is cheap only forward along ``stored_order[0]``.
    crop, full_shape
        The part of the input that this is, and the shape of all of it.
    channels, time_count
        The names of all the input's channels ("" where it gives none), and the number of its time points.
    """

    def __init__(
        self,
        reader: Reader,
        selection: Selection,
        spacing: Sequence[float] | None = None,
        unit: str | None = None,
        *,
        may_be_flat: bool = False,
    ) -> None:
        _check_contents(reader)
        letters = _name_dimensions(reader, selection.dims, may_be_flat)
        self.name = reader.name
        self._reader = reader
        self._nodata = selection.nodata
        # Only masks and seeds may be flat, and only in those does it matter which number is 0.
        self._coding = (
            replace(reader.coding, intercept=-reader.blank) if may_be_flat and reader.blank else reader.coding
        )
        self.channels = _labels(reader, letters, "c")
        self.time_count = len(_labels(reader, letters, "t"))
        self._point = _select_point(reader, letters, selection)
        # A flat image's z is one more dimension, after the stored ones.
        self._dims = [(letters + "z").index(letter) for letter in "zyx"]
        self.stored_order: tuple[int, ...] = tuple(np.argsort(self._dims).tolist())
        self.full_shape = tuple((*reader.shape, 1)[dim] for dim in self._dims)
        self.crop = selection.box(self.full_shape)
        self.shape = shape_of(self.crop)
        self.chunks = tuple(
            min((*reader.chunks, 1)[d], size) for d, size in zip(self._dims, self.full_shape, strict=True)
        )
        self.chunk_offset = tuple(at % size for at, size in zip(start_of(self.crop), self.chunks, strict=True))
        self.geometry = self._stated_geometry(may_be_irregular=may_be_flat or spacing is not None)
        self.geometry = self.geometry.stated(spacing, unit).starting_at(start_of(self.crop))
        self._mask = None if selection.mask is None else self._open_mask(selection)
        self.sequential: bool = reader.sequential or (self._mask is not None and self._mask.sequential)
        if self._mask is not None and self._mask.sequential and not reader.sequential:
            self.stored_order = self._mask.stored_order
        self.in_memory: bool = reader.in_memory
        dtype = self._coding.dtype(reader.dtype)
        if dtype.kind == "f" or self._mask or self._nodata is not None:
            dtype = np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)
        self.dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")

    @property
    def locations(self) -> tuple[Location, ...]:
        """The files and folders that the input and its mask read, as far as a lazy array shows them."""
        return (*self._reader.locations, *(self._mask.locations if self._mask else ()))

    def reselected(self, selection: Selection, spacing: Sequence[float] | None, unit: str | None) -> "Volume":
        """Another part of the same stored array."""
        return Volume(self._reader, selection, spacing, unit)

    def read(self, box: Box) -> np.ndarray:
        """The voxels of a box, C-contiguous and NaN where missing. Thread-safe. It may be a view of an input array."""
        with reading(self.name):
            values = self._coding.decode(self._reader.read(self._stored_box(box)))
        values = np.moveaxis(values[..., None], self._dims, (0, 1, 2)).reshape(shape_of(box))
        if self._mask is None and self._nodata is None:
            return contiguous(values, self.dtype)
        marked = values.astype(self.dtype, order="C")
        if self._nodata is not None:
            np.copyto(marked, np.nan, where=values == float(self._nodata))
        if self._mask is not None:
            mask = self._mask.read((slice(0, 1), *box[1:]) if self._mask.full_shape[0] == 1 else box)
            np.copyto(marked, np.nan, where=(mask == 0) | np.isnan(mask))
        return marked

    def fingerprint(self) -> str:
        """A digest that changes when the selected voxels or their description do, and not when a file is moved."""
        reader = self._reader
        box = self._stored_box(whole(self.shape))
        with reading(self.name):
            stamps = reader.stamps(box)
        description = (reader.shape, reader.dtype.name, self._coding, self._dims, self._stated_geometry(True).to_dict())
        mask = self._mask and self._mask.fingerprint()
        return hashlib.sha256(repr((description, box, stamps, mask)).encode()).hexdigest()[:32]

    def _stored_box(self, box: Box) -> Box:
        """A box of this volume as one of the reader's array."""
        stored = [*self._point, slice(0, 1)]
        for dim, part, crop in zip(self._dims, box, self.crop, strict=True):
            stored[dim] = slice(crop.start + part.start, crop.start + part.stop)
        return tuple(stored[:-1])

    def _stated_geometry(self, may_be_irregular: bool) -> Geometry:
        """What the file says of the uncropped volume."""
        if len(self._reader.axes) in self._dims:
            return Geometry(assumed="zyx")
        axes = [self._reader.axes[dim] for dim in self._dims]
        for axis in axes:
            if axis.fault and not may_be_irregular:
                raise InputError(
                    f"{self.name} is not on a regular grid: {axis.fault}, or give --spacing to ignore them"
                )
        geometry = Geometry.from_axes(axes, self._reader.position)
        # The forms count through the stored axes, which --dims may have renamed.
        return replace(geometry, nifti=self._reader.nifti) if self.stored_order == (0, 1, 2) else geometry

    def _open_mask(self, selection: Selection) -> "Volume":
        reader = open_reader(selection.mask, Selection())
        if sum(axis.name != "c" for axis in reader.axes) < 3:
            decoded = open_reader(_read_flat(reader)[None], Selection())  # once, not at each read
            decoded.name = reader.name
            decoded.locations = reader.locations
            reader = decoded
        mask = Volume(reader, Selection(), may_be_flat=True)
        if mask.full_shape not in (self.full_shape, (1, *self.full_shape[1:])):
            raise InputError(
                f"the mask {mask.name} has the shape {mask.full_shape}; "
                f"give one of the uncropped input's shape {self.full_shape}, or of one slice's"
            )
        if self.placement_of(mask) not in (None, Placement()):
            raise _misplaced(mask.name, self.name)
        depth = self.crop[0] if mask.full_shape[0] > 1 else slice(0, 1)
        return Volume(reader, Selection(crop=(depth, *self.crop[1:])), may_be_flat=True)

    def check_aligned(self, other: "Volume") -> None:
        """Refuse if the headers say that this part of an image does not lie on another volume voxel for voxel."""
        ours = self.geometry
        theirs = other.geometry
        if ours.affine is None or theirs.affine is None or is_default(theirs.affine, ours.affine):
            return
        if placement(theirs, ours, self.shape, self.name) not in (None, Placement()):
            raise _misplaced(self.name, other.name)

    def placement_of(self, other: "Volume") -> Placement | None:
        """Where the header of a mask or seed puts it in this uncropped volume; None if it leaves that open."""
        return placement(self._stated_geometry(True), other._stated_geometry(True), other.full_shape, other.name)


def _misplaced(name: str, grid: str) -> InputError:
    return InputError(
        f"the header of {name} shows it moved, flipped or rotated against {grid}; resample it to that grid"
    )


def _check_contents(reader: Reader) -> None:
    if reader.dtype.kind not in "biuf":
        raise InputError(f"{reader.name} holds {reader.dtype} values; give integers or real numbers")
    if not all(0 < size <= MAX_EDGE for size in reader.shape) or math.prod(reader.shape) > MAX_VOXELS:
        raise InputError(
            f"{reader.name} has the shape {reader.shape}; a volume has 1 to {MAX_EDGE:,} voxels along each axis, "
            f"and at most {MAX_VOXELS:.0e} in all"
        )


def _name_dimensions(reader: Reader, dims: str | None, may_be_flat: bool) -> str:
    """One letter for each stored dimension. Only dimensions of length 1 keep a ?."""
    stated = dims or "".join(axis.name for axis in reader.axes)
    if len(stated) != len(reader.shape):
        raise InputError(f"dims is {dims!r}, but {reader.name} has the shape {reader.shape}; give a letter a dimension")
    for wanted in ("zyx", "yx") if may_be_flat else ("zyx",):
        if letters := _complete(stated, reader.shape, wanted):
            return letters
    if len(stated) < 3:
        raise InputError(f"{reader.name} has the shape {reader.shape}; give a 3D volume, or a folder of 2D slices")
    example = "tczyx"[-len(stated) :]
    raise InputError(
        f"{reader.name} has the shape {reader.shape} and the axes {', '.join(stated)}, which leaves z, y and x open; "
        f"name its dimensions in this order, as in --dims {example}"
    )


def _complete(stated: str, shape: Sequence[int], wanted: str) -> str | None:
    """Give the spatial letters that a file lacks to its unnamed dimensions, if there is only one way to."""
    lacking = [letter for letter in wanted if letter not in stated]
    unnamed = [dim for dim, letter in enumerate(stated) if letter == "?"]
    if len(unnamed) > len(lacking):
        unnamed = [dim for dim in unnamed if shape[dim] > 1]
    if len(unnamed) != len(lacking):
        return None
    given = dict(zip(unnamed, lacking, strict=True))
    letters = "".join(given.get(dim, letter) for dim, letter in enumerate(stated))
    spatial = "".join(letter for letter in letters if letter in "zyx")
    is_guess = len(lacking) > 1 and spatial != wanted
    chosen = [letter for letter, size in zip(letters, shape, strict=True) if size > 1]
    return None if is_guess or len(spatial) != len(wanted) or len(set(chosen)) < len(chosen) else letters


def _longest(reader: Reader, letters: str, letter: str) -> int | None:
    """The longest of the stored dimensions that have a letter, if any has."""
    dims = [dim for dim, name in enumerate(letters) if name == letter]
    return max(dims, key=reader.shape.__getitem__, default=None)


def _labels(reader: Reader, letters: str, letter: str) -> tuple[str, ...]:
    """A name, or "", for each channel or time point. There is always one."""
    dim = _longest(reader, letters, letter)
    if dim is None:
        return ("",)
    labels = reader.axes[dim].labels
    return labels if len(labels) == reader.shape[dim] else ("",) * reader.shape[dim]


def _select_point(reader: Reader, letters: str, selection: Selection) -> Box:
    """A box of one voxel, at the chosen channel and time."""
    point = list(whole([1] * len(letters)))
    for option, letter, wanted in (("channel", "c", selection.channel), ("time", "t", selection.time)):
        index = choose(option, wanted, _labels(reader, letters, letter), reader.name)
        if (dim := _longest(reader, letters, letter)) is not None:
            point[dim] = slice(index, index + 1)
    return tuple(point)

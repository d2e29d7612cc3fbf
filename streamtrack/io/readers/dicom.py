"""A DICOM series, as one file a slice or as one enhanced multi-frame file."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import pixels

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.geometry import Axis
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Coding, Reader
from streamtrack.io.readers.numbering import check_alike
from streamtrack.io.selection import Selection, choose

_LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])

#: How far a slice may lie from an even grid, in steps. Scanners round positions to as little as 0.1 mm.
_JITTER = 0.25


class _Frame(NamedTuple):
    """What a header says of one slice. Vectors are RAS and in millimetres; `directions` are those of x, then y."""

    filename: str
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype
    coding: Coding
    position: np.ndarray | None
    directions: np.ndarray | None
    pixel_size: tuple[float, ...]


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "level")
    return open_series(location.name, location, [""], selection)


def open_series(name: str, folder: Location, filenames: Sequence[str], selection: Selection) -> Reader:
    series: dict[str, list[_Frame]] = defaultdict(list)
    titles = {}
    for filename in filenames:
        location = folder / filename
        with reading(location.name), location.open() as file:
            header = pydicom.dcmread(file, stop_before_pixels=True)
            uid = str(header.get("SeriesInstanceUID", ""))
            # Reports, dose records and DICOMDIR lie beside the slices, and have no pixels.
            if "Rows" in header or "Image Storage" in header.file_meta.MediaStorageSOPClassUID.name:
                _check_pixels(header, location.size() - file.tell())
                series[uid] += _frames(header, filename)
                titles[uid] = (header.get("SeriesNumber") or 0, header.get("SeriesDescription") or uid)
    if not series:
        raise InputError(f"{name} holds no DICOM image")
    uids = sorted(series, key=titles.__getitem__)
    names = [f"series {titles[uid][0]}, {titles[uid][1]}, {len(series[uid])} slices" for uid in uids]
    return DicomReader(name, folder, series[uids[choose("dataset", selection.dataset, names, name)]])


class DicomReader(Reader):
    """Slices in the order of their positions, each with its own rescaling applied."""

    def __init__(self, name: str, folder: Location, frames: list[_Frame]) -> None:
        first = frames[0]
        for frame in frames:
            check_alike(folder, *((one.filename, one.shape, one.dtype) for one in (frame, first)))
        self.name, self._folder = name, folder
        self.shape, self.chunks = (len(frames), *first.shape), (1, *first.shape)
        if first.position is not None and first.directions is not None:
            frames, axes, self.position = _arrange(name, frames)
        elif first.filename == frames[-1].filename:
            axes = [Axis("z"), *(Axis(*pair, unit="millimeter") for pair in zip("yx", first.pixel_size, strict=True))]
        else:
            raise InputError(f"{(folder / first.filename).name} has no position, so the order of the slices is unknown")
        self.axes = [*axes, Axis("c")][: len(self.shape)]
        self.dtype = np.result_type(*{frame.coding.dtype(frame.dtype) for frame in frames})
        self._slices = [(frame.filename, frame.number, frame.coding) for frame in frames]

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(shape_of(box), self.dtype)
        for (filename, number, coding), plane in zip(self._slices[box[0]], out, strict=True):
            location = self._folder / filename
            with reading(location.name), location.open() as file:
                plane[...] = coding.decode(pixels.pixel_array(file, index=number)[box[1:]])
        return out

    def stamps(self) -> object:
        return fingerprints.stamps(self._folder, [filename for filename, _, _ in self._slices])


def _check_pixels(header: pydicom.Dataset, bytes_left: int) -> None:
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_deflated:
        raise ValueError("it is deflated as a whole; save it in another transfer syntax")
    if not bytes_left or (not syntax.is_compressed and bytes_left < pixels.utils.get_expected_length(header)):
        raise EOFError("it is truncated: its pixels are missing or cut short")
    if not pixels.get_decoder(syntax).is_available:
        raise StreamtrackError(f"DICOM files in {syntax.name} need a decoder; run pip install python-gdcm")


def _frames(header: pydicom.Dataset, filename: str) -> list[_Frame]:
    shape = (header.Rows, header.Columns, *([header.SamplesPerPixel] if header.SamplesPerPixel > 1 else []))
    dtype = pixels.utils.pixel_dtype(header, as_float="BitsStored" not in header).newbyteorder("=")
    padding = None
    if header.get("PixelPaddingValue") is not None:
        ends = [header.PixelPaddingValue, header.get("PixelPaddingRangeLimit", header.PixelPaddingValue)]
        # The cast mends the many files that give a negative padding as an unsigned number.
        low, high = np.sort(np.array(ends).astype(dtype)).tolist()
        padding = (low, high)
    count = int(header.get("NumberOfFrames") or 1)
    shared = header.get("SharedFunctionalGroupsSequence", [])
    per_frame = header.get("PerFrameFunctionalGroupsSequence", [])
    frames = []
    for number in range(count):
        groups = [*per_frame[number : number + 1], *shared]
        places = [*(item for group in groups for field in group if field.VR == "SQ" for item in field.value), header]
        position, directions, size, slope, intercept = (
            _look_up(places, keyword)
            for keyword in (
                "ImagePositionPatient",
                "ImageOrientationPatient",
                "PixelSpacing",
                "RescaleSlope",
                "RescaleIntercept",
            )
        )
        is_placed = position and directions and (count == 1 or per_frame)
        frames.append(
            _Frame(
                filename,
                number,
                shape,
                dtype,
                Coding(float(slope or 1), float(intercept or 0), padding),
                np.array(position, float) * _LPS_TO_RAS if is_placed else None,
                np.array(directions, float).reshape(2, 3) * _LPS_TO_RAS if is_placed else None,
                tuple(map(float, size or (0, 0))),
            )
        )
    return frames


def _look_up(places: Sequence[pydicom.Dataset], keyword: str) -> Any:
    return next((place.get(keyword) for place in places if keyword in place), None)


def _arrange(name: str, frames: list[_Frame]) -> tuple[list[_Frame], list[Axis], list[float]]:
    """The frames in order along their normal, the z, y, x axes, and the first voxel's position."""
    first = frames[0]
    assert first.directions is not None
    for frame in frames:
        is_parallel = frame.directions is not None and np.abs(frame.directions - first.directions).max() < 1e-3
        if not is_parallel or math.dist(frame.pixel_size, first.pixel_size) > 1e-3 * first.pixel_size[0]:
            raise InputError(
                f"{frame.filename} and {first.filename} in {name} differ in orientation or pixel size; "
                "give a glob or folder without the scout images"
            )
    across, down = first.directions / np.linalg.norm(first.directions, axis=1, keepdims=True)
    normal = np.cross(across, down)
    frames = sorted(frames, key=lambda frame: frame.position @ normal)
    positions = np.array([frame.position for frame in frames])
    axes = [
        replace(Axis.oriented(letter, direction * size, positions[0], "millimeter"), step=size)
        for letter, direction, size in zip("yx", (down, across), first.pixel_size, strict=True)
    ]
    depths = positions @ normal
    step, advance = None, normal
    if len(frames) > 1:
        step = _even_step(name, depths, [frame.filename for frame in frames])
        advance = (positions[-1] - positions[0]) / (len(frames) - 1)  # off the normal if the gantry was tilted
    z = Axis("z", step, float(depths[0]), "millimeter", tuple(advance.tolist()))
    return frames, [z, *axes], positions[0].tolist()


def _even_step(name: str, depths: np.ndarray, filenames: Sequence[str]) -> float:
    gaps = np.diff(depths)
    usual = statistics.median_low(gaps.tolist())

    def pair(index: np.intp) -> str:
        return f"{filenames[int(index)]} and {filenames[int(index) + 1]}"

    if gaps.min() <= max(_JITTER * usual, 1e-6):
        raise InputError(f"{pair(gaps.argmin())} in {name} lie at one position; give a glob or folder of one stack")
    if gaps.max() > (2 - _JITTER) * usual:
        raise InputError(
            f"{name} is missing a slice between {pair(gaps.argmax())}, which are {gaps.max():g} mm apart, "
            f"not {usual:g}; restore it, or give a glob that takes the slices on one side"
        )
    if np.abs(depths - np.linspace(depths[0], depths[-1], len(depths))).max() > _JITTER * usual:
        raise InputError(f"the slices of {name} are {gaps.min():g} to {gaps.max():g} mm apart; resample them evenly")
    return float(gaps.mean())

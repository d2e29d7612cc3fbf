"""A DICOM series, as one file a slice or as one enhanced multi-frame file."""

import itertools
import math
import statistics
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydicom
from pydicom import encaps, pixels

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.geometry import RAS_TO_LPS, Axis
from streamtrack.core.locations import Location, reading
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Coding, Reader
from streamtrack.io.readers.numbering import check_alike
from streamtrack.io.selection import Selection, choose

#: How far a slice may lie from an even grid, in steps. Scanners round positions to as little as 0.1 mm.
_JITTER = 0.25


#: The elements of group 7FE0 that hold pixels.
_PIXEL_KEYWORDS = {0x0008: "FloatPixelData", 0x0009: "DoubleFloatPixelData", 0x0010: "PixelData"}


class _Pixels(NamedTuple):
    """Where one slice's pixels are, so that reading them parses no header.

    Attributes
    ----------
    offset
        The start of the pixel data in the file.
    number
        The slice's number within that data.
    options
        What pydicom's decoder needs to know.
    fragment
        The offset and length of the slice's own bytes, if they are compressed and in one piece.
    """

    filename: str
    offset: int
    number: int
    options: dict[str, Any]
    fragment: tuple[int, int] | None

    def decode(self, file: BinaryIO) -> np.ndarray:
        decoder = pixels.get_decoder(self.options["transfer_syntax_uid"])
        if self.fragment is None:
            file.seek(self.offset)
            return decoder.as_array(file, index=self.number, **self.options)[0]
        file.seek(self.fragment[0])
        alone = encaps.encapsulate([file.read(self.fragment[1])])
        options: dict[str, Any] = self.options | {"number_of_frames": 1}
        return decoder.as_array(alone, index=0, **options)[0]


class _Frame(NamedTuple):
    """What a header says of one slice. Vectors are RAS and in millimetres; `directions` are those of x, then y.

    `across` is the axis along which the frames of its file follow each other, for those that have no position.
    """

    filename: str
    pixels: _Pixels
    shape: tuple[int, ...]
    dtype: np.dtype
    coding: Coding
    position: np.ndarray | None
    directions: np.ndarray | None
    pixel_size: tuple[float, ...]
    across: Axis


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "level")
    return open_series(location.name, location, [""], selection)


def open_series(name: str, folder: Location, filenames: Sequence[str], selection: Selection) -> Reader:
    series: dict[str, list[_Frame]] = defaultdict(list)
    titles = {}
    known_options: dict[str, dict[str, Any]] = {}
    for filename in filenames:
        location = folder / filename
        with reading(location.name), location.open() as file:
            try:
                header = pydicom.dcmread(file, stop_before_pixels=True)
            except pydicom.errors.InvalidDicomError:
                raise ValueError("it lacks DICOM's preamble; restore it, or add one with DCMTK's dcmconv") from None
            uid = str(header.get("SeriesInstanceUID", ""))
            # Reports, dose records and DICOMDIR lie beside the slices, and have no pixels.
            if "Rows" in header or "Image Storage" in header.file_meta.MediaStorageSOPClassUID.name:
                _check_pixels(header, location.size() - file.tell())
                series[uid] += _frames(header, _locate_pixels(header, file, filename, known_options))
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
        self.name = name
        self.locations = (folder,)
        self.shape = (len(frames), *first.shape)
        self.chunks = (1, *first.shape)
        self._folder = folder
        if first.position is not None and first.directions is not None:
            frames, axes, self.position = _arrange(name, frames)
        elif first.filename == frames[-1].filename:
            axes = [
                first.across,
                *(Axis(*pair, unit="millimeter") for pair in zip("yx", first.pixel_size, strict=True)),
            ]
        else:
            raise InputError(f"{(folder / first.filename).name} has no position, so the order of the slices is unknown")
        self.axes = [*axes, Axis("c")][: len(self.shape)]
        self.dtype = np.result_type(*{frame.coding.dtype(frame.dtype) for frame in frames})
        self._slices = [(frame.pixels, frame.coding) for frame in frames]

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(shape_of(box), self.dtype)
        slices = zip(self._slices[box[0]], out, strict=True)
        for filename, in_file in itertools.groupby(slices, lambda pair: pair[0][0].filename):
            location = self._folder / filename
            with reading(location.name), location.open() as file:
                for (stored, coding), plane in in_file:
                    plane[...] = coding.decode(stored.decode(file)[box[1:]])
        return out

    def stamps(self, box: Box) -> object:
        filenames = dict.fromkeys(stored.filename for stored, _ in self._slices[box[0]])
        return fingerprints.in_folder(self._folder, list(filenames))


def _check_pixels(header: pydicom.Dataset, bytes_left: int) -> None:
    syntax = header.file_meta.TransferSyntaxUID
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise ValueError("it is a Siemens mosaic, with many slices in one picture; convert it with dcm2niix")
    if syntax.is_deflated:
        raise ValueError("it is deflated as a whole; save it in another transfer syntax")
    if not bytes_left or (not syntax.is_compressed and bytes_left < pixels.utils.get_expected_length(header)):
        raise EOFError("it is truncated: its pixels are missing or cut short")
    if not pixels.get_decoder(syntax).is_available:
        raise StreamtrackError(f"DICOM files in {syntax.name} need a decoder; run pip install python-gdcm")


def _locate_pixels(
    header: pydicom.Dataset, file: BinaryIO, filename: str, known_options: dict[str, dict[str, Any]]
) -> list[_Pixels]:
    """The frames of a file that has been read up to its pixels. Equal options are shared, to keep a series small."""
    syntax = header.file_meta.TransferSyntaxUID
    _, element = struct.unpack("<HH" if syntax.is_little_endian else ">HH", file.read(4))
    # The tag is followed by a length, and before that by the value's type where the syntax states it.
    rest = file.read(4 if syntax.is_implicit_VR else 8)
    options = pixels.as_pixel_options(header, transfer_syntax_uid=syntax, pixel_keyword=_PIXEL_KEYWORDS[element])
    options.pop("extended_offsets", None)
    if not syntax.is_implicit_VR:
        options["pixel_vr"] = rest[:2].decode()
    options = known_options.setdefault(repr(options), options)
    offset = file.tell()
    count = options["number_of_frames"]
    fragments: list[tuple[int, int] | None] = [None] * count
    if syntax.is_compressed and count > 1:
        # Without a table of offsets, pydicom would walk all earlier fragments for each frame.
        encaps.parse_basic_offsets(file)
        starts = encaps.parse_fragments(file)[1]
        if len(starts) == count:
            fragments = [_fragment_at(file, start) for start in starts]
    return [_Pixels(filename, offset, number, options, fragment) for number, fragment in enumerate(fragments)]


def _fragment_at(file: BinaryIO, start: int) -> tuple[int, int]:
    file.seek(start)
    _, length = struct.unpack("<II", file.read(8))
    return file.tell(), length


def _frames(header: pydicom.Dataset, stored: Sequence[_Pixels]) -> list[_Frame]:
    shape = (header.Rows, header.Columns, *([header.SamplesPerPixel] if header.SamplesPerPixel > 1 else []))
    dtype = pixels.utils.pixel_dtype(header, as_float="BitsStored" not in header).newbyteorder("=")
    missing = _padding(header, dtype)
    per_frame = header.get("PerFrameFunctionalGroupsSequence", [])
    common = [*_items(header.get("SharedFunctionalGroupsSequence", [])), header]
    common += header.get("DetectorInformationSequence", [])  # where nuclear medicine keeps the position
    offsets = None if per_frame else _frame_offsets(header, len(stored))
    across = Axis("z", None if offsets is None or len(stored) < 2 else offsets[1], unit="millimeter")
    if "FrameTime" in header or "FrameTimeVector" in header:
        across = Axis("t")
    frames = []
    for number, frame in enumerate(stored):
        places = [*_items(per_frame[number : number + 1]), *common]
        position = _look_up(places, "ImagePositionPatient")
        directions = _look_up(places, "ImageOrientationPatient")
        if position and directions and (per_frame or offsets):
            # The change of signs is its own inverse.
            directions = np.array(directions, float).reshape(2, 3) * RAS_TO_LPS
            position = np.array(position, float) * RAS_TO_LPS
            if offsets:
                position += offsets[number] * np.cross(*directions)
        else:
            position = directions = None
        slope = _look_up(places, "RescaleSlope") or header.get("DoseGridScaling") or 1
        coding = Coding(float(slope), float(_look_up(places, "RescaleIntercept") or 0), missing)
        pixel_size = tuple(map(float, _look_up(places, "PixelSpacing") or (0, 0)))
        frames.append(_Frame(frame.filename, frame, shape, dtype, coding, position, directions, pixel_size, across))
    return frames


def _padding(header: pydicom.Dataset, dtype: np.dtype) -> tuple[tuple[float, float], ...]:
    if header.get("PixelPaddingValue") is None:
        return ()
    ends = [header.PixelPaddingValue, header.get("PixelPaddingRangeLimit", header.PixelPaddingValue)]
    # The cast mends the many files that give a negative padding as an unsigned number.
    low, high = np.sort(np.array(ends).astype(dtype)).tolist()
    return ((low, high),)


def _frame_offsets(header: pydicom.Dataset, count: int) -> list[float] | None:
    """The millimetres from the first frame to each, along their normal, in a file that gives only one position."""
    if count == 1:
        return [0.0]
    if (header.get("NumberOfSlices") or count) != count:
        raise ValueError("its frames are several stacks, of energies, gates or times; export one of them")
    if depths := header.get("GridFrameOffsetVector"):
        return [float(depth) - float(depths[0]) for depth in depths]
    if step := header.get("SpacingBetweenSlices"):
        return [number * float(step) for number in range(count)]
    return None


def _items(groups: Sequence[pydicom.Dataset]) -> list[pydicom.Dataset]:
    """The items of all sequences in some functional groups."""
    return [item for group in groups for field in group if field.VR == "SQ" for item in field.value]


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
    step = None
    advance = normal
    if len(frames) > 1:
        step = _even_step(name, depths, [frame.filename for frame in frames])
        advance = (positions[-1] - positions[0]) / (len(frames) - 1)  # off the normal if the gantry was tilted
        drift = positions - np.linspace(positions[0], positions[-1], len(frames))
        if np.abs(drift @ first.directions.T).max() > max(*first.pixel_size, _JITTER * step):
            raise InputError(f"the slices of {name} are shifted against each other; resample them onto one grid")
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

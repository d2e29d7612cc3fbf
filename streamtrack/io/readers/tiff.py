"""TIFF stacks: plain, ImageJ and OME, classic or BigTIFF."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import tifffile

from streamtrack.core.geometry import Axis, convert, decimal, length_unit
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Coding, Reader, axis_letter
from streamtrack.io.readers.numbering import check_alike
from streamtrack.io.readers.raw import RawReader
from streamtrack.io.readers.tiff_pages import Page, PageReader, open_tiff
from streamtrack.io.selection import Selection, choose


def open_reader(location: Location, selection: Selection) -> Reader:
    with open_tiff(location) as tiff:
        companion = _companion_xml(tiff, location)
        if companion is None:
            return _open_image(tiff, location, selection)
    with open_tiff(location, companion) as tiff:
        return _open_image(tiff, location, selection)


def _open_image(tiff: tifffile.TiffFile, location: Location, selection: Selection) -> Reader:
    images = _images(tiff)
    _check_as_described(tiff, images, location)
    names = [image.name or " x ".join(map(str, image.shape)) for image in images]
    number = choose("dataset", selection.dataset, names, location.name)
    levels = images[number].levels
    series = levels[choose("level", selection.level or 0, [""] * len(levels), location.name)]
    shape, letters = _dimensions(tiff, series)
    if "Z" not in letters and len(selection.dims or "") == len(letters):
        letters = str(selection.dims).upper()  # slices saved as frames or channels still have their spacing
    axes = _at_level(_describe_axes(tiff, letters, number), _dimensions(tiff, levels[0])[0], shape)
    reader: Reader
    if series.dataoffset is not None and not series.is_multifile and series.keyframe.parent is tiff:
        reader = RawReader(location, shape, series.dtype.newbyteorder(tiff.byteorder), axes, series.dataoffset)
    else:
        reader = PageReader(location.name, location, _pages(tiff, series, location), series.keyframe, shape, axes)
    reader.coding = _imagej_coding(tiff)
    return reader


def _companion_xml(tiff: tifffile.TiffFile, location: Location) -> str | None:
    """The OME-XML that describes a file, if that is kept in another. Without it, channels would pass for slices."""
    if not tiff.is_ome:
        return None
    root = ElementTree.fromstring(tiff.ome_metadata or "")
    pointer = root.find("{*}BinaryOnly")
    is_set = pointer is not None or any(file.text != root.get("UUID") for file in root.findall(".//{*}UUID"))
    if is_set and not location.is_local:
        raise InputError(f"{location.name} is one of a set of OME-TIFF files; download the set, and give its path")
    if pointer is None or tiff.is_mmstack:  # Micro-Manager's files have an index of their own
        return None
    companion = location.parent / pointer.get("MetadataFile", "")
    if not companion.is_file():
        raise InputError(f"{location.name} is described in {companion.filename}, which is missing; put it beside it")
    if companion.filename.lower().endswith(".ome"):
        return companion.fs.read_text(companion.path, encoding="utf-8")
    with open_tiff(companion) as master:
        return master.ome_metadata


def _check_as_described(tiff: tifffile.TiffFile, images: Sequence[tifffile.TiffPageSeries], location: Location) -> None:
    """Refuse a file that holds less than its description says. tifffile would offer the pages that are there."""
    if not images:
        raise InputError(f"{location.name} is truncated or damaged: it has no image")
    is_described = tiff.is_ome or tiff.is_imagej or tiff.is_shaped
    fits = not is_described or images[0].kind not in ("generic", "uniform")
    if fits and images[0].kind == "shaped":
        stated = [math.prod(description["shape"]) for description in tiff.shaped_metadata or ()]
        fits = all(series.size in stated for series in tiff.series)
    if not fits:
        raise InputError(f"{location.name} is truncated or damaged: its pages do not make up the stack it describes")


def open_slices(name: str, folder: Location, filenames: Sequence[str]) -> Reader:
    """One slice a file."""
    pages: list[Page] = []
    for filename in filenames:
        with open_tiff(folder / filename) as tiff:
            page = tiff.pages.first
            if tiff.pages.is_multipage and not tiff.pages.get(1).aspage().is_reduced:
                raise InputError(f"{(folder / filename).name} is itself a stack; give one such file, not its folder")
            if not pages:
                first = page
                axes = _describe_axes(tiff, "Z" + page.axes, 0)
                coding = _imagej_coding(tiff)
            check_alike(folder, (filename, page.shape, page.dtype), (filenames[0], first.shape, first.dtype))
            pages.append(Page.of(page, filename))
    reader = PageReader(name, folder, pages, first, (len(pages), *first.shape), axes)
    reader.coding = coding
    return reader


def _describe_axes(tiff: tifffile.TiffFile, letters: str, image: int) -> list[Axis]:
    """The axes that tifffile's letters stand for. Resolution tags alone give no spacing: they default to 72 dpi."""
    known = _ome_axes(tiff, image) if tiff.is_ome else {}
    if not known and tiff.is_imagej:
        known = _imagej_axes(tiff)
    return [known.get("Z" if letter == "I" else letter, Axis(axis_letter(letter))) for letter in letters]


def _images(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    images = [series for series in tiff.series if not series.keyframe.is_reduced]
    kinds = {(series.kind, series.name, len(series), series.shape, series.dtype) for series in images}
    first = images[0] if len(images) > 1 and len(kinds) == 1 else None
    if first and first.kind == "shaped" and first.shape == first.keyframe.shape:
        # Slices appended one at a time are each described as an image of their own.
        pages = [series[0] for series in images]
        return [tifffile.TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, "I" + first.axes)]
    return images


def _dimensions(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> tuple[tuple[int, ...], str]:
    if series.kind == "ome" and series.shape == series.keyframe.shape:  # a stack of one slice keeps its z
        return (1, *series.shape), "Z" + series.axes
    # tifffile saves a bare array of three or four slices as the colour planes of one page.
    is_bare = series.kind == "shaped" and series.axes == "SYX" and '"axes"' not in tiff.pages.first.description
    return series.shape, "QYX" if is_bare else series.axes


def _at_level(axes: Sequence[Axis], finest: Sequence[int], shape: Sequence[int]) -> list[Axis]:
    """The axes of a reduced level, whose voxels are centred on the blocks of finest voxels that they replace."""
    factors = [round(full / size) for full, size in zip(finest, shape, strict=True)]
    return [
        replace(axis, step=axis.step * factor, origin=axis.origin + axis.step * (factor - 1) / 2) if axis.step else axis
        for axis, factor in zip(axes, factors, strict=True)
    ]


def _pages(tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, location: Location) -> list[Page]:
    pages = []
    for number, page in enumerate(series):
        if page is None:
            raise InputError(
                f"{location.name} lacks its plane {number}: it is truncated, or a file of its set is missing"
            )
        in_set = page.parent is not tiff and location.is_local
        pages.append(Page.of(page, page.parent.filehandle.path if in_set else ""))
    return pages


def _ome_axes(tiff: tifffile.TiffFile, image: int) -> dict[str, Axis]:
    images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
    if not images:  # the description is in a companion file
        return {}
    pixels = images[image]
    corner = pixels.find("{*}Plane[@TheZ='0']")
    place = {} if corner is None else corner.attrib
    axes = {"C": Axis("c", labels=tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel")))}
    for letter in "ZYX":
        if step := pixels.get(f"PhysicalSize{letter}"):
            unit = length_unit(pixels.get(f"PhysicalSize{letter}Unit", "um"))
            origin_unit = length_unit(place.get(f"Position{letter}Unit")) or unit
            origin = convert(float(place.get(f"Position{letter}", 0)), origin_unit, unit)
            axes[letter] = Axis(letter.lower(), float(step), origin, unit)
    last = pixels.find(f"{{*}}Plane[@TheZ='{int(pixels.get('SizeZ', 1)) - 1}'][@PositionZ]")
    if "Z" in axes and last is not None and float(last.attrib["PositionZ"]) < float(place.get("PositionZ", "-inf")):
        axes["Z"] = replace(axes["Z"], step=-float(pixels.attrib["PhysicalSizeZ"]))
    return axes


def _imagej_axes(tiff: tifffile.TiffFile) -> dict[str, Axis]:
    fields = tiff.imagej_metadata or {}
    if fields.get("unit", "pixel") in ("pixel", "pixels") and "spacing" not in fields:
        return {}
    with np.errstate(divide="ignore"):
        width, height = 1 / np.array(tiff.pages.first.resolution, float)
    # ImageJ leaves out a stack's depth when it is 1.
    depth = fields.get("spacing", 1.0 if fields.get("images", 1) > 1 else None)
    axes = {}
    for letter, step in (("z", depth), ("y", decimal(height)), ("x", decimal(width))):
        unit = length_unit(_unescaped(str(fields.get(f"{letter}unit", fields.get("unit")))))
        # ImageJ's origin is the pixel at which the coordinate is 0.
        origin = -fields.get(f"{letter}origin", 0) * (step or 1)
        axes[letter.upper()] = Axis(letter, step and abs(step), origin, unit)
    return axes


def _unescaped(text: str) -> str:
    """ImageJ writes each letter beyond ASCII as a Java escape."""
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda escape: chr(int(escape[1], 16)), text)


def _imagej_coding(tiff: tifffile.TiffFile) -> Coding:
    """ImageJ's calibration, if it is a straight line. That is also how ImageJ saves signed 16-bit numbers."""
    fields = tiff.imagej_metadata or {}
    return Coding(float(fields.get("c1", 1)), float(fields.get("c0", 0))) if fields.get("cf") == 0 else Coding()

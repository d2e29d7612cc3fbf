"""Slices as PNG, BMP or JPEG files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageFile, ImageMode

from streamtrack.core.boxes import Box, shape_of, whole
from streamtrack.core.geometry import Axis
from streamtrack.core.locations import Location, reading
from streamtrack.io import fingerprints
from streamtrack.io.readers.arrays import ArrayReader
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.numbering import check_alike
from streamtrack.io.selection import Selection


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "dataset", "level")
    stack = PictureReader(location.name, location, [""])
    image = ArrayReader(stack.read(whole(stack.shape))[0])
    image.name = stack.name
    image.locations = stack.locations
    image.axes = stack.axes[1:]
    return image


def open_slices(name: str, folder: Location, filenames: Sequence[str]) -> Reader:
    return PictureReader(name, folder, filenames)


class PictureReader(Reader):
    """One slice a file. Colour is a last dimension."""

    def __init__(self, name: str, folder: Location, filenames: Sequence[str]) -> None:
        self.name = name
        self.locations = (folder,)
        self._folder = folder
        self._filenames = filenames
        first = self._describe(filenames[0])
        for filename in filenames[1:]:
            check_alike(folder, self._describe(filename), first)
        _, shape, self.dtype = first
        self.shape = (len(filenames), *shape)
        self.chunks = (1, *shape)
        self.axes = [Axis(letter) for letter in "zyxc"[: len(self.shape)]]

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(shape_of(box), self.dtype)
        for filename, plane in zip(self._filenames[box[0]], out, strict=True):
            with self._open(filename) as image:
                plane[...] = np.asarray(image.convert("L") if _has_grey_palette(image) else image)[box[1:]]
        return out

    def stamps(self, box: Box) -> object:
        return fingerprints.in_folder(self._folder, self._filenames[box[0]])

    def _describe(self, filename: str) -> tuple[str, tuple[int, ...], np.dtype]:
        with self._open(filename) as image:
            mode = ImageMode.getmode(image.mode)
            colours = (len(mode.bands),) if len(mode.bands) > 1 else ()
            if colours and ";16B" in str(image.tile[0][3]):
                raise ValueError("16-bit colour would lose its low bits; save it as grey, or as TIFF")
            return filename, (image.height, image.width, *colours), np.dtype(mode.typestr)

    @contextmanager
    def _open(self, filename: str) -> Iterator[ImageFile.ImageFile]:
        location = self._folder / filename
        with reading(location.name), location.open() as file, Image.open(file, formats=["PNG", "BMP", "JPEG"]) as image:
            yield image


def _has_grey_palette(image: Image.Image) -> bool:
    """A grey palette holds the intensities, in any order. A coloured one only displays the stored numbers.

    So does the falling ramp of ImageJ's inverting lookup table, under which its masks are saved.
    """
    palette = image.getpalette() if image.mode == "P" else None
    if palette is None or palette[0::3] == list(range(255, -1, -1)):
        return False
    return palette[0::3] == palette[1::3] == palette[2::3]

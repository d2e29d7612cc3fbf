"""Nikon ND2 files. Each stage position is a dataset."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import nd2
import numpy as np

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.geometry import Axis
from streamtrack.core.locations import Location
from streamtrack.io import fingerprints
from streamtrack.io.readers.base import Reader, SceneReader, axis_letter
from streamtrack.io.selection import Selection, choose

#: The dimensions within one stored frame: channel, row, column and colour. The others count through the frames.
_IN_FRAME = "CYXS"


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "level")
    with _open(location) as file:
        reader = Nd2Reader(location, file)
        if "P" not in file.sizes:
            selection.expect_one(location.name, "dataset")
            return reader
        loop = next(loop for loop in file.experiment if loop.type == "XYPosLoop")
        names = [point.name or "" for point in loop.parameters.points]
        if len(names) != file.sizes["P"]:
            names = [""] * file.sizes["P"]
        position = choose("dataset", selection.dataset, names, location.name)
        return SceneReader(reader, list(file.sizes).index("P"), position)


class Nd2Reader(Reader):
    """All of a file. It is open only during a read, as its mapped pages would count as memory in use."""

    def __init__(self, location: Location, file: nd2.ND2File) -> None:
        self.name = location.name
        self.locations = (location,)
        self.shape = tuple(file.sizes.values())
        self.dtype = file.dtype
        self.axes = _axes(file)
        is_compressed = file.is_legacy or file.attributes.compressionType in ("lossless", "lossy")
        self.chunks = tuple(size if is_compressed and name in _IN_FRAME else 1 for name, size in file.sizes.items())
        self._location = location
        self._outer = sum(name not in _IN_FRAME for name in file.sizes)
        self._frame_count = file.attributes.sequenceCount

    def read(self, box: Box) -> np.ndarray:
        counts = self.shape[: self._outer]
        indices = itertools.product(*(range(side.start, side.stop) for side in box[: self._outer]))
        out = np.empty(shape_of(box), self.dtype)
        planes = out.reshape(math.prod(out.shape[: self._outer]), *out.shape[self._outer :])
        with _open(self._location) as file:
            for index, plane in zip(indices, planes, strict=True):
                number = int(np.ravel_multi_index(index, counts)) if counts else 0
                if number >= self._frame_count:  # the library would give zeros
                    raise EOFError(f"its acquisition stopped after {self._frame_count} frames; choose an earlier part")
                plane[...] = file.read_frame(number).reshape(self.shape[self._outer :])[box[self._outer :]]
        return out

    def stamps(self, box: Box) -> object:
        return fingerprints.of_files([self._location])


@contextmanager
def _open(location: Location) -> Iterator[nd2.ND2File]:
    with ExitStack() as stack:
        source: Any = location.path if location.is_local else stack.enter_context(location.open())
        yield stack.enter_context(nd2.ND2File(source))


def _axes(file: nd2.ND2File) -> list[Axis]:
    known = {}
    if channels := file.metadata.channels:
        known["C"] = Axis("c", labels=tuple(channel.channel.name for channel in channels))
        volume = channels[0].volume
        for name, step, is_calibrated in zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True):
            if is_calibrated:
                known[name] = Axis(name.lower(), step, unit="micrometer")
    return [known.get(name, Axis(axis_letter(name))) for name in file.sizes]

"""A result beside its input, both read with the swept axis first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from streamtrack.core.boxes import Box, shape_of
from streamtrack.core.orientation import Orientation, SweptView
from streamtrack.errors import InputError
from streamtrack.io.volume import Selection, Volume, open_volume
from streamtrack.report.overlay import draw_marks
from streamtrack.store.results import Result

#: Variables that give each object an id, and so a colour.
ID_VARIABLES = ("region", "surface")


def open_input(result: Result, source: Any = None) -> Volume:
    """The volume that a result was made from: `source`, or else the file that it names, if that is unchanged."""
    recorded = result.provenance.input
    if source is None and recorded.name == "array":
        raise InputError("the result was made from an array, which it does not keep")
    # Missing data has no contours anyway, so a mask that is not at hand changes only the picture beneath them.
    as_recorded = source is None and recorded.selection["mask"] != "array"
    selection = Selection.from_dict(recorded.selection | ({} if as_recorded else {"mask": None}))
    volume = open_volume(recorded.name if source is None else source, selection, result.geometry.spacing)
    # Format 1 took its fingerprints in another way.
    is_comparable = as_recorded and recorded.fingerprint and result.provenance.format_version > 1
    if is_comparable and recorded.fingerprint != volume.fingerprint():
        raise InputError(f"{volume.name} has changed since the result was made")
    shape = tuple(recorded.shape or ())
    if volume.shape != shape:
        raise InputError(f"{volume.name} has the shape {volume.shape}, but the result was made from one of {shape}")
    return volume


@dataclass(frozen=True)
class Plane:
    """A box that is one voxel thick along the axis `across`, with its input's intensities and the result's layers."""

    box: Box
    across: int
    image: np.ndarray
    marks: Image.Image
    evidence: Image.Image | None = None


@dataclass(frozen=True)
class Stack:
    """Boxes, shapes and arrays here all have `orientation`'s axis first. Without a volume, images are missing data."""

    result: Result
    volume: Volume | None
    orientation: Orientation

    @property
    def shape(self) -> tuple[int, ...]:
        return self.orientation.swept(self.result["contour"].shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.orientation.swept(self.result.geometry.spacing)

    def aspect(self, box: Box, across: int) -> float:
        """The physical width to height of a box, seen along the axis `across`."""
        height, width = np.delete(np.multiply(shape_of(box), self.spacing), across)
        return float(width / height)

    def image(self, box: Box) -> np.ndarray:
        if self.volume is None:
            return np.broadcast_to(np.float32("nan"), shape_of(box))
        parts = zip(box, self.orientation.swept(self.result.start), strict=True)
        uncut = tuple(slice(part.start + start, part.stop + start) for part, start in parts)
        return SweptView(self.volume, self.orientation).read(uncut)

    def variable(self, name: str, box: Box) -> np.ndarray:
        return SweptView(self.result[name], self.orientation).read(box)

    def ids(self, box: Box) -> np.ndarray | None:
        return next((self.variable(name, box) for name in ID_VARIABLES if name in self.result.arrays), None)

    def plane(self, box: Box, across: int) -> Plane:
        ids = self.ids(box)
        marks = draw_marks(self.variable("contour", box).squeeze(across), None if ids is None else ids.squeeze(across))
        return Plane(box, across, self.image(box).squeeze(across), marks)

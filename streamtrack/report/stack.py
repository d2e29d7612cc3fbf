"""A result beside its input, both read with the swept axis first."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamtrack.core.boxes import Box, shape_of, start_of
from streamtrack.core.orientation import Orientation, SweptView
from streamtrack.errors import InputError
from streamtrack.io.volume import Selection, Volume, open_volume
from streamtrack.store.provenance import InputRecord, Provenance
from streamtrack.store.results import Result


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
    """A box that is one voxel thick along the axis `normal`, as 2D arrays.

    Attributes
    ----------
    image
        The input's intensities.
    layers
        Those that the result has of "ids", "contour", "phase" and "evidence", the last from 0 to 255.
    """

    box: Box
    normal: int
    image: np.ndarray
    layers: dict[str, np.ndarray]

    @property
    def index(self) -> int:
        return self.box[self.normal].start


@dataclass(frozen=True)
class Stack:
    """Boxes, shapes and arrays here all have `orientation`'s axis first. Without a volume, images are missing data.

    If `result` only stands in for a plain label volume, `label_file` is where that is.
    """

    result: Result
    volume: Volume | None
    orientation: Orientation
    label_file: str | os.PathLike[str] | None = None

    @classmethod
    def of_labels(cls, location: str | os.PathLike[str], source: Any, selection: Selection) -> Self:
        """Any label volume, over the selected channel and time of an image, or over nothing."""
        labels = open_volume(location)
        volume = None if source is None else open_volume(source, selection)
        geometry = labels.geometry
        if volume:
            if volume.shape != labels.shape:
                raise InputError(f"{volume.name} has the shape {volume.shape}, but the labels have {labels.shape}")
            volume.check_aligned(labels)
            if volume.geometry.spacing_known and not geometry.spacing_known:  # many programs save labels without it
                geometry = volume.geometry
        provenance = Provenance("labels", InputRecord((volume or labels).name, list(labels.shape)), geometry)
        return cls(Result(provenance, {"region": labels}), volume, Orientation(), location)

    @property
    def volumes(self) -> list[Volume]:
        """The input and the label volume, where there are such."""
        return [each for each in (self.volume, *self.result.arrays.values()) if isinstance(each, Volume)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.orientation.swept(self.result.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.orientation.swept(self.result.geometry.spacing)

    @property
    def start(self) -> tuple[int, ...]:
        """The index of the first voxel in the uncropped input."""
        if self.volume:
            corner = start_of(self.volume.crop)
        else:
            corner = tuple(
                start or 0 for start, _ in self.result.provenance.input.selection.get("crop") or [(0, 0)] * 3
            )
        return self.orientation.swept(np.add(corner, self.result.start).tolist())

    @property
    def id_variable(self) -> str | None:
        """The variable that gives each object an id, and so a colour."""
        return next((name for name in ("region", "surface") if name in self.result.variables), None)

    @property
    def layers(self) -> dict[str, str]:
        """The variable behind each layer of a plane."""
        variables = {name: name for name in ("contour", "phase", "evidence") if name in self.result.variables}
        return variables | ({"ids": self.id_variable} if self.id_variable else {})

    def image(self, box: Box) -> np.ndarray:
        if self.volume is None:
            return np.broadcast_to(np.float32("nan"), shape_of(box))
        parts = zip(box, self.orientation.swept(self.result.start), strict=True)
        uncut = tuple(slice(part.start + start, part.stop + start) for part, start in parts)
        return SweptView(self.volume, self.orientation).read(uncut)

    def plane(self, box: Box, normal: int) -> Plane:
        return next(self.planes(box, normal, [box[normal].start]))

    def planes(self, box: Box, normal: int, indices: Sequence[int]) -> Iterator[Plane]:
        """Some planes of a box, which is read once. Only one variable of the whole box is held at a time."""
        places = np.subtract(indices, box[normal].start)
        images = np.moveaxis(self.image(box), normal, 0)[places]
        layers = {}
        for layer, variable in self.layers.items():
            values = np.moveaxis(SweptView(self.result[variable], self.orientation).read(box), normal, 0)[places]
            if layer == "evidence":
                values = (255 * values.clip(0, 1)).round().astype(np.uint8)
            elif values.dtype.kind != "u":  # labels that were saved as floats, say
                values = np.nan_to_num(values).astype(np.uint64)
            layers[layer] = values
        for at, index in enumerate(indices):
            thin = (*box[:normal], slice(index, index + 1), *box[normal + 1 :])
            yield Plane(thin, normal, images[at], {layer: values[at] for layer, values in layers.items()})

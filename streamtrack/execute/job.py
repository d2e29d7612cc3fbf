"""One tracking job: an opened input, with options that have been checked against it."""

import hashlib
import os
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.geometry import Geometry
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.finish import describe_input, provenance_of
from streamtrack.execute.options import TrackOptions, reordered
from streamtrack.execute.pool import Pool
from streamtrack.execute.source import Source
from streamtrack.io.volume import Volume, open_volume, read_image
from streamtrack.method.calibration import Calibration
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.settings import Settings


@dataclass(frozen=True)
class Job:
    """What to compute. Settings, calibration and source have the swept axis first.

    Attributes
    ----------
    calibration
        The one that the user gave, if any.
    initial
        The mask whose outline starts the first slice, if any.
    locations
        The paths and URLs that the job reads.
    """

    volume: Volume
    options: TrackOptions
    settings: Settings
    calibration: Calibration | None
    initial: np.ndarray | None
    locations: tuple[str, ...]

    @classmethod
    def open(cls, source: Any, options: TrackOptions) -> "Job":
        volume = open_volume(source, options.selection, options.spacing)
        settings, swept = options.settings_for(volume.geometry.spacing), options.orientation.swept
        if settings.sigma:
            in_voxels(settings.sigma, settings.spacing)
        initial = initial_mask(options.initial, swept(volume.full_shape)[1:], swept(volume.crop)[1:])
        read = (source, volume.name != "array" and volume.name, options.selection.mask, options.initial)
        return cls(
            volume, options, settings, options.given_calibration(), initial, tuple(filter(None, map(_location, read)))
        )

    @cached_property
    def source(self) -> Source:
        return Source.of(self.volume, self.options.orientation)

    @cached_property
    def stored_input(self) -> dict[str, Any]:
        return describe_input(self.volume, self.options.selection)

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result. Paths are left out, so that an input and its result can be moved."""
        return {
            "kind": "track",
            "input": self.stored_input["fingerprint"],
            **self.stored_input["selection"] | {"mask": self.options.selection.mask is not None},
            **asdict(replace(self.options.settings, spacing=self.volume.geometry.spacing)),
            "position": self.volume.geometry.to_dict(),
            "axis": self.options.orientation.axis,
            "fields": self.options.fields,
            "calibration": self.calibration and self.calibration.to_dict(),
            "initial": mask_digest(self.initial),
        }

    def check_input_unchanged(self) -> None:
        """Refuse to finish a result that mixes two states of a file, such as one that is still being acquired."""
        if not self.volume.in_memory and self.volume.fingerprint() != self.stored_input["fingerprint"]:
            raise StreamtrackError(f"{self.volume.name} changed while it was read; run again with --overwrite")

    def calibrated(self, source: Source, pool: Pool) -> Model:
        """The model. Its calibration is a task, so that on a cluster the samples do not pass through the client."""
        if self.calibration:
            return Model(self.settings, self.calibration)
        measure = partial(source.calibrate, threads=pool.fitted(source.reading_bytes()).threads)
        return Model(self.settings, next(pool.map(measure, [self.settings])))


def tracked_provenance(
    model: Model, options: TrackOptions, geometry: Geometry, described_input: dict[str, Any], initial: np.ndarray | None
) -> dict[str, Any]:
    """A tracked result's `streamtrack` attribute, in z, y, x order."""
    inverse = options.orientation.inverse
    settings = asdict(reordered(model.settings, inverse))
    return provenance_of(
        "track",
        geometry,
        axis=options.orientation.axis,
        settings={name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()},
        calibration=replace(model.calibration, sigma=model.sigma).permuted(inverse).to_dict(),
        fields=list(options.fields),
        initial=mask_digest(initial),
        input=described_input,
    )


def initial_mask(given: Any, slice_shape: tuple[int, ...], crop: Box) -> np.ndarray | None:
    """The user's `initial`, which covers a whole slice or the cropped part of one, over the cropped part."""
    if given is None:
        return None
    mask = np.nan_to_num(read_image(given)) != 0
    if mask.shape == slice_shape:
        mask = mask[crop]
    elif mask.shape != tuple(part.stop - part.start for part in crop):
        raise InputError(f"initial has the shape {mask.shape}; give a mask of one slice, which has {slice_shape}")
    return mask


def mask_digest(mask: np.ndarray | None) -> str | None:
    return None if mask is None else hashlib.sha256(np.packbits(mask).data).hexdigest()[:32]


def _location(source: Any) -> str | None:
    """Where an input lies, if that is known."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return getattr(source, "encoding", {}).get("source")

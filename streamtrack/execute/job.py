"""One job of any kind: an opened input, with options that have been checked against it."""

import hashlib
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.geometry import Geometry
from streamtrack.core.locations import Location
from streamtrack.core.progress import Progress, silent
from streamtrack.errors import InputError
from streamtrack.execute.options import Options, reordered
from streamtrack.execute.pool import Pool, open_pool
from streamtrack.execute.shared_input import SharedInput
from streamtrack.execute.source import TRIAL_BYTES, Source
from streamtrack.io.volume import Volume, locations_of, open_volume, read_image
from streamtrack.method.calibration import Calibration
from streamtrack.method.model import Model, in_voxels
from streamtrack.method.settings import Settings
from streamtrack.store.provenance import InputRecord, Provenance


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
        The files and stores that the job reads.
    """

    volume: Volume
    options: Options
    settings: Settings
    calibration: Calibration | None
    initial: np.ndarray | None
    locations: tuple[Location, ...]
    progress: Progress

    @classmethod
    def open(cls, source: Any, options: Options, progress: Progress | None = None) -> Self:
        """Open an input, reading its headers only."""
        volume = open_volume(source, options.selection, options.spacing, options.unit)
        settings = options.settings_for(volume.geometry.spacing)
        if settings.sigma:
            in_voxels(settings.sigma, settings.spacing)  # refuses one that is too wide
        swept = options.orientation.swept
        initial = initial_mask(options.initial, swept(volume.full_shape)[1:], swept(volume.crop)[1:])
        locations = volume.locations + (() if initial is None else locations_of(options.initial))
        return cls(volume, options, settings, options.given_calibration(), initial, locations, progress or silent)

    def uncropped(self) -> Self:
        """The same job on all of the input."""
        options = replace(self.options, selection=replace(self.options.selection, crop=None))
        volume = self.volume.reselected(options.selection, options.spacing, options.unit)
        return replace(self, volume=volume, options=options)

    def pool(self) -> AbstractContextManager[Pool]:
        """The workers that the options ask for, which report to this job's `progress`."""
        return open_pool(self.options.resources, self.progress)

    @cached_property
    def fingerprint(self) -> str:
        """The input's, when it was first asked for."""
        return self.volume.fingerprint()

    @cached_property
    def source(self) -> Source:
        """The input for tasks. In another process it refuses to read, unless it finds the same data there."""
        source = Source.of(self.volume, self.options.orientation)
        if source.in_memory:
            return source
        return replace(source, read=SharedInput(source.read, self.volume, self.fingerprint))

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides the result. Paths are left out, so that an input and its result can be moved."""
        options = self.options
        return {
            "input": self.fingerprint,
            **options.selection.to_dict(),
            "mask": options.selection.mask is not None,
            **asdict(replace(options.settings, spacing=self.volume.geometry.spacing)),
            "position": self.volume.geometry.to_dict(),
            "axis": options.orientation.axis,
            "fields": options.fields,
            "calibration": self.calibration and self.calibration.to_dict(),
            "initial": mask_digest(self.initial),
            **options.others,
        }

    def provenance(self, kind: str, **entries: Any) -> Provenance:
        """The provenance of a result of this job. `entries` are the attributes that depend on its kind."""
        return Provenance(kind, self.input_record, self.volume.geometry, self.options.orientation.axis, **entries)

    @property
    def input_record(self) -> InputRecord:
        volume = self.volume
        return InputRecord(volume.name, list(volume.shape), self.fingerprint, self.options.selection.to_dict())

    def input_has_changed(self) -> bool:
        """Whether the data is no longer what the job began with, as in a file that is still being acquired."""
        return self.volume.fingerprint() != self.fingerprint

    def calibrated(self, source: Source, pool: Pool) -> Model:
        """The model. Its calibration is a task, so that on a cluster the samples do not pass through the client."""

        def measured(settings: Settings) -> Calibration:
            trials = max(int(pool.task_bytes * pool.threads // TRIAL_BYTES), 1)
            calibrate = partial(source.calibrate, threads=min(pool.fitted(source.reading_bytes()).threads, trials))
            return pool.gather(calibrate, [settings], "calibrating")[0]

        return Model.of(self.settings, self.calibration, measured)


def tracked_provenance(
    model: Model, options: Options, geometry: Geometry, record: InputRecord, initial: np.ndarray | None
) -> Provenance:
    """The provenance of a result of `track` or `track_slices`."""
    inverse = options.orientation.inverse
    return Provenance(
        "track",
        record,
        geometry,
        options.orientation.axis,
        settings=asdict(reordered(model.settings, inverse)),
        calibration=replace(model.calibration, sigma=model.sigma).permuted(inverse),
        fields=options.fields,
        initial=mask_digest(initial),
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

"""The objects of whatever users give: a result, or any label volume; and the images to measure in them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from dask.tokenize import tokenize

from streamtrack.core.locations import Location, name_of
from streamtrack.core.orientation import Orientation, SweptView
from streamtrack.errors import InputError
from streamtrack.execute.shared_input import SharedInput
from streamtrack.execute.source import Source
from streamtrack.io.selection import Selection
from streamtrack.io.volume import Volume, open_volume
from streamtrack.objects.labels.volume import Labels
from streamtrack.objects.objects import Objects
from streamtrack.objects.surfaces.points import PointStore
from streamtrack.objects.surfaces.tracked import TrackedSurfaces
from streamtrack.store.metadata import read_manifest
from streamtrack.store.results import Result, is_result

#: Where `select_surfaces` notes, in a Dataset's encoding, the ids that it kept.
KEPT = "kept_ids"
#: The variables of a result that hold ids, in the order in which they are looked for.
ID_VARIABLES = ("region", "surface", "phase")


@dataclass(frozen=True)
class Reading:
    """How to read objects. `surface_table` describes each option."""

    variable: str | None = None
    intensity: Any = None
    channel: int | str | None = None
    time: int | None = None
    spacing: Sequence[float] | None = None
    unit: str | None = None


def result_in(given: Any) -> Result | None:
    """The result that a path or Dataset is, or None if it must be a plain label volume."""
    if isinstance(given, str | os.PathLike):
        location = Location.of(given)
        return Result.open(given) if not location.is_file() and is_result(given) else None
    return (
        Result.of(given)
        if isinstance(given, Result) or (hasattr(given, "data_vars") and "streamtrack" in given.attrs)
        else None
    )


def open_objects(given: Any, reading: Reading | None = None) -> Objects:
    """The objects of a result, given as a path or a Dataset, or of any label file or array."""
    reading = reading or Reading()
    result = result_in(given)
    objects: Labels | TrackedSurfaces = (
        _of_volume(given, reading) if result is None else _of_result(given, result, reading)
    )
    if reading.intensity is not None:
        recorded = Selection.from_dict(result.provenance.input.selection) if result else Selection()
        for name, image in _images(reading, objects, recorded):
            if name in objects.images:
                raise InputError(f"two intensity images are named {name!r}; rename one, or give a dict of them")
            objects.images[name] = _source_of(image, objects.orientation)
            objects.locations += image.locations
    return objects


def _of_volume(given: Any, reading: Reading) -> Labels:
    volume = _opened(
        given, Selection(dataset=reading.variable), reading.channel, reading.time, reading.spacing, reading.unit
    )
    source = _source_of(volume, Orientation())
    return Labels(
        volume.name, "region", volume, Orientation(), volume.geometry, [*volume.locations], volume.fingerprint, source
    )


def _of_result(given: Any, result: Result, reading: Reading) -> Labels | TrackedSurfaces:
    variable = reading.variable or next((name for name in ID_VARIABLES if name in result.variables), None)
    source = getattr(given, "encoding", {}).get("source")
    stored = result if result.store else (Result.open(source) if source else None)
    name = stored.root.name if stored else "the result"
    if variable is None and stored is None:
        raise InputError("this result is not in a store; give track an output and the field surface, or use segment")
    if variable is None:
        raise InputError(
            f"{name} has no objects; find them with `streamtrack segment`, or track it with --fields surface "
            "(fields=['surface'])"
        )
    if variable not in ID_VARIABLES or variable not in result.variables:
        choices = (
            ", ".join(name for name in ID_VARIABLES if name in result.variables) or "one from `streamtrack segment`"
        )
        raise InputError(f"the result has no objects in a variable {variable!r}; choose {choices}")

    orientation = result.provenance.orientation
    geometry = result.geometry.stated(reading.spacing, reading.unit)
    locations: list[Location] = [stored.root] if stored else []
    if variable == "surface":
        if stored is None:
            raise InputError("this result is not in a store; give track an output, and pass what it returns")
        if result.shape != stored.shape:
            raise InputError(
                "this Dataset is a cut of a result, but surfaces are measured whole; pass the whole result"
            )
        if geometry.spacing != stored.geometry.spacing:
            raise InputError("surfaces were measured as they were tracked; track again to give them another spacing")
        array = stored[variable]
        view = SweptView(array, orientation)
        points = PointStore(stored.attachments, view.shape, view.chunks, orientation.swept(geometry.spacing))
        assert stored.provenance.calibration
        return TrackedSurfaces(
            *(name, variable, array, orientation, geometry, locations, partial(read_manifest, stored.root)),
            store=points,
            sigma=orientation.swept(stored.provenance.calibration.sigma),
            count=stored.provenance.surfaces or 0,
            kept=getattr(given, "encoding", {}).get(KEPT),
        )

    def source_of(variable: str) -> Source:
        # A Dataset's variable may have been cut, selected from or edited. If not, its store is far quicker to read.
        is_stored = stored is result or (stored is not None and _is_unchanged(given, stored, variable))
        view = SweptView((stored if stored and is_stored else result)[variable], orientation)
        return Source(view.read, view.shape, view.dtype, view.chunks, in_memory=not is_stored)

    identity = partial(read_manifest, result.store) if result.store else partial(tokenize, given[variable])
    return Labels(
        *(name, variable, result[variable], orientation, geometry, locations, identity),
        source=source_of(variable),
        phase=source_of("phase") if variable == "region" and "phase" in result.variables else None,
        zero_is_missing="phase" in result.variables,
        regions=result.provenance.regions or (),
    )


def _is_unchanged(dataset: Any, stored: Result, variable: str) -> bool:
    """Whether a Dataset's variable is still the dask array that its store gave."""
    return (
        variable in stored.variables
        and getattr(dataset[variable].data, "name", None) == stored.to_dataset()[variable].data.name
    )


def _source_of(volume: Volume, orientation: Orientation) -> Source:
    source = Source.of(volume, orientation)
    return source if volume.in_memory else replace(source, read=SharedInput(source.read, volume, volume.fingerprint()))


def _opened(
    given: Any,
    selection: Selection,
    channel: int | str | None,
    time: int | str | None,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
) -> Volume:
    """A volume, at this channel and time if it has several."""
    first = open_volume(given, replace(selection, channel=0, time=0), spacing, unit)
    if len(first.channels) == first.time_count == 1:
        return first
    chosen: dict[str, Any] = {
        "channel": channel if len(first.channels) > 1 else None,
        "time": time if first.time_count > 1 else None,
    }
    return open_volume(given, replace(selection, **chosen), spacing, unit)


def _images(reading: Reading, objects: Objects, recorded: Selection) -> Iterator[tuple[str, Volume]]:
    """Each channel of each intensity image, with the ending of its columns."""
    given = reading.intensity
    if isinstance(given, Mapping) and not hasattr(given, "data_vars"):
        named = [(str(name), image) for name, image in given.items()]
    elif isinstance(given, list | tuple):
        named = [(_stem(image, at) if len(given) > 1 else "", image) for at, image in enumerate(given)]
    else:
        named = [("", given)]
    time = recorded.time if reading.time is None else reading.time
    for name, image in named:
        selection, first = _on_grid(image, objects, recorded, time)
        # Only the geometry and the name of the other volume are looked at.
        first.check_aligned(objects)  # type: ignore[arg-type]
        if reading.channel is not None or len(first.channels) == 1:
            yield name, _opened(image, selection, reading.channel, time, objects.geometry.spacing)
            continue
        are_named = all(first.channels) and len(set(first.channels)) == len(first.channels)
        for at, channel in enumerate(first.channels):
            ending = channel if are_named else str(at)
            yield f"{name}_{ending}" if name else ending, _opened(image, selection, at, time, objects.geometry.spacing)


def _stem(image: Any, place: int) -> str:
    return PurePosixPath(name_of(image)).name.partition(".")[0] if isinstance(image, str | os.PathLike) else str(place)


def _on_grid(image: Any, objects: Objects, recorded: Selection, time: int | str | None) -> tuple[Selection, Volume]:
    """The selection that gives an image the labels' shape: the one that the result was made with, its crop, or none."""
    selections = [Selection(dataset=recorded.dataset, level=recorded.level, dims=recorded.dims), Selection()]
    if getattr(image, "ndim", None) == 4 and not hasattr(image, "dims"):
        selections += [Selection(dims="czyx"), Selection(dims="zyxc")]
    problem = None
    for selection in (replace(each, crop=crop) for crop in (recorded.crop, None) for each in selections):
        try:
            volume = _opened(image, selection, 0, time, objects.geometry.spacing)
        except InputError as error:
            problem = error
            continue
        if volume.shape == objects.array.shape:
            return selection, volume
        problem = InputError(
            f"the intensity image {volume.name} has the shape {volume.shape}; give one of the labels' shape, "
            f"{objects.array.shape}"
        )
    assert problem
    raise problem

"""Results and label volumes as files that other programs open: images, tables and meshes."""

import os
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamtrack.core.boxes import BoxReader
from streamtrack.core.locations import name_of
from streamtrack.core.progress import Progress
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options
from streamtrack.execute.resources import Resources
from streamtrack.export.files import new_file, reads_of

if TYPE_CHECKING:
    from streamtrack.execute.pool import Pool
    from streamtrack.objects.objects import Objects
    from streamtrack.objects.opening import Reading
    from streamtrack.objects.table import Criteria
    from streamtrack.store.results import Result

IMAGES = ("nii", "nii.gz", "tif", "tiff", "zarr", "nrrd", "mrc", "h5", "hdf5")
TABLE_FILES = ("csv", "parquet")
#: The options that only some kinds of file take.
KINDS = {
    **dict.fromkeys(IMAGES, ()),
    **dict.fromkeys(TABLE_FILES, ("ras", "table", "intensity")),
    "ply": ("ras", "table"),
    **dict.fromkeys(("stl", "obj"), ("ras",)),
}


@takes_options
def export_result(
    result: Any,
    file: str | os.PathLike[str],
    *,
    variable: str | None = None,
    table: str | None = None,
    intensity: Any = None,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    channel: int | str | None = None,
    time: int | None = None,
    ras: bool = False,
    overwrite: bool = False,
    ids: int | Sequence[int] | None = None,
    largest: int | None = None,
    min_area: float | None = None,
    min_volume: float | None = None,
    min_contrast: float | None = None,
    closed: bool | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> str:
    """Write a result or a label volume as an image, a table or a mesh. The file appears only when it is complete.

    Parameters
    ----------
    result
        A result or its path, or any label volume. Tables and meshes of `track` need its `surface` field.
    file
        A local path, whose extension says what to write: .nii, .nii.gz, .ome.tif, .ome.zarr, .nrrd, .mrc or .h5 (an
        image that overlays the input), .csv or .parquet (a table), or .ply, .stl or .obj (a mesh). A path of the form
        IMAGE.zarr/labels/NAME adds the labels to that OME-Zarr image.
    variable
        For an image: any variable, or "filled" for the inside of closed surfaces. The default is `region` if the
        result has it, else `contour`. For a table or mesh: "phase", to take each phase as one object. For a label file
        with several datasets: the one to read.
    table
        "surfaces" (the default), "phases", "slices", "events", "contours" or "points". "points" makes a .ply a point
        cloud.
    intensity, spacing, unit, channel, time
        As in `surface_table`.
    ras
        Give a scanner's millimetres as RAS, as nibabel does. The default is LPS, as in ITK and 3D Slicer.
    overwrite
        Replace the file if it exists, whoever wrote it, unless the result was made from it.
    ids, largest, min_area, min_volume, min_contrast, closed
        Keep only some objects, as in `surface_table`.
    workers, memory, scheduler
        As in `track`. They never change the file.
    progress
        Called as ``progress(stage, done, total)``. It may raise to cancel, which leaves no file.

    Returns
    -------
    str
        One line on what the file holds, and on anything that was left out.
    """
    from streamtrack.execute.pool import open_pool
    from streamtrack.objects.opening import Reading, open_objects, result_in
    from streamtrack.objects.table import Criteria

    kind = kind_of(file, table=table, ras=ras, intensity=intensity is not None)
    if kind == "ply" and table not in (None, "points"):
        raise InputError(f"table is {table!r}, and a .ply file holds only points; write it as .csv or .parquet")
    if intensity is not None and table not in (None, "surfaces", "phases"):
        raise InputError(f"the table {table!r} has no intensities; leave out --intensity, or --table")
    criteria = Criteria(ids, largest, min_area, min_volume, min_contrast, closed)
    opened = result_in(result)
    if table == "phases" and opened and variable is None:
        if "phase" not in opened.variables:
            raise InputError("this result has no phases; find them with `streamtrack segment`, without a diameter")
        variable = "phase"
    reading = Reading(variable, intensity, channel, time, spacing, unit)
    reads = reads_of(opened) if opened else []
    with open_pool(Resources(workers, memory, scheduler), progress) as pool:
        if kind in IMAGES:
            return _export_image(result, opened, file, kind, reading, criteria, pool, overwrite)
        objects = open_objects(result, reading)
        with new_file(file, overwrite, reads + objects.locations) as path:
            return _write_objects(objects, path, kind, table, ras, criteria, pool)


def kind_of(file: str | os.PathLike[str], **options: object) -> str:
    """The extension that says what to write, if it suits the options that are given."""
    kind = next((kind for kind in KINDS if name_of(file).lower().endswith(f".{kind}")), None)
    if kind is None and Path(name_of(file)).parent.name == "labels" and ".zarr" in name_of(file):
        kind = "zarr"
    if kind is None:
        filename = posixpath.basename(name_of(file))
        raise InputError(f"cannot tell what to write from the name {filename}; end it in .{', .'.join(KINDS)}")
    for name, value in options.items():
        if value and name not in KINDS[kind]:
            suited = ", .".join(other for other in KINDS if name in KINDS[other])
            raise InputError(f"{name} does not apply to a .{kind} file; leave it out, or write one of .{suited}")
    return kind


def _export_image(
    given: Any,
    result: "Result | None",
    file: str | os.PathLike[str],
    kind: str,
    reading: "Reading",
    criteria: "Criteria",
    pool: "Pool",
    overwrite: bool,
) -> str:
    from streamtrack.export import images, volumes
    from streamtrack.io.selection import Selection
    from streamtrack.objects.filling import filled_volume
    from streamtrack.objects.labels.volume import Selected
    from streamtrack.objects.opening import open_objects

    array: BoxReader
    if result is None:
        name = "region"
        objects = open_objects(given, reading)
        geometry = objects.geometry
        reads = objects.locations
    else:
        name = reading.variable or ("region" if "region" in result.variables else "contour")
        geometry = result.geometry.stated(reading.spacing, reading.unit)
        reads = reads_of(result)
        if criteria or name == "filled":
            objects = open_objects(given, replace(reading, variable=None))

    def chosen() -> tuple[BoxReader, str]:
        if name == "filled":
            return filled_volume(objects, criteria, pool)[:2]
        array = objects.array if result is None else result[name]
        if len(array.shape) > 3 and kind not in ("nii", "nii.gz", "tif", "tiff"):
            raise InputError(f"{name} is a vector, which a .{kind} file cannot hold; write .nii or .ome.tif")
        if criteria:
            array = Selected(array, objects.array, criteria.choose(objects, pool)[0]["id"].copy(), array.dtype)
        return array, f"{name}, {' x '.join(map(str, array.shape))} {array.dtype}"

    writer = pool.on_this_machine()
    if kind == "zarr":
        from streamtrack.export.ome_labels import write_ome_labels

        selection = Selection.from_dict(result.provenance.input.selection) if result else Selection()
        if reading.time is not None:
            selection = replace(selection, time=reading.time)
        array, summary = chosen()
        write_ome_labels(
            array, geometry, file, writer, overwrite, reads, selection, result.start if result else (0, 0, 0)
        )
        return summary
    writers: dict[str, Callable[..., None]] = {
        **dict.fromkeys(("nii", "nii.gz"), images.write_nifti),
        **dict.fromkeys(("tif", "tiff"), images.write_ome_tiff),
        **dict.fromkeys(("h5", "hdf5"), partial(volumes.write_hdf5, name=name)),
        "nrrd": volumes.write_nrrd,
        "mrc": volumes.write_mrc,
    }
    with new_file(file, overwrite, reads) as path:
        array, summary = chosen()
        writers[kind](array, geometry, path, writer)
    return summary


def _write_objects(
    objects: "Objects", path: Path, kind: str, table: str | None, ras: bool, criteria: "Criteria", pool: "Pool"
) -> str:
    from streamtrack.export.meshes import write_mesh
    from streamtrack.export.points import write_points
    from streamtrack.export.tables import write_table

    if kind in TABLE_FILES:
        return write_table(objects, path, kind, table or "surfaces", criteria, pool, ras)
    if table == "points":
        return write_points(objects, path, criteria, pool, ras)
    return write_mesh(objects, path, kind, criteria, pool, ras)

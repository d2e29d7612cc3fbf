"""Results as files that other programs open: images, tables and meshes."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamtrack.core.boxes import BoxReader
from streamtrack.core.locations import name_of
from streamtrack.core.progress import Progress, silent
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options
from streamtrack.execute.resources import Resources
from streamtrack.export.files import new_file, reads_of

if TYPE_CHECKING:
    from streamtrack.execute.pool import Pool
    from streamtrack.objects.selection import Criteria
    from streamtrack.store.results import Result, ResultLike

IMAGES = ("nii", "nii.gz", "tif", "tiff")
TABLE_FILES = ("csv", "parquet")
#: The options that each kind of file takes, apart from the criteria and resources.
KINDS = {
    **dict.fromkeys(IMAGES, ("variable",)),
    **dict.fromkeys((*TABLE_FILES, "ply"), ("ras", "table")),
    **dict.fromkeys(("stl", "obj"), ("ras",)),
}


@takes_options
def export_result(
    result: "ResultLike",
    file: str | os.PathLike[str],
    *,
    variable: str | None = None,
    table: str | None = None,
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
    """Write a result as an image, a table or a mesh. The file appears only when it is complete.

    Parameters
    ----------
    result
        A result or its path. Tables and meshes need a store with the `surface` field, or one from `follow`.
    file
        A local path, whose extension says what to write: .nii, .nii.gz or .ome.tif (an image that overlays the
        input), .csv or .parquet (a table), or .ply, .stl or .obj (a mesh).
    variable
        For an image: any variable, or "filled" for the inside of closed surfaces. The default is `region` if the
        result has it, else `contour`.
    table
        "surfaces" (the default), "slices", "events", "contours" or "points". "points" makes a .ply a point cloud.
    ras
        Give a scanner's millimetres as RAS, as nibabel does. The default is LPS, as in ITK and 3D Slicer.
    overwrite
        Replace the file if it exists, whoever wrote it, unless the result was made from it.
    ids, largest, min_area, min_volume, min_contrast, closed
        Keep only some surfaces or regions, as in `surface_table`.
    workers, memory, scheduler
        Resources for tables and meshes, as in `track`.
    progress
        Called as ``progress(stage, done, total)``. It may raise to cancel, which leaves no file.

    Returns
    -------
    str
        One line on what the file holds, and on anything that was left out.
    """
    from streamtrack.store.results import Result

    kind = _kind_of(file, variable=variable, table=table, ras=ras)
    limits = {"min_area": min_area, "min_volume": min_volume, "min_contrast": min_contrast}
    criteria: dict[str, Any] = {"ids": ids, "largest": largest, "closed": closed, **limits}
    resources = Resources(workers, memory, scheduler)
    opened = Result.of(result)
    with new_file(file, overwrite, reads_of(opened)) as path:
        if kind in IMAGES:
            from streamtrack.export.images import write_nifti, write_ome_tiff

            array, summary = _chosen_image(result, opened, variable, criteria, progress)
            write = write_nifti if kind.startswith("nii") else write_ome_tiff
            write(array, opened.geometry, path, progress or silent)
            return summary
        from streamtrack.execute.pool import open_pool
        from streamtrack.objects.selection import Criteria

        with open_pool(resources, progress) as pool:
            return _write_objects(result, path, kind, table, ras, Criteria(**criteria), pool)


def _kind_of(file: str | os.PathLike[str], **options: object) -> str:
    """The extension that says what to write, if it suits the options that are given."""
    kind = next((kind for kind in KINDS if name_of(file).lower().endswith(f".{kind}")), None)
    if kind is None:
        filename = posixpath.basename(name_of(file))
        raise InputError(f"cannot tell what to write from the name {filename}; end it in .{', .'.join(KINDS)}")
    for name, value in options.items():
        if value and name not in KINDS[kind]:
            suited = ", .".join(other for other in KINDS if name in KINDS[other])
            raise InputError(f"{name} does not apply to a .{kind} file; leave it out, or write one of .{suited}")
    return kind


def _chosen_image(
    given: "ResultLike", result: "Result", name: str | None, criteria: dict[str, Any], progress: Progress | None
) -> tuple[BoxReader, str]:
    from streamtrack.store.results import DataArrayReader

    if name == "filled":
        from streamtrack.objects.filling import fill_surfaces

        filled = fill_surfaces(given, **criteria, progress=progress)
        return DataArrayReader(filled[result.box]), filled.attrs["summary"]
    name = name or ("region" if "region" in result.variables else "contour")
    array = result[name]
    if any(value is not None for value in criteria.values()):
        from streamtrack.objects.selection import select_surfaces

        array = DataArrayReader(select_surfaces(given, **criteria, progress=progress)[name][..., *result.box])
    return array, f"{name}, {' x '.join(map(str, array.shape))} {array.dtype}"


def _write_objects(
    result: "ResultLike", path: Path, kind: str, table: str | None, ras: bool, criteria: "Criteria", pool: "Pool"
) -> str:
    from streamtrack.export.meshes import write_mesh
    from streamtrack.export.points import write_points
    from streamtrack.export.tables import write_table
    from streamtrack.objects.objects import open_objects

    if kind == "ply" and table not in (None, "points"):
        raise InputError(f"table is {table!r}, and a .ply file holds only points; write it as .csv or .parquet")
    objects = open_objects(result)
    if kind in TABLE_FILES:
        return write_table(objects, path, kind, table or "surfaces", criteria, pool, ras)
    if table == "points":
        return write_points(objects, path, criteria, pool, ras)
    return write_mesh(objects, path, kind, criteria, pool, ras)

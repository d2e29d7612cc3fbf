"""Results as files that other programs open: images, tables and meshes."""

import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamtrack.errors import InputError
from streamtrack.execute.resources import Resources
from streamtrack.export.files import new_file
from streamtrack.export.images import write_nifti, write_ome_tiff
from streamtrack.export.variables import LabelledArray, Variable, Variables

if TYPE_CHECKING:
    from streamtrack.objects.objects import Result

IMAGE_WRITERS = {"nii": write_nifti, "nii.gz": write_nifti, "tif": write_ome_tiff, "tiff": write_ome_tiff}
#: The options that each kind of file takes, apart from the criteria and resources.
KINDS = {
    **dict.fromkeys(IMAGE_WRITERS, ("variable",)),
    **dict.fromkeys(("csv", "parquet"), ("table",)),
    "ply": ("ras", "table"),
    **dict.fromkeys(("stl", "obj"), ("ras",)),
}


def export_result(
    result: "Result",
    file: str | os.PathLike[str],
    *,
    variable: str | None = None,
    table: str | None = None,
    ras: bool = False,
    overwrite: bool = False,
    **options: Any,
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
        Put a mesh or point cloud in the input's scanner coordinates, in millimetres.
    overwrite
        Replace an earlier export. A file that streamtrack did not write is never replaced.

    Other Parameters
    ----------------
    ids, largest, min_area, min_volume, min_contrast, closed
        Keep only some surfaces or regions, as in `surface_table`.
    workers, memory, scheduler
        Resources for tables and meshes, as in `track`.

    Returns
    -------
    str
        One line on what the file holds, and on anything that was left out.
    """
    kind = next((kind for kind in KINDS if os.fspath(file).lower().endswith(f".{kind}")), None)
    if kind is None:
        raise InputError(f"cannot tell what to write from the name {Path(file).name}; end it in .{', .'.join(KINDS)}")
    for name, value in (("variable", variable), ("table", table), ("ras", ras)):
        if value and name not in KINDS[kind]:
            suited = ", .".join(other for other in KINDS if name in KINDS[other])
            raise InputError(f"{name} does not apply to a .{kind} file; leave it out, or write one of .{suited}")
    resources = Resources(**{field.name: options.pop(field.name, None) for field in fields(Resources)})
    variables = Variables.of(result)
    with new_file(file, overwrite) as path:
        if kind not in IMAGE_WRITERS:
            return _write_objects(result, path, kind, table, ras, options, resources)
        array, summary = _chosen_image(result, variables, variable, options)
        IMAGE_WRITERS[kind](array, variables.geometry, path)
        return summary


def _chosen_image(
    result: "Result", variables: Variables, name: str | None, criteria: dict[str, Any]
) -> tuple[Variable, str]:
    if name == "filled":
        from streamtrack.objects.filling import fill_surfaces

        filled = fill_surfaces(result, **criteria)
        return LabelledArray(filled[variables.box]), filled.attrs["summary"]
    name = name or ("region" if "region" in variables.arrays else "contour")
    array = variables[name]
    if criteria:
        from streamtrack.objects.selection import select_surfaces

        array = LabelledArray(select_surfaces(result, **criteria)[name][..., *variables.box])
    return array, f"{name}, {' x '.join(map(str, array.shape))} {array.dtype}"


def _write_objects(
    result: "Result", path: Path, kind: str, table: str | None, ras: bool, given: dict[str, Any], resources: Resources
) -> str:
    from streamtrack.export.meshes import write_mesh
    from streamtrack.export.points import write_points
    from streamtrack.export.tables import write_table
    from streamtrack.objects.selection import Criteria

    criteria = Criteria.of(given)
    if kind in ("csv", "parquet"):
        return write_table(result, path, kind, table=table or "surfaces", criteria=criteria, resources=resources)
    if table == "points":
        return write_points(result, path, criteria=criteria, resources=resources, ras=ras)
    if table:
        raise InputError(f"table is {table!r}, and a .ply file holds only points; write it as .csv or .parquet")
    return write_mesh(result, path, kind, criteria=criteria, resources=resources, ras=ras)

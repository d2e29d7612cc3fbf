"""Triangle meshes of surfaces or regions as PLY, STL or OBJ, written patch by patch."""

import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamtrack.core.extras import require
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.export.frames import Frame
from streamtrack.export.points import ply_header
from streamtrack.objects.meshing import TWISTED, Patch, Welder, patch_of
from streamtrack.objects.objects import Objects, placed
from streamtrack.objects.selection import Criteria, counted

#: Patches, each with its vertices in the file's coordinates.
Placed = Iterator[tuple[Patch, np.ndarray]]

#: An open surface with fewer voxels is a speck, and is meshed only if its id is asked for.
SPECK_VOXELS = 100

PLY_VERTEX = np.dtype([("position", "<f8", 3), ("id", "<u4")])
PLY_FACE = np.dtype([("count", "u1"), ("vertices", "<u4", 3)])
STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


def write_mesh(objects: Objects, path: Path, kind: str, criteria: Criteria, pool: Pool, ras: bool) -> str:
    """Write "ply", "stl" or "obj". Returns a line that says what it holds, and what was left out."""
    require("skimage.measure", "mesh")
    frame = Frame.of(objects, ras)
    # A matrix that mirrors would turn the triangles inside out.
    corners = slice(None, None, -1 if np.linalg.det(frame.matrix[:, :3]) < 0 else 1)
    rows = criteria.rows(objects, pool)
    speck = ~rows["closed"] & (rows["voxels"] < SPECK_VOXELS) & (criteria.ids is None)
    twisted = rows["twisted"] & ~speck
    rows = rows[~speck & ~twisted]
    patches = (
        (patch._replace(faces=patch.faces[:, corners]), placed(frame.matrix, patch.vertices))
        for patch in objects.map(patch_of, rows, pool)
        if len(patch.faces)
    )
    with path.open("wb") as file:
        count = WRITERS[kind](file, patches, frame.comment)
    remarks = {
        "open, and left so": ~rows["closed"],
        "left out as open specks": speck,
        TWISTED: twisted,
    }
    notes = [f"{which.sum():,} {remark}" for remark, which in remarks.items() if which.any()]
    if not count:
        raise InputError("; ".join([f"there is no {objects.variable} to mesh", *notes, "choose some from the table"]))
    held = f"{counted(len(rows), objects.variable)} in {counted(count, 'triangle')}, {frame.description}"
    return "; ".join([held, *notes])


def _write_ply(file: BinaryIO, patches: Placed, comment: str) -> int:
    def header() -> bytes:
        faces = f"element face {count}\nproperty list uchar uint vertex_indices\n"
        return ply_header(comment, welder.count, f"property uint id\n{faces}")

    welder = Welder()
    count = 0
    file.write(header())
    with tempfile.TemporaryFile(dir=Path(file.name).parent) as spooled:  # Faces come after all vertices.
        for patch, positions in patches:
            new, numbers = welder.add(patch)
            vertices = np.empty(new.sum(), PLY_VERTEX)
            vertices["position"] = positions[new]
            vertices["id"] = patch.id
            faces = np.empty(len(numbers), PLY_FACE)
            faces["count"] = 3
            faces["vertices"] = numbers
            file.write(vertices.data)
            spooled.write(faces.data)
            count += len(faces)
        spooled.seek(0)
        shutil.copyfileobj(spooled, file)
    file.seek(0)
    file.write(header())
    return count


def _write_stl(file: BinaryIO, patches: Placed, comment: str) -> int:
    count = 0
    file.write(struct.pack("<80sI", comment.encode(), count))
    for patch, positions in patches:
        corners = positions[patch.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        faces = np.zeros(len(patch.faces), STL_FACE)
        faces["corners"] = corners
        faces["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        file.write(faces.data)
        count += len(faces)
    file.seek(80)
    file.write(struct.pack("<I", count))
    return count


def _write_obj(file: BinaryIO, patches: Placed, comment: str) -> int:
    welder = Welder()
    count = 0
    file.write(f"# {comment}\n".encode())
    for patch, positions in patches:
        new, faces = welder.add(patch)
        file.write(b"g id_%d\n" % patch.id)
        file.write(b"v %.10g %.10g %.10g\n" * int(new.sum()) % tuple(positions[new].ravel().tolist()))
        file.write(b"f %d %d %d\n" * len(faces) % tuple((faces + 1).ravel().tolist()))
        count += len(faces)
    return count


WRITERS = {"ply": _write_ply, "stl": _write_stl, "obj": _write_obj}

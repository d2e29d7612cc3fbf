"""Triangle meshes as PLY, STL or OBJ, written a part at a time."""

import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamtrack._simd.jit import lean_kernel
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.export.frames import Frame
from streamtrack.export.points import ply_header, ply_id_type
from streamtrack.export.tables import TWISTED
from streamtrack.objects.meshes.patches import Mesh
from streamtrack.objects.meshes.welding import Welder
from streamtrack.objects.objects import Objects
from streamtrack.objects.surfaces.tracked import SPECK_VOXELS
from streamtrack.objects.table import Criteria, counted
from streamtrack.objects.tasks import by_corner

PLY_FACE = np.dtype([("count", "u1"), ("vertices", "<u4", 3)])
STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])
#: Vertices or faces that are converted at once.
RUN = 30_000


def write_mesh(objects: Objects, path: Path, kind: str, criteria: Criteria, pool: Pool, ras: bool) -> str:
    """Write "ply", "stl" or "obj". Returns a line that says what it holds, and what was left out."""
    frame = Frame.of(objects, ras)
    rows, pool = criteria.choose(objects, pool)
    is_speck = ~rows["closed"] & (rows["voxels"] < SPECK_VOXELS) & (criteria.ids is None)
    is_twisted = rows["twisted"] & ~is_speck
    if is_speck.any() or is_twisted.any():
        rows = rows[~is_speck & ~is_twisted]
    meshes = (frame.turned(mesh) for mesh in objects.meshes(rows, pool) if len(mesh.faces))
    with path.open("wb") as file:
        if kind == "ply":
            count = _write_ply(file, _welded(meshes, pool), frame, ply_id_type(rows))
        else:
            count = _write_stl(file, meshes, frame) if kind == "stl" else _write_obj(file, _welded(meshes, pool), frame)
    remarks = {"open, and left so": ~rows["closed"], "left out as open specks": is_speck, TWISTED: is_twisted}
    notes = [f"{which.sum():,} {remark}" for remark, which in remarks.items() if which.any()]
    if not count:
        raise InputError("; ".join([f"there is no {objects.noun} to mesh", *notes, "choose some from the table"]))
    if not rows["closed"].any():
        notes.append("for closed objects, use `streamtrack segment`")
    return "; ".join(
        [f"{counted(len(rows), objects.noun)} in {counted(count, 'triangle')}, {frame.description}", *notes]
    )


#: Meshes, each with the places of its vertices that are new, and the number that each vertex has in the file.
Welded = Iterator[tuple[Mesh, np.ndarray, np.ndarray]]


def _welded(meshes: Iterator[Mesh], pool: Pool) -> Welded:
    welder = Welder()
    for mesh in meshes:
        is_new, numbers = welder.add(mesh)
        pool.holding(welder.nbytes).fitted(0)
        yield mesh, np.flatnonzero(is_new), numbers


def _runs(items: np.ndarray) -> Iterator[np.ndarray]:
    return (items[start : start + RUN] for start in range(0, len(items), RUN))


def _write_ply(file: BinaryIO, meshes: Welded, frame: Frame, id_type: tuple[str, str]) -> int:
    def header() -> bytes:
        faces = f"element face {face_count}\nproperty list uchar uint vertex_indices\n"
        return ply_header(frame.comment, vertex_count, f"property {id_type[0]} id\n{faces}")

    vertex_count = face_count = 0
    file.write(header())
    with tempfile.TemporaryFile(dir=Path(file.name).parent) as spooled:  # Faces come after all vertices.
        for mesh, new, numbers in meshes:
            vertex_count += len(new)
            face_count += len(mesh.faces)
            if vertex_count > 2**32:
                raise InputError("the mesh has more vertices than a .ply file can number; select fewer objects")
            for run in _runs(new):
                vertices = np.empty(len(run), [("position", "<f8", 3), ("id", id_type[1])])
                vertices["position"] = frame.placed(mesh.positions.take(run, axis=0))
                vertices["id"] = mesh.ids.take(run)
                file.write(vertices.data)
            for run in _runs(mesh.faces):
                faces = np.empty(len(run), PLY_FACE)
                faces["count"] = 3
                faces["vertices"] = numbers.take(run)
                spooled.write(faces.data)
        spooled.seek(0)
        shutil.copyfileobj(spooled, file)
    file.seek(0)
    file.write(header())
    return face_count


def _write_stl(file: BinaryIO, meshes: Iterator[Mesh], frame: Frame) -> int:
    count = 0
    file.write(struct.pack("<80sI", frame.comment.encode(), count))
    for mesh in meshes:
        count += len(mesh.faces)
        if count >= 2**32:
            raise InputError("the mesh has more triangles than a .stl file can count; select fewer objects")
        positions = frame.placed(mesh.positions)
        for run in _runs(mesh.faces):
            faces = np.zeros(len(run), STL_FACE)
            _fill_facets(positions, np.ascontiguousarray(run), faces)
            file.write(faces.data)
    file.seek(80)
    file.write(struct.pack("<I", count))
    return count


@lean_kernel
def _fill_facets(positions: np.ndarray, faces: np.ndarray, out: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = positions[faces[face, 0]], positions[faces[face, 1]], positions[faces[face, 2]]
        x = (b[1] - a[1]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[1] - a[1])
        y = (b[2] - a[2]) * (c[0] - a[0]) - (b[0] - a[0]) * (c[2] - a[2])
        z = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        per_length = 1 / np.sqrt(x * x + y * y + z * z)
        facet = out[face]
        for axis, part in enumerate((x, y, z)):
            facet.normal[axis] = part * per_length
            facet.corners[0, axis], facet.corners[1, axis], facet.corners[2, axis] = a[axis], b[axis], c[axis]


def _write_obj(file: BinaryIO, meshes: Welded, frame: Frame) -> int:
    count = 0
    file.write(f"# {frame.comment}\n".encode())
    for mesh, new, numbers in meshes:
        for run in _runs(new):
            file.write(b"v %.10g %.10g %.10g\n" * len(run) % tuple(frame.placed(mesh.positions[run]).ravel().tolist()))
        ids, owners = np.unique(mesh.ids[mesh.faces[:, 0]], return_inverse=True)
        for object_id, group in zip(ids.tolist(), by_corner(owners[:, None], (1,)), strict=True):
            file.write(b"g id_%d\n" % object_id)
            for run in _runs(group):
                file.write(b"f %d %d %d\n" * len(run) % tuple((numbers[mesh.faces[run]] + 1).ravel().tolist()))
        count += len(mesh.faces)
    return count

"""Points with normals as a PLY cloud."""

from pathlib import Path

import numpy as np

from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.export.frames import Frame
from streamtrack.objects.objects import Objects
from streamtrack.objects.table import Criteria, counted, id_type_of

NORMAL_PROPERTIES = "property float nx\nproperty float ny\nproperty float nz\n"
HEADER_BYTES = 384


def write_points(objects: Objects, path: Path, criteria: Criteria, pool: Pool, ras: bool) -> str:
    """Write the points of objects' surfaces. Returns a line that says what the file holds."""
    frame = Frame.of(objects, ras)
    # A normal is a gradient, so it moves by the inverse.
    turn = np.linalg.inv(frame.matrix[:, :3])
    rows, pool = criteria.choose(objects, pool)
    id_name, id_type = ply_id_type(rows)
    properties = f"{NORMAL_PROPERTIES}property {id_name} id\n"
    count = 0
    with path.open("wb") as file:
        file.write(ply_header(frame.comment, count, properties))
        for points in objects.points(rows, pool):
            normals = points.gradients @ turn
            vertices = np.empty(len(normals), [("position", "<f8", 3), ("normal", "<f4", 3), ("id", id_type)])
            vertices["position"] = frame.placed(points.positions)
            vertices["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
            vertices["id"] = points.ids
            file.write(vertices.data)
            count += len(vertices)
        file.seek(0)
        file.write(ply_header(frame.comment, count, properties))
    return f"{counted(count, 'point')} of {counted(len(rows), objects.noun)}, {frame.description}"


def ply_id_type(rows: np.ndarray) -> tuple[str, str]:
    """The type of ids, by its names in PLY and in numpy. PLY has no integers of more than 32 bits."""
    if rows["id"].max(initial=0) > 2**53:
        raise InputError("a .ply file cannot hold ids above 2**53; write .obj or .csv")
    return ("uint", "<u4") if id_type_of(rows) is np.uint32 else ("double", "<f8")


def ply_header(comment: str, vertices: int, after_position: str) -> bytes:
    """A header whose length is fixed, so that it can be written again once the counts are known."""
    position = "".join(f"property double {name}\n" for name in "xyz")
    body = f"\nelement vertex {vertices}\n{position}{after_position}end_header\n"
    opening = f"ply\nformat binary_little_endian 1.0\ncomment {comment}"
    return (opening.ljust(HEADER_BYTES - len(body)) + body).encode()

"""Points with normals as a PLY cloud."""

from pathlib import Path

import numpy as np

from streamtrack.execute.pool import Pool
from streamtrack.export.frames import Frame
from streamtrack.objects.objects import Objects, placed
from streamtrack.objects.parts import Part
from streamtrack.objects.selection import Criteria, counted

VERTEX = np.dtype([("position", "<f8", 3), ("normal", "<f4", 3), ("id", "<u4")])
PROPERTIES = "property float nx\nproperty float ny\nproperty float nz\nproperty uint id\n"
HEADER_BYTES = 384


def write_points(objects: Objects, path: Path, criteria: Criteria, pool: Pool, ras: bool) -> str:
    """Write the points of surfaces or regions. Returns a line that says what the file holds."""
    frame = Frame.of(objects, ras)
    # A normal is a gradient, so it moves by the inverse transpose.
    turn = np.diag(objects.spacing) @ np.linalg.inv(frame.matrix[:, :3])
    rows = criteria.rows(objects, pool)
    count = 0
    with path.open("wb") as file:
        file.write(ply_header(frame.comment, count, PROPERTIES))
        for owner, positions, normals in objects.map(_samples, rows, pool):
            turned = normals @ turn
            vertices = np.empty(len(positions), VERTEX)
            vertices["position"] = placed(frame.matrix, positions)
            vertices["normal"] = turned / np.linalg.norm(turned, axis=1, keepdims=True)
            vertices["id"] = owner
            file.write(vertices.data)
            count += len(vertices)
        file.seek(0)
        file.write(ply_header(frame.comment, count, PROPERTIES))
    return f"{counted(count, 'point')} of {counted(len(rows), objects.variable)}, {frame.description}"


def ply_header(comment: str, vertices: int, after_position: str) -> bytes:
    """A header whose length is fixed, so that it can be written again once the counts are known."""
    position = "".join(f"property double {name}\n" for name in "xyz")
    body = f"\nelement vertex {vertices}\n{position}{after_position}end_header\n"
    opening = f"ply\nformat binary_little_endian 1.0\ncomment {comment}"
    return (opening.ljust(HEADER_BYTES - len(body)) + body).encode()


def _samples(part: Part) -> tuple[int, np.ndarray, np.ndarray]:
    return part.row["id"], *part.samples()

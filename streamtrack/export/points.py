"""Points with normals as a PLY cloud."""

from pathlib import Path

import numpy as np

from streamtrack.execute.pool import open_pool
from streamtrack.execute.resources import Resources
from streamtrack.export.files import MARK
from streamtrack.objects.objects import Result, open_objects, placed
from streamtrack.objects.parts import Part
from streamtrack.objects.selection import Criteria, counted

VERTEX = np.dtype([("position", "<f8", 3), ("normal", "<f4", 3), ("id", "<u4")])
PROPERTIES = "property float nx\nproperty float ny\nproperty float nz\nproperty uint id\n"
HEADER_BYTES = 320


def write_points(
    result: Result,
    path: Path,
    *,
    criteria: Criteria = Criteria(),  # noqa: B008
    resources: Resources = Resources(),  # noqa: B008
    ras: bool = False,
) -> str:
    """Write the points of surfaces or regions. Returns a line that says what the file holds."""
    objects, count = open_objects(result), 0
    placement = objects.placement(ras)
    # A normal is a gradient, so it moves by the inverse transpose.
    turn = np.diag(objects.spacing) @ np.linalg.inv(placement[:, :3])
    with open_pool(resources) as pool, path.open("wb") as file:
        rows = criteria.rows(objects, pool)
        file.write(ply_header(count, PROPERTIES))
        for owner, positions, normals in objects.map(_samples, rows, pool):
            vertices, turned = np.empty(len(positions), VERTEX), normals @ turn
            vertices["position"], vertices["id"] = placed(placement, positions), owner
            vertices["normal"] = turned / np.linalg.norm(turned, axis=1, keepdims=True)
            file.write(vertices.data)
            count += len(vertices)
        file.seek(0)
        file.write(ply_header(count, PROPERTIES))
    return f"{counted(count, 'point')} of {counted(len(rows), objects.variable)}"


def ply_header(vertices: int, after_position: str) -> bytes:
    """A header whose length is fixed, so that it can be written again once the counts are known."""
    position = "".join(f"property double {name}\n" for name in "xyz")
    body = f"\nelement vertex {vertices}\n{position}{after_position}end_header\n"
    return (f"ply\nformat binary_little_endian 1.0\ncomment {MARK}".ljust(HEADER_BYTES - len(body)) + body).encode()


def _samples(part: Part) -> tuple[int, np.ndarray, np.ndarray]:
    return part.row["id"], *part.samples()

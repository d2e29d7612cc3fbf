"""The coordinates in which meshes and point clouds are written."""

from typing import NamedTuple, Self

import numpy as np

from streamtrack.export.files import MARK
from streamtrack.objects.meshes.patches import Mesh
from streamtrack.objects.objects import Objects


class Frame(NamedTuple):
    """Where a file's vertices lie.

    Attributes
    ----------
    matrix
        3 x 4, from a voxel's index, with the swept axis first, to the file's x, y, z.
    comment
        What the file's header says of it, in at most 80 letters. 3D Slicer looks there for SPACE=LPS or SPACE=RAS.
    description
        The same for a summary.
    """

    matrix: np.ndarray
    comment: str
    description: str

    @classmethod
    def of(cls, objects: Objects, ras: bool) -> Self:
        geometry = objects.geometry
        matrix = geometry.placement(ras)[:, [*objects.orientation.order, 3]]
        if space := geometry.frame(ras):
            return cls(matrix, f"{MARK}; SPACE={space}; unit millimeter", f"in {space} millimetres")
        unit = geometry.unit or "of the spacing"
        return cls(matrix, f"{MARK}; x, y, z of the image; unit {unit}", "in the image's x, y, z")

    def placed(self, positions: np.ndarray) -> np.ndarray:
        """(n, 3) positions in voxels, as the file's x, y, z."""
        # Not a matrix product, whose rounding may depend on the row: meshes must agree on the vertices that they share.
        z, y, x = np.ascontiguousarray(positions.T)
        return np.stack([row[3] + z * row[0] + y * row[1] + x * row[2] for row in self.matrix], axis=1)

    def turned(self, mesh: Mesh) -> Mesh:
        """The mesh with faces that are anticlockwise once it is placed: a mirror would turn it inside out."""
        return mesh._replace(faces=mesh.faces[:, ::-1]) if np.linalg.det(self.matrix[:, :3]) < 0 else mesh

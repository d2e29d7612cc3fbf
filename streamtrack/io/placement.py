"""Where the header of a mask or a seed puts it on the grid of the input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.core.geometry import RAS_TO_LPS, Geometry, convert
from streamtrack.errors import InputError

#: Headers are rounded, so a voxel may lie this share of its size from its place on the grid.
TOLERANCE = 0.1


@dataclass(frozen=True)
class Placement:
    """How one volume's voxels coincide with another's. The default is voxel for voxel.

    Attributes
    ----------
    order
        For each of the other's z, y and x, the axis of this volume that runs along it.
    flipped
        For each of those, whether it runs the other way.
    origin
        The other's voxel at which this volume's first lies.
    """

    order: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[bool, ...] = (False, False, False)
    origin: tuple[int, ...] = (0, 0, 0)

    def placed(self, box: Box, values: np.ndarray) -> tuple[Box, np.ndarray]:
        """A box of this volume and its values, as the other has them. The box may lie outside it."""
        parts = [box[axis] for axis in self.order]
        moved = tuple(
            slice(first - part.stop + 1, first - part.start + 1)
            if flip
            else slice(first + part.start, first + part.stop)
            for part, flip, first in zip(parts, self.flipped, self.origin, strict=True)
        )
        return moved, np.flip(values.transpose(self.order), tuple(np.flatnonzero(self.flipped)))


def placement(grid: Geometry, overlay: Geometry, shape: Sequence[int], name: str) -> Placement | None:
    """How an overlay of some shape lies on a grid, or None if the headers leave that open.

    Raises
    ------
    InputError
        If its voxels do not coincide with the grid's.
    """
    mapping = _index_mapping(grid, overlay)
    if mapping is None:
        return None
    steps = mapping[:3, :3]
    # The step along an axis of one voxel moves nothing, and programs write anything there.
    is_flat = np.array(shape) == 1
    steps[:, is_flat] /= np.abs(steps[:, is_flat]).max(axis=0)
    whole = np.rint(mapping[:3])
    drift = np.abs(mapping[:3] - whole) @ [*(size - 1 for size in shape), 1]
    turns = np.abs(whole[:, :3])
    if drift.max() > TOLERANCE or not np.array_equal(turns @ turns.T, np.eye(3)):
        raise InputError(
            f"the header of {name} shows its voxels shifted, rotated or of another size than the input's; "
            "resample it to the input's grid"
        )
    order = turns.argmax(axis=1)
    flipped = (whole[range(3), order] < 0) & ~is_flat[order]
    return Placement(tuple(order.tolist()), tuple(flipped.tolist()), tuple(whole[:, 3].astype(int).tolist()))


def _index_mapping(grid: Geometry, overlay: Geometry) -> np.ndarray | None:
    """The 4 x 4 matrix from the overlay's (z, y, x) index to the grid's."""
    if grid.affine is not None and overlay.affine is not None:
        return None if is_default(overlay.affine, grid.affine) else np.linalg.solve(grid.affine, overlay.affine)
    # Formats without a scanner's frame give only an origin, which is 0 where a program did not care.
    if grid.affine is not None or overlay.affine is not None or grid.assumed or overlay.assumed:
        return None
    if not any(overlay.origin):
        return None
    unit = convert(1.0, overlay.unit, grid.unit)
    mapping = np.diag([*(unit * np.divide(overlay.spacing, grid.spacing)), 1])
    mapping[:3, 3] = (unit * np.array(overlay.origin) - grid.origin) / grid.spacing
    return mapping


def is_default(affine: np.ndarray, of_grid: np.ndarray) -> bool:
    """Whether a matrix is what programs write for a bare array: no origin, plain axes, and no spacing of its own."""
    spacing, grid_spacing = (np.linalg.norm(each[:3, :3], axis=0) for each in (affine, of_grid))
    directions = affine[:3, 2::-1] / spacing[::-1]
    return bool(
        not affine[:3, 3].any()
        and any(np.allclose(directions, np.diag(signs)) for signs in (np.ones(3), RAS_TO_LPS))
        and any(np.allclose(spacing, plain, rtol=1e-3) for plain in (1, grid_spacing))
    )

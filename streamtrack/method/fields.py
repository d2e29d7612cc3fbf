"""What a tracked slice shows: contour pixels as points in physical units, and fields drawn from them."""

from collections.abc import Sequence

import numpy as np

from streamtrack.method.crests import CONTRAST, RESPONSE, STRENGTH, TO_X, TO_Y, X, Y, pixels_of
from streamtrack.method.evidence import LONGEST_DISPLACEMENT
from streamtrack.method.jit import f32, lean_kernel

POINT = np.dtype(
    [
        ("y", "i4"),  # in the volume
        ("x", "i4"),
        ("normal", "f4", 3),  # unit and physical; toward brighter at a step
        ("shift", "f4", 2),  # pixels moved since the previous slice (eq. 5 and 6)
        ("offset", "f4"),  # physical distance to the surface along the in-plane normal
        ("contrast", "f4"),  # intensity units
        ("strength", "f4"),  # noise deviations
    ]
)


def points_of(
    crests: np.ndarray, chosen: np.ndarray, corner: tuple[int, int], spacing: Sequence[float], span: float
) -> np.ndarray:
    """The crests at the chosen indices as POINT records."""
    points = np.empty(len(chosen), POINT)
    describe(crests, chosen, corner, np.array(spacing, np.float32), f32(span), f32(LONGEST_DISPLACEMENT), points)
    return points


@lean_kernel
def describe(
    crests: np.ndarray,
    chosen: np.ndarray,
    corner: tuple[int, int],
    spacing: np.ndarray,
    span: float,
    longest: float,
    out: np.ndarray,
) -> None:
    size = min(spacing[1], spacing[2])  # lengths are worked out in this unit, so that their squares stay in range
    per_z, per_y, per_x, thickness = size / spacing[0], size / spacing[1], size / spacing[2], spacing[0] / size
    for i in range(len(chosen)):
        crest, point = crests[:, chosen[i]], out[i]
        z, y, x = crest[RESPONSE] * per_z, crest[RESPONSE + 1] * per_y, crest[RESPONSE + 2] * per_x
        to_flat, to_unit = f32(1) / np.sqrt(y * y + x * x), f32(1) / np.sqrt(z * z + y * y + x * x)
        moved = min(max(-thickness * z * to_flat, -longest), longest) * to_flat
        point.y, point.x = corner[0] + int(crest[Y]), corner[1] + int(crest[X])
        point.normal[0], point.normal[1], point.normal[2] = z * to_unit, y * to_unit, x * to_unit
        point.shift[0], point.shift[1] = moved * y * per_y, moved * x * per_x
        point.strength = crest[STRENGTH]
        if len(crest) > CONTRAST:
            point.offset = (crest[TO_Y] * spacing[1] * y + crest[TO_X] * spacing[2] * x) * to_flat
            point.contrast = crest[CONTRAST] * span


def displacements(points: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Physical vectors from the previous slice to each point, one a row."""
    return np.column_stack([np.ones(len(points)), points["shift"]]) * spacing


def drawn(crests: np.ndarray, chosen: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A plane, or one for each column of `values`, that is zero but at the chosen crests."""
    planes = np.zeros((*values.shape[1:], *shape), values.dtype)
    planes[..., *pixels_of(crests[: X + 1, chosen])] = values.T
    return planes

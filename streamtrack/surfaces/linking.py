"""Which contour points lie on one surface. Every rule looks only `REACH` away, so tiles can be linked apart.

One false link would join two surfaces for good, and such links start at junctions and at the ends of contours. So only
firm points, which lie within a contour of even contrast, link freely. Any other point gets a single link of its own,
which attaches it to one surface and cannot bridge two.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamtrack.boxes import Box, shape_of, start_of
from streamtrack.method.jit import inline, lean_kernel

#: Linked normals differ by at most 60 degrees, which keeps walls of opposite polarity apart.
MIN_AGREEMENT = 0.5
#: The most that the contrasts of a firm point and its neighbours differ by, and those of two linked firm points.
FIRM_CONTRAST_RATIO, MAX_CONTRAST_RATIO = 1.3, 2.0
#: Voxels by which two linked points may miss their common tangent plane.
TOLERANCE = 1.5
#: Pixels searched beyond the predicted displacement's range, and in all.
SLACK, MAX_SHIFT = 2, 16
#: Slices that a link may span. Two carry an id over one blank slice.
MAX_SPAN = 2
#: A cap that faces the sweep has no contour. Rims that lean toward each other across this many pixels share one.
MAX_CAP_WIDTH = 64
#: Pixels a slice by which a rim must lean.
MIN_RIM_SHIFT = 0.5
#: One link joins a whole run of firm points, so they look beyond it only where it starts and every so many pixels.
STRIDE = 4
#: A contour that goes on within this many pixels has a gap, and no end.
MAX_GAP = 3
#: Contours fray where a surface turns to face the sweep, so ends count only where it moves less than this a slice.
MAX_WALL_SHIFT = 1.5
#: How far from a point its links can depend on other points.
REACH = (MAX_SPAN, MAX_CAP_WIDTH + MAX_SHIFT + 1, MAX_CAP_WIDTH + MAX_SHIFT + 1)

NONE = -1
END, ROUGH, FIRM = 0, 1, 2
#: The first four come before a pixel in raster order.
NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))
#: Slices held at once: a power of two above 2 * MAX_SPAN.
RING = 8
#: A point links to at most four earlier neighbours, one predecessor and two rims.
MAX_LINKS = 7


class Scene(NamedTuple):
    """Points and how firm each is, with their indices drawn on a ring of slices.

    The ring is flat, and padded so that no search leaves it. Voxel (0, 0, 0) would lie at `origin`.
    """

    points: np.ndarray
    states: np.ndarray
    drawn: np.ndarray
    origin: int
    slice_stride: int
    row_stride: int
    spacing: tuple[float, ...]
    signed: bool


def link_points(
    points: np.ndarray, owned: int, box: Box, spacing: tuple[float, ...], signed: bool, one_surface: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Link each of the first `owned` points, which lie in `box` with all the others, to its neighbours.

    `signed` says that normals point toward brighter, as at a step. At a line their sign means nothing.
    Sets the points' lengths, unless they are known to be `one_surface`: then all are firm, and caps are not crossed.

    Returns
    -------
    links
        Rows of two indices, and a 1 if the second normal must be turned round to agree with the first.
    loose
        For each owned point, whether a contour ends there.
    """
    (first, top, left), (depth, height, width) = start_of(box), shape_of(box)
    slices = (points["z"] - first).astype(np.uint16)
    starts = np.concatenate([[0], np.cumsum(np.bincount(slices, minlength=depth))])
    pad = MAX_SHIFT if one_surface else MAX_CAP_WIDTH
    row_stride, states = width + pad, np.full(len(points), FIRM, np.uint8)
    slice_stride, origin = (height + 2 * pad) * row_stride, (pad - top) * row_stride - left
    drawn = np.full(RING * slice_stride, NONE, np.int32)
    scene = Scene(points, states, drawn, origin, slice_stride, row_stride, spacing, signed)
    links, loose = np.empty((MAX_LINKS * owned, 3), np.int32), np.zeros(owned, np.bool_)
    return links[: _link(scene, np.argsort(slices, kind="stable"), starts, one_surface, links, loose)], loose


@lean_kernel
def _link(
    scene: Scene, order: np.ndarray, starts: np.ndarray, one_surface: bool, links: np.ndarray, loose: np.ndarray
) -> int:
    count, owned, depth = 0, len(loose), len(starts) - 1
    for z in range(-MAX_SPAN, depth):
        if z > MAX_SPAN:
            _draw(scene, order[starts[z - MAX_SPAN - 1] : starts[z - MAX_SPAN]], False)
        if z + MAX_SPAN < depth:
            arriving = order[starts[z + MAX_SPAN] : starts[z + MAX_SPAN + 1]]
            _draw(scene, arriving, True)
            if not one_surface:
                for at in arriving:
                    scene.states[at] = _survey(scene, scene.points[at])
        for at in order[starts[max(z, 0)] : starts[max(z + 1, 0)]]:
            if at < owned and scene.states[at] == FIRM:
                count = _link_firm(scene, at, one_surface, links, count)
            elif at < owned:
                count = _add(scene, links, count, at, _best_neighbour(scene, scene.points[at]))
                loose[at] = scene.states[at] == END and _is_loose(scene, scene.points[at])
    return count


@inline
def _survey(scene: Scene, point: Any) -> int:
    """A point's state. Also sets its length: half the way to its neighbours, along the contour's tangent."""
    neighbours, even, ahead, behind = 0, True, 0.0, 0.0
    for dy, dx in NEIGHBOURS:
        other = _at(scene, point.z, point.y + dy, point.x + dx)
        if other != NONE and _agree(scene, point, scene.points[other]):
            neighbours += 1
            even &= _alike(point, scene.points[other], FIRM_CONTRAST_RATIO)
            along = _along(scene, point, dy, dx)
            ahead, behind = max(ahead, along), max(behind, -along)
    no_neighbour = max(abs(_along(scene, point, 1, 0)), abs(_along(scene, point, 0, 1)))
    point.length = ((ahead or no_neighbour) + (behind or no_neighbour)) / (2 * math.sqrt(point.ny**2 + point.nx**2))
    return END if neighbours < 2 else FIRM if even else ROUGH


@inline
def _along(scene: Scene, point: Any, dy: int, dx: int) -> float:
    """A step's physical length along the contour's tangent, times that of the normal within the slice."""
    return dy * scene.spacing[1] * point.nx - dx * scene.spacing[2] * point.ny


@inline
def _link_firm(scene: Scene, at: int, one_surface: bool, links: np.ndarray, count: int) -> int:
    point, before = scene.points[at], count
    for place in range(4):
        dy, dx = NEIGHBOURS[place]
        other = _at(scene, point.z, point.y + dy, point.x + dx)
        if other != NONE and scene.states[other] == FIRM and _agree(scene, point, scene.points[other]):
            count = _add(scene, links, count, at, other)
    if one_surface:
        return _add(scene, links, count, at, _continuation(scene, point, -1))
    if count == before or (point.x if _crosses_column(scene, point) else point.y) % STRIDE == 0:
        other = _continuation(scene, point, -1)
        if _is_firm_match(scene, point, other):
            count = _add(scene, links, count, at, other)
        for direction in (-1, 1):
            other = _across_cap(scene, point, direction)
            if _is_firm_match(scene, point, other):
                links[count, 0], links[count, 1], links[count, 2] = at, other, point.nz * scene.points[other].nz < 0
                count += 1
    return count


@inline
def _best_neighbour(scene: Scene, point: Any) -> int:
    """The neighbour or predecessor with the closest normal, a firm one if there is any.

    Of the others only earlier ones count, so that two points never just hold on to each other.
    """
    best = _continuation(scene, point, -1)
    top_score = 0.0 if best == NONE else abs(_dot(point, scene.points[best])) + (scene.states[best] == FIRM)
    for place, (dy, dx) in enumerate(NEIGHBOURS):
        other = _at(scene, point.z, point.y + dy, point.x + dx)
        if other != NONE and (place < 4 or scene.states[other] == FIRM) and _agree(scene, point, scene.points[other]):
            score = abs(_dot(point, scene.points[other])) + (scene.states[other] == FIRM)
            if score > top_score:
                best, top_score = other, score
    return best


@lean_kernel
def _draw(scene: Scene, indices: np.ndarray, present: bool) -> None:
    for at in indices:
        point = scene.points[at]
        scene.drawn[_place(scene, point.z, point.y, point.x)] = at if present else NONE


@inline
def _place(scene: Scene, z: int, y: int, x: int) -> np.uintp:
    return np.uintp(scene.origin + (z & (RING - 1)) * scene.slice_stride + y * scene.row_stride + x)


@inline
def _at(scene: Scene, z: int, y: int, x: int) -> int:
    return scene.drawn[_place(scene, z, y, x)]


@inline
def _add(scene: Scene, links: np.ndarray, count: int, at: int, other: int) -> int:
    if other == NONE:
        return count
    links[count, 0], links[count, 1], links[count, 2] = at, other, _dot(scene.points[at], scene.points[other]) < 0
    return count + 1


@inline
def _alike(point: Any, other: Any, ratio: float) -> bool:
    return max(point.contrast, other.contrast) <= ratio * min(point.contrast, other.contrast)


@inline
def _is_firm_match(scene: Scene, point: Any, other: int) -> bool:
    return other != NONE and scene.states[other] == FIRM and _alike(point, scene.points[other], MAX_CONTRAST_RATIO)


@inline
def _dot(point: Any, other: Any) -> float:
    return point.nz * other.nz + point.ny * other.ny + point.nx * other.nx


@inline
def _agree(scene: Scene, point: Any, other: Any) -> bool:
    agreement = _dot(point, other)
    return (agreement if scene.signed else abs(agreement)) > MIN_AGREEMENT


@inline
def _crosses_column(scene: Scene, point: Any) -> bool:
    """Whether the contour runs more along x than y, so that a walk along y cannot slip through it."""
    return abs(point.ny * scene.spacing[1]) > abs(point.nx * scene.spacing[2])


@inline
def _shift(scene: Scene, point: Any) -> float:
    """The predicted displacement to the next slice (eq. 5 and 6), in pixels along the row or column that it crosses."""
    slope = point.ny * scene.spacing[1] if _crosses_column(scene, point) else point.nx * scene.spacing[2]
    return min(max(-point.nz * scene.spacing[0] / slope, -MAX_SHIFT), MAX_SHIFT) if slope else 0.0


@inline
def _walked(scene: Scene, point: Any, slices: int, pixels: int) -> int:
    if _crosses_column(scene, point):
        return _at(scene, point.z + slices, point.y + pixels, point.x)
    return _at(scene, point.z + slices, point.y, point.x + pixels)


@inline
def _coplanar(scene: Scene, point: Any, other: Any) -> bool:
    """Whether the chord between two points is square to their mean normal, as it is on any smooth surface."""
    sign = 1 if _dot(point, other) > 0 else -1
    gz = (point.nz + sign * other.nz) * scene.spacing[0]
    gy = (point.ny + sign * other.ny) * scene.spacing[1]
    gx = (point.nx + sign * other.nx) * scene.spacing[2]
    miss = gz * (other.z - point.z) + gy * (other.y - point.y) + gx * (other.x - point.x)
    return miss**2 <= TOLERANCE**2 * (gz**2 + gy**2 + gx**2)


@lean_kernel
def _continuation(scene: Scene, point: Any, direction: int) -> int:
    """The point of the same surface in an earlier (-1) or later (+1) slice that is nearest to the prediction."""
    shift = _shift(scene, point) * direction
    for span in range(1, MAX_SPAN + 1):
        predicted = math.floor(shift * span + 0.5)
        # Curvature makes the true displacement anything from nothing to twice the predicted one.
        for miss in range(2 * (abs(predicted) + SLACK) + 1):
            pixels = predicted + (-(miss + 1) // 2 if miss % 2 else miss // 2)
            other = _walked(scene, point, direction * span, pixels) if abs(pixels) <= MAX_SHIFT else NONE
            if (
                other != NONE
                and _agree(scene, point, scene.points[other])
                and _coplanar(scene, point, scene.points[other])
            ):
                return other
    return NONE


@lean_kernel
def _across_cap(scene: Scene, point: Any, direction: int) -> int:
    """The point on the far rim, if the surface stops here in this direction because it lies flat."""
    shift = _shift(scene, point) * direction
    if abs(shift) < MIN_RIM_SHIFT or _continuation(scene, point, direction) != NONE:
        return NONE
    for distance in range(1, MAX_CAP_WIDTH + 1):
        at = _walked(scene, point, 0, distance if shift > 0 else -distance)
        if at == NONE:
            continue
        other = scene.points[at]
        sign = -1 if not scene.signed and point.nz * other.nz < 0 else 1
        facing = sign * point.nz * other.nz > 0 and sign * (point.ny * other.ny + point.nx * other.nx) < 0
        leaning = abs(_shift(scene, other)) >= MIN_RIM_SHIFT
        return at if facing and leaning and _continuation(scene, other, direction) == NONE else NONE
    return NONE


@lean_kernel
def _is_loose(scene: Scene, point: Any) -> bool:
    """Whether nothing continues the contour on one of its two sides."""
    if abs(_shift(scene, point)) >= MAX_WALL_SHIFT:
        return False
    ahead = behind = False
    for dy in range(-MAX_GAP - 1, MAX_GAP + 2):
        for dx in range(-MAX_GAP - 1, MAX_GAP + 2):
            at = _at(scene, point.z, point.y + dy, point.x + dx)
            if at != NONE and _agree(scene, point, scene.points[at]):
                along = _along(scene, point, dy, dx)
                ahead, behind = ahead or along > 0, behind or along < 0
    return not (ahead and behind)

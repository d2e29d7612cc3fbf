"""Which contour points lie on one surface. Every rule looks only `REACH` away, so tiles can be linked apart.

One false link would join two surfaces for good, and such links start at junctions and at the ends of contours. So only
firm points, which lie within a contour of even contrast, link freely. Any other point gets a single link of its own,
which attaches it to one surface and cannot bridge two.
"""

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import (
    LANES,
    bits,
    broadcast,
    compress_store,
    floats,
    indices,
    integers,
    mask_of,
    run,
    tail_load,
    where,
)
from streamtrack.core.boxes import Box
from streamtrack.method.track.evidence import LONGEST_DISPLACEMENT, displacement
from streamtrack.objects.arrays import bounds_of
from streamtrack.objects.surfaces.cloud import (
    NONE,
    SPARE_PIXELS,
    SPARE_SLICES,
    Cloud,
    Point,
    look_up,
    place_of,
    point_at,
    points_before,
)
from streamtrack.objects.surfaces.neighbours import (
    EARLIER,
    END,
    FIRM,
    Neighbourhoods,
    agree,
    alike,
    along,
    around,
    dot,
    next_of,
    point_in,
)
from streamtrack.objects.surfaces.points import lies_in

#: The most that the contrasts of two linked firm points differ by.
MAX_CONTRAST_RATIO = f32(2)
#: Voxels by which two linked points may miss their common tangent plane.
TOLERANCE = f32(1.5)
#: Pixels searched beyond the predicted displacement's range, and in all.
SLACK = 2
MAX_SHIFT = 16
#: Slices that a link may span. Two carry an id over one blank slice.
MAX_SPAN = SPARE_SLICES
#: A cap that faces the sweep has no contour. Rims that lean toward each other across this many pixels share one.
MAX_CAP_WIDTH = SPARE_PIXELS
#: Pixels a slice by which a rim must lean.
MIN_RIM_SHIFT = 0.5
#: One link joins a whole run of firm points, so they look beyond it only where it starts and every so many pixels,
#: a power of two.
STRIDE = 8
#: A contour that goes on within this many pixels has a gap, and no end.
MAX_GAP = 3
#: Contours fray where a surface turns to face the sweep, so ends count only where it moves less than this a slice.
MAX_WALL_SHIFT = 1.5
#: How far from a point its links can depend on other points.
REACH = (MAX_SPAN, MAX_CAP_WIDTH + MAX_SHIFT + 1, MAX_CAP_WIDTH + MAX_SHIFT + 1)
#: A point links to at most four earlier neighbours, one predecessor and two rims.
MAX_LINKS = 7


def link_points(
    cloud: Cloud, known: Neighbourhoods, own: Box, one_surface: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Link each point that lies in `own` to its neighbours.

    If they are known to be `one_surface`, all points count as firm, and caps are not crossed.

    Returns
    -------
    links
        Rows of two points' numbers, and a 1 if the second normal must be turned round to agree with the first.
    loose
        For each point, whether a contour ends there.
    """
    if one_surface:
        known = known._replace(states=np.full_like(known.states, FIRM))
    links = np.empty((3, MAX_LINKS * len(cloud.y) + LANES), np.int32)
    loose = np.zeros(len(cloud.y), np.bool_)
    queues = np.empty((4, np.diff(cloud.starts).max() + LANES), np.int32)
    return links[:, : _link(cloud, known, bounds_of(own), one_surface, queues, links, loose)].T, loose


@lean_kernel
def _link(
    cloud: Cloud,
    known: Neighbourhoods,
    own: tuple[tuple[int, int], ...],
    one_surface: bool,
    queues: np.ndarray,
    links: np.ndarray,
    loose: np.ndarray,
) -> int:
    count = i64(0)
    onward = queues[0]
    infirm = queues[1]
    beside = queues[2]
    scores = queues[3].view(np.float32)
    for z in range(own[0][0] - cloud.first_slice, own[0][1] - cloud.first_slice):
        looking = attaching = i64(0)
        for first in range(cloud.starts[z], cloud.starts[z + 1], LANES):
            at = run(first, cloud.starts[z + 1] - first)
            point = point_in(cloud, z, at)
            is_firm = known.states[at] == FIRM
            is_own = mask_of(at) & lies_in(own, point.y, point.x)
            mask = where(is_own & is_firm, known.agreeing[at] & EARLIER, 0)
            count, follows = _link_firm(cloud, known, point, indices(at), mask, links, count)
            is_due = (
                (where(_crosses_column(cloud, point), point.x, point.y) & (STRIDE - 1) == 0)
                | (follows == 0)
                | one_surface
            )
            looking = compress_store(onward, looking, indices(at), is_own & is_firm & is_due)
            attaching = compress_store(infirm, attaching, indices(at), is_own & (known.states[at] != FIRM))
        for number in onward[:looking]:
            count = _link_onward(cloud, known, z, number, one_surface, links, count)
        for first in range(0, attaching, LANES):
            at = run(first, LANES)
            beside[at], scores[at] = _best_beside(cloud, known, z, tail_load(infirm, first, attaching))
        for k, number in enumerate(infirm[:attaching]):
            count = _attach(cloud, known, z, number, beside[k], scores[k], links, count)
            loose[number] = known.states[number] == END and _is_loose(cloud, point_at(cloud, z, number))
    return count


@inline
def _link_firm(
    cloud: Cloud, known: Neighbourhoods, point: Point, number: int, mask: int, links: np.ndarray, count: int
) -> tuple[int, int]:
    """Link lanes of points to the firm ones among their masked neighbours. Also counts these for each."""
    near = around(cloud, point, number)
    found = broadcast(0)
    while bits(mask != 0):
        other = where(mask != 0, next_of(near, mask)[0], 0)
        linked = (mask != 0) & (known.states[other] == FIRM)
        compress_store(links[0], count, number, linked)
        compress_store(links[1], count, other, linked)
        turned = broadcast(0) if cloud.signed else where(dot(point, point_at(cloud, point.z, other)) < 0, 1, 0)
        count = compress_store(links[2], count, turned, linked)
        found = found + linked
        mask = mask & (mask - 1)
    return count, found


@inline
def _link_onward(
    cloud: Cloud, known: Neighbourhoods, z: int, number: int, one_surface: bool, links: np.ndarray, count: int
) -> int:
    """Link a firm point to the slices before, and across a cap if its surface ends here."""
    point = point_at(cloud, z, unsigned(number))
    shift = _shift(cloud, point)
    before = _continuation(cloud, point, shift, -1)
    if before != NONE:
        other = point_at(cloud, z, unsigned(before))
        if one_surface or _is_firm_match(known, point, other, before):
            count = _add(links, count, number, before, dot(point, other) < 0)
    may_be_rim = abs(shift) >= MIN_RIM_SHIFT and not one_surface
    for direction in (-1, 1):
        if may_be_rim and (before if direction < 0 else _continuation(cloud, point, shift, 1)) == NONE:
            rim = _across_cap(cloud, point, shift, direction)
            if rim != NONE and _is_firm_match(known, point, point_at(cloud, z, rim), rim):
                count = _add(links, count, number, rim, point.nz * point_at(cloud, z, rim).nz < 0)
    return count


@inline
def _score(known: Neighbourhoods, point: Point, other: Point, number: int) -> float:
    """How well another point serves to attach to: by the closeness of its normal, but a firm one before all others."""
    return abs(dot(point, other)) + where(known.states[number] == FIRM, f32(1), f32(0))


@inline
def _best_beside(cloud: Cloud, known: Neighbourhoods, z: int, number: int) -> tuple[int, float]:
    """For lanes of points, the neighbour with the highest score, and that score.

    Of those that are not firm only earlier ones count, so that two points never just hold on to each other.
    """
    point = point_at(cloud, z, number)
    mask = known.agreeing[number]
    best = broadcast(NONE)
    top = broadcast(f32(0))
    near = around(cloud, point, number)
    while bits(mask != 0):
        other = next_of(near, mask)[0]
        score = _score(known, point, point_at(cloud, z, other), other)
        wins = (mask != 0) & ((other < number) | (known.states[other] == FIRM)) & (score > top)
        best = where(wins, other, best)
        top = where(wins, score, top)
        mask = mask & (mask - 1)
    return best, top


@inline
def _attach(
    cloud: Cloud, known: Neighbourhoods, z: int, number: int, best: int, top: float, links: np.ndarray, count: int
) -> int:
    """Link a point that is not firm to its best neighbour, or to its predecessor if that scores as well."""
    point = point_at(cloud, z, unsigned(number))
    before = _continuation(cloud, point, _shift(cloud, point), -1)
    if before != NONE and _score(known, point, point_at(cloud, z, unsigned(before)), before) >= top:
        best = before
    return count if best == NONE else _add(links, count, number, best, dot(point, point_at(cloud, z, best)) < 0)


@inline
def _add(links: np.ndarray, count: int, first: int, second: int, turned: bool) -> int:
    at = unsigned(count)
    links[0, at] = first
    links[1, at] = second
    links[2, at] = turned
    return count + 1


@inline
def _is_firm_match(known: Neighbourhoods, point: Point, other: Point, number: int) -> bool:
    return (known.states[unsigned(number)] == FIRM) & alike(point, other, MAX_CONTRAST_RATIO)


@inline
def _crosses_column(cloud: Cloud, point: Point) -> bool:
    """Whether the contour runs more along x than y, so that a walk along y cannot slip through it."""
    return abs(point.ny * cloud.spacing[1]) > abs(point.nx * cloud.spacing[2])


@inline
def _shift(cloud: Cloud, point: Point) -> float:
    """The predicted displacement to the next slice, in pixels along the row or column that the contour crosses."""
    slope = where(_crosses_column(cloud, point), point.ny * cloud.spacing[1], point.nx * cloud.spacing[2])
    unit = f32(MAX_SHIFT / LONGEST_DISPLACEMENT)  # pixels, in which the tracker's longest displacement is MAX_SHIFT
    return unit * displacement((point.nz * cloud.spacing[0] / unit, slope, f32(0)))[0] if slope else f32(0)


@inline
def _walked(cloud: Cloud, point: Point, slices: int, pixels: int) -> int:
    step = where(_crosses_column(cloud, point), cloud.stride, 1)
    return look_up(cloud, point.z + slices, place_of(cloud, point.y, point.x) + pixels * step)


@inline
def _coplanar(cloud: Cloud, point: Point, other: Point) -> bool:
    """Whether the chord between two points is square to their mean normal, as it is on any smooth surface."""
    sign = where(dot(point, other) > 0, f32(1), f32(-1))
    unit = f32(1) / cloud.spacing[1]
    gz = (point.nz + sign * other.nz) * (cloud.spacing[0] * unit)
    gy = point.ny + sign * other.ny
    gx = (point.nx + sign * other.nx) * (cloud.spacing[2] * unit)
    miss = gz * floats(other.z - point.z) + gy * floats(other.y - point.y) + gx * floats(other.x - point.x)
    return miss * miss <= TOLERANCE * TOLERANCE * (gz * gz + gy * gy + gx * gx)


@inline
def _continuation(cloud: Cloud, point: Point, shift: float, direction: int) -> int:
    """The point of the same surface in an earlier (-1) or later (+1) slice that is nearest to the prediction."""
    for span in range(1, MAX_SPAN + 1):
        predicted = integers(np.floor(shift * f32(direction * span) + f32(0.5)))
        # Curvature makes the true displacement anything from nothing to twice the predicted one.
        for miss in range(2 * (abs(predicted) + SLACK) + 1):
            pixels = predicted + where(miss & 1 == 1, -(miss + 1) >> 1, miss >> 1)
            number = _walked(cloud, point, direction * span, pixels) if abs(pixels) <= MAX_SHIFT else NONE
            if number != NONE:
                other = point_at(cloud, point.z + direction * span, unsigned(number))
                if agree(cloud, point, other) & _coplanar(cloud, point, other):
                    return number
    return NONE


@lean_kernel
def _across_cap(cloud: Cloud, point: Point, shift: float, direction: int) -> int:
    """The point on the far rim, if the surface stops here in this direction because it lies flat."""
    for distance in range(1, MAX_CAP_WIDTH + 1):
        number = _walked(cloud, point, 0, distance if shift * direction > 0 else -distance)
        if number != NONE:
            other = point_at(cloud, point.z, number)
            sign = -1 if not cloud.signed and point.nz * other.nz < 0 else 1
            leans = _shift(cloud, other)
            facing = sign * point.nz * other.nz > 0 and sign * (point.ny * other.ny + point.nx * other.nx) < 0
            is_rim = facing and abs(leans) >= MIN_RIM_SHIFT and _continuation(cloud, other, leans, direction) == NONE
            return number if is_rim else NONE
    return NONE


@lean_kernel
def _is_loose(cloud: Cloud, point: Point) -> bool:
    """Whether nothing continues the contour on one of its two sides."""
    if abs(_shift(cloud, point)) >= MAX_WALL_SHIFT:
        return False
    ahead = behind = False
    for dy in range(-MAX_GAP - 1, MAX_GAP + 2):
        place = place_of(cloud, point.y + dy, point.x)
        for number in range(
            points_before(cloud, point.z, place - MAX_GAP - 1), points_before(cloud, point.z, place + MAX_GAP + 2)
        ):
            other = point_at(cloud, point.z, number)
            if agree(cloud, point, other):
                step = along(cloud, point, dy, other.x - point.x)
                ahead = ahead or step > 0
                behind = behind or step < 0
    return not (ahead and behind)

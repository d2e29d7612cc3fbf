"""From three smoothed planes to the sparse pixels where a surface may cut the middle one.

A feature gives each pixel a response vector N, normal to the surface, and a crest value that falls through zero on
the surface as one moves along N. The pixel nearest each zero crossing is a crest. Everything here is in voxel units.
"""

from typing import NamedTuple

import numpy as np

from streamtrack.method.jit import f32, fma, inline, lean_kernel, trailing_zeros, unsigned

Vector = tuple[float, float, float]
Planes = tuple[np.ndarray, np.ndarray, np.ndarray]  # three in a row, of slices or of rows
Hessian = tuple[float, float, float, float, float, float]  # zz, yy, xx, zy, zx, yx

CROSSING = np.dtype(
    [
        ("y", "i4"),  # within the window
        ("x", "i4"),
        ("response", "f4", 3),  # N, as z, y, x
        ("level", "f4"),  # the smoothed intensity
        ("to_surface", "f4", 2),  # pixels from the centre to the zero crossing, along y or else along x
    ],
    align=True,
)

#: Smoothing pulls a curved step inward, and adding this share of the tangential second derivatives pushes it back.
#: A half would cancel the bias, but with more noise than that is worth.
CURVATURE_SHARE = f32(0.25)
#: Zero crossings are sought along an axis only if the normal's part along it is at least this share of the other's.
LEAST_ALIGNMENT = f32(0.2)
#: A surface exactly between two pixels goes to the first. The excess over 1 keeps rounding from deciding.
TIE = f32(1.002)
TINY = f32(1e-30)

PULL_Y, PULL_X, NORMAL_Z, NORMAL_Y, NORMAL_X = range(5)
#: Multiplying eight bytes of 0 or 1 by this gathers them in the top byte, one a bit.
BYTES_TO_BITS = np.uint64(0x0102040810204080)


class Feature(NamedTuple):
    """What to look for."""

    polarity: float  # 0 for steps, 1 for bright lines, -1 for dark lines
    metric: Vector  # weight of each axis in a length: sigma squared, relative to the plane's


class Sieve(NamedTuple):
    """What a crossing must pass to be worth rating: N[k] ** 2 * rows[k, y] * columns[k, x], added up."""

    rows: np.ndarray
    columns: np.ndarray
    least_in_plane: float  # of the sum without z
    least: float  # of the whole sum


@inline
def derivatives(
    before: np.ndarray, here: np.ndarray, after: np.ndarray, y: int, x: int, trust_z: float
) -> tuple[Vector, Hessian]:
    """Central differences at pixel (y, x) of planes that have one extra pixel on every side."""
    up, row, down = unsigned(y), unsigned(y + 1), unsigned(y + 2)
    left, column, right = unsigned(x), unsigned(x + 1), unsigned(x + 2)
    half, quarter, twice = f32(0.5), f32(0.25), here[row, column] + here[row, column]
    gradient = (
        trust_z * half * (after[row, column] - before[row, column]),
        half * (here[down, column] - here[up, column]),
        half * (here[row, right] - here[row, left]),
    )
    hessian = (
        trust_z * (after[row, column] + before[row, column] - twice),
        here[down, column] + here[up, column] - twice,
        here[row, right] + here[row, left] - twice,
        quarter * ((after[down, column] - after[up, column]) - (before[down, column] - before[up, column])),
        quarter * ((after[row, right] - after[row, left]) - (before[row, right] - before[row, left])),
        quarter * ((here[down, right] - here[down, left]) - (here[up, right] - here[up, left])),
    )
    return gradient, hessian


@inline
def dot(a: Vector, b: Vector) -> float:
    return fma(a[0], b[0], fma(a[1], b[1], a[2] * b[2]))


@inline
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def apply(hessian: Hessian, a: Vector) -> Vector:
    zz, yy, xx, zy, zx, yx = hessian
    return dot((zz, zy, zx), a), dot((zy, yy, yx), a), dot((zx, yx, xx), a)


@inline
def step_response(gradient: Vector, hessian: Hessian, metric: Vector) -> tuple[Vector, float]:
    """N is the gradient, and the crest value is the second derivative along it, corrected for curvature."""
    direction = times(metric, gradient)
    across = dot(direction, apply(hessian, direction)) / (dot(direction, gradient) + TINY)
    laplacian = dot(metric, (hessian[0], hessian[1], hessian[2]))
    return gradient, fma(CURVATURE_SHARE, laplacian - across, across)


@inline
def line_response(gradient: Vector, hessian: Hessian, metric: Vector, polarity: float) -> tuple[Vector, float]:
    """N is the Hessian's main axis, as long as the curvature across the wall; the crest value is the slope along it."""
    zz, yy, xx, zy, zx, yx = hessian
    unit = f32(1) / (metric[0] * abs(zz) + abs(yy) + abs(xx) + abs(yx) + f32(1e-15))  # keeps the powers in range
    normal = scaled((zy, yy, yx) if polarity * yy < polarity * xx else (zx, yx, xx), unit)
    for _ in range(2):  # power iteration
        normal = scaled(apply(hessian, times(metric, normal)), unit)
    normal = scaled(normal, f32(1) / np.sqrt(dot(normal, times(metric, normal)) + TINY))
    direction = times(metric, normal)
    curvature = max(-polarity * dot(direction, apply(hessian, direction)), f32(0))
    return scaled(normal, curvature), polarity * dot(direction, gradient)


@inline
def pull(crest: float, along: float, other: float) -> float:
    """The crest value, signed to be positive where the surface lies ahead on an axis; NaN if the axis grazes it."""
    return (crest if along > 0 else -crest) if abs(along) > LEAST_ALIGNMENT * abs(other) else f32(np.nan)


@inline
def record(normal: Vector, crest: float, x: int, out: np.ndarray) -> None:
    column = unsigned(x + 1)
    out[PULL_Y, column] = pull(crest, normal[1], normal[2])
    out[PULL_X, column] = pull(crest, normal[2], normal[1])
    out[NORMAL_Z, column], out[NORMAL_Y, column], out[NORMAL_X, column] = normal


@inline
def respond(planes: Planes, y: int, feature: Feature, trust_z: np.ndarray, out: np.ndarray) -> None:
    """Fill one row of pulls and responses."""
    before, here, after = planes
    if feature.polarity == 0:
        for x in range(len(trust_z)):
            gradient, hessian = derivatives(before, here, after, y, x, trust_z[x])
            normal, crest = step_response(gradient, hessian, feature.metric)
            record(normal, crest, x, out)
    else:
        for x in range(len(trust_z)):
            gradient, hessian = derivatives(before, here, after, y, x, trust_z[x])
            normal, crest = line_response(gradient, hessian, feature.metric, feature.polarity)
            record(normal, crest, x, out)


@inline
def crosses_ahead(own: float, following: float) -> bool:
    return (own > 0) & (own <= -TIE * following)


@inline
def crosses_behind(previous: float, own: float) -> bool:
    return (own <= 0) & (previous > -TIE * own)


@inline
def is_nearest(pulls: Vector, parts: Vector, signed: bool) -> bool:
    """Whether the middle of three pixels along an axis is the nearest to a zero crossing, given N's parts along it.

    At a step, a pull also changes sign where only N's part does, as over a cap. That is no crossing.
    """
    ahead = crosses_ahead(pulls[1], pulls[2]) & ((parts[1] * parts[2] > 0) | (not signed))
    return ahead | (crosses_behind(pulls[0], pulls[1]) & ((parts[0] * parts[1] > 0) | (not signed)))


@inline
def distance_to_zero(pulls: Vector) -> float:
    """From the middle of three pixels to the zero crossing that it is nearest to; over 1 if there is none."""
    previous, own, following = pulls
    distance = own / (own - following if own > 0 else previous - own)
    return distance if crosses_ahead(own, following) | crosses_behind(previous, own) else f32(2)


@inline
def down(rows: Planes, which: int, x: int) -> Vector:
    return rows[0][which, unsigned(x + 1)], rows[1][which, unsigned(x + 1)], rows[2][which, unsigned(x + 1)]


@inline
def along(row: np.ndarray, which: int, x: int) -> Vector:
    return row[which, unsigned(x)], row[which, unsigned(x + 1)], row[which, unsigned(x + 2)]


@inline
def normal_at(row: np.ndarray, x: int) -> Vector:
    return row[NORMAL_Z, unsigned(x + 1)], row[NORMAL_Y, unsigned(x + 1)], row[NORMAL_X, unsigned(x + 1)]


@inline
def flag_row(rows: Planes, y: int, signed: bool, sieve: Sieve, out: np.ndarray) -> None:
    row, (for_z, for_y, for_x), columns = rows[1], (sieve.rows[0, y], sieve.rows[1, y], sieve.rows[2, y]), sieve.columns
    for x in range(columns.shape[1]):
        on_y = is_nearest(down(rows, PULL_Y, x), down(rows, NORMAL_Y, x), signed)
        on_x = is_nearest(along(row, PULL_X, x), along(row, NORMAL_X, x), signed)
        normal = normal_at(row, x)
        squares = times(times(normal, normal), (columns[0, x], columns[1, x], columns[2, x]))
        in_plane = fma(squares[1], for_y, squares[2] * for_x)
        out[x] = (on_y | on_x) & (in_plane >= sieve.least_in_plane) & (fma(squares[0], for_z, in_plane) >= sieve.least)


@inline
def list_flags(flags: np.ndarray, out: np.ndarray) -> int:
    """The indices of the set flags. Walking masks of 64 spares most mispredicted branches."""
    words, count = flags.view(np.uint64), 0
    for start in range(0, len(flags), 64):
        mask = np.uint64(0)
        for word in range(8):
            mask |= words[unsigned(start // 8 + word)] * BYTES_TO_BITS >> np.uint64(56) << np.uint64(8 * word)
        while mask:
            out[unsigned(count)] = start + np.int64(trailing_zeros(mask))
            mask &= mask - np.uint64(1)
            count += 1
    return count


@inline
def note(rows: Planes, here: np.ndarray, y: int, x: int, out: np.recarray) -> None:
    to_y, to_x = distance_to_zero(down(rows, PULL_Y, x)), distance_to_zero(along(rows[1], PULL_X, x))
    out.y, out.x, out.level = y, x, here[unsigned(y + 1), unsigned(x + 1)]
    out.response[0], out.response[1], out.response[2] = normal_at(rows[1], x)
    out.to_surface[0], out.to_surface[1] = to_y * f32(abs(to_y) <= abs(to_x)), to_x * f32(abs(to_y) > abs(to_x))


@lean_kernel
def find_crossings(
    planes: Planes,
    bands: np.ndarray,
    trust_z: np.ndarray,
    feature: Feature,
    sieve: Sieve,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> int:
    """Write a slice's zero crossings in raster order, and return how many there are.

    Band k has the rows from bands[k] to bands[k + 1], and there derivatives along z count trust_z[k, x] times. It
    works out the rows next to it for itself, so that it depends on no other band. `scratch` is from `scratch_for`.
    """
    (ring, flags, columns), height, count = scratch, len(planes[1]) - 2, 0
    for band in range(len(trust_z)):
        top, bottom = bands[band], bands[band + 1]
        for y in range(top - 2 if top < bottom else bottom, bottom):
            if 0 <= y + 1 < height:
                respond(planes, y + 1, feature, trust_z[band], ring[(y + 1) % 3])
            if y >= top:
                rows = ring[(y - 1) % 3 if y else 3], ring[y % 3], ring[(y + 1) % 3 if y + 1 < height else 3]
                flag_row(rows, y, feature.polarity == 0, sieve, flags)
                for x in columns[: list_flags(flags, columns)]:
                    note(rows, planes[1], y, x, out[unsigned(count)])
                    count += 1
    return count


def scratch_for(width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three rows of pulls and responses and one that lies outside; a row of flags; and their indices."""
    ring = np.full((4, 5, width + 2), np.nan, np.float32)
    return ring, np.zeros(-(-width // 64) * 64, np.uint8), np.empty(width, np.int32)

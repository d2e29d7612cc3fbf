"""From three smoothed planes to the sparse pixels where a surface may cut the middle one.

A feature gives each pixel a response vector N, normal to the surface, and a crest value that falls through zero on
the surface as one moves along N. The pixel nearest each zero crossing is a crest. Everything here is in voxel units.
"""

from typing import NamedTuple

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, unsigned

Vector = tuple[float, float, float]
Place = tuple[np.ndarray, int]  # a row of pulls and responses, and a column of it
Hessian = tuple[float, float, float, float, float, float]  # zz, yy, xx, zy, zx, yx

CREST = np.dtype(
    [
        ("y", "i4"),  # within the window
        ("x", "i4"),
        ("response", "f4", 3),  # N, as z, y, x
        ("variance", "f4", 3),  # the diagonal of its noise covariance (eq. 4)
        ("strength", "f4"),  # in-plane response above its surroundings, in noise deviations
        ("contrast", "f4"),  # height of the step or wall, in spans of intensity
        ("to_surface", "f4", 2),  # pixels from the centre to the zero crossing, along y or along x
        ("missing", "?"),  # the voxel itself has no data: it carries a track on, but is not shown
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
#: An edge's flanks lie this many filter widths from it.
FLANK_WIDTHS = f32(2.5)
#: Shading is taken off this many times over, since its estimate is no more exact than that.
SHADING_MARGIN = f32(1.1)
#: The most that the response along z may multiply a crest's in-plane strength by.
GREATEST_LEAN_GAIN = f32(1.8)
#: In-plane noise deviations below which no support could make a crest a contour.
LEAST_IN_PLANE = f32(2.0)
#: No crest is taken where more than this share of the filter's weight fell on missing voxels.
MOST_LOST = f32(0.6)
TINY = f32(1e-30)

PULL_Y, PULL_X, NORMAL_Z, NORMAL_Y, NORMAL_X = range(5)


class Cells(NamedTuple):
    """What holds for a whole cell of this slice."""

    rows: np.ndarray  # the cell of each row of pixels
    columns: np.ndarray
    trust_z: np.ndarray  # 0 where derivatives along z are to be ignored, else 1
    excess: np.ndarray  # noise variance over the calibrated one
    shading: np.ndarray  # gradient, along a last axis


class Probe(NamedTuple):
    """What to look for. The same for every slice."""

    polarity: float  # 0 for steps, 1 for bright lines, -1 for dark lines
    metric: Vector  # weight of each axis in a length: sigma squared, relative to the plane's
    widths: Vector  # of the whole filter, in voxels
    farthest_flank: float  # pixels to the start of a flank
    least_strength: float
    least_contrast: float
    lowest_level: float  # smoothed intensity at the start of `variances`
    levels_a_unit: float
    variances: np.ndarray  # of the voxel noise, by smoothed intensity
    least_variance: float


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
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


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
    return gradient, across + CURVATURE_SHARE * (laplacian - across)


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
def respond(
    before: np.ndarray, here: np.ndarray, after: np.ndarray, y: int, probe: Probe, trust_z: np.ndarray, out: np.ndarray
) -> None:
    """Fill one row of pulls and responses."""
    width = here.shape[1] - 2
    if probe.polarity == 0:
        for x in range(width):
            gradient, hessian = derivatives(before, here, after, y, x, trust_z[x])
            normal, crest = step_response(gradient, hessian, probe.metric)
            record(normal, crest, x, out)
    else:
        for x in range(width):
            gradient, hessian = derivatives(before, here, after, y, x, trust_z[x])
            normal, crest = line_response(gradient, hessian, probe.metric, probe.polarity)
            record(normal, crest, x, out)


@inline
def crosses_ahead(own: float, following: float) -> bool:
    return (own > 0) & (own <= -TIE * following)


@inline
def crosses_behind(previous: float, own: float) -> bool:
    return (own <= 0) & (previous > -TIE * own)


@inline
def normal_at(row: np.ndarray, column: int) -> Vector:
    return row[NORMAL_Z, unsigned(column)], row[NORMAL_Y, unsigned(column)], row[NORMAL_X, unsigned(column)]


@inline
def crossing(behind: Place, own: Place, ahead: Place, axis: int) -> float:
    """Signed distance along y (1) or x (2) to the zero crossing that a pixel is nearest to; infinite if there is none.

    A pull also changes sign where only the normal's part along the axis does, as over a cap. That is no crossing.
    """
    which = PULL_Y if axis == 1 else PULL_X
    previous, value = behind[0][which, unsigned(behind[1])], own[0][which, unsigned(own[1])]
    following = ahead[0][which, unsigned(ahead[1])]
    normal, other = normal_at(*own), normal_at(*ahead) if value > 0 else normal_at(*behind)
    crosses = crosses_ahead(value, following) | crosses_behind(previous, value)
    same_way = (normal[axis] * other[axis] > 0) == (dot(normal, other) > 0)
    return value / (value - following if value > 0 else previous - value) if crosses & same_way else f32(np.inf)


@inline
def flag_row(
    above: np.ndarray,
    row: np.ndarray,
    below: np.ndarray,
    least_y: float,
    least_x: float,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    """Flag the zero crossings whose response would be strong enough under the lowest noise."""
    for x in range(row.shape[1] - 2):
        left, at, right = unsigned(x), unsigned(x + 1), unsigned(x + 2)
        on_y = crosses_ahead(row[PULL_Y, at], below[PULL_Y, at]) | crosses_behind(above[PULL_Y, at], row[PULL_Y, at])
        on_x = crosses_ahead(row[PULL_X, at], row[PULL_X, right]) | crosses_behind(row[PULL_X, left], row[PULL_X, at])
        floor_y, floor_x = least_y * gains[0, left], least_x * gains[1, left]
        strong = row[NORMAL_Y, at] ** 2 * floor_x + row[NORMAL_X, at] ** 2 * floor_y >= floor_y * floor_x
        out[left] = (on_y | on_x) & strong


@inline
def unshaded(normal: Vector, slope: Vector) -> Vector:
    """The response without the part of it that shading explains."""
    explained = (normal[1] * slope[1] + normal[2] * slope[2]) / (normal[1] * normal[1] + normal[2] * normal[2])
    share = min(max(f32(1) - SHADING_MARGIN * explained, f32(0)), f32(1))
    return (
        max(min(abs(normal[0] - slope[0]) - (SHADING_MARGIN - f32(1)) * abs(slope[0]), abs(normal[0])), f32(0)),
        share * normal[1],
        share * normal[2],
    )


@inline
def flank(plane: np.ndarray, y: int, x: int, step_y: float, step_x: float) -> float:
    row = min(max(y + 1 + int(np.rint(step_y)), 0), plane.shape[0] - 1)
    return plane[unsigned(row), unsigned(min(max(x + 1 + int(np.rint(step_x)), 0), plane.shape[1] - 1))]


@inline
def height_of(plane: np.ndarray, y: int, x: int, normal: Vector, probe: Probe) -> float:
    """The height of a wall over its flanks; or of a step, from its flanks if it is blurred and its slope if sharp."""
    length, spread = np.sqrt(normal[1] * normal[1] + normal[2] * normal[2]), times(normal, probe.widths)
    rise = np.sqrt(dot(spread, spread))
    reach = min(FLANK_WIDTHS * rise / length, probe.farthest_flank) / length  # a leaning surface is wider in the plane
    ahead = flank(plane, y, x, reach * normal[1], reach * normal[2])
    behind = flank(plane, y, x, -reach * normal[1], -reach * normal[2])
    if probe.polarity != 0:
        return probe.polarity * (plane[y + 1, x + 1] - f32(0.5) * (ahead + behind))
    return max(ahead - behind, f32(np.sqrt(2 * np.pi)) * rise)


@inline
def whitened(response: Vector, variance: Vector, weight_z: float) -> float:
    """The length of a response in noise deviations (eq. 7). The cap keeps surfaces that face z from leaving marks."""
    in_plane = response[1] ** 2 / (variance[1] + TINY) + response[2] ** 2 / (variance[2] + TINY)
    return np.sqrt(min(in_plane + weight_z * response[0] ** 2 / (variance[0] + TINY), GREATEST_LEAN_GAIN**2 * in_plane))


@inline
def noise_variance(level: float, probe: Probe) -> float:
    position = min(max((level - probe.lowest_level) * probe.levels_a_unit, f32(0)), f32(len(probe.variances) - 1))
    return probe.variances[unsigned(position)]


@lean_kernel
def find_crests(
    before: np.ndarray,
    here: np.ndarray,
    after: np.ndarray,
    lost: np.ndarray,
    cells: Cells,
    probe: Probe,
    gains_z: Vector,
    gains_y: np.ndarray,
    gains_x: np.ndarray,
    rows: np.ndarray,
    flags: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write a slice's crests in raster order, and return how many there are.

    The variance of N's component k at (y, x) is the voxel noise's times gains_z[k] * gains_y[k, y] * gains_x[k, x].
    `lost` is empty if no data is missing. `rows` (5, 5, width + 2) comes filled with NaN, and `flags` is zeroed and
    a multiple of 8 long.
    """
    height, count = here.shape[0] - 2, 0
    least = probe.least_variance * max(LEAST_IN_PLANE, probe.least_strength / GREATEST_LEAN_GAIN) ** 2
    words, trust_z = flags.view(np.uint64), rows[4, 0]
    for y in range(-1, height):
        if y + 1 < height:
            if y < 0 or cells.rows[y + 1] != cells.rows[y]:
                for x, column in enumerate(cells.columns):
                    trust_z[x] = cells.trust_z[cells.rows[y + 1], column]
            respond(before, here, after, y + 1, probe, trust_z, rows[(y + 1) % 3])
        if y < 0:
            continue
        above, row, below = rows[(y - 1) % 3 if y else 3], rows[y % 3], rows[(y + 1) % 3 if y + 1 < height else 3]
        row_gains = times(gains_z, (gains_y[0, y], gains_y[1, y], gains_y[2, y]))
        flag_row(above, row, below, least * row_gains[1], least * row_gains[2], gains_x[1:], flags)
        for word in range(len(words)):
            if words[word] == 0:
                continue
            for x in range(8 * word, 8 * word + 8):
                if not flags[x]:
                    continue
                cell = unsigned(cells.rows[y]), unsigned(cells.columns[x])
                share_lost = lost[y + 1, x + 1] if lost.size else f32(0)
                noise = noise_variance(here[y + 1, x + 1], probe) * cells.excess[cell] / (f32(1) - share_lost) ** 2
                variance = scaled(times(row_gains, (gains_x[0, x], gains_x[1, x], gains_x[2, x])), noise)
                normal = normal_at(row, x + 1)
                slope = cells.shading[cell]
                strength = whitened(
                    unshaded(normal, (slope[0], slope[1], slope[2])), variance, min(probe.metric[0], f32(1))
                )
                contrast = height_of(here, y, x, normal, probe)
                to_y = crossing((above, x + 1), (row, x + 1), (below, x + 1), 1)
                to_x = crossing((row, x), (row, x + 1), (row, x + 2), 2)
                if min(abs(to_y), abs(to_x)) > 1:
                    continue
                crest = out[count]
                crest.y, crest.x, crest.strength, crest.contrast, crest.missing = y, x, strength, contrast, False
                crest.response[0], crest.response[1], crest.response[2] = normal
                crest.variance[0], crest.variance[1], crest.variance[2] = variance
                crest.to_surface[0], crest.to_surface[1] = (to_y, f32(0)) if abs(to_y) <= abs(to_x) else (f32(0), to_x)
                count += (
                    (strength >= probe.least_strength) & (contrast >= probe.least_contrast) & (share_lost <= MOST_LOST)
                )
    return count

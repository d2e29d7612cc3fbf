"""Rate zero crossings against the noise and shading around them (eq. 4 and 7), and keep those that may be contours."""

from typing import NamedTuple

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, unsigned

Vector = tuple[float, float, float]

CREST = np.dtype(
    [
        ("y", "i4"),  # within the window
        ("x", "i4"),
        ("response", "f4", 3),  # N, as z, y, x
        ("variance", "f4", 3),  # the diagonal of its noise covariance (eq. 4)
        ("strength", "f4"),  # the response above the shading, in noise deviations
        ("contrast", "f4"),  # height of the step or wall, in spans of intensity; 0 unless it was asked for
        ("to_surface", "f4", 2),  # pixels from the centre to the zero crossing, along y or else along x
    ],
    align=True,
)

#: The least strength of a crest, in noise deviations, where these shares of the stack's contours are weak. Crests near
#: it are mostly noise, so they pay for their time and their spurs only where much else is faint too.
WEAKEST, AT_WEAK_SHARES = (3.5, 2.3), (0.05, 0.11)
#: The least strength within the slice.
WEAKEST_IN_PLANE = 1.7
#: The most that the response along z may multiply a crest's in-plane strength by.
GREATEST_LEAN_GAIN = f32(1.8)
#: Shading is taken off this many times over, since its estimate is no more exact than that.
SHADING_MARGIN = f32(1.1)
#: An edge's flanks lie this many filter widths from it.
FLANK_WIDTHS = f32(2.5)
#: No crest is taken where more than this share of the filter's weight fell on missing voxels.
MOST_LOST = f32(0.6)
TINY = f32(1e-30)


class Noise(NamedTuple):
    """The variance of N[k] at a pixel is rows[k, y] * columns[k, x] times the voxel noise at its smoothed level."""

    rows: np.ndarray
    columns: np.ndarray
    by_level: np.ndarray
    lowest_level: float
    bins_a_unit: float


class Cells(NamedTuple):
    """What holds for a whole cell of a slice."""

    rows: np.ndarray  # the cell of each row of pixels
    columns: np.ndarray
    excess: np.ndarray  # noise variance over the calibrated one
    shading: np.ndarray  # gradient, along a first axis


class Gauge(NamedTuple):
    """How to rate a crest, and what it must reach."""

    polarity: float  # 0 for steps, 1 for bright lines, -1 for dark lines
    weight_z: float  # of the response along z, in the strength
    widths: Vector  # of the whole filter, in voxels
    farthest_flank: float  # in pixels; 0 leaves contrast unmeasured
    least_strength: float
    least_contrast: float


@inline
def noise_variance(y: int, x: int, level: float, excess: float, noise: Noise) -> Vector:
    """Eq. 4."""
    position = min(max((level - noise.lowest_level) * noise.bins_a_unit, f32(0)), f32(len(noise.by_level) - 1))
    voxel, rows, columns = excess * noise.by_level[unsigned(int(position))], noise.rows, noise.columns
    return voxel * rows[0, y] * columns[0, x], voxel * rows[1, y] * columns[1, x], voxel * rows[2, y] * columns[2, x]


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
def height_of(plane: np.ndarray, y: int, x: int, normal: Vector, gauge: Gauge) -> float:
    """The height of a wall over its flanks; or of a step, from its flanks if it is blurred and its slope if sharp."""
    length, widths = np.sqrt(normal[1] * normal[1] + normal[2] * normal[2]), gauge.widths
    rise = np.sqrt((normal[0] * widths[0]) ** 2 + (normal[1] * widths[1]) ** 2 + (normal[2] * widths[2]) ** 2)
    reach = min(FLANK_WIDTHS * rise / length, gauge.farthest_flank) / length  # a leaning surface is wider in the plane
    ahead = flank(plane, y, x, reach * normal[1], reach * normal[2])
    behind = flank(plane, y, x, -reach * normal[1], -reach * normal[2])
    if gauge.polarity != 0:
        return gauge.polarity * (plane[y + 1, x + 1] - f32(0.5) * (ahead + behind))
    return max(ahead - behind, f32(np.sqrt(2 * np.pi)) * rise)


@inline
def whitened(response: Vector, variance: Vector, weight_z: float) -> float:
    """The length of a response in noise deviations (eq. 7). The cap keeps surfaces that face z from leaving marks."""
    in_plane = response[1] ** 2 / (variance[1] + TINY) + response[2] ** 2 / (variance[2] + TINY)
    return np.sqrt(min(in_plane + weight_z * response[0] ** 2 / (variance[0] + TINY), GREATEST_LEAN_GAIN**2 * in_plane))


@lean_kernel
def rate(
    crossings: np.ndarray,
    plane: np.ndarray,
    lost: np.ndarray,
    noise: Noise,
    cells: Cells,
    gauge: Gauge,
    top: int,
    out: np.ndarray,
) -> int:
    """Write the crossings that pass as CREST records, `top` rows further down, and return their number.

    `lost` is empty if no data is missing.
    """
    count, shading = 0, cells.shading
    for found in crossings:
        y, x, normal = unsigned(found.y), unsigned(found.x), (found.response[0], found.response[1], found.response[2])
        row, column = unsigned(cells.rows[y]), unsigned(cells.columns[x])
        share_lost, excess = f32(0), cells.excess[row, column]
        if lost.size:
            share_lost = lost[found.y + 1, found.x + 1]
            excess /= (f32(1) - share_lost) ** 2
        variance = noise_variance(y, x, found.level, excess, noise)
        slope = shading[0, row, column], shading[1, row, column], shading[2, row, column]
        crest = out[unsigned(count)]
        crest.y, crest.x, crest.strength = top + found.y, x, whitened(unshaded(normal, slope), variance, gauge.weight_z)
        crest.contrast = height_of(plane, found.y, found.x, normal, gauge) if gauge.farthest_flank else f32(0)
        crest.response[0], crest.response[1], crest.response[2] = normal
        crest.variance[0], crest.variance[1], crest.variance[2] = variance
        crest.to_surface[0], crest.to_surface[1] = found.to_surface[0], found.to_surface[1]
        passes = (crest.strength >= gauge.least_strength) & (crest.contrast >= gauge.least_contrast)
        count += passes & (share_lost <= MOST_LOST)
    return count

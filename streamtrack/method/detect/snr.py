"""Rate zero crossings against the noise and shading around them (eq. 4 and 7), and keep those that may be contours."""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import LANES, append, floats, integers, live, rint, run, spread, sqrt
from streamtrack.method.calibration import NoiseTable
from streamtrack.method.detect.background import Shading
from streamtrack.method.detect.candidates import (
    CLUTTER,
    CONTRAST,
    PLAIN_ROWS,
    RESPONSE,
    STRENGTH,
    TO_X,
    TO_Y,
    VARIANCE,
    X,
    Y,
    vector_at,
)
from streamtrack.method.detect.local_noise import CELL_BITS, variance_at
from streamtrack.method.detect.response import TINY, Feature, Planes, Vector, dot, respond, times
from streamtrack.method.detect.zero_crossings import COLUMN_BITS, Scratch, Sieve, to_surface

#: The least strength of a crest, in noise deviations, where these shares of the stack's contours are weak. Crests near
#: it are mostly noise, so they pay for their time and their spurs only where much else is faint too.
WEAKEST, AT_WEAK_SHARES = (3.5, 2.3), (0.05, 0.11)
#: The least strength within the slice.
WEAKEST_IN_PLANE = 1.7
#: The most that the response along z may multiply a crest's in-plane strength by.
GREATEST_LEAN_GAIN = f32(1.65)
#: Shading is taken off this many times over, since its estimate is no more exact than that.
SHADING_MARGIN = f32(1.1)
#: An edge's flanks lie this many filter widths from it.
FLANK_WIDTHS = f32(2.5)
#: An edge as high as the texture has this strength. It can go on with a contour, but cannot start one.
TEXTURE_STRENGTH = 4.0
#: An edge that is this many times the clutter around it has that strength too, however low it is.
CLEAN_RATIO = 16.0
#: No crest is taken where more than this share of the filter's weight fell on missing voxels.
MOST_LOST = f32(0.6)


class Noise(NamedTuple):
    """The variance of N[k] at a pixel is the voxel noise at its level, times gains along z, `rows` and `columns`."""

    rows: np.ndarray
    columns: np.ndarray
    by_level: NoiseTable


class Cells(NamedTuple):
    """What holds for a whole cell of a slice."""

    bands: np.ndarray  # row k of the cells has the pixels' rows from bands[k] to bands[k + 1]
    left: int  # columns of the first cell that lie before the window
    columns: int
    trust_z: np.ndarray  # how much derivatives along z count in one band, for each column of pixels
    shading: Shading


class Gauge(NamedTuple):
    """How to rate a crest, and what it must reach."""

    weight_z: float  # of the response along z, in the strength
    widths: Vector  # of the whole filter, in voxels
    farthest_flank: float  # in pixels; 0 leaves contrast unmeasured
    least_strength: float
    least_contrast: float
    weakest: float  # the least strength, with the texture counted as noise
    texture: float  # the deviation of the response that would stand for the stack's texture; 0 keeps texture


class Tables(NamedTuple):
    """All that finding crests takes, beside the planes."""

    feature: Feature
    gauge: Gauge
    cells: Cells
    scratch: Scratch
    noise: Noise
    sieve: Sieve
    shift: int  # rows to add to the crests' own


@inline
def noise_variance(y: int, x: int, level: float, excess: float, noise: Noise) -> Vector:
    """Eq. 4, but for the gains along z."""
    voxel, rows, columns = excess * variance_at(level, noise.by_level), noise.rows, noise.columns
    return voxel * rows[0][y] * columns[0][x], voxel * rows[1][y] * columns[1][x], voxel * rows[2][y] * columns[2][x]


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
def flank(planes: Planes, y: int, x: int, step_y: float, step_x: float) -> float:
    row = min(max(y + 1 + integers(rint(step_y)), 0), len(planes.here) // planes.stride - 1)
    return planes.here[row * planes.stride + min(max(x + 1 + integers(rint(step_x)), 0), planes.width + 1)]


@inline
def height_of(planes: Planes, y: int, x: int, level: float, normal: Vector, polarity: float, gauge: Gauge) -> float:
    """The height of a wall over its flanks; or of a step, from its flanks if it is blurred and its slope if sharp."""
    length, spanned = sqrt(normal[1] * normal[1] + normal[2] * normal[2]), times(normal, gauge.widths)
    rise = sqrt(dot(spanned, spanned))
    reach = min(FLANK_WIDTHS * rise / length, gauge.farthest_flank) / length  # a leaning surface is wider in the plane
    ahead = flank(planes, y, x, reach * normal[1], reach * normal[2])
    behind = flank(planes, y, x, -reach * normal[1], -reach * normal[2])
    if polarity != 0:
        return polarity * (level - f32(0.5) * (ahead + behind))
    return max(ahead - behind, f32(np.sqrt(2 * np.pi)) * rise)


@inline
def whitened(response: Vector, variance: Vector, weight_z: float) -> float:
    """The length of a response in noise deviations (eq. 7). The cap keeps surfaces that face z from leaving marks."""
    squares = times(response, response)
    in_plane = squares[1] / (variance[1] + TINY) + squares[2] / (variance[2] + TINY)
    return sqrt(min(in_plane + weight_z * squares[0] / (variance[0] + TINY), GREATEST_LEAN_GAIN**2 * in_plane))


@inline
def texture_deviation(clutter: float, gauge: Gauge) -> float:
    """The deviation that the response is held against, beside its noise: the texture's, or less if all is calm."""
    return min(gauge.texture, f32(CLEAN_RATIO / TEXTURE_STRENGTH) * clutter)


@inline
def rate(
    planes: Planes,
    lost: np.ndarray,
    gains_z: Vector,
    top: int,
    excesses: np.ndarray,
    found: int,
    tables: Tables,
    out: np.ndarray,
    count: int,
) -> int:
    """Add those of a band's crossings that pass to a table of `count` crests. `lost` may be empty."""
    feature, noise, cells, gauge, scratch = tables.feature, tables.noise, tables.cells, tables.gauge, tables.scratch
    for first in range(0, found, LANES):
        listed = run(first, found - first)
        row, x = scratch.found[listed] >> COLUMN_BITS, scratch.found[listed] & (1 << COLUMN_BITS) - 1
        y, cell = top + row, (x + cells.left) >> CELL_BITS
        at = (y + 1) * planes.stride + x + 1
        normal, level = respond(planes, at, cells.trust_z[x], feature)[0], planes.here[at]
        excess, kept, contrast = excesses[cell], live(listed), spread(f32(0))
        if lost.size:
            excess, kept = excess / ((1 - lost[at]) * (1 - lost[at])), kept & (lost[at] <= MOST_LOST)
        variance = times(gains_z, noise_variance(y, x, level, excess, noise))
        strength = whitened(unshaded(normal, vector_at(cells.shading.gradients, 0, cell)), variance, gauge.weight_z)
        if gauge.farthest_flank:
            contrast = height_of(planes, y, x, level, normal, feature.polarity, gauge)
        kept = kept & (strength >= gauge.least_strength) & (contrast >= gauge.least_contrast)
        clutter = cells.shading.clutter[cell]
        if gauge.texture:
            deviation = sqrt(f32(0.5) * (variance[1] + variance[2]))
            strength = strength * min(f32(1), deviation / (texture_deviation(clutter, gauge) + TINY))
            kept = kept & (strength >= gauge.weakest)
        if len(out) > PLAIN_ROWS:
            to_y, to_x = to_surface(scratch, row, x)
            append(out[TO_Y], count, to_y, kept)
            append(out[TO_X], count, to_x, kept)
            append(out[CONTRAST], count, contrast, kept)
            append(out[CLUTTER], count, clutter, kept)
        for axis in range(3):
            append(out[RESPONSE + axis], count, normal[axis], kept)
            append(out[VARIANCE + axis], count, variance[axis], kept)
        append(out[Y], count, floats(y + tables.shift), kept)
        append(out[X], count, floats(x), kept)
        count = append(out[STRENGTH], count, strength, kept)
    return count

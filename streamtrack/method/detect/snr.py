"""Score zero crossings by their signal-to-noise ratio (eq. 4 and 7), and keep those that may be contours."""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline
from streamtrack._simd.lanes import (
    LANES,
    broadcast,
    compress_store,
    floats,
    four_floats,
    integers,
    mask_of,
    rint,
    run,
    scattered,
    sqrt,
)
from streamtrack.method.calibration import NoiseTable
from streamtrack.method.detect.background import Background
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
)
from streamtrack.method.detect.constants import (
    BACKGROUND_MARGIN,
    CLEAN_RATIO,
    FLANK_WIDTHS,
    GREATEST_LEAN_GAIN,
    MOST_LOST,
    TEXTURE_STRENGTH,
)
from streamtrack.method.detect.local_noise import TILE_BITS, variance_at
from streamtrack.method.detect.response import TINY, Feature, Planes, Vector, derivatives, dot, scaled, times
from streamtrack.method.detect.zero_crossings import COLUMN_BITS, Prefilter, Scratch, noted_normal, to_surface


class Noise(NamedTuple):
    """The variance of N[k] at a pixel is the voxel noise at its level, times gains along z, `rows` and `columns`."""

    rows: np.ndarray  # (pixel, k), padded to four
    columns: np.ndarray
    by_level: NoiseTable

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, by_level: NoiseTable) -> "Noise":
        """From gains that are given as (k, pixel)."""
        padded = (np.ascontiguousarray(np.pad(gains, [(0, 1), (0, 0)]).T) for gains in (rows, columns))
        return cls(next(padded), next(padded), by_level)


class Tiles(NamedTuple):
    """The grid of the local noise map in a window, and the values of the band of tiles that is being searched."""

    bands: np.ndarray  # row k of the tiles has the pixels' rows from bands[k] to bands[k + 1]
    left: int  # columns of the first tile that lie before the window
    columns: int
    dz_weight: np.ndarray  # how much derivatives along z count in one band, for each column of pixels
    background: Background


class Thresholds(NamedTuple):
    """The parameters of a candidate's score, and the least that it must reach."""

    z_share: float  # of the response along z, in the strength
    widths: Vector  # of the whole filter, in voxels
    farthest_flank: float  # in pixels; 0 leaves contrast unmeasured
    least_strength: float
    least_contrast: float
    weakest: float  # the least strength, with the texture counted as noise
    texture: float  # the deviation of the response that would stand for the stack's texture; 0 keeps texture


class Tables(NamedTuple):
    """The detector's parameters and working arrays, as its kernel takes them."""

    feature: Feature
    thresholds: Thresholds
    tiles: Tiles
    scratch: Scratch
    noise: Noise
    prefilter: Prefilter


@inline
def noise_variance(y: int, x: int, level: float, variance_factor: float, noise: Noise) -> Vector:
    """Eq. 4, but for the gains along z."""
    voxel = variance_factor * variance_at(level, noise.by_level)
    return times(scaled(four_floats(noise.rows, y)[:3], voxel), four_floats(noise.columns, x)[:3])


@inline
def without_background(normal: Vector, slope: Vector) -> Vector:
    """The response without the part of it that shading explains."""
    explained = (normal[1] * slope[1] + normal[2] * slope[2]) / (normal[1] * normal[1] + normal[2] * normal[2])
    share = min(max(f32(1) - BACKGROUND_MARGIN * explained, f32(0)), f32(1))
    return (
        max(min(abs(normal[0] - slope[0]) - (BACKGROUND_MARGIN - f32(1)) * abs(slope[0]), abs(normal[0])), f32(0)),
        share * normal[1],
        share * normal[2],
    )


@inline
def flank(planes: Planes, y: int, x: int, step_y: float, step_x: float) -> float:
    row = min(max(y + 1 + integers(rint(step_y)), 0), len(planes.here) // planes.stride - 1)
    return planes.here[row * planes.stride + min(max(x + 1 + integers(rint(step_x)), 0), planes.width + 1)]


@inline
def height_of(
    planes: Planes, y: int, x: int, level: float, normal: Vector, polarity: float, thresholds: Thresholds
) -> float:
    """The height of a wall over its flanks; or of a step, from its flanks if it is blurred and its slope if sharp."""
    length = sqrt(normal[1] * normal[1] + normal[2] * normal[2])
    spanned = times(normal, thresholds.widths)
    rise = sqrt(dot(spanned, spanned))
    # A leaning surface is wider in the plane.
    reach = min(FLANK_WIDTHS * rise / length, thresholds.farthest_flank) / length
    ahead = flank(planes, y, x, reach * normal[1], reach * normal[2])
    behind = flank(planes, y, x, -reach * normal[1], -reach * normal[2])
    if polarity != 0:
        return polarity * (level - f32(0.5) * (ahead + behind))
    return max(ahead - behind, f32(np.sqrt(2 * np.pi)) * rise)


@inline
def whitened(response: Vector, variance: Vector, z_share: float) -> float:
    """The length of a response in noise deviations (eq. 7). The cap keeps surfaces that face z from leaving marks."""
    squares = times(response, response)
    in_plane = squares[1] / (variance[1] + TINY) + squares[2] / (variance[2] + TINY)
    return sqrt(min(in_plane + z_share * squares[0] / (variance[0] + TINY), GREATEST_LEAN_GAIN**2 * in_plane))


@inline
def texture_deviation(clutter: float, thresholds: Thresholds) -> float:
    """The deviation that the response is held against, beside its noise: the texture's, or less if all is calm."""
    return min(thresholds.texture, f32(CLEAN_RATIO / TEXTURE_STRENGTH) * clutter)


@inline
def score(
    planes: Planes,
    lost: np.ndarray,
    gains_z: Vector,
    top: int,
    variance_factors: np.ndarray,
    found: int,
    tables: Tables,
    out: np.ndarray,
    count: int,
) -> int:
    """Score the `found` zero crossings of the band that starts at row `top`, and return the table's new count.

    Those that pass are added to `out`, a table of (row, candidate) that has `count` already. `lost` is the flat plane
    of the filter's weight on missing voxels, or empty. `variance_factors` has an entry for each tile of the band.
    """
    feature = tables.feature
    noise = tables.noise
    tiles = tables.tiles
    thresholds = tables.thresholds
    scratch = tables.scratch
    for first in range(0, found, LANES):
        listed = run(first, found - first)
        row = scratch.found[listed] >> COLUMN_BITS
        x = scratch.found[listed] & ((1 << COLUMN_BITS) - 1)
        y = top + row
        tile = (x + tiles.left) >> TILE_BITS
        at = scattered((y + 1) * planes.stride + x + 1)
        if feature.polarity:
            normal = noted_normal(scratch, scattered((row + 1) * scratch.normals.shape[2] + x))
        else:
            normal = derivatives(planes, at, tiles.dz_weight[x])[0]
        level = planes.here[at]
        variance_factor = variance_factors[tile]
        kept = mask_of(listed)
        contrast = broadcast(f32(0))
        if lost.size:
            variance_factor = variance_factor / ((1 - lost[at]) * (1 - lost[at]))
            kept = kept & (lost[at] <= MOST_LOST)
        variance = times(gains_z, noise_variance(y, x, level, variance_factor, noise))
        around = four_floats(tiles.background.around, tile)
        strength = whitened(without_background(normal, around[:3]), variance, thresholds.z_share)
        if thresholds.farthest_flank:
            contrast = height_of(planes, y, x, level, normal, feature.polarity, thresholds)
        kept = kept & (strength >= thresholds.least_strength) & (contrast >= thresholds.least_contrast)
        clutter = around[3]
        if thresholds.texture:
            deviation = sqrt(f32(0.5) * (variance[1] + variance[2]))
            strength = strength * min(f32(1), deviation / (texture_deviation(clutter, thresholds) + TINY))
            kept = kept & (strength >= thresholds.weakest)
        if len(out) > PLAIN_ROWS:
            to_y, to_x = to_surface(scratch, row, x)
            compress_store(out[TO_Y], count, to_y, kept)
            compress_store(out[TO_X], count, to_x, kept)
            compress_store(out[CONTRAST], count, contrast, kept)
            compress_store(out[CLUTTER], count, clutter, kept)
        for axis in range(3):
            compress_store(out[RESPONSE + axis], count, normal[axis], kept)
            compress_store(out[VARIANCE + axis], count, variance[axis], kept)
        compress_store(out[Y], count, floats(y), kept)
        compress_store(out[X], count, floats(x), kept)
        count = compress_store(out[STRENGTH], count, strength, kept)
    return count

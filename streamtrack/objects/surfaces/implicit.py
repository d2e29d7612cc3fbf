"""Surfaces as implicit functions: arrays that are positive inside, and whose zeros lie between voxels.

The swept axis is first.
"""

import itertools
import math
from functools import cache

import numpy as np
from scipy import fft

from streamtrack._simd.jit import f32, inline, lean_kernel
from streamtrack._simd.lanes import LANES, exp, flat, floats, fma, indices, run
from streamtrack.core.boxes import Box, overlap, shape_of, start_of, within
from streamtrack.objects.arrays import padded
from streamtrack.objects.surfaces.measuring import blank_slices

#: Shapes are smoothed by a Gaussian of one voxel. Thick slices leave wider terraces, so within a slice it widens with
#: this power of the anisotropy, up to a limit.
TERRACE_POWER = 0.6
MAX_SMOOTHING = 2.0
#: Slices over which a closed shape depends on others: four smoothings of three each.
SMOOTHING_REACH = 12
#: The side of a tile in pixels, and its margin: four smoothings of up to four pixels each.
TILE = 128
TILE_MARGIN = 16
#: Pixels beyond its points that a closed shape may reach.
OVERHANG = 2
#: Slices are filled in groups of about this many voxels.
SOLVED_VOXELS = 2_000_000
#: Turns a smoothed mask back into the share of each voxel that lies inside.
SHARPENING = 3.0
#: By how much a function changes over one voxel.
SLOPE = 0.5
#: Values keep this far from zero, so that no two vertices of a mesh coincide.
LEAST_VALUE = 0.005
#: Tangent planes are averaged over a Gaussian of this many filter scales. That pushes a curved surface out by as much
#: as the filter drew it in.
BLEND = 0.8
#: Its deviation is at least this many of the finest voxels, and lies within these bounds along each axis.
LEAST_BLEND = 1.2
BLEND_BOUNDS = (0.55, 2.4)
BLEND_CUTOFF = 2.5
LEAST_ROW_WEIGHT = f32(math.exp(-0.5 * BLEND_CUTOFF**2))
PLANE_REACH = round(BLEND_CUTOFF * BLEND_BOUNDS[1])
#: Tangent planes may move a filled surface by this many voxels. More would turn stray points into bumps and handles.
MAX_CORRECTION = 0.6
#: An open surface ends where the weights of its points, each at most 1, add up to less than this.
MIN_WEIGHT = 0.3


def blend_widths(sigma: tuple[float, ...], spacing: tuple[float, ...]) -> tuple[float, ...]:
    """The deviation, in voxels, over which the planes of points that were found at scale `sigma` are averaged."""
    widths = np.maximum(np.multiply(BLEND, sigma), LEAST_BLEND * min(spacing)) / spacing
    return tuple(widths.clip(*BLEND_BOUNDS).tolist())


def closed_shape(
    points: np.ndarray, bounds: Box, window: Box, slices: slice, spacing: tuple[float, ...], widths: tuple[float, ...]
) -> np.ndarray:
    """The function of a closed surface in a window that holds its whole cross-section.

    Parameters
    ----------
    points
        Facing outward: all that the surface has in `slices`, which go SMOOTHING_REACH beyond the window.
    bounds
        Of all the surface's points.
    """
    seen = (overlap(padded(bounds, 3), (slices, *window[1:]))[0], *window[1:])
    enclosed = enclosed_by(points, seen, spacing)
    limits = padded(bounds, (0, OVERHANG, OVERHANG))
    values = np.empty(shape_of(window), np.float32)
    for top, left in itertools.product(*(range(part.start, part.stop, TILE) for part in window[1:])):
        tile = overlap(window, (window[0], slice(top, top + TILE), slice(left, left + TILE)))
        around = overlap(seen, padded((seen[0], *tile[1:]), TILE_MARGIN))
        fitted = _fitted_to_planes(points, enclosed[within(around, seen)], around, limits, spacing, widths)
        values[within(tile, window)] = fitted[within(tile, around)]
    return values


def open_shape(points: np.ndarray, box: Box, spacing: tuple[float, ...], widths: tuple[float, ...]) -> np.ndarray:
    """The mean depth below the tangent planes of nearby points, and NaN where there are too few."""
    depths, weights = _planes(points, box, spacing, widths)
    return _away_from_zero(depths / np.where(weights > MIN_WEIGHT, weights, np.nan), depths > 0)


def shape_bytes(depth: int, context: int, height: int, width: int) -> int:
    """The memory for a shape's function and its net's arrays, in a window that looks `context` slices further."""
    seen = depth + 2 * context
    tile_pixels = min(height, TILE + 2 * TILE_MARGIN) * min(width, TILE + 2 * TILE_MARGIN)
    return height * width * (seen + 10 * depth + 40) + 32 * seen * tile_pixels


def _fitted_to_planes(
    points: np.ndarray,
    enclosed: np.ndarray,
    box: Box,
    limits: Box,
    spacing: tuple[float, ...],
    widths: tuple[float, ...],
) -> np.ndarray:
    """The filled contours, which close gaps and caps, moved onto the tangent planes of the points.

    The function is negative beyond `limits`, so its zeros always make a closed surface.
    """
    values = _smoothed(enclosed.astype(np.float32), spacing) - 0.5
    # Smoothing shrinks what is curved. Adding back what the smooth shape lost undoes that.
    values += _smoothed(enclosed - (SHARPENING * values + 0.5).clip(0, 1), spacing)
    values = _away_from_zero(values, enclosed)
    depths, weights = _planes(points, box, spacing, widths)
    values += ((depths - weights * values) / (weights + 1)).clip(-SLOPE * MAX_CORRECTION, SLOPE * MAX_CORRECTION)
    # Noise roughens the surface, and that adds area. The second pass gives back the curvature that the first took.
    smooth = _smoothed(values + 0.5, spacing) - 0.5
    values = smooth + _smoothed(values - smooth, spacing)
    inside = np.zeros(values.shape, bool)
    allowed = within(overlap(limits, box), box)
    inside[allowed] = values[allowed] > 0
    return _away_from_zero(values, inside)


def enclosed_by(points: np.ndarray, box: Box, spacing: tuple[float, ...]) -> np.ndarray:
    """The pixels of each slice that its contours, with outward normals, wind round. The box must hold them all.

    The winding number solves a Poisson equation whose sources are the normals, so a gap is closed by its chord.
    """
    depth, height, width = shape_of(box)
    sides = [fft.next_fast_len(size, real=True) for size in (height, width)]
    along_y, along_x = (2 - 2 * np.cos(np.pi * np.arange(1, size + 1, dtype=np.float32) / size) for size in sides)
    points = _bridged(points, box[0])
    enclosed = np.empty((depth, height, width), bool)
    step = max(SOLVED_VOXELS // math.prod(sides), 1)
    for start in range(0, depth, step):
        sources = np.zeros((min(step, depth - start), *sides), np.float32)
        _add_sources(points, (box[0].start + start, box[1].start, box[2].start), spacing, sources)
        spectrum = fft.dstn(sources, axes=(1, 2), overwrite_x=True)
        spectrum /= along_y[:, None] + along_x
        enclosed[start : start + step] = fft.idstn(spectrum, axes=(1, 2), overwrite_x=True)[:, :height, :width] > 0.5
    return enclosed


def _bridged(points: np.ndarray, slices: slice) -> np.ndarray:
    """The points, with those of each blank slice replaced by both its neighbours' at half their length."""
    counts = np.bincount(points["z"] - slices.start, minlength=slices.stop - slices.start)
    for z in slices.start + blank_slices(counts):
        borrowed = points[np.abs(points["z"] - z) == 1]
        borrowed["z"], borrowed["length"] = z, borrowed["length"] / 2
        points = np.concatenate([points[points["z"] != z], borrowed])
    return points


def _planes(
    points: np.ndarray, box: Box, spacing: tuple[float, ...], widths: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    depths = np.zeros(shape_of(box), np.float32)
    weights = np.zeros(shape_of(box), np.float32)
    reach = tuple(round(BLEND_CUTOFF * width) for width in widths)
    profiles = np.empty((3, 2, 2 * PLANE_REACH + 1 + LANES), np.float32)
    _add_planes(points, start_of(box), spacing, widths, reach, profiles, depths, weights)
    return depths, weights


def _smoothed(values: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """A Gaussian filter that takes all beyond the array as 0."""
    shape = values.shape
    for axis, taps in enumerate(_smoothing_taps(spacing)):
        rows = values.reshape(math.prod(shape[:axis]), -1)
        values = np.zeros(rows.shape, np.float32)
        _convolve(rows, taps, math.prod(shape[axis + 1 :]), values)
    return values.reshape(shape)


@cache
def _smoothing_taps(spacing: tuple[float, ...]) -> list[np.ndarray]:
    widths = 1, *(min((max(spacing) / step) ** TERRACE_POWER, MAX_SMOOTHING) for step in spacing[1:])
    bells = [np.exp(-0.5 * (np.arange(-int(width) - 2, int(width) + 3) / width) ** 2) for width in widths]
    return [(bell / bell.sum()).astype(np.float32) for bell in bells]


def _away_from_zero(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return np.where(inside, np.maximum(values, LEAST_VALUE), np.minimum(values, -LEAST_VALUE))


@lean_kernel
def _convolve(rows: np.ndarray, taps: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Add shifted copies of each row. These long loops vectorise, which scipy's filters do not."""
    for row in range(len(rows)):
        for at, tap in enumerate(taps):
            shift = (at - len(taps) // 2) * stride
            source = rows[row, max(shift, 0) :]
            target = out[row, max(-shift, 0) :]
            for i in range(min(len(source), len(target))):
                target[i] += tap * source[i]


@inline
def _profile(first: float, count: int, width: float, slope: float, out: np.ndarray) -> None:
    """Along one axis, from `first` voxels past a point on: its Gaussian weight, and the rise of its tangent plane."""
    for start in range(0, count, LANES):
        at = run(start, LANES)
        distance = floats(indices(at)) + f32(first)
        deviations = min(abs(distance) * f32(1 / width), f32(10))
        out[0][at] = exp(f32(-0.5) * deviations * deviations)
        out[1][at] = distance * f32(slope)


@lean_kernel
def _add_planes(
    points: np.ndarray,
    corner: tuple[int, ...],
    spacing: tuple[float, ...],
    widths: tuple[float, ...],
    reach: tuple[int, ...],
    profiles: np.ndarray,
    depths: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add each point's Gaussian weight, and that times the depth below its tangent plane."""
    depth, height, width = depths.shape
    for point in points:
        z = point.z - reach[0] - corner[0]
        y = point.y - reach[1] - corner[1]
        x = point.x - reach[2] - corner[2]
        if not (-2 * reach[1] <= y < height and -2 * reach[2] <= x < width):
            continue
        moved = point.offset / math.hypot(point.ny, point.nx)
        normal = (point.nz * spacing[0], point.ny * spacing[1], point.nx * spacing[2])
        shift = (0.0, moved * point.ny / spacing[1], moved * point.nx / spacing[2])
        slope = SLOPE / math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
        for axis in range(3):
            _profile(
                -reach[axis] - shift[axis], 2 * reach[axis] + 1, widths[axis], normal[axis] * slope, profiles[axis]
            )
        stop = min(2 * reach[2] + 1, width - x)
        for first in range(max(-x, 0), stop, LANES):
            at = run(first, stop - first)
            along_x, rise_x = profiles[2, 0][at], profiles[2, 1][at]
            for dz in range(max(-z, 0), min(2 * reach[0] + 1, depth - z)):
                for dy in range(max(-y, 0), min(2 * reach[1] + 1, height - y)):
                    row_weight = profiles[0, 0, dz] * profiles[1, 0, dy]
                    if row_weight > LEAST_ROW_WEIGHT:
                        voxels = at + ((z + dz) * height + y + dy) * width + x
                        weight = row_weight * along_x
                        rise = profiles[0, 1, dz] + profiles[1, 1, dy] + rise_x
                        flat(weights)[voxels] = flat(weights)[voxels] + weight
                        flat(depths)[voxels] = fma(-weight, rise, flat(depths)[voxels])


@lean_kernel
def _add_sources(points: np.ndarray, corner: tuple[int, ...], spacing: tuple[float, ...], sources: np.ndarray) -> None:
    """Add the divergence of each point's normal times its length of contour, in pixels."""
    for point in points:
        z = point.z - corner[0]
        y = point.y - corner[1]
        x = point.x - corner[2]
        if not 0 <= z < len(sources):
            continue
        half = 0.5 * point.length / math.hypot(point.ny, point.nx)
        along_y = half * point.ny / spacing[2]
        along_x = half * point.nx / spacing[1]
        sources[z, y - 1, x] += along_y
        sources[z, y + 1, x] -= along_y
        sources[z, y, x - 1] += along_x
        sources[z, y, x + 1] -= along_x

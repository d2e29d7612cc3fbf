"""Filters of (z, y, x) float32 arrays in which NaN is missing data."""

import math
from collections.abc import Sequence

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack.method.detect.smooth import smoothed

#: A smoothed voxel is missing where more than this share of the filter's weight fell on missing data.
MOST_LOST = 0.75
#: A pixel this many spans of intensity beyond its neighbours is hot or dead.
SPIKE = 1.0
#: The deviation of a normal distribution, over its median absolute deviation.
DEVIATIONS_PER_MAD = 1.4826
#: Bins of the histogram that Otsu's threshold is chosen on.
OTSU_BINS = 256
#: Values that are eroded together, so that they stay in the cache from one shift to the next.
STRETCH = 2048


def smooth(image: np.ndarray, sigmas: Sequence[float] | np.ndarray, spike: float = math.inf) -> np.ndarray:
    """The tracker's Gaussian, which bridges small gaps. Sigmas are in voxels; pixels `spike` too high or low go."""
    result = smoothed(image, tuple(map(float, sigmas)), spike=spike)
    inside = np.s_[1:-1, 1:-1, 1 : image.shape[2] + 1]
    values = np.ascontiguousarray(result.planes[inside])
    for z in np.flatnonzero(result.lossy[1:-1]):
        values[z][result.lost[inside][z] > MOST_LOST] = np.nan
    return values


def gradient_magnitude(image: np.ndarray, voxel: Sequence[float] | np.ndarray) -> np.ndarray:
    """By central differences over voxels of a size, and 0 beside missing data. An infinite size leaves an axis out."""
    magnitude = np.empty_like(image)
    per_z, per_y, per_x = (f32(0.5 / size) for size in voxel)
    _gradient_magnitude(image, per_z, per_y, per_x, magnitude)
    return magnitude


@lean_kernel
def _gradient_magnitude(image: np.ndarray, per_z: float, per_y: float, per_x: float, out: np.ndarray) -> None:
    depth, rows, width = image.shape
    for z in range(depth):
        for y in range(rows):
            row = image[z, y]
            below = image[max(z - 1, 0), y] if per_z else row
            above = image[min(z + 1, depth - 1), y] if per_z else row
            north = image[z, max(y - 1, 0)]
            south = image[z, min(y + 1, rows - 1)]
            target = out[z, y]
            for x in range(1, width - 1):
                at = unsigned(x)
                across = row[unsigned(x + 1)] - row[unsigned(x - 1)]
                target[at] = _length((above[at] - below[at]) * per_z, (south[at] - north[at]) * per_y, across * per_x)
            for x in (0, width - 1):
                across = row[min(x + 1, width - 1)] - row[max(x - 1, 0)]
                target[x] = _length((above[x] - below[x]) * per_z, (south[x] - north[x]) * per_y, across * per_x)


@inline
def _length(z: float, y: float, x: float) -> float:
    square = z * z + y * y + x * x
    return np.sqrt(square) if square > 0 else f32(0)


def distance_inside(inside: np.ndarray, voxel: Sequence[float] | np.ndarray, cap: float) -> np.ndarray:
    """The Euclidean distance to the nearest voxel that is not flagged, up to `cap`. The faces are no boundary."""
    squares = inside * f32(cap * cap)
    spare = np.empty_like(squares)
    for axis, size in enumerate(voxel):
        length = squares.shape[axis]
        stride = math.prod(squares.shape[axis + 1 :])
        costs = np.square(size * np.arange(min(int(cap / size) + 1, length))).astype(np.float32)
        _erode_by_parabola(squares.reshape(-1, length * stride), stride, costs, spare.reshape(-1, length * stride))
        squares, spare = spare, squares
    return np.sqrt(squares, out=squares)


@lean_kernel
def _erode_by_parabola(rows: np.ndarray, stride: int, costs: np.ndarray, out: np.ndarray) -> None:
    """out[r, i] = the least of rows[r, i + k * stride] + costs[abs(k)]."""
    length = rows.shape[1]
    for index in range(len(rows)):
        row = rows[index]
        target = out[index]
        for start in range(0, length, STRETCH):
            stop = min(start + STRETCH, length)
            for at in range(start, stop):
                target[unsigned(at)] = row[unsigned(at)]
            for steps in range(1, len(costs)):
                cost = costs[steps]
                for shift in (-steps * stride, steps * stride):
                    for at in range(max(start, -shift), min(stop, length - shift)):
                        target[unsigned(at)] = min(target[unsigned(at)], row[unsigned(at + shift)] + cost)


def otsu_threshold(values: np.ndarray) -> float:
    """The level that splits some finite values, not all equal, into the two classes that lie furthest apart."""
    counts, edges = np.histogram(values.astype(float), OTSU_BINS)
    below = np.cumsum(counts)[:-1]
    offsets = np.cumsum(counts * (np.arange(OTSU_BINS) - np.average(np.arange(OTSU_BINS), weights=counts)))[:-1]
    between = offsets**2 / (below * (len(values) - below))
    return float(edges[1:-1][between == between.max()].mean())


def robust_deviation(values: np.ndarray) -> float:
    """The standard deviation, as the median absolute deviation estimates it."""
    return DEVIATIONS_PER_MAD * float(np.median(abs(values - np.median(values))))


def thinned(arrays: Sequence[np.ndarray], count: int = 100_000) -> np.ndarray:
    """About `count` voxels of some arrays, evenly spread. Arrays of the same shapes give the same places."""
    share = min(count / sum(array.size for array in arrays), 1)
    golden = (math.sqrt(5) - 1) / 2  # its multiples fall in step with no row length
    parts = []
    for array in arrays:
        places = np.arange(math.ceil(share * array.size)) * golden % 1 * array.size
        parts.append(array.ravel() if share == 1 else array.ravel()[np.sort(places.astype(int))])
    return np.concatenate(parts)

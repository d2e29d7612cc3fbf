"""The local noise map: how the noise of each part of a slice departs from the calibration.

Each slice is cut into tiles on a grid that is fixed in the volume. A tile that is rougher than the calibration
predicts gets a higher noise level, and one that is much smoother a lower. A tile whose brightness jumps from one slice
to the next, as at a blank slice or a change of exposure, has its derivatives along z ignored while the filter spans
the jump.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import LANES, Index, broadcast, indices, integers, run, sqrt, where
from streamtrack.method.calibration import Calibration, NoiseTable
from streamtrack.method.detect.constants import (
    FEWEST_PATCHES,
    JUMP_DEVIATIONS,
    JUMP_SHARE,
    ROUGHNESS_ALLOWANCE,
    SMOOTH_PATCH,
    SMOOTHNESS_ALLOWANCE,
)
from streamtrack.method.detect.despike import prepared
from streamtrack.method.detect.gaussian import GROUP
from streamtrack.method.detect.taps import radius_of, weights_at

#: Sides of a patch and a tile, in pixels. Estimates need most patches, so that edges in a few do not count.
PATCH = 8
TILE_BITS = 5
TILE = 1 << TILE_BITS
SIDE = TILE // PATCH
#: A patch is read on every second pair of rows.
ROW_STEP = 4
#: The roughness of white noise.
WHITE_ROUGHNESS = 1.5

MEAN, NOISE, ROUGHNESS = range(3)
#: A tile's two roughnesses: the mean of its smoother patches, which edges do not raise, and that of its roughest side.
SMOOTHER, ROUGHEST = range(2)


def tiles_along(start: int, size: int) -> np.ndarray:
    """The tile of each pixel along one axis of a window, counted from the window's first."""
    return (np.arange(size) + start % TILE) // TILE


class Record(NamedTuple):
    """The statistics of the last few slices. Slice k is at k modulo their number."""

    patches: np.ndarray  # (slice, MEAN or NOISE or ROUGHNESS, row, column)
    roughness: np.ndarray  # (slice, SMOOTHER or ROUGHEST, row, column)
    jumps: np.ndarray  # by tile, to the next slice
    scratch: np.ndarray


class Window(NamedTuple):
    """Where some pixels start within a tile, and their number, along y and x."""

    start: tuple[int, int]
    shape: tuple[int, int]


class TileNoise(NamedTuple):
    """Arrays of (slice, row of tiles, column of tiles)."""

    variance_factor: np.ndarray  # its noise variance over the calibrated one
    dz_weight: np.ndarray  # 0 if its derivatives along z are to be ignored, else 1


class LocalNoiseMap:
    """Takes in the raw slices of a window, and estimates the noise of each once the filter has passed it.

    `shape` and `corner` are the window's (y, x) size and place in the slice. `held` overrides how many slices are kept.
    """

    def __init__(
        self,
        calibration: Calibration,
        sigma_z: float,
        shape: Sequence[int],
        corner: Sequence[int] = (0, 0),
        held: int = 0,
    ):
        self.calibration = calibration
        self.sigma_z = sigma_z
        self.count = 0
        self.window = Window((corner[0] % TILE, corner[1] % TILE), (shape[0], shape[1]))
        self.noise = calibration.noise_table()
        tiles = [tiles_along(at, size)[-1] + 1 for at, size in zip(corner, shape, strict=True)]
        held = held or 2 * radius_of(sigma_z) + GROUP + 3
        self.record = Record(
            np.full((held, 3, tiles[0] * SIDE, tiles[1] * SIDE), np.nan, np.float32),
            np.zeros((held, 2, *tiles), np.float32),
            np.zeros((held, *tiles), bool),
            np.empty((3, max(shape[1], tiles[1] * SIDE)), np.float32),
        )

    @classmethod
    def of_stack(cls, stack: np.ndarray, calibration: Calibration, sigma_z: float) -> Self:
        """A map that has taken in all of some raw slices, and holds them."""
        noise_map = cls(calibration, sigma_z, stack.shape[1:], held=len(stack))
        noise_map.admit(prepared(stack, calibration.centre, calibration.span), range(len(stack)))
        return noise_map

    @property
    def roughness(self) -> np.ndarray:
        """Of each tile of the slices that are held."""
        return self.record.roughness[:, SMOOTHER]

    def admit(self, ring: np.ndarray, new: range) -> None:
        """Take the next slices, as `despike.prepared` gives them. Slice k is at k modulo their number."""
        centre, span = (0.0, 1.0) if ring.dtype == np.float32 else (self.calibration.centre, self.calibration.span)
        record_slices(ring, new.start, new.stop, self.window, f32(centre), f32(span), self.noise, self.record)
        self.count = new.stop

    def estimate(self, slices: range, usual: float | None = None) -> TileNoise:
        """The noise of slices that the filter has passed, given the usual roughness or else the calibration's."""
        tile_noise = TileNoise(*np.empty((2, len(slices), *self.record.jumps.shape[1:]), np.float32))
        weights = np.array([weights_at(self.sigma_z, index, self.count - 1 - index) for index in slices])
        usual = f32(usual or self.calibration.roughness or 0)
        estimate_tiles(slices.start, self.count, weights, usual, self.record, tile_noise)
        return tile_noise


@inline
def variance_at(level: float, table: NoiseTable) -> float:
    """The noise of a voxel at an intensity, both in spans."""
    position = (level - table.lowest_level) * table.bins_a_unit
    return table.variances[integers(min(f32(len(table.variances) - 1), max(f32(0), position)))]


@inline
def over_patches(values: Any) -> float:
    """In each lane, the sum of the PATCH lanes that it is among."""
    for distance in (1, 2, 4):
        values = values + values[indices(run(0, LANES)) ^ distance]
    return values


@inline
def read_columns(image: np.ndarray, top: int, at: Index, centre: float) -> tuple[float, float]:
    """The sum of a patch's intensities, and of the sizes of its mixed differences."""
    total = mixed = broadcast(f32(0))
    for step in range(0, PATCH, ROW_STEP):
        upper = image[unsigned(top + step)]
        lower = image[unsigned(top + step + 1)]
        total = total + ((upper[at] - centre) + (lower[at] - centre))
        mixed = mixed + abs((upper[at] - lower[at]) - (upper[at + 1] - lower[at + 1]))
    within_patch = (indices(run(0, LANES)) & (PATCH - 1)) < PATCH - 1
    return over_patches(total), over_patches(where(within_patch, mixed, f32(0)))


@inline
def read_patches(
    image: np.ndarray,
    window: Window,
    centre: float,
    span: float,
    noise_table: NoiseTable,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each whole patch's mean, the noise expected there, and its mean mixed difference over that noise."""
    origin, (height, width) = window
    totals = columns[0]
    mixed_sums = columns[1]
    voxels = f32(2 * PATCH * PATCH // ROW_STEP)
    differences = f32((PATCH - 1) * PATCH // ROW_STEP)
    left = -origin[1] % PATCH
    count = (width - 1 - left) // PATCH
    for top in range(-origin[0] % PATCH, height - PATCH + 1, PATCH):
        for x in range(0, count * PATCH, LANES):
            at = run(x, count * PATCH - x)
            totals[at], mixed_sums[at] = read_columns(image, top, at + left, centre)
        row = (top + origin[0]) // PATCH
        for first in range(0, count, LANES):
            at = run(first, count - first)
            patch = PATCH * min(indices(at), count - 1)
            place = at + (left + origin[1]) // PATCH
            mean = out[MEAN, row][place] = totals[patch] / (voxels * span)
            noise = out[NOISE, row][place] = sqrt(variance_at(mean, noise_table))
            out[ROUGHNESS, row][place] = mixed_sums[patch] / (differences * span * noise)


@inline
def mean_up_to(patches: np.ndarray, row: int, column: int, limit: float) -> tuple[float, int]:
    """The mean of a tile's patches that are within a limit, and their number."""
    total = f32(0)
    count = 0
    for y in range(SIDE):
        for x in range(SIDE):
            value = patches[unsigned(row * SIDE + y), unsigned(column * SIDE + x)]
            counts = value <= limit
            total += value if counts else f32(0)
            count += counts
    return total / f32(max(count, 1)), count


@inline
def rough_sides(patches: np.ndarray, row: int, column: int) -> tuple[float, float]:
    """Of the four rows of patches along a tile's sides: the highest of their least values, and of their means.

    Where a seam between two levels of noise crosses the tile, one side lies wholly in the higher.
    """
    least = mean = f32(0)
    for y, x, down, right in (0, 0, 0, 1), (SIDE - 1, 0, 0, 1), (0, 0, 1, 0), (0, SIDE - 1, 1, 0):
        lowest = f32(np.inf)
        total = f32(0)
        for k in range(SIDE):
            value = patches[unsigned(row * SIDE + y + k * down), unsigned(column * SIDE + x + k * right)]
            lowest = min(lowest, value)
            total += value
        least = max(least, lowest)
        mean = max(mean, total / f32(SIDE))
    return least, mean


@inline
def measure_roughness(patches: np.ndarray, out: np.ndarray) -> None:
    """Each tile's two roughnesses. One with too few patches gets values that change nothing."""
    for row in range(out.shape[1]):
        for column in range(out.shape[2]):
            mean, count = mean_up_to(patches, row, column, f32(np.inf))
            seam = f32(0)
            roughest = f32(np.inf)  # unless it is known that no padding or face passes for low noise
            if count == SIDE * SIDE and not mean_up_to(patches, row, column, f32(0))[1]:
                seam, roughest = rough_sides(patches, row, column)
            for _ in range(2):
                mean, _ = mean_up_to(patches, row, column, SMOOTH_PATCH * mean)
            if seam > SMOOTH_PATCH * mean:
                mean = min(roughest, SMOOTH_PATCH * seam)
            out[SMOOTHER, row, column] = mean if count >= FEWEST_PATCHES else 0
            out[ROUGHEST, row, column] = roughest


@inline
def find_jumps(first: int, newest: int, record: Record) -> None:
    """Flag the tiles whose step from slice `first` to the next stands out from the steps on both sides of it."""
    patches = record.patches
    held = len(record.patches)
    votes = record.patches.shape[3]
    earlier = patches[max(first - 1, 0) % held]
    before = patches[first % held]
    after = patches[(first + 1) % held]
    later = patches[min(first + 2, newest) % held]
    out = record.jumps[first % held]
    rises = record.scratch[0, :votes]
    falls = record.scratch[1, :votes]
    known = record.scratch[2, :votes]
    for row in range(out.shape[0]):
        for x in range(len(known)):
            rises[x] = falls[x] = known[x] = 0
        for y in range(row * SIDE, (row + 1) * SIDE):
            for x in range(len(known)):
                step = after[MEAN, y, x] - before[MEAN, y, x]
                least = JUMP_DEVIATIONS * before[NOISE, y, x]
                last = before[MEAN, y, x] - earlier[MEAN, y, x]
                following = later[MEAN, y, x] - after[MEAN, y, x]
                rises[x] += f32(step > f32(2) * max(last, following, f32(0)) + least)
                falls[x] += f32(step < f32(2) * min(last, following, f32(0)) - least)
                known[x] += f32(not np.isnan(step))
        for column in range(out.shape[1]):
            risen = fallen = count = f32(0)
            for k in range(SIDE):
                x = unsigned(column * SIDE + k)
                risen = risen + rises[x]
                fallen = fallen + falls[x]
                count = count + known[x]
            out[row, column] = (count >= FEWEST_PATCHES) & (max(risen, fallen) >= JUMP_SHARE * count)


@lean_kernel
def record_slices(
    ring: np.ndarray,
    first: int,
    stop: int,
    window: Window,
    centre: float,
    span: float,
    noise: NoiseTable,
    record: Record,
) -> None:
    """Add slices `first` to `stop` of a ring of (slice, y, x), which may be padded, to the record."""
    for index in range(first, stop):
        slot = index % len(record.patches)
        read_patches(ring[index % len(ring)], window, centre, span, noise, record.scratch, record.patches[slot])
        measure_roughness(record.patches[slot, ROUGHNESS], record.roughness[slot])
        if index >= 2:
            find_jumps(index - 2, index, record)


@inline
def variance_factor_of(smoother: float, roughest: float) -> float:
    """The factor on a tile's noise variance, from its two roughnesses over the usual one. It errs on the high side."""
    if roughest < SMOOTHNESS_ALLOWANCE:
        return max(f32(1) - f32(3) * (SMOOTHNESS_ALLOWANCE - roughest), roughest) ** 2
    return max(min(f32(2) * (smoother - ROUGHNESS_ALLOWANCE) + f32(1), ROUGHNESS_ALLOWANCE * smoother), f32(1)) ** 2


@inline
def estimate_slice(
    index: int,
    after: int,
    weights: np.ndarray,
    usual: float,
    record: Record,
    variance_factor: np.ndarray,
    dz_weight: np.ndarray,
) -> None:
    radius = len(weights) // 2
    held = len(record.jumps)
    if after <= radius and index + after:  # the last step has no slice after it to wait for
        find_jumps(index + after - 1, index + after, record)
    for row in range(len(variance_factor)):
        squares = record.scratch[0, : variance_factor.shape[1]]
        jumped = record.scratch[1, : variance_factor.shape[1]]
        total = f32(0)
        roughest = record.scratch[2, : variance_factor.shape[1]]
        for column in range(len(squares)):
            squares[column] = jumped[column] = roughest[column] = 0
        for lag in range(-min(index, radius), min(after, radius) + 1):
            weight = weights[radius + lag] ** 2
            slot = (index + lag) % held
            total += weight
            for column in range(len(squares)):
                squares[column] += weight * record.roughness[slot, SMOOTHER, row, column] ** 2
                roughest[column] += weight * record.roughness[slot, ROUGHEST, row, column] ** 2
                jumped[column] += f32(record.jumps[slot, row, column] & (lag < min(after, radius)))
        for column in range(len(squares)):
            variance_factor[row, column] = 1
            if usual:
                smoother = sqrt(squares[column] / total) / usual
                variance_factor[row, column] = variance_factor_of(smoother, sqrt(roughest[column] / total) / usual)
            dz_weight[row, column] = jumped[column] == 0


@lean_kernel
def estimate_tiles(first: int, count: int, weights: np.ndarray, usual: float, record: Record, out: TileNoise) -> None:
    """Estimate slices from `first` on, one for each row of weights along z, when `count` have come in."""
    for k in range(len(weights)):
        estimate_slice(
            first + k, count - 1 - first - k, weights[k], usual, record, out.variance_factor[k], out.dz_weight[k]
        )

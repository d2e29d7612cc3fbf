"""A coarse watch on the raw slices, for what one calibration cannot know.

Each slice is cut into cells on a grid that is fixed in the volume. A cell that is rougher than the calibration
predicts gets a higher noise level. A cell whose brightness jumps from one slice to the next, as at a blank slice or
a change of exposure, has its derivatives along z ignored while the filter spans the jump.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import LANES, Index, indices, integers, run, spread, sqrt
from streamtrack.method.calibration import Calibration, NoiseTable
from streamtrack.method.detect.despike import prepared
from streamtrack.method.detect.gaussian import GROUP
from streamtrack.method.detect.taps import radius_of, weights_at

#: Sides of a patch and a cell, in pixels. Verdicts need most patches, so that edges in a few do not count.
PATCH = 8
CELL_BITS = 5
CELL = 1 << CELL_BITS
SIDE = CELL // PATCH
#: Patches more than this many times as rough as their cell are taken to hold an edge.
SMOOTH_PATCH = f32(1.4)
#: A patch is read on every second pair of rows.
ROW_STEP = 4
#: The roughness of white noise.
WHITE_ROUGHNESS = 1.5
#: Roughness up to this many times the predicted is taken for chance. Well past it, as much is added for safety.
ROUGHNESS_ALLOWANCE = f32(1.06)
#: Under this share of the predicted roughness, the noise is taken to be lower too.
SMOOTHNESS_ALLOWANCE = f32(0.7)
#: A jump moves at least this share of a cell's patches the same way, each by this many deviations of the noise.
JUMP_SHARE = 0.85
JUMP_DEVIATIONS = f32(0.3)
#: Cells that a face cuts to fewer patches than this are not judged.
FEWEST_PATCHES = 4

MEAN, NOISE, ROUGHNESS = range(3)
#: A cell's two roughnesses: the mean of its smoother patches, which edges do not raise, and that of its roughest side.
SMOOTHER, ROUGHEST = range(2)


def cells_along(start: int, size: int) -> np.ndarray:
    """The cell of each pixel along one axis of a window, counted from the window's first."""
    return (np.arange(size) + start % CELL) // CELL


class Record(NamedTuple):
    """What is known of the last few slices. Slice k is at k modulo their number."""

    patches: np.ndarray  # (slice, MEAN or NOISE or ROUGHNESS, row, column)
    roughness: np.ndarray  # (slice, SMOOTHER or ROUGHEST, row, column)
    jumps: np.ndarray  # by cell, to the next slice
    scratch: np.ndarray


class Verdicts(NamedTuple):
    """On each cell of some slices."""

    excess: np.ndarray  # its noise variance over the calibrated one
    trust_z: np.ndarray  # 0 if its derivatives along z are to be ignored, else 1


class Survey:
    """Takes in the slices of a window with that `corner`, and judges each once the filter has passed it."""

    def __init__(
        self,
        calibration: Calibration,
        sigma_z: float,
        shape: Sequence[int],
        corner: Sequence[int] = (0, 0),
        held: int = 0,
    ):
        self.calibration, self.sigma_z, self.count = calibration, sigma_z, 0
        self.start = corner[0] % CELL, corner[1] % CELL
        self.noise = calibration.noise_table()
        cells = [cells_along(at, size)[-1] + 1 for at, size in zip(corner, shape, strict=True)]
        held = held or 2 * radius_of(sigma_z) + GROUP + 3
        self.record = Record(
            np.full((held, 3, cells[0] * SIDE, cells[1] * SIDE), np.nan, np.float32),
            np.zeros((held, 2, *cells), np.float32),
            np.zeros((held, *cells), bool),
            np.empty((3, max(shape[1], cells[1] * SIDE)), np.float32),
        )

    @classmethod
    def of_stack(cls, stack: np.ndarray, calibration: Calibration, sigma_z: float) -> "Survey":
        """A survey that has taken in all of some raw slices, and holds them."""
        survey = cls(calibration, sigma_z, stack.shape[1:], held=len(stack))
        survey.admit(prepared(stack, calibration.centre, calibration.span), range(len(stack)))
        return survey

    @property
    def roughness(self) -> np.ndarray:
        """Of each cell of the slices that are held."""
        return self.record.roughness[:, SMOOTHER]

    def admit(self, ring: np.ndarray, new: range) -> None:
        """Take the next slices, as `voxels.prepared` gives them. Slice k is at k modulo their number."""
        centre, span = (0.0, 1.0) if ring.dtype == np.float32 else (self.calibration.centre, self.calibration.span)
        take_in(ring, new.start, new.stop, self.start, f32(centre), f32(span), self.noise, self.record)
        self.count = new.stop

    def judge(self, slices: range, usual: float | None = None) -> Verdicts:
        """The verdicts on slices that the filter has passed, given the usual roughness or else the calibration's."""
        verdicts = Verdicts(*np.empty((2, len(slices), *self.record.jumps.shape[1:]), np.float32))
        weights = np.array([weights_at(self.sigma_z, index, self.count - 1 - index) for index in slices])
        usual = f32(usual or self.calibration.roughness or 0)
        judge_cells(slices.start, self.count, weights, usual, self.record, verdicts)
        return verdicts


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
    total = twist = spread(f32(0))
    for step in range(0, PATCH, ROW_STEP):
        upper, lower = image[unsigned(top + step)], image[unsigned(top + step + 1)]
        total = total + ((upper[at] - centre) + (lower[at] - centre))
        twist = twist + abs((upper[at] - lower[at]) - (upper[at + 1] - lower[at + 1]))
    return over_patches(total), over_patches(twist)


@inline
def read_patches(
    image: np.ndarray,
    origin: tuple[int, int],
    centre: float,
    span: float,
    noise_table: NoiseTable,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each whole patch's mean, the noise expected there, and its mean mixed difference over that noise."""
    (height, width), (totals, twists) = image.shape, (columns[0], columns[1])
    readings, left = f32(PATCH * PATCH // ROW_STEP), -origin[1] % PATCH
    count = (width - 1 - left) // PATCH
    for top in range(-origin[0] % PATCH, height - PATCH + 1, PATCH):
        for x in range(0, count * PATCH, LANES):
            at = run(x, count * PATCH - x)
            totals[at], twists[at] = read_columns(image, top, at + left, centre)
        row = (top + origin[0]) // PATCH
        for first in range(0, count, LANES):
            at = run(first, count - first)
            patch, place = PATCH * min(indices(at), count - 1), at + (left + origin[1]) // PATCH
            mean = out[MEAN, row][place] = totals[patch] / (f32(2) * readings * span)
            noise = out[NOISE, row][place] = sqrt(variance_at(mean, noise_table))
            out[ROUGHNESS, row][place] = twists[patch] / (readings * span * noise)


@inline
def mean_up_to(patches: np.ndarray, row: int, column: int, limit: float) -> tuple[float, int]:
    """The mean of a cell's patches that are within a limit, and their number."""
    total, count = f32(0), 0
    for y in range(SIDE):
        for x in range(SIDE):
            value = patches[unsigned(row * SIDE + y), unsigned(column * SIDE + x)]
            counts = value <= limit
            total += value if counts else f32(0)
            count += counts
    return total / f32(max(count, 1)), count


@inline
def rough_sides(patches: np.ndarray, row: int, column: int) -> tuple[float, float]:
    """Of the four rows of patches along a cell's sides: the highest of their least values, and of their means.

    Where a seam between two levels of noise crosses the cell, one side lies wholly in the higher.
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
def rate_cells(patches: np.ndarray, out: np.ndarray) -> None:
    """Each cell's two roughnesses. One with too few patches gets values that change nothing."""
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
    """Flag the cells whose step from slice `first` to the next stands out from the steps on both sides of it."""
    patches, held, votes = record.patches, len(record.patches), record.patches.shape[3]
    earlier, before = patches[max(first - 1, 0) % held], patches[first % held]
    after, later, out = patches[(first + 1) % held], patches[min(first + 2, newest) % held], record.jumps[first % held]
    rises, falls, known = record.scratch[0, :votes], record.scratch[1, :votes], record.scratch[2, :votes]
    for row in range(out.shape[0]):
        for x in range(len(known)):
            rises[x] = falls[x] = known[x] = 0
        for y in range(row * SIDE, (row + 1) * SIDE):
            for x in range(len(known)):
                step, least = after[MEAN, y, x] - before[MEAN, y, x], JUMP_DEVIATIONS * before[NOISE, y, x]
                last, following = before[MEAN, y, x] - earlier[MEAN, y, x], later[MEAN, y, x] - after[MEAN, y, x]
                rises[x] += f32(step > f32(2) * max(last, following, f32(0)) + least)
                falls[x] += f32(step < f32(2) * min(last, following, f32(0)) - least)
                known[x] += f32(not np.isnan(step))
        for column in range(out.shape[1]):
            risen = fallen = count = f32(0)
            for k in range(SIDE):
                x = unsigned(column * SIDE + k)
                risen, fallen, count = risen + rises[x], fallen + falls[x], count + known[x]
            out[row, column] = (count >= FEWEST_PATCHES) & (max(risen, fallen) >= JUMP_SHARE * count)


@lean_kernel
def take_in(
    ring: np.ndarray,
    first: int,
    stop: int,
    start: tuple[int, int],
    centre: float,
    span: float,
    noise: NoiseTable,
    record: Record,
) -> None:
    for index in range(first, stop):
        slot = index % len(record.patches)
        read_patches(ring[index % len(ring)], start, centre, span, noise, record.scratch, record.patches[slot])
        rate_cells(record.patches[slot, ROUGHNESS], record.roughness[slot])
        if index >= 2:
            find_jumps(index - 2, index, record)


@inline
def excess_of(smoother: float, roughest: float) -> float:
    """The factor on a cell's noise variance, from its two roughnesses over the usual one. It errs on the high side."""
    if roughest < SMOOTHNESS_ALLOWANCE:
        return max(f32(1) - f32(3) * (SMOOTHNESS_ALLOWANCE - roughest), roughest) ** 2
    return max(min(f32(2) * (smoother - ROUGHNESS_ALLOWANCE) + f32(1), ROUGHNESS_ALLOWANCE * smoother), f32(1)) ** 2


@inline
def judge_slice(
    index: int, after: int, weights: np.ndarray, usual: float, record: Record, excess: np.ndarray, trust_z: np.ndarray
) -> None:
    radius, held = len(weights) // 2, len(record.jumps)
    if after <= radius and index + after:  # the last step has no slice after it to wait for
        find_jumps(index + after - 1, index + after, record)
    for row in range(len(excess)):
        squares, jumped, total = record.scratch[0, : excess.shape[1]], record.scratch[1, : excess.shape[1]], f32(0)
        roughest = record.scratch[2, : excess.shape[1]]
        for column in range(len(squares)):
            squares[column] = jumped[column] = roughest[column] = 0
        for lag in range(-min(index, radius), min(after, radius) + 1):
            weight, slot = weights[radius + lag] ** 2, (index + lag) % held
            total += weight
            for column in range(len(squares)):
                squares[column] += weight * record.roughness[slot, SMOOTHER, row, column] ** 2
                roughest[column] += weight * record.roughness[slot, ROUGHEST, row, column] ** 2
                jumped[column] += f32(record.jumps[slot, row, column] & (lag < min(after, radius)))
        for column in range(len(squares)):
            excess[row, column] = 1
            if usual:
                smoother = sqrt(squares[column] / total) / usual
                excess[row, column] = excess_of(smoother, sqrt(roughest[column] / total) / usual)
            trust_z[row, column] = jumped[column] == 0


@lean_kernel
def judge_cells(first: int, count: int, weights: np.ndarray, usual: float, record: Record, out: Verdicts) -> None:
    """Judge slices from `first` on, one for each row of weights along z, when `count` have come in."""
    for k in range(len(weights)):
        judge_slice(first + k, count - 1 - first - k, weights[k], usual, record, out.excess[k], out.trust_z[k])

"""A coarse watch on the raw slices, for what one calibration cannot know.

Each slice is cut into cells on a grid that is fixed in the volume. A cell that is rougher than the calibration
predicts gets a higher noise level. A cell whose brightness jumps from one slice to the next, as at a blank slice or
a change of exposure, has its derivatives along z ignored while the filter spans the jump.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from streamtrack.method.calibration import Calibration
from streamtrack.method.jit import f32, inline, lean_kernel, unsigned
from streamtrack.method.taps import radius_of, weights_at
from streamtrack.method.voxels import prepared

#: Sides of a patch and a cell, in pixels. Verdicts need most patches, so that edges in a few do not count.
PATCH = 8
CELL = 32
SIDE = CELL // PATCH
#: Patches more than this many times as rough as their cell are taken to hold an edge.
SMOOTH_PATCH = f32(1.4)
#: A patch is read on every second pair of rows.
ROW_STEP = 4
#: The roughness of white noise.
WHITE_ROUGHNESS = 1.5
#: Roughness up to this many times the predicted is taken for chance. Well past it, as much is added for safety.
ROUGHNESS_ALLOWANCE = 1.06
#: A jump moves at least this share of a cell's patches the same way, each by this many deviations of the noise.
JUMP_SHARE = 0.85
JUMP_DEVIATIONS = f32(0.3)
#: Cells that a face cuts to fewer patches than this are not judged.
FEWEST_PATCHES = 4

MEAN, NOISE, ROUGHNESS = range(3)


def cells_along(start: int, size: int) -> np.ndarray:
    """The cell of each pixel along one axis of a window, counted from the window's first."""
    return (np.arange(size) + start % CELL) // CELL


class Survey:
    """Takes in the slices of a window whose corner is `origin`, and judges each once the filter has passed it."""

    def __init__(self, calibration: Calibration, sigma_z: float, origin: Sequence[int] = (0, 0)) -> None:
        self.calibration, self.sigma_z, self.origin = calibration, sigma_z, (origin[0] % CELL, origin[1] % CELL)
        self.noise, self.lowest, self.bins_a_unit = calibration.noise_table()
        self.count = 0

    def _allocate(self, height: int, width: int) -> None:
        cells = cells_along(self.origin[0], height)[-1] + 1, cells_along(self.origin[1], width)[-1] + 1
        held = 2 * radius_of(self.sigma_z) + 4
        self.patches = np.full((held, 3, cells[0] * CELL // PATCH, cells[1] * CELL // PATCH), np.nan, np.float32)
        self.roughness, self.jumps = np.zeros((held, *cells), np.float32), np.zeros((held, *cells), bool)
        self.columns = np.empty((2, width), np.float32)

    def admit(self, image: np.ndarray) -> None:
        """Take the next slice, as small integers or normalised floats."""
        if not self.count:
            self._allocate(*image.shape)
        centre, span = (0.0, 1.0) if image.dtype == np.float32 else (self.calibration.centre, self.calibration.span)
        slot = self.count % len(self.patches)
        table = self.noise, f32(self.lowest), f32(self.bins_a_unit)
        read_patches(image, self.origin, f32(centre), f32(span), *table, self.columns, self.patches[slot])
        rate_cells(self.patches[slot, ROUGHNESS], self.roughness[slot])
        self.count += 1
        if self.count > 1:  # the newest step is judged again when the slice after it comes
            for before in range(max(self.count - 3, 0), self.count - 1):
                slots = [min(max(before + step, 0), self.count - 1) % len(self.patches) for step in range(-1, 3)]
                earlier, last, first, later = (self.patches[slot] for slot in slots)
                find_jumps(earlier, last, first, later, self.jumps[slots[1]])

    def roughness_of(self, slices: Iterable[np.ndarray]) -> np.ndarray:
        """The roughness of every cell of some raw slices."""
        rated = []
        for image in slices:
            self.admit(prepared(image, self.calibration.centre, self.calibration.span))
            rated.append(self.roughness[(self.count - 1) % len(self.roughness)].copy())
        return np.array(rated)

    def judge(self, index: int, after: int, trust_z: np.ndarray, excess: np.ndarray) -> None:
        """Write the verdicts on the cells of a slice that has `after` known to follow it."""
        radius = radius_of(self.sigma_z)
        slots = np.arange(index - radius, index + radius + 1) % len(self.jumps)
        weights = weights_at(self.sigma_z, index, after) ** 2
        squared = (self.roughness[slots] ** 2 * (weights / weights.sum())[:, None, None]).sum(axis=0)
        ratio = np.sqrt(squared) / (self.calibration.roughness or np.inf)
        excess[:] = np.clip(2 * (ratio - ROUGHNESS_ALLOWANCE) + 1, 1, np.maximum(ROUGHNESS_ALLOWANCE * ratio, 1)) ** 2
        trust_z[:] = ~self.jumps[slots[max(radius - index, 0) : radius + min(after, radius)]].any(axis=0)


@inline
def add_pair(upper: np.ndarray, lower: np.ndarray, centre: float, sums: np.ndarray, twists: np.ndarray) -> None:
    for x in range(len(upper) - 1):
        sums[x] += (f32(upper[x]) - centre) + (f32(lower[x]) - centre)
        twists[x] += abs((f32(upper[x]) - f32(lower[x])) - (f32(upper[x + 1]) - f32(lower[x + 1])))


@lean_kernel
def read_patches(
    image: np.ndarray,
    origin: tuple[int, int],
    centre: float,
    span: float,
    variances: np.ndarray,
    lowest: float,
    bins_a_unit: float,
    columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each whole patch's mean, the noise expected there, and its mean mixed difference over that noise."""
    height, width = image.shape
    readings = f32(PATCH * PATCH // ROW_STEP)
    for top in range(-origin[0] % PATCH, height - PATCH + 1, PATCH):
        for x in range(width):
            columns[0, x] = columns[1, x] = 0
        for y in range(top, top + PATCH, ROW_STEP):
            add_pair(image[y], image[y + 1], centre, columns[0], columns[1])
        row = (top + origin[0]) // PATCH
        for left in range(-origin[1] % PATCH, width - PATCH, PATCH):
            total = twist = f32(0)
            for x in range(PATCH):
                total += columns[0, unsigned(left + x)]
                twist += columns[1, unsigned(left + x)]
            mean, column = total / (f32(2) * readings * span), (left + origin[1]) // PATCH
            noise = np.sqrt(
                variances[unsigned(min(max((mean - lowest) * bins_a_unit, f32(0)), f32(len(variances) - 1)))]
            )
            out[MEAN, row, column], out[NOISE, row, column] = mean, noise
            out[ROUGHNESS, row, column] = twist / (readings * span * noise)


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


@lean_kernel
def rate_cells(patches: np.ndarray, out: np.ndarray) -> None:
    """Each cell's roughness: the mean over its smoother patches, or 0 if it has too few."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            mean, count = mean_up_to(patches, row, column, f32(np.inf))
            for _ in range(2):
                mean, _ = mean_up_to(patches, row, column, SMOOTH_PATCH * mean)
            out[row, column] = mean if count >= FEWEST_PATCHES else 0


@lean_kernel
def find_jumps(earlier: np.ndarray, before: np.ndarray, after: np.ndarray, later: np.ndarray, out: np.ndarray) -> None:
    """Flag the cells whose step from `before` to `after` stands out from the steps on both sides of it."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            rises = falls = count = 0
            for k in range(SIDE * SIDE):
                y, x = unsigned(row * SIDE + k // SIDE), unsigned(column * SIDE + k % SIDE)
                step, least = after[MEAN, y, x] - before[MEAN, y, x], JUMP_DEVIATIONS * before[NOISE, y, x]
                last, following = before[MEAN, y, x] - earlier[MEAN, y, x], later[MEAN, y, x] - after[MEAN, y, x]
                rises += step > f32(2) * max(last, following, f32(0)) + least
                falls += step < f32(2) * min(last, following, f32(0)) - least
                count += step == step
            out[row, column] = count >= FEWEST_PATCHES and max(rises, falls) >= JUMP_SHARE * count

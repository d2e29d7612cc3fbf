"""A coarse watch on the raw slices, for what one calibration cannot know.

Each slice is cut into cells on a grid that is fixed in the volume. A cell that is rougher than the calibration
predicts gets a higher noise level. A cell whose brightness jumps from one slice to the next, as at a blank slice or
a change of exposure, has its derivatives along z ignored while the filter spans the jump.
"""

from collections.abc import Sequence

import numpy as np

from streamtrack.method.calibration import Calibration
from streamtrack.method.jit import inline, lean_kernel
from streamtrack.method.taps import radius_of, weights_at

f32 = np.float32

#: Sides of a patch and a cell, in pixels. Verdicts need most patches, so that edges in a few do not count.
PATCH = 8
CELL = 32
#: A patch is read on every second pair of rows.
ROW_STEP = 4
#: Roughness up to this many times the predicted is taken for chance.
ROUGHNESS_ALLOWANCE = 1.08
#: A jump moves at least this share of a cell's patches the same way, each by this many deviations of the noise.
JUMP_SHARE = 0.85
JUMP_DEVIATIONS = f32(0.3)
#: Cells that a face cuts to fewer patches than this are not judged.
FEWEST_PATCHES = 4

MEAN, NOISE, ROUGHNESS = range(3)


class Survey:
    """Takes in the slices of a window whose corner is `origin`, and judges each once the filter has passed it."""

    def __init__(self, calibration: Calibration, sigma_z: float, origin: Sequence[int] = (0, 0)) -> None:
        self.calibration, self.sigma_z, self.origin = calibration, sigma_z, (origin[0] % CELL, origin[1] % CELL)
        self.noise, self.lowest, self.bins_a_unit = calibration.noise_table()
        self.count = 0

    def _allocate(self, height: int, width: int) -> None:
        self.cell_rows, self.cell_columns = (
            np.arange(at, at + n) // CELL for at, n in zip(self.origin, (height, width), strict=True)
        )
        cells, held = (self.cell_rows[-1] + 1, self.cell_columns[-1] + 1), 2 * radius_of(self.sigma_z) + 4
        self.patches = np.full((held, 3, cells[0] * CELL // PATCH, cells[1] * CELL // PATCH), np.nan, f32)
        self.roughness, self.jumps = np.zeros((held, *cells), f32), np.zeros((held, *cells), bool)
        self.columns = np.empty((2, max(width, CELL)), f32)

    def admit(self, image: np.ndarray) -> np.ndarray:
        """Take the next slice, as small integers or normalised floats, and return its cells' roughness."""
        if not self.count:
            self._allocate(*image.shape)
        centre, span = (0.0, 1.0) if image.dtype == f32 else (self.calibration.centre, self.calibration.span)
        slot = self.count % len(self.patches)
        table = self.noise, f32(self.lowest), f32(self.bins_a_unit)
        read_patches(image, self.origin, f32(centre), f32(span), *table, self.columns, self.patches[slot])
        rate_cells(self.patches[slot, ROUGHNESS], self.columns.ravel(), self.roughness[slot])
        self.count += 1
        if self.count > 1:  # the newest step is judged again when the slice after it comes
            for before in range(max(self.count - 3, 0), self.count - 1):
                around = (
                    self.patches[min(max(before + k, 0), self.count - 1) % len(self.patches)] for k in range(-1, 3)
                )
                find_jumps(*around, self.jumps[before % len(self.jumps)])
        return self.roughness[slot].copy()

    def verdicts(self, index: int, after: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a slice with `after` known to follow it: each row's cell; and by cell row and column, whether to trust
        derivatives along z, and how many times the calibrated variance the noise has."""
        radius = radius_of(self.sigma_z)
        slots = np.arange(index - radius, index + radius + 1) % len(self.jumps)
        weights = weights_at(self.sigma_z, index, after) ** 2
        squared = (self.roughness[slots] ** 2 * (weights / weights.sum())[:, None, None]).sum(axis=0)
        excess = np.maximum(squared / f32((ROUGHNESS_ALLOWANCE * self.calibration.roughness) ** 2), 1)
        jumped = self.jumps[slots[max(radius - index, 0) : radius + min(after, radius)]].any(axis=0)
        return self.cell_rows, (~jumped).astype(f32).take(self.cell_columns, 1), excess.take(self.cell_columns, 1)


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
                total += columns[0, np.uintp(left + x)]
                twist += columns[1, np.uintp(left + x)]
            mean, column = total / (f32(2) * readings * span), (left + origin[1]) // PATCH
            noise = np.sqrt(
                variances[np.uintp(min(max((mean - lowest) * bins_a_unit, f32(0)), f32(len(variances) - 1)))]
            )
            out[MEAN, row, column], out[NOISE, row, column] = mean, noise
            out[ROUGHNESS, row, column] = twist / (readings * span * noise)


@lean_kernel
def rate_cells(patches: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """Each cell's roughness: the mean over the smoother half of its patches, or 0 if it has too few."""
    side = CELL // PATCH
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            count = 0
            for k in range(side * side):
                scratch[count] = patches[row * side + k // side, column * side + k % side]
                count += scratch[count] > 0  # neither cut off by a face, nor constant
            total, taken = f32(0), 0
            for k in range(count):
                smoother = 0
                for other in range(count):
                    smoother += scratch[other] < scratch[k]
                total += scratch[k] * f32(2 * smoother < count)
                taken += 2 * smoother < count
            out[row, column] = total / taken if count >= FEWEST_PATCHES else 0


@lean_kernel
def find_jumps(earlier: np.ndarray, before: np.ndarray, after: np.ndarray, later: np.ndarray, out: np.ndarray) -> None:
    """Flag the cells whose step from `before` to `after` stands out from the steps on both sides of it."""
    side = CELL // PATCH
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            rises = falls = count = 0
            for k in range(side * side):
                y, x = np.uintp(row * side + k // side), np.uintp(column * side + k % side)
                step, least = after[MEAN, y, x] - before[MEAN, y, x], JUMP_DEVIATIONS * before[NOISE, y, x]
                last, following = before[MEAN, y, x] - earlier[MEAN, y, x], later[MEAN, y, x] - after[MEAN, y, x]
                rises += step > f32(2) * max(last, following, f32(0)) + least
                falls += step < f32(2) * min(last, following, f32(0)) - least
                count += step == step
            out[row, column] = count >= FEWEST_PATCHES and max(rises, falls) >= JUMP_SHARE * count

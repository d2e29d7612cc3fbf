"""Drives the kernels that turn three smoothed planes into crests, and holds the tables that they need."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamtrack.method import shading, strength
from streamtrack.method.crests import ALL_ROWS, PLAIN_ROWS, pixels_of
from streamtrack.method.crossings import Scratch, Sieve
from streamtrack.method.jit import f32
from streamtrack.method.lanes import LANES, aligned_zeros
from streamtrack.method.model import Model
from streamtrack.method.response import Feature, Planes
from streamtrack.method.smooth import Smoothed
from streamtrack.method.strength import Cells, Gauge, Noise
from streamtrack.method.survey import CELL, Survey, cells_along
from streamtrack.method.taps import axis_gains, gains_at, grain_gain, interior_gain

#: Variance that a voxel's own extent and the central difference add to the filter's, in voxels squared.
SAMPLING_VARIANCE = 1 / 12 + 1 / 3
POLARITY = {"step": 0, "bright-line": 1, "dark-line": -1}
NOTHING_LOST = np.empty(0, np.float32)


class Found(NamedTuple):
    """The crests of one slice."""

    table: np.ndarray
    missing: np.ndarray | None  # flags of those whose own voxel has no data


class Finder:
    """Finds the crests in some `rows` of a window of that `shape`, whose `corner` in the slice is given."""

    def __init__(
        self,
        model: Model,
        shape: tuple[int, ...],
        rows: range,
        corner: tuple[int, int] = (0, 0),
        fields: Collection[str] = (),
    ) -> None:
        calibration, self.sigmas = model.calibration, model.voxel_sigmas
        self.feature, self.gauge = _feature_and_gauge(model, "points" in fields)
        self.orders = np.eye(3, dtype=int) * (2 if self.feature.polarity else 1)  # of the derivatives in each part of N
        self.grain = np.array([grain_gain(self.sigmas, calibration.grain, n) for n in self.orders], np.float32)
        gains_y, gains_x = (axis_gains(self.sigmas[axis], shape[axis - 1])[self.orders[axis]] for axis in (1, 2))
        by_level, lowest_level, bins_a_unit = calibration.noise_table()
        self.noise_but_z = Noise(gains_y, gains_x, by_level, f32(lowest_level), f32(bins_a_unit))
        self.gains_z: np.ndarray | None = None

        cell_rows, cell_columns = (cells_along(at, size) for at, size in zip(corner, shape, strict=True))
        grid = cell_rows[-1] + 1, cell_columns[-1] + 1
        bands = np.searchsorted(cell_rows, np.arange(grid[0] + 1)).clip(rows.start, rows.stop)
        self.width = -(-shape[1] // LANES) * LANES
        trust_z = aligned_zeros((grid[0], self.width), np.float32)
        trust_z[:] = 1
        self.cells = Cells(
            bands, corner[1] % CELL, trust_z, np.ones(grid, np.float32), np.zeros((3, *grid), np.float32)
        )
        centres = [np.arange(count) * CELL + CELL // 2 - at % CELL for count, at in zip(grid, corner, strict=True)]
        self.points = shading.points_around(centres, shape, max(self.sigmas[1:]))
        self.slopes = np.empty((3, shading.POINTS, len(self.points) | 16), np.float32)
        gains = self.grain * [interior_gain(self.sigmas, orders) for orders in self.orders]
        self.slope_noise = tuple((calibration.noise_level / calibration.span * np.sqrt(gains)).astype(np.float32))

        self.recent: deque[Smoothed] = deque(maxlen=2)
        detailed = "points" in fields or "offset" in fields
        self.scratch = Scratch.of(CELL, self.width, detailed)
        # Only the pages that are used take memory.
        self.table = np.empty((ALL_ROWS if detailed else PLAIN_ROWS, len(rows) * shape[1] + 5 * LANES), np.float32)

    def search(self, planes: Iterable[Smoothed], survey: Survey | None = None, top: int = 0) -> Iterator[Found]:
        """The crests of all smoothed slices but the first and last, which only serve the derivatives.

        Their rows count from `top` at the first of the window.
        """
        recent = self.recent
        for plane in planes:
            before, here = recent if len(recent) == 2 else (None, None)
            recent.append(after := plane)
            if before and here and before.index + 2 == after.index:  # or else another stack has begun
                if survey:
                    survey.judge(here.index, after.after + 1, self.cells.excess, self.cells.trust_z)
                table = self._find(before, here, after, top)
                if here.missing is None:
                    yield Found(table, None)
                else:
                    y, x = pixels_of(table)
                    yield Found(table, here.missing[y - top, x] > 0)

    def _find(self, before: Smoothed, here: Smoothed, after: Smoothed, top: int) -> np.ndarray:
        planes, cells = (
            Planes(before.plane.ravel(), here.plane.ravel(), after.plane.ravel(), here.plane.shape[1]),
            self.cells,
        )
        if (gains_z := gains_at(self.sigmas[0], here.index, after.after + 1)) is not self.gains_z:  # only near a face
            self.gains_z = gains_z
            self.noise, self.sieve = self._noise_and_sieve(gains_z[self.orders[0]] * self.grain)
        if not self.feature.polarity:
            shading.read_shading(planes, self.points, self.slope_noise, self.slopes, cells.shading.reshape(3, -1))
        lost = NOTHING_LOST if here.lost is None else here.lost.ravel()
        count = strength.find_crests(
            planes, lost, self.feature, self.sieve, self.noise, cells, self.gauge, self.scratch, top, self.table
        )
        return self.table[:, :count].copy()

    def _noise_and_sieve(self, gains_z: np.ndarray) -> tuple[Noise, Sieve]:
        """The sieve passes whatever would be strong enough where the noise is lowest."""
        noise = self.noise_but_z._replace(rows=self.noise_but_z.rows * gains_z[:, None])
        weights = np.array([[self.gauge.weight_z], [1], [1]], np.float32) / noise.by_level.min()
        least = self.gauge.least_strength
        in_plane = max(strength.WEAKEST_IN_PLANE, least / strength.GREATEST_LEAN_GAIN)
        rows, columns = weights / np.maximum(noise.rows, 1e-12), aligned_zeros((3, self.width), np.float32)
        columns[:, : noise.columns.shape[1]] = 1 / np.maximum(noise.columns, 1e-12)
        return noise, Sieve(rows, columns, f32(in_plane**2), f32(least**2))


def _feature_and_gauge(model: Model, contrast: bool) -> tuple[Feature, Gauge]:
    settings, polarity = model.settings, f32(POLARITY[model.settings.feature])
    sigmas = np.maximum(model.voxel_sigmas, (0, 0.1, 0.1))
    metric = ((sigmas / sigmas[1:].max()) ** 2).astype(np.float32)
    weakest = float(np.interp(model.calibration.weak_share, strength.AT_WEAK_SHARES, strength.WEAKEST))
    return Feature(polarity, tuple(metric)), Gauge(
        weight_z=f32(min(metric[0], 1)),
        widths=tuple(np.sqrt(sigmas**2 + SAMPLING_VARIANCE).astype(np.float32)),
        farthest_flank=f32(shading.shading_radius(sigmas[1:].max()) if contrast or settings.contrast else 0),
        least_strength=f32(max(settings.strength, weakest)),
        least_contrast=f32(settings.contrast / model.calibration.span or -np.inf),
    )
